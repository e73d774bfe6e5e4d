"""Version 4 UUIDs, made in bulk because `uuid4()` costs more than the rest of a push."""

from binascii import hexlify, unhexlify
from collections.abc import Iterator
from itertools import pairwise
from ssl import RAND_bytes
from typing import Final

UUID_BYTES: Final = 16
UUID_CHARS: Final = 36

_FEWEST_MADE: Final = 1024
_MOST_SPELT_SINGLY: Final = 6
_AS_VERSION: Final = bytes([byte & 0x0F | 0x40 for byte in range(256)])
_AS_VARIANT: Final = bytes([byte & 0x3F | 0x80 for byte in range(256)])
# Translating this by a UUID's 32 digits, followed by dashes, spells it in one step.
_LAYOUT: Final = b"\xff".join([bytes(range(a, b)) for a, b in pairwise([0, 8, 12, 16, 20, 32])])
_DASHES: Final = b"-" * (256 - 32)
_hexlify: Final = hexlify


class UuidSupply:
    """Each actor has its own, so that no fork can ever share one."""

    def __init__(self) -> None:
        self._stock, self._at = b"", 0

    def take(self, count: int) -> bytes:
        """So many UUIDs, of 16 bytes each."""
        size = count * UUID_BYTES
        if self._at + size > len(self._stock):
            made = bytearray(RAND_bytes(max(size, _FEWEST_MADE * UUID_BYTES)))
            made[6::16] = made[6::16].translate(_AS_VERSION)
            made[8::16] = made[8::16].translate(_AS_VARIANT)
            self._stock, self._at = bytes(made), 0
        self._at += size
        return self._stock[self._at - size : self._at]


def spell_uuids(uuids: bytes) -> bytes:
    """As text, 36 characters each, with nothing between them."""
    if len(uuids) == UUID_BYTES:
        return _LAYOUT.translate(_hexlify(uuids) + _DASHES)
    if len(uuids) <= _MOST_SPELT_SINGLY * UUID_BYTES:
        starts = range(0, len(uuids), UUID_BYTES)
        return b"".join([spell_uuids(uuids[at : at + UUID_BYTES]) for at in starts])
    # With a dash after every four digits, each has four dashes too many.
    spaced = bytearray(hexlify(uuids, b"-", 2) + b"-")
    blanks = bytes(len(uuids) // UUID_BYTES)
    for surplus in (4, 29, 34, 39):
        spaced[surplus::40] = blanks
    return bytes(spaced.translate(None, b"\0"))


def read_uuid(text: bytes) -> bytes:
    return unhexlify(text.replace(b"-", b""))


def uuid_texts() -> Iterator[str]:
    for _, text in spelt_uuids():
        yield text


def spelt_uuids() -> Iterator[tuple[bytes, str]]:
    """Each with its text."""
    supply = UuidSupply()
    while True:
        uuids = supply.take(_FEWEST_MADE)
        text = spell_uuids(uuids).decode()
        for at in range(_FEWEST_MADE):
            uuid = uuids[at * UUID_BYTES : (at + 1) * UUID_BYTES]
            yield uuid, text[at * UUID_CHARS : (at + 1) * UUID_CHARS]
