"""Carries rows along one leg: tries, tries again, and gives each row its fate."""

from collections.abc import Callable, Coroutine, Iterator
from functools import partial
from itertools import count, groupby
from typing import Any, TypeVar

from twisted.internet.defer import CancelledError, Deferred
from twisted.internet.interfaces import IReactorTime

from uniform.actors.rows.documents import project, with_columns, without_delay
from uniform.actors.worker.cadence import Cadence
from uniform.actors.worker.clerk import Clerk
from uniform.actors.worker.ledger import Ledger
from uniform.actors.worker.parts import Failure, Leg, NoRoom, Passing, Row, Wanted
from uniform.actors.worker.stragglers import Stragglers
from uniform.grammar.errors import UniformError
from uniform.grammar.expressions import Column
from uniform.grammar.limits import MAX_DELIVERY_BYTES, MAX_DURATION_MS
from uniform.grammar.options.workers import WorkerOptions
from uniform.grammar.values import Fields, from_json, to_text

Answer = TypeVar("Answer")

# How long to pause when delivered rows turn out still to be there, as they do under READ_ONLY.
_SECONDS_BETWEEN_REREADS = 1


class Courier:
    def __init__(
        self,
        leg: Leg,
        columns: tuple[tuple[str, Column], ...],
        options: WorkerOptions,
        clerk: Clerk,
        pace: Cadence,
        ledger: Ledger,
        clock: IReactorTime,
    ) -> None:
        # Rows that were taken and have yet to be settled, by ticket.
        self.in_hand: dict[bytes, Row] = {}
        self._stragglers, self._keeps_groups = Stragglers(), leg.keeps_groups
        self._source, self._sink, self._origin = leg.source, leg.sink, leg.origin
        self._columns, self._options, self._clerk = columns, options, clerk
        self._cadence, self._ledger, self._clock = pace, ledger, clock

    async def take(self, most: int, seconds: float) -> list[Row]:
        """Raises Failure."""
        skip = self._stragglers.to_skip(self._clock.seconds())
        rows = await self._take(Wanted(most, skip=skip)) if skip else []
        if not rows:
            rows = await self._take(Wanted(most, seconds))
            self._stragglers.note_taken_from_head(rows)
        self.in_hand.update({row.ticket: row for row in rows})
        return rows

    def loads(self, rows: list[Row]) -> Iterator[list[Row]]:
        """The rows, cut into what may be carried side by side."""
        return iter([rows]) if self._keeps_groups else self._deliveries(rows)

    async def carry(self, rows: list[Row]) -> None:
        """If this is cancelled, the rows that it has not settled stay in hand."""
        blocked: set[str] = set()
        for some in self._deliveries(rows) if self._keeps_groups else [rows]:
            if self._cadence.is_paused:
                await self._put_back([row for row in rows if row.ticket in self.in_hand])
                return
            if behind := [row for row in some if blocked and _group_of(row) in blocked]:
                await self._put_back(behind)
            if some := [row for row in some if row.ticket in self.in_hand] if behind else some:
                stayed = await self._deliver(some)
                blocked.update(map(_group_of, stayed if self._keeps_groups else ()))

    async def _put_back(self, untried: list[Row]) -> None:
        await self._tell_source(partial(self._source.put_back, self._let_go(untried), 0))

    def _deliveries(self, rows: list[Row]) -> Iterator[list[Row]]:
        """Two rows of a FIFO group travel together only if the second cannot arrive alone."""
        start, size, groups = 0, 0, set[str]()
        are_apart = self._keeps_groups and not self._sink.is_all_or_nothing
        for at, row in enumerate(rows):
            size += len(row.data)
            is_full = at - start == self._sink.most_rows or size > MAX_DELIVERY_BYTES
            if at > start and (is_full or (are_apart and _group_of(row) in groups)):
                yield rows[start:at]
                start, size, groups = at, len(row.data), set()
            if are_apart:
                groups.add(_group_of(row))
        yield rows[start:]

    async def _deliver(self, rows: list[Row]) -> list[Row]:
        """Gives the rows that failed and stay in their table."""
        stayed: list[Row] = []
        for tries in count(1):
            failures = await self._try(rows, is_first=tries == 1)
            delivered = [row for at, row in enumerate(rows) if at not in failures]
            self._ledger.delivered += len(delivered)
            await self._remove(delivered)
            again: list[Row] = []
            lost_causes: list[tuple[Row, Failure]] = []
            for at, failure in sorted(failures.items()):
                self._ledger.note(failure)
                if isinstance(failure, Passing):
                    self._cadence.hold_off(failure.retry_after)
                if self._is_worth_another(failure, tries):
                    again.append(rows[at])
                else:
                    lost_causes.append((rows[at], failure))
            stayed += await self._give_up(lost_causes)
            if not (rows := again):
                break
            self._ledger.retried += len(rows)
            is_blocked = any(isinstance(each, NoRoom) for each in failures.values())
            await self._cadence.sleep(self._cadence.backoff(1 if is_blocked else tries))
        return stayed

    async def keep_leases(self) -> None:
        if self.in_hand:
            await self._tell_source(partial(self._source.keep, list(self.in_hand.values())))

    async def close(self) -> None:
        rows, self.in_hand = list(self.in_hand.values()), {}
        try:
            if rows:
                await self._tell_source(partial(self._source.put_back, rows, 0))
        finally:
            self._source.close()
            self._sink.close()

    async def _take(self, wanted: Wanted) -> list[Row]:
        return await self._timed(self._source.take(wanted), "the source", wanted.seconds)

    def _is_worth_another(self, failure: Failure, tries: int) -> bool:
        is_passing = isinstance(failure, Passing) and tries <= self._options.retries
        return is_passing or isinstance(failure, NoRoom)

    async def _try(self, rows: list[Row], is_first: bool) -> dict[int, Failure]:
        try:
            if is_first:
                await self._cadence.sleep(self._sink.seconds_before(rows[0]))
            await self._cadence.until_welcome()
            for row in rows if self._columns else ():
                row.data = project(row.whole, self._columns)
        except UniformError as refusal:
            return dict.fromkeys(range(len(rows)), Failure.of(refusal))
        except Failure as failure:
            return dict.fromkeys(range(len(rows)), failure)
        began = self._clock.seconds()
        try:
            return await self._timed(self._sink.deliver(rows), "the destination")
        except Failure as failure:
            return dict.fromkeys(range(len(rows)), failure)
        finally:
            self._ledger.timed(self._clock.seconds() - began)

    async def _give_up(self, lost_causes: list[tuple[Row, Failure]]) -> list[Row]:
        self._ledger.failed += len(lost_causes)
        staying = rows = [row for row, _ in lost_causes]
        if rows and self._options.dest_table:
            letters = [self._letter(row, failure) for row, failure in lost_causes]
            refusals = await self._clerk.store(self._options.dest_table, letters)
            for refusal in refusals.values():
                self._ledger.note_about_dest(Failure.of(refusal))
            self._ledger.diverted += len(rows) - len(refusals)
            await self._remove([row for at, row in enumerate(rows) if at not in refusals])
            staying = [rows[at] for at in sorted(refusals)]
        for attempt, run in groupby(staying, lambda row: row.attempt):
            delay_ms = min(self._cadence.rest_ms(attempt), MAX_DURATION_MS)
            some = self._let_go([*run])
            await self._tell_source(partial(self._source.put_back, some, delay_ms))
            self._stragglers.note_put_back(some, self._clock.seconds() + delay_ms / 1000)
        return staying

    def _letter(self, row: Row, failure: Failure) -> bytes:
        marks: Fields = {"u_error": self._ledger.told(failure), "u_source": self._origin}
        return with_columns(without_delay(row.whole), marks)

    async def _remove(self, rows: list[Row]) -> None:
        if rows and not await self._tell_source(partial(self._source.remove, self._let_go(rows))):
            self._cadence.hold_off(_SECONDS_BETWEEN_REREADS)

    def _let_go(self, rows: list[Row]) -> list[Row]:
        for row in rows:
            self.in_hand.pop(row.ticket, None)
        return rows

    async def _tell_source(self, call: Callable[[], Coroutine[Any, Any, Answer]]) -> Answer | None:
        """If the source cannot be told, it takes the rows back by itself in time."""
        for tries in count(1):
            try:
                return await self._timed(call(), "the source")
            except Failure as failure:
                self._ledger.note(failure)
                if self._cadence.is_stopped or not self._is_worth_another(failure, tries):
                    break
            await self._cadence.sleep(self._cadence.backoff(tries))
        return None

    async def _timed(
        self, work: Coroutine[Any, Any, Answer], whose: str, allowance: float = 0
    ) -> Answer:
        """Whatever goes wrong comes out as a Failure, unless the worker itself cancelled it."""
        doing = Deferred.fromCoroutine(work)
        timer = self._clock.callLater(self._options.timeout_ms / 1000 + allowance, doing.cancel)
        try:
            return await doing
        except CancelledError:
            if timer.active():
                raise
            raise Passing(f"{whose} took over {self._options.timeout_ms} ms (TimeoutMs)") from None
        except UniformError as refusal:
            raise Failure.of(refusal) from None
        except Failure:
            raise
        except Exception:
            raise self._ledger.fault() from None
        finally:
            if timer.active():
                timer.cancel()


def _group_of(row: Row) -> str:
    return to_text(from_json(row.whole).get("MessageGroupId"))
