"""The JSON protocol, without I/O."""

import re
from collections.abc import Callable
from functools import partial
from typing import Any, Final

import msgspec

from uniform.grammar.sqs_faults import Fault
from uniform.grammar.values import to_json
from uniform.protocols.sqs.errors import SqsError
from uniform.protocols.sqs.shapes import SqsReply, SqsShape, checked
from uniform.protocols.web.responses import Response

CONTENT_TYPE: Final = "application/x-amz-json-1.0"
TARGET_PREFIX: Final = "AmazonSQS."

_ESCAPES = re.compile(rb"\\\\|\\ud[89ab]..\\ud[c-f]..|(\\ud[89a-f]..)", re.IGNORECASE)
_decoders: Final[dict[type[SqsShape], Callable[[bytes], Any]]] = {}


def read(shape: type[SqsShape], body: bytes) -> Any:
    if (decode := _decoders.get(shape)) is None:
        decode = _decoders[shape] = msgspec.json.Decoder(shape).decode
    try:
        return decode(body or b"{}")
    except (ValueError, RecursionError):
        return _read_with_care(shape, body or b"{}")


def _read_with_care(shape: type[SqsShape], body: bytes) -> Any:
    """A null is an absent member. Half a surrogate pair becomes another character that no message
    may have, so that it fails its own entry."""
    try:
        mended = _ESCAPES.sub(lambda found: b"\\uffff" if found[1] else found[0], body)
        members = _without_nulls(msgspec.json.decode(mended))
    except (ValueError, RecursionError) as fault:
        raise Fault("SerializationException", f"the body is not valid JSON: {fault}") from None
    return checked(partial(msgspec.convert, type=shape), members)


def _without_nulls(value: Any) -> Any:
    if isinstance(value, dict):
        return {name: _without_nulls(each) for name, each in value.items() if each is not None}
    return list(map(_without_nulls, value)) if isinstance(value, list) else value


def answer(action: str, reply: SqsReply | None, request_id: str) -> Response:
    headers = [("Content-Type", CONTENT_TYPE), ("x-amzn-RequestId", request_id)]
    return Response(200, headers, to_json(reply) if reply else b"{}")


def refuse(error: SqsError, request_id: str) -> Response:
    headers = [
        ("Content-Type", CONTENT_TYPE),
        ("x-amzn-RequestId", request_id),
        ("x-amzn-query-error", f"{error.code};{error.blames}"),
        *error.headers,
    ]
    body = {"__type": f"com.amazonaws.sqs#{error.shape}", "message": error.message}
    return Response(error.status, headers, to_json(body))
