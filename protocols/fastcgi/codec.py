"""FastCGI records, and the responder's side of the conversation, without I/O."""

from collections.abc import Iterable
from enum import IntEnum
from struct import Struct as Layout

from uniform.grammar.limits import LIMITS
from uniform.protocols.web.responses import Rejected, body_too_large, headers_too_large

HEADER = Layout(">BBHHBx")
BEGIN = Layout(">HB5x")
RESPONDER, _KEEP_CONNECTION = 1, 1
LONGEST_RECORD = 0xFFF8
_VALUES = {"FCGI_MAX_CONNS": "10000", "FCGI_MAX_REQS": "10000", "FCGI_MPXS_CONNS": "0"}


class RecordType(IntEnum):
    BEGIN_REQUEST = 1
    ABORT_REQUEST = 2
    END_REQUEST = 3
    PARAMS = 4
    STDIN = 5
    STDOUT = 6
    GET_VALUES = 9
    GET_VALUES_RESULT = 10
    UNKNOWN_TYPE = 11


class Ending(IntEnum):
    COMPLETE = 0
    CANNOT_MULTIPLEX = 1
    UNKNOWN_ROLE = 3


class NotFastcgi(Exception):
    """The bytes are not FastCGI records, so there is no request to answer."""


class FastcgiRequest:
    def __init__(self, number: int, keep_connection: bool) -> None:
        self.number, self.keep_connection = number, keep_connection
        self.params: list[tuple[str, str]] | None = None
        self.body = bytearray()
        self.is_ready = self.is_aborted = False
        self.rejection: Rejected | None = None


class Responder:
    """Takes one request at a time. It is `request` from its first record until `end` is called,
    and is to be answered once it `is_ready`."""

    def __init__(self) -> None:
        self.request: FastcgiRequest | None = None
        # A request was turned down, and had asked for the connection to close after it.
        self.is_finished = False
        self._buffer = bytearray()
        self._params = bytearray()

    def feed(self, data: bytes) -> bytes:
        """Returns what is to be sent back at once."""
        self._buffer += data
        replies = bytearray()
        while len(self._buffer) >= HEADER.size:
            version, kind, number, size, padding = HEADER.unpack_from(self._buffer)
            if version != 1:
                raise NotFastcgi
            end = HEADER.size + size
            if len(self._buffer) < end + padding:
                break
            # The next request must wait until this one has been ended.
            active = self.request
            is_over = active and (
                active.is_aborted or (active.is_ready and active.number == number)
            )
            if kind == RecordType.BEGIN_REQUEST and is_over:
                if len(self._buffer) > LIMITS.body_bytes:
                    raise NotFastcgi
                break
            content = bytes(self._buffer[HEADER.size : end])
            del self._buffer[: end + padding]
            replies += self._take(kind, number, content) if number else _manage(kind, content)
        return bytes(replies)

    def end(self, output: bytes | None) -> bytes:
        assert self.request
        number, self.request = self.request.number, None
        if output is None:
            return _end(number, Ending.COMPLETE)
        return stream(RecordType.STDOUT, number, output) + _end(number, Ending.COMPLETE)

    def _take(self, kind: int, number: int, content: bytes) -> bytes:
        request = self.request
        if kind == RecordType.BEGIN_REQUEST:
            if len(content) != BEGIN.size or (request and request.number == number):
                raise NotFastcgi
            role, flags = BEGIN.unpack(content)
            self.is_finished = not (request or role == RESPONDER or flags & _KEEP_CONNECTION)
            if request or role != RESPONDER:
                return _end(number, Ending.CANNOT_MULTIPLEX if request else Ending.UNKNOWN_ROLE)
            self.request, self._params = (
                FastcgiRequest(number, bool(flags & _KEEP_CONNECTION)),
                bytearray(),
            )
        elif request is None or request.number != number:
            pass  # The protocol says to ignore records of a request that is not active.
        elif kind == RecordType.ABORT_REQUEST:
            request.is_ready = request.is_aborted = True
        elif not request.is_ready:
            try:
                self._fill(request, kind, content)
            except Rejected as rejection:
                request.is_ready, request.rejection = True, rejection
        return b""

    def _fill(self, request: FastcgiRequest, kind: int, content: bytes) -> None:
        if kind == RecordType.PARAMS and request.params is None:
            self._params += content
            # The web server's own variables come on top of the headers, and repeat the URI.
            if len(self._params) > 2 * LIMITS.header_bytes:
                raise headers_too_large()
            if not content:
                request.params = read_pairs(bytes(self._params))
        elif kind == RecordType.STDIN and request.params is not None:
            request.body += content
            if len(request.body) > LIMITS.body_bytes:
                raise body_too_large()
            request.is_ready = not content
        else:
            raise Rejected(400, "FastCGI records came out of order")


def record(kind: int, number: int, content: bytes) -> bytes:
    padding = -len(content) % 8
    return HEADER.pack(1, kind, number, len(content), padding) + content + bytes(padding)


def stream(kind: int, number: int, data: bytes) -> bytes:
    """The records that carry the data, and the empty one that ends it."""
    pieces = [data[at : at + LONGEST_RECORD] for at in range(0, len(data), LONGEST_RECORD)]
    return b"".join([record(kind, number, piece) for piece in [*pieces, b""]])


def _end(number: int, ending: Ending) -> bytes:
    return record(RecordType.END_REQUEST, number, bytes([0, 0, 0, 0, ending, 0, 0, 0]))


def _manage(kind: int, content: bytes) -> bytes:
    if kind != RecordType.GET_VALUES:
        return record(RecordType.UNKNOWN_TYPE, 0, bytes([kind]) + bytes(7))
    try:
        known = {name: _VALUES[name] for name, _ in read_pairs(content) if name in _VALUES}
    except Rejected:
        raise NotFastcgi from None
    return record(RecordType.GET_VALUES_RESULT, 0, write_pairs(known.items()))


def read_pairs(data: bytes) -> list[tuple[str, str]]:
    pairs: list[tuple[str, str]] = []
    text, at = data.decode("latin-1"), 0
    while at < len(data):
        name_size, at = _size_at(data, at)
        value_size, at = _size_at(data, at)
        middle, end = at + name_size, at + name_size + value_size
        if end > len(data):
            raise Rejected(400, "a FastCGI parameter is cut short")
        pairs.append((text[at:middle], text[middle:end]))
        at = end
    return pairs


def _size_at(data: bytes, at: int) -> tuple[int, int]:
    """Also where it ends, which is past the end of data that is cut short."""
    if at < len(data) and data[at] < 0x80:
        return data[at], at + 1
    return int.from_bytes(data[at : at + 4]) & 0x7FFFFFFF, at + 4


def write_pairs(pairs: Iterable[tuple[str, str]]) -> bytes:
    parts = [f"{_size_of(name)}{_size_of(value)}{name}{value}" for name, value in pairs]
    return "".join(parts).encode("latin-1")


def _size_of(text: str) -> str:
    size = len(text)
    return chr(size) if size < 0x80 else (size | 1 << 31).to_bytes(4).decode("latin-1")
