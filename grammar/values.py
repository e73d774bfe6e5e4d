"""The values that a row can hold, their JSON form, and how two of them compare."""

import re
from binascii import a2b_base64
from collections.abc import Callable
from decimal import MAX_EMAX, MAX_PREC, MIN_EMIN, Context, Decimal
from functools import lru_cache
from typing import Any, Final, TypeAlias, TypedDict

import msgspec
from librt.base64 import b64encode

from uniform.grammar.errors import Code, UniformError, brief
from uniform.grammar.limits import LIMITS, MAX_DURATION_MS, MAX_NUMBER

# Fractions are Decimals, so that no digit of what a client sent is rounded away.
Number: TypeAlias = int | Decimal
Value: TypeAlias = "bool | Number | str | list[Value] | dict[str, Value] | None"
Fields: TypeAlias = dict[str, Value]

from_json: Final[Callable[[bytes | str], Any]] = msgspec.json.Decoder(float_hook=Decimal).decode
to_json: Final[Callable[[object], bytes]] = msgspec.json.Encoder(decimal_format="number").encode
UNREADABLE_JSON = (ValueError, ArithmeticError, RecursionError)

_NUMERIC = re.compile(r"[+-]?(?:\d++(?:\.\d*+)?|\.\d++)(?:[eE][+-]?\d{1,9})?", re.ASCII)
_EXACT = Context(MAX_PREC, Emin=MIN_EMIN, Emax=MAX_EMAX, traps=[])
_DASH: Final = 45
_BYTES_PER_VALUE: Final = 64
_MOST_COLUMNS: Final = 16
_BINARY_KEY = "$base64"
BOOLEAN_WORDS = {"true": True, "false": False}


@lru_cache(maxsize=256)
def decoder_of(columns: tuple[str, ...]) -> Callable[[bytes], Any]:
    """It gives at least these columns of a JSON object, and mostly builds no others."""
    # msgspec does not find a TypedDict's keys unless they are ASCII.
    if len(columns) > _MOST_COLUMNS or not "".join(columns).isascii():
        return from_json
    make: Any = TypedDict
    wanted = make("Wanted", dict.fromkeys(columns, Any), total=False)
    return msgspec.json.Decoder(wanted, float_hook=Decimal).decode


def check_decoded_size(text: bytes) -> None:
    """Decoded, JSON such as `[{},{},...]` takes over twenty times its size."""
    if len(text) * _BYTES_PER_VALUE > LIMITS.decoded_bytes:
        size = _BYTES_PER_VALUE * (len(text) - len(text.translate(None, b"{[,:")))
        if size > LIMITS.decoded_bytes:
            cause = f"this row would take about {size} bytes to read, having so many values"
            raise UniformError(Code.TOO_LARGE, f"{cause}; a quarter of --max-memory is allowed")


def to_number(value: Value) -> Number | None:
    """The number that a value is or spells, if any."""
    if isinstance(value, str):
        if len(value) < 19 and value.isascii() and value.isdigit():
            return int(value)
        # No number has two dashes so far in. A UUID does, and is the commonest key.
        if len(value) > 13 and ord(value[8]) == _DASH and ord(value[13]) == _DASH:
            return None
        return Decimal(value) if _NUMERIC.fullmatch(value) else None
    return value if isinstance(value, (int, Decimal)) else None


def number_key(number: Number) -> str:
    """The same for equal numbers. Unlike a number's, its hash cannot be made to collide."""
    return str(Decimal(number or 0).normalize(_EXACT))


def to_text(value: Value) -> str:
    return value if isinstance(value, str) else to_json(value).decode()


def is_base64(value: Value) -> bool:
    return from_base64(value) is not None


def from_base64(value: Value) -> bytes | None:
    try:
        return a2b_base64(value, strict_mode=True) if isinstance(value, str) else None
    except ValueError:
        return None


def from_bytes(data: bytes) -> Value:
    """Text if the bytes are text. JSON has no binary type, so others are wrapped."""
    try:
        return data.decode()
    except UnicodeDecodeError:
        return {_BINARY_KEY: b64encode(data).decode()}


def wrapped_bytes(value: Value) -> bytes | None:
    """The bytes that `from_bytes` wrapped, or None for any other value."""
    if not isinstance(value, dict) or len(value) != 1:
        return None
    data = from_base64(value.get(_BINARY_KEY))
    return data if data is not None and from_bytes(data) == value else None


def comparable(left: Value, right: Value) -> tuple[Any, Any] | None:
    """Two non-null values as a pair of one ordered type, or None if they have no order."""
    if isinstance(left, str):
        if isinstance(right, str):
            return left, right
        if isinstance(right, bool):
            left = BOOLEAN_WORDS.get(left, left)
    elif isinstance(left, bool) and isinstance(right, str):
        right = BOOLEAN_WORDS.get(right, right)
    first, second = to_number(left), to_number(right)
    return None if first is None or second is None else (first, second)


def equal(left: Value, right: Value) -> bool | None:
    if left is None or right is None:
        return None
    if type(left) is type(right):
        return left == right
    pair = comparable(left, right)
    return pair is not None and bool(pair[0] == pair[1])


def whole_number(value: Value, what: str, least: int = 0, most: int = 2**64 - 1) -> int:
    """Drivers send integers as doubles and as strings, so those are accepted when exact."""
    number = None if isinstance(value, bool) else to_number(value)
    if number is None or not least <= number <= most or number != int(number):
        shown = brief(to_text(value))
        is_top_relevant = most < MAX_NUMBER or (number is not None and number > most)
        bounds = f"from {least} to {most}" if is_top_relevant else f"of {least} or more"
        cause = f"{what} must be a whole number {bounds}, not {shown}"
        raise UniformError(Code.BAD_VALUE, cause, shown)
    return int(number)


def duration_ms(value: Value, what: str, least: int = 0) -> int:
    return whole_number(value, what, least, MAX_DURATION_MS)
