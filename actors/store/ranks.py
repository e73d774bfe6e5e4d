"""The order in which the ready rows of several lanes leave."""

from bisect import bisect_left
from collections.abc import Callable, Iterable
from heapq import merge
from typing import Any, TypeAlias

from uniform.actors.rows.ids import RowId, priority_of, ready_since, ticket_of
from uniform.actors.rows.lane import Lane

# Rows leave in the order of their ranks.
Ranking: TypeAlias = Callable[[RowId], tuple[int, int]]


def ranking(now: int, aging_ms: int) -> Ranking:
    """Ranks rise along every lane, so lanes can be merged by them, and ageing moves no row."""

    def rank(row_id: RowId) -> tuple[int, int]:
        priority = priority_of(row_id)
        if aging_ms:
            priority = max(1, priority - max(now - ready_since(row_id), 0) // aging_ms)
        return priority, ticket_of(row_id)

    return rank


def merged_by_rank(
    lanes: list[Lane], onward: Callable[[Lane, RowId], Iterable[RowId]], offset: int, rank: Ranking
) -> Iterable[RowId]:
    """A negative id from `onward` says how far it has come, so that no lane runs far ahead."""
    lanes = [lane for lane in lanes if lane.ready]
    skips = zip(lanes, _skipped_in_each(lanes, offset, rank))
    runs = [onward(lane, lane.at(skipped)) for lane, skipped in skips if skipped < lane.ready]
    return runs[0] if len(runs) == 1 else merge(*runs, key=lambda row_id: rank(abs(row_id)))


def _skipped_in_each(lanes: list[Lane], offset: int, rank: Ranking) -> list[int]:
    """How many of the first `offset` rows to leave lie in each lane."""
    if offset == 0 or len(lanes) == 1:
        return [offset] * len(lanes)

    def position(row_id: RowId) -> int:
        return sum([_count_below(lane, rank(row_id), rank) for lane in lanes])

    return [_count_below(lane, offset, position) for lane in lanes]


def _count_below(lane: Lane, bound: Any, key: Callable[[RowId], Any]) -> int:
    return bisect_left(range(lane.ready), bound, key=lambda at: key(lane.at(at)))


def lane_with_first_rank(lanes: list[Lane], rank: Ranking) -> Lane:
    return min([lane for lane in lanes if lane.ready], key=lambda lane: rank(lane.first()))
