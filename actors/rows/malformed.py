"""Values that were meant as JSON objects and are not valid. Stored as opaque bytes they would have
no columns, so they are refused wherever something looks for one."""

import re

from uniform.actors.rows.documents import BARE_OPENING, as_pushed
from uniform.actors.rows.row import Row
from uniform.actors.rows.stamps import RAW, WHOLE
from uniform.grammar.errors import Code, UniformError
from uniform.grammar.values import UNREADABLE_JSON, from_json

BYTE_ORDER_MARKS = (b"\xef\xbb\xbf", b"\xff\xfe", b"\xfe\xff")

_opens_an_object = re.compile(rb"(?:\xef\xbb\xbf)?\s*\{|(?:\xff\xfe|\xfe\xff)[\s\0]*\{").match
_reserved_name_in = re.compile(
    rb"\b(?:u_(?:id|created_at|body|priority|run_at|delay_ms|reply_id)"
    rb"|Message(?:Group|Deduplication)Id)\b"
).search
# Every escape, so that an escaped backslash never begins one. Group 1 is a lone surrogate.
_escapes_in = re.compile(
    rb"\\(?:ud[89ab]..\\ud[c-f]..|(ud[89a-f][0-9a-f]{2})|.)", re.IGNORECASE
).finditer


def check_reserved_names(value: bytes) -> None:
    """For a value that is about to be taken as opaque."""
    if _opens_an_object(value) and (name := _reserved_name_in(value)):
        _check(value, f"its {name[0].decode()}")


def check_opaque(rows: list[Row], reader: str) -> list[Row]:
    """`reader` is what looks for columns in them, such as "proc p"."""
    for row in rows:
        if row.form == RAW:
            _check(row.payload, reader)
        elif row.form == WHOLE and row.payload.startswith(BARE_OPENING):
            _check(as_pushed(row.payload), reader)
    return rows


def _check(value: bytes, skipped: str) -> None:
    if _opens_an_object(value) and (fault := _fault_in(value)):
        cause = f"the value is not a valid JSON object: {fault}; as bytes it would bypass {skipped}"
        raise UniformError(Code.BAD_VALUE, cause)


def _fault_in(value: bytes) -> str:
    """It quotes none of the value."""
    if value.startswith(BYTE_ORDER_MARKS):
        return "a byte order mark (byte 0)"
    try:
        value.decode()
    except UnicodeDecodeError as failure:
        return f"invalid UTF-8 (byte {failure.start})"
    for escape in _escapes_in(value):
        if escape[1]:
            return f"half of a surrogate pair (byte {escape.start()})"
    try:
        from_json(value)
    except UNREADABLE_JSON as failure:
        told = str(failure).removeprefix("JSON is malformed: ")
        return told if "(byte " in told else f"it ends too soon (byte {len(value)})"
    return ""
