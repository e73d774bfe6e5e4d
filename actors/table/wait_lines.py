"""Waiters stand in lines: one for each distinct request. A new row finds the lines that could want
it by its values, so its cost does not grow with the number of waiters."""

from itertools import product
from typing import Any, Final, TypeAlias

from thespian.actors import ActorAddress

from uniform.actors.messages.envelopes import Wait
from uniform.actors.rows.ids import RowId
from uniform.actors.store.known_conditions import KnownCondition
from uniform.actors.store.planner import allowed_values
from uniform.actors.store.search import whole_condition
from uniform.grammar import expressions as ex
from uniform.grammar.predicates import ages_that_matter, read_column
from uniform.grammar.values import BOOLEAN_WORDS, Fields, Value, number_key, to_number

# One text for each of some columns.
_Key: TypeAlias = tuple[str, ...]
_Columns: TypeAlias = tuple[ex.Column, ...]

_MOST_KEYS: Final = 64
_MOST_COLUMNS: Final = 8


class Waiter:
    def __init__(self, wait: Wait, address: ActorAddress) -> None:
        self.wait, self.address, self.order = wait, address, 0
        self.line: Line | None = None
        self.ahead: Waiter | None = None
        self.behind: Waiter | None = None


class Line:
    """Waiters that would all find the same row, oldest first."""

    def __init__(self, request: object, wait: Wait) -> None:
        self.request = request
        self.first: Waiter | None = None
        self.last: Waiter | None = None
        condition = whole_condition(wait.select)
        self.known = None if condition is None else KnownCondition(condition)
        self.ages: set[int] = set()
        if self.known is not None and self.known.varying:
            self.ages = ages_that_matter(condition)
        # With an offset, a new row can also push an old one into view.
        self.wants_any = condition is None or wait.select.offset > 0 or wait.limits.offset > 0
        # The row must have one of these keys, in these columns.
        self.columns: _Columns = ()
        self.keys: list[_Key] = [()]
        if self.known is not None and not self.wants_any:
            self._choose_keys(self.known.steady)
        # While it is being served: the only rows that can match, the last to leave first.
        self.among: list[RowId] | None = None

    def _choose_keys(self, terms: list[ex.Condition]) -> None:
        choices: dict[ex.Column, set[str]] = {}
        count = 1
        for term in terms:
            column = _first_column_in(term)
            values = None if column is None else allowed_values(column, term)
            if column is None or not values or column in choices:
                continue
            if count * len(values) <= _MOST_KEYS and len(choices) < _MOST_COLUMNS:
                choices[column] = {_text_for(value) for value in values}
                count *= len(values)
        self.columns, self.keys = tuple(choices), list(product(*choices.values()))


class Lines:
    def __init__(self) -> None:
        self.by_request: dict[object, Line] = {}
        self.wanting_any: set[Line] = set()
        self.wanting_ages: set[Line] = set()
        self.by_key: dict[_Columns, dict[_Key, set[Line]]] = {}
        self._arrivals = 0

    def join(self, waiter: Waiter) -> Line:
        request = _request_in(waiter.wait)
        line = self.by_request.get(request)
        if line is None:
            line = self._open(Line(request, waiter.wait))
        self._arrivals += 1
        waiter.line, waiter.order, waiter.ahead = line, self._arrivals, line.last
        if line.last is None:
            line.first = waiter
        else:
            line.last.behind = waiter
        line.last = waiter
        return line

    def leave(self, waiter: Waiter) -> None:
        line, ahead, behind = waiter.line, waiter.ahead, waiter.behind
        assert line is not None
        if ahead is None:
            line.first = behind
        else:
            ahead.behind = behind
        if behind is None:
            line.last = ahead
        else:
            behind.ahead = ahead
        waiter.line = waiter.ahead = waiter.behind = None
        if line.first is None:
            self._close(line)

    def that_may_want(self, row: Fields) -> list[Line]:
        """Besides those that want any row."""
        found: list[Line] = []
        for columns, lines in self.by_key.items():
            key = tuple([_text_for(read_column(column, row)) for column in columns])
            found += lines.get(key, ())
        return found

    def _open(self, line: Line) -> Line:
        self.by_request[line.request] = line
        if line.ages:
            self.wanting_ages.add(line)
        if line.wants_any:
            self.wanting_any.add(line)
        else:
            for key in line.keys:
                self.by_key.setdefault(line.columns, {}).setdefault(key, set()).add(line)
        return line

    def _close(self, line: Line) -> None:
        del self.by_request[line.request]
        self.wanting_ages.discard(line)
        if line.wants_any:
            self.wanting_any.remove(line)
            return
        lines = self.by_key[line.columns]
        for key in line.keys:
            lines[key].remove(line)
            if not lines[key]:
                del lines[key]
        if not lines:
            del self.by_key[line.columns]


def _request_in(wait: Wait) -> object:
    """All that decides whether a search finds a row. As objects, `n = 1` would equal `n = TRUE`."""
    select: Any = wait.select
    if wait.wants_head:
        # It has no condition, offset or columns, and does not peek.
        return select.lease_kind, wait.limits
    where = None if select.where is None else repr(select.where)
    return where, select.needs_one_of, select.offset, select.peek, select.lease_kind, wait.limits


def _first_column_in(term: ex.Condition) -> ex.Column | None:
    match term:
        case ex.Compare(_, ex.Column() as column) | ex.In(ex.Column() as column):
            return column
        case ex.Or(terms):
            return _first_column_in(terms[0])
    return None


def _text_for(value: Value) -> str:
    """The same for any two values that `=` takes for equal, and for a few that it does not."""
    number = to_number(BOOLEAN_WORDS.get(value, value) if isinstance(value, str) else value)
    if number is not None:
        return number_key(number)
    return value if isinstance(value, str) else ""
