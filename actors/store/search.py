"""Finding a query's rows, in the order in which they would leave. Nothing here changes them."""

from collections.abc import Callable, Iterable, Iterator
from itertools import count
from math import inf

from uniform.actors.rows.entries import MISS, USUAL_PRIORITY, Entry, fields_of
from uniform.actors.runtime.task import WAKEUP
from uniform.actors.runtime.time_slice import TimeSlice
from uniform.actors.store.groups import FifoGroups
from uniform.actors.store.store import Store
from uniform.grammar import statements as st
from uniform.grammar.errors import Code, UniformError
from uniform.grammar.formats.receipts import RECEIVE_PREFIX
from uniform.grammar.predicates import Predicate, compile_condition


def takeable(store: Store, query: st.Query, offset: int, now: int) -> Iterable[Entry]:
    groups = store.groups
    if isinstance(groups, FifoGroups):
        return groups.takeable(_test_for(query, offset, now))
    is_receive = isinstance(query, st.Select) and query.receipt_prefix == RECEIVE_PREFIX
    if groups and is_receive and not offset:
        # Priorities count for more than fairness.
        are_equals = store.lanes[USUAL_PRIORITY].size == store.ready
        return groups.in_turn() if are_equals else store.candidates(None, 0, now)
    return matches(store, query, offset, now)


def _test_for(query: st.Query, offset: int, now: int) -> Callable[[Entry], bool]:
    """For a FIFO table, where a row that is passed over holds back the rest of its group."""
    if query.where is None and not offset:
        return bool
    holds = None if query.where is None else compile_condition(query.where, now)
    positions = count()
    return lambda entry: (
        next(positions) >= offset and (holds is None or bool(holds(fields_of(entry))))
    )


def matches(store: Store, query: st.Query, offset: int, now: int) -> Iterable[Entry]:
    entries = store.candidates(query.where, offset, now)
    return entries if query.where is None else _tested(entries, compile_condition(query.where, now))


def _tested(entries: Iterable[Entry], holds: Predicate) -> Iterator[Entry]:
    for entry in entries:
        yield entry if entry is not MISS and holds(fields_of(entry)) else MISS


async def gather(
    entries: Iterable[Entry], limit: int | None, scan_ms: int | None, time_slice: TimeSlice
) -> list[Entry]:
    """As many as were found in the time."""
    found: list[Entry] = []
    deadline = inf if scan_ms is None else time_slice.stopwatch() + scan_ms / 1000
    for entry in entries if limit != 0 else ():
        if entry is not MISS:
            found.append(entry)
        if len(found) == limit or (scan_ms is not None and time_slice.stopwatch() >= deadline):
            break
        if time_slice.is_over():
            await WAKEUP
    return found


async def tally(entries: Iterable[Entry], scan_ms: int | None, time_slice: TimeSlice) -> int:
    found = 0
    deadline = inf if scan_ms is None else time_slice.stopwatch() + scan_ms / 1000
    for entry in entries:
        found += entry is not MISS
        if scan_ms is not None and time_slice.stopwatch() >= deadline:
            cause = "MaxScanTimeMs ran out before the count was complete"
            raise UniformError(Code.INTERRUPTED, cause)
        if time_slice.is_over():
            await WAKEUP
    return found
