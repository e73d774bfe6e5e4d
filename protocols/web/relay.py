"""Puts a request in its table, and makes a response of whatever comes of it."""

from uniform.actors.session.exchange import Exchange, exchange, store_together
from uniform.actors.session.session import Session
from uniform.grammar.errors import UniformError
from uniform.grammar.values import Fields
from uniform.protocols.web.responses import Response, cause_of, for_refusal, for_reply


async def relay(session: Session, table: str, request: Fields) -> Response:
    try:
        return _response_to(await exchange(session, table, request))
    except UniformError as refusal:
        return for_refusal(refusal)


async def relay_together(session: Session, table: str, requests: list[Fields]) -> list[Response]:
    """For a table without procs."""
    return [
        for_refusal(outcome) if isinstance(outcome, UniformError) else _response_to(outcome)
        for outcome in await store_together(session, table, requests)
    ]


def _response_to(outcome: Exchange) -> Response:
    if not outcome.awaited:
        response = Response(202, [])
    elif outcome.trouble:
        response = Response.of_text(
            502, f"the request was taken, but: {cause_of(outcome.trouble)}\n"
        )
    elif outcome.reply is None:
        response = Response.of_text(504, "no reply came in time\n")
    else:
        try:
            return for_reply(outcome.reply)
        except UniformError as fault:
            response = Response.of_text(502, f"the reply cannot be sent: {fault.cause}\n")
    response.headers.append(("u-reply-id", outcome.request_id))
    return response
