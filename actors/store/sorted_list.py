"""A sorted sequence that can hold millions of rows without ever making the process pause.

A SortedList would do the same job, but the garbage collector walks all of one at once, which takes
10 to 50 ms for each million items, and it cannot be appended to without a search.
"""

from bisect import bisect_left, bisect_right, insort
from collections.abc import Iterator
from ctypes import PYFUNCTYPE, py_object, pythonapi
from itertools import accumulate, chain
from operator import itemgetter
from typing import Any, Final, Generic, TypeVar

Item = TypeVar("Item", bytes, tuple[Any, bytes])

CHUNK: Final = 512

_key_of = itemgetter(0)
_untrack = PYFUNCTYPE(None, py_object)(("PyObject_GC_UnTrack", pythonapi))


def untracked(items: list[Any]) -> list[Any]:
    """Hides a list from the garbage collector. Nothing in it may lead back to it."""
    _untrack(items)
    return items


class ChunkedSortedList(Generic[Item]):
    """No two items are equal. It must not change while it is being iterated over."""

    def __init__(self) -> None:
        self.size = 0
        # Only a lone chunk is ever empty.
        self._chunks: list[list[Item]] = [untracked([])]
        # The first item of each chunk but the first.
        self._fences: list[Item] = []
        # The position of each chunk, worked out when first needed after a change.
        self._starts: list[int] | None = None

    def __len__(self) -> int:
        return self.size

    def __iter__(self) -> Iterator[Item]:
        return chain.from_iterable(self._chunks)

    def __getitem__(self, position: int) -> Item:
        starts = self._positions()
        number = bisect_right(starts, position) - 1
        return self._chunks[number][position - starts[number]]

    def __contains__(self, item: Item) -> bool:
        return next(self.onward_from(item), None) == item

    def first(self) -> Item:
        return self._chunks[0][0]

    def last(self) -> Item:
        return self._chunks[-1][-1]

    def count_before(self, item: Item) -> int:
        number = bisect_right(self._fences, item)
        return self._positions()[number] + bisect_left(self._chunks[number], item)

    def onward_from(self, item: Item) -> Iterator[Item]:
        """Those that are no less than it."""
        number = bisect_right(self._fences, item)
        at = bisect_left(self._chunks[number], item)
        while number < len(self._chunks):
            chunk = self._chunks[number]
            while at < len(chunk):
                yield chunk[at]
                at += 1
            number, at = number + 1, 0

    def append(self, item: Item) -> None:
        """For an item that is greater than all the others."""
        chunk = self._chunks[-1]
        if len(chunk) < CHUNK:
            chunk.append(item)
        else:
            self._chunks.append(untracked([item]))
            self._fences.append(item)
        self.size += 1
        self._starts = None

    def add(self, item: Item) -> None:
        number = bisect_right(self._fences, item)
        insort(chunk := self._chunks[number], item)
        if len(chunk) >= 2 * CHUNK:
            cut = _where_to_cut(chunk)
            self._chunks.insert(number + 1, untracked(chunk[cut:]))
            self._fences.insert(number, chunk[cut])
            del chunk[cut:]
        self.size += 1
        self._starts = None

    def pop_first(self) -> Item:
        return self._take(0, 0)

    def remove(self, item: Item) -> None:
        number = bisect_right(self._fences, item)
        chunk = self._chunks[number]
        if chunk and chunk[0] == item:
            self._take(number, 0)
            return
        at = bisect_left(chunk, item)
        if at == len(chunk) or chunk[at] != item:
            raise ValueError("it is not on the shelf")
        self._take(number, at)

    def drop_some(self) -> None:
        """Freeing a million rows is a long job too."""
        self.size -= len(self._chunks[-1])
        self._chunks[-1].clear()
        self._starts = None
        if self._fences:
            self._chunks.pop()
            self._fences.pop()

    def _take(self, number: int, at: int) -> Item:
        chunk = self._chunks[number]
        item = chunk.pop(at)
        if not chunk and self._fences:
            del self._chunks[number]
            del self._fences[max(number - 1, 0)]
        elif number and not at:
            self._fences[number - 1] = chunk[0]
        self.size -= 1
        self._starts = None
        return item

    def _positions(self) -> list[int]:
        if self._starts is None:
            self._starts = list(accumulate(map(len, self._chunks[:-1]), initial=0))
        return self._starts


def _where_to_cut(chunk: list[Any]) -> int:
    """Pairs are cut where a key begins, if one does. The oldest row of a key is the likeliest to
    leave, and at the head of a chunk it is found without a search through cold memory."""
    middle = chunk[CHUNK]
    if isinstance(middle, bytes):
        return CHUNK
    key = middle[0]
    start, end = bisect_left(chunk, key, key=_key_of), bisect_right(chunk, key, key=_key_of)
    return start or (end if end < len(chunk) else CHUNK)
