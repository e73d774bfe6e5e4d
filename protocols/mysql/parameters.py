"""The parameters of a prepared statement, from MySQL's binary form to values."""

from array import array
from decimal import Decimal
from math import isfinite
from struct import unpack
from typing import Final

from uniform.grammar.errors import Code, UniformError
from uniform.grammar.values import Value, from_bytes, to_number
from uniform.protocols.mysql.packets import Cursor, malformed

_INTEGER_WIDTHS: Final = {1: 1, 2: 2, 3: 4, 8: 8, 9: 4, 13: 2}
_DECIMAL, _FLOAT, _DOUBLE, _NULL, _TIMESTAMP, _DATE, _TIME, _DATETIME = 0, 4, 5, 6, 7, 10, 11, 12
_NEW_DECIMAL: Final = 246
_STRINGS: Final = {15, 16, 245, *range(247, 256)}
_UNSIGNED: Final = 0x8000


class Parameters:
    """Remembers the types between executions, because clients send them only when they change."""

    def __init__(self, count: int) -> None:
        self.count = count
        self.long_data: dict[int, bytearray] = {}
        self._types: list[int] = []

    def read(self, fields: Cursor) -> list[Value]:
        long_data, self.long_data = self.long_data, {}
        if not self.count:
            return []
        nulls = fields.take((self.count + 7) // 8)
        if fields.integer(1):
            self._types = [fields.integer(2) for _ in range(self.count)]
        if not self._types:
            raise malformed("the parameters have no types")
        values: list[Value] = []
        for at, kind in enumerate(self._types):
            if at in long_data:
                values.append(from_bytes(bytes(long_data[at])))
            else:
                values.append(None if nulls[at // 8] >> at % 8 & 1 else _value(kind, fields))
        return values


def _value(flagged_kind: int, fields: Cursor) -> Value:
    kind = flagged_kind & 0xFF
    if kind in _STRINGS:
        return from_bytes(fields.counted())
    if kind in _INTEGER_WIDTHS:
        return fields.integer(_INTEGER_WIDTHS[kind], signed=not flagged_kind & _UNSIGNED)
    if kind == _DOUBLE:
        return _number(unpack("<d", fields.take(8))[0])
    if kind == _FLOAT:
        return _number(_shortest_single(fields.take(4)))
    if kind in (_DECIMAL, _NEW_DECIMAL):
        number = to_number(fields.counted().decode(errors="replace"))
        if number is None:
            raise UniformError(Code.BAD_VALUE, "a DECIMAL parameter is not a number")
        return number
    if kind in (_TIMESTAMP, _DATE, _DATETIME):
        *parts, micro = unpack("<HBBBBBI", fields.counted().ljust(11, b"\0")[:11])
        text = "{:04}-{:02}-{:02} {:02}:{:02}:{:02}".format(*parts)
        return text[:10] if kind == _DATE else text + _fraction(micro)
    if kind == _TIME:
        time = fields.counted().ljust(12, b"\0")[:12]
        negative, days, hours, minutes, seconds, micro = unpack("<BIBBBI", time)
        sign = "-" if negative else ""
        return f"{sign}{24 * days + hours:02}:{minutes:02}:{seconds:02}{_fraction(micro)}"
    if kind == _NULL:
        return None
    raise malformed(f"unknown parameter type {kind}")


def _number(number: float) -> Value:
    """JavaScript clients send every number as a double, so whole ones are taken for integers."""
    if not isfinite(number):
        raise UniformError(Code.BAD_VALUE, f"{number} cannot be stored in JSON")
    return int(number) if number.is_integer() and abs(number) <= 2**53 else Decimal(repr(number))


def _shortest_single(data: bytes) -> float:
    """0.1 as the client wrote it, not the 0.10000000149 that four bytes make of it."""
    [exact] = unpack("<f", data)
    for digits in range(1, 10):
        rounded = float(format(exact, f".{digits}g"))
        if array("f", [rounded])[0] == exact:
            return rounded
    return float(exact)


def _fraction(microseconds: int) -> str:
    return f".{microseconds:06}" if microseconds else ""
