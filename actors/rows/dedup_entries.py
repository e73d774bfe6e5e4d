"""An entry of a deduplication window: a table has had this row, and drops its duplicates.

Entries are packed end to end, as there is one for every row within the window.
"""

from collections.abc import Iterator
from hashlib import blake2b
from struct import Struct
from typing import Final

from librt.strings import read_i32_be

DIGEST_BYTES: Final = 12

_HEAD: Final = Struct(">24sQQI")
_HEAD_SIZE: Final = 44


class DedupEntry:
    def __init__(self, key: bytes, number: int, until: int, u_id: str) -> None:
        self.key, self.number, self.until, self.u_id = key, number, until, u_id

    def packed(self) -> bytes:
        u_id = self.u_id.encode()
        return _HEAD.pack(self.key, self.number, self.until, len(u_id)) + u_id


def dedup_key(dedup_id: str, group: str) -> bytes:
    """A digest of each. A table that deduplicates across groups compares only the first."""
    digests = [blake2b(text.encode(), digest_size=DIGEST_BYTES) for text in (dedup_id, group)]
    return digests[0].digest() + digests[1].digest()


def entries_in(packed: bytes) -> Iterator[DedupEntry]:
    at = 0
    while at < len(packed):
        yield _entry_at(packed, at)
        at = _end_of(packed, at)


def last_entry_with(packed: bytes, opening: bytes) -> DedupEntry | None:
    """Whose key opens so. The same bytes may also stand in a group's digest or in a u_id."""
    stop = len(packed)
    while (found := packed.rfind(opening, 0, stop)) >= 0:
        at = 0
        while (end := _end_of(packed, at)) <= found:
            at = end
        if at == found:
            return _entry_at(packed, at)
        stop = at + len(opening)
    return None


def _entry_at(packed: bytes, at: int) -> DedupEntry:
    key, number, until, _ = _HEAD.unpack_from(packed, at)
    return DedupEntry(key, number, until, packed[at + _HEAD_SIZE : _end_of(packed, at)].decode())


def _end_of(packed: bytes, at: int) -> int:
    return at + _HEAD_SIZE + int(read_i32_be(packed, at + _HEAD_SIZE - 4))
