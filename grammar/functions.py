"""Works out expressions that read no row, such as `1 + 1` and `NOW() + INTERVAL 5 MINUTE`."""

import operator
from calendar import monthrange
from collections.abc import Callable
from datetime import datetime, timedelta
from decimal import ROUND_HALF_UP, Context, Decimal
from typing import Any

from uniform.grammar import expressions as ex
from uniform.grammar.errors import Code, UniformError, brief, hint
from uniform.grammar.formats.column_types import read_moment, read_type
from uniform.grammar.formats.times import EPOCH, session_zone
from uniform.grammar.limits import LIMITS
from uniform.grammar.values import Value, comparable, equal, to_number, to_text

# SQL lets these be called without brackets.
BARE_FUNCTIONS = ("CURRENT_TIMESTAMP", "CURRENT_DATE", "CURRENT_USER", "UTC_TIMESTAMP")
_MICROSECONDS = {"MICROSECOND": 1, "SECOND": 10**6, "MINUTE": 60 * 10**6, "HOUR": 3600 * 10**6}
_MICROSECONDS |= {"DAY": 86_400 * 10**6, "WEEK": 7 * 86_400 * 10**6}
_MONTHS = {"MONTH": 1, "QUARTER": 3, "YEAR": 12}
UNITS = (*_MICROSECONDS, *_MONTHS)

_DECIMALS = Context(prec=96, Emax=308, Emin=-308, rounding=ROUND_HALF_UP)
_ARITHMETIC = {
    "+": _DECIMALS.add,
    "-": _DECIMALS.subtract,
    "*": _DECIMALS.multiply,
    "%": _DECIMALS.remainder,
}
_ORDERINGS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}


class Evaluator:
    """For one statement. A subclass adds what only a session knows."""

    def __init__(self) -> None:
        # Variables and nested calls can make much text out of a short statement.
        self._room = LIMITS.request_bytes

    def value_of(self, operand: ex.Operand) -> Value:
        match operand:
            case ex.Constant(value):
                return value
            case ex.Variable(spelling):
                return self._counted(self.variable(spelling))
            case ex.Call(name, arguments):
                return self._counted(self.call(name, list(map(self.value_of, arguments))))
            case ex.Column(name, None) if name.upper() in BARE_FUNCTIONS:
                return self.call(name, [])
            case ex.Operation(symbols, (first, *others)):
                result = self.value_of(first)
                for symbol, other in zip(symbols, others):
                    result = _checked(symbol, _operate, symbol, result, self.value_of(other))
                return result
        name = operand.name if isinstance(operand, ex.Column) else "*"
        raise UniformError(Code.SYNTAX, f"{name} needs a table: add FROM, or quote it", name)

    def variable(self, spelling: str) -> Value:
        raise UniformError(Code.UNSUPPORTED, "a variable cannot be used here", spelling)

    def call(self, name: str, arguments: list[Value]) -> Value:
        function, least, most = FUNCTIONS.get(name.upper(), (None, 0, 0))
        if function is None or not least <= len(arguments) <= (most or len(arguments)):
            advice = "" if function else hint(name, FUNCTIONS)
            cause = f"unknown function {brief(name)} with {len(arguments)} arguments{advice}"
            raise UniformError(Code.SYNTAX, cause, name)
        return _checked(name, function, *arguments)

    def _counted(self, value: Value) -> Value:
        self._room -= len(to_text(value))
        if self._room < 0:
            raise _too_much()
        return value


def _too_much() -> UniformError:
    cause = f"this statement's expressions come to over {LIMITS.request_bytes} characters"
    return UniformError(Code.TOO_LARGE, cause)


def _checked(name: str, function: Callable[..., Value], *arguments: Value) -> Value:
    try:
        return function(*arguments)
    except ZeroDivisionError:
        raise UniformError(Code.BAD_VALUE, "division by zero", name) from None
    except (ValueError, ArithmeticError, RecursionError):
        cause = f"{name} was given a value of the wrong kind, or its result is out of range"
        raise UniformError(Code.BAD_VALUE, cause, name) from None


def _operate(symbol: str, left: Value, right: Value) -> Value:
    if symbol in ("IS", "IS NOT"):
        is_same = left is None if right is None else left is not None and _is_true(left) is right
        return int(is_same == (symbol == "IS"))
    if left is None or right is None:
        return None
    if symbol in ("=", "!=", "<>"):
        return int(equal(left, right) == (symbol == "="))
    if symbol in _ORDERINGS:
        pair = comparable(left, right)
        return None if pair is None else int(_ORDERINGS[symbol](*pair))
    sign, _, unit = symbol.partition(" ")
    if unit:
        return _later(left, _decimal(right).copy_negate() if sign == "-" else _decimal(right), unit)
    first, second = _decimal(left), _decimal(right)
    if symbol in "/%" and not second:
        raise ZeroDivisionError
    if symbol == "/":
        # As in MySQL, the quotient has four more decimal places than the dividend.
        places = min(int(first.as_tuple().exponent), 0) - 4
        return _DECIMALS.quantize(_DECIMALS.divide(first, second), Decimal(1).scaleb(places))
    result = _ARITHMETIC[symbol](first, second)
    return int(result) if result.as_tuple().exponent == 0 else result


def _decimal(value: Value) -> Decimal:
    if (number := to_number(value)) is None:
        raise ValueError
    return _DECIMALS.plus(Decimal(number))


def _is_true(value: Value) -> bool:
    return bool(to_number(value))


def _later(time: Value, amount: Decimal, unit: str) -> str:
    moment = read_moment(time)
    if unit != "SECOND":
        amount = amount.to_integral_value(ROUND_HALF_UP)
    if unit in _MONTHS:
        year, month = divmod(12 * moment.year + moment.month - 1 + _MONTHS[unit] * int(amount), 12)
        day = min(moment.day, monthrange(year, month + 1)[1])
        moment = moment.replace(year, month + 1, day)
    else:
        moment += timedelta(microseconds=int(amount * _MICROSECONDS[unit]))
    is_date = len(str(time)) == 10 and unit in ("DAY", "WEEK", *_MONTHS)
    return moment.date().isoformat() if is_date else _spelt(moment)


def _spelt(moment: datetime) -> str:
    return moment.isoformat("T" if moment.tzinfo else " ")


def _convert_tz(time: Value, source: Value, target: Value) -> Value:
    """NULL for a zone that is unknown, which is how clients find out whether zones have names."""
    try:
        old, new = session_zone(to_text(source)), session_zone(to_text(target))
    except UniformError:
        return None
    moment = read_moment(time)
    moment = moment if moment.tzinfo else moment.replace(tzinfo=old)
    return _spelt(moment.astimezone(new).replace(tzinfo=None))


def _text(value: Value) -> str:
    return to_text(int(value) if isinstance(value, bool) else value)


def _joined(separator: Value, *values: Value) -> Value:
    if separator is None:
        return None
    if len(_text(separator)) * len(values) > LIMITS.request_bytes:
        raise _too_much()
    return _text(separator).join(_text(value) for value in values if value is not None)


def _json_object(*values: Value) -> Value:
    if len(values) % 2 or None in values[::2]:
        raise ValueError
    return dict(zip(map(_text, values[::2]), values[1::2]))


def _cast(value: Value, to: Value) -> Value:
    return read_type(to_text(to)).stored(value)


def _rounded(value: Value, places: Value = 0) -> Value:
    step = _DECIMALS.scaleb(Decimal(1), -int(_decimal(places)))
    result = _DECIMALS.quantize(_decimal(value), step)
    return int(result) if step >= 1 else result


def _strict(function: Callable[..., Value]) -> Callable[..., Value]:
    """It gives NULL if any argument is NULL."""
    return lambda *values: None if None in values else function(*values)


def _extreme(choose: Callable[..., Any]) -> Callable[..., Value]:
    def extreme(*values: Value) -> Any:
        return choose(values, key=str if all(isinstance(v, str) for v in values) else _decimal)

    return _strict(extreme)


def _first_known(*values: Value) -> Value:
    return next((value for value in values if value is not None), None)


def _from_unixtime(seconds: Value) -> Value:
    return _spelt(EPOCH + timedelta(microseconds=int(_decimal(seconds) * 10**6)))


# Each with the least and the most arguments that it takes. A most of 0 is no limit.
FUNCTIONS: dict[str, tuple[Callable[..., Value], int, int]] = {
    "CAST": (_cast, 2, 2),
    "COALESCE": (_first_known, 1, 0),
    "IFNULL": (_first_known, 2, 2),
    "NULLIF": (lambda value, other: None if equal(value, other) else value, 2, 2),
    "IF": (lambda test, then, otherwise: then if _is_true(test) else otherwise, 3, 3),
    "LEAST": (_extreme(min), 2, 0),
    "GREATEST": (_extreme(max), 2, 0),
    "ROUND": (_strict(_rounded), 1, 2),
    "CONCAT": (_strict(lambda *values: _joined("", *values)), 1, 0),
    "CONCAT_WS": (_joined, 2, 0),
    **dict.fromkeys(("LOWER", "LCASE"), (_strict(lambda text: _text(text).lower()), 1, 1)),
    **dict.fromkeys(("UPPER", "UCASE"), (_strict(lambda text: _text(text).upper()), 1, 1)),
    "TRIM": (_strict(lambda text: _text(text).strip(" ")), 1, 1),
    "LOCATE": (_strict(lambda part, text: _text(text).find(_text(part)) + 1), 2, 2),
    "JSON_OBJECT": (_json_object, 0, 0),
    "JSON_ARRAY": (lambda *values: list(values), 0, 0),
    "CONVERT_TZ": (_strict(_convert_tz), 3, 3),
    "FROM_UNIXTIME": (_strict(_from_unixtime), 1, 1),
}
