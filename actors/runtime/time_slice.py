"""Long jobs run in slices, so that none keeps other clients waiting."""

from collections.abc import Callable, Iterator
from time import perf_counter
from typing import Final

from uniform.actors.runtime.memory import draining

SLICE_SECONDS: Final = 0.002
# For a job that has no stopwatch.
ROWS_PER_SLICE: Final = 250
_PIECE_BYTES: Final = 32 * 1024


class TimeSlice:
    """A job asks `is_over` at each step, and suspends if it is. Whoever runs it calls `begin`."""

    def __init__(self, stopwatch: Callable[[], float] = perf_counter) -> None:
        self.stopwatch = stopwatch
        # Whoever asked for the job has gone.
        self.is_cancelled = False
        # Unset until the first step, so that a job with no steps never reads the clock.
        self._deadline = 0.0

    def begin(self) -> None:
        self._deadline = 0.0

    def is_over(self) -> bool:
        now = self.stopwatch()
        if self._deadline == 0.0:
            self._deadline = now + SLICE_SECONDS
        return now > self._deadline


def pieces_of(rows: list[bytes]) -> Iterator[list[bytes]]:
    """Empties the list into pieces that are each quick to encode."""
    piece: list[bytes] = []
    size = 0
    for row in draining(rows):
        piece.append(row)
        if (size := size + len(row)) >= _PIECE_BYTES:
            yield piece
            piece, size = [], 0
    if piece:
        yield piece
