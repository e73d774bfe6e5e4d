"""The table actor. It handles one message at a time, and that is all the locking a pop needs."""

from collections import deque
from collections.abc import Iterator
from typing import Final

from msgspec.structs import replace
from thespian.actors import (
    Actor,
    ActorAddress,
    ActorExitRequest,
    DeadEnvelope,
    PoisonMessage,
    WakeupMessage,
)

from uniform.actors.messages import requests as msg
from uniform.actors.messages.requests import Batch, Cancel
from uniform.actors.runtime.time_slice import TimeSlice
from uniform.actors.shared.quota import Quota
from uniform.actors.store.indexes import Index
from uniform.actors.table.dispatcher import TableDispatcher
from uniform.actors.table.opening import OpenTable, TableStorage
from uniform.actors.table.table import Table
from uniform.grammar.options.tables import TableOptions

_GO_ON: Final = "go on"
# A client that closes sooner into its own job may only have finished sending, as `nc -N` does.
_PAUSES_TO_GIVE_UP: Final = 50


class TableActor(Actor):
    """A front buffer is a second table in the same actor, since the two share unique keys.

    A message may be a long job. That runs in slices with other actors' work in between, and this
    actor's other messages are held until it ends.
    """

    def __init__(self) -> None:
        super().__init__()
        self._main: TableDispatcher | None = None
        self._buffer: TableDispatcher | None = None
        self._time_slice = TimeSlice()
        self._job: Iterator[None] | None = None
        self._pauses = 0
        # The message whose job is under way, and those that came after it.
        self._held: deque[tuple[object, ActorAddress]] = deque()

    def receiveMessage(self, message: object, sender: ActorAddress) -> None:
        if type(message) is Batch and not self._held:
            self._begin(message, sender, not message.is_urgent)
        elif type(message) is ActorExitRequest:
            self._close()
        elif type(message) is WakeupMessage and message.payload == _GO_ON:
            self._go_on(may_pause=True)
        elif type(message) is Cancel:
            self._cancel(sender)
        elif self._held:
            self._held.append((message, sender))
            if type(message) is Batch and message.is_urgent:
                self._go_on(may_pause=False)
        else:
            self._begin(message, sender, may_pause=True)

    def _begin(self, message: object, sender: ActorAddress, may_pause: bool) -> None:
        self._time_slice.begin()
        self._run(self._job_for(message, sender), may_pause)
        if self._job is not None:
            self._held.append((message, sender))
            self._storage.quota.busy.add(self._table.name)
            self.wakeupAfter(0, _GO_ON)

    def _go_on(self, may_pause: bool) -> None:
        self._time_slice.begin()
        try:
            while self._held and not (may_pause and self._time_slice.is_over()):
                message, sender = self._held[0]
                self._run(self._job or self._job_for(message, sender), may_pause)
                if self._job is None:
                    self._held.popleft()
        except Exception:
            self._held.popleft()
            self.send(sender, PoisonMessage(message))
            raise
        finally:
            if self._held:
                self.wakeupAfter(0, _GO_ON)
            else:
                self._storage.quota.busy.discard(self._table.name)

    def _run(self, job: Iterator[None], may_pause: bool) -> None:
        self._job = None
        while next(job, True) is None:
            for dispatcher in self._dispatchers():
                dispatcher.pack_changes()
            # No client is let in before the playbook has run, so there is nobody to pause for.
            if may_pause and not self._storage.quota.is_starting:
                self._job, self._pauses = job, self._pauses + 1
                return
            self._time_slice.begin()

    def _cancel(self, asker: ActorAddress) -> None:
        for at, (message, sender) in enumerate(self._held):
            if type(message) is Batch and sender == asker:
                message.limits = replace(message.limits, hung_up=True)
                self._time_slice.is_cancelled |= at == 0 and self._pauses >= _PAUSES_TO_GIVE_UP

    def _dispatchers(self) -> list[TableDispatcher]:
        return [dispatcher for dispatcher in (self._main, self._buffer) if dispatcher is not None]

    def _job_for(self, message: object, sender: ActorAddress) -> Iterator[None]:
        dispatcher, self._pauses, self._time_slice.is_cancelled = self._main, 0, False
        if dispatcher is None:
            assert isinstance(message, OpenTable)
            return self._open(message).__await__()
        if _addressee(message).startswith("@"):
            dispatcher = self._buffer_dispatcher()
        return dispatcher.receive(message, sender).__await__()

    def _close(self) -> None:
        for dispatcher in self._dispatchers():
            dispatcher.close()
        if self._held:
            self._storage.quota.busy.discard(self._table.name)
        if self._job is not None:
            # Its desk knows whether it has been answered.
            self._held.popleft()
        for message, sender in self._held:
            self.send(sender, DeadEnvelope(self.myAddress, message))
        self._job = None
        self._held.clear()

    async def _open(self, opening: OpenTable) -> None:
        self._opening = opening
        self._storage = storage = opening.storage or TableStorage(Quota(), 0, {}, [None, None])
        self._table = Table(opening.name, opening.options, storage.quota, self._time_slice)
        self._table.store.is_expiry_paused = storage.is_expiry_paused
        self._main = TableDispatcher(self, self._table, opening, storage.number)
        image, buffered = storage.images
        # The opening message lives on, and must not keep every restored row alive.
        storage.images.clear()
        if buffered:
            self._buffer_dispatcher().restore(buffered)
        if image:
            self._main.restore(image)
        for name, options in storage.indexes.items():
            await self._table.store.add_index(Index(name, options), is_checked=False)

    def _buffer_dispatcher(self) -> TableDispatcher:
        """Made when first needed, as adopting a table can give it a buffer or change its size."""
        options, storage = self._table.options, self._storage
        most = options.long_poll_max_clients
        own = TableOptions(size=options.buffer_size, long_poll_max_clients=most, silent=True)
        if self._buffer is None:
            self._buffered = Table(f"@{self._table.name}", own, storage.quota, self._time_slice)
            self._buffered.store.share_keys_with(self._table.store)
            self._buffer = TableDispatcher(self, self._buffered, self._opening, -storage.number)
        elif own != self._buffered.options:
            self._buffered.configure(own, 0)
        return self._buffer


def _addressee(message: object) -> str:
    if type(message) is Batch:
        return message.statements[0].table
    match message:
        case msg.Wait(select=select):
            return select.table
        case msg.Withdraw(table=table) | msg.Claim(table=table) | WakeupMessage(payload=(table, _)):
            return str(table)
        case (
            DeadEnvelope(deadMessage=msg.Offer(table))
            | PoisonMessage(poisonMessage=msg.Offer(table))
        ):
            return table
    return ""
