"""MySQL's framing and its basic field types, without I/O."""

from collections.abc import Iterable
from struct import Struct
from typing import Final

from uniform.grammar.errors import Code, UniformError

# A payload of this size or more goes on in the next packet.
FULL_PACKET: Final = 0xFFFFFF

_HEADER: Final = Struct("<I")
_WIDTHS: Final = {0xFC: 2, 0xFD: 3, 0xFE: 8}
SHORT_LENGTHS: Final = [bytes([length]) for length in range(0xFB)]


def malformed(cause: str) -> UniformError:
    return UniformError(Code.PROTOCOL, f"Protocol error: {cause}")


class PacketReader:
    """Add what arrives to `pending`, then call `next` until it gives None."""

    def __init__(self) -> None:
        self.reply_sequence = 0
        self.pending = bytearray()

    def next(self, sequence: int, most: int) -> bytes | None:
        """The payload that starts with this sequence number, or None if more must come."""
        buffer = self.pending
        pieces: list[slice] = []
        end = total = 0
        while len(buffer) >= end + 4:
            [header] = _HEADER.unpack_from(buffer, end)
            size = header & FULL_PACKET
            total += size
            self.reply_sequence = (sequence + 1) & 0xFF
            if header >> 24 != sequence:
                raise malformed("packets out of order")
            if total > most:
                raise UniformError(Code.TOO_LARGE, f"a packet may have at most {most} bytes")
            start, end, sequence = end + 4, end + 4 + size, self.reply_sequence
            if size == FULL_PACKET:
                pieces.append(slice(start, end))
            elif len(buffer) >= end:
                payload = bytes(buffer[start:end])
                if pieces:
                    payload = b"".join([*map(buffer.__getitem__, pieces), payload])
                del buffer[:end]
                return payload
        return None

    def lone_command(self, data: bytes, most: int) -> bytes | None:
        """Its payload, if what has just arrived is one whole command. Otherwise it is pending."""
        size = len(data) - 4
        may_be = 0 <= size < FULL_PACKET and size <= most and len(self.pending) == 0
        if may_be and data[0] | data[1] << 8 | data[2] << 16 == size and data[3] == 0:
            self.reply_sequence = 1
            return data[4:]
        self.pending += data
        return None

    def has_next(self, most: int) -> bool:
        """Whether `next` will surely give a command."""
        if len(self.pending) < _HEADER.size:
            return False
        header: int = _HEADER.unpack_from(self.pending)[0]
        return header < FULL_PACKET and header <= min(most, len(self.pending) - _HEADER.size)


def frame(payloads: Iterable[bytes], sequence: int) -> tuple[bytes, int]:
    """The payloads as packets, and the next sequence number."""
    parts = []
    for payload in payloads:
        while len(payload) >= FULL_PACKET:
            parts += [_HEADER.pack(FULL_PACKET | sequence << 24), payload[:FULL_PACKET]]
            payload, sequence = payload[FULL_PACKET:], (sequence + 1) & 0xFF
        parts.append(_HEADER.pack(len(payload) | sequence << 24) + payload)
        sequence = (sequence + 1) & 0xFF
    return b"".join(parts), sequence


def framed_size(size: int) -> int:
    return size + _HEADER.size * (size // FULL_PACKET + 1)


def length(number: int) -> bytes:
    """A length-encoded integer."""
    if number < 0xFB:
        return SHORT_LENGTHS[number]
    mark, width = next(pair for pair in _WIDTHS.items() if number < 1 << 8 * pair[1])
    return bytes([mark]) + number.to_bytes(width, "little")


def counted(data: bytes) -> bytes:
    """A length-encoded string."""
    return length(len(data)) + data


class Cursor:
    """Reads fields from a payload, and never past its end."""

    def __init__(self, payload: bytes) -> None:
        self._payload = payload
        self._at = 0

    @property
    def at_end(self) -> bool:
        return self._at == len(self._payload)

    def take(self, size: int) -> bytes:
        if size > len(self._payload) - self._at:
            raise malformed("the packet ends in the middle of a field")
        self._at += size
        return self._payload[self._at - size : self._at]

    def rest(self) -> bytes:
        return self.take(len(self._payload) - self._at)

    def integer(self, width: int, signed: bool = False) -> int:
        data = self.take(width)
        if width == 1 and not signed:
            return data[0]
        if width == 2 and not signed:
            return data[0] | data[1] << 8
        return int.from_bytes(data, "little", signed=signed)

    def counted(self) -> bytes:
        mark = self.integer(1)
        return self.take(self.integer(_WIDTHS[mark]) if mark in _WIDTHS else mark)

    def terminated(self) -> str:
        end = self._payload.find(b"\0", self._at)
        if end < 0:
            raise malformed("a string has no end")
        return self.take(end + 1 - self._at)[:-1].decode(errors="replace")
