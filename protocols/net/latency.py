"""How long a server's clients wait for their answers."""

from math import inf
from typing import Final

from librt.vecs import vec
from mypy_extensions import i64

BOUNDS: Final = [0.0001, 0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.1, 0.5, 2.5]
_CEILINGS: Final = [*BOUNDS, inf]


class Latencies:
    def __init__(self) -> None:
        # One more than there are bounds, for what is beyond them all.
        self.counts = vec[i64]([0] * (len(BOUNDS) + 1))
        self.seconds = 0.0
        self._bounds = vec[float](_CEILINGS)

    def note(self, seconds: float) -> None:
        at: i64 = 0
        while seconds > self._bounds[at]:
            at += 1
        self.counts[at] += 1
        if seconds > 0:
            self.seconds += seconds
