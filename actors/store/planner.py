"""Chooses how to find a condition's rows.

A path only narrows the search. It yields, in queue order, at least the rows that match, and the
whole condition is then tested on each: that is why an index cannot change a result.
"""

from collections.abc import Iterable, Iterator
from heapq import merge
from itertools import chain, islice
from typing import Any, TypeAlias

from uniform.actors.rows.ids import MISS, RowId
from uniform.actors.rows.keys import Family, Key, keys_to_search
from uniform.actors.rows.lane import Lane
from uniform.actors.store.indexes import Index, Span
from uniform.grammar import expressions as ex
from uniform.grammar.values import BOOLEAN_WORDS, Value, to_number

# So many of a lane's first rows are tried before a wide range is put in queue order.
_ROWS_TRIED = 4
_LAST_ID = 2**62


class Lookup:
    def __init__(self, index: Index, keys: list[Key]) -> None:
        self.index, self.keys = index, keys

    def estimate(self) -> int:
        return sum(self.index.count(Span(family, key, key)) for family, key in self._held_keys())

    def candidates(self, lane: Lane, start: RowId) -> Iterable[RowId]:
        runs = [self.index.with_key(key, start, lane.last_id) for key in self._held_keys()]
        return runs[0] if len(runs) == 1 else _merged(runs)

    def in_every_lane(self) -> Iterable[RowId]:
        return _merged([self.index.with_key(key, MISS, _LAST_ID) for key in self._held_keys()])

    def _held_keys(self) -> list[Key]:
        return [key for key in self.keys if self.index.holds(key[0])]


class RangeSearch:
    def __init__(self, index: Index, spans: list[Span]) -> None:
        self.index, self.spans = index, spans

    def estimate(self) -> int:
        return sum(map(self.index.count, self.spans))

    def candidates(self, lane: Lane, start: RowId) -> Iterable[RowId]:
        ahead = lane.onward_from(start)
        if self.index.is_large:
            yield from islice(ahead, _ROWS_TRIED)
        if (start := next(ahead, MISS)) != MISS:
            yield from self._in_order(start, lane.last_id)

    def in_every_lane(self) -> Iterable[RowId]:
        return self._in_order(MISS, _LAST_ID)

    def _in_order(self, start: RowId, last: RowId) -> Iterator[RowId]:
        spans = [span for span in self.spans if self.index.holds(span.family)]
        runs = [self.index.in_span(span, start, last) for span in spans]
        return runs[0] if len(runs) == 1 else _merged(runs)


def _merged(runs: list[Iterator[RowId]]) -> Iterator[RowId]:
    """Without repeats: a text that spells a number is filed twice."""
    last = MISS
    for row_id in merge(*runs):
        if row_id == MISS or row_id != last:
            yield row_id
        last = row_id or last


Path: TypeAlias = Lookup | RangeSearch


def choose_path(where: ex.Condition | None, indexes: Iterable[Index]) -> Path | None:
    """The path with the fewest candidates, or None for a scan."""
    return None if where is None else best_of(paths_for(where, indexes))


def paths_for(where: ex.Condition, indexes: Iterable[Index]) -> list[Path]:
    """They do not depend on what the indexes hold."""
    terms = list(conjuncts(where))
    return [path for index in indexes for path in _paths(index, terms)]


def best_of(paths: list[Path]) -> Path | None:
    return paths[0] if len(paths) == 1 else min(paths, key=lambda p: p.estimate(), default=None)


def conjuncts(condition: ex.Condition) -> Iterator[ex.Condition]:
    match condition:
        # The commonest comes first, since each pattern that fails is slow.
        case ex.Compare():
            yield condition
        case ex.And(terms):
            for term in terms:
                yield from conjuncts(term)
        case ex.Between(ex.Column() as column, low, high):
            yield ex.Compare(">=", column, low)
            yield ex.Compare("<=", column, high)
        case _:
            yield condition


def _paths(index: Index, terms: list[ex.Condition]) -> Iterator[Path]:
    plain = ex.Column(index.column)
    column: ex.Operand = ex.TimeIn(plain) if index.is_of_times else plain
    bounds: list[tuple[str, Value]] = []
    for term in terms:
        if (values := allowed_values(column, term)) is not None:
            keys = chain.from_iterable(map(keys_to_search, map(index.as_filed, values)))
            yield Lookup(index, list(keys))
        match term:
            case ex.Compare("<" | "<=" | ">" | ">=" as symbol, left, ex.Constant(value)):
                if left == column and _has_plain_order(value):
                    # Times are filed less exactly than they may be spelt.
                    filed = symbol[0] + "=" if index.is_of_times else symbol
                    bounds.append((filed, index.as_filed(value)))
    if bounds:
        yield RangeSearch(index, list(_spans(bounds)))


def allowed_values(column: ex.Operand, term: ex.Condition) -> tuple[Value, ...] | None:
    match term:
        case ex.Compare("=", left, ex.Constant(value)) if left == column:
            return None if isinstance(value, (dict, list)) else (value,)
        case ex.In(left, values) if left == column:
            return None if any(isinstance(value, (dict, list)) for value in values) else values
        case ex.Or(terms):
            choices = [allowed_values(column, each) for each in terms]
            return None if None in choices else tuple(chain.from_iterable(filter(None, choices)))
    return None


def _has_plain_order(value: Value) -> bool:
    if isinstance(value, str):
        return value not in BOOLEAN_WORDS
    return not isinstance(value, bool) and to_number(value) is not None


def _spans(bounds: list[tuple[str, Value]]) -> Iterator[Span]:
    texts = [(symbol, value) for symbol, value in bounds if isinstance(value, str)]
    numbers = [(symbol, to_number(value)) for symbol, value in bounds]
    if all(number is not None for _, number in numbers):
        yield _span(Family.NUMBERS, numbers)
    if len(texts) == len(bounds):
        yield _span(Family.TEXTS, texts)
    else:
        # Only a text that spells a number can pass a comparison with one.
        pairs = zip(bounds, numbers, strict=True)
        yield _span(Family.SPELT_NUMBERS, [n for b, n in pairs if not isinstance(b[1], str)])


def _span(family: Family, bounds: list[tuple[str, Any]]) -> Span:
    lows, highs = [[value for symbol, value in bounds if symbol[0] == side] for side in "><"]
    low, high = max(lows, default=None), min(highs, default=None)
    return Span(family, low, high, (">", low) not in bounds, ("<", high) not in bounds)
