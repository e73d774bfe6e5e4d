"""Stores rows and removes leased ones together, or not at all: for COMMIT and INSERT IGNORE.

The session does what a chain does for a row and its copies, with the tables' chains behind it.
"""

from functools import partial

from msgspec.structs import replace
from thespian.actors import ActorAddress

from uniform.actors.chain.job import Job, Push, Setup
from uniform.actors.chain.proc import Proc
from uniform.actors.chain.together import together
from uniform.actors.messages import requests as msg
from uniform.actors.messages.envelopes import Batch
from uniform.actors.messages.results import Stored, Written
from uniform.actors.session.open_transaction import Removal, Write
from uniform.actors.session.state import SessionState
from uniform.grammar.errors import Code, UniformError, hung_up, internal_error
from uniform.grammar.formats.buffers import table_in
from uniform.grammar.limits import MAX_COPIES

_Finishes = list[tuple[ActorAddress, msg.Finish]]


class _Services:
    def __init__(self, session: SessionState) -> None:
        context = session.context
        self.calls, self.clock, self.uuids = session.mailbox.calls, context.clock, context.uuids
        self.journal, self.busy_tables = context.journal, context.activity.busy_tables

    def report(self, proc: Proc, refusal: UniformError, rows: int) -> None:
        """Each chain reports on its own procs."""


async def commit(session: SessionState) -> None:
    """If it raises UniformError, the transaction has been rolled back."""
    has_popped = session.transaction is not None and session.transaction.has_popped
    steps = session.end_transaction()
    writes = [step for step in steps if isinstance(step, Write)]
    removals = [step for step in steps if isinstance(step, Removal)]
    try:
        # Of a pipeline whose client has gone, the pops were refused or their rows never read.
        if has_popped and session.is_abandoned:
            raise hung_up()
        if writes or removals:
            await apply_together(session, writes, removals)
    except UniformError as refusal:
        session.undo(steps)
        raise UniformError(refusal.code, f"rolled back: {refusal.cause}") from None


async def apply_together(
    session: SessionState, writes: list[Write], removals: list[Removal]
) -> int:
    """Says how many rows were accepted."""
    session.depend_on_definitions()
    finishes: _Finishes = []
    try:
        await _reserve(session, removals, finishes)
        routes = {write.table: session.directory.route(write.table) for write in writes}
        job = Job(
            _Services(session), Setup("", [], routes), session.limits, session.request_context()
        )
        job.task = session.mailbox.task
        job.setup.to_lock = {table: route.table for table, route in routes.items()}
        job.setup.to_lock |= {table_in(finish.table): address for address, finish in finishes}
        [outcome] = await together(job, [[]], partial(_stage, job, writes), finishes)
        if not isinstance(outcome, Stored):
            raise outcome if isinstance(outcome, UniformError) else internal_error()
    except UniformError:
        for address, finish in finishes:
            await session.mailbox.apply(address, Batch([replace(finish, fates=[])]))
        raise
    if job.pause_ms:
        await session.mailbox.pause(job.pause_ms)
    return outcome.count


async def _reserve(session: SessionState, removals: list[Removal], finishes: _Finishes) -> None:
    """So that no lease lapses during the commit. Adds to `finishes` even if it then raises."""
    fates = {receipt: each.fate for each in removals for receipt in each.receipts}
    sources: dict[str, tuple[ActorAddress, dict[bytes, None]]] = {}
    for each in removals:
        for table, route in session.directory.read_from(each.table).items():
            sources.setdefault(table, (route.table, {}))[1].update(dict.fromkeys(each.receipts))
    for table, (address, named) in sources.items():
        receipts, key = [each for each in named if each in fates], (session.mailbox.number, table)
        reserved = await session.ask(address, msg.Reserve(table, receipts, key))
        if found := [fates.pop(receipts[at]) for at in reserved.positions]:
            finishes.append((address, msg.Finish(table, key, found)))
    if msg.Fate.POPPED in fates.values():
        cause = "a row that it popped was deleted, or held for longer than TransactionTimeoutMs"
        raise UniformError(Code.BAD_VALUE, cause)
    if fates:
        raise UniformError(Code.BAD_VALUE, "a lease that it acknowledged has ended")


async def _stage(job: Job, writes: list[Write], _: list[Push]) -> list[Written]:
    count, staged = 0, list[tuple[str, int]]()
    for write in writes:
        job.request_context = replace(job.request_context, metadata=write.metadata)
        pushes = [[row] for row in write.rows] if write.skips_duplicates else [write.rows]
        for outcome in await job.write_to(write.table, pushes, MAX_COPIES, ()):
            if isinstance(outcome, Stored):
                if write.is_a_move and any(m and m.is_duplicate for m in outcome.marks or ()):
                    cause = f"'{outcome.table}' would drop the row as a duplicate, so it stays"
                    return [UniformError(Code.DUPLICATE_KEY, cause)]
                count += outcome.count
                staged += outcome.staged or ()
                continue
            refusal = outcome if isinstance(outcome, UniformError) else outcome.refusal
            if not (write.skips_duplicates and refusal.code is Code.DUPLICATE_KEY):
                return [refusal]
    return [Stored(count, 0, staged=staged)]
