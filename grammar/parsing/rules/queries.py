"""Statements that take, edit and look at rows."""

from contextlib import suppress
from typing import TypeAlias

from msgspec.structs import replace

from uniform.grammar import expressions as ex
from uniform.grammar import statements as st
from uniform.grammar.errors import Code, UniformError, brief
from uniform.grammar.functions import Evaluator
from uniform.grammar.limits import MAX_RESULT_COLUMNS
from uniform.grammar.options.procs import is_bookkeeping
from uniform.grammar.parsing.rules.inserts import is_default, names
from uniform.grammar.parsing.rules.registry import rule
from uniform.grammar.predicates import compile_condition
from uniform.grammar.row_states import STATE, names_state
from uniform.grammar.values import Value, duration_ms, to_text, whole_number

Item: TypeAlias = tuple[str, ex.Operand]
# A limit and an offset.
Window: TypeAlias = tuple[int | None, int]
# How long to lease for, and how long to wait.
Timing: TypeAlias = tuple[int, int | None]

EVERYTHING: Window = (None, 0)
_FIRST_FEW: Window = (10, 0)
_MAY_BE_SET = ("u_priority", "u_run_at", "u_delay_ms", "u_error", "u_source")
_NOW = ("NOW()", "NOW(6)", "CURRENT_TIMESTAMP", "CURRENT_TIMESTAMP()", "CURRENT_TIMESTAMP(6)")
_IN_EVERY_ROW = (ex.Column("u_id"), ex.Column("u_created_at"))
_IN_EVERY_LEASE = (ex.Column("u_receipt"), ex.Column("u_attempt"))
_LEASE_COLUMNS = tuple((column.name, column) for column in _IN_EVERY_LEASE)
_ALL_COLUMNS = (("*", ex.Star()),)


@rule
def select(
    items: tuple[Item, ...],
    table: str | None,
    where: ex.Condition | None,
    window: Window | None,
    timing: Timing | None,
) -> st.Statement:
    statement = _query(items, table, where, window, timing)
    if where is not None and type(statement) is st.Select:
        refuse_states(where, "SELECT")
    return statement


def refuse_states(where: ex.Condition | None, verb: str) -> None:
    if names_state(where):
        cause = f"{verb} takes only ready rows; {STATE} is for PEEK, COUNT, UPDATE and DELETE"
        raise UniformError(Code.UNSUPPORTED, cause, STATE)


def _query(
    items: tuple[Item, ...],
    table: str | None,
    where: ex.Condition | None,
    window: Window | None,
    timing: Timing | None,
) -> st.Statement:
    limit, offset = window or EVERYTHING
    if table is None or table == "DUAL":
        if timing or (where and (table is None or not _is_constant(where))):
            raise UniformError(Code.SYNTAX, "WHERE, LEASE and WAIT need a FROM before them")
        is_ruled_out = where is not None and not compile_condition(where, 0)({})
        return st.Evaluate(_distinct(items), empty=limit == 0 or offset > 0 or is_ruled_out)
    pause, (lease_ms, wait_ms) = sleep_ms(where), timing or (0, None)
    if items == _ALL_COLUMNS:
        return st.Select(table, where, limit, offset, pause, (), False, lease_ms, wait_ms)
    match items:
        case [(label, ex.Call(name, (ex.Star() | ex.Constant(1),)))] if name.upper() == "COUNT":
            if timing:
                raise UniformError(Code.UNSUPPORTED, "a count takes no LEASE or WAIT", name)
            return st.Count(table, where, limit, offset, pause, label)
    named = tuple(_projected(*item)[1] for item in _distinct(items))
    in_every_row = _IN_EVERY_ROW + (_IN_EVERY_LEASE if lease_ms else ())
    needs_one_of = () if any(column in in_every_row for column in named) else named
    if lease_ms:
        items += tuple(item for item in _LEASE_COLUMNS if item not in items)
    columns = tuple(_projected(*item) for item in _distinct(items))
    return st.Select(
        table,
        where,
        limit,
        offset,
        pause,
        columns,
        False,
        lease_ms,
        wait_ms,
        needs_one_of=needs_one_of,
    )


@rule
def peek(
    items: tuple[Item, ...],
    table: str,
    where: ex.Condition | None,
    window: Window | None,
    timing: Timing | None,
) -> st.Statement:
    if timing and timing[0]:
        raise UniformError(Code.UNSUPPORTED, "PEEK takes no rows, so it cannot lease any", "LEASE")
    if timing and timing[1] and names_state(where):
        raise UniformError(Code.UNSUPPORTED, f"a PEEK that names {STATE} cannot WAIT", "WAIT")
    statement = _query(items, table, where, window, timing)
    return replace(statement, peek=True) if isinstance(statement, st.Select) else statement


@rule
def peek_at(table: str, where: ex.Condition | None, window: Window | None) -> st.Select:
    return st.Select(table, where, *(window or _FIRST_FEW), sleep_ms(where), peek=True)


@rule
def change(column: ex.Column, symbol: str, value: ex.Operand) -> Item:
    name = column.name
    is_now = isinstance(value, (ex.Call, ex.Column)) and _label(value).upper() in _NOW
    if not is_now:
        with suppress(UniformError):
            value = ex.Constant(Evaluator().value_of(value))
    if symbol != "=" or not (is_now or is_default(value) or isinstance(value, ex.Constant)):
        raise UniformError(Code.UNSUPPORTED, f"write {name} = a value, or {name} = NOW()", name)
    if is_bookkeeping(name) and name not in _MAY_BE_SET:
        raise UniformError(Code.BAD_VALUE, f"{name} is Uniform's own, and cannot be set", name)
    if name == "u_body" and (value == ex.Constant(None) or is_default(value)):
        raise UniformError(Code.BAD_VALUE, "u_body must be valid base64", name)
    return name, value


@rule
def update(
    table: str, items: tuple[Item, ...], where: ex.Condition | None, window: Window | None
) -> st.Update:
    names(*(name for name, _ in items))
    to_default = tuple(name for name, each in items if is_default(each))
    items = tuple((name, ex.Constant(None) if name in to_default else each) for name, each in items)
    changes = tuple((name, each.value) for name, each in items if isinstance(each, ex.Constant))
    to_now = tuple(name for name, each in items if not isinstance(each, ex.Constant))
    limit, offset = window or EVERYTHING
    return st.Update(table, where, limit, offset, sleep_ms(where), changes, to_now, to_default)


@rule
def lease_and_wait(lease: Value, *wait: Value) -> Timing:
    return duration_ms(lease, "LEASE", least=1), duration_ms(wait[0], "WAIT") if wait else None


@rule
def wait_and_lease(wait: Value, *lease: Value) -> Timing:
    return lease_and_wait(lease[0], wait) if lease else (0, duration_ms(wait, "WAIT"))


@rule
def delete(table: str, where: ex.Condition | None, window: Window | None) -> st.Delete:
    return st.Delete(table, where, *(window or EVERYTHING), sleep_ms(where))


@rule
def pop(table: str, *count: Value) -> st.Select:
    return st.Select(table, limit=whole_number(count[0], "the count") if count else 1)


@rule
def length(table: str) -> st.Count:
    return st.Count(table)


@rule
def truncate(table: str) -> st.Truncate:
    return st.Truncate(table)


@rule
def explain(query: st.Statement) -> st.Explain:
    if not isinstance(query, (st.Query, st.Insert)):
        raise UniformError(Code.SYNTAX, "EXPLAIN needs a statement that reads or writes a table")
    return st.Explain(query.table, query)


@rule
def describe(table: str) -> st.Describe:
    return st.Describe(table)


@rule
def aliased(table: str, _alias: str) -> str:
    return table


@rule
def limit(count: Value, offset: Value = 0) -> Window:
    return whole_number(count, "LIMIT"), whole_number(offset, "LIMIT's offset")


@rule
def limit_after_offset(offset: Value, count: Value) -> Window:
    return limit(count, offset)


@rule
def item(operand: ex.Operand, alias: Value) -> Item:
    return _label(operand) if alias is None else to_text(alias), operand


def _is_constant(where: ex.Condition) -> bool:
    """As in the WHERE 1 = 0 by which a driver gets an empty result."""
    return all(
        isinstance(test, ex.Compare) and type(test.left) is type(test.right) is ex.Constant
        for test in ex.leaves(where)
    )


def _label(operand: ex.Operand) -> str:
    match operand:
        case ex.Column(name, None) | ex.Variable(name):
            return name
        case ex.Column(name, tuple(steps)):
            path = "".join(f"[{step}]" if isinstance(step, int) else f".{step}" for step in steps)
            return f"{name}->>'${path}'"
        case ex.Call(name, arguments):
            return f"{name}({', '.join(map(_label, arguments))})"
        case ex.Constant(value):
            return brief(to_text(value))
        case ex.Operation(symbols, (first, *others)):
            rest = (f" {symbol} {_label(other)}" for symbol, other in zip(symbols, others))
            return _label(first) + "".join(rest)
    return "*"


def _distinct(items: tuple[Item, ...]) -> tuple[Item, ...]:
    if len(items) > MAX_RESULT_COLUMNS:
        raise UniformError(Code.TOO_LARGE, f"at most {MAX_RESULT_COLUMNS} columns can be selected")
    seen: dict[str, ex.Operand] = {}
    for label, operand in items:
        if seen.setdefault(label, operand) != operand:
            raise UniformError(Code.BAD_VALUE, f"two columns are both called {label}", label)
    return items


def _projected(label: str, operand: ex.Operand) -> tuple[str, ex.Column]:
    """Anything but a column would consume rows and return something else in their place."""
    if not isinstance(operand, ex.Column):
        cause = f"{label} cannot be selected here: ask for *, for columns, or for COUNT(*) alone"
        raise UniformError(Code.UNSUPPORTED, cause, label.partition("(")[0])
    return label, operand


def sleep_ms(where: ex.Condition | None) -> int:
    if where is None or isinstance(where, ex.Compare):
        return 0
    return sum(test.ms for test in ex.leaves(where) if isinstance(test, ex.Sleep))
