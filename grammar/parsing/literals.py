"""From the spelling of a literal to its value."""

import json
import re
from decimal import Decimal
from typing import TypeAlias

from uniform.grammar.errors import Code, UniformError, brief
from uniform.grammar.values import (
    UNREADABLE_JSON,
    Value,
    check_decoded_size,
    from_bytes,
    from_json,
    to_json,
    to_text,
    wrapped_bytes,
)


class Bound:
    """A prepared statement's parameter. It stands where a spelling would, and is never parsed."""

    def __init__(self, value: Value) -> None:
        self.value = value


Literal: TypeAlias = str | Bound


class IsDefault(Exception):
    """DEFAULT stands among the literals of an INSERT's rows, but has no value."""


PLACEHOLDER = "?"
DEFAULT = "DEFAULT"
_WORDS = {"null": None, "true": True, "false": False}
_ESCAPES = {
    "\\0": "\0",
    "\\b": "\b",
    "\\n": "\n",
    "\\r": "\r",
    "\\t": "\t",
    "\\Z": "\x1a",
    "\\\\": "\\",
    "\\'": "'",
    '\\"': '"',
    "''": "'",
    '""': '"',
}
# Any other backslash stays, so LIKE's \% and JSON's \u00e9 arrive as typed.
_ESCAPE_IN = {quote: re.compile(rf"""\\[0bnrtZ\\'"]|{quote}{quote}""") for quote in "'\""}


def sql_value(literal: Literal) -> Value:
    if not isinstance(literal, str):
        return literal.value
    if literal.isdigit() and len(literal) < 19:
        return int(literal)
    quote = literal[0]
    if quote in "'\"":
        text = literal[1:-1]
        if "\\" in text or quote in text:
            text = _ESCAPE_IN[quote].sub(_unescape, text)
        # Some drivers put raw bytes between quotes, which arrive here as lone surrogates.
        return text if text.isascii() else from_bytes(text.encode(errors="surrogateescape"))
    lowered = literal[:7].lower()
    if lowered in _WORDS:
        return _WORDS[lowered]
    if lowered.startswith("_binary"):
        return sql_value(literal[7:].lstrip())
    if lowered.startswith(("x'", "0x")):
        return _hexadecimal(literal)
    if literal == PLACEHOLDER:
        raise UniformError(Code.SYNTAX, "? stands for a value only in a prepared statement", "?")
    if lowered == "default":
        raise IsDefault
    if len(literal) < 19:
        return int(literal) if literal.lstrip("+-").isdigit() else Decimal(literal)
    try:
        # Whatever is given a value may have to write it as JSON, and read it back.
        from_json(to_json(number := Decimal(literal)))
    except UNREADABLE_JSON:
        raise UniformError(Code.BAD_VALUE, "this number is too large to read", literal) from None
    return number


def option_value(literal: Literal) -> Value:
    """Inside an options block, double quotes follow JSON's escapes."""
    if isinstance(literal, Bound) or literal[0] != '"':
        return sql_value(literal)
    try:
        text: str = json.loads(literal, strict=False)
        text.encode()
    except ValueError:
        cause = 'this string is not valid JSON; write a backslash as \\\\ and a quote as \\"'
        raise UniformError(Code.SYNTAX, cause, literal) from None
    return text


def pushed_value(literal: Literal) -> bytes:
    """What RPUSH stores. Drivers escape the JSON that they quote; people type it as it is."""
    value = sql_value(literal)
    if value is None:
        raise UniformError(Code.BAD_VALUE, "NULL cannot be pushed")
    text = to_text(value)
    escaped = isinstance(literal, str) and isinstance(value, str) and "\\" in literal
    as_typed = str(literal)[1:-1].replace("''", "'") if escaped else text
    if as_typed != text and _is_object(as_typed):
        if _is_object(text):
            cause = "this JSON reads one way with SQL's escapes and another without them"
            advice = "write a backslash as \\u005c, or escape the double quotes too"
            raise UniformError(Code.BAD_VALUE, f"{cause}; {advice}", str(literal))
        text = as_typed
    return wrapped_bytes(value) or text.encode()


def _unescape(escape: re.Match[str]) -> str:
    return _ESCAPES[escape[0]]


def _hexadecimal(literal: str) -> Value:
    try:
        return from_bytes(bytes.fromhex(literal[2:].rstrip("'")))
    except ValueError:
        cause = f"{brief(literal)} needs an even number of hexadecimal digits"
        raise UniformError(Code.SYNTAX, cause, literal) from None


def _is_object(text: str) -> bool:
    check_decoded_size(text.encode(errors="replace"))
    try:
        return isinstance(from_json(text), dict)
    except UNREADABLE_JSON:
        return False
