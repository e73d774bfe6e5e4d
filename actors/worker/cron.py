"""CRON: a source of ticks, and the sink that stores a row for each.

A tick's row and the note that the tick has been dealt with are in one record of the journal.
"""

from functools import partial
from itertools import islice, takewhile

from twisted.internet.task import deferLater

from uniform.actors.journal.changes import Ticked
from uniform.actors.messages.envelopes import Outcomes
from uniform.actors.messages.results import Stored, result_in
from uniform.actors.rows.intake import admit
from uniform.actors.runtime.ids import UuidSupply
from uniform.actors.session.session import Session
from uniform.actors.session.transactions import run_together
from uniform.actors.worker.context import WorkerContext
from uniform.actors.worker.pipeline import (
    DeliveryError,
    Fetch,
    LeasedRow,
    Pipeline,
    Sink,
    Source,
    TransientError,
)
from uniform.grammar import statements as st
from uniform.grammar.errors import UniformError
from uniform.grammar.formats.times import format_timestamp
from uniform.grammar.limits import MAX_DELIVERY_BYTES
from uniform.grammar.options.worker_classes import CronOptions
from uniform.grammar.values import to_json

# A tick is missed only once it is so late, and so a restart or a failover misses none.
_GRACE_SECONDS = 60
_MOST_TICKS = 100


class Cron(Source, Sink):
    """Ticks are stored in order, so no more are taken while any are unsettled."""

    most_rows, removes_rows = _MOST_TICKS, True

    def __init__(self, worker: WorkerContext[CronOptions]) -> None:
        self._worker, self._options, self._line = worker, worker.options, worker.options.line()
        self._schedule = f"{worker.options.cron} {worker.options.time_zone}"
        self._is_unsettled = self._is_storing = False
        self._not_before = 0.0
        admit([self._row_for(0)], UuidSupply(), 0)

    def pipeline(self) -> Pipeline:
        return Pipeline(self, self, self._options.table)

    async def take(self, fetch: Fetch) -> list[LeasedRow]:
        clock, ticks = self._worker.clock, list[int]()
        if not self._is_unsettled and clock.seconds() >= self._not_before:
            ticks = self._due_after(await self._worker.sessions.call(self._last_tick))
        if ticks:
            self._is_unsettled = True
        elif fetch.seconds:
            await deferLater(clock, max(1 - self._worker.now() % 1, 0.001))
        return [LeasedRow(b"%d" % tick, 1, row := self._row_for(tick), row) for tick in ticks]

    async def extend(self, rows: list[LeasedRow]) -> None:
        """Nobody else can take a tick."""

    async def nack(self, rows: list[LeasedRow], delay_ms: int, error: str = "") -> None:
        self._is_unsettled, self._not_before = False, self._worker.clock.seconds() + delay_ms / 1000

    async def deliver(self, rows: list[LeasedRow]) -> dict[int, DeliveryError]:
        for at, row in enumerate(rows):
            try:
                await self._worker.sessions.call(partial(self._store, row))
            except UniformError as refusal:
                return dict.fromkeys(range(at, len(rows)), DeliveryError.of(refusal))
        self._is_unsettled = False
        return {}

    def _row_for(self, tick: int) -> bytes:
        return to_json(self._options.fields() | {"u_tick_at": format_timestamp(tick * 1000)})

    def _due_after(self, last: int) -> list[int]:
        now, missed = int(self._worker.now()), self._options.missed_ticks
        late = now - _GRACE_SECONDS - self._options.frequency_ms // 1000
        if missed != "all" and next(self._line.ticks_after(last), now) < late:
            last = max(last, (self._line.last_tick_by(now) if missed == "last" else late) - 1)
        ticks = takewhile(now.__ge__, self._line.ticks_after(last))
        # No more than one delivery holds, or a later one could pass another that has failed.
        fitting = max(MAX_DELIVERY_BYTES // len(self._row_for(0)), 1)
        return list(islice(ticks, min(fitting, _MOST_TICKS)))

    async def _last_tick(self, session: Session) -> int:
        """A new schedule has no ticks from before it began."""
        last = session.context.specs.ticks.get(self._worker.name)
        if last is None or last.schedule != self._schedule:
            last = self._note(session, int(self._worker.now()))
        return last.time

    async def _store(self, row: LeasedRow, session: Session) -> None:
        def note_if_stored(outcomes: Outcomes) -> None:
            if isinstance(outcomes[0], Stored):
                self._note(session, tick)

        # An earlier try may have timed out, and yet be going on, or have succeeded.
        if self._is_storing:
            raise TransientError("the table has yet to answer for an earlier tick")
        tick, last = int(row.receipt), session.context.specs.ticks.get(self._worker.name)
        if last and last.time < tick:
            insert, self._is_storing = st.Insert(self._options.table, [row.data]), True
            try:
                result_in((await run_together(session, [insert], then=note_if_stored))[0])
            finally:
                self._is_storing = False

    def _note(self, session: Session, time: int) -> Ticked:
        ticked = Ticked(self._worker.name, self._schedule, time)
        session.context.specs.apply(ticked)
        session.context.journal.append(0, [ticked])
        return ticked
