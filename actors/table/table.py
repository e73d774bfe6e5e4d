"""What each statement does to a table.

A statement does everything that can fail before it changes anything, so an error of any kind
leaves the table as it was.
"""

from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from time import perf_counter

from msgspec import Struct

from uniform.actors.messages import UNBOUNDED, Bounds, least
from uniform.actors.results import Affected, Rows, Scalar, Stored
from uniform.actors.table.entries import Entry, fields_of, row_of
from uniform.actors.table.rows import Intake, project
from uniform.actors.table.store import Store
from uniform.grammar import statements as st
from uniform.grammar.errors import Code, UniformError
from uniform.grammar.options import TableOptions
from uniform.grammar.predicates import compile_condition

_LONGEST = 2**62


class Counters(Struct, rename="pascal"):
    inserted: int = 0
    popped: int = 0
    deleted: int = 0
    refused: int = 0


class _OutOfTime(Exception):
    pass


class Table:
    def __init__(
        self, name: str, options: TableOptions, stopwatch: Callable[[], float] = perf_counter
    ) -> None:
        self.name = name
        self.store = Store()
        self.counters = Counters()
        self._intake = Intake()
        self._stopwatch = stopwatch
        # Rows that became ready since the waiters last looked.
        self.arrivals: list[Entry] = []
        self.configure(options)

    def configure(self, options: TableOptions) -> None:
        self.options = options
        bounds = Bounds.of(options.force_limit, options.force_offset, options.max_scan_time_ms)
        self._bounds = UNBOUNDED if bounds == UNBOUNDED else bounds

    def bounds_with(self, imposed: Bounds) -> Bounds:
        return imposed if self._bounds is UNBOUNDED else imposed.within(self._bounds)

    def insert(self, insert: st.Insert, bounds: Bounds, now: int) -> Stored:
        store, values = self.store, insert.values
        try:
            if store.held + len(values) > self.options.size:
                raise self._full(len(values))
            self.arrivals += store.add(self._intake.admit(values, now))
        except UniformError:
            self.counters.refused += len(values)
            raise
        self.counters.inserted += len(values)
        return Stored(len(values), store.held)

    def select(self, select: st.Select, bounds: Bounds, now: int) -> Rows:
        plain = select.where is None and not (select.offset or select.columns or select.peek)
        if plain and select.limit == 1 and bounds is self._bounds is UNBOUNDED:
            if (row := self.store.pop_head()) is None:
                return Rows([])
            self.counters.popped += 1
            return Rows([row])
        return self.take(select, self.find(select, bounds, now))

    def find(self, select: st.Select, bounds: Bounds, now: int) -> list[Entry]:
        bounds = self.bounds_with(bounds)
        offset, limit = max(select.offset, bounds.offset), least(select.limit, bounds.limit)
        return self._gather(self._matches(select, offset, bounds.scan_ms, now), limit)

    def take(self, select: st.Select, found: list[Entry]) -> Rows:
        rows = list(map(row_of, found))
        if select.columns:
            rows = [project(row, select.columns) for row in rows]
        if not select.peek:
            self.store.remove(found)
            self.counters.popped += len(found)
        return Rows(rows, tuple([label for label, _ in select.columns]))

    def delete(self, delete: st.Delete, bounds: Bounds, now: int) -> Affected:
        matches = self._matches(delete, delete.offset, self.bounds_with(bounds).scan_ms, now)
        found = self._gather(matches, delete.limit)
        self.store.remove(found)
        self.counters.deleted += len(found)
        return Affected(len(found))

    def truncate(self, truncate: st.Truncate, bounds: Bounds, now: int) -> Affected:
        count = self.store.held
        self.store.clear()
        self.counters.deleted += count
        return Affected(count)

    def count(self, count: st.Count, bounds: Bounds, now: int) -> Scalar | Rows:
        # As in SQL, LIMIT applies to the one row of the answer.
        if count.limit == 0 or count.offset:
            return Rows([], (count.label,))
        if count.where is None:
            return Scalar(count.label, self.store.held)
        matches = self._matches(count, 0, self.bounds_with(bounds).scan_ms, now)
        try:
            return Scalar(count.label, sum(1 for _ in matches))
        except _OutOfTime:
            cause = "MaxScanTimeMs ran out before the count was complete"
            raise UniformError(Code.INTERRUPTED, cause) from None

    def range(self, positions: st.Range, bounds: Bounds, now: int) -> Rows:
        ready = self.store.held
        first, last = (at + ready if at < 0 else at for at in (positions.first, positions.last))
        first = max(first, 0)
        found = self._gather(self.store.candidates(None, first), max(last + 1 - first, 0))
        return Rows(list(map(row_of, found)))

    def _matches(
        self, query: st.Query, offset: int, scan_ms: int | None, now: int
    ) -> Iterable[Entry]:
        entries = self.store.candidates(query.where, offset)
        if scan_ms is not None:
            entries = self._until(self._stopwatch() + scan_ms / 1000, entries)
        if query.where is None:
            return entries
        holds = compile_condition(query.where, now)
        return (entry for entry in entries if holds(fields_of(entry)))

    def _until(self, deadline: float, entries: Iterable[Entry]) -> Iterator[Entry]:
        for entry in entries:
            yield entry
            if self._stopwatch() >= deadline:
                raise _OutOfTime

    @staticmethod
    def _gather(matches: Iterable[Entry], limit: int | None) -> list[Entry]:
        found: list[Entry] = []
        try:
            for entry in islice(matches, least(limit, _LONGEST)):
                found.append(entry)
        except _OutOfTime:
            pass
        return found

    def _full(self, wanted: int) -> UniformError:
        held, size = self.store.held, self.options.size
        cause = (
            f"Table full: '{self.name}' holds {held} of {size} rows and cannot take {wanted} more"
        )
        return UniformError(Code.TABLE_FULL, cause)
