"""Answers a SELECT from information_schema, in an SQLite database that lasts for that statement."""

import re
import sqlite3
from collections.abc import Callable
from contextlib import closing
from decimal import Decimal
from functools import partial
from math import inf
from time import thread_time
from typing import Any

from uniform.actors.messages.results import Rows
from uniform.actors.session.information_schema import TABLES, rows_of
from uniform.actors.session.session import Session
from uniform.grammar import limits
from uniform.grammar.errors import Code, UniformError, brief, no_such
from uniform.grammar.formats.like import like_matcher
from uniform.grammar.functions import Evaluator
from uniform.grammar.values import Fields, from_bytes, to_json, to_text

_SCHEMA = "information_schema"
_BUILT_IN = (
    *("abs", "coalesce", "count", "group_concat", "ifnull", "length", "lower", "max", "min"),
    *("nullif", "round", "substr", "substring", "sum", "upper"),
)
_BORROWED = ("if", "concat", "concat_ws", "lcase", "ucase", "locate", "least", "greatest", "trim")
_LONGEST_VALUE = 64 * 1024
_STEPS_BETWEEN_CHECKS = 100


async def run_schema_query(session: Session, text: str) -> Rows:
    words = set(re.findall(r"\w+|\*", text.upper()))
    tables = {name: await rows_of(session, name, words) for name in TABLES if name in words}
    with closing(sqlite3.connect(":memory:")) as database:
        deadline = inf
        try:
            _load(database, tables)
            deadline = thread_time() + limits.MAX_SCHEMA_QUERY_SECONDS
            _confine(database, _functions(session.schema), deadline)
            return _rows_in(database.execute(text))
        except MemoryError:
            cause = f"a query of {_SCHEMA} may use {limits.MAX_SCHEMA_QUERY_BYTES} bytes of memory"
            raise UniformError(Code.TOO_LARGE, cause) from None
        except (sqlite3.Error, ValueError) as failure:
            raise _refusal(str(failure), thread_time() > deadline) from None


def _load(database: sqlite3.Connection, tables: dict[str, list[Fields]]) -> None:
    # SQLite copies an alias's expression for each use, and asks no progress handler meanwhile.
    database.execute(f"PRAGMA hard_heap_limit = {limits.MAX_SCHEMA_QUERY_BYTES}")
    database.execute("PRAGMA temp_store = MEMORY")
    database.execute(f"ATTACH ':memory:' AS {_SCHEMA}")
    for name, rows in tables.items():
        columns = TABLES[name]
        database.execute(f"CREATE TABLE {_SCHEMA}.{name} ({', '.join(columns)})")
        database.executemany(
            f"INSERT INTO {name} VALUES ({', '.join('?' * len(columns))})",
            (list(map(row.get, columns)) for row in rows),
        )


def _functions(schema: str) -> dict[str, Callable[..., Any]]:
    evaluator = Evaluator()

    def borrowed(name: str, *values: Any) -> Any:
        return evaluator.call(name, [Decimal(v) if type(v) is float else v for v in values])

    def like(pattern: Any, text: Any, escape: Any = "\\") -> bool | None:
        if pattern is None or text is None:
            return None
        return bool(like_matcher(to_text(pattern), escape)(to_text(text)))

    return {
        **{name: partial(borrowed, name) for name in _BORROWED},
        **dict.fromkeys(("database", "schema"), lambda: schema),
        "like": like,
        "replace": _replaced,
        "is_null": lambda value: value is None,
        "convert": lambda value: None if value is None else int(value),
    }


def _replaced(*values: Any) -> str | None:
    """SQLite's own REPLACE and TRIM take quadratic time, and cannot be interrupted."""
    if None in values:
        return None
    text, old, new = map(to_text, values)
    if old and len(text) + text.count(old) * (len(new) - len(old)) > _LONGEST_VALUE:
        raise OverflowError
    return text.replace(old, new) if old else text


def _confine(
    database: sqlite3.Connection, functions: dict[str, Callable[..., Any]], deadline: float
) -> None:
    """The query is a client's, so it may only read these tables, and not for long."""

    def in_time(function: Callable[..., Any], *values: Any) -> Any:
        """The progress handler is asked only between rows, and one row may make many calls."""
        if thread_time() > deadline:
            raise TimeoutError
        return function(*values)

    def authorize(action: int, table: str | None, function: str | None, *_: str | None) -> int:
        is_allowed = (
            action == sqlite3.SQLITE_SELECT
            or (action == sqlite3.SQLITE_READ and str(table).upper() in TABLES)
            or (action == sqlite3.SQLITE_FUNCTION and function in (*_BUILT_IN, *functions))
        )
        return sqlite3.SQLITE_OK if is_allowed else sqlite3.SQLITE_DENY

    for name, function in functions.items():
        # A built-in function with a fixed number of arguments would be preferred to one with any.
        for count in (-1, 1, 2, 3):
            database.create_function(name, count, partial(in_time, function))
    database.set_authorizer(authorize)
    database.setlimit(sqlite3.SQLITE_LIMIT_LENGTH, _LONGEST_VALUE)
    database.set_progress_handler(lambda: thread_time() > deadline, _STEPS_BETWEEN_CHECKS)


def _rows_in(cursor: sqlite3.Cursor) -> Rows:
    labels: list[str] = []
    for position, (label, *_) in enumerate(cursor.description, start=1):
        label = " ".join(label.split())[: limits.MAX_NAME_CHARS - 8]
        labels.append(f"{label} ({position})" if label in labels else label)
    rows, size = [], 0
    for values in cursor:
        cells = (from_bytes(each) if type(each) is bytes else each for each in values)
        rows.append(row := to_json(dict(zip(labels, cells))))
        if (size := size + len(row)) > limits.LIMITS.request_bytes:
            cause = f"the answer comes to over {limits.LIMITS.request_bytes} bytes"
            raise UniformError(Code.TOO_LARGE, cause)
    return Rows(rows, tuple(labels))


def _refusal(message: str, is_late: bool) -> UniformError:
    if found := re.fullmatch(r"no such table: (.*)", message):
        return no_such("Table", found[1], [f"{_SCHEMA}.{name}" for name in TABLES])
    if is_late:
        cause = f"a query of {_SCHEMA} may take {limits.MAX_SCHEMA_QUERY_SECONDS} seconds"
        return UniformError(Code.TOO_LARGE, cause)
    return UniformError(Code.UNSUPPORTED, f"in this query of {_SCHEMA}: {brief(message)}")
