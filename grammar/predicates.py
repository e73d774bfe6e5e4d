"""Conditions compiled to functions, with SQL's three-valued logic: None is unknown."""

import operator
from collections.abc import Callable
from math import floor
from random import randint
from typing import Any, Final, TypeAlias, assert_never

from msgspec.structs import astuple

from uniform.grammar import expressions as ex
from uniform.grammar.formats.like import like_matcher
from uniform.grammar.formats.times import parse_timestamp, sortable_time, spelt_as_time
from uniform.grammar.formats.web_rows import json_in
from uniform.grammar.values import (
    UNREADABLE_JSON,
    Fields,
    Value,
    comparable,
    equal,
    number_key,
    to_number,
    to_text,
)

STAMP_COLUMNS = ("u_id", "u_created_at", "u_body")

Predicate: TypeAlias = Callable[[Fields], bool | None]
Reader: TypeAlias = Callable[[Fields], Value]
Comparison: TypeAlias = Callable[[Value, Value], bool | None]


def _negate(truth: bool | None) -> bool | None:
    return None if truth is None else not truth


def _ordering(holds: Callable[..., bool]) -> Comparison:
    def compare(left: Value, right: Value) -> bool | None:
        pair = comparable(left, right)
        return None if pair is None else holds(*pair)

    return compare


_COMPARISONS: Final[dict[str, Comparison]] = {
    "=": equal,
    "!=": lambda left, right: _negate(equal(left, right)),
    "<": _ordering(operator.lt),
    "<=": _ordering(operator.le),
    ">": _ordering(operator.gt),
    ">=": _ordering(operator.ge),
}


def compile_condition(condition: ex.Condition, now: int) -> Predicate:
    """`now` is wall time, as a row's age is counted from its `u_created_at`."""
    match condition:
        case ex.Compare(symbol, left, right):
            if isinstance(left, ex.TimeIn) and isinstance(right, ex.Constant):
                right = ex.Constant(sortable_time(right.value))
            if (test := _against_constant(condition)) is not None:
                return test.holds
            compare, first, second = _COMPARISONS[symbol], _reader(left, now), _reader(right, now)
            return lambda row: compare(first(row), second(row))
        case ex.And(terms):
            return _Combined(terms, now, decisive=False).holds
        case ex.Or(terms):
            return _Combined(terms, now, decisive=True).holds
        case ex.Not(term):
            inner = compile_condition(term, now)
            return lambda row: _negate(inner(row))
        case ex.Between(left, low, high):
            return _between(_reader(left, now), _reader(low, now), _reader(high, now))
        case ex.In(left, values):
            if isinstance(left, ex.TimeIn):
                values = tuple([sortable_time(value) for value in values])
            return _member(_reader(left, now), values)
        case ex.Like(left, pattern, escape):
            return _like(_reader(left, now), pattern, escape)
        case ex.Is(left, wanted):
            return _is(_reader(left, now), wanted)
        case ex.HasAny(columns):
            return lambda row: has_any(columns, row)
        case ex.Sleep():
            return lambda row: True
    assert_never(condition)


class _Test:
    """Compiled, a call to a method costs a fraction of one to a closure."""

    def holds(self, row: dict[str, Any]) -> bool | None:
        raise NotImplementedError


class _AnyTest(_Test):
    def __init__(self, predicate: Predicate) -> None:
        self._predicate = predicate

    def holds(self, row: dict[str, Any]) -> bool | None:
        return self._predicate(row)


class _AgainstConstant(_Test):
    """The commonest test. Two integers, or two texts, compare as they do in Python."""

    def __init__(self, symbol: str, name: str, constant: Any) -> None:
        self._name, self._constant, self._compare = name, constant, _COMPARISONS[symbol]
        self._kind: object = type(constant) if type(constant) in (int, str) else None
        self._if_less, self._if_greater = symbol in ("<", "<=", "!="), symbol in (">", ">=", "!=")
        self._if_equal = symbol in ("<=", ">=", "=")

    def holds(self, row: dict[str, Any]) -> bool | None:
        value, constant = row.get(self._name), self._constant
        if type(value) is not self._kind:
            return self._compare(value, constant)
        if isinstance(value, int) and isinstance(constant, int):
            is_equal, is_less = value == constant, value < constant
        else:
            is_equal = value == constant
            is_less = self._if_less != self._if_greater and value < constant
        return self._if_equal if is_equal else self._if_less if is_less else self._if_greater


def _against_constant(term: Any) -> _Test | None:
    if type(term) is ex.Compare and type(term.left) is ex.Column and term.left.path is None:
        right = term.right
        if type(right) is ex.Constant:
            return _AgainstConstant(term.operator, term.left.name, right.value)
    return None


class _Combined(_Test):
    def __init__(self, terms: tuple[ex.Condition, ...], now: int, decisive: bool) -> None:
        self._decisive = decisive
        self._tests = [_against_constant(t) or _AnyTest(compile_condition(t, now)) for t in terms]

    def holds(self, row: dict[str, Any]) -> bool | None:
        verdict: bool | None = not self._decisive
        for test in self._tests:
            truth = test.holds(row)
            if truth is None:
                verdict = None
            elif truth == self._decisive:
                return truth
        return verdict


def _between(read: Reader, low: Reader, high: Reader) -> Predicate:
    at_most = _COMPARISONS["<="]

    def between(row: Fields) -> bool | None:
        value = read(row)
        above, below = at_most(low(row), value), at_most(value, high(row))
        return False if below is False else above and below

    return between


def _member(read: Reader, values: tuple[Value, ...]) -> Predicate:
    # Sets keep a long list from multiplying the cost of a scan.
    texts = {value for value in values if isinstance(value, str)}
    numbers = {_as_key(value) for value in values if not isinstance(value, str)} - {None}
    numbers_or_spelt = (numbers | set(map(_as_key, texts))) - {None}
    # A short list of them only, since the hashes of integers can be made to collide.
    are_all_integers = len(values) <= 64 and all([type(value) is int for value in values])
    integers = set(values) if are_all_integers else set()
    otherwise = None if None in values else False

    def member(row: Fields) -> bool | None:
        value = read(row)
        if value is None:
            return None
        if type(value) is int and are_all_integers:
            return value in integers
        if isinstance(value, (bool, list, dict)) or value in ("true", "false"):
            found = any(equal(value, other) for other in values)
        elif isinstance(value, str):
            found = value in texts or _as_key(value) in numbers
        else:
            found = _as_key(value) in numbers_or_spelt
        return found or otherwise

    return member


def _as_key(value: Value) -> str | None:
    number = to_number(value)
    return None if number is None else number_key(number)


def _like(read: Reader, pattern: str | None, escape: str) -> Predicate:
    if pattern is None:
        return lambda row: None
    matches = like_matcher(pattern, escape)
    return lambda row: None if (value := read(row)) is None else bool(matches(to_text(value)))


def _is(read: Reader, wanted: bool | None) -> Predicate:
    if wanted is None:
        return lambda row: read(row) is None
    return lambda row: (number := to_number(read(row))) is not None and bool(number) is wanted


def _reader(operand: ex.Operand, now: int) -> Reader:
    match operand:
        case ex.Column(name, None):
            return lambda row: row.get(name)
        case ex.Constant(value):
            return lambda row: value
        case ex.Column():
            return lambda row: read_column(operand, row)
        case ex.Rand(low, high):
            return lambda row: randint(low, high)
        case ex.TimeIn(column):
            return lambda row: sortable_time(spelt_as_time(column.name, read_column(column, row)))
        case ex.AgeMs():
            return lambda row: now - created_at(row)
    raise TypeError(f"{operand} cannot be part of a condition")


def reads_stamp(condition: ex.Condition | None) -> bool:
    """Whether it looks at any of the columns that Uniform adds to what was pushed."""
    for test in ex.leaves(condition):
        for side in astuple(test):
            if _is_in_stamp(side):
                return True
    return False


def _is_in_stamp(side: object) -> bool:
    if isinstance(side, tuple):
        return any(_is_in_stamp(each) for each in side)
    if isinstance(side, ex.TimeIn):
        return _is_in_stamp(side.column)
    if isinstance(side, ex.Column):
        return side.name in STAMP_COLUMNS
    return isinstance(side, ex.AgeMs)


def ages_that_matter(condition: ex.Condition | None) -> set[int]:
    """The ages, in milliseconds, at which a row may begin to satisfy the condition."""
    limits: list[Value] = []
    for test in ex.leaves(condition):
        match test:
            case ex.Compare(_, ex.AgeMs(), ex.Constant(value)):
                limits.append(value)
            case ex.Between(ex.AgeMs(), ex.Constant(low), ex.Constant(high)):
                limits += low, high
            case ex.In(ex.AgeMs(), values):
                limits += values
    numbers = [number for number in map(to_number, limits) if number is not None]
    return {floor(n) + step for n in numbers if -(2**62) < n < 2**62 for step in (0, 1)}


def created_at(row: Fields) -> int:
    return parse_timestamp(row["u_created_at"], "u_created_at")


def has_any(columns: tuple[ex.Column, ...], row: Fields) -> bool:
    return any(_find(column, row)[0] for column in columns)


def read_column(column: ex.Column, row: Fields) -> Value:
    return _find(column, row)[1]


def _find(column: ex.Column, row: Fields) -> tuple[bool, Value]:
    """Whether the row has it, and its value."""
    value = row.get(column.name)
    if column.path is None or value is None:
        return column.name in row and not column.path, value
    if isinstance(value, str):
        try:
            value = json_in(column.name, value)
        except UNREADABLE_JSON:
            return False, None
    for step in column.path:
        if isinstance(step, str):
            if not (isinstance(value, dict) and step in value):
                return False, None
            value = value[step]
        elif isinstance(value, list) and step < len(value):
            value = value[step]
        else:
            return False, None
    return True, value
