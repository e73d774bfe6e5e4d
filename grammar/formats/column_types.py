"""MySQL's column types, and what each stores for a value. As in its strict mode, a value that does
not fit is refused."""

import re
from datetime import UTC, datetime, timedelta, tzinfo
from decimal import ROUND_HALF_UP, Context, Decimal, InvalidOperation
from enum import Enum, auto
from functools import lru_cache
from math import isfinite

from msgspec import Struct

from uniform.grammar.errors import Code, UniformError, brief, hint
from uniform.grammar.values import (
    UNREADABLE_JSON,
    Value,
    check_decoded_size,
    from_json,
    to_number,
    to_text,
    wrapped_bytes,
)


class Family(Enum):
    INTEGER = auto()
    DECIMAL = auto()
    FLOAT = auto()
    TEXT = auto()
    BYTES = auto()
    ENUM = auto()
    JSON = auto()
    DATE = auto()
    DATETIME = auto()
    TIMESTAMP = auto()
    TIME = auto()


QUOTED = r"'(?:[^']|'')*+'"
TYPE = rf"[A-Za-z]++(?:\((?:[0-9, ]|{QUOTED})++\))?(?i: unsigned)?"

_BITS = {"tinyint": 8, "smallint": 16, "mediumint": 24, "int": 32, "bigint": 64}
_LENGTH_BITS = {"tiny": 8, "": 16, "medium": 24, "long": 32}
# For each type, its family and how many numbers may follow it in brackets.
_TYPES = {
    **dict.fromkeys(_BITS, (Family.INTEGER, 1)),
    **{f"{size}text": (Family.TEXT, 0) for size in _LENGTH_BITS},
    **{f"{size}blob": (Family.BYTES, 0) for size in _LENGTH_BITS},
    **dict.fromkeys(("char", "varchar"), (Family.TEXT, 1)),
    **dict.fromkeys(("binary", "varbinary"), (Family.BYTES, 1)),
    **dict.fromkeys(("float", "double"), (Family.FLOAT, 2)),
    "decimal": (Family.DECIMAL, 2),
    "enum": (Family.ENUM, 0),
    "json": (Family.JSON, 0),
    "date": (Family.DATE, 0),
    "datetime": (Family.DATETIME, 1),
    "timestamp": (Family.TIMESTAMP, 1),
    "time": (Family.TIME, 1),
}
_SYNONYMS = {
    "integer": "int",
    "numeric": "decimal",
    "dec": "decimal",
    "real": "double",
    "bool": "tinyint(1)",
    "boolean": "tinyint(1)",
    "nchar": "char",
    "nvarchar": "varchar",
}
MOST_DIGITS = 65
_NUMBERS = (Family.INTEGER, Family.DECIMAL, Family.FLOAT)
MOMENTS = (Family.DATE, Family.DATETIME, Family.TIMESTAMP)
_CLOCKS = (Family.DATETIME, Family.TIMESTAMP, Family.TIME)
_TIME = re.compile(r"(-?)(?:(\d{1,2}) )?(\d{1,3}):([0-5]?\d)(?::([0-5]?\d)(?:\.(\d{1,6})\d*)?)?")
_LONGEST_TIME = timedelta(hours=838, minutes=59, seconds=59)


def quoted(text: str) -> str:
    return "'{}'".format(text.replace("'", "''"))


def unquoted(spelling: str) -> str:
    return spelling[1:-1].replace("''", "'")


class ColumnType(Struct, frozen=True):
    spelling: str
    name: str
    family: Family
    # The most characters, bytes or digits.
    size: int
    # The digits after the point, of a number or of seconds. None where they are not rounded.
    scale: int | None
    is_unsigned: bool
    members: tuple[str, ...]

    @property
    def is_boolean(self) -> bool:
        return self.spelling == "tinyint(1)"

    @property
    def bounds(self) -> tuple[int, int]:
        """Of an integer."""
        span = 1 << _BITS[self.name]
        return (0, span - 1) if self.is_unsigned else (-span // 2, span // 2 - 1)

    def stored(self, value: Value, zone: tzinfo = UTC, is_sql: bool = True) -> Value:
        """Raises ValueError if it does not fit. SQL gives JSON as text; a push gives it as it is.

        A TIMESTAMP is an instant, and is stored in UTC. A DATETIME is what a clock in `zone` shows.
        """
        family = self.family
        if value is None or (type(value) is bool and self.is_boolean):
            return value
        if family in _NUMBERS:
            return self._number(value)
        if family is Family.JSON:
            return _parsed(value) if is_sql and isinstance(value, str) else value
        if family is Family.TIME:
            return spell_time(self._rounded(read_time(value)))
        if family in MOMENTS:
            return self._moment(value, zone)
        return self._string(int(value) if type(value) is bool else value)

    def compared(self, value: Value, zone: tzinfo) -> Value:
        """A time, spelt as the stored ones are but not rounded, so that the texts compare as the
        times do. Any other value stays as it is."""
        if self.family is not Family.TIME and self.family not in MOMENTS:
            return value
        try:
            exact = read_type("datetime(6)" if self.family is Family.DATE else f"{self.name}(6)")
            spelt = exact.stored(value, zone)
        except ValueError:
            return value
        is_date = self.family is Family.DATE and isinstance(spelt, str)
        return str(spelt).removesuffix(" 00:00:00") if is_date else spelt

    def _number(self, value: Value) -> Value:
        number = to_number(value)
        if number is None or (self.is_unsigned and number < 0):
            raise ValueError
        if self.family is Family.INTEGER:
            low, high = self.bounds
            whole = int(number if isinstance(number, int) else _quantized(number, 20, 0))
            if not low <= whole <= high:
                raise ValueError
            return whole
        if self.scale is not None:
            return _quantized(Decimal(number), self.size, self.scale)
        if not isfinite(float(Decimal(number))):
            raise ValueError
        return int(number) if isinstance(number, bool) else number

    def _string(self, value: Value) -> Value:
        data = wrapped_bytes(value)
        if data and self.family is not Family.BYTES:
            raise ValueError
        text = "" if data else to_text(value)
        if self.family is Family.ENUM:
            is_fit = text in self.members
        elif self.name in ("char", "varchar"):
            is_fit = len(text) <= self.size
        else:
            length = len(data or text.encode())
            # MySQL would pad a shorter one with zeros.
            is_fit = length == self.size if self.name == "binary" else length <= self.size
        if not is_fit:
            raise ValueError
        return value if data else text

    def _moment(self, value: Value, zone: tzinfo) -> str:
        moment = read_moment(value)
        try:
            if self.family is Family.TIMESTAMP:
                moment = (moment if moment.tzinfo else moment.replace(tzinfo=zone)).astimezone(UTC)
            elif moment.tzinfo:
                moment = moment.astimezone(zone).replace(tzinfo=None)
            if self.family is Family.DATE:
                return moment.date().isoformat()
            fraction = timedelta(microseconds=moment.microsecond)
            moment += self._rounded(fraction) - fraction
        except OverflowError:
            raise ValueError from None
        return moment.isoformat(timespec="microseconds") if moment.tzinfo else moment.isoformat(" ")

    def _rounded(self, span: timedelta) -> timedelta:
        step = timedelta(microseconds=10 ** (6 - (self.scale or 0)))
        rounded = (abs(span) + step // 2) // step * step
        return -rounded if span < timedelta() else rounded


@lru_cache(maxsize=1024)
def read_type(text: str) -> ColumnType:
    """From a spelling that matches TYPE."""
    word, _, listed = re.sub(r"(?i: unsigned)\Z", "", text).removesuffix(")").partition("(")
    is_unsigned = text.lower().endswith(" unsigned")
    name, _, implied = _SYNONYMS.get(word.lower(), word.lower()).removesuffix(")").partition("(")
    if name not in _TYPES:
        cause = f"column type {brief(word)} is not supported{hint(word, _TYPES)}"
        raise UniformError(Code.UNSUPPORTED, cause, word)
    family, most = _TYPES[name]
    parts = re.findall(rf"{QUOTED}|[0-9]+", listed or implied)
    members = tuple(unquoted(part) for part in parts if part[0] == "'")
    numbers = [int(part[:11]) for part in parts if part[0] != "'"]
    size, scale = _size_and_scale(name, family, numbers)
    if (
        len(numbers) > most
        or bool(members) != (family is Family.ENUM)
        or (name.startswith("var") and not numbers)
        or (is_unsigned and family not in _NUMBERS)
        or (family in _CLOCKS and (scale or 0) > 6)
        or (family in _NUMBERS and scale is not None and not max(scale, 1) <= size <= MOST_DIGITS)
    ):
        raise UniformError(Code.BAD_VALUE, f"{brief(text)} is not a valid column type", word)
    spelling = name + (f"({','.join(parts)})" if parts else "") + " unsigned" * is_unsigned
    return ColumnType(spelling, name, family, size, scale, is_unsigned, members)


def _size_and_scale(name: str, family: Family, numbers: list[int]) -> tuple[int, int | None]:
    if family in _CLOCKS:
        return 0, numbers[0] if numbers else 0
    if family is Family.DECIMAL or (family is Family.FLOAT and len(numbers) == 2):
        return numbers[0] if numbers else 10, numbers[1] if numbers[1:] else 0
    if family is Family.INTEGER:
        return len(str(2 ** (_BITS[name] - 1))), 0
    if name.endswith(("text", "blob")):
        return 2 ** _LENGTH_BITS[name[:-4]] - 1, None
    return 22 if family is Family.FLOAT else numbers[0] if numbers else 1, None


def _quantized(number: Decimal, digits: int, scale: int) -> Decimal:
    try:
        return number.quantize(Decimal(1).scaleb(-scale), ROUND_HALF_UP, Context(digits))
    except InvalidOperation:
        raise ValueError from None


def _parsed(text: str) -> Value:
    check_decoded_size(text.encode())
    try:
        value: Value = from_json(text)
    except UNREADABLE_JSON:
        raise ValueError from None
    return value


def read_moment(value: Value) -> datetime:
    """Raises ValueError unless it is a date, or a date and a time."""
    if not isinstance(value, str):
        raise ValueError
    return datetime.fromisoformat(value.upper())


def read_time(value: Value) -> timedelta:
    """Raises ValueError unless it is a time of day or a duration."""
    if not (found := isinstance(value, str) and _TIME.fullmatch(value)):
        raise ValueError
    days, hours, minutes, seconds = (int(part or 0) for part in found.groups()[1:5])
    fraction = int((found[6] or "").ljust(6, "0"))
    span = timedelta(days, seconds, fraction, minutes=minutes, hours=hours)
    if span > _LONGEST_TIME:
        raise ValueError
    return -span if found[1] else span


def spell_time(span: timedelta) -> str:
    sign, span = "-" * (span < timedelta()), abs(span)
    minutes, seconds = divmod(span.days * 86_400 + span.seconds, 60)
    fraction = f".{span.microseconds:06}" if span.microseconds else ""
    return f"{sign}{minutes // 60:02}:{minutes % 60:02}:{seconds:02}{fraction}"
