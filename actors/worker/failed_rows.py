"""Rows that failed go back to the head of their table, where enough of them would fill every run.
So after one has failed again, the next run looks past them all."""

from heapq import heappop, heappush

from uniform.actors.worker.pipeline import LeasedRow


class FailedRows:
    def __init__(self) -> None:
        self._returning: list[tuple[float, int]] = []
        self._returned = 0
        self._have_had_a_turn = False

    def note_nack(self, rows: list[LeasedRow], until: float) -> None:
        heappush(self._returning, (until, len(rows)))
        self._have_had_a_turn |= rows[0].attempt > 1

    def to_skip(self, now: float) -> int:
        while self._returning and self._returning[0][0] <= now:
            self._returned += heappop(self._returning)[1]
        skipped = self._returned if self._have_had_a_turn else 0
        self._have_had_a_turn = False
        return skipped

    def note_taken_from_head(self, rows: list[LeasedRow]) -> None:
        are_stragglers = bool(rows) and rows[-1].attempt > 1
        self._returned = max(self._returned - len(rows), 0) if are_stragglers else 0
