"""A web request's passage: into its table and, with FRONTEND_IO_MIX, back out as a reply."""

from msgspec import Struct

from uniform.actors.messages import requests as msg
from uniform.actors.messages.results import Affected, Appended, Outcome, Paired, Scalar, Stored
from uniform.actors.rows.documents import stamp, with_columns
from uniform.actors.session.reading import take
from uniform.actors.session.session import Session
from uniform.grammar import expressions as ex
from uniform.grammar import statements as st
from uniform.grammar.errors import UniformError, internal_error
from uniform.grammar.options.procs import DEFAULT_WAIT_MS
from uniform.grammar.values import Fields, to_json


class Exchange(Struct):
    """`reply` is None if none was awaited, or if none came in time."""

    request_id: str
    awaited: bool = False
    reply: bytes | None = None
    # Why the wait ended early, after a consumer had taken the request.
    trouble: UniformError | None = None


async def exchange(session: Session, table: str, request: Fields) -> Exchange:
    """The request is a row that Uniform has built, so it needs stamping but no checking."""
    context = session.context
    request["u_id"] = request_id = next(context.uuids).decode()
    request["u_created_at"] = stamp(int(context.now() * 1000))
    row, route = to_json(request), context.directory.route(table)
    if route.procs and any(proc.kind == "FRONTEND_IO_MIX" for proc in route.procs):
        paired = await session.ask(route.writes, msg.Pair(table, row))
        if isinstance(paired, Paired):
            return await _converse(session, table, paired)
    _stored_in(await session.run_batch([msg.Append(table, [[row]])]))
    return Exchange(request_id)


def _stored_in(answers: list[Outcome]) -> Stored:
    [answer] = answers
    outcome = answer.outcomes[0] if type(answer) is Appended else answer
    if type(outcome) is not Stored:
        raise outcome if isinstance(outcome, UniformError) else internal_error()
    return outcome


async def _converse(session: Session, table: str, paired: Paired) -> Exchange:
    # The seat comes first, so that a client who cannot wait leaves nothing queued.
    session.mailbox.check_client()
    replies, number = session.context.directory.route(paired.dest).table, session.mailbox.number
    seat = await session.ask(replies, msg.Expect(paired.dest, number))
    if not isinstance(seat, Scalar):
        raise internal_error()
    exchange = Exchange(str(seat.value), awaited=True)
    try:
        request = with_columns(paired.row, {"u_id": exchange.request_id})
        append = msg.Append(table, [[request]], is_transient=True)
        stored = _stored_in(await session.run_batch([append]))
        await _await_reply(session, paired.dest, exchange)
    finally:
        leave = msg.Leave(paired.dest, number, exchange.request_id)
        await session.mailbox.apply(replies, msg.Batch([leave]))
    if exchange.reply is None and stored.table:
        [retracted] = await session.run_batch([msg.Retract(stored.table, exchange.request_id)])
        # Only a request that nobody has seen may be refused, and so be sent again.
        if exchange.trouble and retracted == Affected(1):
            raise exchange.trouble
    return exchange


async def _await_reply(session: Session, table: str, exchange: Exchange) -> None:
    its_own = ex.Compare("=", ex.Column("u_reply_id"), ex.Constant(exchange.request_id))
    try:
        _, found = await take(session, [st.Select(table, its_own, 1)], None, DEFAULT_WAIT_MS / 1000)
        exchange.reply = found.rows[0] if found.rows else None
    except UniformError as refusal:
        exchange.trouble = refusal
