"""The worker actor: it decides when to take rows, and how many deliveries overlap."""

from collections import deque
from collections.abc import Coroutine
from typing import Any

from msgspec import Struct
from thespian.actors import Actor, ActorAddress, ActorExitRequest
from twisted.internet.defer import CancelledError, Deferred, DeferredSemaphore, gatherResults
from twisted.internet.task import deferLater

from uniform.actors.messages.envelopes import GetStats, Reply
from uniform.actors.messages.notices import Stop
from uniform.actors.shared.context import Context
from uniform.actors.worker.delivery import Delivery, Retry
from uniform.actors.worker.pipeline import DeliveryError, LeasedRow, Pipeline
from uniform.actors.worker.schedule import Schedule
from uniform.actors.worker.session_pool import SessionPool
from uniform.actors.worker.stats import WorkerStats
from uniform.grammar import statements as st
from uniform.grammar.formats.times import format_timestamp
from uniform.grammar.limits import GRACE_SECONDS, MIB
from uniform.grammar.options.workers import WorkerSpec
from uniform.grammar.values import Fields

_RENEWALS_PER_LEASE = 3
# While so many deliveries, or rows of so many bytes, wait to be retried, the worker takes no more
# rows. Otherwise it would lease a whole table for a destination that is down.
_MOST_RETRIES_WAITING = 10_000
_MOST_BYTES_WAITING = 64 * MIB


class OpenWorker(Struct, frozen=True):
    """A worker's first message. It holds sockets, so a worker stays in the catalog's process."""

    context: Context
    spec: WorkerSpec
    query: st.Select
    sessions: SessionPool
    pipelines: list[Pipeline]
    stats: WorkerStats


class SetPaused(Struct, frozen=True):
    is_paused: bool


class Finished(Struct, frozen=True):
    """To the catalog: the worker holds no rows and will take no more."""


class WorkerActor(Actor):
    def receiveMessage(self, message: object, sender: ActorAddress) -> None:
        match message:
            case OpenWorker():
                self._open(message, sender)
            case GetStats():
                self.send(sender, Reply(message.tag, self._status()))
            case SetPaused(is_paused):
                self._schedule.pause(is_paused)
                for take in list(self._takes) if is_paused else ():
                    take.cancel()
            case Stop(is_patient):
                self._retire(GRACE_SECONDS + is_patient * self._options.timeout_ms / 1000)

    def _open(self, opening: OpenWorker, catalog: ActorAddress) -> None:
        context, options = opening.context, opening.spec.options
        self._options, self._catalog = options, catalog
        self._clock, self._sessions = context.timers, opening.sessions
        self._schedule = Schedule(options, context.timers, context.clock.wall_seconds)
        self._stats = opening.stats
        self._stats.configure(options)
        shared = options, self._sessions, self._schedule, self._stats, self._clock
        # The Query is about the first pipeline; a second one carries replies.
        self._deliveries = [
            Delivery(pipeline, () if at else opening.query.columns, *shared)
            for at, pipeline in enumerate(opening.pipelines)
        ]
        self._burst = max(options.burst, opening.query.limit or 1)
        self._takes: set[Deferred[Any]] = set()
        self._in_flight: set[Deferred[None]] = set()
        # When each retry that is waiting falls due, by its id.
        self._retries_due: dict[int, float] = {}
        self._bytes_waiting = 0
        # Those whose source failed when it was last asked for rows.
        self._unreachable: set[Delivery] = set()
        self._wall_seconds = context.clock.wall_seconds
        self._is_finished = False
        self._life = self._spawn(self._live())

    def _status(self) -> Fields:
        leased = sum(len(delivery.leased) for delivery in self._deliveries)
        state = "delivering" if leased else "idle" if self._schedule.is_open else "off hours"
        is_failing = self._stats.is_failing and not self._is_finished
        state = "retrying" if self._unreachable or (is_failing and self._retries_due) else state
        now, throttled = self._clock.seconds(), self._schedule.seconds_throttled
        state = "paused" if self._schedule.is_paused else "throttled" if throttled else state
        wait = max(min(self._retries_due.values(), default=now) - now, throttled)
        shown: Fields = {
            "State": "finished" if self._is_finished else state,
            "InHand": leased,
            "Failing": is_failing,
            "RetryAt": format_timestamp(int((self._wall_seconds() + wait) * 1e3)) if wait else None,
        }
        return shown | self._stats.status()

    def _retire(self, grace_seconds: float) -> None:
        def cut_short() -> None:
            for delivery in list(self._in_flight):
                delivery.cancel()

        def leave(_: None) -> None:
            for timer in timers:
                if timer.active():
                    timer.cancel()
            self.send(self.myAddress, ActorExitRequest())

        timers = [
            self._clock.callLater(grace_seconds, cut_short),
            self._clock.callLater(grace_seconds + 1, self._life.cancel),
        ]
        self._schedule.stop()
        self._life.addCallback(leave)

    async def _live(self) -> None:
        renewals = [self._spawn(self._extend_leases(each)) for each in self._deliveries]
        # With no FrequencyMs a pipeline blocks until it has rows, so each needs its own loop.
        together = [self._deliveries] if self._options.frequency_ms else zip(self._deliveries)
        await gatherResults([self._spawn(self._loop([*deliveries])) for deliveries in together])
        while self._in_flight:
            await next(iter(self._in_flight))
        for renewal in renewals:
            renewal.cancel()
        await gatherResults([self._spawn(delivery.close()) for delivery in self._deliveries])
        await self._spawn(self._sessions.close())
        self._is_finished = True
        self.send(self._catalog, Finished())

    async def _loop(self, deliveries: list[Delivery]) -> None:
        schedule, slots = self._schedule, DeferredSemaphore(self._options.concurrency)
        # The rest of a playbook runs first, so the worker meets all of its procs.
        await schedule.unless_stopped(deferLater(self._clock, 0))
        failures = 0
        while deliveries and self._has_runs_left():
            began = self._clock.seconds()
            failures = 0 if await self._run(deliveries, slots) else failures + 1
            if self._has_runs_left():
                left = began + self._options.frequency_ms / 1000 - self._clock.seconds()
                await schedule.sleep(max(left, schedule.backoff(failures) if failures else 0))

    def _has_runs_left(self) -> bool:
        return not 0 <= self._options.max_runs <= self._stats.runs

    async def _run(self, deliveries: list[Delivery], slots: DeferredSemaphore) -> bool:
        """Whether any source could be reached."""
        schedule, reached, had_rows = self._schedule, False, False
        for delivery in deliveries:
            await schedule.unless_stopped(slots.acquire())
            slots.release()
            while self._has_too_many_retries():
                await schedule.sleep(schedule.backoff(1))
            await schedule.until_open()
            if not (had_rows or self._has_runs_left()):
                break
            # A wait for rows would hide for a minute that the source answers again.
            waits = not (self._options.frequency_ms or delivery in self._unreachable)
            seconds = schedule.rest_of_minute() if waits else 0
            self._takes.add(take := Deferred.fromCoroutine(delivery.take(self._burst, seconds)))
            try:
                rows = await schedule.unless_stopped(take)
            except DeliveryError as failure:
                self._stats.note(failure)
                self._unreachable.add(delivery)
                continue
            except CancelledError:
                if schedule.is_stopped:
                    raise
                return True
            finally:
                self._takes.discard(take)
            reached = True
            if delivery in self._unreachable:
                self._unreachable.remove(delivery)
                self._stats.note_source_answers()
            if rows and not had_rows:
                had_rows = True
                self._count_run()
            batches = deque(delivery.batches(rows) if rows else ())
            while batches:
                await schedule.unless_stopped(slots.acquire())
                self._start(self._deliver(delivery, batches, slots))
        return reached

    def _has_too_many_retries(self) -> bool:
        is_too_large = self._bytes_waiting >= _MOST_BYTES_WAITING
        return is_too_large or len(self._retries_due) >= _MOST_RETRIES_WAITING

    def _start(self, job: Coroutine[Any, Any, None]) -> None:
        self._in_flight.add(running := self._spawn(job))
        running.addCallback(lambda _: self._in_flight.remove(running))

    async def _deliver(
        self, delivery: Delivery, batches: deque[list[LeasedRow]], slots: DeferredSemaphore
    ) -> None:
        """In a slot that the caller has acquired. Rows wait for a retry without one."""
        try:
            while batches:
                for retry in await delivery.run(batches.popleft()):
                    self._start(self._retry(delivery, retry, slots))
                # The slot would only come back for the next batch, unless others wait for it too.
                if len(slots.waiting) > 1:
                    break
        finally:
            slots.release()

    async def _retry(self, delivery: Delivery, retry: Retry, slots: DeferredSemaphore) -> None:
        size = sum(len(row.whole) for row in retry.rows)
        self._retries_due[id(retry)] = self._clock.seconds() + retry.seconds
        self._bytes_waiting += size
        try:
            await self._schedule.sleep(retry.seconds)
            await self._schedule.unless_stopped(slots.acquire())
            # A slot is handed over inside `release`. Without this break, a line of retries that
            # each fail at once would be as many nested calls.
            await deferLater(self._clock, 0)
        finally:
            del self._retries_due[id(retry)]
            self._bytes_waiting -= size
        await self._deliver(delivery, deque([retry.rows]), slots)

    def _count_run(self) -> None:
        self._stats.runs += 1
        for take in [] if self._has_runs_left() else list(self._takes):
            take.cancel()

    async def _extend_leases(self, delivery: Delivery) -> None:
        while True:
            await deferLater(self._clock, self._options.lease_ms / 1000 / _RENEWALS_PER_LEASE)
            await delivery.extend_leases()

    def _spawn(self, job: Coroutine[Any, Any, None]) -> Deferred[None]:
        """The result never fails, even if cancelled, so whatever awaits it goes on."""

        async def guarded() -> None:
            try:
                await job
            except CancelledError:
                pass
            except Exception:
                self._stats.note(self._stats.fault())

        return Deferred.fromCoroutine(guarded())
