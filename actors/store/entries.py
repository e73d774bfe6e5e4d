"""The rows of a stream's table by their entry ids, and which consumer has each that is pending.

A pending entry is a leased row, whose receipt names the entry and its consumer.
"""

from collections.abc import Callable, Iterator
from heapq import merge
from typing import Final

from uniform.actors.journal.changes import Change, Cursor, Membership
from uniform.actors.rows.extent import Extent
from uniform.actors.rows.holds import Hold, unpacked
from uniform.actors.rows.ids import TICKET_SHIFT, RowId, lane_of, ready_since
from uniform.actors.rows.lanes import Lanes
from uniform.actors.rows.states import LEASED
from uniform.actors.runtime.sorted_list import ChunkedSortedList
from uniform.actors.shared.stream import Stream
from uniform.grammar.errors import Code, UniformError
from uniform.grammar.formats.entries import LEAST_ID, EntryId, entry_id, id_in
from uniform.grammar.formats.receipts import consumer_in, delivery_in, has_delivery, is_a_consumers
from uniform.grammar.limits import MAX_CONSUMERS

# Above any counter that XADD would choose.
_FIRST_DERIVED_COUNTER: Final = 2**48


class Consumer:
    def __init__(self, name: bytes, seen_at: int) -> None:
        self.name, self.seen_at = name, seen_at
        self.pending = ChunkedSortedList()


class Entries:
    def __init__(
        self, stream: Stream, table: str, number: int, lanes: Lanes, note: Callable[[Change], None]
    ) -> None:
        self.stream, self.is_group = stream, table != stream.name
        self.rows: dict[EntryId, RowId] = {}
        self.consumers: dict[bytes, Consumer] = {}
        self.last_delivered = LEAST_ID
        self._table, self._number, self._lanes, self._note = table, number, lanes, note
        self._ids: dict[RowId, EntryId] = {}
        # The consumer of each pending entry.
        self._owners: dict[RowId, Consumer] = {}
        # The part that the receipts of the latest read share, and what it says.
        self._delivery, self._delivered = b"", (b"", 0)
        stream.rows[table] = self.rows

    def restore(self, cursor: Cursor | None, consumers: list[bytes], now: int) -> None:
        """From the journal. The rows must be in their states already."""
        if cursor is not None and self.is_group:
            self.last_delivered = cursor.last_id
        elif cursor is not None:
            self.stream.last_id = max(self.stream.last_id, cursor.last_id)
            self.stream.added, self.stream.last_deleted = cursor.added, cursor.last_deleted
        self.consumers = {name: Consumer(name, now) for name in consumers}
        for row_id in self._lanes.ids():
            self.add(row_id, self._lanes.row(row_id).payload)
            if self._lanes.state_of(row_id) is LEASED:
                self._make_pending(unpacked(self._lanes.hold_of(row_id)))

    def as_changes(self) -> list[Change]:
        cursor = Cursor(self.last_delivered) if self.is_group else self.stream.cursor()
        return [cursor, *[Membership(name, True) for name in self.consumers]]

    def close(self) -> None:
        self.stream.drop(self._table)

    # The store tells of each row that comes or goes.

    def add_all(self, extent: Extent) -> None:
        for at, payload in enumerate(extent.payloads):
            self.add(extent.first_id + at, payload)

    def add(self, row_id: RowId, payload: bytes) -> None:
        entry = id_in(payload, self.stream.mark)
        if not entry or entry in self.rows:
            entry = self._derived_id(row_id)
        elif entry > self.stream.last_id:
            self.stream.last_id = entry
        self._ids[row_id] = entry
        self.stream.hold(self.rows, entry, row_id)

    def remove(self, row_id: RowId) -> None:
        self.end_lease(row_id)
        self.stream.release(self.rows, self._ids.pop(row_id))

    def start_lease(self, lease: Hold) -> None:
        self._deliver_up_to(self._make_pending(lease))

    def expect_lease(self, lease: Hold) -> None:
        """The last of several that are about to start, so that the cursor moves just once."""
        if is_a_consumers(lease.receipt):
            self._deliver_up_to(self.id_of(lease.row_id))

    def _deliver_up_to(self, entry: EntryId) -> None:
        if entry > self.last_delivered:
            self.move_cursor(entry)

    def end_lease(self, row_id: RowId) -> None:
        consumer = self._owners.pop(row_id, None)
        if consumer is not None:
            consumer.pending.remove(self._ids[row_id])

    def id_of(self, row_id: RowId) -> EntryId:
        return self._ids[row_id]

    def _derived_id(self, row_id: RowId) -> EntryId:
        """For a row that SQL or a proc has put here. No other table has an entry with this id."""
        place = (self._number * 8 + lane_of(row_id) << TICKET_SHIFT) + row_id % (1 << TICKET_SHIFT)
        return entry_id(ready_since(row_id), _FIRST_DERIVED_COUNTER + place)

    def _make_pending(self, lease: Hold) -> EntryId:
        """Empty for a lease that SQL or a worker has taken."""
        if not is_a_consumers(lease.receipt):
            return b""
        if not (self._delivery and has_delivery(lease.receipt, self._delivery)):
            self._delivery, self._delivered = delivery_in(lease.receipt), consumer_in(lease.receipt)
        name, delivered_at = self._delivered
        consumer, entry = self.consumer_named(name, delivered_at), self.id_of(lease.row_id)
        consumer.pending.add(entry)
        self._owners[lease.row_id] = consumer
        return entry

    # Groups

    def move_cursor(self, entry: EntryId) -> None:
        self.last_delivered = entry
        self._note(Cursor(entry))

    def owner_of(self, row_id: RowId) -> Consumer | None:
        return self._owners.get(row_id)

    def pending_from(self, first: EntryId, name: bytes | None) -> Iterator[EntryId]:
        """In order: those of one consumer, or of all."""
        if name is None:
            return merge(*[each.pending.onward_from(first) for each in self.consumers.values()])
        consumer = self.consumers.get(name)
        return iter(()) if consumer is None else consumer.pending.onward_from(first)

    def make_room_for(self, name: bytes) -> None:
        """Consumers are often named after a process, and never removed. Raises UniformError."""
        if len(self.consumers) >= MAX_CONSUMERS and name not in self.consumers:
            idle = [(c.seen_at, c.name) for c in self.consumers.values() if not c.pending.size]
            if not idle:
                cause = f"a group may have {MAX_CONSUMERS} consumers with pending entries"
                raise UniformError(Code.TOO_LARGE, cause)
            self.forget(min(idle)[1])

    def consumer_named(self, name: bytes, seen_at: int) -> Consumer:
        consumer = self.consumers.get(name)
        if consumer is None:
            consumer = self.consumers[name] = Consumer(name, seen_at)
            self._note(Membership(name, True))
        elif seen_at > consumer.seen_at:
            consumer.seen_at = seen_at
        return consumer

    def forget(self, name: bytes) -> None:
        """Removes a consumer, which must have no pending entry."""
        del self.consumers[name]
        self._note(Membership(name, False))
