"""RESP replies as bytes."""

import re
from collections.abc import Mapping, Sequence
from typing import Final

from librt.strings import BytesWriter

from uniform.grammar.errors import Code, UniformError

# Those that clients know. All other errors are ERR.
_PREFIXES: Final = {
    Code.NO_LOGIN: "NOAUTH",
    Code.BAD_LOGIN: "WRONGPASS",
    Code.DENIED: "NOPERM",
    Code.WRONG_TYPE: "WRONGTYPE",
    Code.NO_ROOM: "OOM",
    Code.NOT_LEADER: "READONLY",
}
OK: Final = b"+OK\r\n"

_BULK_HEADER: Final = re.compile(rb"(?:\*1\r\n)?\$([0-9]+)\r\n")
_SHORT: Final = 2048
_BULK_HEADERS: Final = [b"$%d\r\n" % size for size in range(_SHORT)]


class _Integers:
    """Those that are spelt one after another mostly differ only in their last three digits."""

    def __init__(self) -> None:
        self._small = [b":%d\r\n" % number for number in range(1000)]
        self._endings = [b"%03d\r\n" % number for number in range(1000)]
        self._thousands, self._opening = 0, b""

    def write(self, reply: BytesWriter, number: int) -> None:
        if number < 1000:
            reply.write(integer(number) if number < 0 else self._small[number])
            return
        if number // 1000 != self._thousands:
            self._thousands, self._opening = number // 1000, b":%d" % (number // 1000)
        reply.write(self._opening)
        reply.write(self._endings[number % 1000])


_INTEGERS: Final = _Integers()


def integer(number: int) -> bytes:
    return b":%d\r\n" % number


def integers(numbers: list[int | UniformError]) -> bytes:
    if len(numbers) == 1 and isinstance(only := numbers[0], int):
        return b":%d\r\n" % only
    replies = BytesWriter()
    for number in numbers:
        if isinstance(number, int):
            _INTEGERS.write(replies, number)
        else:
            replies.write(error(number))
    return replies.getvalue()


def bulk(data: bytes) -> bytes:
    return b"$%d\r\n%b\r\n" % (len(data), data)


def bulks(values: list[bytes], before_each: bytes = b"") -> bytes:
    if len(values) == 1:
        return b"%b$%d\r\n%b\r\n" % (before_each, len(values[0]), values[0])
    replies = BytesWriter()
    for value in values:
        if before_each:
            replies.write(before_each)
        size = len(value)
        replies.write(_BULK_HEADERS[size] if size < _SHORT else b"$%d\r\n" % size)
        replies.write(value)
        replies.write(b"\r\n")
    return replies.getvalue()


def count_before(replies: bytes, start: int, offset: int) -> int:
    """How many bulk strings are whole before the offset, if the replies begin at `start`."""
    count = at = 0
    while header := _BULK_HEADER.match(replies, at):
        at = header.end() + int(header[1]) + 2
        if start + at > offset:
            break
        count += 1
    return count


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
