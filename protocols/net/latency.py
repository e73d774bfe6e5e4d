"""How long a server's clients wait for their answers."""

from typing import Final

BOUNDS: Final = [0.0001, 0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.1, 0.5, 2.5]


class Latencies:
    def __init__(self) -> None:
        # One more than there are bounds, for what is beyond them all.
        self.counts = [0] * (len(BOUNDS) + 1)
        self.seconds = 0.0

    def note(self, seconds: float) -> None:
        at = 0
        while at < len(BOUNDS) and seconds > BOUNDS[at]:
            at += 1
        self.counts[at] += 1
        if seconds > 0:
            self.seconds += seconds
