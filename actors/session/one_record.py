"""Work whose changes the journal commits together or not at all."""

from collections.abc import Awaitable, Callable, Set
from typing import TypeVar

from uniform.actors.messages.envelopes import Batch
from uniform.actors.session.state import SessionState
from uniform.grammar.statements import Count

T = TypeVar("T")


async def wait_until_free(session: SessionState, tables: Set[str]) -> None:
    for table in session.context.activity.busy_tables & tables:
        if route := session.directory.routes.get(table):
            await session.mailbox.apply(route.table, Batch([Count(table)]))
            session.check_for_hangup()


async def in_one_record(
    session: SessionState, tables: Set[str], work: Callable[[], Awaitable[T]]
) -> T:
    """Nothing is committed meanwhile, so the work must not wait for a commit or for a client. Nor
    for a long job, so any at the `tables` that it will use ends first."""
    mailbox, journal = session.mailbox, session.context.journal
    if mailbox.holds_record:
        return await work()
    await wait_until_free(session, tables)
    while journal.is_overdue:
        await mailbox.until_committed(journal.sealed + 1)
    mailbox.deferred_pause_ms = 0
    journal.begin_transaction()
    try:
        result = await work()
    finally:
        journal.end_transaction()
        pause_ms, mailbox.deferred_pause_ms = mailbox.deferred_pause_ms, None
    if pause_ms:
        await mailbox.pause(pause_ms)
    return result
