"""Values on their way to and from MySQL's columns, with nothing lost in between."""

import re
from contextlib import suppress
from ctypes import c_float
from datetime import UTC, datetime
from typing import Any

from uniform.grammar.values import (
    UNREADABLE_JSON,
    Value,
    from_bytes,
    from_json,
    to_json,
    to_text,
    wrapped_bytes,
)
from uniform.protocols.sinks.mysql.schema import RemoteColumn

_starts_as_time = re.compile(r"\d{4}-\d\d-\d\d[Tt ]").match


def selected_as(column: RemoteColumn) -> str:
    """An expression for its whole value. The server prints only six digits of a FLOAT."""
    return f"({column.quoted} + 0e0)" if column.type == "float" else column.quoted


def from_cell(cell: Any, column: RemoteColumn) -> Any:
    if cell is None:
        return None
    if column.type == "float":
        return _shortest_float(float(cell))
    if column.type == "json":
        # MariaDB's check passes some text that is not JSON, and that stays text.
        with suppress(*UNREADABLE_JSON):
            return from_json(cell)
    return from_bytes(cell) if isinstance(cell, bytes) else cell


def to_cell(value: Value, column: RemoteColumn) -> object:
    if column.type == "json":
        return None if value is None and column.is_nullable else to_json(value).decode()
    if isinstance(value, (dict, list)):
        return wrapped_bytes(value) or to_text(value)
    # A bare number would be taken for a position among the members.
    if column.type in ("enum", "set") and value is not None:
        return to_text(value)
    if column.type in ("datetime", "timestamp") and isinstance(value, str):
        return _in_utc(value)
    return value


def _shortest_float(exact: float) -> int | float:
    """With the fewest digits that give the same 32 bits, so that 0.1 stays 0.1."""
    if exact.is_integer() and abs(exact) < 1e15:
        return int(exact)
    rounded = (float(f"{exact:.{digits}g}") for digits in range(1, 10))
    return next((each for each in rounded if c_float(each).value == exact), exact)


def _in_utc(text: str) -> str:
    """Text that is not an RFC 3339 time is left for the server to judge."""
    with suppress(ValueError, OverflowError):
        if _starts_as_time(text) and (moment := datetime.fromisoformat(text.upper())).tzinfo:
            return moment.astimezone(UTC).replace(tzinfo=None).isoformat(" ")
    return text
