"""The client's side of an HTTP/1.1 exchange, without I/O."""

import re
from collections.abc import Iterable
from functools import lru_cache

import httptools

from uniform.grammar.limits import LIMITS
from uniform.protocols.web.requests import Headers
from uniform.protocols.web.responses import is_token

_is_target = re.compile(r"[!-~]+").fullmatch
_LINE_BREAKS = re.compile(r"\r\n?|\n")
_end_of_head = re.compile(rb"\n\r?\n").search
_status_line = re.compile(rb"HTTP/1\.[0-9] ([1-9][0-9]{2})(?: ([^\r\n]*))?\r?\n").match
_LENGTHS = ("content-length", "transfer-encoding")
_LONGEST_NAME_KEPT = 100
_FOLDS = re.compile(rb"\r?\n[ \t]+")


class NotHttp(Exception):
    """What came has no status, so it says nothing of what became of the request."""


def header_lines(headers: Iterable[tuple[str, str]]) -> str:
    """Text stands for bytes, as Latin-1. Raises ValueError for a name that is not a token."""
    lines = ""
    for name, value in headers:
        if "\n" in value or "\r" in value:
            value = _LINE_BREAKS.sub(" ", value)
        lines += f"{_as_sent(name) if len(name) > _LONGEST_NAME_KEPT else _kept(name)}: {value}\r\n"
    return lines


def _as_sent(name: str) -> str:
    if not is_token(name.replace("_", "-")):
        raise ValueError("a header's name is not a token")
    return "-".join(map(str.capitalize, name.split("-")))


_kept = lru_cache(maxsize=1024)(_as_sent)


def request(method: str, target: str, lines: str, body: bytes) -> bytes:
    """`lines` has Host among them. Raises ValueError for a method or target that is not one."""
    if not (is_token(method) and _is_target(target)):
        raise ValueError("the method or the target has a forbidden character")
    length = f"Content-Length: {len(body)}\r\n" if body or method in ("POST", "PUT") else ""
    return f"{method} {target} HTTP/1.1\r\n{length}{lines}\r\n".encode("latin-1") + body


class ResponseReader:
    """Reads a connection's responses, one for each call of `expect`.

    The status counts even if the rest is malformed, too large or cut short, since to send the
    request again could deliver it twice. `body` is then None.
    """

    def __init__(self) -> None:
        self._parser, self._is_for_head = self._new_parser(), False
        self.expect(False)

    def expect(self, is_for_head: bool) -> None:
        # httptools cannot be told that a response has no body, and is still waiting for that one.
        if self._is_for_head:
            self._parser = self._new_parser()
        self.status, self.reason = 0, ""
        self.headers: Headers = []
        self.body: bytes | None = None
        self.has_begun = self.is_over = self.keeps_alive = False
        self._is_for_head, self._is_in_body, self._is_coded = is_for_head, False, False
        self._head = b""
        self._pieces: list[bytes] = []
        # Bytes of the body, and bytes of anything else since its last piece.
        self._size = self._framing = 0

    def feed(self, data: bytes) -> None:
        """Raises NotHttp."""
        self.has_begun = True
        if not self.status:
            data = self._with_whole_head(data)
        if data:
            size = self._size
            try:
                self._parser.feed_data(data)
            except (httptools.HttpParserError, httptools.HttpParserUpgrade):
                self._give_up()
            self._framing = self._framing + len(data) if self._size == size else 0
            if self._size > LIMITS.body_bytes:
                self.body = None
                self._give_up()
            elif self._framing > LIMITS.header_bytes:
                self._give_up()

    def feed_end(self, is_orderly: bool) -> None:
        """An orderly close ends a body that has no stated length."""
        if not self.status:
            self._read_status(self._head)
        elif is_orderly and not any(name.lower() in _LENGTHS for name, _ in self.headers):
            self.body = b"".join(self._pieces)
        self._give_up()

    def _new_parser(self) -> httptools.HttpResponseParser:
        parser = httptools.HttpResponseParser(self)
        parser.set_dangerous_leniencies(lenient_optional_cr_before_lf=True)
        return parser

    def _with_whole_head(self, data: bytes) -> bytes:
        """Nothing until the final head has all come. Interim ones are dropped."""
        searched, data = max(len(self._head) - 2, 0), self._head + data
        while (end := _end_of_head(data, searched)) and self._fits(end.end()):
            if self._read_status(data):
                head = data[: end.end()]
                if b"\n " in head or b"\n\t" in head:
                    return _FOLDS.sub(b" ", head) + data[end.end() :]
                return data
            if not _status_line(data):
                raise NotHttp
            self._framing += end.end()
            searched, data = 0, data[end.end() :]
        if not self._fits(len(data)):
            if not self._read_status(data):
                raise NotHttp
            self._give_up()
        elif not b"HTTP/1.".startswith(data[:7]):
            raise NotHttp
        self._head = data
        return b""

    def _fits(self, size: int) -> bool:
        return self._framing + size <= LIMITS.header_bytes

    def _read_status(self, head: bytes) -> bool:
        """Whether it has a final one."""
        if (line := _status_line(head)) and (status := int(line[1])) >= 200:
            self.status, self.reason = status, (line[2] or b"").decode("latin-1")
        return self.status > 0

    def _give_up(self) -> None:
        self.is_over, self.keeps_alive = True, False

    # What httptools calls. Whatever follows the response would be taken for the next one, so the
    # connection cannot be used again.

    def on_message_begin(self) -> None:
        self.keeps_alive = False

    def on_header(self, name: bytes, value: bytes) -> None:
        if not self._is_in_body:
            self.headers.append((name.decode("latin-1"), value.decode("latin-1").rstrip(" \t")))
            # httptools undoes chunks, but passes on a body in any other coding as it is.
            if len(name) == 17 and name.lower() == b"transfer-encoding":
                self._is_coded |= value.strip().lower() != b"chunked"

    def on_headers_complete(self) -> None:
        if self._is_in_body:
            return
        self._is_in_body, self.keeps_alive = True, self._parser.should_keep_alive()
        if self._is_for_head:
            self.on_message_complete()

    def on_body(self, piece: bytes) -> None:
        if self.is_over:
            self.keeps_alive = False
        else:
            self._pieces.append(piece)
            self._size += len(piece)

    def on_message_complete(self) -> None:
        if not self.is_over:
            self.body, self.is_over = None if self._is_coded else b"".join(self._pieces), True
            self._pieces.clear()
