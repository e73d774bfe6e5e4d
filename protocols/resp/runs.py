"""A run of like requests as one step: pushes to a table, pops from it, ACKs or XADDs."""

from typing import Final

from uniform.actors.messages.adds import Adds
from uniform.actors.messages.runs import Acks, Pops, Pushes, Run
from uniform.actors.messages.streams import AddEntry
from uniform.grammar.errors import UniformError
from uniform.grammar.formats.receipts import checked_receipt
from uniform.grammar.formats.table_names import DottedName
from uniform.grammar.parsing.plans import PlanCache
from uniform.grammar.statements import Select
from uniform.protocols.resp import steps
from uniform.protocols.resp.arguments import text_of
from uniform.protocols.resp.commands import translate
from uniform.protocols.resp.parser import Requests, Words
from uniform.protocols.resp.steps import Execute

# A connection keeps what it has made of a request up to this size, in case that comes again.
LONGEST_REMEMBERED: Final = 512

_PUSH: Final = (b"RPUSH", b"LPUSH")
_POP: Final = (b"RPOP", b"LPOP")


class _Meaning:
    """What the words before the last one say."""

    def __init__(self, words: Words) -> None:
        name = words[0][:16].upper() if words else b""
        self.is_push = len(words) == 2 and name in _PUSH
        self.is_ack = len(words) == 2 and name == b"ACK"
        self.is_add = name == b"XADD"
        self.is_pop = len(words) == 1 and name in _POP
        self.table = text_of(words[1]) if self.is_push or self.is_ack else ""
        # The last words of the latest run of pops, and its step.
        self.lasts: list[bytes] = []
        self.step: Execute[Run] | None = None
        self.is_tried = False


def step_for_run(requests: Requests, plans: PlanCache) -> Execute[Run] | None:
    """None if each request needs a step of its own."""
    head, lasts = requests.head, requests.lasts
    meaning = head.meaning
    if not isinstance(meaning, _Meaning):
        meaning = head.meaning = _Meaning(head.words)
    if meaning.is_push:
        return Execute(Pushes(meaning.table, lasts), steps.new_lengths, None, True)
    if meaning.is_ack:
        return _acks(meaning.table, lasts)
    if meaning.is_add:
        return _adds(head.words, lasts, plans) if len(lasts) > 1 else None
    if not meaning.is_pop and (head.words or len(lasts[0]) > LONGEST_REMEMBERED):
        return _pops(head.words, lasts, plans) if len(lasts) > 1 else None
    if lasts != meaning.lasts:
        meaning.lasts, meaning.step, meaning.is_tried = lasts, None, False
        # A lone statement is mostly no pop, so it is looked at only if it comes again.
        if len(lasts) == 1 and not meaning.is_pop:
            return None
    if not meaning.is_tried:
        meaning.step, meaning.is_tried = _pops(head.words, lasts, plans), True
    return meaning.step


def _acks(table: str, receipts: list[bytes]) -> Execute[Run] | None:
    try:
        return Execute(Acks(table, [checked_receipt(each) for each in receipts]), steps.affected)
    except UniformError:
        return None


def _adds(words: Words, lasts: list[bytes], plans: PlanCache) -> Execute[Run] | None:
    step = translate([*words, lasts[0]], plans)
    if not (isinstance(step, Execute) and type(step.statement) is AddEntry):
        return None
    return Execute(Adds(step.statement, lasts), step.shape, step.if_missing, step.makes_key, True)


def _pops(words: Words, lasts: list[bytes], plans: PlanCache) -> Execute[Run] | None:
    if lasts.count(lasts[0]) < len(lasts):
        return None
    step = translate([*words, lasts[0]], plans)
    if not (isinstance(step, Execute) and type(step.statement) is Select):
        return None
    select, is_command = step.statement, step.shape is steps.one_value
    if select.limit != 1 or select.sleep_ms or select.wait_ms or type(select.table) is DottedName:
        return None
    if not (is_command or step.shape is steps.any_result):
        return None
    shape = steps.one_value if is_command else steps.one_row
    return Execute(Pops(select, len(lasts)), shape, step.if_missing)
