"""Version 4 UUIDs, made in bulk because `str(uuid4())` costs more than the rest of a push."""

import os
import struct
from binascii import hexlify
from collections.abc import Iterator
from itertools import chain

_AT_ONCE = 256
_split = struct.Struct("36s" * _AT_ONCE).unpack
_VARIANT_DIGITS = bytes.maketrans(b"0123456789abcdef", b"89ab" * 4)


def uuids() -> Iterator[bytes]:
    """Each actor takes a supply of its own, so that no fork can ever share one."""
    return chain.from_iterable(iter(_batch, None))


def _batch() -> tuple[bytes, ...]:
    text = bytearray(hexlify(os.urandom(18 * _AT_ONCE)))
    for dash in (8, 13, 18, 23):
        text[dash::36] = b"-" * _AT_ONCE
    text[14::36] = b"4" * _AT_ONCE
    text[19::36] = text[19::36].translate(_VARIANT_DIGITS)
    return _split(text)
