"""How a session that is in a transaction runs its pops, inserts and ACKs."""

from collections.abc import Awaitable

from msgspec.structs import replace

from uniform.actors.messages.requests import UNREADABLE, Fate
from uniform.actors.messages.results import Affected, Result, Rows, Stored
from uniform.actors.messages.streams import EntryRequest, StreamRequest
from uniform.actors.rows.documents import project, split_label, split_lease, without_columns
from uniform.actors.rows.intake import admit
from uniform.actors.session.declared_columns import conformed
from uniform.actors.session.open_transaction import Removal, Write
from uniform.actors.session.session import Session
from uniform.grammar import statements as st
from uniform.grammar.errors import Code, UniformError, wrong_type
from uniform.grammar.formats.receipts import LeaseKind
from uniform.grammar.options.servers import TRANSACTION_TIMEOUT_MS, TransactingOptions


async def run_in_transaction(session: Session, statement: st.TableStatement) -> Result:
    """Any other statement takes effect at once."""
    session.in_transaction = True
    if isinstance(statement, (StreamRequest, EntryRequest)):
        refuse_in_transaction(session)
    if isinstance(statement, st.Insert):
        note(session, write_for(session, statement))
        return Stored(len(statement.values), len(statement.values), statement.table)
    if isinstance(statement, st.Ack):
        session.directory.route(statement.table)
        note(session, Removal(statement.table, statement.receipts, Fate.ACKED))
        return Affected(len(set(statement.receipts)))
    if not isinstance(statement, st.Select) or statement.peek or statement.lease_ms:
        return await session.run(statement)
    had_changed = session.changed_rows
    leased = await session.select(_as_lease(session, statement))
    return await _keep(session, statement, leased, had_changed)


def wait_for_rows(
    session: Session, pops: list[st.Select], seconds: float
) -> Awaitable[tuple[str, Rows]]:
    if session.transaction is None:
        return session.wait_for_rows(pops, seconds)
    return _wait_in_transaction(session, pops, seconds)


async def _wait_in_transaction(
    session: Session, pops: list[st.Select], seconds: float
) -> tuple[str, Rows]:
    table, leased = await session.wait_for_rows(
        [_as_lease(session, each) for each in pops], seconds
    )
    pop = next((each for each in pops if each.table == table), pops[0])
    return table, await _keep(session, pop, leased, session.changed_rows)


def check_writable(session: Session, table: str) -> None:
    route = session.directory.route(table)
    if route.is_buffer:
        raise UniformError(Code.UNSUPPORTED, "only BUFFER_CATCH writes to a buffer")
    if route.is_stream:
        raise wrong_type()


def refuse_in_transaction(session: Session) -> None:
    """For a command that would take effect at once, though it looks as if it waited for COMMIT."""
    if session.transaction is not None:
        raise UniformError(Code.UNSUPPORTED, "this command cannot follow BEGIN; use MULTI and EXEC")


def write_for(session: Session, insert: st.Insert) -> Write:
    session.depend_on_definitions()
    check_writable(session, insert.table)
    insert = conformed(session, insert)
    rows = admit(insert.values, session.context.uuids, session.context.clock.wall_ms())
    session.context.quota.claim(sum(map(len, insert.values)))
    return Write(insert.table, rows, session.metadata, isinstance(insert, st.InsertIgnore))


def note(session: Session, step: Write | Removal) -> None:
    assert session.transaction
    session.warnings = ()
    session.transaction.add(step)


def _timeout_ms(session: Session) -> int:
    if isinstance(session.options, TransactingOptions):
        return session.options.transaction_timeout_ms
    return TRANSACTION_TIMEOUT_MS


def _as_lease(session: Session, pop: st.Select) -> st.Select:
    assert session.transaction
    session.transaction.has_popped = True
    kind, ms = LeaseKind.WORKER, _timeout_ms(session)
    return replace(pop, columns=(), lease_ms=ms, lease_kind=kind)


async def _keep(session: Session, pop: st.Select, leased: Rows, had_changed: bool) -> Rows:
    receipts = [split_label(r)[0] if pop.as_pushed else split_lease(r)[1] for r in leased.rows]
    removal = Removal(pop.table, receipts, Fate.POPPED)
    try:
        rows = _as_popped(leased, pop)
    except UniformError:
        session.undo([removal])
        raise
    if removal.receipts and not await were_only_read(session, removal):
        assert session.transaction
        session.transaction.add(removal)
    session.changed_rows = had_changed
    return rows


async def were_only_read(session: Session, removal: Removal) -> bool:
    """READ_ONLY gives receipts too, which affect nothing."""
    routes = session.directory.read_from(removal.table).values()
    if not any(proc.kind == "READ_ONLY" for route in routes for proc in route.procs):
        return False
    extend = st.Extend(removal.table, removal.receipts, _timeout_ms(session))
    return await session.run(extend) == Affected(0)


def _as_popped(leased: Rows, pop: st.Select) -> Rows:
    if pop.as_pushed:
        return Rows([split_label(row)[1] for row in leased.rows])
    rows, mark = [split_lease(row)[0] for row in leased.rows], UNREADABLE.encode()
    rows = [without_columns(row, UNREADABLE) if mark in row else row for row in rows]
    if pop.columns:
        rows = [project(row, pop.columns) for row in rows]
    return Rows(rows, tuple(label for label, _ in pop.columns), leased.passed_over)
