"""From a Lark tree to a plan: a function that makes the statement out of its literals."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, TypeAlias

from lark import Token, Tree

from uniform.grammar.errors import Code, UniformError
from uniform.grammar.expressions import Column, Constant
from uniform.grammar.parsing.literals import (
    DEFAULT,
    IsDefault,
    Literal,
    option_value,
    pushed_value,
    sql_value,
)
from uniform.grammar.parsing.rules import RULES
from uniform.grammar.parsing.rules.inserts import Cells
from uniform.grammar.parsing.schema_queries import plan_schema_query
from uniform.grammar.parsing.syntax import locate, parse_tree
from uniform.grammar.statements import Statement

Plan: TypeAlias = Callable[[Sequence[Literal]], Statement]

_DEFAULT = Column(DEFAULT)


def _constant(literal: Literal) -> Constant:
    return Constant(sql_value(literal))


_LITERAL_READERS: dict[str, Callable[[Literal], object]] = {
    "literal": sql_value,
    "constant": _constant,
    "scalar": option_value,
    "payload": pushed_value,
}


def parse(text: str) -> Statement:
    try:
        plan, literals = make_plan(text)
        return plan(literals)
    except UniformError as error:
        raise locate(error, text) from None


def make_plan(text: str) -> tuple[Plan, list[str]]:
    """The plan for every text of this shape, and the literals of this one."""
    if planned := plan_schema_query(text):
        return planned
    tree = parse_tree(text)
    _check_columns(tree, text)
    literals: list[str] = []
    built = _build(tree, literals)
    return (built.make if isinstance(built, _Open) else lambda _: built), literals


class _Open:
    """A part of a statement that depends on literals. All other parts are built just once."""

    def __init__(self, make: Callable[[Sequence[Literal]], Any]) -> None:
        self.make = make


def _build(node: Tree[Token] | Token | None, found: list[str]) -> Any:
    if not isinstance(node, Tree):
        return node and str(node)
    if read := _LITERAL_READERS.get(node.data):
        slot = len(found)
        found.append(str(node.children[0]))
        return _Open(lambda literals: read(literals[slot]))
    if node.data == "rows":
        return _build_rows(node, found)
    function = RULES[node.data]
    children = [_build(child, found) for child in node.children]
    open_ones = [(at, child.make) for at, child in enumerate(children) if isinstance(child, _Open)]
    if not open_ones:
        return function(*children)

    if len(open_ones) == 1 and open_ones[0][0] == len(children) - 1:
        finish, make_last = partial(function, *children[:-1]), open_ones[0][1]
        return _Open(lambda literals: finish(make_last(literals)))

    def make(literals: Sequence[Literal]) -> Any:
        arguments = children.copy()
        for at, make_child in open_ones:
            arguments[at] = make_child(literals)
        return function(*arguments)

    return _Open(make)


def _build_rows(node: Tree[Token], found: list[str]) -> Any:
    """Rows end their statement, so plain ones take all the literals left, however many that is."""
    rows = [row.children for row in node.children if isinstance(row, Tree)]
    first, width = len(found), len(rows[0])
    for number, row in enumerate(rows, start=1):
        if len(row) != width:
            cause = f"row {number} has {len(row)} values, but row 1 has {width}"
            raise UniformError(Code.BAD_VALUE, cause, "VALUES")
    if width == 0:
        return rows
    spellings = [_plain_spelling(cell) for row in rows for cell in row]
    if not all(spellings):
        return _build(Tree("sequence", [Tree("sequence", row) for row in rows]), found)
    found += spellings

    def make(literals: Sequence[Literal]) -> Cells:
        try:
            values = list(map(sql_value, literals[first:]))
        except IsDefault:
            cells = [_DEFAULT if each == DEFAULT else _constant(each) for each in literals[first:]]
            return tuple(tuple(cells[at : at + width]) for at in range(0, len(cells), width))
        if len(values) == width:
            return [values]
        return [values[at : at + width] for at in range(0, len(values), width)]

    return _Open(make)


def _plain_spelling(cell: Tree[Token] | Token) -> str:
    """Of a literal or DEFAULT. Empty for any other expression."""
    match cell:
        case Tree("constant", [literal]):
            return str(literal)
        case Tree("column", [Tree("name", [word])]) if str(word).upper() == DEFAULT:
            return DEFAULT
    return ""


def _check_columns(tree: Tree[Token], text: str) -> None:
    """Refuse `a-1` and `user.name`, which would otherwise be read as some other column."""

    def names_under(*rules: str) -> list[Token]:
        nodes = tree.find_pred(lambda node: node.data in rules)
        children = (child for node in nodes for child in node.children)
        names = (child for child in children if isinstance(child, Tree) and child.data == "name")
        return [token for name in names for token in name.children if isinstance(token, Token)]

    tables = {name.strip("`") for name in names_under("table", "marked_table", "aliased")}
    for name in names_under("qualifier"):
        if name.strip("`") not in tables:
            cause = f"{name} is not this statement's table; for a nested value use {name}->>'$.key'"
            raise UniformError(Code.SYNTAX, cause).at(text, name.start_pos or 0)
    for name in names_under("column") if tables else ():
        if name.type == "NAME" and "-" in name:
            cause = f"arithmetic is not supported; if {name} is a column, put it in backticks"
            raise UniformError(Code.UNSUPPORTED, cause).at(text, name.start_pos or 0)
