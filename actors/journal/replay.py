"""Tables as the journal's records leave them."""

from typing import Final

from uniform.actors.journal import changes as ch
from uniform.actors.journal.definitions import StoredDefinitions
from uniform.actors.journal.encoding import extent_in, hold_in
from uniform.actors.journal.snapshots import SnapshotTables, TableSnapshot
from uniform.actors.rows.dedup_entries import entries_in
from uniform.actors.rows.ids import lane_of, ticket_of
from uniform.actors.rows.lanes import Lanes
from uniform.actors.rows.states import GONE

_DEDUP_BYTES_TOGETHER: Final = 8192


class ReplayedTable:
    """Holds are only noted. The store puts their rows in the right states when it takes over."""

    def __init__(self, definition: ch.Defined | None = None) -> None:
        self.definition = definition
        self.lanes = Lanes()
        self.dedup_entries: list[bytes] = []
        self.reply_key = b""
        self.cursor: ch.Cursor | None = None
        self.consumers: dict[bytes, ch.Membership] = {}

    def copy(self) -> "ReplayedTable":
        twin = ReplayedTable(self.definition)
        twin.lanes, twin.reply_key = self.lanes.copy(), self.reply_key
        twin.dedup_entries = self.dedup_entries[:]
        twin.cursor, twin.consumers = self.cursor, self.consumers.copy()
        return twin

    def snapshot(self) -> TableSnapshot:
        of_stream: list[ch.Change] = [*filter(None, [self.cursor]), *self.consumers.values()]
        segments = self.lanes.segments()
        return TableSnapshot(segments, self.dedup_entries[:], self.reply_key, (), of_stream)

    def apply(self, change: ch.Change) -> None:
        lanes = self.lanes
        if isinstance(change, int):
            lanes.remove(change, 1)
        elif type(change) is ch.Added:
            if change.first_id > lanes.by_number[lane_of(change.first_id)].last_id:
                lanes.append(extent_in(change))
        elif type(change) is ch.Removed:
            lanes.remove(change.first_id, change.count)
        elif type(change) is ch.Returned:
            extents = list(map(extent_in, change.extents))
            # A snapshot may have some of them already.
            for extent in extents:
                lanes.remove(extent.first_id, len(extent.payloads))
            lanes.insert(extents)
        elif type(change) is ch.Held:
            if lanes.state_of(change.row_id) is not GONE:
                lanes.set_hold(change.row_id, hold_in(change).packed())
        elif type(change) is ch.Cursor:
            self.cursor = change
        elif type(change) is ch.Membership:
            self.consumers[change.consumer] = change
            if not change.is_in_the_group:
                del self.consumers[change.consumer]
        elif type(change) is ch.Deduplicated:
            self._add_dedup_entries(change.entries)
        elif type(change) is ch.Cleared:
            self._clear(change.last_ticket, set(change.kept))
        elif type(change) is ch.Defined:
            self.definition = change
        elif type(change) is ch.ReplyKey:
            self.reply_key = change.key

    def _add_dedup_entries(self, entries: bytes) -> None:
        if self.dedup_entries and len(self.dedup_entries[-1]) < _DEDUP_BYTES_TOGETHER:
            self.dedup_entries[-1] += entries
        else:
            self.dedup_entries.append(entries)

    def _clear(self, last_ticket: int, kept: set[int]) -> None:
        self.dedup_entries = []
        for segment in self.lanes.segments():
            for row_id in [segment.id_at(index) for index in range(segment.size)]:
                if ticket_of(row_id) <= last_ticket and row_id not in kept:
                    self.lanes.remove(row_id, 1)


class Replay:
    def __init__(self) -> None:
        # By table number; a buffer has the negative of its table's.
        self.tables: dict[int, ReplayedTable] = {}
        self.specs = StoredDefinitions()
        self.last_table = 0
        # The highest number of a record, and the latest time in one, with its skew.
        self.last_record = self.time = self.skew = 0
        self._dropped: set[int] = set()

    @property
    def row_count(self) -> int:
        return sum([table.lanes.held for table in self.tables.values()])

    def definitions(self) -> list[ch.Defined]:
        return [table.definition for table in self.tables.values() if table.definition]

    def copy(self, with_rows: bool) -> "Replay":
        """For a dry run. The rows in buffers are always copied."""
        twin = Replay()
        twin.specs = self.specs.copy()
        twin.last_table, twin.time, twin.skew = self.last_table, self.time, self.skew
        for number, table in self.tables.items():
            has_rows = with_rows or number < 0
            twin.tables[number] = table.copy() if has_rows else ReplayedTable(table.definition)
        return twin

    def as_snapshot(self) -> SnapshotTables:
        tables = [(0, self.specs.as_changes()), (self.last_table, iter([[]]))]
        for number, table in self.tables.items():
            if table.definition:
                tables.append((number, iter([[table.definition]])))
            tables.append((number, table.snapshot().as_changes()))
        return tables

    def forget_expired(self) -> None:
        """For a standby, whose deduplication windows would otherwise grow for ever."""
        for table in self.tables.values():
            chunks, count = table.dedup_entries, 0
            while count < len(chunks) and all(
                e.until < self.time for e in entries_in(chunks[count])
            ):
                count += 1
            del chunks[:count]

    def apply(self, record: ch.ReadRecord) -> None:
        self.last_record = max(self.last_record, record.number)
        if record.time >= self.time:
            self.time, self.skew = record.time, record.skew
        for number, changes in record.changes:
            self.last_table = max(self.last_table, abs(number))
            for change in changes:
                self._apply(number, change)

    def _apply(self, number: int, change: ch.Change) -> None:
        # A table may answer a last statement or two after it has been dropped.
        if abs(number) in self._dropped:
            return
        if (
            type(change) is ch.Specified
            or type(change) is ch.PlaybookApplied
            or type(change) is ch.Ticked
        ):
            self.specs.apply(change)
        elif type(change) is ch.Dropped:
            self._dropped.add(number)
            self.tables.pop(number, None)
            self.tables.pop(-number, None)
        elif type(change) is ch.MovedIn:
            if source := self.tables.get(change.table):
                for row_id in change.row_ids:
                    source.apply(row_id)
        else:
            if number not in self.tables:
                self.tables[number] = ReplayedTable()
            self.tables[number].apply(change)
