"""The web server's side of a FastCGI conversation, without I/O."""

from uniform.grammar.limits import LIMITS
from uniform.protocols.fastcgi.codec import (
    BEGIN,
    HEADER,
    LONGEST_RECORD,
    RESPONDER,
    Ending,
    NotFastcgi,
    RecordType,
    record,
    stream,
    write_pairs,
)

_NUMBER = 1
# The type of record that only a backend sends, and only this side reads.
_STDERR = 7
_STDERR_KEPT = 16 * 1024


def request(params: dict[str, str], body: bytes) -> bytes:
    """Raises ValueError with the name of a parameter that is too long."""
    records = [write_pairs(params.items())]
    if len(records[0]) > LONGEST_RECORD:
        records = _whole_pairs(params)
    begin = record(RecordType.BEGIN_REQUEST, _NUMBER, BEGIN.pack(RESPONDER, 0))
    listed = b"".join([record(RecordType.PARAMS, _NUMBER, each) for each in [*records, b""]])
    return begin + listed + stream(RecordType.STDIN, _NUMBER, body)


def _whole_pairs(params: dict[str, str]) -> list[bytes]:
    """php-fpm resets the connection if a pair spans two records."""
    records = [b""]
    for name, value in params.items():
        if len(pair := write_pairs([(name, value)])) > LONGEST_RECORD:
            raise ValueError(name)
        if len(records[-1]) + len(pair) > LONGEST_RECORD:
            records.append(b"")
        records[-1] += pair
    return records


class OutputReader:
    def __init__(self) -> None:
        self.output = bytearray()
        # Only the end of it, where a fatal error is.
        self.stderr = bytearray()
        self.ending: int | None = None
        self._buffer = bytearray()

    @property
    def is_too_large(self) -> bool:
        return len(self.output) > LIMITS.body_bytes + LIMITS.header_bytes

    def feed(self, data: bytes) -> None:
        self._buffer += data
        while len(self._buffer) >= HEADER.size and self.ending is None:
            version, kind, _, size, padding = HEADER.unpack_from(self._buffer)
            if version != 1:
                raise NotFastcgi
            if len(self._buffer) < (end := HEADER.size + size) + padding:
                return
            content = self._buffer[HEADER.size : end]
            del self._buffer[: end + padding]
            if kind == RecordType.STDOUT:
                self.output += content
            elif kind == _STDERR:
                self.stderr = (self.stderr + content)[-_STDERR_KEPT:]
            elif kind == RecordType.END_REQUEST:
                self.ending = content[4] if len(content) > 4 else Ending.UNKNOWN_ROLE
