"""The table actor. It handles one message at a time, and that is all the locking a pop needs."""

from thespian.actors import Actor, ActorAddress

from uniform.actors.journal.replay import ReplayedTable
from uniform.actors.messages.correlator import Correlator
from uniform.actors.runtime.system import ActorCell
from uniform.actors.runtime.time_slice import TimeSlice
from uniform.actors.store.indexes import Index
from uniform.actors.table.backlog import Backlog
from uniform.actors.table.dispatcher import TableDispatcher
from uniform.actors.table.opening import OpenTable, TableStorage
from uniform.actors.table.outbox import Outbox
from uniform.actors.table.table import Table
from uniform.grammar.formats.buffers import buffer_of
from uniform.grammar.options.tables import IndexOptions, TableOptions


class TableActor(Actor):
    """A front buffer is a second table in the same actor, since the two share unique keys."""

    def __init__(self) -> None:
        super().__init__()
        self._backlog: Backlog | None = None
        self._buffer: TableDispatcher | None = None

    def receiveMessage(self, message: object, sender: ActorAddress) -> None:
        backlog = self._backlog
        if backlog is not None:
            backlog.receive(message, sender)
            return
        assert isinstance(message, OpenTable)
        self._open(message)

    def _open(self, opening: OpenTable) -> None:
        self._storage = opening.storage or TableStorage.of_its_own(opening.clock)
        name, options, replayed = opening.name, opening.options, opening.replayed
        time_slice = TimeSlice(opening.clock.stopwatch)
        self.table = table = Table(
            name, options, opening.clock, self._storage, time_slice, opening.number, replayed
        )
        if opening.stream:
            table.join(opening.stream, replayed)
        table.store.is_expiry_paused = opening.is_expiry_paused
        # Thespian's own `send` checks each address, at a tenth of the cost of a whole push.
        self._outbox = Outbox(table, self._myRef.actor_send, opening.log)
        self._calls = Correlator(self.myAddress, self._outbox.send)
        main = self._dispatcher_for(table, opening.dead_letters, replayed)
        # Thespian's own bases do not show their queues.
        next_message = getattr(self._myRef, "next_message", lambda: None)
        self._backlog = Backlog(
            main, self._outbox, self.myAddress, self.wakeupAfter, self._open_buffer, next_message
        )
        if isinstance(self._myRef, ActorCell):
            self._myRef.become(self._backlog.receive)
        if opening.replayed_buffer:
            self._open_buffer(opening.replayed_buffer)
        self._backlog.start(self._build_indexes(opening.indexes or {}), None)

    async def _build_indexes(self, indexes: dict[str, IndexOptions]) -> None:
        for name, options in indexes.items():
            await self.table.store.add_index(Index(name, options), is_checked=False)

    def _open_buffer(self, replayed: ReplayedTable | None = None) -> TableDispatcher:
        """When first needed, as adopting a table can give it a buffer or change its size."""
        table = self.table
        most, size = table.options.long_poll_max_clients, table.options.buffer_size
        options = TableOptions(size=size, long_poll_max_clients=most, silent=True)
        if self._buffer is None:
            name, number = buffer_of(table.name), -table.number
            buffer = Table(
                name, options, table.clock, self._storage, table.time_slice, number, replayed
            )
            buffer.store.be_buffer_of(table.store)
            self._outbox.tables.append(buffer)
            self._buffer = self._dispatcher_for(buffer, None, replayed)
        elif options != self._buffer.table.options:
            self._buffer.table.configure(options, 0)
        return self._buffer

    def _dispatcher_for(
        self, table: Table, dead_letters: ActorAddress | None, replayed: ReplayedTable | None
    ) -> TableDispatcher:
        dispatcher = TableDispatcher(
            table, self._outbox, self._calls, self.wakeupAfter, dead_letters
        )
        if replayed:
            dispatcher.resume(replayed.reply_key)
        return dispatcher
