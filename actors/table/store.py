"""The rows of one table and the indexes over them. Every change to either is a method here."""

from collections.abc import Iterable

from uniform.actors.table.entries import HEADER_SIZE, Entry, fields_of, pack_header
from uniform.actors.table.indexes import Index
from uniform.actors.table.lane import Lane
from uniform.actors.table.planner import choose_path
from uniform.grammar.expressions import Condition
from uniform.grammar.values import Fields, from_json


class Store:
    def __init__(self) -> None:
        self.indexes: dict[str, Index] = {}
        self.held = 0
        self._lane = Lane()
        self._next_seq = 0

    def add(self, rows: list[bytes]) -> list[Entry]:
        """Append all the rows, or raise and append none."""
        indexed = self._check_unique(rows) if self.indexes else None
        entries = []
        for row in rows:
            entries.append(entry := pack_header(self._next_seq) + row)
            self._next_seq += 1
            self._lane.append(entry)
        self.held += len(rows)
        if indexed:
            for index in self.indexes.values():
                for entry, fields in zip(entries, indexed):
                    index.add(fields.get(index.column), entry)
                    if index.options.unique:
                        index.reserve(fields.get(index.column))
        return entries

    def _check_unique(self, rows: list[bytes]) -> list[Fields]:
        decoded = list(map(from_json, rows))
        for index in self.indexes.values():
            if index.options.unique:
                index.check_free(fields.get(index.column) for fields in decoded)
        return decoded

    def remove(self, entries: list[Entry]) -> None:
        for entry in entries:
            self._lane.sorted().remove(entry)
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
            self.remove([entry := self._lane.sorted()[0]])
        else:
            entry = self._lane.pop_head()
            self.held -= 1
        return entry[HEADER_SIZE:]

    def clear(self) -> None:
        self._lane = Lane()
        self.indexes = {name: Index(name, index.options) for name, index in self.indexes.items()}
        self.held = 0

    def add_index(self, index: Index) -> None:
        values = [fields_of(entry).get(index.column) for entry in self._lane.sorted()]
        if index.options.unique:
            index.check_free(values)
        for entry, value in zip(self._lane.sorted(), values, strict=True):
            index.add(value, entry)
            if index.options.unique:
                index.reserve(value)
        self.indexes[index.name] = index

    def candidates(self, where: Condition | None, offset: int) -> Iterable[Entry]:
        """From position `offset` on and in queue order, at least the rows that match."""
        if offset >= self.held:
            return ()
        path = choose_path(where, self.indexes.values()) if self.indexes else None
        queue = self._lane.sorted()
        start = queue[offset]
        return path.candidates(queue, start) if path else queue.irange(start)
