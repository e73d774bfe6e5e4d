"""What PUSH_TO_HTTP and PUSH_TO_FASTCGI share: a row becomes a request, and the answer a row."""

import re
from base64 import b64decode, b64encode
from collections.abc import Awaitable
from typing import Any

from msgspec import Struct, ValidationError, convert

from uniform.actors.worker.context import WorkerContext
from uniform.actors.worker.pipeline import (
    DeliveryError,
    LeasedRow,
    NoRoom,
    PermanentError,
    Sink,
    TransientError,
)
from uniform.actors.worker.session_pool import SessionPool
from uniform.grammar.errors import brief
from uniform.grammar.limits import LIMITS
from uniform.grammar.values import Fields, Value, is_base64, to_json, to_text
from uniform.protocols.sinks.answers import HttpAnswer
from uniform.protocols.web.requests import OTHER_HEADERS, Headers
from uniform.protocols.web.responses import FRAMING, is_token

# A header's column is capitalised by word, so it never has two capitals side by side.
_is_variable = re.compile(r"(?=.*[A-Z]{2})[A-Z][A-Z0-9_]*").fullmatch
_CONTROLS = re.compile("[\x00-\x08\n-\x1f\x7f]+")
_UNUSABLE = "the answer is broken, or has over {} bytes of headers or {} of body\n"


class CapturedRequest(Struct):
    """A captured request. Its variables and headers are bytes read as Latin-1."""

    variables: dict[str, str]
    headers: Headers
    body: bytes

    @classmethod
    def of(cls, row: Fields) -> "CapturedRequest":
        body = row.get("u_body") or ""
        if not is_base64(body):
            raise PermanentError("u_body is not base64")
        request = cls({}, [], b64decode(to_text(body)))
        for column, value in row.items():
            if value is None or column.startswith("u_"):
                continue
            if _is_variable(column):
                request.variables[column] = _as_bytes(to_text(value))
            elif is_token(name := column.replace("_", "-")):
                for each in value if isinstance(value, list) else [value]:
                    request.headers.append((name, _header_value(each)))
            else:
                raise PermanentError(f"column {brief(column)} cannot be the name of a header")
        return request


def other_headers(row: Fields) -> Headers:
    """The headers of a captured request that have no columns of their own."""
    try:
        pairs = convert(row.get(OTHER_HEADERS) or [], Headers)
    except ValidationError:
        raise PermanentError(f"{OTHER_HEADERS} is not a list of names and values") from None
    for name, _ in pairs:
        if not is_token(name.replace("_", "-")):
            raise PermanentError(f"{brief(name)} cannot be the name of a header")
    return [(name, _header_value(value)) for name, value in pairs]


def _header_value(value: Value) -> str:
    return _CONTROLS.sub(" ", _as_bytes(to_text(value)))


def _as_bytes(text: str) -> str:
    """What is beyond Latin-1 was not captured but written by someone, and goes as UTF-8."""
    return text if text.isascii() or max(text) <= "\xff" else text.encode().decode("latin-1")


class Backend(Sink):
    """A sink that gets an answer for each row, and discards it unless `with_replies` wraps it."""

    # The first status that does not count as having taken the row.
    refuses_from = 300

    def ask(self, row: LeasedRow) -> Awaitable[HttpAnswer]:
        raise NotImplementedError

    async def send(self, row: LeasedRow) -> None:
        if (answer := await self.ask(row)).status >= self.refuses_from:
            raise answer.refusal()


class _Replying(Sink):
    def __init__(self, backend: Backend, sessions: SessionPool, table: str) -> None:
        self._backend, self._sessions, self._table = backend, sessions, table

    async def send(self, row: LeasedRow) -> None:
        if not row.reply:
            row.reply = _reply_row(await self._backend.ask(row), row.column("u_id"))
        for refusal in (await self._sessions.store(self._table, [row.reply])).values():
            failure = DeliveryError.of(refusal)
            # If the row went back to its table, the backend would do its work again.
            kind = NoRoom if isinstance(failure, TransientError) else PermanentError
            raise kind(f"the reply cannot be stored: {failure.cause}")

    def close(self) -> None:
        self._backend.close()


def with_replies(backend: Backend, worker: WorkerContext[Any]) -> Sink:
    table = worker.options.reply_table
    return _Replying(backend, worker.sessions, table) if table else backend


def _reply_row(answer: HttpAnswer, request_id: str) -> bytes:
    body = answer.body
    if body is None:
        body = _UNUSABLE.format(LIMITS.header_bytes, LIMITS.body_bytes).encode()
        answer = HttpAnswer(502, "", [("Content-Type", "text/plain")], body)
    reason = answer.reason if re.fullmatch("[ -~]{0,200}", answer.reason) else ""
    repeats: dict[str, tuple[str, list[str]]] = {}
    for name, value in answer.headers:
        if name.lower() not in FRAMING and name.lower() != "status":
            # With a capital first, no header can set a u_ column.
            column = "_".join(word[:1].upper() + word[1:] for word in re.split("[-_]", name))
            repeats.setdefault(column.lower(), (column, []))[1].append(value)
    row: dict[str, object] = {"Status": f"{answer.status} {reason}" if reason else answer.status}
    row |= {column: values if len(values) > 1 else values[0] for column, values in repeats.values()}
    return to_json(row | {"u_body": b64encode(body).decode(), "u_reply_id": request_id})
