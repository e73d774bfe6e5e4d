"""A session's line to the actors: it sends requests and suspends until they are answered."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from itertools import repeat

from thespian.actors import ActorAddress, DeadEnvelope

from uniform.actors import messages as msg
from uniform.actors.database import Database
from uniform.actors.results import Outcome, Result, Rows
from uniform.actors.task import WAKEUP, Task
from uniform.grammar import statements as st
from uniform.grammar.errors import Code, UniformError, internal_error, no_such


class Link:
    def __init__(self, database: Database, client_is_there: Callable[[], bool]) -> None:
        self.number = next(database.session_numbers)
        self.task = Task()
        self.waiting = False
        self._database = database
        self._client_is_there = client_is_there
        self._cell = database.base.endpoint(self._receive)
        self._replies: deque[tuple[object, ActorAddress]] = deque()
        self._routes: dict[str, ActorAddress] = {}
        self._interrupted = self._time_is_up = self._wants_rows = False

    def close(self) -> None:
        self._cell.close()

    def interrupt(self) -> None:
        if self.waiting:
            self._interrupted, self._wants_rows = True, False
            self.task.wake()

    def _receive(self, message: object, sender: ActorAddress) -> None:
        if type(message) is msg.Offer:
            accepted = self._wants_rows and self._client_is_there()
            self._wants_rows = False
            self._cell.actor_send(sender, msg.Claim(accepted))
        elif type(message) is list or not _needs_no_reply(message):
            self._replies.append((message, sender))
            self.task.wake()

    async def _reply(self) -> object:
        while not self._replies:
            await WAKEUP
        return self._replies.popleft()[0]

    # The catalog

    async def ask_catalog(self, statement: st.Statement) -> Result:
        self._cell.actor_send(self._database.catalog, statement)
        return _result_in(await self._reply())

    async def locate(self, table: str) -> ActorAddress:
        """Asks afresh. Elsewhere a route is trusted until a message to it comes back."""
        self._routes.pop(table, None)
        self._cell.actor_send(self._database.catalog, msg.Locate(table))
        reply = await self._reply()
        if not isinstance(reply, ActorAddress):
            raise _failure_in(reply)
        self._routes[table] = reply
        return reply

    async def route(self, table: str) -> ActorAddress:
        return self._routes.get(table) or await self.locate(table)

    # Tables

    async def apply(self, batch: msg.Batch) -> list[Outcome]:
        """Run statements on one table: at least the first, and as many more as it takes on."""
        table = batch.statements[0].table
        try:
            address = self._routes.get(table) or await self.locate(table)
            while True:
                self._cell.actor_send(address, batch)
                while not self._replies:
                    await WAKEUP
                reply = self._replies.popleft()[0]
                if type(reply) is list:
                    return reply
                if not isinstance(reply, DeadEnvelope):
                    raise _failure_in(reply)
                address = await self.locate(table)
        except UniformError as refusal:
            return [refusal] * len(batch.statements)

    async def apply_together(
        self, statements: list[st.TableStatement], bounds: msg.Bounds
    ) -> list[Outcome]:
        """Run statements on any tables, sent all at once so that no other client's come between."""
        batches: dict[str, msg.Batch] = {}
        for statement in statements:
            batch = batches.setdefault(statement.table, msg.Batch([], bounds, whole=True))
            batch.statements.append(statement)
        addresses = {}
        for table in batches:
            with suppress(UniformError):
                addresses[table] = await self.route(table)
        for table, address in addresses.items():
            self._cell.actor_send(address, batches[table])
        while len(self._replies) < len(addresses):
            await WAKEUP
        replies = {sender.addressDetails: reply for reply, sender in self._replies}
        self._replies.clear()
        outcomes: dict[str, Iterator[Outcome]] = {}
        for table, batch in batches.items():
            reply = replies[addresses[table].addressDetails] if table in addresses else None
            # Where the table was missing or just dropped, the usual way finds out why.
            if reply is None or isinstance(reply, DeadEnvelope):
                reply = await self.apply(batch)
            outcomes[table] = iter(reply) if isinstance(reply, list) else repeat(_failure_in(reply))
        return [next(outcomes[statement.table]) for statement in statements]

    # Waiting

    def check_client(self) -> None:
        """Clients give up on a wait as a matter of course, perhaps before it was even read."""
        self._interrupted = not self._client_is_there()
        self._raise_if_interrupted()

    async def sleep(self, seconds: float) -> None:
        await self._wait(seconds)
        self._raise_if_interrupted()

    async def wait_for_rows(
        self, selects: Iterable[st.Select], bounds: msg.Bounds, seconds: float | None
    ) -> tuple[str, Rows]:
        """The rows of whichever table has some first, and its name; or no rows, at the timeout."""
        asked = [(select, await self.route(select.table)) for select in selects]
        for select, address in asked:
            self._cell.actor_send(address, msg.Wait(self.number, select, bounds))
        self._wants_rows = True
        await self._wait(seconds)
        if len(self._replies) < len(asked):
            self._wants_rows = False
            for _, address in asked:
                self._cell.actor_send(address, msg.Withdraw(self.number))
        while len(self._replies) < len(asked):
            await WAKEUP
        replies = [self._replies.popleft() for _ in asked]
        # Rows that were taken are delivered, whatever else went wrong.
        for reply, sender in replies:
            if isinstance(reply, Rows) and reply.rows:
                return next(each.table for each, address in asked if address == sender), reply
        self._raise_if_interrupted()
        for reply, _ in replies:
            if not isinstance(reply, Rows):
                raise _failure_in(reply)
            nothing = reply
        return "", nothing

    async def _wait(self, seconds: float | None) -> None:
        """Until the time is up, a reply comes, or someone interrupts."""
        timer = None if seconds is None else self._database.clock.callLater(seconds, self._ring)
        self.waiting, self._time_is_up = True, False
        self._interrupted = not self._client_is_there()
        while not (self._time_is_up or self._replies or self._interrupted):
            await WAKEUP
        self.waiting = False
        if timer and timer.active():
            timer.cancel()

    def _ring(self) -> None:
        self._time_is_up = True
        self.task.wake()

    def _raise_if_interrupted(self) -> None:
        if self._interrupted:
            raise UniformError(Code.INTERRUPTED, "Query execution was interrupted")


def _needs_no_reply(message: object) -> bool:
    """Whether this is a claim or a withdrawal, come back because its table is gone."""
    return isinstance(message, DeadEnvelope) and isinstance(
        message.deadMessage, (msg.Claim, msg.Withdraw)
    )


def _result_in(reply: object) -> Result:
    if isinstance(reply, Result):
        return reply
    raise _failure_in(reply)


def _failure_in(reply: object) -> UniformError:
    match reply:
        case UniformError():
            return reply
        case DeadEnvelope(deadMessage=msg.Wait(select=select)):
            return no_such("Table", select.table, ())
    return internal_error()
