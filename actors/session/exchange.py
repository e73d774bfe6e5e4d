"""A web request's passage: into its table and, with FRONTEND_IO_MIX, back out as a reply."""

from contextlib import suppress
from uuid import uuid4

from msgspec import Struct

from uniform.actors import messages as msg
from uniform.actors.results import Paired, Scalar, Stored
from uniform.actors.session.reading import take
from uniform.actors.session.session import Session
from uniform.actors.table.rows import with_columns
from uniform.grammar import expressions as ex
from uniform.grammar import statements as st
from uniform.grammar.errors import UniformError, internal_error
from uniform.grammar.procs import DEFAULT_WAIT_MS
from uniform.grammar.values import Fields, to_json


class Exchange(Struct):
    """`reply` is None if none was awaited, or if none came in time."""

    request_id: str
    awaited: bool = False
    reply: bytes | None = None


async def exchange(session: Session, table: str, request: Fields) -> Exchange:
    route = session.database.directory.route(table)
    if any(proc.kind == "FRONTEND_IO_MIX" for proc in route.procs):
        paired = await session.ask(route.writes, msg.Pair(table, to_json(request)))
        if isinstance(paired, Paired):
            return await _converse(session, table, paired)
    request_id = str(uuid4())
    await session.run(st.Insert(table, [to_json(request | {"u_id": request_id})]))
    return Exchange(request_id)


async def _converse(session: Session, table: str, paired: Paired) -> Exchange:
    # The seat comes first, so that a client who cannot wait leaves nothing queued.
    replies, number = session.database.directory.route(paired.dest).table, session.link.number
    seat = await session.ask(replies, msg.Expect(paired.dest, number))
    if not isinstance(seat, Scalar):
        raise internal_error()
    exchange, stored = Exchange(str(seat.value), awaited=True), None
    try:
        request = with_columns(paired.row, {"u_id": exchange.request_id})
        stored = await session.run(st.Insert(table, [request]))
        its_own = st.Select(paired.dest, _equals("u_reply_id", exchange.request_id), limit=1)
        _, found = await take(session, [its_own], None, DEFAULT_WAIT_MS / 1000)
        exchange.reply = found.rows[0] if found.rows else None
    finally:
        await session.link.apply(
            replies, msg.Batch([msg.Leave(paired.dest, number, exchange.request_id)])
        )
        if exchange.reply is None and isinstance(stored, Stored) and stored.table:
            with suppress(UniformError):
                await session.run(st.Delete(stored.table, _equals("u_id", exchange.request_id), 1))
    return exchange


def _equals(column: str, value: str) -> ex.Condition:
    return ex.Compare("=", ex.Column(column), ex.Constant(value))
