"""Secondary indexes."""

from collections.abc import Callable, Iterator
from typing import Any, Final, NamedTuple

from uniform.actors.rows.ids import RowId
from uniform.actors.rows.keys import Family, Key, hashable, keys_equal_to, keys_of
from uniform.actors.runtime.sorted_list import ChunkedSortedList
from uniform.grammar.errors import Code, UniformError, brief
from uniform.grammar.formats.times import COMPARED_AS_TIMES, sortable_time, spelt_as_time
from uniform.grammar.options.tables import IndexOptions
from uniform.grammar.predicates import STAMP_COLUMNS
from uniform.grammar.values import Fields, Value, decoder_of, from_json, to_text

# These sort before and after every id.
_FIRST: Final = 0
_LAST: Final = 2**62
_LARGE: Final = 4096


class Span(NamedTuple):
    """The keys of one family from `low` to `high`. None leaves an end open."""

    family: Family
    low: Any
    high: Any
    has_low: bool = True
    has_high: bool = True


class Index:
    """Rows by one column's value and, for equal values, in queue order."""

    def __init__(self, name: str, options: IndexOptions) -> None:
        self.name = name
        self.options = options
        self.column = options.key
        self.is_of_times = options.key in COMPARED_AS_TIMES
        self.families: list[ChunkedSortedList] = [ChunkedSortedList() for _ in Family]
        # Apart from the families, since a row that is not ready still holds its unique key.
        self._held_keys: dict[Key, int] = {}

    def __len__(self) -> int:
        return sum([each.size for each in self.families]) - self.families[Family.SPELT_NUMBERS].size

    def as_filed(self, value: Value) -> Value:
        return sortable_time(spelt_as_time(self.column, value)) if self.is_of_times else value

    def keys_of(self, value: Value) -> list[Key]:
        return keys_of(self.as_filed(value))

    def add(self, value: Value, row_id: RowId) -> None:
        for family, key in self.keys_of(value):
            self.families[family].add((key, row_id))

    def remove(self, value: Value, row_id: RowId) -> None:
        for family, key in self.keys_of(value):
            self.families[family].remove((key, row_id))

    def check_free(self, values: list[Value]) -> None:
        """Refuse values that equal a held one, or each other."""
        seen: set[Key] = set()
        for value in values:
            for key in map(hashable, keys_equal_to(self.as_filed(value))):
                if key in self._held_keys or key in seen:
                    cause = f"Duplicate key '{brief(to_text(value))}' for index '{self.name}'"
                    raise UniformError(Code.DUPLICATE_KEY, cause)
            seen.update(map(hashable, self.keys_of(value)))

    def hold_key(self, value: Value) -> None:
        for key in map(hashable, self.keys_of(value)):
            self._held_keys[key] = self._held_keys.get(key, 0) + 1

    def release_key(self, value: Value) -> None:
        for key in map(hashable, self.keys_of(value)):
            if (left := self._held_keys.pop(key) - 1) > 0:
                self._held_keys[key] = left

    def holds(self, family: Family) -> bool:
        return self.families[family].size > 0

    def with_key(self, key: Key, start: RowId, stop: RowId) -> Iterator[RowId]:
        """In queue order."""
        family, wanted = key
        for value, row_id in self.families[family].onward_from((wanted, start)):
            if value != wanted or row_id > stop:
                return
            yield row_id

    @property
    def is_large(self) -> bool:
        return len(self) > _LARGE

    def count(self, span: Span) -> int:
        pairs, (low, high) = self.families[span.family], _ends_of(span)
        start = 0 if low is None else pairs.count_before(low)
        stop = pairs.size if high is None else pairs.count_before(high)
        return max(stop - start, 0)

    def in_span(self, span: Span, start: RowId, last: RowId) -> Iterator[RowId]:
        """In queue order, with a MISS now and then."""
        low, high = _ends_of(span)
        return self.families[span.family].ids_between(low, high, start, last)


def _ends_of(span: Span) -> tuple[Any, Any]:
    """Pairs that sort just outside it."""
    low = None if span.low is None else (span.low, _FIRST if span.has_low else _LAST)
    high = None if span.high is None else (span.high, _LAST if span.has_high else _FIRST)
    return low, high


class Indexes:
    """Those of one table. Each method takes a row's fields."""

    def __init__(self) -> None:
        self.by_name: dict[str, Index] = {}
        self.every: list[Index] = []
        self.unique: list[Index] = []
        # Whether any is on a column that a row's payload lacks.
        self.read_stamp = False
        self.decode: Callable[[bytes], Any] = from_json

    def put(self, index: Index) -> None:
        self.by_name[index.name] = index
        self._list()

    def pop(self, name: str) -> Index:
        index = self.by_name.pop(name)
        self._list()
        return index

    def add(self, fields: Fields, row_id: RowId) -> None:
        for index in self.every:
            index.add(fields.get(index.column), row_id)

    def remove(self, fields: Fields, row_id: RowId) -> None:
        for index in self.every:
            index.remove(fields.get(index.column), row_id)

    def check_free(self, rows: list[Fields]) -> None:
        for index in self.unique:
            index.check_free([fields.get(index.column) for fields in rows])

    def hold_keys(self, fields: Fields) -> None:
        for index in self.unique:
            index.hold_key(fields.get(index.column))

    def release_keys(self, fields: Fields) -> None:
        for index in self.unique:
            index.release_key(fields.get(index.column))

    def _list(self) -> None:
        self.every = list(self.by_name.values())
        self.unique = [index for index in self.every if index.options.unique]
        self.decode = decoder_of(tuple([index.column for index in self.every]))
        self.read_stamp = any([index.column in STAMP_COLUMNS for index in self.every])
