"""Finding a query's rows, in the order in which they would leave. Nothing here changes them."""

from collections.abc import Callable, Iterable, Iterator
from itertools import count
from math import inf

from uniform.actors.rows.ids import MISS, RowId
from uniform.actors.rows.lanes import Lanes
from uniform.actors.runtime.memory import untracked
from uniform.actors.runtime.task import WAKEUP
from uniform.actors.runtime.time_slice import ROWS_PER_SLICE, TimeSlice
from uniform.actors.store.groups import FairGroups
from uniform.actors.store.store import Store
from uniform.grammar import statements as st
from uniform.grammar.errors import Code, UniformError
from uniform.grammar.expressions import Condition
from uniform.grammar.formats.receipts import LeaseKind
from uniform.grammar.predicates import compile_condition, reads_stamp
from uniform.grammar.values import Fields


def takeable(store: Store, query: st.Query, offset: int, now: int, wall: int) -> Iterable[RowId]:
    """Those that match, as far as message groups let them leave."""
    if store.fifo:
        return store.fifo.takeable(_fifo_test(store.lanes, query.where, offset, wall))
    is_receive = isinstance(query, st.Select) and query.lease_kind is LeaseKind.RECEIVE
    if isinstance(store.groups, FairGroups) and is_receive and not offset:
        # Priorities count for more than fairness.
        return store.groups.in_turn() if store.has_one_priority else store.candidates(None, 0, now)
    return matches(store, query, offset, now, wall)


def matches(store: Store, query: st.Query, offset: int, now: int, wall: int) -> Iterable[RowId]:
    row_ids = store.candidates(query.where, offset, now)
    return row_ids if query.where is None else _tested(store.lanes, row_ids, query.where, wall)


def fields_of(lanes: Lanes, row_id: RowId, with_stamp: bool = True) -> Fields:
    return lanes.row(row_id).fields(with_stamp)


def _fifo_test(
    lanes: Lanes, where: Condition | None, offset: int, wall: int
) -> Callable[[RowId], bool]:
    """In a FIFO table, a row that is passed over holds back the rest of its group."""
    if where is None and not offset:
        return bool
    holds = None if where is None else compile_condition(where, wall)
    positions, with_stamp = count(), reads_stamp(where)
    return lambda row_id: (
        next(positions) >= offset
        and (holds is None or bool(holds(fields_of(lanes, row_id, with_stamp))))
    )


def _tested(lanes: Lanes, row_ids: Iterable[RowId], where: Condition, wall: int) -> Iterator[RowId]:
    holds, with_stamp = compile_condition(where, wall), reads_stamp(where)
    for row_id in row_ids:
        yield row_id if row_id != MISS and holds(fields_of(lanes, row_id, with_stamp)) else MISS


async def gather(
    row_ids: Iterable[RowId], limit: int | None, scan_ms: int | None, time_slice: TimeSlice
) -> list[RowId]:
    """As many as were found in the time."""
    found: list[RowId] = []
    if limit == 0:
        return found
    deadline = _deadline(scan_ms, time_slice)
    for row_id in row_ids:
        if row_id != MISS:
            found.append(row_id)
            if len(found) == ROWS_PER_SLICE:
                untracked(found)
        if len(found) == limit or (scan_ms is not None and time_slice.stopwatch() >= deadline):
            break
        if time_slice.is_over():
            await WAKEUP
    return found


async def count_found(row_ids: Iterable[RowId], scan_ms: int | None, time_slice: TimeSlice) -> int:
    found, deadline = 0, _deadline(scan_ms, time_slice)
    for row_id in row_ids:
        found += row_id != MISS
        if scan_ms is not None and time_slice.stopwatch() >= deadline:
            cause = "MaxScanTimeMs ran out before the count was complete"
            raise UniformError(Code.INTERRUPTED, cause)
        if time_slice.is_over():
            await WAKEUP
    return found


def _deadline(scan_ms: int | None, time_slice: TimeSlice) -> float:
    return inf if scan_ms is None else time_slice.stopwatch() + scan_ms / 1000
