"""Finding a query's rows, in the order in which they would leave. Nothing here changes them."""

from collections.abc import Callable, Iterable, Iterator
from itertools import count
from math import inf

from uniform.actors.rows.holds import NEVER
from uniform.actors.rows.ids import MISS, RowId, ready_since
from uniform.actors.rows.lanes import Lanes
from uniform.actors.runtime.memory import untracked
from uniform.actors.runtime.task import WAKEUP
from uniform.actors.runtime.time_slice import ROWS_PER_SLICE, TimeSlice
from uniform.actors.store.groups import FairGroups
from uniform.actors.store.scans import Scan
from uniform.actors.store.store import Store
from uniform.grammar import statements as st
from uniform.grammar.errors import Code, UniformError
from uniform.grammar.expressions import And, Condition, HasAny
from uniform.grammar.formats.receipts import LeaseKind
from uniform.grammar.predicates import Predicate, compile_condition, has_any, reads_stamp
from uniform.grammar.values import Fields


class Tally:
    """Counts the rows that a search passes over because they have none of the selected columns."""

    def __init__(self) -> None:
        self.passed_over = 0


def takeable(
    store: Store, query: st.Query, offset: int, now: int, wall: int, tally: Tally | None = None
) -> Iterable[RowId]:
    """Those that match, as far as message groups let them leave."""
    if store.fifo:
        where = query.where
        holds = None if where is None else compile_condition(where, wall)
        test = _test_for(store, holds, query, where is not None and reads_stamp(where), tally)
        return store.fifo.takeable(_fifo_test(test, offset))
    is_receive = isinstance(query, st.Select) and query.lease_kind is LeaseKind.RECEIVE
    if isinstance(store.groups, FairGroups) and is_receive and not offset:
        # Priorities count for more than fairness.
        return store.groups.in_turn() if store.has_one_priority else store.candidates(None, 0, now)
    return matches(store, query, offset, now, wall, tally)


def matches(
    store: Store, query: st.Query, offset: int, now: int, wall: int, tally: Tally | None = None
) -> Iterable[RowId]:
    if query.where is None:
        row_ids = store.candidates(None, offset, now)
        test = _test_for(store, None, query, False, tally)
        return row_ids if test is None else _tested(row_ids, test)
    known = store.conditions.find(query.where)
    scan = Scan(store, known)
    if known.least_age > -NEVER or known.most_age < NEVER:
        scan.oldest, scan.newest = wall - known.most_age, wall - known.least_age
    varying = known.varying_test(wall) if known.varying else None
    test = _test_for(store, varying, query, varying is not None, tally)
    return _tested(store.merged(scan.onward, offset, now), test)


def without_later_arrivals(row_ids: Iterable[RowId], query: st.Query) -> Iterable[RowId]:
    last = query.arrived_by if isinstance(query, st.CountingQuery) else None
    if last is None:
        return row_ids
    return _tested(row_ids, lambda row_id: ready_since(row_id) <= last)


def whole_condition(query: st.Query) -> Condition | None:
    """Its WHERE clause, and that a row has one of the columns that it selects."""
    if not (isinstance(query, st.Select) and query.needs_one_of):
        return query.where
    has_columns = HasAny(query.needs_one_of)
    return has_columns if query.where is None else And((query.where, has_columns))


def fields_of(lanes: Lanes, row_id: RowId, with_stamp: bool = True) -> Fields:
    return lanes.row(row_id).fields(with_stamp)


def _test_for(
    store: Store, holds: Predicate | None, query: st.Query, with_stamp: bool, tally: Tally | None
) -> Callable[[RowId], bool] | None:
    """Whether `holds` is true of a row that has one of the selected columns. None if every row
    would pass."""
    lanes, needed = store.lanes, query.needs_one_of if isinstance(query, st.Select) else ()
    if holds is None and not needed:
        return None
    with_stamp = with_stamp or (len(needed) > 0 and reads_stamp(HasAny(needed)))

    def test(row_id: RowId) -> bool:
        fields = fields_of(lanes, row_id, with_stamp)
        if holds is not None and not holds(fields):
            return False
        if not needed or has_any(needed, fields):
            return True
        if tally is not None:
            tally.passed_over += 1
        return False

    return test


def _fifo_test(test: Callable[[RowId], bool] | None, offset: int) -> Callable[[RowId], bool]:
    """In a FIFO table, a row that is passed over holds back the rest of its group."""
    if test is None and not offset:
        return bool
    positions = count()
    return lambda row_id: next(positions) >= offset and (test is None or test(row_id))


def _tested(row_ids: Iterable[RowId], test: Callable[[RowId], bool] | None) -> Iterator[RowId]:
    for row_id in row_ids:
        yield row_id if row_id > MISS and (test is None or test(row_id)) else MISS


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
