"""HTTP/1.1 requests, parsed by httptools and bounded here, without I/O."""

from enum import Enum, auto
from typing import Final, cast

import httptools

from uniform.grammar.limits import LIMITS
from uniform.protocols.http.head_cache import LONGEST_HEAD, HeadCache, cache_for
from uniform.protocols.http.request import HttpRequest
from uniform.protocols.web.requests import Headers
from uniform.protocols.web.responses import Rejected, body_too_large, headers_too_large

# httptools holds a header until it ends, so it is fed in slices and watched in between.
_SLICE: Final = 16 * 1024


class Notice(Enum):
    # The client is waiting to be told to send its body.
    CONTINUE = auto()


class HttpParser:
    """After a fault, `failure` is set and parsing stops. httptools calls the on_ methods."""

    def __init__(self) -> None:
        self.failure: Rejected | None = None
        self._in_head = False
        self._parser = httptools.HttpRequestParser(self)
        self._events: list[HttpRequest | Notice] = []
        self.request: HttpRequest | None = None
        self._unreported = 0
        self._ended = False
        # None unless httptools is between requests.
        self._head_cache: HeadCache | None = None
        self._earlier: HeadCache | None = None
        self._lone_head = b""

    @property
    def mid_request(self) -> bool:
        return self._in_head or self.request is not None

    def feed(self, data: bytes) -> list[HttpRequest | Notice]:
        if head_cache := self._head_cache:
            if self._lone_head:
                data, self._lone_head, self.request = self._lone_head + data, b"", None
            if request := head_cache.read(data):
                if len(request.body) == head_cache.body_size:
                    return [request]
                # Many clients write the head and the body apart.
                if not request.body:
                    self._lone_head, self.request = data, request
                    return []
        return self._parse(data)

    def _parse(self, data: bytes) -> list[HttpRequest | Notice]:
        for at in range(0, len(data), _SLICE):
            if not (self.failure or self._ended):
                self._feed_slice(data[at : at + _SLICE])
        events, self._events = self._events, []
        self._earlier, self._head_cache = self._head_cache or self._earlier, None
        if events and not (self.failure or self.mid_request) and self._head_bytes <= LONGEST_HEAD:
            self._head_cache = cache_for(cast(HttpRequest, events[-1]), self._earlier)
        return events

    def _feed_slice(self, data: bytes) -> None:
        self._unreported += len(data)
        while data and not self._ended:
            try:
                self._parser.feed_data(data)
                data = b""
            except httptools.HttpParserUpgrade as upgrade:
                data = self._decline_upgrade() + data[upgrade.args[0] :]
            except httptools.HttpParserError as fault:
                if not self._ended:
                    self.failure = self.failure or Rejected(400, f"malformed request: {fault}")
                return
        if self._unreported > LIMITS.header_bytes + _SLICE:
            self.failure = headers_too_large()

    def _decline_upgrade(self) -> bytes:
        """httptools stops before the body of such a request. A new parser reads it, after a
        stand-in head that says only how it is framed."""
        assert self.request
        self._parser = httptools.HttpRequestParser(self)
        framing = ("content-length", "transfer-encoding")
        lines = [f"{k}: {v}\r\n" for k, v in self.request.headers if k.lower() in framing]
        return f"POST / HTTP/1.1\r\n{''.join(lines)}\r\n".encode("latin-1")

    def _reject(self, failure: Rejected) -> None:
        self.failure = failure
        raise failure

    def _count_head(self, size: int) -> None:
        self._unreported = 0
        self._head_bytes += size
        if self._head_bytes > LIMITS.header_bytes:
            self._reject(headers_too_large())

    def on_message_begin(self) -> None:
        self._head_bytes, self._target, self._body = 0, b"", bytearray()
        self._headers: Headers = []
        if self.request is None:
            self._in_head = True

    def on_url(self, piece: bytes) -> None:
        self._count_head(len(piece))
        self._target += piece

    def on_header(self, name: bytes, value: bytes) -> None:
        self._count_head(len(name) + len(value) + 4)
        # Trailers come here too, and must not pass for headers.
        if self._in_head:
            self._headers.append((name.decode("latin-1"), value.rstrip(b" \t").decode("latin-1")))

    def on_headers_complete(self) -> None:
        if not self._in_head:
            return
        parser, self._in_head = self._parser, False
        self.request = request = HttpRequest(
            parser.get_method().decode(),
            self._target.decode("latin-1"),
            parser.get_http_version(),
            self._headers,
            {name.lower(): value for name, value in self._headers},
            parser.should_keep_alive(),
        )
        if fault := _fault_in(request):
            self._reject(fault)
        if request.version == "1.1" and request.named.get("expect", "").lower() == "100-continue":
            self._events.append(Notice.CONTINUE)

    def on_body(self, piece: bytes) -> None:
        self._unreported = 0
        self._body += piece
        if len(self._body) > LIMITS.body_bytes:
            self._reject(body_too_large())

    def on_message_complete(self) -> None:
        if self.request and not (self._parser.should_upgrade() or self._ended):
            self.request.body = bytes(self._body)
            self._events.append(self.request)
            self._ended = not self.request.keep_alive
            self.request, self._body, self._unreported = None, bytearray(), 0


def _fault_in(request: HttpRequest) -> Rejected | None:
    named = request.named
    if request.version not in ("1.0", "1.1") or request.method == "CONNECT":
        return Rejected(400, "only HTTP/1.0 and HTTP/1.1 are served, and not CONNECT")
    repeats = len(named) < len(request.headers)
    if repeats and sum(name.lower() == "host" for name, _ in request.headers) > 1:
        return Rejected(400, "there is more than one Host header")
    if request.version == "1.1" and "host" not in named:
        return Rejected(400, "there is no Host header")
    if "transfer-encoding" in named:
        codings = [v.lower() for name, v in request.headers if name.lower() == "transfer-encoding"]
        if codings != ["chunked"] or request.version == "1.0":
            return Rejected(400, "the only Transfer-Encoding is chunked, in HTTP/1.1")
    stated = named.get("content-length", "").lstrip("0")
    return body_too_large() if int(stated or 0) > LIMITS.body_bytes else None
