"""The worker actor: it decides when to take rows, and how many deliveries overlap."""

from collections.abc import Coroutine
from typing import Any

from msgspec import Struct
from thespian.actors import Actor, ActorAddress, ActorExitRequest
from twisted.internet.defer import CancelledError, Deferred, DeferredSemaphore, gatherResults
from twisted.internet.task import deferLater

from uniform.actors.messages import requests as msg
from uniform.actors.messages.results import report
from uniform.actors.shared.context import Context
from uniform.actors.worker.cadence import Cadence
from uniform.actors.worker.clerk import Clerk
from uniform.actors.worker.courier import Courier
from uniform.actors.worker.ledger import Ledger
from uniform.actors.worker.parts import Failure, Leg
from uniform.grammar import statements as st
from uniform.grammar.limits import GRACE_SECONDS
from uniform.grammar.values import Fields

_RENEWALS_PER_LEASE = 3


class OpenWorker(Struct, frozen=True):
    """A worker's first message. Its legs hold sockets, so it stays in the catalog's process."""

    context: Context
    start: st.StartWorker
    query: st.Select
    clerk: Clerk
    legs: list[Leg]


class Finished(Struct, frozen=True):
    """To the catalog: the worker holds no rows and will take no more."""


class WorkerActor(Actor):
    def receiveMessage(self, message: object, sender: ActorAddress) -> None:
        match message:
            case OpenWorker():
                self._open(message, sender)
            case msg.Tallies():
                self.send(sender, [report([self._status()])])
            case st.PauseWorker(_, is_paused):
                self._cadence.pause(is_paused)
                for take in list(self._takes) if is_paused else ():
                    take.cancel()
            case msg.Retire():
                self._retire()

    def _open(self, opening: OpenWorker, catalog: ActorAddress) -> None:
        context, options, name = opening.context, opening.start.options, opening.start.name
        self._options, self._catalog = options, catalog
        self._clock, self._clerk = context.clock, opening.clerk
        self._cadence = Cadence(options, context.clock, context.now)
        self._ledger = Ledger(
            options,
            context.now,
            lambda level, text: context.log.note(level, f"worker {name}", text),
        )
        shared = options, self._clerk, self._cadence, self._ledger, self._clock
        # The Query is about the first leg; a second one carries replies.
        self._couriers = [
            Courier(leg, () if at else opening.query.columns, *shared)
            for at, leg in enumerate(opening.legs)
        ]
        self._burst = max(options.burst, opening.query.limit or 1)
        self._takes: set[Deferred[Any]] = set()
        self._deliveries: set[Deferred[None]] = set()
        self._is_finished = False
        self._life = self._spawn(self._live())

    def _status(self) -> Fields:
        in_hand = sum(len(courier.in_hand) for courier in self._couriers)
        state = "delivering" if in_hand else "idle" if self._cadence.is_open else "off hours"
        state = "paused" if self._cadence.is_paused else state
        shown: Fields = {"State": "finished" if self._is_finished else state, "InHand": in_hand}
        return shown | self._ledger.status()

    def _retire(self) -> None:
        def cut_short() -> None:
            for delivery in list(self._deliveries):
                delivery.cancel()

        def leave(_: None) -> None:
            for timer in timers:
                if timer.active():
                    timer.cancel()
            self.send(self.myAddress, ActorExitRequest())

        timers = [
            self._clock.callLater(GRACE_SECONDS, cut_short),
            self._clock.callLater(GRACE_SECONDS + 1, self._life.cancel),
        ]
        self._cadence.stop()
        self._life.addCallback(leave)

    async def _live(self) -> None:
        renewals = [self._spawn(self._keep_leases(each)) for each in self._couriers]
        # Legs that wait for rows cannot take turns.
        together = [self._couriers] if self._options.frequency_ms else zip(self._couriers)
        await gatherResults([self._spawn(self._loop([*couriers])) for couriers in together])
        while self._deliveries:
            await next(iter(self._deliveries))
        for renewal in renewals:
            renewal.cancel()
        await gatherResults([self._spawn(courier.close()) for courier in self._couriers])
        await self._spawn(self._clerk.close())
        self._is_finished = True
        self.send(self._catalog, Finished())

    async def _loop(self, couriers: list[Courier]) -> None:
        pace, slots = self._cadence, DeferredSemaphore(self._options.concurrency)
        # The rest of a playbook runs first, so the worker meets all of its procs.
        await pace.unless_stopped(deferLater(self._clock, 0))
        failures = 0
        while couriers and self._has_runs_left():
            began = self._clock.seconds()
            failures = 0 if await self._run(couriers, slots) else failures + 1
            if self._has_runs_left():
                left = began + self._options.frequency_ms / 1000 - self._clock.seconds()
                await pace.sleep(max(left, pace.backoff(failures) if failures else 0))

    def _has_runs_left(self) -> bool:
        return not 0 <= self._options.max_runs <= self._ledger.runs

    async def _run(self, couriers: list[Courier], slots: DeferredSemaphore) -> bool:
        """Whether any source could be reached."""
        pace, reached, had_rows = self._cadence, False, False
        for courier in couriers:
            await pace.unless_stopped(slots.acquire())
            slots.release()
            await pace.until_open()
            if not (had_rows or self._has_runs_left()):
                break
            seconds = 0 if self._options.frequency_ms else pace.rest_of_minute()
            self._takes.add(take := Deferred.fromCoroutine(courier.take(self._burst, seconds)))
            try:
                rows = await pace.unless_stopped(take)
            except Failure as failure:
                self._ledger.note(failure)
                continue
            except CancelledError:
                if pace.is_stopped:
                    raise
                return True
            finally:
                self._takes.discard(take)
            reached = True
            if rows and not had_rows:
                had_rows = True
                self._count_run()
            for load in courier.loads(rows) if rows else ():
                await pace.unless_stopped(slots.acquire())
                self._deliver(courier.carry(load), slots)
        return reached

    def _deliver(self, job: Coroutine[Any, Any, None], slots: DeferredSemaphore) -> None:
        def done(_: None) -> None:
            self._deliveries.remove(delivery)
            slots.release()

        self._deliveries.add(delivery := self._spawn(job))
        delivery.addCallback(done)

    def _count_run(self) -> None:
        self._ledger.runs += 1
        for take in [] if self._has_runs_left() else list(self._takes):
            take.cancel()

    async def _keep_leases(self, courier: Courier) -> None:
        while True:
            await deferLater(self._clock, self._options.lease_ms / 1000 / _RENEWALS_PER_LEASE)
            await courier.keep_leases()

    def _spawn(self, job: Coroutine[Any, Any, None]) -> Deferred[None]:
        """It always ends well, cancelled or not, so whatever awaits it goes on."""

        async def guarded() -> None:
            try:
                await job
            except CancelledError:
                pass
            except Exception:
                self._ledger.note(self._ledger.fault())

        return Deferred.fromCoroutine(guarded())
