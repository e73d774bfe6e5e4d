"""Rows have no schema, so a result set's columns and their types are read off its values."""

from collections.abc import Callable, Iterable, Sequence
from decimal import Decimal
from struct import Struct, pack
from typing import Any

from uniform.grammar.limits import MAX_NAME_CHARS, MAX_RESULT_COLUMNS
from uniform.grammar.values import Fields, Value, to_json, wrapped_bytes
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


class Declared:
    """A column's type, if all its values fit that. `sent` gives a value as that type has it, and
    raises ValueError or OverflowError for one that does not fit."""

    def __init__(self, kind: Kind, sent: Callable[[Value], Value]) -> None:
        self.kind, self.sent = kind, sent

    def fits(self, values: Iterable[Value]) -> bool:
        try:
            for value in values:
                if value is not None:
                    self.sent(value)
        except (ValueError, OverflowError):
            return False
        return True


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
        return DOUBLE if all(map(_is_a_double, present)) else DECIMAL
    if any(map(wrapped_bytes, present)):
        return BLOB
    return JSON if types <= {dict, list} else TEXT


def samples_of(values: Iterable[Value]) -> list[Value]:
    """A few of the values, which have the same `kind_of` as all of them."""
    found: dict[object, Value] = {}
    for value in values:
        if type(value) is str:
            found[str] = ""
        elif type(value) is int and value.bit_length() <= 53:
            found[int] = value
        elif type(value) is int or type(value) is Decimal:
            found[type(value), _is_a_double(value), -(2**63) <= value < 2**63] = value
        else:
            found[type(value), bool(wrapped_bytes(value))] = value
    return list(found.values())


def _is_a_double(value: int | Decimal) -> bool:
    return Decimal(repr(float(Decimal(value)))) == value


def column_names(seen: list[str], rows: int, cells: int) -> tuple[tuple[str, ...], bool]:
    """The columns to send, and whether the last is an overflow. The rows are popped already, so
    any that a client could not take are not dropped: they move into that one, as JSON."""
    # Rows that share few columns would otherwise become a vast table of NULLs.
    affordable = (_SPARE_CELLS + 4 * cells) // max(rows, 1)
    most = min(MAX_RESULT_COLUMNS, max(_ALWAYS_FIT, affordable))
    if len(seen) <= most and max(map(len, seen)) <= MAX_NAME_CHARS:
        return tuple(seen), False
    fit = [name for name in seen if len(name) <= MAX_NAME_CHARS and name != OVERFLOW_COLUMN]
    return (*fit[: most - 1], OVERFLOW_COLUMN), True


def cells_of(record: Fields, names: tuple[str, ...], overflows: bool) -> list[Value]:
    if not overflows:
        return [record.get(name) for name in names]
    return [*[record.pop(name, None) for name in names[:-1]], record or None]
