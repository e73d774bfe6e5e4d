"""INSERT in all its forms, and RPUSH."""

from collections import Counter
from collections.abc import Sequence
from typing import TypeAlias

from uniform.grammar import expressions as ex
from uniform.grammar import statements as st
from uniform.grammar.errors import Code, UniformError
from uniform.grammar.limits import LIMITS
from uniform.grammar.parsing.rules.registry import rule
from uniform.grammar.values import Value, to_json

# Lists if every cell is a literal, as is usual, and otherwise tuples.
Cells: TypeAlias = list[list[Value]] | tuple[tuple[ex.Operand, ...], ...]


@rule
def insert(table: str, columns: tuple[str, ...] | None, rows: Cells) -> st.Insert:
    if columns is not None:
        if len(columns) != len(rows[0]):
            cause = f"{len(columns)} columns are named, but a row has {len(rows[0])} values"
            raise UniformError(Code.BAD_VALUE, cause, "VALUES")
        if len(rows) > 1:
            check_size(columns, len(rows))
        if isinstance(rows, list):
            values = []
            for row in rows:
                values.append(to_json(dict(zip(columns, row))))
            return st.Insert(table, values, True)
    if isinstance(rows, list):
        rows = tuple(tuple(map(ex.Constant, row)) for row in rows)
    cells = tuple(tuple(None if is_default(cell) else cell for cell in row) for row in rows)
    if columns is None or any(cell and type(cell) is not ex.Constant for r in cells for cell in r):
        return st.InsertComputed(table, [], True, columns, cells)
    records = (
        {name: cell.value for name, cell in zip(columns, row) if isinstance(cell, ex.Constant)}
        for row in cells
    )
    return st.Insert(table, list(map(to_json, records)), True)


def check_size(columns: Sequence[str], rows: int) -> None:
    if rows * sum(map(len, columns)) > LIMITS.request_bytes:
        cause = f"with their column names, these rows come to over {LIMITS.request_bytes} bytes"
        raise UniformError(Code.TOO_LARGE, cause)


def is_default(cell: ex.Operand) -> bool:
    return isinstance(cell, ex.Column) and cell.path is None and cell.name.upper() == "DEFAULT"


@rule
def insert_ignore(table: str, columns: tuple[str, ...] | None, rows: Cells) -> st.Insert:
    plain = insert(table, columns, rows)
    if isinstance(plain, st.InsertComputed):
        return st.InsertComputed(table, [], True, columns, plain.rows, ignores=True)
    return st.InsertIgnore(table, plain.values, True)


@rule
def insert_set(table: str, cells: tuple[tuple[str, ex.Operand], ...]) -> st.Insert:
    columns, row = zip(*cells)
    return insert(table, names(*columns), (row,))


@rule
def insert_ignore_set(table: str, cells: tuple[tuple[str, ex.Operand], ...]) -> st.Insert:
    columns, row = zip(*cells)
    return insert_ignore(table, names(*columns), (row,))


@rule
def cell(column: ex.Column, symbol: str, value: ex.Operand) -> tuple[str, ex.Operand]:
    if symbol != "=":
        raise UniformError(Code.SYNTAX, f"expected =, not {symbol}", symbol)
    return column.name, value


@rule
def names(*columns: str) -> tuple[str, ...]:
    for name, times in Counter(columns).most_common(1):
        if times > 1:
            raise UniformError(Code.BAD_VALUE, f"column {name} is named twice", name)
    return columns


@rule
def push(table: str, *values: bytes) -> st.Insert:
    return st.Insert(table, list(values))
