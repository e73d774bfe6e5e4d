"""Runs statements whose changes the journal commits together or not at all, for Redis's EXEC and
a CRON worker's tick. SQL's BEGIN and COMMIT are in `deferring.py` and `commit.py`."""

from collections.abc import Callable
from functools import partial
from itertools import groupby

from uniform.actors.messages.envelopes import Batch, Outcomes
from uniform.actors.messages.lists import LIST_READS, DeleteKey, RemoveValue
from uniform.actors.messages.results import Positions, Rows
from uniform.actors.messages.runs import Batchable
from uniform.actors.session.one_record import in_one_record, wait_until_free
from uniform.actors.session.session import Session
from uniform.grammar.statements import Count, Range, TableStatement


async def run_together(
    session: Session,
    given: list[TableStatement],
    reply_bytes: int = 0,
    then: Callable[[Outcomes], None] | None = None,
) -> Outcomes:
    """Batchable statements that are not runs, with an outcome for each. No other client's
    statement comes between neighbours whose tables have no procs. `reply_bytes` is the size of
    the transaction's replies so far. What `then` journals is committed along with them."""
    session.depend_on_definitions()
    statements: list[Batchable] = [session.bind(statement) for statement in given]
    tables = {statement.table for statement in statements}
    # What one table changes for one batch is in one record anyway.
    if then is None and len(tables) == 1 and session.is_plain(statements[0].table):
        await wait_until_free(session, tables)
        return await _run_plain(session, statements, reply_bytes)

    async def work() -> Outcomes:
        outcomes: Outcomes = []
        size = reply_bytes
        for is_direct, neighbours in groupby(statements, partial(_is_direct, session)):
            if is_direct:
                outcomes += (more := await _run_plain(session, list(neighbours), size))
                size += _size_of(more)
                continue
            for statement in neighbours:
                outcomes += (more := await _run_routed(session, statement, size))
                size += _size_of(more)
        if then:
            then(outcomes)
        return outcomes

    return await in_one_record(session, tables, work)


def _is_direct(session: Session, statement: Batchable) -> bool:
    """No push may come between an LRANGE and a DEL, even where pushes pass through procs."""
    route = session.directory.routes.get(statement.table)
    if route is None or route.has_read_procs or route.is_stream:
        return False
    is_plain = session.is_plain(statement.table)
    return is_plain or isinstance(statement, (Range, Count, RemoveValue, DeleteKey))


def _size_of(outcomes: Outcomes) -> int:
    in_rows = sum([sum(map(len, each.rows)) for each in outcomes if type(each) is Rows])
    return in_rows + sum([each.size for each in outcomes if type(each) is Positions])


async def _run_routed(session: Session, statement: Batchable, reply_bytes: int) -> Outcomes:
    gives_rows = isinstance(statement, LIST_READS)
    if gives_rows and (no_room := session.context.quota.refusal_of_more(reply_bytes)):
        return [no_room]
    return await session.run_batch([statement])


async def _run_plain(session: Session, statements: list[Batchable], reply_bytes: int) -> Outcomes:
    refusals = [session.cut_to_allowed([each]) for each in statements]
    allowed = [each for each, refusal in zip(statements, refusals) if not refusal]
    outcomes = iter(
        await session.watch(allowed, _apply(session, allowed, reply_bytes)) if allowed else []
    )
    return [refusal or next(outcomes) for refusal in refusals]


async def _apply(session: Session, statements: list[Batchable], reply_bytes: int) -> Outcomes:
    batches: dict[str, Batch] = {}
    for statement in statements:
        if statement.table not in batches:
            batches[statement.table] = Batch([], session.limits, whole=True)
        batches[statement.table].statements.append(statement)
    for batch in batches.values():
        batch.is_urgent, batch.reply_bytes = len(batches) > 1, reply_bytes
    routes = session.directory.routes
    answers = await session.mailbox.apply_at_once(
        [(routes[table].table, batch) for table, batch in batches.items()]
    )
    outcomes = {table: iter(answer) for table, answer in zip(batches, answers)}
    return [next(outcomes[statement.table]) for statement in statements]
