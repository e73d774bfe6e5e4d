"""Delivers the rows of one pipeline, and acknowledges, retries or gives up on each."""

from collections.abc import Callable, Coroutine, Iterable, Iterator, Sequence
from functools import partial
from itertools import count, groupby
from typing import Any, TypeVar

from twisted.internet.defer import CancelledError
from twisted.internet.interfaces import IReactorTime

from uniform.actors.rows.documents import project, with_columns, without_delay
from uniform.actors.worker.failed_rows import FailedRows
from uniform.actors.worker.local import TableSource
from uniform.actors.worker.pipeline import (
    DeliveryError,
    Fetch,
    LeasedRow,
    NoRoom,
    PermanentError,
    Pipeline,
    TransientError,
)
from uniform.actors.worker.schedule import Schedule
from uniform.actors.worker.session_pool import SessionPool
from uniform.actors.worker.stats import WorkerStats
from uniform.actors.worker.timeouts import TimedOut, Timeouts
from uniform.grammar.errors import UniformError
from uniform.grammar.expressions import Column
from uniform.grammar.limits import MAX_DELIVERY_BYTES, MAX_DURATION_MS
from uniform.grammar.options.workers import WorkerOptions
from uniform.grammar.values import Fields, from_json, to_text

T = TypeVar("T")

# How long to pause when delivered rows turn out still to be there, as they do under READ_ONLY.
_SECONDS_BETWEEN_REREADS = 1


class Retry:
    """Rows to deliver after a pause: those that failed, and then the rest of their FIFO groups."""

    def __init__(self, rows: list[LeasedRow], seconds: float) -> None:
        self.rows, self.seconds = rows, seconds


class Delivery:
    def __init__(
        self,
        pipeline: Pipeline,
        columns: tuple[tuple[str, Column], ...],
        options: WorkerOptions,
        sessions: SessionPool,
        schedule: Schedule,
        stats: WorkerStats,
        clock: IReactorTime,
    ) -> None:
        # Rows that were taken and have yet to be settled, by receipt.
        self.leased: dict[bytes, LeasedRow] = {}
        self._failed_rows, self._keeps_groups = FailedRows(), pipeline.keeps_groups
        self._source, self._sink, self._origin = pipeline.source, pipeline.sink, pipeline.origin
        self._columns, self._options, self._sessions = columns, options, sessions
        self._schedule, self._stats, self._clock = schedule, stats, clock
        self._timeouts = Timeouts(clock)

    async def take(self, most: int, seconds: float) -> list[LeasedRow]:
        """Raises DeliveryError."""
        skip = self._failed_rows.to_skip(self._clock.seconds())
        rows = await self._take(Fetch(most, skip=skip)) if skip else []
        if not rows:
            rows = await self._take(Fetch(most, seconds))
            self._failed_rows.note_taken_from_head(rows)
        self.leased.update({row.receipt: row for row in rows})
        return rows

    def batches(self, rows: list[LeasedRow]) -> Iterable[list[LeasedRow]]:
        """The rows, cut into batches that may be delivered at the same time."""
        return [rows] if self._keeps_groups else self._deliveries_of(rows)

    async def run(self, rows: list[LeasedRow]) -> list[Retry]:
        """One try at each row. If this is cancelled, the unsettled rows stay leased."""
        if not (self._keeps_groups or self._schedule.is_paused):
            _, retry = await self._deliver(rows)
            return [retry] if retry else []
        retries: list[Retry] = []
        # The FIFO groups that have had a failure. Without a retry, their later rows go back.
        blocked: dict[str, Retry | None] = {}
        for some in self._deliveries_of(rows) if self._keeps_groups else [rows]:
            due: list[LeasedRow] = []
            returned: list[LeasedRow] = []
            for row in some:
                if self._schedule.is_paused and not row.tries:
                    returned.append(row)
                elif not blocked or _group_of(row) not in blocked:
                    due.append(row)
                elif awaited := blocked[_group_of(row)]:
                    awaited.rows.append(row)
                else:
                    returned.append(row)
            if returned:
                await self._nack(returned)
            stayed, retry = await self._deliver(due)
            if retry:
                retries.append(retry)
            if self._keeps_groups:
                blocked |= dict.fromkeys(map(_group_of, retry.rows if retry else ()), retry)
                blocked |= dict.fromkeys(map(_group_of, stayed))
        return retries

    async def _nack(self, untried: list[LeasedRow]) -> None:
        await self._tell_source(partial(self._source.nack, self._let_go(untried), 0))

    def _deliveries_of(self, rows: list[LeasedRow]) -> Iterator[list[LeasedRow]]:
        """Two rows of a FIFO group travel together only if the second cannot arrive alone."""
        most = self._sink.rows_at_once()
        are_apart = self._keeps_groups and not self._sink.is_all_or_nothing
        if most == 1:
            yield from [[row] for row in rows]
            return
        if (
            len(rows) <= most
            and not are_apart
            and sum([len(row.data) for row in rows]) <= MAX_DELIVERY_BYTES
        ):
            yield rows
            return
        start, size, groups = 0, 0, set[str]()
        for at, row in enumerate(rows):
            size += len(row.data)
            is_full = at - start == most or size > MAX_DELIVERY_BYTES
            if at > start and (is_full or (are_apart and _group_of(row) in groups)):
                yield rows[start:at]
                start, size, groups = at, len(row.data), set()
            if are_apart:
                groups.add(_group_of(row))
        yield rows[start:]

    async def _deliver(self, rows: list[LeasedRow]) -> tuple[list[LeasedRow], Retry | None]:
        """Gives the rows that were given up on and stay in their table, and those to retry."""
        stayed: list[LeasedRow] = []
        for row in rows:
            if row.unreadable:
                stayed, rows = await self._give_up_unreadable(rows)
                break
        while rows:
            failures = await self._try(rows)
            delivered = [r for at, r in enumerate(rows) if at not in failures] if failures else rows
            self._stats.delivered += len(delivered)
            if self._sink.removes_rows:
                self._let_go(delivered)
            else:
                await self._ack(delivered)
            if not failures:
                break
            again: list[LeasedRow] = []
            given_up: list[tuple[LeasedRow, DeliveryError]] = []
            for at, failure in sorted(failures.items()):
                rows[at].tries += 1
                if isinstance(failure, TransientError):
                    self._schedule.obey_retry_after(failure.retry_after)
                if self._is_worth_another(failure, rows[at].tries):
                    self._stats.note(failure)
                    again.append(rows[at])
                else:
                    given_up.append((rows[at], failure))
            stayed += await self._give_up(given_up)
            if rows := again:
                self._stats.retried += len(rows)
                if not any(isinstance(each, NoRoom) for each in failures.values()):
                    return stayed, Retry(rows, self._schedule.backoff(rows[0].tries))
                await self._schedule.sleep(self._schedule.backoff(1))
        return stayed, None

    async def _give_up_unreadable(
        self, rows: list[LeasedRow]
    ) -> tuple[list[LeasedRow], list[LeasedRow]]:
        """Gives those of them that stay in their table, and the rows that can be delivered."""
        unreadable = [(row, PermanentError(row.unreadable)) for row in rows if row.unreadable]
        stayed = await self._give_up(unreadable)
        rows = [row for row in rows if not row.unreadable]
        if stayed and self._keeps_groups:
            # Rows behind an unreadable one in its FIFO group must not be delivered before it.
            groups = set(map(_group_of, stayed))
            if behind := [row for row in rows if _group_of(row) in groups]:
                await self._nack(behind)
                rows = [row for row in rows if row.receipt in self.leased]
        return stayed, rows

    async def extend_leases(self) -> None:
        if self.leased:
            await self._tell_source(partial(self._source.extend, list(self.leased.values())))

    async def close(self) -> None:
        rows, self.leased = list(self.leased.values()), {}
        try:
            if rows:
                await self._tell_source(partial(self._source.nack, rows, 0))
        finally:
            self._timeouts.close()
            self._source.close()
            self._sink.close()

    async def _take(self, fetch: Fetch) -> list[LeasedRow]:
        return await self._timed(self._source.take(fetch), "the source", fetch.seconds)

    def _is_worth_another(self, failure: DeliveryError, tries: int) -> bool:
        is_transient = isinstance(failure, TransientError) and tries <= self._options.retries
        return is_transient or isinstance(failure, NoRoom)

    async def _try(self, rows: list[LeasedRow]) -> dict[int, DeliveryError]:
        try:
            if not rows[0].tries and (seconds := self._sink.seconds_before(rows[0])):
                await self._schedule.sleep(seconds)
            await self._schedule.until_welcome()
            for row in rows if self._columns else ():
                row.data = project(row.whole, self._columns)
        except UniformError as refusal:
            return dict.fromkeys(range(len(rows)), DeliveryError.of(refusal))
        except DeliveryError as failure:
            return dict.fromkeys(range(len(rows)), failure)
        began = self._clock.seconds()
        try:
            return await self._timed(self._sink.deliver(rows), "the destination")
        except DeliveryError as failure:
            return dict.fromkeys(range(len(rows)), failure)
        finally:
            self._stats.timed(self._clock.seconds() - began)

    async def _give_up(
        self, given_up: Sequence[tuple[LeasedRow, DeliveryError]]
    ) -> list[LeasedRow]:
        for _, failure in given_up:
            self._stats.note(failure)
        self._stats.failed += len(given_up)
        staying = rows = [row for row, _ in given_up]
        if rows and self._options.dest_table:
            refusals = await self._divert(given_up)
            for refusal in refusals.values():
                self._stats.note_about_dest(DeliveryError.of(refusal))
            self._stats.diverted += len(rows) - len(refusals)
            staying = [rows[at] for at in sorted(refusals)]
        causes = {row.receipt: self._stats.told(failure) for row, failure in given_up}
        for (attempt, cause), run in groupby(staying, lambda r: (r.attempt, causes[r.receipt])):
            delay_ms = min(self._schedule.rest_ms(attempt), MAX_DURATION_MS)
            some = self._let_go([*run])
            await self._tell_source(partial(self._source.nack, some, delay_ms, cause))
            self._failed_rows.note_nack(some, self._clock.seconds() + delay_ms / 1000)
        return staying

    async def _divert(
        self, given_up: Sequence[tuple[LeasedRow, DeliveryError]]
    ) -> dict[int, UniformError]:
        """Moves the rows to DestTable. Gives its refusals by position."""
        rows, table = [row for row, _ in given_up], self._options.dest_table
        marks: list[Fields] = [
            {"u_error": self._stats.told(failure), "u_source": self._origin}
            for _, failure in given_up
        ]
        if isinstance(self._source, TableSource):
            refusals = await self._source.divert(rows, table, marks)
            self._let_go([row for at, row in enumerate(rows) if at not in refusals])
            return refusals
        marked = [with_columns(without_delay(row.whole), mark) for row, mark in zip(rows, marks)]
        refusals = await self._sessions.store(table, marked)
        await self._ack([row for at, row in enumerate(rows) if at not in refusals])
        return refusals

    async def _ack(self, rows: list[LeasedRow]) -> None:
        if rows and not await self._tell_source(partial(self._source.ack, self._let_go(rows))):
            self._schedule.hold_off(_SECONDS_BETWEEN_REREADS)

    def _let_go(self, rows: list[LeasedRow]) -> list[LeasedRow]:
        for row in rows:
            self.leased.pop(row.receipt, None)
        return rows

    async def _tell_source(self, call: Callable[[], Coroutine[Any, Any, T]]) -> T | None:
        """If the source cannot be told, it takes the rows back by itself in time."""
        for tries in count(1):
            try:
                return await self._timed(call(), "the source")
            except DeliveryError as failure:
                self._stats.note(failure)
                if self._schedule.is_stopped or not self._is_worth_another(failure, tries):
                    break
            await self._schedule.sleep(self._schedule.backoff(tries))
        return None

    async def _timed(self, work: Coroutine[Any, Any, T], whose: str, extra_seconds: float = 0) -> T:
        """Any failure comes out as a DeliveryError, unless the worker itself cancelled the work."""
        try:
            return await self._timeouts.within(
                self._options.timeout_ms / 1000 + extra_seconds, work
            )
        except TimedOut:
            raise TransientError(
                f"{whose} took over {self._options.timeout_ms} ms (TimeoutMs)"
            ) from None
        except UniformError as refusal:
            raise DeliveryError.of(refusal) from None
        except (DeliveryError, CancelledError):
            raise
        except Exception:
            raise self._stats.fault() from None


def _group_of(row: LeasedRow) -> str:
    return to_text(from_json(row.whole).get("MessageGroupId"))
