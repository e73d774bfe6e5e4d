"""The Query protocol for a client that accepts JSON, without I/O: a form comes in, and JSON goes
out. It is laid out as the XML is, and not as the JSON protocol's."""

from typing import Any

from uniform.grammar.values import to_json
from uniform.protocols.sqs import query_codec
from uniform.protocols.sqs.errors import SqsError
from uniform.protocols.sqs.shapes import SqsReply
from uniform.protocols.web.responses import Response

CONTENT_TYPE = "application/json"

_RENAMED = {"Messages": "messages", "QueueUrls": "queueUrls"}
# Clients read these members without asking whether they are there.
_WHEN_EMPTY: dict[str, SqsReply] = {
    "ReceiveMessage": {"messages": None},
    "ListQueues": {"queueUrls": None},
}

read = query_codec.read


def answer(action: str, reply: SqsReply | None, request_id: str) -> Response:
    members: SqsReply = {"ResponseMetadata": {"RequestId": request_id}}
    if reply is not None:
        members[f"{action}Result"] = _WHEN_EMPTY.get(action, {}) | _laid_out(reply)
    return _document(200, {f"{action}Response": members}, request_id)


def refuse(error: SqsError, request_id: str) -> Response:
    parts = {"Code": error.code, "Message": error.message, "Type": error.blames}
    response = _document(error.status, {"Error": parts, "RequestId": request_id}, request_id)
    response.headers += error.headers
    return response


def _laid_out(members: SqsReply) -> SqsReply:
    return {_RENAMED.get(name, name): _value_of(name, value) for name, value in members.items()}


def _value_of(name: str, value: Any) -> Any:
    if name in query_codec.MAPS:
        return query_codec.pairs_of(name, value)
    if isinstance(value, list):
        return [_laid_out(each) if isinstance(each, dict) else each for each in value]
    return value


def _document(status: int, content: SqsReply, request_id: str) -> Response:
    headers = [("Content-Type", CONTENT_TYPE), ("x-amzn-RequestId", request_id)]
    return Response(status, headers, to_json(content))
