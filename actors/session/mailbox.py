"""A session's line to the actors: it sends requests and suspends until they are answered."""

from collections.abc import Callable
from math import inf

from thespian.actors import ActorAddress
from twisted.internet.interfaces import IDelayedCall

from uniform.actors.messages.correlator import Call, Correlator
from uniform.actors.messages.envelopes import Batch, CatalogRequest, Claimant, Outcomes, Wait
from uniform.actors.messages.notices import Cancel, Withdraw
from uniform.actors.messages.requests import PutBack
from uniform.actors.messages.results import Finished, Result, Rows, result_in
from uniform.actors.messages.runs import Counts, Popped
from uniform.actors.rows.extent import Extent
from uniform.actors.rows.taken import Taken
from uniform.actors.runtime.task import WAKEUP, Task
from uniform.actors.runtime.time_slice import ROWS_PER_SLICE
from uniform.actors.shared.context import Context
from uniform.grammar import statements as st
from uniform.grammar.errors import Code, UniformError


class Mailbox(Claimant):
    def __init__(self, context: Context, name: str, client_is_there: Callable[[], bool]) -> None:
        self.number: int = next(context.session_numbers)
        self.task = Task()
        self.waiting = False
        # How long it has waited and slept in all.
        self.idle_seconds = 0.0
        # While this is not None, pauses that procs ask for are added to it and not taken.
        self.deferred_pause_ms: int | None = None
        # If its owner can put rows back, the rows of each pop are added to this.
        self.taken: list[Taken] | None = None
        self._context, self.client_is_there = context, client_is_there
        # Enough for a wait to begin, since `client_is_there` is asked before any row is taken.
        self.client_seems_there = client_is_there
        self._cell = context.base.endpoint(self._receive)
        context.base.set_name(self._cell.address, "session", name)
        self.calls = Correlator(self._cell.address, self._cell.actor_send)
        self._interrupted = self._time_is_up = self._awaits_rows = False
        # The Waits for which it would claim rows, and the one for which it has.
        self._open_waits: list[int] = []
        self._claimed = self._steps = 0
        self._topics: list[object] = []
        # Where the batch in hand has gone.
        self._asked: ActorAddress | None = None
        # When the wait in hand ends. Its timer outlasts it, to spare the next wait a new one.
        self._deadline = self._timer_due = inf
        self._timer: IDelayedCall | None = None

    @property
    def is_asking(self) -> bool:
        return self._asked is not None

    @property
    def holds_record(self) -> bool:
        """Whether its session is keeping the journal's open record from being sealed."""
        return self.deferred_pause_ms is not None

    def close(self) -> None:
        self._cell.close()
        self._watch([])
        self._cancel_timer()
        # Or only the garbage collector could free the client's connection.
        self.client_is_there = self.client_seems_there = _has_gone

    def interrupt(self) -> None:
        if self.waiting:
            self._interrupted, self._open_waits = True, []
            self.task.wake()

    def renew_wait(self) -> None:
        """If it is waiting for rows, it asks again, and so under any new options and routes."""
        if self._awaits_rows:
            self._ring()

    def cancel(self) -> None:
        """The client has gone, so what a long job is holding up must take no rows."""
        self._open_waits = []
        if self._asked is not None and self._context.activity.busy_tables:
            self._cell.actor_send(self._asked, Cancel())

    def _receive(self, message: object, sender: ActorAddress) -> None:
        self.calls.receive(message)

    def claims(self, tag: int) -> bool:
        if tag in self._open_waits:
            self._claimed, self._open_waits = tag if self.client_is_there() else 0, []
        return self._claimed == tag

    # Requests

    async def ask_catalog(self, statement: st.Statement) -> Result:
        call = await self.calls.ask(self._context.catalog, CatalogRequest(statement), self.task)
        return result_in(call.value())

    async def apply(self, address: ActorAddress, batch: Batch) -> Outcomes:
        """Runs at least the batch's first command, and as many more as the actor takes on."""
        call = self.calls.send(address, batch, self.task)
        self._asked = address
        while call.reply is None:
            await WAKEUP
        self._asked = None
        outcomes: Outcomes = call.reply.value  # type: ignore[assignment]
        for outcome in outcomes:
            if not isinstance(outcome, Counts):
                self._keep_taken(outcome)
        if call.reply.pause_ms:
            await self.pause(call.reply.pause_ms)
        return outcomes

    async def apply_at_once(self, batches: list[tuple[ActorAddress, Batch]]) -> list[Outcomes]:
        """The batches are sent together, so no other session's batch comes between them."""
        calls = [self.calls.send(address, batch, self.task) for address, batch in batches]
        for call in calls:
            while call.reply is None:
                await WAKEUP
            for outcome in call.value():
                self._keep_taken(outcome)
        return [call.value() for call in calls]

    async def put_back(self, taken: Taken, extents: list[Extent]) -> None:
        if extents and (route := self._context.directory.routes.get(taken.table)):
            request = PutBack(taken.table, taken.table_number, extents, taken.holds or [])
            await self.apply(route.table, Batch([request]))

    def split_taken(self, taken: Taken | None, count: int) -> list[Taken]:
        """For rows that were popped together, and will each be in a reply of its own."""
        if self.taken is None or taken is None or not taken.extents:
            return []
        parts, at = [taken.only(each) for each in range(count)], self.taken.index(taken)
        self.taken[at : at + 1] = parts
        return parts

    def _keep_taken(self, outcome: object) -> None:
        if isinstance(outcome, Popped):
            taken = outcome.taken
        else:
            taken = outcome.taken if type(outcome) is Rows or type(outcome) is Finished else None
        if taken is not None and taken.extents and self.taken is not None:
            self.taken.append(taken)

    async def until_committed(self, record: int) -> None:
        """Raises UniformError if it never will be."""
        journal = self._context.journal
        if record > journal.committed:
            journal.when_committed(record, self.task.wake)
        while record > journal.committed:
            if journal.is_lost:
                raise UniformError(Code.NOT_LEADER, "this node no longer leads")
            await WAKEUP

    # Waiting

    def check_client(self) -> None:
        """Clients give up on a wait as a matter of course, perhaps before it was even read."""
        self._interrupted = not self.client_is_there()
        self._raise_if_interrupted()

    async def step(self) -> None:
        """Called for each row of a long loop, to let other messages go first now and then."""
        self._steps += 1
        if self._steps % ROWS_PER_SLICE == 0:
            await self.calls.yield_turn(self.task)

    async def pause(self, ms: int) -> None:
        """A sleep that an interruption only cuts short."""
        if self.deferred_pause_ms is None:
            await self._wait(ms / 1000, [])
        else:
            self.deferred_pause_ms += ms

    async def sleep(self, seconds: float) -> None:
        await self._wait(seconds, [])
        self._raise_if_interrupted()

    async def wait_for_rows(
        self, waits: list[Wait], seconds: float, topics: list[object]
    ) -> tuple[str, Rows] | None:
        """The table that had rows first, and those; or None, at the timeout or when one of the
        directory's `topics` changes."""
        directory = self._context.directory
        addresses = [directory.route(wait.table).table for wait in waits]
        for wait in waits:
            wait.claimant = self
        calls = [self.calls.send(addresses[at], wait, self.task) for at, wait in enumerate(waits)]
        self._open_waits, self._claimed = [call.tag for call in calls], 0
        self._watch(topics)
        self._awaits_rows = True
        await self._wait(seconds, calls)
        self._awaits_rows, self._open_waits = False, []
        for at, call in enumerate(calls):
            if call.reply is None:
                self._cell.actor_send(addresses[at], Withdraw(waits[at].table, self.number))
        # Rows that have been claimed are not kept waiting for tables that may be busy.
        for call in calls:
            while call.reply is None and self._claimed in (0, call.tag):
                await WAKEUP
        for call in calls:
            self.calls.abandon(call)
        outcomes: list[UniformError | Rows] = []
        for at, call in enumerate(calls):
            if call.reply is not None:
                outcomes.append(outcome := call.value())
                # Rows that were taken are delivered, whatever else went wrong.
                if type(outcome) is Rows and outcome.rows:
                    self._keep_taken(outcome)
                    return waits[at].table, outcome
        self._raise_if_interrupted()
        self.check_client()
        for outcome in outcomes:
            result_in(outcome)
        return None

    def _watch(self, topics: list[object]) -> None:
        """They stay watched after the wait, since the next is likely to have the same."""
        if topics != self._topics:
            self._context.directory.unwatch(self._topics, self.number)
            self._context.directory.watch(topics, self.number, self.renew_wait)
            self._topics = topics

    async def _wait(self, seconds: float, calls: list[Call[Rows | UniformError]]) -> None:
        """Until the time is up, one of the calls is answered, or someone interrupts."""
        clock = self._context.clock
        self.waiting, self._time_is_up, began = True, False, clock.seconds()
        self._deadline = began + seconds
        if self._deadline < self._timer_due:
            self._set_timer(seconds)
        self._interrupted = not (self.client_seems_there() if calls else self.client_is_there())
        if self._interrupted:
            self._open_waits = []
        while not (self._time_is_up or self._interrupted or _is_any_answered(calls)):
            await WAKEUP
        self.waiting, self._deadline = False, inf
        self.idle_seconds += clock.seconds() - began

    def _set_timer(self, seconds: float) -> None:
        self._cancel_timer()
        self._timer_due = self._deadline
        self._timer = self._context.timers.callLater(seconds, self._check_time)

    def _cancel_timer(self) -> None:
        if self._timer is not None:
            self._timer.cancel()
        self._timer, self._timer_due = None, inf

    def _check_time(self) -> None:
        was_due, self._timer, self._timer_due = self._timer_due, None, inf
        if self._deadline <= was_due:
            self._ring()
        elif self._deadline < inf:
            self._set_timer(max(self._deadline - self._context.clock.seconds(), 0.0))

    def _ring(self) -> None:
        self._time_is_up = True
        self.task.wake()

    def _raise_if_interrupted(self) -> None:
        if self._interrupted:
            raise UniformError(Code.INTERRUPTED, "Query execution was interrupted")


def _is_any_answered(calls: list[Call[Rows | UniformError]]) -> bool:
    return any(call.reply is not None for call in calls)


def _has_gone() -> bool:
    return False
