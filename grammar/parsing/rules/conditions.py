"""WHERE clauses and their operands."""

import re

from uniform.grammar import expressions as ex
from uniform.grammar.errors import Code, UniformError, brief, hint
from uniform.grammar.formats.like import like_matcher
from uniform.grammar.formats.times import COMPARED_AS_TIMES, parse_timestamp
from uniform.grammar.functions import FUNCTIONS, Evaluator
from uniform.grammar.limits import MAX_PATTERN_CHARS
from uniform.grammar.parsing.rules.registry import rule
from uniform.grammar.parsing.rules.words import text_of
from uniform.grammar.row_states import check_states
from uniform.grammar.values import Value, duration_ms, to_number, to_text, whole_number

_PATH_STEP = re.compile(r'\.([\w$-]+)|\."([^"\\]*)"|\[([0-9]{1,9})\]')
_PATH = re.compile(rf"\$(?:{_PATH_STEP.pattern})*")
_CLOCKS = ("CURRENT_TIMESTAMP", "UTC_TIMESTAMP", "CURRENT_DATE")
_FUNCTIONS = {
    "RAND": "RAND(start, end)",
    "SLEEP": "SLEEP(ms) > 0",
    "RECORD_AGE_ABS": "RECORD_AGE_ABS()",
    "RECORD_AGE_REL_MS": "RECORD_AGE_REL_MS()",
}


@rule
def column(*parts: str) -> ex.Column:
    return ex.Column(parts[-1])


@rule
def qualifier(table: str) -> str:
    return table


@rule
def star(*_qualifier: str) -> ex.Star:
    return ex.Star()


@rule
def variable(spelling: str) -> ex.Variable:
    return ex.Variable(spelling)


@rule
def path(base: ex.Column, spelling: Value) -> ex.Column:
    text = text_of(spelling, "a JSON path")
    if len(text) > MAX_PATTERN_CHARS or not _PATH.fullmatch(text):
        cause = f"{brief(text)} is not a JSON path such as '$.items[0].name'"
        raise UniformError(Code.BAD_VALUE, cause, text)
    steps = _PATH_STEP.findall(text)
    return ex.Column(
        base.name, tuple(int(at) if at else key or quoted for key, quoted, at in steps)
    )


@rule
def any_of(*terms: ex.Condition) -> ex.Condition:
    return ex.Or(terms)


@rule
def all_of(*terms: ex.Condition) -> ex.Condition:
    return ex.And(terms)


@rule
def negated(*children: ex.Condition) -> ex.Condition:
    *nots, term = children
    return _unless(len(nots) % 2, term)


@rule
def compare(left: ex.Operand, symbol: str, right: ex.Operand) -> ex.Condition:
    symbol = "!=" if symbol == "<>" else symbol
    if isinstance(left, ex.Call) and left.name.upper() == "SLEEP" and symbol == ">":
        _resolve(right)
        return truth(left)
    left, right = _resolve(left), _resolve(right)
    if isinstance(left, ex.Constant):
        left, symbol, right = right, ex.MIRRORED[symbol], left
    if _is_time(left) or _is_time(right):
        return ex.Compare(symbol, _as_time(left), _as_time(right))
    if isinstance(right, ex.Constant):
        check_states(left, right.value)
    return ex.Compare(symbol, left, _against(left, right))


@rule
def between(left: ex.Operand, no: str | None, low: ex.Operand, high: ex.Operand) -> ex.Condition:
    left, low, high = map(_resolve, (left, low, high))
    if any(map(_is_time, (left, low, high))):
        return _unless(no, ex.And((compare(left, ">=", low), compare(left, "<=", high))))
    return _unless(no, ex.Between(left, _against(left, low), _against(left, high)))


@rule
def member(left: ex.Operand, no: str | None, *values: Value) -> ex.Condition:
    left = _resolve(left)
    check_states(left, *values)
    if _is_time(left):
        return _unless(no, ex.In(_as_time(left), tuple(map(_checked_time, values))))
    return _unless(no, ex.In(left, tuple(_value_against(left, value) for value in values)))


@rule
def like(left: ex.Operand, no: str | None, pattern: ex.Operand, escape: Value) -> ex.Condition:
    pattern = _resolve(pattern)
    if not isinstance(pattern, ex.Constant):
        raise UniformError(Code.UNSUPPORTED, "LIKE takes a pattern in quotes", "LIKE")
    mark = "\\" if escape is None else text_of(escape, "ESCAPE")
    if len(mark) > 1:
        raise UniformError(Code.BAD_VALUE, "ESCAPE takes one character", mark)
    text = None if pattern.value is None else to_text(pattern.value)
    like_matcher(text or "", mark)
    return _unless(no, ex.Like(_resolve(left), text, mark))


@rule
def identical(left: ex.Operand, no: str | None, value: Value) -> ex.Condition:
    if value is not None and not isinstance(value, bool):
        raise UniformError(Code.SYNTAX, "IS takes NULL, TRUE or FALSE; use = for a value", "IS")
    return _unless(no, ex.Is(_resolve(left), value))


@rule
def truth(operand: ex.Operand) -> ex.Condition:
    match operand:
        case ex.Call(name, (ex.Constant(ms),)) if name.upper() == "SLEEP":
            return ex.Sleep(duration_ms(ms, "SLEEP"))
        case ex.Constant(value) if not isinstance(value, str):
            return ex.Compare("!=", operand, ex.Constant(0))
    cause = "this condition compares nothing; write one such as status = 'new'"
    raise UniformError(Code.SYNTAX, cause, getattr(_resolve(operand), "name", "WHERE"))


def _unless(negate: object, condition: ex.Condition) -> ex.Condition:
    return ex.Not(condition) if negate else condition


def _resolve(operand: ex.Operand) -> ex.Operand:
    if isinstance(operand, ex.Variable):
        cause = "a variable cannot be used in WHERE"
        raise UniformError(Code.UNSUPPORTED, cause, operand.spelling)
    if _is_the_clock(operand):
        cause = "WHERE cannot read the clock: give the time as a value, or delay rows by u_run_at"
        raise UniformError(Code.UNSUPPORTED, cause, getattr(operand, "name", "WHERE"))
    if not isinstance(operand, (ex.Call, ex.Operation)):
        return operand
    if isinstance(operand, ex.Operation) or operand.name.upper() in FUNCTIONS:
        try:
            return ex.Constant(Evaluator().value_of(operand))
        except UniformError as refusal:
            cause = f"in WHERE, a function is of values alone: {refusal.cause}"
            raise UniformError(refusal.code, cause, refusal.about) from None
    name = operand.name.upper()
    values = [each.value for each in operand.arguments if isinstance(each, ex.Constant)]
    match name, values if len(values) == len(operand.arguments) else None:
        case "RAND", [low, high]:
            start = whole_number(low, "RAND's start", -(10**18), 10**18)
            return ex.Rand(start, whole_number(high, "RAND's end", start, 10**18))
        case "RECORD_AGE_ABS", []:
            return ex.Column("u_created_at")
        case "RECORD_AGE_REL_MS", []:
            return ex.AgeMs()
    if name in _FUNCTIONS:
        raise UniformError(Code.SYNTAX, f"write this as {_FUNCTIONS[name]}", operand.name)
    cause = f"unknown function {brief(operand.name)}{hint(name, [*_FUNCTIONS, *FUNCTIONS])}"
    raise UniformError(Code.SYNTAX, cause, operand.name)


def _is_the_clock(operand: ex.Operand) -> bool:
    """Without brackets it would pass for a column that no row has. Rows may have a current_date."""
    if isinstance(operand, ex.Call):
        return operand.name.upper() in (*_CLOCKS, "NOW", "CURDATE")
    return isinstance(operand, ex.Column) and operand.name in (*_CLOCKS, "current_timestamp")


def _is_time(operand: ex.Operand) -> bool:
    return (
        isinstance(operand, ex.Column)
        and operand.path is None
        and operand.name in COMPARED_AS_TIMES
    )


def _as_time(operand: ex.Operand) -> ex.Operand:
    if isinstance(operand, ex.Column):
        return ex.TimeIn(operand)
    if isinstance(operand, ex.Constant):
        return ex.Constant(_checked_time(operand.value))
    raise UniformError(Code.BAD_VALUE, "a time cannot be compared with a number")


def _checked_time(value: Value) -> Value:
    """It stays as it was typed, since its zone may be that of whichever session runs the plan."""
    if value is not None:
        parse_timestamp(value, "what a time is compared with")
    return value


def _against(left: ex.Operand, right: ex.Operand) -> ex.Operand:
    if isinstance(left, ex.Column) and isinstance(right, (ex.Column, ex.Constant)):
        return right
    if isinstance(right, ex.Constant):
        return ex.Constant(_value_against(left, right.value))
    if any(isinstance(side, ex.AgeMs) for side in (left, right)):
        raise UniformError(Code.UNSUPPORTED, "a row's age can only be compared with a value")
    return right


def _value_against(left: ex.Operand, value: Value) -> Value:
    """Functions give numbers, so what they are compared with must become one."""
    if isinstance(left, (ex.AgeMs, ex.Rand)) and to_number(value) is None:
        shown = brief(to_text(value))
        raise UniformError(Code.BAD_VALUE, f"expected a number, not {shown}", shown)
    return value
