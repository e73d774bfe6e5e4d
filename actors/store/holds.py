"""Rows that are hidden until a deadline: the leased and the delayed."""

from collections.abc import Iterator
from heapq import heapify, heappop, heappush
from typing import Final

from uniform.actors.rows.records import Hold
from uniform.actors.store.sorted_list import untracked

NEVER: Final = 2**60

_SPARE_DEADLINES: Final = 1024


class Holds:
    def __init__(self) -> None:
        self.leases: dict[bytes, Hold] = {}
        self.delayed = 0
        # A lease that ends early stays here, emptied, as a heap cannot remove from its middle.
        self._deadlines: list[tuple[int, int, Hold]] = untracked([])
        self._added = 0

    def __iter__(self) -> Iterator[Hold]:
        for _, _, hold in self._deadlines:
            if hold.entry:
                yield hold

    def add(self, hold: Hold, due: int) -> None:
        self._added += 1
        hold.due = due
        heappush(self._deadlines, (due, self._added, hold))
        if hold.receipt:
            self.leases[hold.receipt] = hold
        else:
            self.delayed += 1

    def end_lease(self, receipt: bytes, now: int) -> Hold | None:
        hold = self.leases.get(receipt)
        if hold is None or hold.due <= now:
            return None
        del self.leases[receipt]
        ended, hold.entry = Hold(hold.entry, hold.attempts), b""
        if len(self._deadlines) > 2 * (len(self.leases) + self.delayed) + _SPARE_DEADLINES:
            self._deadlines[:] = [each for each in self._deadlines if each[2].entry]
            heapify(self._deadlines)
        return ended

    def shift_new_rows(self, ms: int) -> None:
        for _, _, hold in self._deadlines:
            hold.due += 0 if hold.attempts else ms
        self._deadlines[:] = [(hold.due, order, hold) for _, order, hold in self._deadlines]
        heapify(self._deadlines)

    def next_due(self) -> int:
        while self._deadlines and not self._deadlines[0][2].entry:
            heappop(self._deadlines)
        return self._deadlines[0][0] if self._deadlines else NEVER

    def pop_next(self) -> Hold:
        """Call `next_due` first."""
        hold = heappop(self._deadlines)[2]
        if hold.receipt:
            del self.leases[hold.receipt]
        else:
            self.delayed -= 1
        return hold
