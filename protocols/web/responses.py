"""A row, or a refusal, as a response. Framing is left to the protocol."""

import re
from functools import lru_cache
from typing import Final

from uniform.grammar.errors import Code, UniformError, brief
from uniform.grammar.formats.statuses import REASONS, read_status
from uniform.grammar.limits import LIMITS
from uniform.grammar.values import Fields, from_base64, from_json, to_text
from uniform.protocols.web.requests import Headers

is_token = re.compile(r"[!#$%&'*+.^`|~0-9A-Za-z-]+").fullmatch
_is_header_text = re.compile(r"[\t\x20-\x7e\x80-\xff]*").fullmatch
# A consumer may well build its reply on the request's row, whose variables are not headers.
_is_variable = re.compile(
    r"(?:DOCUMENT|GATEWAY|PATH|QUERY|REDIRECT|REMOTE|REQUEST|SCRIPT|SERVER)_[A-Z]+"
    r"|CONTENT_LENGTH|CONTENT_TYPE|HTTPS"
).fullmatch
FRAMING = {"connection", "keep-alive", "te", "trailer", "transfer-encoding", "upgrade"}
_TRY_LATER = (Code.TABLE_FULL, Code.OFFLINE, Code.TOO_MANY_WAITERS, Code.INTERRUPTED, Code.LOOP)
_STATUSES = {
    **dict.fromkeys((*_TRY_LATER, Code.NO_ROOM, Code.NOT_LEADER), 503),
    Code.BAD_VALUE: 400,
    Code.BAD_SIGNATURE: 401,
    Code.DUPLICATE_KEY: 409,
    Code.TOO_LARGE: 413,
}
_LONGEST_NAME_KEPT: Final = 100
_STATUS_LINES: Final = {status: f"{status} {reason}" for status, reason in REASONS.items()}


class Response:
    def __init__(self, status: int, headers: Headers, body: bytes = b"", reason: str = "") -> None:
        self.status, self.headers, self.body, self.reason = status, headers, body, reason
        # What the reply says its length is, which counts only for HEAD.
        self.stated_length = ""
        # The reply has a Date of its own.
        self.is_dated = False

    @classmethod
    def of_text(cls, status: int, text: str) -> "Response":
        headers = [
            ("Content-Type", "text/plain; charset=utf-8"),
            ("X-Content-Type-Options", "nosniff"),
        ]
        return cls(status, headers, text.encode(errors="replace"))

    def status_line(self) -> str:
        return f"{self.status} {self.reason}" if self.reason else _STATUS_LINES[self.status]

    def framed(self, to_head: bool) -> tuple[str, bytes]:
        """The header lines, with the length among them, and the body to send."""
        lines = ""
        for name, value in self.headers:
            lines += f"{name}: {value}\r\n"
        if self.status in (204, 304):
            return lines, b""
        if self.status == 205:
            return f"{lines}Content-Length: 0\r\n", b""
        if not to_head:
            return f"{lines}Content-Length: {len(self.body)}\r\n", self.body
        length = len(self.body) or self.stated_length
        return f"{lines}Content-Length: {length}\r\n" if length else lines, b""


class Rejected(Exception):
    """A request that is answered without reaching a table."""

    def __init__(self, status: int, cause: str) -> None:
        super().__init__(cause)
        self.response = Response.of_text(status, f"{cause}\n")


def headers_too_large() -> Rejected:
    return Rejected(431, f"a request's line and headers may have {LIMITS.header_bytes} bytes")


def body_too_large() -> Rejected:
    return Rejected(413, f"a request's body may have {LIMITS.body_bytes} bytes")


def cause_of(refusal: UniformError) -> str:
    return "the connection is closing" if refusal.code is Code.INTERRUPTED else refusal.cause


def for_refusal(refusal: UniformError) -> Response:
    response = Response.of_text(_STATUSES.get(refusal.code, 500), f"{cause_of(refusal)}\n")
    if response.status == 503:
        response.headers.append(("Retry-After", "1"))
    return response


class _Header:
    """What a reply's column stands for."""

    def __init__(self, column: str) -> None:
        self.name = column.replace("_", "-")
        self.key, self.is_valid = self.name.lower(), is_token(self.name) is not None
        self.is_left_out = _is_variable(column) is not None or self.key in FRAMING


_known_header: Final = lru_cache(maxsize=1024)(_Header)


def for_reply(row: bytes) -> Response:
    """Raises UniformError if the row cannot be a response."""
    fields: Fields = from_json(row)
    given, body = fields.pop("Status", None), from_base64(fields.get("u_body") or "")
    status, reason = read_status(200 if given is None else given)
    if fields.get("u_error") is not None or body is None:
        raise UniformError(Code.BAD_VALUE, "it has a u_error, or its u_body is not base64")
    response, size = Response(status, [], body, reason), 0
    for column, value in fields.items():
        if value is None or column.startswith("u_"):
            continue
        header = _known_header(column) if len(column) <= _LONGEST_NAME_KEPT else _Header(column)
        if header.is_left_out:
            continue
        name = header.name
        for each in value if isinstance(value, list) else [value]:
            text = to_text(each)
            is_text = (text.isascii() and text.isprintable()) or _is_header_text(text)
            if not (header.is_valid and is_text):
                cause = f"header {brief(name)} has a line break, or another forbidden character"
                raise UniformError(Code.BAD_VALUE, cause)
            if (size := size + len(name) + len(text)) > LIMITS.header_bytes:
                raise UniformError(Code.TOO_LARGE, f"its headers pass {LIMITS.header_bytes} bytes")
            if header.key == "content-length":
                response.stated_length = text if text.isascii() and text.isdigit() else ""
            # Behind FastCGI, a second Status in any case would override the first.
            elif header.key != "status":
                response.headers.append((name, text))
                response.is_dated |= header.key == "date"
    return response
