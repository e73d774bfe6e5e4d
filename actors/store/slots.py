"""A small number for each of many keys, so that what is known of them can be kept in arrays.

A dictionary would take a hundred bytes for each key, and this takes sixteen. It is a linear hash
table: it grows by one bucket at a time, and so never makes the process pause.
"""

from typing import Final

from librt.vecs import append, vec
from mypy_extensions import i32, i64

NO_SLOT: Final = 0


class Slots:
    """The keys are hashes. A slot is either one that was freed, or the next after all so far."""

    def __init__(self) -> None:
        self.count = 0
        # By slot: its key, and the next slot of its bucket or else of the free ones.
        self._keys, self._next = vec[i64]([0]), vec[i32]([NO_SLOT])
        self._buckets = vec[i32]([NO_SLOT])
        self._mask: i64 = 0
        self._free = NO_SLOT

    def find(self, key: i64) -> int:
        slot: int = self._buckets[self._bucket_of(key)]
        while slot and self._keys[slot] != key:
            slot = self._next[slot]
        return slot

    def add(self, key: i64) -> int:
        """For a key that has no slot."""
        if self._free:
            slot, self._free = self._free, self._next[self._free]
            self._keys[slot] = key
        else:
            slot = len(self._keys)
            self._keys = append(self._keys, key)
            self._next = append(self._next, NO_SLOT)
            self._split_bucket()
        self._link(slot)
        self.count += 1
        return slot

    def remove(self, slot: int) -> None:
        bucket = self._bucket_of(self._keys[slot])
        before: int = self._buckets[bucket]
        if before == slot:
            self._buckets[bucket] = self._next[slot]
        else:
            while self._next[before] != slot:
                before = self._next[before]
            self._next[before] = self._next[slot]
        self._next[slot], self._free = self._free, slot
        self.count -= 1

    def _bucket_of(self, key: i64) -> i64:
        bucket = key & self._mask
        return bucket if bucket < len(self._buckets) else bucket & (self._mask >> 1)

    def _link(self, slot: int) -> None:
        bucket = self._bucket_of(self._keys[slot])
        self._next[slot], self._buckets[bucket] = self._buckets[bucket], slot

    def _split_bucket(self) -> None:
        new = len(self._buckets)
        if new > self._mask:
            self._mask = 2 * self._mask + 1
        old = new & (self._mask >> 1)
        slot: int = self._buckets[old]
        self._buckets[old] = NO_SLOT
        self._buckets = append(self._buckets, NO_SLOT)
        while slot:
            following = self._next[slot]
            self._link(slot)
            slot = following
