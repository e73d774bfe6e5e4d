"""The rows of one table and the indexes over them. Every change to either is a method here."""

from collections.abc import Iterable

from sortedcontainers import SortedList

from uniform.actors.table.entries import HEADER_SIZE, Entry, fields_of, pack_header
from uniform.actors.table.indexes import Index
from uniform.actors.table.planner import choose_path
from uniform.grammar.expressions import Condition
from uniform.grammar.values import from_json


class Store:
    def __init__(self) -> None:
        self.indexes: dict[str, Index] = {}
        self.held = 0
        self._queue: SortedList[Entry] = SortedList()
        self._next_seq = 0

    def add(self, rows: list[bytes]) -> list[Entry]:
        """Append all the rows, or raise and append none."""
        indexed = [from_json(row) for row in rows] if self.indexes else []
        for index in self.indexes.values():
            if index.options.unique:
                index.check_free(fields.get(index.column) for fields in indexed)
        entries = []
        for row in rows:
            entries.append(entry := pack_header(self._next_seq) + row)
            self._next_seq += 1
            self._queue.add(entry)
        self.held += len(rows)
        for index in self.indexes.values():
            for entry, fields in zip(entries, indexed, strict=True):
                index.add(fields.get(index.column), entry)
                if index.options.unique:
                    index.reserve(fields.get(index.column))
        return entries

    def remove(self, entries: list[Entry]) -> None:
        for entry in entries:
            self._queue.remove(entry)
            if self.indexes:
                fields = fields_of(entry)
                for index in self.indexes.values():
                    index.remove(fields.get(index.column), entry)
                    if index.options.unique:
                        index.release(fields.get(index.column))
        self.held -= len(entries)

    def pop_head(self) -> bytes | None:
        """A shorter way to find and remove the first row, for the commonest statement of all."""
        if not self.held:
            return None
        if self.indexes:
            self.remove([entry := self._queue[0]])
        else:
            entry = self._queue.pop(0)
            self.held -= 1
        return entry[HEADER_SIZE:]

    def clear(self) -> None:
        self._queue.clear()
        self.indexes = {name: Index(name, index.options) for name, index in self.indexes.items()}
        self.held = 0

    def add_index(self, index: Index) -> None:
        values = [fields_of(entry).get(index.column) for entry in self._queue]
        if index.options.unique:
            index.check_free(values)
        for entry, value in zip(self._queue, values, strict=True):
            index.add(value, entry)
            if index.options.unique:
                index.reserve(value)
        self.indexes[index.name] = index

    def candidates(self, where: Condition | None, offset: int) -> Iterable[Entry]:
        """From position `offset` on and in queue order, at least the rows that match."""
        if offset >= self.held:
            return ()
        path = choose_path(where, self.indexes.values()) if self.indexes else None
        start = self._queue[offset]
        return path.candidates(self._queue, start) if path else self._queue.irange(start)
