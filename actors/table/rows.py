"""What a pushed value becomes: a JSON object, checked and stamped, that stays bytes.

A value that is not a JSON object is kept in `u_body`. Its row starts with a space, which JSON
ignores and which tells a Redis pop to hand back the original bytes.
"""

import os
import struct
from base64 import b64decode, b64encode
from binascii import hexlify
from itertools import chain

import msgspec

from uniform.grammar.errors import Code, UniformError
from uniform.grammar.expressions import Column
from uniform.grammar.limits import MAX_NESTING, MAX_ROW_BYTES
from uniform.grammar.predicates import read_column
from uniform.grammar.times import format_timestamp, parse_timestamp
from uniform.grammar.values import Fields, Value, from_json, to_json

BARE = b" "

_RESERVED = frozenset(("u_id", "u_created_at", "u_body"))
_IDS_AT_ONCE = 256
_VARIANT_DIGITS = bytes.maketrans(b"0123456789abcdef", b"89ab" * 4)


def _random_uuids() -> tuple[bytes, ...]:
    """Version 4 UUIDs, made in bulk because `str(uuid4())` costs more than the rest of a push."""
    text = bytearray(hexlify(os.urandom(18 * _IDS_AT_ONCE)))
    for dash in (8, 13, 18, 23):
        text[dash::36] = b"-" * _IDS_AT_ONCE
    text[14::36] = b"4" * _IDS_AT_ONCE
    text[19::36] = text[19::36].translate(_VARIANT_DIGITS)
    return struct.unpack("36s" * _IDS_AT_ONCE, text)


class Intake:
    """Each table has its own, so that no pool of ids is ever shared by a fork."""

    def __init__(self) -> None:
        self._uuids = chain.from_iterable(iter(_random_uuids, None))
        self._now = -1

    def admit(self, values: list[bytes], now: int) -> list[bytes]:
        if now != self._now:
            self._now = now
            self._template = (
                b'%%b"u_id":"%%b","u_created_at":"%b"}' % format_timestamp(now).encode()
            )
        rows = []
        for value in values:
            if len(value) > MAX_ROW_BYTES:
                cause = f"a row may have at most {MAX_ROW_BYTES} bytes; this one has {len(value)}"
                raise UniformError(Code.TOO_LARGE, cause)
            text = value.strip()
            fields = _parse_object(value) if text.startswith(b"{") else None
            if fields is None:
                opening = b'%b{"u_body":"%b",' % (BARE, b64encode(value))
            elif _RESERVED.isdisjoint(fields):
                opening = text[:-1] + b"," if fields else b"{"
            else:
                rows.append(self._complete(text, fields, now))
                continue
            rows.append(self._template % (opening, next(self._uuids)))
        return rows

    def _complete(self, text: bytes, fields: Fields, now: int) -> bytes:
        """Check the reserved columns that were given, and fill in the others."""
        added: Fields = {}
        if fields.get("u_id") is None:
            added["u_id"] = next(self._uuids).decode()
        if fields.get("u_created_at") is None:
            added["u_created_at"] = format_timestamp(now)
        else:
            parse_timestamp(fields["u_created_at"], "u_created_at")
        if fields.get("u_body") is not None and not _is_base64(fields["u_body"]):
            raise UniformError(Code.BAD_VALUE, "u_body must be valid base64", "u_body")
        return with_columns(text, added) if added else text


def _parse_object(value: bytes) -> Fields | None:
    try:
        fields: Fields = from_json(value)
    except (msgspec.ValidationError, ArithmeticError):
        raise UniformError(Code.BAD_VALUE, "a number in the row is too large to read") from None
    except RecursionError:
        raise _too_deep() from None
    except ValueError:
        return None
    if len(value) > 2 * MAX_NESTING and value.count(b"{") + value.count(b"[") > MAX_NESTING:
        _check_nesting(fields)
    return fields


def _check_nesting(fields: Fields) -> None:
    level: list[Fields | list[Value]] = [fields]
    for _ in range(MAX_NESTING):
        groups = (each.values() if isinstance(each, dict) else each for each in level)
        level = [each for group in groups for each in group if isinstance(each, (dict, list))]
    if level:
        raise _too_deep()


def _too_deep() -> UniformError:
    return UniformError(Code.TOO_LARGE, f"a row may nest at most {MAX_NESTING} deep")


def _is_base64(value: Value) -> bool:
    try:
        return isinstance(value, str) and b64decode(value, validate=True) is not None
    except ValueError:
        return False


_split_columns = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode


def with_columns(row: bytes, added: Fields) -> bytes:
    """The row with these columns set, and every other value spelt as it was."""
    return (BARE if row[:1] == BARE else b"") + to_json({**_split_columns(row), **added})


def project(row: bytes, columns: tuple[tuple[str, Column], ...]) -> bytes:
    fields = from_json(row)
    return to_json({label: read_column(column, fields) for label, column in columns})


def as_pushed(row: bytes) -> bytes:
    """What a Redis pop returns."""
    return b64decode(from_json(row)["u_body"]) if row[:1] == BARE else row
