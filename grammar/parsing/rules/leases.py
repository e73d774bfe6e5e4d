"""Leases and dead letters."""

from uniform.grammar import expressions as ex
from uniform.grammar import statements as st
from uniform.grammar.errors import Code, UniformError
from uniform.grammar.formats.receipts import checked_receipt
from uniform.grammar.parsing.rules.queries import EVERYTHING, Window, refuse_states, sleep_ms
from uniform.grammar.parsing.rules.registry import rule
from uniform.grammar.values import Value, duration_ms, to_text


@rule
def receipts(*values: Value) -> list[bytes]:
    return [checked_receipt(to_text(value).encode()) for value in values]


@rule
def ack(table: str, receipts: list[bytes]) -> st.Ack:
    return st.Ack(table, receipts)


@rule
def delay(ms: Value) -> int:
    return duration_ms(ms, "DELAY")


@rule
def cause(text: Value) -> str:
    return "" if text is None else to_text(text)


@rule
def nack(table: str, receipts: list[bytes], delay_ms: int | None, error: str | None) -> st.Nack:
    return st.Nack(table, receipts, delay_ms, error=error or "")


@rule
def nack_with_delay_last(table: str, receipts: list[bytes], error: str, delay_ms: int) -> st.Nack:
    return nack(table, receipts, delay_ms, error)


@rule
def nack_untried(table: str, receipts: list[bytes]) -> st.Nack:
    return st.Nack(table, receipts, is_untried=True)


@rule
def extend(table: str, receipts: list[bytes], ms: Value) -> st.Extend:
    return st.Extend(table, receipts, duration_ms(ms, "EXTEND's time"))


@rule
def redrive(
    table: str, to: str | None, where: ex.Condition | None, window: Window | None
) -> st.Redrive:
    if to == table:
        raise UniformError(Code.BAD_VALUE, "REDRIVE moves rows to another table", "TO")
    refuse_states(where, "REDRIVE")
    return st.Redrive(table, where, *(window or EVERYTHING), sleep_ms(where), to)
