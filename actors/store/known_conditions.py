"""Consumers repeat their conditions, so what has been worked out about those is kept: how to test a
row, and how far into each lane no row passes."""

from math import ceil, floor
from typing import Any, Final

from msgspec.structs import astuple

from uniform.actors.rows.holds import NEVER
from uniform.actors.rows.ids import DELAYED_LANES, MISS, RowId, lane_of
from uniform.actors.store.indexes import Index
from uniform.actors.store.planner import Path, best_of, conjuncts, paths_for
from uniform.grammar import expressions as ex
from uniform.grammar.predicates import STAMP_COLUMNS, Predicate, compile_condition
from uniform.grammar.values import to_number

_MOST_KEPT: Final = 32
# In characters of text, with a few for every other part of a condition.
_LARGEST_KEPT: Final = 2048
_PART_SIZE: Final = 8
_MOST_RETURNED: Final = 1024


class _Survey:
    """What a condition is made of."""

    def __init__(self) -> None:
        self.columns: dict[str, None] = {}
        self.size = self.varying_parts = 0

    def add(self, part: Any) -> None:
        kind = type(part)
        self.size += _PART_SIZE
        if kind is str:
            self.size += len(part)
        elif kind is ex.AgeMs or kind is ex.Rand:
            self.varying_parts += 1
        elif kind is list or kind is dict:
            self.size += _LARGEST_KEPT
        elif kind is tuple or (kind is not int and isinstance(part, ex.Node)):
            if kind is ex.Column:
                self.columns[part.name] = None
            for each in part if kind is tuple else astuple(part):
                self.add(each)


def columns_tested_by(condition: ex.Condition | None) -> tuple[str, ...]:
    survey = _Survey()
    survey.add(condition)
    return tuple(survey.columns)


class KnownCondition:
    """Its steady terms are those that a row always passes or always fails. The others depend on the
    time or on chance."""

    def __init__(self, condition: ex.Condition) -> None:
        self.condition = condition
        self.steady: list[ex.Condition] = []
        self.varying: list[ex.Condition] = []
        # No row matches at any other age, in milliseconds.
        self.least_age, self.most_age = -NEVER, NEVER
        survey = _Survey()
        for term in conjuncts(condition):
            before = survey.varying_parts
            survey.add(term)
            if survey.varying_parts == before:
                self.steady.append(term)
            else:
                self.varying.append(term)
                self._narrow_ages(term)
        self.columns, self.is_small = tuple(survey.columns), survey.size <= _LARGEST_KEPT
        self.reads_stamp = any([name in STAMP_COLUMNS for name in self.columns])
        self.passes_steady: Predicate = compile_condition(_all_of(self.steady), 0)
        self.paths: list[Path] | None = None
        # For each lane: no ready row before this one passes the steady terms, unless it is among
        # those that have `returned` since they were ruled out.
        self.starts: list[RowId] = [MISS] * DELAYED_LANES
        self.returned: list[RowId] = []
        # How many statements have given way, and are to go on from `starts`.
        self.awaited_by = 0

    def varying_test(self, wall: int) -> Predicate:
        return compile_condition(_all_of(self.varying), wall)

    def path_among(self, indexes: list[Index]) -> Path | None:
        if self.paths is None:
            self.paths = paths_for(self.condition, indexes) if indexes else []
        return best_of(self.paths) if self.paths else None

    def go_back_to(self, row_id: RowId) -> None:
        self.starts[lane_of(row_id)] = min(self.starts[lane_of(row_id)], row_id)

    def _narrow_ages(self, term: ex.Condition) -> None:
        match term:
            case ex.Between(ex.AgeMs() as age, low, high):
                self._narrow_ages(ex.Compare(">=", age, low))
                self._narrow_ages(ex.Compare("<=", age, high))
            case ex.Compare(symbol, ex.AgeMs(), ex.Constant(value)):
                number = to_number(value)
                if number is None or not -NEVER < number < NEVER:
                    return
                if symbol in (">", ">=", "="):
                    least = floor(number) + 1 if symbol == ">" else ceil(number)
                    self.least_age = max(self.least_age, least)
                if symbol in ("<", "<=", "="):
                    most = ceil(number) - 1 if symbol == "<" else floor(number)
                    self.most_age = min(self.most_age, most)


def _all_of(terms: list[ex.Condition]) -> ex.Condition:
    return terms[0] if len(terms) == 1 else ex.And(tuple(terms))


class GivesWay(Exception):
    """A search has used up its slice and found nothing yet. Its statement has changed nothing, and
    is to run again after the others that are waiting. It will then go on where it stopped."""


class Restarts:
    """Those of one statement, which may give way until it has looked at so many rows. Without that
    bound, rows that keep arriving could keep it from ever ending."""

    def __init__(self, rows_left: int) -> None:
        self.rows_left, self.count = rows_left, 0
        self._known: KnownCondition | None = None

    def note(self, known: KnownCondition) -> None:
        self.end()
        self.count, self._known = self.count + 1, known
        known.awaited_by += 1

    def end(self) -> None:
        if self._known is not None:
            self._known.awaited_by -= 1
        self._known = None


class KnownConditions:
    """The plan cache gives the very same object for the same text, so they are known by that."""

    def __init__(self) -> None:
        # Set while a statement runs that may give way.
        self.restarts: Restarts | None = None
        self._by_id: dict[int, KnownCondition] = {}
        self._most = _MOST_KEPT

    def find(self, condition: ex.Condition) -> KnownCondition:
        """Unless it `is_small`, it is good only until the table changes."""
        known = self._by_id.get(id(condition))
        if known is None:
            known = KnownCondition(condition)
            if len(self._by_id) >= self._most:
                self._by_id = {key: each for key, each in self._by_id.items() if each.awaited_by}
                self._most = len(self._by_id) + _MOST_KEPT
            if known.is_small:
                self._by_id[id(condition)] = known
        return known

    def note_return(self, row_id: RowId) -> None:
        """A row is ready again in its old place, or has been changed there."""
        for known in self._by_id.values():
            if row_id < known.starts[lane_of(row_id)]:
                if len(known.returned) < _MOST_RETURNED:
                    known.returned.append(row_id)
                else:
                    known.go_back_to(row_id)

    def forget_paths(self) -> None:
        """After any change to the indexes."""
        for known in self._by_id.values():
            known.paths = None
