"""Expressions that read no row: in VALUES, in SET, and in a SELECT without a table."""

from typing import Any

from uniform.grammar import expressions as ex
from uniform.grammar.errors import Code, UniformError, brief, hint
from uniform.grammar.functions import UNITS
from uniform.grammar.parsing.rules.registry import rule
from uniform.grammar.values import Value

_INTERVAL = "INTERVAL"
_SHIFTS = {"DATE_ADD": "+", "ADDDATE": "+", "DATE_SUB": "-", "SUBDATE": "-"}
_CASTS = {"signed": "bigint", "unsigned": "bigint unsigned", "char": "longtext"}
_TYPED = {"DATE": "date", "TIME": "time(6)", "TIMESTAMP": "datetime(6)"}
_CHARACTER_SETS = ("N", "_UTF8", "_UTF8MB3", "_UTF8MB4")


@rule
def call(name: str, *arguments: ex.Operand) -> ex.Operand:
    if name.upper() in _SHIFTS and len(arguments) == 2 and _is_interval(arguments[1]):
        return operation(arguments[0], _SHIFTS[name.upper()], arguments[1])
    return ex.Call(name, arguments)


@rule
def operation(first: ex.Operand, *rest: Any) -> ex.Operation:
    symbols, operands = list(rest[::2]), list(rest[1::2])
    for at, operand in enumerate(operands):
        if _is_interval(operand) and symbols[at] in "+-":
            operands[at], unit = operand.arguments
            symbols[at] += f" {unit.value}"
    return ex.Operation(tuple(symbols), (first, *operands))


@rule
def negative(operand: ex.Operand) -> ex.Operation:
    return operation(ex.Constant(0), "-", operand)


@rule
def is_value(operand: ex.Operand, no: str | None, value: Value) -> ex.Operation:
    if value is not None and not isinstance(value, bool):
        raise UniformError(Code.SYNTAX, "IS takes NULL, TRUE or FALSE; use = for a value", "IS")
    return operation(operand, "IS NOT" if no else "IS", ex.Constant(value))


@rule
def interval(word: str, amount: ex.Constant, unit: str) -> ex.Call:
    if word.upper() != _INTERVAL:
        raise UniformError(Code.SYNTAX, f"unexpected value after {brief(word)}", word)
    if unit.upper() not in UNITS:
        advice = hint(unit, UNITS) or f"; use one of {', '.join(UNITS)}"
        raise UniformError(Code.SYNTAX, f"unknown unit {brief(unit)}{advice}", unit)
    return ex.Call(_INTERVAL, (amount, ex.Constant(unit.upper())))


@rule
def introduced(word: str, value: ex.Constant) -> ex.Operand:
    """As in DATE '2024-01-31', or _utf8mb4'text'."""
    if word.upper() in _TYPED:
        return ex.Call("CAST", (value, ex.Constant(_TYPED[word.upper()])))
    if word.upper() not in _CHARACTER_SETS or not isinstance(value.value, str):
        raise UniformError(Code.SYNTAX, f"unexpected value after {brief(word)}", word)
    return value


@rule
def escaped(word: str, operand: ex.Operand) -> ex.Operand:
    """JDBC's {ts '2024-01-31 09:00:00'} and {fn now()}, which MySQL takes for what they hold."""
    if word.lower() not in ("d", "t", "ts", "fn"):
        raise UniformError(Code.SYNTAX, "a value cannot start with {; put JSON in quotes", "{")
    return operand


@rule
def cast(word: str, operand: ex.Operand, to: str, *_integer: str) -> ex.Call:
    if word.upper() != "CAST":
        raise UniformError(Code.SYNTAX, f"only CAST takes AS, and not {brief(word)}", word)
    return ex.Call(word, (operand, ex.Constant(_CASTS.get(to, to))))


def _is_interval(operand: ex.Operand) -> bool:
    match operand:
        case ex.Call(name, (_, ex.Constant(unit))):
            return name == _INTERVAL and unit in UNITS
    return False
