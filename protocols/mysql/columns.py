"""Rows have no schema, so a result set's columns and their types are read off its values."""

from collections.abc import Callable, Sequence
from decimal import Decimal
from itertools import chain, islice
from struct import Struct, pack
from typing import Any

from uniform.grammar.limits import MAX_NAME_CHARS, MAX_RESULT_COLUMNS
from uniform.grammar.values import Fields, Value, to_json, to_text, wrapped_bytes
from uniform.protocols.mysql.handshake import UTF8MB4
from uniform.protocols.mysql.packets import SHORT_LENGTHS, counted

OVERFLOW_COLUMN = "u_more"

_ALWAYS_FIT = 64
_SPARE_CELLS = 2**20
_BINARY = 63
_LONGEST = 2**32 - 1


def as_text(value: Value) -> bytes:
    """One cell of the text protocol, which is also how the binary one sends all but numbers."""
    if type(value) is str:
        data = value.encode()
    elif type(value) is int:
        data = b"%d" % value
    elif value is None:
        return b"\xfb"
    elif type(value) is bool:
        data = b"%d" % value
    else:
        data = wrapped_bytes(value) or to_json(value)
    return SHORT_LENGTHS[len(data)] + data if len(data) < 0xFB else counted(data)


class Kind:
    """A column type: how it is announced, and how the binary protocol sends its values."""

    def __init__(
        self,
        code: int,
        width: int,
        binary: Callable[[Any], bytes] = as_text,
        charset: int = _BINARY,
        flags: int = 0,
        decimals: int = 0,
    ) -> None:
        self.binary = binary
        self._description = pack("<BHIBHB2x", 12, charset, width, code, flags, decimals)

    def definition(self, name: str) -> bytes:
        return b"\x03def\0\0\0" + counted(name.encode()) * 2 + self._description


BOOLEAN = Kind(1, 1, Struct("<b").pack)
INTEGER = Kind(8, 20, binary=Struct("<q").pack)
DOUBLE = Kind(5, 22, binary=Struct("<d").pack, decimals=31)
DECIMAL = Kind(246, 67, decimals=30)
TEXT = Kind(253, 4 * 65535, charset=UTF8MB4)
JSON = Kind(245, _LONGEST, charset=UTF8MB4)
BLOB = Kind(252, _LONGEST, flags=0x90)


def kind_of(values: Sequence[Any]) -> Kind:
    """The narrowest type that gives every value back exactly."""
    present = [value for value in values if value is not None]
    types = set(map(type, present))
    if types <= {str}:
        return TEXT
    if types == {bool}:
        return BOOLEAN
    if types == {int}:
        return INTEGER if min(present) >= -(2**63) and max(present) < 2**63 else DECIMAL
    if types <= {int, Decimal}:
        exact = all(Decimal(repr(float(Decimal(value)))) == value for value in present)
        return DOUBLE if exact else DECIMAL
    if any(map(wrapped_bytes, present)):
        return BLOB
    return JSON if types <= {dict, list} else TEXT


def typed_columns(table: list[list[Value]]) -> tuple[Kind, ...]:
    """The kind of each column. Among other types a boolean is spelt out, in place, so that it is
    not taken for a number."""
    kinds = tuple(map(kind_of, zip(*table)))
    for at, kind in enumerate(kinds):
        for row in table if kind in (TEXT, BLOB) else ():
            if type(row[at]) is bool:
                row[at] = to_text(row[at])
    return kinds


def column_names(records: list[Fields]) -> tuple[str, ...]:
    """Every column that the rows have. They are popped already, so any that a client could not
    take are not dropped: they move, in `records`, into one JSON column."""
    names = records[0] if len(records) == 1 else dict.fromkeys(chain.from_iterable(records))
    most = MAX_RESULT_COLUMNS
    if len(names) > _ALWAYS_FIT:
        # Rows that share few columns would otherwise become a vast table of NULLs.
        affordable = (_SPARE_CELLS + 4 * sum(map(len, records))) // len(records)
        most = min(most, max(_ALWAYS_FIT, affordable))
    if len(names) <= most and max(map(len, names)) <= MAX_NAME_CHARS:
        return tuple(names)
    fit = (name for name in names if len(name) <= MAX_NAME_CHARS and name != OVERFLOW_COLUMN)
    kept = dict.fromkeys(islice(fit, most - 1))
    for record in records:
        record[OVERFLOW_COLUMN] = {key: record[key] for key in record if key not in kept} or None
    return (*kept, OVERFLOW_COLUMN)
