"""The deadlines of leased and delayed rows, soonest first."""

from heapq import heapify, heappop, heappush
from typing import Final

from uniform.actors.rows.holds import NEVER, Hold, PackedHold, unpacked
from uniform.actors.rows.lanes import Lanes
from uniform.actors.rows.states import DELAYED, LEASED
from uniform.actors.runtime.memory import untracked

_MOST_STALE: Final = 1024


class Deadlines:
    """A hold that ends early stays in the heap, which cannot remove from its middle. It is stale
    from then on, and is known by no longer being its row's."""

    def __init__(self, lanes: Lanes) -> None:
        self._lanes = lanes
        self._heap: list[PackedHold] = untracked([])
        self._order = 0
        self.rebuild()

    @property
    def next_due(self) -> int:
        return unpacked(self._heap[0]).due if self._heap else NEVER

    def add(self, hold: Hold) -> None:
        self._order += 1
        packed = hold.packed(self._order)
        self._lanes.set_hold(hold.row_id, packed)
        heappush(self._heap, packed)
        self.drop_stale()

    def pop(self) -> Hold | None:
        """The soonest, or None if that was stale."""
        packed = heappop(self._heap)
        hold = unpacked(packed)
        state = self._lanes.state_of(hold.row_id)
        is_timed = state is DELAYED or state is LEASED
        return hold if is_timed and self._lanes.hold_of(hold.row_id) is packed else None

    def drop_stale(self) -> None:
        hidden = self._lanes.held - self._lanes.ready
        if hidden == 0:
            self._heap.clear()
        elif len(self._heap) > 2 * hidden + _MOST_STALE:
            self.rebuild()

    def rebuild(self) -> None:
        self._heap.clear()
        for segment in self._lanes.segments():
            if segment.ready < segment.live:
                self._heap += segment.holds(are_ready=False)
        heapify(self._heap)
