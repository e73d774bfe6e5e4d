"""A session's line to the actors: it sends requests and suspends until they are answered."""

from collections import deque
from collections.abc import Callable, Iterator
from itertools import repeat
from math import inf

from msgspec.structs import replace
from thespian.actors import ActorAddress, DeadEnvelope

from uniform.actors.messages import requests as msg
from uniform.actors.messages.requests import Offer
from uniform.actors.messages.results import Outcome, Result, Rows
from uniform.actors.runtime.task import WAKEUP, Task
from uniform.actors.runtime.time_slice import ROWS_PER_SLICE
from uniform.actors.shared.context import Context
from uniform.grammar import statements as st
from uniform.grammar.errors import Code, UniformError, internal_error, no_such


class Mailbox:
    def __init__(self, context: Context, name: str, client_is_there: Callable[[], bool]) -> None:
        self.number = next(context.session_numbers)
        self.task = Task()
        self.waiting = False
        # How long it has waited and slept in all.
        self.idle_seconds = 0.0
        self._context = context
        self._client_is_there = client_is_there
        self._cell = context.base.endpoint(self._receive)
        context.base.set_name(self._cell.address, "session", name)
        self._replies: deque[tuple[object, ActorAddress]] = deque()
        self._interrupted = self._time_is_up = self._wants_rows = False
        self._claimed = ""
        self._steps = 0
        # Where the request in hand has gone.
        self._asked: ActorAddress | None = None
        # For each table's actor, how many waits it has yet to answer that no longer matter.
        self._stale: dict[int, int] = {}

    def close(self) -> None:
        self._cell.close()

    def interrupt(self) -> None:
        if self.waiting:
            self._interrupted, self._wants_rows = True, False
            self.task.wake()

    def cancel(self) -> None:
        if self._asked is not None and self._context.quota.busy:
            self._cell.actor_send(self._asked, msg.Cancel())

    def _receive(self, message: object, sender: ActorAddress) -> None:
        if type(message) is Offer:
            is_current = not self._stale.get(sender.addressDetails)
            if accepted := is_current and self._wants_rows and self._client_is_there():
                self._claimed = message.table
            self._wants_rows &= not is_current
            self._cell.actor_send(sender, msg.Claim(message.table, accepted))
        elif type(message) is list or not self._is_spare(message, sender):
            self._replies.append((message, sender))
            self.task.wake()

    def _is_spare(self, message: object, sender: ActorAddress) -> bool:
        returned = getattr(message, "deadMessage", getattr(message, "poisonMessage", None))
        if isinstance(returned, (msg.Claim, msg.Withdraw, msg.Cancel)):
            return True
        ends_a_wait = isinstance(message, (Rows, UniformError)) or isinstance(returned, msg.Wait)
        if ends_a_wait and (owed := self._stale.pop(sender.addressDetails, 0)):
            if owed > 1:
                self._stale[sender.addressDetails] = owed - 1
            return True
        return False

    async def _gather(self, count: int) -> list[tuple[object, ActorAddress]]:
        while len(self._replies) < count:
            await WAKEUP
        return [self._replies.popleft() for _ in range(count)]

    # Requests

    async def ask_catalog(self, statement: st.Statement) -> Result:
        self._cell.actor_send(self._context.catalog, statement)
        [(reply, _)] = await self._gather(1)
        if not isinstance(reply, Result):
            raise _failure_in(reply)
        return reply

    async def apply(self, address: ActorAddress, batch: msg.Batch) -> list[Outcome]:
        """Run at least the batch's first statement, and as many more as the actor takes on."""
        self._cell.actor_send(address, batch)
        self._asked = address
        while not self._replies:
            await WAKEUP
        self._asked = None
        reply = self._replies.popleft()[0]
        if type(reply) is list:
            return reply
        if isinstance(reply, msg.Answer):
            await self._wait(reply.pause_ms / 1000)
            return reply.outcomes
        return [_failure_in(reply)] * len(batch.statements)

    async def apply_together(
        self, statements: list[st.TableStatement], limits: msg.QueryLimits
    ) -> list[Outcome]:
        """Run statements on plain tables, sent at once so that no other client's come between."""
        routes = self._context.directory.routes
        batches: dict[str, msg.Batch] = {}
        for statement in statements:
            batch = batches.setdefault(statement.table, msg.Batch([], limits, whole=True))
            batch.statements.append(statement)
        addresses = {table: routes[table].table for table in batches}
        # An urgent batch would make a long job run to its end without a pause.
        for table in self._context.quota.busy.intersection(addresses):
            await self.apply(addresses[table], msg.Batch([st.Count(table)]))
            if not self._client_is_there():
                limits = replace(limits, hung_up=True)
        for table, address in addresses.items():
            batches[table].limits, batches[table].is_urgent = limits, len(batches) > 1
            self._cell.actor_send(address, batches[table])
        replies = {
            sender.addressDetails: reply for reply, sender in await self._gather(len(batches))
        }
        outcomes: dict[str, Iterator[Outcome]] = {}
        for table, address in addresses.items():
            reply = replies[address.addressDetails]
            outcomes[table] = iter(reply) if isinstance(reply, list) else repeat(_failure_in(reply))
        return [next(outcomes[statement.table]) for statement in statements]

    # Waiting

    def check_client(self) -> None:
        """Clients give up on a wait as a matter of course, perhaps before it was even read."""
        self._interrupted = not self._client_is_there()
        self._raise_if_interrupted()

    async def step(self) -> None:
        """For each row of what may be a great many. Now and then, waiting messages go first."""
        self._steps += 1
        if self._steps % ROWS_PER_SLICE == 0:
            self._cell.actor_send(self._cell.address, None)
            await self._gather(1)

    async def sleep(self, seconds: float) -> None:
        await self._wait(seconds)
        self._raise_if_interrupted()

    async def wait_for_rows(self, waits: list[msg.Wait], seconds: float) -> tuple[str, Rows] | None:
        """The table that had rows first, and those; or None, at the timeout or if procs change."""
        directory = self._context.directory
        asked = [(wait, directory.route(wait.select.table).table) for wait in waits]
        for wait, address in asked:
            self._cell.actor_send(address, wait)
        self._wants_rows, self._claimed = True, ""
        directory.watchers[self.number] = self._ring
        await self._wait(seconds)
        del directory.watchers[self.number]
        self._wants_rows = False
        for wait, address in asked if len(self._replies) < len(asked) else ():
            self._cell.actor_send(address, msg.Withdraw(wait.select.table, self.number))
        replies = await self._ends_of(asked)
        # Rows that were taken are delivered, whatever else went wrong.
        for reply in replies:
            if isinstance(reply, Rows) and reply.rows:
                return self._claimed, reply
        self._raise_if_interrupted()
        self.check_client()
        for reply in replies:
            if not isinstance(reply, Rows):
                raise _failure_in(reply)
        return None

    async def _ends_of(self, asked: list[tuple[msg.Wait, ActorAddress]]) -> list[object]:
        """Rows that have been claimed are not kept waiting for tables that may be busy."""
        owed = [address.addressDetails for _, address in asked]
        needed = [n for (wait, _), n in zip(asked, owed) if wait.select.table == self._claimed]
        replies = []
        while any(number in owed for number in needed or owed):
            [(reply, sender)] = await self._gather(1)
            replies.append(reply)
            owed.remove(sender.addressDetails)
        while self._replies:
            owed.remove(self._replies.popleft()[1].addressDetails)
        for number in owed:
            self._stale[number] = self._stale.get(number, 0) + 1
        return replies

    async def _wait(self, seconds: float) -> None:
        """Until the time is up, a reply comes, or someone interrupts."""
        clock = self._context.clock
        timer = None if seconds == inf else clock.callLater(seconds, self._ring)
        self.waiting, self._time_is_up, began = True, False, clock.seconds()
        self._interrupted = not self._client_is_there()
        while not (self._time_is_up or self._replies or self._interrupted):
            await WAKEUP
        self.waiting = False
        self.idle_seconds += clock.seconds() - began
        if timer and timer.active():
            timer.cancel()

    def _ring(self) -> None:
        self._time_is_up = True
        self.task.wake()

    def _raise_if_interrupted(self) -> None:
        if self._interrupted:
            raise UniformError(Code.INTERRUPTED, "Query execution was interrupted")


def _failure_in(reply: object) -> UniformError:
    match reply:
        case UniformError():
            return reply
        case DeadEnvelope(deadMessage=msg.Wait(select=statement) | msg.Batch([statement, *_])):
            return no_such("Table", statement.table, ())
    return internal_error()
