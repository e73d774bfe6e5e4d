"""A table or a front buffer: its store, its options and its counters."""

from uniform.actors.journal.replay import ReplayedTable
from uniform.actors.journal.snapshots import TableSnapshot
from uniform.actors.messages.limits import NO_LIMITS, QueryLimits, limits_of
from uniform.actors.rows.holds import NEVER
from uniform.actors.rows.lanes import Lanes
from uniform.actors.rows.segment import Segment
from uniform.actors.runtime.clock import Clock
from uniform.actors.runtime.ids import UuidSupply
from uniform.actors.runtime.task import WAKEUP
from uniform.actors.runtime.time_slice import TimeSlice
from uniform.actors.shared.quota import ROW_OVERHEAD
from uniform.actors.shared.stream import Stream
from uniform.actors.store.admission import FifoAdmission
from uniform.actors.store.backoff import Backoff
from uniform.actors.store.deduplication import Deduplication
from uniform.actors.store.entries import Entries
from uniform.actors.store.indexes import Index
from uniform.actors.store.leases import Leases
from uniform.actors.store.reservations import Reservations
from uniform.actors.store.store import MOST_DUE_AT_ONCE, Store
from uniform.actors.table.counters import Counters
from uniform.actors.table.opening import TableStorage
from uniform.actors.table.pending_replies import PendingReplies
from uniform.actors.table.refusals import LastRefusal
from uniform.actors.table.staged import Staged
from uniform.grammar.errors import Code, UniformError, no_such
from uniform.grammar.options.attributes import Settings
from uniform.grammar.options.tables import IndexOptions, TableOptions


class Table:
    def __init__(
        self,
        name: str,
        options: TableOptions,
        clock: Clock,
        storage: TableStorage,
        time_slice: TimeSlice,
        number: int = 1,
        replayed: ReplayedTable | None = None,
    ) -> None:
        """A buffer has a negative number."""
        self.name, self.number, self.is_buffer = name, number, number < 0
        self.clock, self.time_slice = clock, time_slice
        self.journal, self.quota, self.activity = storage.journal, storage.quota, storage.activity
        self.counters, self.uuids = Counters(), UuidSupply()
        self.last_refusal = LastRefusal()
        # When a reader last took a row, or else when the table was opened.
        self.taken_at = clock.ms()
        # A receive got nothing because too many rows were in flight.
        self.is_withholding = False
        self.is_locked, self.staged = False, Staged()
        # A proc that looks for columns in its rows when they are read, if there is one.
        self.column_reader = ""
        # Once a web client has waited for a reply here.
        self.pending_replies: PendingReplies | None = None
        # For each session that counts against LongPollMaxClients, how many places it holds.
        self._places: dict[int, int] = {}
        self.drops_duplicates = self.is_exact = self.is_retired = False
        settings = self._settings_in(options)
        self.lanes = replayed.lanes if replayed else Lanes()
        self.store = Store(self.lanes, settings, time_slice)
        self.leases = Leases(self.store)
        self.reservations = Reservations(self.store, self.leases)
        self.dedup = Deduplication(self.store, settings.dedups_by_group or not settings.is_fifo)
        self.admission = (
            FifoAdmission(self.store, self.leases, self.dedup, settings)
            if settings.is_fifo
            else None
        )
        self.configure(options, 0)
        if replayed:
            self.leases.restore(clock.ms())
            self.counters.inserted = self.lanes.held
            highest_number = self.dedup.load(replayed.dedup_entries)
            if self.admission:
                self.admission.restore(highest_number)
        self.store.is_journalled = self.journal.is_recording
        self._sizes = storage.sizes
        self._sizes.tables.add(self)

    def join(self, stream: Stream, replayed: ReplayedTable | None) -> None:
        entries = Entries(stream, self.name, self.number, self.lanes, self.store.note)
        self.store.entries = entries
        if replayed:
            entries.restore(replayed.cursor, [*replayed.consumers], self.clock.ms())

    def entries(self, stream: str = "") -> Entries:
        """Raises UniformError if a list, or a group of another stream than the one given, has
        taken the name of the group that a client meant."""
        entries = self.store.entries
        if entries is None or (stream and entries.stream.name != stream):
            raise no_such("Group", self.name, ())
        return entries

    def configure(self, options: TableOptions, now: int) -> None:
        settings = self._settings_in(options)
        self.options, self.size, self.delay_ms = (
            options,
            options.size,
            1000 * settings.delay_seconds,
        )
        self.last_refusal.forget()
        self.is_exact = options.is_exact()
        self.own_limits = limits_of(
            options.force_limit, options.force_offset, options.max_scan_time_ms
        )
        self.store.configure(options)
        self.store.partition(settings)
        self.leases.max_attempts = options.max_attempts
        self.leases.backoff = Backoff(options) if options.backoff_ms else None
        self.dedup.column = "" if self.is_buffer else options.dedup_key
        self.dedup.window_ms = options.dedup_window_ms
        self.drops_duplicates = settings.is_fifo or self.dedup.column != ""
        if self.admission:
            self.admission.configure(settings, now)

    def _settings_in(self, options: TableOptions) -> Settings:
        return Settings() if self.is_buffer else Settings.of(self.name, options.attributes)

    @property
    def departed(self) -> int:
        return self.counters.inserted - self.lanes.held

    @property
    def row_count(self) -> int:
        return self.lanes.held

    @property
    def ready_count(self) -> int:
        return self.lanes.ready

    @property
    def snapshot_bytes(self) -> int:
        lanes, window = self.lanes, self.dedup.window.packed_bytes
        return lanes.payload_bytes + 32 * lanes.held + 80 * (lanes.held - lanes.ready) + window

    @property
    def memory_bytes(self) -> int:
        return self.snapshot_bytes + ROW_OVERHEAD * self.lanes.held + self.dedup.window.packed_bytes

    def note_refusal(self, refusal: UniformError, now: int) -> None:
        self.last_refusal.note(refusal, self.counters.inserted, self.lanes.held, now)

    def limits_with(self, imposed: QueryLimits) -> QueryLimits:
        return imposed if self.own_limits is NO_LIMITS else imposed.within(self.own_limits)

    async def advance(self, now: int) -> None:
        """Does what has fallen due. No statement may see an expired row, however many there are."""
        expired = MOST_DUE_AT_ONCE
        while expired == MOST_DUE_AT_ONCE:
            self.store.due = NEVER
            self.leases.advance(now)
            self.dedup.forget_old(now)
            expired = self.store.expire(now)
            self.counters.expired += expired
            if expired and self.time_slice.is_over():
                await WAKEUP

    def hold_place(self, number: int) -> None:
        """For a session that waits, or will shortly."""
        most = self.options.long_poll_max_clients
        if number not in self._places and len(self._places) >= most:
            cause = f"'{self.name}' already has {most} waiting clients (LongPollMaxClients)"
            raise UniformError(Code.TOO_MANY_WAITERS, cause)
        self._places[number] = self._places.get(number, 0) + 1

    def give_up_place(self, number: int) -> None:
        if (left := self._places.pop(number, 1) - 1) > 0:
            self._places[number] = left

    def has_index(self, column: str) -> bool:
        return any([index.column == column for index in self.store.indexes.every])

    async def ensure_index(self, column: str) -> None:
        """For what Uniform itself looks up, once for every web request."""
        if not self.has_index(column):
            options = IndexOptions(table=self.name, key=column)
            await self.store.add_index(Index(f"(automatic, on {column})", options))

    async def clear(self) -> None:
        await self.store.clear()
        self.leases.exhausted.clear()
        self.dedup.load([])

    async def snapshot(self, reply_key: bytes) -> TableSnapshot:
        segments: list[Segment] = []
        for segment in self.lanes.segments():
            segments.append(segment.copy())
            if self.time_slice.is_over():
                await WAKEUP
        window = self.dedup.window.packed()
        reserved = [each.row_ids[0] for each in self.reservations.by_key.values()]
        of_stream = self.store.entries.as_changes() if self.store.entries is not None else []
        return TableSnapshot(segments, window, reply_key, reserved, of_stream)

    def close(self) -> None:
        """Frees the rows now. The garbage collector might not come for hours."""
        self._sizes.tables.discard(self)
        self.store.is_journalled = False
        self.store.changes.clear()
        if self.store.entries is not None:
            self.store.entries.close()
            self.store.entries = None
        for _ in self.clear().__await__():
            pass
