"""How long a server's clients wait for their answers."""

from bisect import bisect_left
from math import inf
from typing import Final

from librt.vecs import vec
from mypy_extensions import i64

BOUNDS: Final = [0.0001, 0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.1, 0.5, 2.5]
_EDGES: Final = [-inf, *BOUNDS, inf]


class Latencies:
    def __init__(self) -> None:
        # One more than there are bounds, for what is beyond them all.
        self.counts = vec[i64]([0] * (len(BOUNDS) + 1))
        self.seconds = 0.0
        # The bucket of the last answer, which the next is likely to share, and its bounds.
        self._at, self._low, self._high = 0, -inf, BOUNDS[0]

    def note(self, seconds: float) -> None:
        if not self._low < seconds <= self._high:
            self._at = at = bisect_left(BOUNDS, seconds)
            self._low, self._high = _EDGES[at], _EDGES[at + 1]
        self.counts[self._at] += 1
        if seconds > 0:
            self.seconds += seconds
