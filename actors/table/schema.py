"""A table's columns and keys, as MySQL's tools ask for them."""

from decimal import Decimal
from itertools import islice

from msgspec.structs import replace

from uniform.actors.messages.limits import QueryLimits
from uniform.actors.messages.results import Rows, report
from uniform.actors.store.indexes import Index
from uniform.actors.table.table import Table
from uniform.grammar import statements as st
from uniform.grammar.formats.column_types import quoted, read_type
from uniform.grammar.formats.declarations import STAMPS, Declaration, read_declarations
from uniform.grammar.limits import MAX_RESULT_COLUMNS
from uniform.grammar.options.spelling import in_backticks
from uniform.grammar.options.tables import primary_index_of
from uniform.grammar.values import to_text

_ROWS_SAMPLED = 100
_TYPE_NAMES = {bool: "tinyint(1)", int: "bigint", Decimal: "double", dict: "json", list: "json"}
_TEXT = "longtext"
_NEXT_LINE = ",\n  "


def describe(table: Table, describe: st.Describe, limits: QueryLimits, now: int) -> Rows:
    keys = {index.column: _key_kind(table, index) for index in _weakest_first(table)}
    return report(
        {
            "Field": name,
            "Type": column.type.spelling,
            "Null": "NO" if column.is_required or name in STAMPS else "YES",
            "Key": keys.get(name, ""),
            "Default": column.function or column.default,
            "Extra": "auto_increment" if column.first_id else "",
        }
        for name, column in _columns(table, now).items()
    )


def show_create_table(
    table: Table, show: st.ShowCreateTable, limits: QueryLimits, now: int
) -> Rows:
    """In MySQL's form, because that is what the tools that ask go on to parse."""
    columns = _columns(table, now).values()
    lines = [f"{in_backticks(each.name)} {_in_sql(each)}" for each in columns]
    for index in reversed(_weakest_first(table)) if table.options.columns else ():
        name = in_backticks(index.name)
        opening = {"PRI": "PRIMARY KEY", "UNI": f"UNIQUE KEY {name}", "MUL": f"KEY {name}"}
        lines.append(f"{opening[_key_kind(table, index)]} ({in_backticks(index.column)})")
    first_id = max(each.first_id for each in columns)
    options = {name: value for name, value in table.options.values().items() if name != "Columns"}
    text = (
        f"CREATE TABLE {in_backticks(table.name)} (\n  {_NEXT_LINE.join(lines)}\n) ENGINE=MEMORY"
        f"{f' AUTO_INCREMENT={first_id}' * (first_id > 1)} COMMENT={quoted(to_text(options))}"
    )
    return report([{"Table": table.name, "Create Table": text}])


def _in_sql(column: Declaration) -> str:
    return replace(column, first_id=min(column.first_id, 1)).spelt().replace("\\", "\\\\")


def _key_kind(table: Table, index: Index) -> str:
    if not index.options.unique:
        return "MUL"
    return "PRI" if index.name == primary_index_of(table.name) else "UNI"


def _weakest_first(table: Table) -> list[Index]:
    ranks = ("MUL", "UNI", "PRI")
    return sorted(table.store.indexes.every, key=lambda each: ranks.index(_key_kind(table, each)))


def _columns(table: Table, now: int) -> dict[str, Declaration]:
    """Those that it declares, and then those that its first rows and its indexes show."""
    columns = read_declarations(table.options.columns)
    for name, kind in _column_types(table, now).items():
        columns.setdefault(name, Declaration(name, read_type(kind)))
    return columns


def _column_types(table: Table, now: int) -> dict[str, str]:
    seen: dict[str, set[str]] = {}
    for row_id in islice(table.store.candidates(None, 0, now), _ROWS_SAMPLED):
        for name, value in islice(table.lanes.row(row_id).fields().items(), MAX_RESULT_COLUMNS):
            kinds = seen.setdefault(name, set())
            if value is not None:
                kinds.add(_TYPE_NAMES.get(type(value), _TEXT))
    for name in (*(index.column for index in table.store.indexes.every), "u_id", "u_created_at"):
        seen.setdefault(name, set())
    return {name: _common_type(kinds) for name, kinds in seen.items()}


def _common_type(kinds: set[str]) -> str:
    if kinds == {"bigint", "double"}:
        return "double"
    return next(iter(kinds)) if len(kinds) == 1 else _TEXT
