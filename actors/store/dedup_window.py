"""A deduplication window: the keys that a table has lately had."""

from collections import deque
from typing import Final

from uniform.actors.rows.dedup_entries import DIGEST_BYTES, DedupEntry, entries_in, last_entry_with
from uniform.actors.rows.holds import NEVER

_CHUNK_BYTES: Final = 8192
# So that the key of a dictionary is a small number.
_HASH_MASK: Final = (1 << 60) - 1


class _Chunk:
    """Entries that are packed together, and forgotten together."""

    def __init__(self) -> None:
        self.entries = b""
        self.until = 0


class DedupWindow:
    def __init__(self, is_by_group: bool) -> None:
        self.packed_bytes = 0
        self._key_bytes = 2 * DIGEST_BYTES if is_by_group else DIGEST_BYTES
        self._chunks: deque[_Chunk] = deque()
        # By the hash of a key, the chunk with its latest entry.
        self._chunk_of: dict[int, _Chunk] = {}

    @property
    def next_due(self) -> int:
        return self._chunks[0].until if self._chunks else NEVER

    def compared_part(self, key: bytes) -> bytes:
        return key[: self._key_bytes]

    def find(self, key: bytes, now: int) -> DedupEntry | None:
        chunk = self._chunk_of.get(self._hash(key))
        if chunk is None:
            return None
        found = last_entry_with(chunk.entries, self.compared_part(key))
        return found if found is not None and found.until > now else None

    def add(self, entry: DedupEntry) -> bytes:
        """Gives it packed."""
        if not self._chunks or len(self._chunks[-1].entries) >= _CHUNK_BYTES:
            self._chunks.append(_Chunk())
        chunk, packed = self._chunks[-1], entry.packed()
        chunk.entries += packed
        chunk.until = max(chunk.until, entry.until)
        self._chunk_of[self._hash(entry.key)] = chunk
        self.packed_bytes += len(packed)
        return packed

    def packed(self) -> list[bytes]:
        return [chunk.entries for chunk in self._chunks]

    def forget_oldest(self) -> None:
        """The chunk that is `next_due`."""
        chunk = self._chunks.popleft()
        self.packed_bytes -= len(chunk.entries)
        for entry in entries_in(chunk.entries):
            if self._chunk_of.get(self._hash(entry.key)) is chunk:
                del self._chunk_of[self._hash(entry.key)]
        if not self._chunks:
            self._chunk_of = {}

    def _hash(self, key: bytes) -> int:
        return hash(self.compared_part(key)) & _HASH_MASK
