"""The rows of one table, and the indexes, groups and deadlines that refer to them.

A row in any state counts against the table's size and keeps its unique keys. Only ready rows are in
the indexes. Every change of state goes through here, and what the journal must know of it goes in
`changes`. That leaves out reservations and leases that lapse: after a restart the first never were,
and the second lapse again.
"""

from collections.abc import Callable, Iterable
from typing import Final

from uniform.actors.journal.changes import Change, Cleared, MovedIn, Removed, Returned
from uniform.actors.journal.encoding import added, held
from uniform.actors.rows.extent import Extent
from uniform.actors.rows.fifo_ids import group_of
from uniform.actors.rows.holds import NEVER, Hold, PackedHold, unpacked
from uniform.actors.rows.ids import (
    DELAYED_LANES,
    MISS,
    TICKET_SHIFT,
    USUAL_PRIORITY,
    RowId,
    has_joined_its_lane,
    priority_of,
    ready_since,
    row_id_for,
    ticket_of,
)
from uniform.actors.rows.lane import Lane
from uniform.actors.rows.lanes import Lanes
from uniform.actors.rows.row import Placement, Row
from uniform.actors.rows.stamps import unstamped
from uniform.actors.rows.states import (
    DELAYED,
    EXHAUSTED,
    GONE,
    LEASED,
    READY,
    RESERVED,
    RowState,
    may_become,
)
from uniform.actors.rows.taken import Taken
from uniform.actors.runtime.invariants import BrokenInvariant
from uniform.actors.runtime.memory import draining
from uniform.actors.runtime.task import WAKEUP
from uniform.actors.runtime.time_slice import TimeSlice
from uniform.actors.store.deadlines import Deadlines
from uniform.actors.store.entries import Entries
from uniform.actors.store.groups import FairGroups, FifoGroups, Groups
from uniform.actors.store.indexes import Index, Indexes
from uniform.actors.store.known_conditions import KnownConditions
from uniform.actors.store.ranks import lane_with_first_rank, merged_by_rank, ranking
from uniform.grammar.expressions import Condition
from uniform.grammar.options.attributes import Settings
from uniform.grammar.options.tables import TableOptions
from uniform.grammar.predicates import STAMP_COLUMNS
from uniform.grammar.values import Fields, from_json

# So that a crowd of rows falling due together does not keep everyone else waiting.
MOST_DUE_AT_ONCE: Final = 2000


class Store:
    def __init__(self, lanes: Lanes, settings: Settings, time_slice: TimeSlice) -> None:
        """`lanes` may come from the journal, and then `Leases.restore` must follow."""
        self.lanes, self.time_slice = lanes, time_slice
        self.indexes, self.deadlines = Indexes(), Deadlines(lanes)
        # Twins of some indexes, for the rows that are not ready. Each is built when first wanted.
        self.hidden_indexes = Indexes()
        self.conditions = KnownConditions()
        self.fifo = FifoGroups(settings, lanes) if settings.is_fifo else None
        self.groups: Groups | None = self.fifo
        self.buffer: Store | None = None
        self.entries: Entries | None = None
        # Nothing falls due before this.
        self.due = NEVER
        # While this is set, no row expires or leaves as a dead letter.
        self.is_expiry_paused = False
        self.is_journalled = False
        # The end of the longest lease since the table last replied.
        self.leased_until = 0
        self.changes: list[Change] = []
        # While `is_watched`, the rows that have become ready since the watchers last looked.
        self.is_watched = False
        self.arrivals: list[RowId] = []
        self._retention_ms = self._aging_ms = 0
        self._ticket = lanes.last_ticket
        self._cleared_ticket = 0
        self._queues = lanes.by_number[:DELAYED_LANES]
        self._usual_lane = self._queues[USUAL_PRIORITY - 1]
        # Whose indexes hold the unique keys: those of a buffer are its table's.
        self.key_owner = self
        if not self.fifo and any([each.mentions(b'"MessageGroupId"') for each in lanes.segments()]):
            self.groups = FairGroups([])
        if self.groups is not None:
            for row_id in lanes.ready_ids():
                self.groups.note(group_of(lanes.row(row_id)), row_id, GONE, READY)

    def configure(self, options: TableOptions) -> None:
        self._retention_ms, self._aging_ms = options.retention_ms, options.aging_ms

    def partition(self, settings: Settings) -> None:
        """An edit of the playbook can change a FIFO table's partitions, though ALTER cannot."""
        if self.fifo is None or self.fifo.suits(settings):
            return
        lanes = self.lanes
        self.groups = self.fifo = fifo = FifoGroups(settings, lanes)
        for row_id in lanes.ids():
            state = lanes.state_of(row_id)
            if has_joined_its_lane(row_id) and state is not EXHAUSTED:
                group = group_of(lanes.row(row_id))
                fifo.note(group, row_id, GONE, READY)
                if state is not READY:
                    fifo.note(group, row_id, READY, state)

    def be_buffer_of(self, table: "Store") -> None:
        self.key_owner, table.buffer = table, self

    def note(self, change: Change) -> None:
        if self.is_journalled:
            self.changes.append(change)

    def wake_at(self, due: int) -> None:
        if due < self.due:
            self.due = due

    # Rows arrive

    def push(self, extent: Extent, now: int) -> None:
        """Rows of the usual priority, with no delay. Accepts them all, or raises."""
        if self.key_owner.indexes.unique:
            self._hold_keys([extent.row(at) for at in range(len(extent.payloads))])
        self._enter(USUAL_PRIORITY - 1, extent, now)

    def add(
        self,
        rows: list[Row],
        placements: list[Placement],
        dues: list[int],
        now: int,
        is_transient: bool = False,
    ) -> None:
        """Rows of any kind. Accepts them all, or raises."""
        self.hold_keys(rows)
        for row, placement, due in zip(rows, placements, dues):
            if placement.has_group and self.groups is None:
                self.groups = FairGroups(list(self.lanes.ready_ids()))
            extent, lane = extent_of(row), placement.priority - 1
            extent.is_transient = is_transient and due <= now
            self._enter(lane if due <= now else lane + DELAYED_LANES, extent, now)
            if due > now:
                if self.hidden_indexes.every:
                    self.hidden_indexes.add(row.fields(), extent.first_id)
                self.hide(Hold(extent.first_id, 0, due), DELAYED)
            if row.origin:
                self.note(MovedIn(row.origin.table, [row.origin.row_id]))

    def join_lane(self, row_id: RowId, due: int) -> None:
        """A row that was pushed with a delay has served it, and goes to the end of its lane."""
        extent = self.lanes.extent_of(row_id)
        if self.hidden_indexes.every:
            self.hidden_indexes.remove(extent.row(0).fields(), row_id)
        if self.entries is not None:
            self.entries.remove(row_id)
        self.lanes.set_state(row_id, GONE)
        self.note(row_id)
        self._enter(priority_of(row_id) - 1, extent, due)

    def put_back(self, extents: list[Extent], holds: dict[RowId, PackedHold]) -> int:
        """As if they had never been popped, even if that overfills the table or repeats a unique
        key. Says how many that brought back, for a TRUNCATE would have removed them."""
        extents = [each for each in extents if ticket_of(each.first_id) > self._cleared_ticket]
        self.lanes.insert(extents)
        self.note(Returned([added(e, e.payloads) for e in extents if not e.is_transient]))
        row_ids = [row_id for extent in extents for row_id in extent.ids()]
        for row_id in row_ids:
            if self.entries is not None:
                self.entries.add(row_id, self.lanes.row(row_id).payload)
            if row_id in holds:
                self.lanes.set_hold(row_id, holds[row_id])
                self.note(held(unpacked(holds[row_id])))
            if self.key_owner.indexes.unique:
                self.key_owner.indexes.hold_keys(self._indexed_fields(self.lanes.row(row_id)))
            self.conditions.note_return(row_id)
            self._note_ready(row_id, GONE)
        return len(row_ids)

    def _enter(self, lane: int, extent: Extent, now: int) -> None:
        """Gives the rows their ids."""
        ticket = max(now << TICKET_SHIFT, self._ticket + 1)
        self._ticket = ticket + len(extent.payloads) - 1
        extent.first_id = row_id_for(lane, ticket)
        extent.first_seq = self.lanes.by_number[lane].next_seq
        self.lanes.append(extent)
        if self.entries is not None:
            self.entries.add_all(extent)
        if self.is_journalled and not extent.is_transient:
            self.changes.append(added(extent, extent.payloads))
        if lane >= DELAYED_LANES:
            return
        if self.is_watched or self.indexes.every or self.groups is not None:
            for row_id in range(extent.first_id, extent.first_id + len(extent.payloads)):
                self._note_ready(row_id, GONE)
        elif self._retention_ms:
            self.wake_at(ready_since(extent.first_id) + self._retention_ms)

    # Rows change state

    def set_state(self, row_id: RowId, new: RowState) -> None:
        lanes, keys = self.lanes, self.key_owner.indexes
        old = lanes.state_of(row_id)
        if not may_become(old, new):
            raise BrokenInvariant(f"a row cannot go from {old.name} to {new.name}")
        leaves_indexes = old is READY and len(self.indexes.every) > 0
        if leaves_indexes or (new is GONE and keys.unique):
            fields = self._indexed_fields(lanes.row(row_id))
            if leaves_indexes:
                self.indexes.remove(fields, row_id)
            if new is GONE:
                keys.release_keys(fields)
        if self.hidden_indexes.every and (old is READY) != (new is READY or new is GONE):
            refile = self.hidden_indexes.add if old is READY else self.hidden_indexes.remove
            refile(lanes.row(row_id).fields(), row_id)
        if self.entries is not None:
            if new is GONE:
                self.entries.remove(row_id)
            elif old is LEASED:
                self.entries.end_lease(row_id)
        if new is READY:
            lanes.set_state(row_id, new)
            self.conditions.note_return(row_id)
            self._note_ready(row_id, old)
        elif self.groups is not None and has_joined_its_lane(row_id):
            group = group_of(lanes.row(row_id))
            lanes.set_state(row_id, new)
            unblocked = self.groups.note(group, row_id, old, new)
            if unblocked != MISS and self.is_watched:
                self.arrivals.append(unblocked)
        else:
            lanes.set_state(row_id, new)
        if new is GONE:
            self.note(row_id)
            if old is not READY:
                self.deadlines.drop_stale()

    def hide(self, hold: Hold, state: RowState) -> None:
        """Until the hold is due."""
        self.set_state(hold.row_id, state)
        self.deadlines.add(hold)
        if state is LEASED and self.entries is not None:
            self.entries.start_lease(hold)
        if state is LEASED and hold.due > self.leased_until:
            self.leased_until = hold.due
        if self.is_journalled:
            self.changes.append(held(hold))
        self.wake_at(hold.due)

    def _note_ready(self, row_id: RowId, old: RowState) -> None:
        if self.indexes.every:
            self.indexes.add(self._indexed_fields(self.lanes.row(row_id)), row_id)
        if self.groups is not None:
            self.groups.note(group_of(self.lanes.row(row_id)), row_id, old, READY)
        if self.is_watched:
            self.arrivals.append(row_id)
        if self._retention_ms:
            self.wake_at(ready_since(row_id) + self._retention_ms)

    # Rows leave

    def head(self, most: int, most_bytes: int, now: int) -> Extent:
        """Some of the first rows to leave: at least one, which there must be. Not for groups."""
        lane = self._first_lane(now)
        segment = lane.head()
        start = segment.first_ready()
        most = most if lane.ready == self.lanes.ready else 1
        return segment.extent(start, segment.end_of_run(start, most, most_bytes))

    def keep_in(self, taken: Taken, extent: Extent) -> None:
        """What would be needed to put these rows back. They are about to be popped."""
        taken.extents.append(extent)
        if self.lanes.has_had_holds:
            for row_id in extent.ids():
                if hold := self.lanes.hold_of(row_id):
                    taken.keep_hold(hold)

    def remove(self, extent: Extent) -> None:
        """Rows that are ready."""
        count = len(extent.payloads)
        is_filed = self.groups is not None or self.entries is not None
        if is_filed or self.indexes.every or self.key_owner.indexes.unique:
            for row_id in range(extent.first_id, extent.first_id + count):
                self.set_state(row_id, GONE)
            return
        self.lanes.remove(extent.first_id, count)
        if self.is_journalled:
            self.changes.append(extent.first_id if count == 1 else Removed(extent.first_id, count))

    async def remove_all(self, row_ids: list[RowId]) -> None:
        """Empties the list."""
        for row_id in draining(row_ids):
            self.set_state(row_id, GONE)
            if row_ids and self.time_slice.is_over():
                await WAKEUP

    def expire(self, now: int) -> int:
        """Removes some of the rows that are past their retention, and says how many."""
        count = 0
        if self._retention_ms and not self.is_expiry_paused:
            for lane in self._queues:
                while lane.ready:
                    expiry = ready_since(lane.first()) + self._retention_ms
                    if expiry > now or count == MOST_DUE_AT_ONCE:
                        self.wake_at(expiry)
                        break
                    self.set_state(lane.first(), GONE)
                    count += 1
        return count

    async def clear(self) -> None:
        """Reserved rows stay, since another table may have them already."""
        lanes, kept, self.hidden_indexes = self.lanes, list[RowId](), Indexes()
        if self.groups is not None:
            self.groups.clear()
        if lanes.counts[RESERVED] or self.entries is not None:
            for row_id in list(lanes.ids()):
                if lanes.state_of(row_id) is RESERVED:
                    kept.append(row_id)
                else:
                    if self.entries is not None:
                        self.entries.remove(row_id)
                    lanes.set_state(row_id, GONE)
                if self.time_slice.is_over():
                    await WAKEUP
        while not kept and lanes.drop_some():
            if self.time_slice.is_over():
                await WAKEUP
        self.deadlines.rebuild()
        self._cleared_ticket = self._ticket
        self.note(Cleared(self._ticket, kept))
        for store in {self, self.key_owner}:
            for index in store.indexes.every:
                await store.add_index(Index(index.name, index.options), is_checked=False)

    # Indexes

    def hold_keys(self, rows: list[Row]) -> None:
        """For rows that are yet to be added. Holds the unique keys of all, or raises."""
        if self.key_owner.indexes.unique:
            self._hold_keys(rows)

    def release_keys(self, rows: list[Row]) -> None:
        if self.key_owner.indexes.unique:
            for row in rows:
                self.key_owner.indexes.release_keys(self._indexed_fields(row))

    def lend_keys(self, row: Row, is_lent: bool) -> None:
        """So that a row can be added while its former self, in the buffer, has yet to leave."""
        if self.indexes.unique:
            fields = self._indexed_fields(row)
            (self.indexes.release_keys if is_lent else self.indexes.hold_keys)(fields)

    async def add_index(self, index: Index, is_checked: bool = True) -> None:
        """One that stood before is not checked: a row that is leaving a buffer is there twice."""
        is_unique, with_stamp = index.options.unique, index.column in STAMP_COLUMNS
        for store in [self, self.buffer] if is_unique and self.buffer else [self]:
            lanes = store.lanes
            for row_id in lanes.ids() if is_unique else lanes.ready_ids():
                value = lanes.row(row_id).fields(with_stamp).get(index.column)
                if is_unique and is_checked:
                    index.check_free([value])
                if is_unique:
                    index.hold_key(value)
                if store is self and lanes.state_of(row_id) is READY:
                    index.add(value, row_id)
                if self.time_slice.is_over():
                    await WAKEUP
        if index.name in self.indexes.by_name:
            await self.remove_index(index.name)
        self.indexes.put(index)
        self.conditions.forget_paths()

    async def remove_index(self, name: str) -> None:
        self.conditions.forget_paths()
        self.hidden_indexes = Indexes()
        for pairs in self.indexes.pop(name).families:
            while pairs.size:
                pairs.drop_some()
                if self.time_slice.is_over():
                    await WAKEUP

    def _hold_keys(self, rows: list[Row]) -> None:
        keys, decoded = self.key_owner.indexes, [self._indexed_fields(row) for row in rows]
        keys.check_free(decoded)
        for fields in decoded:
            keys.hold_keys(fields)

    def _indexed_fields(self, row: Row) -> Fields:
        decode = self.indexes.decode if self.key_owner is self else from_json
        return row.fields(self.indexes.read_stamp or self.key_owner.indexes.read_stamp, decode)

    # Order

    @property
    def has_takeable(self) -> bool:
        return self.fifo.has_open if self.fifo else self.lanes.ready > 0

    @property
    def has_one_priority(self) -> bool:
        """Whether all the ready rows have the usual priority."""
        return self._usual_lane.ready == self.lanes.ready

    def candidates(self, where: Condition | None, offset: int, now: int) -> Iterable[RowId]:
        """From position `offset` on and in the order of leaving, at least the rows that match."""
        path = None if where is None else self.conditions.find(where).path_among(self.indexes.every)
        return self.merged(path.candidates if path else Lane.onward_from, offset, now)

    def merged(
        self, onward: Callable[[Lane, RowId], Iterable[RowId]], offset: int, now: int
    ) -> Iterable[RowId]:
        """What `onward` gives for each lane, from position `offset` on, in the order of leaving."""
        if offset == 0 and self.has_one_priority and self.lanes.ready:
            return onward(self._usual_lane, self._usual_lane.first())
        return merged_by_rank(self._queues, onward, offset, ranking(now, self._aging_ms))

    def in_order(self, row_ids: list[RowId], now: int) -> list[RowId]:
        return sorted(row_ids, key=ranking(now, self._aging_ms))

    def _first_lane(self, now: int) -> Lane:
        if self.has_one_priority:
            return self._usual_lane
        return lane_with_first_rank(self._queues, ranking(now, self._aging_ms))


def extent_of(row: Row) -> Extent:
    """It has no id yet. A document that procs or a move have made is taken apart to save memory."""
    if row.is_remade and row.placement is None:
        payload, form, uuid, created_at = unstamped(row.payload)
        return Extent(MISS, 0, created_at, form, uuid, [payload])
    return Extent(MISS, 0, row.created_at, row.form, row.uuid, [row.payload])
