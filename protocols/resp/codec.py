"""RESP replies as bytes."""

from collections.abc import Mapping, Sequence
from typing import Final

from uniform.grammar.errors import Code, UniformError

# Those that clients know. All other errors are ERR.
_PREFIXES: Final = {
    Code.NO_LOGIN: "NOAUTH",
    Code.BAD_LOGIN: "WRONGPASS",
    Code.DENIED: "NOPERM",
    Code.NO_ROOM: "OOM",
}
OK: Final = b"+OK\r\n"

_SHORT: Final = 2048
_BULK_HEADERS: Final = [b"$%d\r\n" % size for size in range(_SHORT)]


def integer(number: int) -> bytes:
    return b":%d\r\n" % number


def bulk(data: bytes) -> bytes:
    return b"$%d\r\n%b\r\n" % (len(data), data)


def bulks(values: list[bytes], before_each: bytes = b"") -> bytes:
    parts: list[bytes] = []
    for value in values:
        if before_each:
            parts.append(before_each)
        size = len(value)
        parts.append(_BULK_HEADERS[size] if size < _SHORT else b"$%d\r\n" % size)
        parts.append(value)
        parts.append(b"\r\n")
    return b"".join(parts)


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
