"""The parts of a WHERE clause and of a select list, as plain data."""

from collections.abc import Iterator
from typing import TypeAlias

from msgspec import Struct
from msgspec.structs import astuple

from uniform.grammar.values import Value


class Node(Struct, frozen=True):
    pass


class Constant(Node, frozen=True):
    value: Value


class Column(Node, frozen=True):
    """A column, or with a `path` of keys and positions, something inside it."""

    name: str
    path: tuple[str | int, ...] | None = None


class Variable(Node, frozen=True):
    """`@@name`, `@@session.name` or `@name`, as it was typed."""

    spelling: str


class Call(Node, frozen=True):
    """A function as it was typed. A WHERE clause resolves it to another kind of operand."""

    name: str
    arguments: tuple["Operand", ...]


class Operation(Node, frozen=True):
    """Worked out from left to right. A symbol such as `+ DAY` adds an interval."""

    symbols: tuple[str, ...]
    operands: tuple["Operand", ...]


class Rand(Node, frozen=True):
    low: int
    high: int


class TimeIn(Node, frozen=True):
    """A column that is compared as a time. It is NULL where it holds none."""

    column: Column


class AgeMs(Node, frozen=True):
    pass


class Star(Node, frozen=True):
    pass


Operand: TypeAlias = Constant | Column | Variable | Call | Operation | Rand | TimeIn | AgeMs | Star


class Compare(Node, frozen=True):
    operator: str
    left: Operand
    right: Operand


class Between(Node, frozen=True):
    left: Operand
    low: Operand
    high: Operand


class In(Node, frozen=True):
    left: Operand
    values: tuple[Value, ...]


class Like(Node, frozen=True):
    left: Operand
    pattern: str | None
    escape: str = "\\"


class Is(Node, frozen=True):
    left: Operand
    value: bool | None


class HasAny(Node, frozen=True):
    """True of a row that has one of these columns or paths, even if it holds NULL."""

    columns: tuple[Column, ...]


class Sleep(Node, frozen=True):
    """Always true. The session pauses once before it sends the statement to the table."""

    ms: int


class Not(Node, frozen=True):
    term: "Condition"


class And(Node, frozen=True):
    terms: tuple["Condition", ...]


class Or(Node, frozen=True):
    terms: tuple["Condition", ...]


Condition: TypeAlias = Compare | Between | In | Like | Is | HasAny | Sleep | Not | And | Or

MIRRORED = {"=": "=", "!=": "!=", "<": ">", "<=": ">=", ">": "<", ">=": "<="}


def leaves(condition: Condition | None) -> Iterator[Condition]:
    """The tests that AND, OR and NOT combine."""
    if isinstance(condition, (And, Or)):
        for term in condition.terms:
            yield from leaves(term)
    elif isinstance(condition, Not):
        yield from leaves(condition.term)
    elif condition is not None:
        yield condition


def uses(condition: Condition | None, function: type[Node]) -> bool:
    sides = (side for test in leaves(condition) for side in astuple(test))
    return any(isinstance(side, function) for side in sides)


def columns_in(condition: Condition | None) -> set[str]:
    sides = (side for test in leaves(condition) for side in astuple(test))
    return {side.name for side in sides if isinstance(side, Column)}
