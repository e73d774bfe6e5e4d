"""ACK, NACK and EXTEND as commands, whose receipts need no quotes."""

from uniform.grammar import statements as st
from uniform.grammar.formats.receipts import checked_receipt
from uniform.grammar.values import duration_ms
from uniform.protocols.resp import steps
from uniform.protocols.resp.arguments import text_of
from uniform.protocols.resp.parser import Words
from uniform.protocols.resp.steps import Execute, Step


def _milliseconds(word: bytes, what: str) -> int:
    return duration_ms(word.decode(errors="replace"), what)


def ack(words: Words) -> Step:
    return Execute(st.Ack(text_of(words[1]), list(map(checked_receipt, words[2:]))), steps.affected)


def nack(words: Words) -> Step:
    receipts, delay, error = words[2:], None, ""
    if (
        len(receipts) > 1
        and receipts[-1].upper() == b"UNTRIED"
        and receipts[-2].upper() != b"ERROR"
    ):
        checked = list(map(checked_receipt, receipts[:-1]))
        return Execute(st.Nack(text_of(words[1]), checked, is_untried=True), steps.affected)
    while len(receipts) > 2:
        option = receipts[-2].upper()
        if option == b"DELAY" and delay is None:
            delay = _milliseconds(receipts[-1], "DELAY")
        elif option == b"ERROR" and not error:
            error = receipts[-1].decode(errors="replace")
        else:
            break
        del receipts[-2:]
    checked = list(map(checked_receipt, receipts))
    return Execute(st.Nack(text_of(words[1]), checked, delay, error=error), steps.affected)


def extend(words: Words) -> Step:
    receipts, ms = (
        list(map(checked_receipt, words[2:-1])),
        _milliseconds(words[-1], "EXTEND's time"),
    )
    return Execute(st.Extend(text_of(words[1]), receipts, ms), steps.affected)
