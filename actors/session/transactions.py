"""Statements whose changes the journal commits together or not at all."""

from itertools import groupby

from uniform.actors.messages.envelopes import Batch, Outcomes
from uniform.actors.messages.runs import Batchable
from uniform.actors.session.session import Session
from uniform.grammar.statements import Count, TableStatement


async def run_together(session: Session, given: list[TableStatement]) -> Outcomes:
    """Batchable statements that are not runs, with an outcome for each. No other client's
    statement comes between neighbours whose tables have no procs."""
    mailbox, journal = session.mailbox, session.context.journal
    session.depend_on_definitions()
    statements: list[Batchable] = [session.bind(statement) for statement in given]
    tables = {statement.table for statement in statements}
    # Once the transaction has begun, a long job would hold up every commit until it ended.
    for table in session.context.activity.busy_tables & tables:
        if route := session.directory.routes.get(table):
            await mailbox.apply(route.table, Batch([Count(table)]))
            session.check_for_hangup()
    # What one table changes for one batch is in one record anyway.
    if len(tables) == 1 and session.is_plain(statements[0].table):
        return await _run_plain(session, statements)
    while journal.is_overdue:
        await mailbox.until_committed(journal.sealed + 1)
    outcomes: Outcomes = []
    mailbox.deferred_pause_ms = 0
    journal.begin_transaction()
    try:
        for is_plain, neighbours in groupby(statements, lambda each: session.is_plain(each.table)):
            if is_plain:
                outcomes += await _run_plain(session, list(neighbours))
                continue
            for statement in neighbours:
                outcomes += await session.run_batch([statement])
    finally:
        journal.end_transaction()
        pause_ms, mailbox.deferred_pause_ms = mailbox.deferred_pause_ms, None
    if pause_ms:
        await mailbox.pause(pause_ms)
    return outcomes


async def _run_plain(session: Session, statements: list[Batchable]) -> Outcomes:
    refusals = [session.cut_to_allowed([each]) for each in statements]
    allowed = [each for each, refusal in zip(statements, refusals) if not refusal]
    outcomes = iter(await session.watch(allowed, _apply(session, allowed)) if allowed else [])
    return [refusal or next(outcomes) for refusal in refusals]


async def _apply(session: Session, statements: list[Batchable]) -> Outcomes:
    batches: dict[str, Batch] = {}
    for statement in statements:
        if statement.table not in batches:
            batches[statement.table] = Batch([], session.limits, whole=True)
        batches[statement.table].statements.append(statement)
    for batch in batches.values():
        batch.is_urgent = len(batches) > 1
    routes = session.directory.routes
    answers = await session.mailbox.apply_at_once(
        [(routes[table].table, batch) for table, batch in batches.items()]
    )
    outcomes = {table: iter(answer) for table, answer in zip(batches, answers)}
    return [next(outcomes[statement.table]) for statement in statements]
