"""The rows of one table and the indexes over them.

A row is ready, in a lane and in the indexes, or it is out: on a hold, or on its way to another
table. Either way it is held, counts against the size and keeps its unique keys. Rows change state
only through `add`, `withdraw`, `restore` and `forget`.

What the journal must know goes in `changes`. That leaves out loans, and leases that lapse: after a
restart the first never were, and the second lapse again.
"""

from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from heapq import merge
from itertools import chain, filterfalse, groupby
from operator import attrgetter, itemgetter
from typing import Any, Final

from uniform.actors.journal.changes import Change, Cleared, Held
from uniform.actors.messages.requests import ReservationKey
from uniform.actors.rows.documents import Admitted
from uniform.actors.rows.entries import (
    HEADER_SIZE,
    KEY_SIZE,
    PRIORITIES,
    TICKET_SHIFT,
    TRANSIENT,
    USUAL_PRIORITY,
    Entry,
    fields_of,
    pack_header,
    read_header,
    ready_since,
    row_of,
)
from uniform.actors.rows.records import Hold
from uniform.actors.runtime.task import WAKEUP
from uniform.actors.runtime.time_slice import TimeSlice, draining
from uniform.actors.store.groups import FairGroups, FifoGroups, names_a_group
from uniform.actors.store.holds import NEVER, Holds
from uniform.actors.store.indexes import Index
from uniform.actors.store.lanes import Lane, ranking, skipped_in_each
from uniform.actors.store.planner import choose_path
from uniform.actors.store.sorted_list import ChunkedSortedList
from uniform.grammar.expressions import Condition
from uniform.grammar.formats.receipts import RECEIVE_PREFIX
from uniform.grammar.options.tables import TableOptions
from uniform.grammar.values import from_json

# So that a crowd of rows falling due together does not keep everyone else waiting.
MOST_DUE_AT_ONCE: Final = 2000
_NO_PAST: Final = Hold(b"")


class Store:
    def __init__(self, options: TableOptions, time_slice: TimeSlice) -> None:
        self.options, self._time_slice = options, time_slice
        self.lanes = {priority: Lane(priority) for priority in PRIORITIES}
        self.indexes: dict[str, Index] = {}
        self.holds = Holds()
        # Out of attempts, and waiting to leave for the dead-letter table.
        self.exhausted: deque[Hold] = deque()
        # Those of them that it refused for a duplicate key.
        self.clashing: list[Hold] = []
        # On loan, to whoever is moving or reading them.
        self.in_transit: dict[ReservationKey, list[Hold]] = {}
        self.held = self.ready = self.bytes = 0
        self.is_journalled = False
        self.changes: list[Change] = []
        # Rows that became ready since the waiters last looked.
        self.arrivals: list[Entry] = []
        # Nothing falls due before this.
        self.due = NEVER
        # While this is set, no row expires or leaves as a dead letter.
        self.is_expiry_paused = False
        self._usual_lane = self.lanes[USUAL_PRIORITY]
        self._unique: list[Index] = []
        # The last hold on a ready row that was delivered before, by its header. Most never were.
        self.redeliverable: dict[bytes, Hold] = {}
        # Those of them that SQS delivered, by receipt; and those of these that are out of attempts.
        self.expired_receipts: dict[bytes, Entry] = {}
        self.over_max_receives: dict[bytes, Entry] = {}
        self.groups: FifoGroups | FairGroups | None = None
        self._ticket = 0
        self.buffer: Store | None = None
        self._key_owner = self

    def note(self, change: Change) -> None:
        if self.is_journalled:
            self.changes.append(change)

    # Changes of state

    def add(self, rows: list[Admitted], now: int) -> None:
        """Accept all the rows, or raise and accept none."""
        if self._unique:
            self._reserve_keys(rows)
        self.held += len(rows)
        for row in rows:
            if isinstance(row, bytes):
                self._append(self._usual_lane, row, now)
                continue
            if row.has_group and self.groups is None:
                self._begin_taking_turns()
            if row.due <= now:
                self._append(self.lanes[row.priority], row.row, now, TRANSIENT * row.is_transient)
            else:
                self._ticket = max(now << TICKET_SHIFT, self._ticket + 1)
                self.note(entry := pack_header(row.priority, self._ticket, 0) + row.row)
                self.bytes += len(entry)
                self.hold(Hold(entry), row.due)

    def withdraw(self, entry: Entry) -> Hold:
        self.lanes[entry[0]].remove(entry)
        return self._left_lane(entry)

    def withdraw_first(self, now: int) -> Hold:
        return self._left_lane(self._first_lane(now).pop_first())

    def restore(self, hold: Hold) -> None:
        """Back to its old place."""
        entry = hold.entry
        self.lanes[entry[0]].add(entry)
        if hold.attempts:
            self.redeliverable[entry[:HEADER_SIZE]] = hold
            if hold.receipt.startswith(RECEIVE_PREFIX):
                self.expired_receipts[hold.receipt] = entry
                if self._is_exhausted(hold):
                    self.over_max_receives[hold.receipt] = entry
        self.ready += 1
        self.arrivals.append(entry)
        self._track(entry)

    def forget(self, entry: Entry) -> None:
        self.held -= 1
        self.bytes -= len(entry)
        self.note(entry[:KEY_SIZE])
        if self.groups:
            self._leave_group(entry)
        if self._unique:
            fields = fields_of(entry)
            for index in self._unique:
                index.release(fields.get(index.column))

    async def remove(self, entries: list[Entry]) -> None:
        """Empties the list."""
        for entry in draining(entries):
            self.forget(self.withdraw(entry).entry)
            if entries and self._time_slice.is_over():
                await WAKEUP

    def pop_first(self, now: int) -> bytes:
        """`withdraw_first` and `forget` at once, for the commonest statement of all."""
        if self._usual_lane.size != self.ready or self.indexes or self.redeliverable or self.groups:
            self.forget(entry := self.withdraw_first(now).entry)
            return row_of(entry)
        self.ready -= 1
        self.held -= 1
        self.bytes -= len(entry := self._usual_lane.pop_first())
        self.note(entry[:KEY_SIZE])
        return entry[HEADER_SIZE:]

    async def clear(self) -> None:
        """Rows in transit stay: another table may have them already."""
        for lane in self.lanes.values():
            await self._empty(lane)
        self.holds, self.ready = Holds(), 0
        self.exhausted.clear()
        self.clashing.clear()
        self.redeliverable, self.expired_receipts, self.over_max_receives = {}, {}, {}
        if self.groups:
            self.groups.clear()
        kept = [hold.entry for hold in self.holds_out_of_lanes()]
        self.held, self.bytes = len(kept), sum(map(len, kept))
        self.note(Cleared([entry[:KEY_SIZE] for entry in kept]))
        for store in {self, self._key_owner}:
            for index in list(store.indexes.values()):
                await store.add_index(Index(index.name, index.options), is_checked=False)

    async def _empty(self, items: ChunkedSortedList[Any]) -> None:
        while items.size:
            items.drop_some()
            if self._time_slice.is_over():
                await WAKEUP

    def _append(self, lane: Lane, row: bytes, now: int, flags: int = 0) -> None:
        ticket = now << TICKET_SHIFT
        self._ticket = ticket = ticket if ticket > self._ticket else self._ticket + 1
        self.ready += 1
        self.arrivals.append(entry := lane.enter(ticket, row, flags))
        self.bytes += len(entry)
        if not flags:
            self.note(entry)
        if self.indexes or self.options.retention_ms or self.groups:
            self._track(entry)

    def _track(self, entry: Entry) -> None:
        if self.indexes:
            fields = fields_of(entry)
            for index in self.indexes.values():
                index.add(fields.get(index.column), entry)
        if self.groups:
            self.groups.note_ready(entry)
        if self.options.retention_ms:
            self.due = min(self.due, ready_since(entry) + self.options.retention_ms)

    def _left_lane(self, entry: Entry) -> Hold:
        self.ready -= 1
        if self.indexes:
            fields = fields_of(entry)
            for index in self.indexes.values():
                index.remove(fields.get(index.column), entry)
        if self.groups:
            self.groups.note_out(entry)
        if (
            not self.redeliverable
            or (hold := self.redeliverable.pop(entry[:HEADER_SIZE], None)) is None
        ):
            return Hold(entry)
        self.expired_receipts.pop(hold.receipt, None)
        self.over_max_receives.pop(hold.receipt, None)
        return hold

    # From the journal

    def load(self, entries: list[Entry]) -> None:
        """They are in order, and come before any index does."""
        for priority, run in groupby(entries, itemgetter(0)):
            self.lanes[priority].load(some := list(run))
            self._ticket = max(self._ticket, read_header(some[-1])[1])
        self.held = self.ready = len(entries)
        self.bytes, self.due = sum(map(len, entries)), 0
        if self.groups is None and any(map(names_a_group, entries)):
            self.groups = FairGroups([])
        if self.groups:
            for entry in entries:
                self.groups.note_ready(entry)

    def load_delayed(self, entry: Entry, due: int) -> None:
        self.held += 1
        self.bytes += len(entry)
        self._ticket = max(self._ticket, read_header(entry)[1])
        if self.groups is None and names_a_group(entry):
            self._begin_taking_turns()
        self.hold(Hold(entry), due)

    # Groups

    def _begin_taking_turns(self) -> None:
        self.groups = FairGroups(list(self.ready_entries()))

    def _leave_group(self, entry: Entry) -> None:
        if self.groups and (unblocked := self.groups.note_gone(entry)):
            self.arrivals.append(unblocked)

    # Time

    def hold(self, hold: Hold, due: int) -> None:
        self.holds.add(hold, due)
        self.note(Held(hold.entry[:KEY_SIZE], hold.attempts, hold.receipt, due))
        if due < self.due:
            self.due = due

    def release(self, hold: Hold, due: int, now: int) -> None:
        """A delivery failed: the row returns at `due`, unless that was its last attempt. As on AWS,
        one that SQS delivered returns even then, and may be deleted until rows are next taken."""
        if self._is_exhausted(hold) and not hold.receipt.startswith(RECEIVE_PREFIX):
            self._exhaust(hold)
        elif due > now:
            self.hold(hold, due)
        else:
            self.restore(hold)

    def exhaust_over_max_receives(self) -> None:
        """In a FIFO table, each must wait until the older rows of its group have gone."""
        for entry in sorted(self.over_max_receives.values()):
            if not isinstance(self.groups, FifoGroups) or self.groups.is_first(entry):
                self._exhaust(self.withdraw(entry))

    def reconsider_attempts(self) -> None:
        """After a change of MaxAttempts."""
        holds, self.exhausted = self.exhausted, deque(filter(self._is_exhausted, self.exhausted))
        for hold in sorted(filterfalse(self._is_exhausted, holds), key=attrgetter("entry"))[::-1]:
            self.restore(hold)
        expired_receipts = self.expired_receipts.items()
        self.over_max_receives = {
            receipt: e for receipt, e in expired_receipts if self._is_exhausted(self.past_of(e))
        }

    def end_wait_for_dead_letters(self, receipt: bytes) -> Hold | None:
        for waiting in (self.exhausted, self.clashing):
            for at, hold in enumerate(waiting):
                if hold.receipt == receipt:
                    del waiting[at]
                    return hold
        return None

    def shift_delays(self, ms: int) -> None:
        self.holds.shift_new_rows(ms)
        for hold in self.holds:
            if not hold.attempts:
                self.note(Held(hold.entry[:KEY_SIZE], 0, b"", hold.due))
        self.due = min(self.due, self.holds.next_due())

    def _is_exhausted(self, hold: Hold) -> bool:
        return 0 < self.options.max_attempts <= hold.attempts

    def _exhaust(self, hold: Hold) -> None:
        self.exhausted.append(hold)
        self._leave_group(hold.entry)

    def advance(self, now: int) -> int:
        """Do some of what has fallen due, and say how many rows expired."""
        for _ in range(MOST_DUE_AT_ONCE):
            if (due := self.holds.next_due()) > now:
                break
            hold = self.holds.pop_next()
            if hold.attempts:
                self.release(hold, due, now)
            else:
                self.bytes -= len(hold.entry)
                self.note(hold.entry[:KEY_SIZE])
                self._append(self.lanes[hold.entry[0]], row_of(hold.entry), due)
        self.due, held, retention = self.holds.next_due(), self.held, self.options.retention_ms
        for lane in self.lanes.values() if retention and not self.is_expiry_paused else ():
            while lane.size:
                expiry = ready_since(lane.first()) + retention
                if expiry > now or held - self.held == MOST_DUE_AT_ONCE:
                    self.due = min(self.due, expiry)
                    break
                self.forget(self._left_lane(lane.pop_first()).entry)
        return held - self.held

    # Indexes

    def share_keys_with(self, owner: "Store") -> None:
        """Be the owner's front buffer, whose rows hold their unique keys there already."""
        self._unique, self._key_owner, owner.buffer = owner._unique, owner, self

    @contextmanager
    def keys_lent_by(self, entry: Entry) -> Iterator[None]:
        """So that a row can be added while its former self, in the buffer, has yet to leave."""
        fields = fields_of(entry) if self._unique else {}
        for index in self._unique:
            index.release(fields.get(index.column))
        try:
            yield
        finally:
            for index in self._unique:
                index.reserve(fields.get(index.column))

    async def add_index(self, index: Index, is_checked: bool = True) -> None:
        """One that stood before is not checked: a row that is leaving a buffer is there twice."""
        is_unique = index.options.unique
        entries = chain(self.ready_entries(), self._out_of_lanes() if is_unique else ())
        for at, entry in enumerate(entries):
            value = fields_of(entry).get(index.column)
            if is_unique:
                if is_checked:
                    index.check_free([value])
                index.reserve(value)
            if at < self.ready:
                index.add(value, entry)
            if self._time_slice.is_over():
                await WAKEUP
        if index.name in self.indexes:
            await self.remove_index(index.name)
        if is_unique:
            self._unique.append(index)
        self.indexes[index.name] = index

    async def remove_index(self, name: str) -> None:
        gone = self.indexes.pop(name)
        self._unique[:] = [index for index in self._unique if index is not gone]
        for items in gone.families:
            await self._empty(items)

    def holds_out_of_lanes(self) -> Iterator[Hold]:
        return chain(self.holds, self.exhausted, self.clashing, *self.in_transit.values())

    def _out_of_lanes(self) -> Iterator[Entry]:
        for hold in self.holds_out_of_lanes():
            yield hold.entry
        if self.buffer:
            yield from chain(self.buffer.ready_entries(), self.buffer._out_of_lanes())

    def _reserve_keys(self, rows: list[Admitted]) -> None:
        decoded = [from_json(row if isinstance(row, bytes) else row.row) for row in rows]
        for index in self._unique:
            index.check_free([fields.get(index.column) for fields in decoded])
        for index in self._unique:
            for fields in decoded:
                index.reserve(fields.get(index.column))

    # Order

    def _first_lane(self, now: int) -> Lane:
        if self._usual_lane.size == self.ready:
            return self._usual_lane
        rank = ranking(now, self.options.aging_ms)
        return min(
            [each for each in self.lanes.values() if each.size], key=lambda lane: rank(lane.first())
        )

    def candidates(self, where: Condition | None, offset: int, now: int) -> Iterable[Entry]:
        """From position `offset` on and in the order of leaving, at least the rows that match."""
        path = choose_path(where, self.indexes.values()) if self.indexes else None
        usual = self._usual_lane
        if self.ready and usual.size == self.ready and not offset:
            return path.candidates(usual, usual.first()) if path else usual
        lanes = [lane for lane in self.lanes.values() if lane.size]
        rank = ranking(now, self.options.aging_ms)
        runs = [
            path.candidates(lane, lane[skipped]) if path else lane.onward_from(lane[skipped])
            for lane, skipped in zip(lanes, skipped_in_each(lanes, offset, rank))
            if skipped < lane.size
        ]
        return runs[0] if len(runs) == 1 else merge(*runs, key=rank)

    @property
    def has_takeable(self) -> bool:
        return self.groups.has_open if isinstance(self.groups, FifoGroups) else self.ready > 0

    def is_ready(self, entry: Entry) -> bool:
        return entry in self.lanes[entry[0]]

    def ready_entries(self) -> Iterator[Entry]:
        """In no particular order."""
        return chain.from_iterable(self.lanes.values())

    def past_of(self, entry: Entry) -> Hold:
        """How often a ready row was delivered, and under which receipt at last."""
        return self.redeliverable.get(entry[:HEADER_SIZE]) or _NO_PAST
