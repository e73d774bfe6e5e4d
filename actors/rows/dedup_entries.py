"""An entry of a deduplication window: a table has had this row, and drops its duplicates.

Entries are packed end to end, as there is one for every row within the window.
"""

from collections.abc import Iterator
from hashlib import blake2b
from struct import Struct
from typing import Final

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
        key, number, until, size = _HEAD.unpack_from(packed, at)
        at += _HEAD_SIZE + size
        yield DedupEntry(key, number, until, packed[at - size : at].decode())
