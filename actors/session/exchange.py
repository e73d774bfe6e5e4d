"""A web request's passage: into its table and, with FRONTEND_IO_MIX, back out as a reply."""

from typing import cast

from uniform.actors.messages import requests as msg
from uniform.actors.messages.envelopes import Batch
from uniform.actors.messages.results import Affected, Appended, Paired, Stored, result_in
from uniform.actors.rows.documents import with_columns
from uniform.actors.rows.row import USUAL, Row
from uniform.actors.rows.stamps import OBJECT
from uniform.actors.runtime.ids import read_uuid, spell_uuids
from uniform.actors.session.pipelines import Pipeline
from uniform.actors.session.reading import take
from uniform.actors.session.session import Session
from uniform.grammar import expressions as ex
from uniform.grammar import statements as st
from uniform.grammar.errors import UniformError, internal_error
from uniform.grammar.options.procs import DEFAULT_WAIT_MS
from uniform.grammar.values import Fields, to_json


class Exchange:
    def __init__(self, request_id: str, awaited: bool = False) -> None:
        self.request_id, self.awaited = request_id, awaited
        # None if none was awaited, or if none came in time.
        self.reply: bytes | None = None
        # Why the wait ended early, after a consumer had taken the request.
        self.trouble: UniformError | None = None


async def exchange(session: Session, table: str, request: Fields) -> Exchange:
    row, route = _stamped(session, request), session.context.directory.route(table)
    if route.frontend is not None:
        paired = await session.ask(route.frontend, msg.Pair(table, row))
        if isinstance(paired, Paired):
            return await _round_trip(session, table, paired)
    _stored_in(await session.request(msg.Append(table, [[row]])))
    return Exchange(spell_uuids(row.uuid).decode())


def may_store_together(session: Session, table: str) -> bool:
    return session.is_plain(table) and session.directory.routes[table].frontend is None


async def store_together(
    session: Session, table: str, requests: list[Fields]
) -> list[Exchange | UniformError]:
    """Only if `may_store_together`."""
    rows = [_stamped(session, request) for request in requests]
    pipeline = Pipeline(session, [msg.Append(table, [[row]]) for row in rows])
    exchanges: list[Exchange | UniformError] = []
    while not pipeline.is_over:
        for outcome in await pipeline.run_some():
            try:
                _stored_in(cast(Appended, result_in(outcome)))
                exchanges.append(Exchange(spell_uuids(rows[len(exchanges)].uuid).decode()))
            except UniformError as refusal:
                exchanges.append(refusal.with_traceback(None))
    return exchanges


def _stamped(session: Session, request: Fields) -> Row:
    """The request is a row that Uniform has built, so it needs no checking."""
    context = session.context
    return Row(to_json(request), OBJECT, context.uuids.take(1), context.clock.wall_ms(), USUAL)


def _stored_in(appended: Appended) -> Stored:
    outcome = appended.outcomes[0]
    if type(outcome) is not Stored:
        raise outcome if isinstance(outcome, UniformError) else internal_error()
    return outcome


async def _round_trip(session: Session, table: str, paired: Paired) -> Exchange:
    # The waiter's place comes first, so that a client who cannot wait leaves nothing queued.
    session.mailbox.check_client()
    replies, number = session.context.directory.route(paired.dest).table, session.mailbox.number
    place = await session.ask(replies, msg.Expect(paired.dest, number))
    exchange = Exchange(str(place.value), awaited=True)
    leave = Batch([msg.Leave(paired.dest, number, exchange.request_id)])
    try:
        request = _with_id(paired.row, exchange.request_id)
        stored = _stored_in(await session.request(msg.Append(table, [[request]], True)))
        # No consumer will see a duplicate, so the only reply can be an automatic one.
        is_duplicate = any([mark and mark.is_duplicate for mark in stored.marks or ()])
        await _await_reply(session, paired.dest, exchange, 0 if is_duplicate else None)
    finally:
        # It need not wait: whatever the session sends next reaches the table later.
        session.mailbox.calls.send(replies, leave, None)
    if exchange.reply is None and is_duplicate:
        exchange.awaited = False
    elif exchange.reply is None and stored.table:
        [retracted] = await session.run_batch([msg.Retract(stored.table, exchange.request_id)])
        # Only a request that nobody has seen may be refused, and so be sent again.
        if exchange.trouble and retracted == Affected(1):
            raise exchange.trouble
    return exchange


def _with_id(row: Row, request_id: str) -> Row:
    """Unless a patch has made a document of it, its stamp is still beside its payload."""
    if row.form != OBJECT:
        return Row(with_columns(row.document(), {"u_id": request_id}))
    return Row(row.payload, OBJECT, read_uuid(request_id.encode()), row.created_at)


async def _await_reply(
    session: Session, table: str, exchange: Exchange, seconds: float | None
) -> None:
    its_own = ex.Compare("=", ex.Column("u_reply_id"), ex.Constant(exchange.request_id))
    select, usual_seconds = st.Select(table, its_own, 1), DEFAULT_WAIT_MS / 1000
    try:
        if seconds is None and session.is_plain(table):
            session.check(select)
            _, found = await session.take(select, usual_seconds, is_indexed=True)
        else:
            _, found = await take(session, [select], seconds, usual_seconds)
        exchange.reply = found.rows[0] if found.rows else None
    except UniformError as refusal:
        exchange.trouble = refusal
