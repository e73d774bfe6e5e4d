"""All the rows of one table, by id. Replay builds this, and the table's store takes it over."""

from collections.abc import Iterator
from typing import Final

from librt.vecs import vec
from mypy_extensions import i64

from uniform.actors.rows.extent import Extent
from uniform.actors.rows.holds import PackedHold
from uniform.actors.rows.ids import DELAYED_LANES, LANES, MISS, RowId, lane_of, ticket_of
from uniform.actors.rows.lane import Lane
from uniform.actors.rows.row import Row
from uniform.actors.rows.segment import Segment
from uniform.actors.rows.states import DELAYED, GONE, READY, STATES, RowState
from uniform.actors.runtime.invariants import BrokenInvariant

_ROWS_TOGETHER: Final = 128
_BYTES_TOGETHER: Final = 256 * 1024
_NO_SEGMENT: Final = Segment(MISS, 0)
_ANY_SIZE: Final = 2**60
_READY: Final = int(READY)
_DELAYED: Final = int(DELAYED)
_GONE: Final = int(GONE)


class Lanes:
    def __init__(self) -> None:
        self.by_number = [Lane() for _ in range(LANES)]
        # How many rows are in each state, and the size of their payloads.
        self.counts = vec[i64]([0] * len(STATES))
        self.held = self.payload_bytes = 0
        # Since the table was last empty.
        self.largest_payload = 0
        self.has_had_holds = False
        # Where the row that was last looked up is.
        self._id, self._segment, self._index = MISS, _NO_SEGMENT, 0

    @property
    def ready(self) -> int:
        return self.counts[_READY]

    @property
    def last_ticket(self) -> int:
        return max([ticket_of(lane.last_id) for lane in self.by_number])

    def copy(self) -> "Lanes":
        twin = Lanes()
        twin.by_number = [lane.copy() for lane in self.by_number]
        twin.counts, twin.held, twin.payload_bytes = self.counts[:], self.held, self.payload_bytes
        twin.largest_payload, twin.has_had_holds = self.largest_payload, self.has_had_holds
        return twin

    def segments(self) -> list[Segment]:
        return [segment for lane in self.by_number for segment in lane.segments]

    def ready_ids(self) -> Iterator[RowId]:
        """Lane by lane."""
        for lane in self.by_number:
            yield from lane.onward_from(MISS)

    def ids(self) -> Iterator[RowId]:
        """Of the rows in every state."""
        for segment in self.segments():
            for start, stop in segment.live_runs():
                first = segment.id_at(start)
                yield from range(first, first + stop - start)

    def hidden_ids(self) -> Iterator[RowId]:
        """Of the rows that are not ready, with a MISS for each segment."""
        for segment in self.segments():
            yield MISS
            for index in range(segment.size if segment.ready < segment.live else 0):
                if _READY < segment.state_at(index) < _GONE:
                    yield segment.id_at(index)

    # One row

    def state_of(self, row_id: RowId) -> RowState:
        return STATES[self._segment.state_at(self._index)] if self._find(row_id) else GONE

    def row(self, row_id: RowId) -> Row:
        self._locate(row_id)
        return self._segment.row_at(self._index)

    def extent_of(self, row_id: RowId) -> Extent:
        self._locate(row_id)
        return self._segment.extent(self._index, self._index + 1)

    def payload_size(self, row_id: RowId) -> int:
        self._locate(row_id)
        return self._segment.bytes_in(self._index, self._index + 1)

    def hold_of(self, row_id: RowId) -> PackedHold:
        """Empty if the row has none, or has gone."""
        return self._segment.hold_at(self._index) if self._find(row_id) else b""

    def set_hold(self, row_id: RowId, hold: PackedHold) -> None:
        self._locate(row_id)
        self._segment.set_hold(self._index, hold)
        self.has_had_holds = True

    def set_state(self, row_id: RowId, state: int) -> None:
        self._locate(row_id)
        segment, index = self._segment, self._index
        lane = self.by_number[lane_of(row_id)]
        self._set_state(lane, segment, index, index + 1, segment.state_at(index), state)

    # Many rows

    def append(self, extent: Extent) -> None:
        number = lane_of(extent.first_id)
        state = _READY if number < DELAYED_LANES else _DELAYED
        self.by_number[number].append(extent, state)
        self._count_in(extent, state)

    def insert(self, extents: list[Extent]) -> None:
        """Rows that had gone, in any order."""
        for number, lane in enumerate(self.by_number):
            if own := [extent for extent in extents if lane_of(extent.first_id) == number]:
                lane.insert(own)
        for extent in extents:
            self._count_in(extent, _READY)
            if lane_of(extent.first_id) >= DELAYED_LANES:
                for row_id in extent.ids():
                    self.set_state(row_id, _DELAYED)

    def extent_from(self, row_ids: list[RowId], at: int) -> Extent:
        """The row at this position of the list, and as many of the next as lie right behind it."""
        first, count = row_ids[at], 1
        self._locate(first)
        segment, start = self._segment, self._index
        most = min(len(row_ids) - at, _ROWS_TOGETHER)
        while count < most and row_ids[at + count] == first + count:
            count += 1
        return segment.extent(start, segment.end_of_run(start, count, _BYTES_TOGETHER))

    def remove(self, first_id: RowId, count: int) -> None:
        """Those of these rows that are still there, whatever their states."""
        row_id, stop = first_id, first_id + count
        while row_id < stop:
            state = self._segment.state_at(self._index) if self._find(row_id) else _GONE
            if state == _READY:
                segment, start = self._segment, self._index
                end = segment.end_of_run(start, stop - row_id, _ANY_SIZE)
                self._set_state(self.by_number[lane_of(row_id)], segment, start, end, _READY, _GONE)
                row_id += end - start
                continue
            if state != _GONE:
                self.set_state(row_id, _GONE)
            row_id += 1

    def drop_some(self) -> bool:
        """Removes one segment's rows, if there is one. Freeing a million is a long job too."""
        for lane in self.by_number:
            if lane.segments:
                segment = lane.segments[-1]
                for state in range(_GONE):
                    self.counts[state] -= segment.count_of(state)
                self.held -= segment.live
                self.payload_bytes -= sum([segment.bytes_in(a, b) for a, b in segment.live_runs()])
                self._id, self._segment = MISS, _NO_SEGMENT
                lane.drop_last_segment()
                return True
        return False

    def _count_in(self, extent: Extent, state: int) -> None:
        self._id = MISS
        if self.held == 0:
            self.largest_payload, self.has_had_holds = 0, False
        self.counts[state] += len(extent.payloads)
        self.held += len(extent.payloads)
        for payload in extent.payloads:
            self.payload_bytes += len(payload)
            if len(payload) > self.largest_payload:
                self.largest_payload = len(payload)

    def _set_state(
        self, lane: Lane, segment: Segment, start: int, stop: int, old: int, new: int
    ) -> None:
        self.counts[old] -= stop - start
        if new == _GONE:
            self.held -= stop - start
            self.payload_bytes -= segment.bytes_in(start, stop)
            self._id, self._segment = MISS, _NO_SEGMENT
        else:
            self.counts[new] += stop - start
        lane.set_state(segment, start, stop, old, new)

    def _find(self, row_id: RowId) -> bool:
        if row_id == self._id:
            return row_id != MISS
        number = lane_of(row_id)
        segment = self.by_number[number].segment_for(row_id) if 0 <= number < LANES else None
        if segment is None:
            return False
        index = segment.index_of(row_id)
        if index < 0 or segment.state_at(index) == _GONE:
            return False
        self._id, self._segment, self._index = row_id, segment, index
        return True

    def _locate(self, row_id: RowId) -> None:
        if not self._find(row_id):
            raise BrokenInvariant(f"row {row_id} is used after it has gone")
