"""Ready rows: one first-in, first-out lane for each priority, and the order across lanes."""

from bisect import bisect_left
from collections.abc import Callable
from typing import Any, TypeAlias

from uniform.actors.rows.entries import TICKET_SHIFT, TRANSIENT, Entry, pack_header, read_header
from uniform.actors.store.sorted_list import ChunkedSortedList

# Rows leave in the order of their ranks.
Ranking: TypeAlias = Callable[[Entry], tuple[int, int]]


class Lane(ChunkedSortedList[Entry]):
    def __init__(self, priority: int) -> None:
        super().__init__()
        self.priority = priority
        self.next_seq = 0

    @property
    def claim_seq(self) -> int:
        """Read off the head and never stored, so it cannot drift from the rows."""
        return read_header(self.first())[2] & ~TRANSIENT if self.size else self.next_seq

    def enter(self, ticket: int, row: bytes, flags: int) -> Entry:
        entry = pack_header(self.priority, ticket, self.next_seq | flags) + row
        self.append(entry)
        self.next_seq += 1
        return entry

    def load(self, entries: list[Entry]) -> None:
        for entry in entries:
            self.append(entry)
        self.next_seq = read_header(entries[-1])[2] + 1


def ranking(now: int, aging_ms: int) -> Ranking:
    """Ranks rise along every lane, so lanes can be merged by them, and ageing moves no row."""

    def rank(entry: Entry) -> tuple[int, int]:
        priority, ticket, _ = read_header(entry)
        if aging_ms:
            waited = max(now - (ticket >> TICKET_SHIFT), 0)
            priority = max(1, priority - waited // aging_ms)
        return priority, ticket

    return rank


def skipped_in_each(lanes: list[Lane], offset: int, rank: Ranking) -> list[int]:
    """How many of the first `offset` rows to leave lie in each lane."""
    if offset == 0 or len(lanes) == 1:
        return [offset] * len(lanes)

    def position(entry: Entry) -> int:
        return sum([_count_below(lane, rank(entry), rank) for lane in lanes])

    return [_count_below(lane, offset, position) for lane in lanes]


def _count_below(lane: Lane, bound: Any, key: Callable[[Entry], Any]) -> int:
    return bisect_left(range(lane.size), bound, key=lambda at: key(lane[at]))
