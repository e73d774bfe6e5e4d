"""MULTI and EXEC: the commands that are queued, and which of them can run as one step."""

from typing import Any

from uniform.actors.messages.lists import LIST_READS
from uniform.actors.messages.requests import ReadBackup
from uniform.actors.messages.results import Outcome, result_in
from uniform.actors.messages.streams import ReadRange
from uniform.actors.session.on_demand import create_key
from uniform.actors.session.session import Session
from uniform.actors.session.transactions import run_together
from uniform.grammar import statements as st
from uniform.grammar.errors import Code, UniformError
from uniform.grammar.limits import LIMITS, MAX_VALUES
from uniform.protocols.resp import codec
from uniform.protocols.resp.parser import Words
from uniform.protocols.resp.steps import Block, Call, Execute, ForEachKey, Step

_READS = (
    *LIST_READS,
    *(st.Show, st.ShowCreateTable, st.SchemaQuery, st.Explain, ReadRange, ReadBackup),
)


class Transaction:
    def __init__(self) -> None:
        self.steps: list[Step] = []
        self._size = 0
        self._words: list[Words] = []
        self.spoilt = False

    def queue(self, step: Step, words: Words) -> bytes:
        self._size += sum(map(len, words))
        if self._size > LIMITS.request_bytes or len(self.steps) >= MAX_VALUES:
            cause = f"a transaction may have {MAX_VALUES} commands and {LIMITS.request_bytes} bytes"
            step = UniformError(Code.TOO_LARGE, cause)
        if isinstance(step, UniformError):
            self.spoilt = True
            return codec.error(step)
        self.steps.append(step)
        self._words.append(words)
        return b"+QUEUED\r\n"

    def busy_tables(self, session: Session) -> set[str]:
        """Those that are in a long job, and that a command may use."""
        queues, found = session.directory.queues, set[str]()
        for table in session.context.activity.busy_tables & queues.keys():
            names = {table.encode(), (queues[table].stream_name or table).encode()}
            if not all(map(names.isdisjoint, self._words)):
                found.add(table)
        return found


def is_on_rows(session: Session, step: Step) -> bool:
    """Whether it can share a record of the journal with its neighbours, since it never waits."""
    if isinstance(step, Execute):
        return session.is_batchable(step.statement)
    return not (isinstance(step, (Block, Call)) and session.delays_selects)


def is_isolated(session: Session, step: Step) -> bool:
    """Whether it is sent to its table at the same moment as its neighbours are."""
    if isinstance(step, Execute):
        return session.is_batchable(step.statement) and not step.is_on_stream
    return isinstance(step, ForEachKey)


def gives_rows(step: Step) -> bool:
    """Whether its reply can be far larger than its request."""
    if isinstance(step, Execute):
        return isinstance(st.without_metadata(step.statement), _READS)
    # Among the functions are KEYS, SCAN and INFO.
    return step.gives_rows if isinstance(step, Call) else isinstance(step, Block) or callable(step)


async def with_lists_made(session: Session, queued: list[Step]) -> list[Step]:
    """Making one in the middle would let other clients in. A failure is the push's reply."""
    steps, refusals = queued[:], dict[str, UniformError]()
    for at, step in enumerate(queued if session.auto_creates else ()):
        if isinstance(step, Execute) and step.makes_key and not step.is_on_stream:
            name = step.statement.table
            if name not in session.directory.routes and name not in refusals:
                try:
                    session.check_even_if_missing(step.statement)
                    await create_key(session, name, False)
                except UniformError as refusal:
                    refusals[name] = refusal
            steps[at] = refusals.get(name, step)
    return steps


async def outcomes_of(
    session: Session, steps: list[Step], reply_bytes: int
) -> list[Outcome | bytes]:
    """For steps that are isolated: the outcome of each Execute, and the reply to each other."""
    requests: list[list[Any] | UniformError] = []
    for step in steps:
        try:
            if isinstance(step, Execute):
                requests.append([step.statement])
            else:
                requests.append(_for_existing_keys(session, step))
        except UniformError as refusal:
            requests.append(refusal)
    statements = [each for some in requests if isinstance(some, list) for each in some]
    outcomes = iter(await run_together(session, statements, reply_bytes))
    answers: list[Outcome | bytes] = []
    for step, some in zip(steps, requests):
        if isinstance(some, UniformError):
            answers.append(codec.error(some))
        elif isinstance(step, ForEachKey):
            answers.append(_combined(step, [next(outcomes) for _ in some]))
        else:
            answers.append(next(outcomes))
    return answers


def needs_another_try(session: Session, step: Execute[Any], outcome: Outcome) -> bool:
    """A list may have been dropped since it was made, or its name may only just have come free."""
    if not (isinstance(outcome, UniformError) and session.takes_for_empty(outcome)):
        return False
    return step.makes_key or step.statement.table in session.directory.routes


def _for_existing_keys(session: Session, step: Step) -> list[st.TableStatement]:
    """Raises UniformError unless all are allowed, whether or not their tables are there."""
    assert isinstance(step, ForEachKey)
    if session.directory.refusal:
        raise session.directory.refusal()
    for request in step.requests:
        session.check_rights(request)
    return [each for each in step.requests if each.table in session.directory.routes]


def _combined(step: ForEachKey, outcomes: list[Outcome]) -> bytes:
    kept = [o for o in outcomes if not (isinstance(o, UniformError) and o.code is Code.NO_TABLE)]
    try:
        return step.combine(list(map(result_in, kept)))
    except UniformError as refusal:
        return codec.error(refusal)
