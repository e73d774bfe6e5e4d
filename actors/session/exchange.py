"""A web request's passage: into its table and, with FRONTEND_IO_MIX, back out as a reply."""

from contextlib import suppress

from msgspec import Struct

from uniform.actors import messages as msg
from uniform.actors.results import Appended, Paired, Scalar, Stored
from uniform.actors.session.reading import take
from uniform.actors.session.session import Session
from uniform.actors.table.rows import with_columns
from uniform.grammar import expressions as ex
from uniform.grammar import statements as st
from uniform.grammar.errors import UniformError, internal_error
from uniform.grammar.procs import DEFAULT_WAIT_MS
from uniform.grammar.times import format_timestamp
from uniform.grammar.values import Fields, to_json


class Exchange(Struct):
    """`reply` is None if none was awaited, or if none came in time."""

    request_id: str
    awaited: bool = False
    reply: bytes | None = None


async def exchange(session: Session, table: str, request: Fields) -> Exchange:
    """The request is a row that Uniform has built, so it needs stamping but no checking."""
    database = session.database
    request["u_id"] = request_id = next(database.uuids).decode()
    request["u_created_at"] = format_timestamp(int(database.now() * 1000))
    row, route = to_json(request), database.directory.route(table)
    if route.procs and any(proc.kind == "FRONTEND_IO_MIX" for proc in route.procs):
        paired = await session.ask(route.writes, msg.Pair(table, row))
        if isinstance(paired, Paired):
            return await _converse(session, table, paired)
    await _store(session, table, row)
    return Exchange(request_id)


async def _store(session: Session, table: str, row: bytes) -> Stored:
    [answer] = await session.run_prompt([msg.Append(table, [[row]])])
    outcome = answer.outcomes[0] if type(answer) is Appended else answer
    if type(outcome) is not Stored:
        raise outcome if isinstance(outcome, UniformError) else internal_error()
    return outcome


async def _converse(session: Session, table: str, paired: Paired) -> Exchange:
    # The seat comes first, so that a client who cannot wait leaves nothing queued.
    replies, number = session.database.directory.route(paired.dest).table, session.link.number
    seat = await session.ask(replies, msg.Expect(paired.dest, number))
    if not isinstance(seat, Scalar):
        raise internal_error()
    exchange, stored = Exchange(str(seat.value), awaited=True), None
    try:
        request = with_columns(paired.row, {"u_id": exchange.request_id})
        stored = await _store(session, table, request)
        its_own = st.Select(paired.dest, _equals("u_reply_id", exchange.request_id), limit=1)
        _, found = await take(session, [its_own], None, DEFAULT_WAIT_MS / 1000)
        exchange.reply = found.rows[0] if found.rows else None
    finally:
        await session.link.apply(
            replies, msg.Batch([msg.Leave(paired.dest, number, exchange.request_id)])
        )
        if exchange.reply is None and stored and stored.table:
            with suppress(UniformError):
                await session.run(st.Delete(stored.table, _equals("u_id", exchange.request_id), 1))
    return exchange


def _equals(column: str, value: str) -> ex.Condition:
    return ex.Compare("=", ex.Column(column), ex.Constant(value))
