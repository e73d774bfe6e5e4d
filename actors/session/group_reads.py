"""XREADGROUP: a consumer takes entries from its group's table by leasing them."""

from uniform.actors.messages.requests import Fate, Finish, Reserve
from uniform.actors.messages.results import Rows
from uniform.actors.rows.documents import split_label
from uniform.actors.session import reading
from uniform.actors.session.session import Session
from uniform.grammar import statements as st
from uniform.grammar.formats.receipts import LeaseKind
from uniform.grammar.limits import MAX_DURATION_MS


def lease_for(session: Session, table: str, consumer: bytes, most: int, is_pop: bool) -> st.Select:
    """With 0 for `most`, there is no limit. A pop begins as a lease that ends with the process."""
    return st.Select(
        table,
        limit=most or None,
        lease_ms=MAX_DURATION_MS
        if is_pop
        else session.directory.queues[table].options.pending_ms(),
        lease_kind=LeaseKind.WORKER if is_pop else LeaseKind.GROUP,
        as_pushed=True,
        entries=st.EntryRead(consumer),
    )


async def pop_leased(session: Session, table: str, leased: Rows) -> None:
    """For NOACK. Like any popped rows, they return if their reply is never sent."""
    key = session.mailbox.number, table
    receipts = [split_label(row)[0] for row in leased.rows]
    address = session.directory.route(table).table
    count = len((await session.ask(address, Reserve(table, receipts, key))).rows)
    await reading.finish(session, Finish(table, key, [Fate.POPPED] * count, replied=range(count)))
