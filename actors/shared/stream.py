"""What the tables of one stream, and the sessions that use it, have in common.

Each group's table has a row for every entry that the group has yet to acknowledge. The stream's own
table has the entries that were added while there was no group. The stream is all of these together.
"""

from collections import deque

from uniform.actors.journal.changes import Cursor
from uniform.actors.rows.ids import RowId
from uniform.actors.runtime.sorted_list import ChunkedSortedList
from uniform.actors.runtime.task import Task
from uniform.grammar.formats.entries import LEAST_ID, EntryId, mark_of


class Stream:
    def __init__(self, name: str) -> None:
        self.name, self.mark = name, mark_of(name)
        # The tables of its groups, in order of name. The catalog keeps this.
        self.groups: list[str] = []
        # By table, the row that it has for each entry. The tables keep these, and `ids`.
        self.rows: dict[str, dict[EntryId, RowId]] = {}
        self.ids = ChunkedSortedList()
        self.last_id = self.last_deleted = LEAST_ID
        self.added = 0
        # The session that is changing it, and then those that wait to. So each table gets entries
        # in the order of their ids, and a new group misses none.
        self.writers: deque[Task] = deque()

    def hold(self, rows: dict[EntryId, RowId], entry: EntryId, row_id: RowId) -> None:
        if not self.has(entry):
            self.ids.add(entry)
        rows[entry] = row_id

    def release(self, rows: dict[EntryId, RowId], entry: EntryId) -> None:
        del rows[entry]
        if not self.has(entry):
            self.ids.remove(entry)

    def drop(self, table: str) -> None:
        rows = self.rows.pop(table)
        if not any(self.rows.values()):
            self.ids = ChunkedSortedList()
            return
        for entry in rows:
            if not self.has(entry):
                self.ids.remove(entry)

    def holders_of(self, entry: EntryId) -> list[str]:
        return [table for table, rows in self.rows.items() if entry in rows]

    def between(self, first: EntryId, last: EntryId, most: int, is_reversed: bool) -> list[EntryId]:
        found: list[EntryId] = []
        entry: EntryId
        for entry in self.ids.backward_from(last) if is_reversed else self.ids.onward_from(first):
            if len(found) == most or not first <= entry <= last:
                break
            found.append(entry)
        return found

    def cursor(self) -> Cursor:
        return Cursor(self.last_id, self.added, self.last_deleted)

    def has(self, entry: EntryId) -> bool:
        for rows in self.rows.values():  # noqa: SIM110 (a list for each row would cost more)
            if entry in rows:
                return True
        return False
