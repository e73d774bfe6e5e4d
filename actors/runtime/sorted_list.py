"""A sorted list, which can hold millions without making the process pause.

A SortedList would do the same job, but the garbage collector walks all of one at once.
"""

from bisect import bisect_left, bisect_right, insort
from collections.abc import Iterator
from heapq import heapify, heappop, heapreplace
from itertools import accumulate, chain
from operator import itemgetter
from typing import Any, Final, TypeAlias

from uniform.actors.runtime.invariants import require
from uniform.actors.runtime.memory import untracked

# A key and a row's id, or the bytes of an entry's id.
Pair: TypeAlias = Any

CHUNK: Final = 512

_key_of: Final = itemgetter(0)
_id_of: Final = itemgetter(1)


class ChunkedSortedList:
    """No two pairs are equal. It must not change while it is being iterated over."""

    def __init__(self) -> None:
        self.size = 0
        # Only a lone chunk is ever empty.
        self._chunks: list[list[Pair]] = [untracked([])]
        # The first pair of each chunk but the first.
        self._firsts: list[Pair] = []
        # For each chunk, its ids in order, once a search by range has needed them.
        self._ids: list[list[int] | None] = [None]
        # The position of each chunk, worked out when first needed after a change.
        self._starts: list[int] | None = None

    def __iter__(self) -> Iterator[Pair]:
        return chain.from_iterable(self._chunks)

    def count_before(self, pair: Pair) -> int:
        if self._starts is None:
            self._starts = list(accumulate(map(len, self._chunks[:-1]), initial=0))
        number = bisect_right(self._firsts, pair)
        return self._starts[number] + bisect_left(self._chunks[number], pair)

    def onward_from(self, pair: Pair) -> Iterator[Pair]:
        """Those that are no less than it."""
        number = bisect_right(self._firsts, pair)
        at = bisect_left(self._chunks[number], pair)
        while number < len(self._chunks):
            chunk = self._chunks[number]
            while at < len(chunk):
                yield chunk[at]
                at += 1
            number, at = number + 1, 0

    def backward_from(self, pair: Pair) -> Iterator[Pair]:
        """Those that are no greater than it."""
        last = bisect_right(self._firsts, pair)
        yield from reversed(self._chunks[last][: bisect_right(self._chunks[last], pair)])
        for number in range(last - 1, -1, -1):
            yield from reversed(self._chunks[number])

    def ids_between(self, low: Pair, high: Pair, least: int, most: int) -> Iterator[int]:
        """In order, the ids from `least` to `most` of the pairs between two others, either of which
        may be None. It first yields 0 for each chunk that it has had to sort."""
        first = 0 if low is None else bisect_right(self._firsts, low)
        last = len(self._firsts) if high is None else bisect_right(self._firsts, high)
        # For each chunk: its next id, its number, the position of that id, and all its ids.
        heap: list[Any] = []
        for number in range(first, last + 1):
            ids = self._ids[number]
            if not first < number < last:
                chunk = self._chunks[number]
                start = 0 if low is None else bisect_left(chunk, low)
                stop = len(chunk) if high is None else bisect_left(chunk, high)
                ids = sorted(map(_id_of, chunk[start:stop]))
            elif ids is None:
                ids = self._ids[number] = untracked(sorted(map(_id_of, self._chunks[number])))
                yield 0
            at = 0 if ids and ids[0] >= least else bisect_left(ids, least)
            if at < len(ids):
                heap.append((ids[at], number, at, ids))
        heapify(heap)
        while heap and heap[0][0] <= most:
            row_id, number, at, onward = heap[0]
            yield row_id
            if at + 1 < len(onward):
                heapreplace(heap, (onward[at + 1], number, at + 1, onward))
            else:
                heappop(heap)

    def add(self, pair: Pair) -> None:
        number, chunk = len(self._firsts), self._chunks[-1]
        if chunk and chunk[-1] < pair:
            chunk.append(pair)
        else:
            number = bisect_right(self._firsts, pair)
            insort(chunk := self._chunks[number], pair)
        if (ids := self._ids[number]) is not None:
            insort(ids, pair[1])
        if len(chunk) >= 2 * CHUNK:
            self._ids[number : number + 1] = [None, None]
            cut = _where_to_cut(chunk)
            self._chunks.insert(number + 1, untracked(chunk[cut:]))
            self._firsts.insert(number, chunk[cut])
            del chunk[cut:]
        self.size += 1
        self._starts = None

    def remove(self, pair: Pair) -> None:
        number = bisect_right(self._firsts, pair) if self._firsts else 0
        chunk, at = self._chunks[number], 0
        if not (chunk and chunk[0] == pair):
            at = bisect_left(chunk, pair)
            require(at < len(chunk) and chunk[at] == pair, "an index has every ready row")
        chunk.pop(at)
        if (ids := self._ids[number]) is not None:
            del ids[bisect_left(ids, pair[1])]
        if not chunk and self._firsts:
            del self._ids[number]
            del self._chunks[number]
            del self._firsts[max(number - 1, 0)]
        elif number and not at:
            self._firsts[number - 1] = chunk[0]
        self.size -= 1
        self._starts = None

    def drop_some(self) -> None:
        """Freeing a million pairs is a long job too."""
        self.size -= len(self._chunks[-1])
        self._chunks[-1].clear()
        self._starts = self._ids[-1] = None
        if self._firsts:
            self._ids.pop()
            self._chunks.pop()
            self._firsts.pop()


def _where_to_cut(chunk: list[Pair]) -> int:
    """Where a key begins, if one does. The oldest row of a key is the likeliest to leave, and at
    the head of a chunk it is found without a search through cold memory."""
    key = chunk[CHUNK][0]
    start, end = bisect_left(chunk, key, key=_key_of), bisect_right(chunk, key, key=_key_of)
    return start or (end if end < len(chunk) else CHUNK)
