"""RESP without I/O: bytes to requests, and replies to bytes."""

import re
from collections.abc import Callable, Mapping, Sequence
from typing import Final, TypeAlias

from uniform.grammar.errors import Code, UniformError
from uniform.grammar.limits import LIMITS, MAX_INLINE_BYTES, MAX_VALUES

Words: TypeAlias = list[bytes]

_SMALL: Final = 1024
_ARRAY_SIZES: Final = {b"*%d" % size: size for size in range(1, _SMALL)}
_BULK_HEADERS: Final = [b"$%d" % size for size in range(4 * _SMALL)]
_HEADER: Final = re.compile(rb"[*$](0|-?[1-9][0-9]{0,18})\r\n")
_LONGEST_HEADER: Final = 24

_INLINE_WORD: Final = re.compile(
    rb"""\s*+(?:"((?:[^"\\]|\\.)*+)"|'((?:[^'\\]|\\'|\\)*+)'|([^\s"']\S*+))(?=\s|\Z)"""
)
_INLINE_ESCAPE: Final = re.compile(rb"\\(?:x([0-9a-fA-F]{2})|(.))")
_INLINE_ESCAPES: Final = {b"n": b"\n", b"r": b"\r", b"t": b"\t", b"b": b"\b", b"a": b"\a"}


class RequestParser:
    """After a fault, `failure` is set and nothing more is parsed: the stream has lost its place."""

    def __init__(self, is_statement: Callable[[bytes], bool] = lambda line: False) -> None:
        self.failure: UniformError | None = None
        self._is_statement = is_statement
        self._buffer = bytearray()
        self._words: Words = []
        self._words_missing = 0
        self._request_bytes = 0

    def feed(self, data: bytes) -> list[Words]:
        requests: list[Words] = []
        if self.failure:
            return requests
        try:
            if self._buffer or self._words_missing:
                self._buffer += data
                while not requests and self._read_piece(requests):
                    pass
                if not requests:
                    return requests
                data, self._buffer = bytes(self._buffer), bytearray()
            if rest := _read_plain_requests(data, requests):
                self._buffer += rest
                while self._read_piece(requests):
                    pass
        except UniformError as failure:
            self.failure, self._buffer = failure, bytearray()
        return requests

    def _read_piece(self, requests: list[Words]) -> bool:
        """Consume one line or one bulk string, if it is all there."""
        if not self._buffer:
            return False
        if self._words_missing:
            return self._read_bulk(requests)
        if not self._buffer.startswith(b"*"):
            return self._read_inline(requests)
        count, end = self._read_header("multibulk", MAX_VALUES)
        self._words, self._words_missing, self._request_bytes = [], max(count, 0), 0
        del self._buffer[:end]
        return end > 0

    def _read_header(self, kind: str, most: int) -> tuple[int, int]:
        """A length and where its line ends, or zeros if the line is not complete."""
        header = _HEADER.match(self._buffer)
        if header is None:
            opening = self._buffer[:_LONGEST_HEADER]
            if b"\n" not in opening and len(opening) < _LONGEST_HEADER:
                return 0, 0
            raise _fault(f"invalid {kind} length")
        if int(header[1]) > most:
            limits = f"{MAX_VALUES} arguments and {LIMITS.request_bytes} bytes"
            raise _fault(f"invalid {kind} length; a request may have {limits}")
        return int(header[1]), header.end()

    def _read_bulk(self, requests: list[Words]) -> bool:
        buffer = self._buffer
        if not buffer.startswith(b"$"):
            raise _fault(f"expected '$', got {chr(buffer[0])!a}")
        size, start = self._read_header("bulk", LIMITS.request_bytes - self._request_bytes)
        if size < 0:
            raise _fault("invalid bulk length")
        end = start + size
        if not start or len(buffer) < end + 2:
            return False
        if buffer[end : end + 2] != b"\r\n":
            raise _fault("a bulk string is longer than its stated length")
        self._words.append(bytes(buffer[start:end]))
        del buffer[: end + 2]
        self._request_bytes += size
        self._words_missing -= 1
        if not self._words_missing:
            requests.append(self._words)
            self._words = []
        return True

    def _read_inline(self, requests: list[Words]) -> bool:
        end = self._buffer.find(b"\n", 0, MAX_INLINE_BYTES)
        if end < 0:
            if len(self._buffer) >= MAX_INLINE_BYTES:
                raise _fault("too big inline request")
            return False
        line = bytes(self._buffer[:end]).strip()
        del self._buffer[: end + 1]
        if line:
            requests.append([line] if self._is_statement(line) else _split_inline(line))
        return True


def _read_plain_requests(data: bytes, requests: list[Words]) -> bytes:
    """Take whole requests that have no line break inside an argument, and return what is left.

    Nearly all traffic is like that, and one split does most of the work of parsing it.
    """
    lines = data.split(b"\r\n")
    at, last = 0, len(lines) - 1
    while count := _ARRAY_SIZES.get(lines[at], 0):
        end = at + 1 + 2 * count
        if end > last:
            break
        words: Words = []
        for header in range(at + 1, end, 2):
            word = lines[header + 1]
            if len(word) >= len(_BULK_HEADERS) or lines[header] != _BULK_HEADERS[len(word)]:
                return b"\r\n".join(lines[at:])
            words.append(word)
        requests.append(words)
        at = end
    return lines[at] if at == last else b"\r\n".join(lines[at:])


def _split_inline(line: bytes) -> Words:
    words, at = [], 0
    while at < len(line):
        word = _INLINE_WORD.match(line, at)
        if word is None:
            raise _fault("unbalanced quotes in request")
        if word[1] is not None:
            words.append(_INLINE_ESCAPE.sub(_unescape, word[1]))
        else:
            words.append(word[3] or word[2].replace(b"\\'", b"'"))
        at = word.end()
    return words


def _unescape(escape: re.Match[bytes]) -> bytes:
    return bytes([int(escape[1], 16)]) if escape[1] else _INLINE_ESCAPES.get(escape[2], escape[2])


def _fault(cause: str) -> UniformError:
    return UniformError(Code.PROTOCOL, f"Protocol error: {cause}")


# Those that clients know. All other errors are ERR.
_PREFIXES: Final = {
    Code.NO_LOGIN: "NOAUTH",
    Code.BAD_LOGIN: "WRONGPASS",
    Code.DENIED: "NOPERM",
    Code.NO_ROOM: "OOM",
}
OK: Final = b"+OK\r\n"


def integer(number: int) -> bytes:
    return b":%d\r\n" % number


def bulk(data: bytes) -> bytes:
    return b"$%d\r\n%b\r\n" % (len(data), data)


def array(items: Sequence[bytes]) -> bytes:
    """The items are replies themselves."""
    return b"*%d\r\n%b" % (len(items), b"".join(items))


def mapping(entries: Mapping[bytes, bytes], version: int) -> bytes:
    pairs = b"".join([bulk(key) + reply for key, reply in entries.items()])
    count = b"%%%d" % len(entries) if version == 3 else b"*%d" % (2 * len(entries))
    return b"%b\r\n%b" % (count, pairs)


def null_bulk(version: int) -> bytes:
    return b"_\r\n" if version == 3 else b"$-1\r\n"


def null_array(version: int) -> bytes:
    return b"_\r\n" if version == 3 else b"*-1\r\n"


def error(message: object, prefix: str = "ERR") -> bytes:
    if isinstance(message, UniformError):
        prefix = _PREFIXES.get(message.code, prefix)
    line = str(message).replace("\r", " ").replace("\n", " ")
    return f"-{prefix} {line}\r\n".encode(errors="replace")
