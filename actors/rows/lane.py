"""A lane: rows in the order of their ids, in segments. A row keeps its place in every state."""

from bisect import bisect_left, bisect_right, insort
from collections.abc import Iterator
from itertools import accumulate
from operator import attrgetter
from typing import Final

from uniform.actors.rows.extent import Extent
from uniform.actors.rows.ids import RowId
from uniform.actors.rows.segment import SEGMENT_ROWS, Segment
from uniform.actors.rows.states import GONE, READY

# A segment is sparse once under a quarter of its rows are left. This many may stay so, which spares
# the work of repacking those that are being drained.
_MOST_SPARSE: Final = 4
_READY: Final = int(READY)
_GONE: Final = int(GONE)
_first_id: Final = attrgetter("first_id")


class Lane:
    """Positions count ready rows only. It must not change while it is being iterated over."""

    def __init__(self) -> None:
        self.segments: list[Segment] = []
        self.ready = self.next_seq = self.last_id = 0
        self._with_ready: list[Segment] = []
        # The position of each of those, worked out when first needed after a change.
        self._positions: list[int] | None = None
        self._sparse: list[Segment] = []
        # The one that was last looked up, and the first id of the next.
        self._recent: Segment | None = None
        self._recent_until = 0

    def copy(self) -> "Lane":
        twin = Lane()
        twin._splice(0, 0, [segment.copy() for segment in self.segments])
        twin.next_seq, twin.last_id = self.next_seq, self.last_id
        return twin

    # Finding rows

    def segment_for(self, row_id: RowId) -> Segment | None:
        """The one that has the row, if any has."""
        recent, segments = self._recent, self.segments
        if recent is not None and recent.first_id <= row_id < self._recent_until:
            return recent
        if segments and segments[-1].first_id <= row_id:
            return segments[-1]
        after = bisect_right(segments, row_id, key=_first_id)
        if after == 0:
            return None
        self._recent = segments[after - 1]
        self._recent_until = segments[after].first_id if after < len(segments) else self.last_id + 1
        return self._recent

    def head(self) -> Segment:
        """The segment of the first ready row."""
        return self._with_ready[0]

    def first(self) -> RowId:
        return self.head().id_at(self.head().first_ready())

    def last(self) -> RowId:
        return self._with_ready[-1].id_at(self._with_ready[-1].last_ready())

    def at(self, position: int) -> RowId:
        if position == 0:
            return self.first()
        if self._positions is None:
            self._positions = list(accumulate([each.ready for each in self._with_ready], initial=0))
        number = bisect_right(self._positions, position) - 1
        segment = self._with_ready[number]
        return segment.id_at(segment.nth_ready(position - self._positions[number]))

    def onward_from(self, row_id: RowId) -> Iterator[RowId]:
        """The ready rows whose ids are no less than this."""
        for segment in self.segments_from(row_id):
            yield from segment.ready_ids(segment.index_from(row_id))

    def segments_from(self, row_id: RowId) -> Iterator[Segment]:
        """Those with ready rows, from the one where this row would be."""
        number = max(bisect_right(self._with_ready, row_id, key=_first_id) - 1, 0)
        while number < len(self._with_ready):
            yield self._with_ready[number]
            number += 1

    @property
    def claim_seq(self) -> int:
        """Read off the head and never stored, so it cannot drift from the rows."""
        return self.head().seq_at(self.head().first_ready()) if self.ready else self.next_seq

    # Changing rows

    def append(self, extent: Extent, state: int) -> None:
        """Its ids must be greater than any that the lane has had."""
        count, done = len(extent.payloads), 0
        while done < count:
            tail = self._tail_for(extent, done)
            stop = min(count, done + SEGMENT_ROWS - tail.size)
            if state == _READY and tail.ready == 0:
                self._with_ready.append(tail)
            tail.append(extent if stop - done == count else extent.part(done, stop), state)
            done = stop
        self.last_id, self.next_seq = extent.first_id + count - 1, extent.first_seq + count
        if state == _READY:
            self.ready += count
            self._positions = None

    def insert(self, extents: list[Extent]) -> None:
        """Puts rows that had gone back in their places, ready."""
        extents = sorted(extents, key=_first_id)
        done = 0
        while done < len(extents):
            # With them go all the others that belong in the same segments.
            start = max(bisect_right(self.segments, extents[done].first_id, key=_first_id) - 1, 0)
            stop = max(self._number_after(extents[done]), min(start + 1, len(self.segments)))
            returning = Lane()
            while done < len(extents) and self._number_after(extents[done]) <= stop:
                returning.append(extents[done], _READY)
                done += 1
            self._repack(start, stop, returning.segments)
            if returning.last_id > self.last_id:
                self.last_id, self.next_seq = returning.last_id, returning.next_seq

    def _number_after(self, extent: Extent) -> int:
        return bisect_right(self.segments, extent.ids()[-1], key=_first_id)

    def set_state(self, segment: Segment, start: int, stop: int, old: int, new: int) -> None:
        """Afterwards the segment may have been replaced, if the rows have gone."""
        was_ready, was_sparse = segment.ready, _is_sparse(segment)
        segment.set_state(start, stop, old, new)
        if segment.ready != was_ready:
            self.ready += segment.ready - was_ready
            self._positions = None
            if was_ready == 0:
                insort(self._with_ready, segment, key=_first_id)
            elif segment.ready == 0:
                is_head = self._with_ready[0] is segment
                self._with_ready.pop(0 if is_head else _number_of(segment, self._with_ready))
        if new == _GONE and segment.is_sealed and (segment.live == 0 or not was_sparse):
            self._reclaim(segment)

    def drop_last_segment(self) -> None:
        self._splice(len(self.segments) - 1, len(self.segments), [])

    def _tail_for(self, extent: Extent, done: int) -> Segment:
        if self.segments:
            tail = self.segments[-1]
            if tail.size < SEGMENT_ROWS and tail.has_room_for(extent):
                return tail
            if not tail.is_sealed:
                tail.seal()
                self._reclaim(tail)
        self.segments.append(Segment(extent.first_id + done, extent.first_seq + done))
        self._recent = None
        return self.segments[-1]

    def _reclaim(self, segment: Segment) -> None:
        """So that a few old rows do not keep many dead ones in memory."""
        if segment.live == 0:
            number = _number_of(segment, self.segments)
            self._splice(number, number + 1, [])
        elif _is_sparse(segment):
            self._sparse.append(segment)
        if len(self._sparse) > _MOST_SPARSE:
            number = _number_of(self._sparse[0], self.segments)
            joins = number > 0 and self.segments[number - 1].live <= SEGMENT_ROWS // 4
            self._repack(number - 1 if joins else number, number + 1, [])

    def _repack(self, start: int, stop: int, others: list[Segment]) -> None:
        """Replaces these segments with new ones that have their live rows and those of `others`."""
        sources = self.segments[start:stop] + others
        runs = [(each.id_at(a), a, b, each) for each in sources for a, b in each.live_runs()]
        fresh = Lane()
        for first_id, begin, end, source in sorted(runs, key=lambda run: run[0]):
            fresh.append(source.extent(begin, end), _READY)
            if source.ready < source.live or source.has_holds:
                for index in range(begin, end):
                    fresh._copy_state(first_id + index - begin, source, index)
        if fresh.segments:
            fresh.segments[-1].seal()
        self._splice(start, stop, fresh.segments)

    def _copy_state(self, row_id: RowId, source: Segment, index: int) -> None:
        segment = self.segment_for(row_id)
        assert segment is not None
        at = segment.index_of(row_id)
        if source.state_at(index) != _READY:
            segment.set_state(at, at + 1, _READY, source.state_at(index))
        if source.hold_at(index):
            segment.set_hold(at, source.hold_at(index))

    def _splice(self, start: int, stop: int, new: list[Segment]) -> None:
        for segment in self.segments[start:stop]:
            if segment in self._sparse:
                self._sparse.remove(segment)
            if segment.ready:
                del self._with_ready[_number_of(segment, self._with_ready)]
                self.ready -= segment.ready
        self.segments[start:stop] = new
        for segment in new:
            if segment.ready:
                insort(self._with_ready, segment, key=_first_id)
                self.ready += segment.ready
        self._positions = self._recent = None


def _is_sparse(segment: Segment) -> bool:
    return 4 * segment.live < segment.size


def _number_of(segment: Segment, segments: list[Segment]) -> int:
    return bisect_left(segments, segment.first_id, key=_first_id)
