"""A table, and how rows enter it.

A statement does everything that can fail before it changes anything, so an error of any kind
leaves the table as it was.
"""

from collections.abc import Callable
from itertools import chain

from uniform.actors.messages.requests import NO_LIMITS, Append, QueryLimits, Unbuffer
from uniform.actors.messages.results import Appended, Outcome, Stored, Written
from uniform.actors.rows.documents import Admitted, Intake, place, place_transient
from uniform.actors.runtime.ids import uuids
from uniform.actors.runtime.task import WAKEUP
from uniform.actors.runtime.time_slice import TimeSlice
from uniform.actors.shared.quota import ROW_OVERHEAD, Quota
from uniform.actors.store.admission import FifoAdmission
from uniform.actors.store.groups import FifoGroups
from uniform.actors.store.indexes import Index
from uniform.actors.store.store import MOST_DUE_AT_ONCE, Store
from uniform.actors.table.counters import Counters
from uniform.grammar.errors import Code, UniformError
from uniform.grammar.options.attributes import Settings
from uniform.grammar.options.tables import IndexOptions, TableOptions
from uniform.grammar.statements import Insert, TableStatement

_Admit = Callable[[list[bytes], int], list[Admitted]]


class Table:
    def __init__(
        self, name: str, options: TableOptions, quota: Quota, time_slice: TimeSlice
    ) -> None:
        self.name, self.quota, self.time_slice = name, quota, time_slice
        self.is_buffer = name.startswith("@")
        self.store = Store(options, time_slice)
        self.counters = Counters()
        # A receive got nothing because too many rows were in flight.
        self.is_withholding = False
        self._intake = Intake()
        self.uuids = uuids()
        settings = Settings() if self.is_buffer else Settings.of(name, options.attributes)
        self.admission = FifoAdmission(self.store, settings)
        self.fifo = self.store.groups = FifoGroups(settings) if settings.is_fifo else None
        self.configure(options, 0)

    def configure(self, options: TableOptions, now: int) -> None:
        if not self.is_buffer:
            self.admission.configure(Settings.of(self.name, options.attributes), now)
        self._has_admission = bool(self.fifo or self.admission.settings.delay_seconds)
        self.options = self.store.options = options
        limits = QueryLimits.of(options.force_limit, options.force_offset, options.max_scan_time_ms)
        self.own_limits = NO_LIMITS if limits == NO_LIMITS else limits

    @property
    def departed(self) -> int:
        return self.counters.inserted - self.store.held

    @property
    def row_count(self) -> int:
        return self.store.held

    @property
    def weight(self) -> int:
        """About how many bytes it comes to in a snapshot."""
        store, remembered = self.store, len(self.admission.seen)
        return (
            store.bytes
            + 80 * (store.held - store.ready + len(store.redeliverable))
            + 160 * remembered
        )

    def close(self) -> None:
        """Frees the rows now. The garbage collector might not come for hours."""
        self.quota.tables.discard(self)
        self.store.is_journalled = False
        self.admission.seen.clear()
        for _ in self.store.clear().__await__():
            pass

    async def advance(self, now: int) -> None:
        """No statement may see a row that has expired, however many do so at once."""
        expired = MOST_DUE_AT_ONCE
        while expired == MOST_DUE_AT_ONCE:
            expired = self.store.advance(now)
            self.counters.expired += expired
            if expired and self.time_slice.is_over():
                await WAKEUP

    def limits_with(self, imposed: QueryLimits) -> QueryLimits:
        return imposed if self.own_limits is NO_LIMITS else imposed.within(self.own_limits)

    def insert(self, insert: Insert, limits: QueryLimits, now: int) -> Stored:
        return self._add(self._intake.admit, insert.values, now)

    def insert_together(self, statements: list[TableStatement], now: int) -> list[Outcome]:
        """Empty if the statements must be run one by one."""
        values: list[bytes] = []
        for statement in statements:
            if type(statement) is not Insert or len(its_own := statement.values) != 1:
                return []
            values.append(its_own[0])
        return [*self._add_singles(self._intake.admit, values, now)]

    def append(self, append: Append, limits: QueryLimits, now: int) -> Appended:
        pushes, transient = append.pushes, append.is_transient and not self.is_buffer
        if 1 < len(pushes) == sum(map(len, pushes)):
            singles = list(chain.from_iterable(pushes))
            if stored := self._add_singles(self._place, singles, now):
                return Appended([*stored])
        outcomes: list[Written] = []
        for rows in pushes:
            try:
                outcomes.append(self._add(place_transient if transient else self._place, rows, now))
            except UniformError as refusal:
                outcomes.append(refusal.with_traceback(None))
        return Appended(outcomes)

    def unbuffer(self, unbuffer: Unbuffer, limits: QueryLimits, now: int) -> Stored:
        lease = self.store.buffer.holds.leases.get(unbuffer.receipt) if self.store.buffer else None
        if lease is None:
            raise UniformError(Code.BAD_VALUE, "the row is no longer in the buffer")
        with self.store.keys_lent_by(lease.entry):
            return self._add(self._place, [unbuffer.row], now, is_a_move=True)

    def _add(self, admit: _Admit, values: list[bytes], now: int, is_a_move: bool = False) -> Stored:
        """One statement's rows: all of them, or none."""
        store = self.store
        try:
            # A FIFO table drops duplicates first.
            if store.held + len(values) > self.options.size and not self.fifo:
                raise self.full(len(values))
            self.quota.claim(_weight_of(values), is_a_move)
            if self._has_admission:
                return self._add_through_admission(admit(values, now), now)
            store.add(admit(values, now), now)
        except UniformError:
            self.counters.refused += len(values)
            raise
        self.counters.inserted += len(values)
        return Stored(len(values), store.ready, self.name)

    def _add_through_admission(self, rows: list[Admitted], now: int) -> Stored:
        def check_room(count: int) -> None:
            if count and held + count > self.options.size:
                raise self.full(count)

        held = self.store.held
        marks = self.admission.add(rows, now, check_room)
        self.counters.inserted += self.store.held - held
        self.counters.deduplicated += len(rows) - (self.store.held - held)
        return Stored(len(rows), self.store.ready, self.name, marks)

    def _add_singles(self, admit: _Admit, values: list[bytes], now: int) -> list[Stored]:
        """A pipeline of one-row statements, for the price of one. Empty if any has a place of its
        own or would be refused, and then nothing has changed."""
        store, count = self.store, len(values)
        if store.held + count > self.options.size or self._has_admission:
            return []
        try:
            self.quota.claim(_weight_of(values))
            rows = admit(values, now)
            if not all(isinstance(row, bytes) for row in rows):
                return []
            store.add(rows, now)
        except UniformError:
            return []
        self.counters.inserted += count
        return [Stored(1, store.ready - later, self.name) for later in range(count - 1, -1, -1)]

    def _place(self, rows: list[bytes], now: int) -> list[Admitted]:
        # A buffer keeps the order of arrival; priorities and delays are for the table.
        return [*rows] if self.is_buffer else [place(row, now) for row in rows]

    async def ensure_index(self, column: str) -> None:
        """For what Uniform itself looks up, once for every web request."""
        if not any(index.column == column for index in self.store.indexes.values()):
            options = IndexOptions(table=self.name, key=column)
            await self.store.add_index(Index(f"(automatic, on {column})", options))

    def full(self, wanted: int) -> UniformError:
        held, size = self.store.held, self.options.size
        cause = (
            f"Table full: '{self.name}' holds {held} of {size} rows and cannot take {wanted} more"
        )
        return UniformError(Code.TABLE_FULL, cause)


def _weight_of(values: list[bytes]) -> int:
    return sum(len(value) + ROW_OVERHEAD for value in values)
