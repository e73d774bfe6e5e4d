"""A segment: a few hundred neighbouring rows of one lane, stored by column.

Rows are appended until it is sealed, and from then on only their states and holds change. Sealing
packs small payloads into one bytes object. Large ones gain little by that, and stay apart, so that
each is freed as it goes.
"""

from array import array
from bisect import bisect_right
from collections.abc import Iterator
from typing import Final

from librt.strings import BytesWriter
from librt.vecs import append, vec
from mypy_extensions import i32

from uniform.actors.rows.extent import Extent
from uniform.actors.rows.holds import NEVER, PackedHold
from uniform.actors.rows.ids import RowId
from uniform.actors.rows.row import Row
from uniform.actors.rows.stamps import IRREGULAR, RAW, WHOLE
from uniform.actors.rows.states import GONE, READY
from uniform.actors.runtime.ids import UUID_BYTES
from uniform.actors.runtime.memory import untracked

SEGMENT_ROWS: Final = 512
_MOST_PACKED_BYTES: Final = 256 * 1024
_READY: Final = int(READY)
_GONE: Final = int(GONE)
# An extent's time, form and transience are kept in one number.
_TIME_SHIFT: Final = 17
_FORM_MASK: Final = (1 << _TIME_SHIFT) - 1


class Segment:
    """Rows are addressed by their index in it."""

    def __init__(self, first_id: RowId, first_seq: int) -> None:
        self.first_id = first_id
        self.size = self.live = self.ready = 0
        self.is_sealed = self.has_raw = False
        self._first_seq = first_seq
        # For each row.
        self._states = BytesWriter()
        self._uuids = b""
        # Those of the latest extents, which join the others only when one is wanted.
        self._new_uuids: list[bytes] = []
        self._payloads: list[bytes] = untracked([])
        self._holds: list[PackedHold] = []
        # In place of the payloads, once they are packed: row n lies from `_ends[n]` to the next.
        self._data = b""
        self._ends = vec[i32]()
        self.is_packed = False
        # For each extent.
        self._starts = array("H")
        self._ids = array("q")
        self._seqs = array("I")
        self._traits = array("q")
        # The extent that was last looked at, since the next row wanted is mostly in it too.
        self._start = self._stop = self._id = self._seq = self._trait = 0
        self._number = -1
        # What an extent must begin with to be joined to the last one.
        self._next_id = self._next_seq = self._last_trait = 0
        # No row before this one is ready.
        self._head = 0
        # The first `timed` rows were created between these times. Searches by age work them out.
        self.timed, self.oldest, self.newest = 0, NEVER, -NEVER

    def has_room_for(self, extent: Extent) -> bool:
        """For at least its first row."""
        return not self.is_sealed and 0 <= extent.first_seq - self._first_seq < 2**32

    def append(self, extent: Extent, state: int) -> None:
        count = len(extent.payloads)
        trait = (extent.created_at << _TIME_SHIFT) + 2 * (extent.form - IRREGULAR)
        trait += 1 if extent.is_transient else 0
        is_next = extent.first_id == self._next_id and extent.first_seq == self._next_seq
        if not (is_next and trait == self._last_trait):
            self._starts.append(self.size)
            self._ids.append(extent.first_id)
            self._seqs.append(extent.first_seq - self._first_seq)
            self._traits.append(trait)
            self._last_trait = trait
            self.has_raw |= extent.form == RAW
            if self.ready == 0 and state == _READY:
                # A consumer that keeps up will want this extent next.
                self._number = len(self._starts) - 1
                self._start, self._stop = self.size, self.size + count
                self._id, self._seq, self._trait = extent.first_id, extent.first_seq, trait
        elif self._stop == self.size:
            self._stop += count
        self._next_id, self._next_seq = extent.first_id + count, extent.first_seq + count
        self._new_uuids.append(extent.uuids)
        for payload in extent.payloads:
            self._states.append(state)
            self._payloads.append(payload)
        if self._holds:
            self._holds.extend([b""] * count)
        self.size += count
        self.live += count
        self.ready += count if state == _READY else 0

    def seal(self) -> None:
        self.is_sealed = True
        self._all_uuids()
        if self.bytes_in(0, self.size) <= _MOST_PACKED_BYTES:
            data, ends = BytesWriter(), vec[i32]([0], capacity=self.size + 1)
            for payload in self._payloads:
                data.write(payload)
                end: i32 = len(data)
                ends = append(ends, end)
            self._data, self._ends, self._payloads = data.getvalue(), ends, []
            self.is_packed = True

    def copy(self) -> "Segment":
        """One that later changes to this one do not reach. Payloads are shared, not copied."""
        twin = Segment(self.first_id, self._first_seq)
        twin.size, twin.live, twin.ready = self.size, self.live, self.ready
        twin._states.write(self._states.getvalue())
        twin._holds, twin.is_packed = untracked(self._holds[:]), self.is_packed
        twin._uuids, twin._payloads = self._all_uuids(), untracked(self._payloads[:])
        twin._data, twin._ends, twin.is_sealed = self._data, self._ends, self.is_sealed
        twin._starts, twin._ids = self._starts[:], self._ids[:]
        twin._seqs, twin._traits, twin.has_raw = self._seqs[:], self._traits[:], self.has_raw
        return twin

    # Finding rows

    def index_of(self, row_id: RowId) -> int:
        """Negative if there is no such row. The id must be no less than the segment's first."""
        if not self._id <= row_id < self._id + self._stop - self._start:
            self._look_at(bisect_right(self._ids, row_id) - 1)
        index = self._start + row_id - self._id
        return index if index < self._stop else -1

    def index_from(self, row_id: RowId) -> int:
        """Of the first row whose id is no less than this."""
        if row_id <= self.first_id:
            return 0
        index = self.index_of(row_id)
        return self._stop if index < 0 else index

    def id_at(self, index: int) -> RowId:
        self._look_around(index)
        return self._id + index - self._start

    def seq_at(self, index: int) -> int:
        self._look_around(index)
        return self._seq + index - self._start

    def first_ready(self) -> int:
        if self._states[self._head] != _READY:
            self._head = self._states.getvalue().find(_READY, self._head)
        return self._head

    def last_ready(self) -> int:
        return self._states.getvalue().rfind(_READY)

    def nth_ready(self, position: int) -> int:
        low, high = position, self.size - 1
        while low < high:
            middle = (low + high) // 2
            if self._states.getvalue().count(_READY, 0, middle + 1) > position:
                high = middle
            else:
                low = middle + 1
        return low

    def ready_ids(self, start: int) -> Iterator[RowId]:
        index = self._states.getvalue().find(_READY, start)
        while 0 <= index < self.size:
            if self._states[index] == _READY:
                yield self.id_at(index)
                index += 1
            else:
                index = self._states.getvalue().find(_READY, index)

    def end_of_run(self, start: int, most: int, most_bytes: int) -> int:
        """Where the rows in the state of the one at `start` end, within its extent. Unless the
        segment is packed, and so is small, that is with the row that passes `most_bytes`."""
        self._look_around(start)
        stop, limit = start + 1, min(start + most, self._stop)
        while stop < limit and self._states[stop] == self._states[start]:
            stop += 1
        if not self.is_packed:
            for index in range(start, stop):
                most_bytes -= len(self._payloads[index])
                if most_bytes < 0:
                    return index + 1
        return stop

    def live_runs(self) -> Iterator[tuple[int, int]]:
        """The start and stop of each run of rows that are not gone, within an extent."""
        start = 0
        while start < self.size:
            if self._states[start] == _GONE:
                start += 1
                continue
            self._look_around(start)
            gone = self._states.getvalue().find(_GONE, start, self._stop)
            stop = self._stop if gone < 0 else gone
            yield start, stop
            start = stop

    def count_of(self, state: int) -> int:
        return self._states.getvalue().count(state)

    def mentions(self, text: bytes) -> bool:
        return text in self._data or any([text in payload for payload in self._payloads])

    # Reading rows

    def state_at(self, index: int) -> int:
        return self._states[index]

    def payload_at(self, index: int) -> bytes:
        if self.is_packed:
            return self._data[self._ends[index] : self._ends[index + 1]]
        return self._payloads[index]

    def columns_at(self, index: int) -> bytes:
        """A JSON object of the row's columns, which may lack its stamp and `u_body`."""
        if self.has_raw:
            self._look_around(index)
            if self._form() == RAW:
                return b"{}"
        return self.payload_at(index)

    def created_at(self, index: int) -> int | None:
        """None if the payload may have a time of its own."""
        self._look_around(index)
        form = self._form()
        return None if form in (WHOLE, IRREGULAR) else self._trait >> _TIME_SHIFT

    def row_at(self, index: int) -> Row:
        self._look_around(index)
        uuid = self._uuids_of(index, index + 1)
        return Row(self.payload_at(index), self._form(), uuid, self._trait >> _TIME_SHIFT)

    def extent(self, start: int, stop: int) -> Extent:
        """Of rows that lie within one extent."""
        payloads = [self.payload_at(start)]
        for index in range(start + 1, stop):
            payloads.append(self.payload_at(index))
        return self.extent_with(start, stop, payloads)

    def extent_with(self, start: int, stop: int, payloads: list[bytes]) -> Extent:
        self._look_around(start)
        passed, trait = start - self._start, self._trait
        uuids = self._uuids_of(start, stop)
        time, form = trait >> _TIME_SHIFT, self._form()
        first_id, first_seq = self._id + passed, self._seq + passed
        return Extent(first_id, first_seq, time, form, uuids, payloads, trait & 1 == 1)

    def packed_payloads(self, start: int, stop: int) -> tuple[bytes, list[int]] | None:
        """The payloads as one, and the offset of each end in the segment; None if not packed."""
        if not self.is_packed:
            return None
        ends = self._ends
        return self._data[ends[start] : ends[stop]], memoryview(ends)[start : stop + 1].tolist()

    def bytes_in(self, start: int, stop: int) -> int:
        if self.is_packed:
            return self._ends[stop] - self._ends[start]
        size = 0
        for index in range(start, stop):
            size += len(self._payloads[index])
        return size

    @property
    def has_holds(self) -> bool:
        return len(self._holds) > 0

    def hold_at(self, index: int) -> PackedHold:
        return self._holds[index] if self._holds else b""

    def holds(self, are_ready: bool) -> list[PackedHold]:
        """Those of the rows that are ready, or else of those that are not."""
        states = self._states
        return [
            hold
            for index, hold in enumerate(self._holds)
            if hold and (states[index] == _READY) == are_ready
        ]

    # Changing rows

    def note_time(self, created_at: int) -> None:
        self.oldest, self.newest = min(self.oldest, created_at), max(self.newest, created_at)

    def set_hold(self, index: int, hold: PackedHold) -> None:
        if not self._holds:
            self._holds = untracked([b""] * self.size)
        self._holds[index] = hold

    def set_state(self, start: int, stop: int, old: int, new: int) -> None:
        """For rows that are all in the `old` state."""
        count = stop - start
        for index in range(start, stop):
            self._states[index] = new
        if old == _READY:
            self.ready -= count
            if self._head == start:
                self._head = stop
        if new == _READY:
            self.ready += count
            self._head = min(self._head, start)
        elif new == _GONE:
            self.live -= count
            if self._holds:
                for index in range(start, stop):
                    self._holds[index] = b""
            if self._payloads:
                for index in range(start, stop):
                    self._payloads[index] = b""

    def _uuids_of(self, start: int, stop: int) -> bytes:
        """Joining the new ones copies all, which a short queue would do at each pop."""
        first, end = start * UUID_BYTES, stop * UUID_BYTES
        if end <= len(self._uuids):
            return self._uuids[first:end]
        if stop == self.size and len(self._new_uuids[-1]) == end - first:
            return self._new_uuids[-1]
        return self._all_uuids()[first:end]

    def _all_uuids(self) -> bytes:
        if self._new_uuids:
            self._uuids += b"".join(self._new_uuids)
            self._new_uuids = []
        return self._uuids

    def _form(self) -> int:
        return ((self._trait & _FORM_MASK) >> 1) + IRREGULAR

    def _look_around(self, index: int) -> None:
        if index == self._stop < self.size:
            self._look_at(self._number + 1)
        elif not self._start <= index < self._stop:
            self._look_at(bisect_right(self._starts, index) - 1)

    def _look_at(self, number: int) -> None:
        self._number, is_last = number, number + 1 == len(self._starts)
        self._start = self._starts[number]
        self._stop = self.size if is_last else self._starts[number + 1]
        self._id, self._trait = self._ids[number], self._traits[number]
        self._seq = self._first_seq + self._seqs[number]
