"""Secondary indexes."""

from collections.abc import Iterator
from itertools import islice
from operator import itemgetter
from typing import Any, NamedTuple

from uniform.actors.rows.entries import FIRST, LAST, Entry
from uniform.actors.rows.keys import Family, Key, hashable, keys_equal_to, keys_of
from uniform.actors.store.sorted_list import ChunkedSortedList
from uniform.grammar.errors import Code, UniformError, brief
from uniform.grammar.options.tables import IndexOptions
from uniform.grammar.values import Value, to_text


class Span(NamedTuple):
    """The keys of one family from `low` to `high`, both included. None leaves an end open."""

    family: Family
    low: Any
    high: Any


class Index:
    """The ready rows by one column's value and, for equal values, in queue order."""

    def __init__(self, name: str, options: IndexOptions) -> None:
        self.name = name
        self.options = options
        self.column = options.key
        self.families: list[ChunkedSortedList[tuple[Any, Entry]]] = [
            ChunkedSortedList() for _ in Family
        ]
        # Apart from the families, since a row that is not ready still holds its unique key.
        self._reserved: dict[Key, int] = {}

    def __len__(self) -> int:
        return sum(map(len, self.families)) - len(self.families[Family.SPELT_NUMBERS])

    def add(self, value: Value, entry: Entry) -> None:
        for family, key in keys_of(value):
            self.families[family].add((key, entry))

    def remove(self, value: Value, entry: Entry) -> None:
        for family, key in keys_of(value):
            self.families[family].remove((key, entry))

    def check_free(self, values: list[Value]) -> None:
        """Refuse values that equal a reserved one, or each other."""
        seen: set[Key] = set()
        for value in values:
            for key in map(hashable, keys_equal_to(value)):
                if key in self._reserved or key in seen:
                    cause = f"Duplicate key '{brief(to_text(value))}' for index '{self.name}'"
                    raise UniformError(Code.DUPLICATE_KEY, cause)
            seen.update(map(hashable, keys_of(value)))

    def reserve(self, value: Value) -> None:
        for key in map(hashable, keys_of(value)):
            self._reserved[key] = self._reserved.get(key, 0) + 1

    def release(self, value: Value) -> None:
        for key in map(hashable, keys_of(value)):
            if (left := self._reserved.pop(key) - 1) > 0:
                self._reserved[key] = left

    def holds(self, family: Family) -> bool:
        return self.families[family].size > 0

    def with_key(self, key: Key, start: Entry, stop: Entry) -> Iterator[Entry]:
        """In queue order."""
        family, wanted = key
        for value, entry in self.families[family].onward_from((wanted, start)):
            if value != wanted or entry > stop:
                return
            yield entry

    def count(self, span: Span) -> int:
        pairs = self.families[span.family]
        start = 0 if span.low is None else pairs.count_before((span.low, FIRST))
        stop = pairs.size if span.high is None else pairs.count_before((span.high, LAST))
        return max(stop - start, 0)

    def in_span(self, span: Span) -> Iterator[Entry]:
        """In the order of their keys."""
        pairs = self.families[span.family]
        onward = iter(pairs) if span.low is None else pairs.onward_from((span.low, FIRST))
        return map(itemgetter(1), islice(onward, self.count(span)))
