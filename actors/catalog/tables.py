"""The catalog's record of tables and their indexes."""

from collections.abc import Callable, Iterable
from typing import TypeVar, cast

from msgspec.structs import replace
from thespian.actors import Actor, ActorAddress, ActorExitRequest

from uniform.actors.journal.changes import Change, Defined, Dropped
from uniform.actors.journal.replay import Replay, ReplayedTable
from uniform.actors.messages import requests as msg
from uniform.actors.messages.correlator import Correlator
from uniform.actors.messages.envelopes import Batch
from uniform.actors.messages.results import result_in
from uniform.actors.messages.route import Route
from uniform.actors.runtime.task import Task
from uniform.actors.shared.context import Context
from uniform.actors.shared.queue import Queue
from uniform.actors.table.actor import TableActor
from uniform.actors.table.opening import OpenTable, TableStorage
from uniform.grammar import statements as st
from uniform.grammar.errors import Code, UniformError, no_such
from uniform.grammar.formats.buffers import buffer_of
from uniform.grammar.options.attributes import FIFO_SUFFIX, changed
from uniform.grammar.options.tables import IndexOptions, TableOptions
from uniform.grammar.values import Fields, from_json

T = TypeVar("T")

# What an empty table takes, roughly.
_TABLE_BYTES = 64 * 1024


class Tables:
    def __init__(
        self,
        catalog: Actor,
        context: Context,
        calls: Correlator,
        task: Task,
        check: Callable[[Defined], None],
    ) -> None:
        """`check` may refuse a change of a table's definition."""
        self._check = check
        self.known = context.directory.queues
        # For each index, its table.
        self.indexes: dict[str, str] = {}
        self._catalog, self._context, self._calls, self._task = catalog, context, calls, task
        self._directory = context.directory
        self._last_number = 0
        self._storage = TableStorage(
            context.journal, context.quota, context.sizes, context.activity
        )
        # What came from the journal, and no playbook's CREATE has adopted yet.
        self._unadopted: set[tuple[type, str]] = set()

    def get(self, name: str) -> Queue:
        if name not in self.known:
            raise no_such("Table", name, self.known)
        return self.known[name]

    async def ask(self, request: msg.TableRequest[T]) -> T:
        address = self._directory.routes[self.get(request.table).name].table
        call = await self._calls.ask(address, Batch([request]), self._task)
        return cast(T, result_in(call.value()[0]))

    def restore(self, replay: Replay) -> None:
        self._last_number = replay.last_table
        found = {n: table.definition for n, table in replay.tables.items() if table.definition}
        for number, definition in found.items():
            self._list(number, definition)
            self.indexes |= dict.fromkeys(definition.indexes, definition.name)
            self._unadopted |= {(st.CreateIndex, name) for name in definition.indexes}
            self._unadopted.add((st.CreateTable, definition.name))
        for number, definition in found.items():
            # Taken out, as the replay may live on and must not keep a dropped table's rows.
            own, buffer = replay.tables.pop(number), replay.tables.pop(-number, None)
            self._open(self.known[definition.name], own, buffer)

    async def resume_expiry(self, names: list[str]) -> None:
        for name in filter(self._directory.awaiting_options.__contains__, names):
            self._directory.awaiting_options.remove(name)
            await self.ask(msg.Resume(name))

    def create(self, name: str, options: TableOptions, is_made_by_sqs: bool = False) -> None:
        options = self._checked(name, options)
        context = self._context
        if not context.activity.is_starting:
            context.quota.claim(_TABLE_BYTES)
        context.journal.claim(0, 1, context.activity.is_starting)
        self._add(name, options, is_made_by_sqs)

    def _add(self, name: str, options: TableOptions, is_made_by_sqs: bool = False) -> None:
        self._last_number += 1
        definition = Defined(
            name, options, options, {}, self._context.clock.wall_seconds(), is_made_by_sqs
        )
        self._record(self._last_number, definition)
        self._open(self._list(self._last_number, definition), None, None)

    async def alter(self, name: str, changes: Fields) -> None:
        """Attributes that are not named stay as they are."""
        old = self.get(name).options
        options = old.altered(changes)
        if options.attributes is not old.attributes:
            options = replace(options, attributes=changed(name, old.attributes, options.attributes))
        await self._configure(replace(self.known[name].definition, options=options))

    async def adopt(self, create: st.Create) -> bool:
        """Whether a playbook's CREATE is dealt with. If not, it is run like any other."""
        if isinstance(create, st.CreateTable) and create.name not in self.known:
            # Even with no room to spare: a start that fails leaves no way to make any.
            self._add(create.name, self._checked(create.name, create.options))
            return True
        if (type(create), create.name) not in self._unadopted:
            return False
        if isinstance(create, st.CreateTable):
            await self._adopt_table(self.known[create.name], create.options)
        elif isinstance(create, st.CreateIndex) and self._index(create.name) != create.options:
            former = self.indexes[create.name]
            await self.create_index(create.name, create.options)
            if former != create.options.table:
                await self._remove_index(former, create.name)
        self._unadopted.discard((type(create), create.name))
        return True

    async def drop(self, name: str, users: Iterable[str], frees_sources: bool) -> None:
        sources = [n for n, other in self.known.items() if other.options.dead_letter_table == name]
        # At its first start, the playbook had yet to create these.
        awaited = [n for n in sources if self._awaits_its_create(n)]
        sources = [n for n in sources if n not in awaited]
        blocking = [] if frees_sources else [f"as the DeadLetterTable of '{n}'" for n in sources]
        for user in (*users, *blocking):
            raise UniformError(Code.IN_USE, f"Table '{name}' is in use {user}", name)
        for source in awaited:
            # The table itself is told at its adoption, and so keeps its dead letters until then.
            old = self.known[source].definition
            options, declared = (
                replace(each, max_attempts=0, dead_letter_table="")
                for each in (old.options, old.declared)
            )
            self._redefine(replace(old, options=options, declared=declared))
        for source in sources:
            await self.alter(source, {"MaxAttempts": 0, "DeadLetterTable": ""})
        for index in self.known[name].definition.indexes:
            del self.indexes[index]
            self._unadopted.discard((st.CreateIndex, index))
        self._unadopted.discard((st.CreateTable, name))
        self._record(self.known[name].number, Dropped())
        self._catalog.send(self._directory.routes[name].table, ActorExitRequest())
        self._directory.note_drop(name, self._context.clock.seconds())

    async def create_index(self, name: str, options: IndexOptions) -> None:
        definition = self.get(options.table).definition
        definition = replace(definition, indexes=definition.indexes | {name: options})
        self._check(definition)
        await self.ask(msg.AddIndex(options.table, name, options))
        self.indexes[name] = options.table
        self._redefine(definition)

    async def drop_index(self, name: str) -> None:
        self._unadopted.discard((st.CreateIndex, name))
        await self._remove_index(self.indexes.pop(name), name)

    def _awaits_its_create(self, name: str) -> bool:
        return (
            name in self._directory.awaiting_options and (st.CreateTable, name) in self._unadopted
        )

    async def _remove_index(self, table: str, name: str) -> None:
        definition = self.known[table].definition
        rest = {other: options for other, options in definition.indexes.items() if other != name}
        self._redefine(replace(definition, indexes=rest))
        await self.ask(msg.RemoveIndex(definition.name, name))

    async def _adopt_table(self, queue: Queue, declared: TableOptions) -> None:
        name, definition = queue.name, queue.definition
        declared = self._checked(name, declared)
        options = self._checked(name, queue.options.following(definition.declared, declared))
        if not options.buffer_size:
            [status] = (await self.ask(msg.TableStatus(name))).rows
            if count := from_json(status)["Buffered"]:
                cause = f"table '{name}' needs a BufferSize: its buffer still has {count} rows"
                raise UniformError(Code.IN_USE, cause, name)
        # Once a playbook has declared it, it is an admin's, whoever made it.
        adopted = replace(definition, options=options, declared=declared, is_made_by_sqs=False)
        self._check(adopted)
        await self.ask(msg.Configure(name, options, self._dead_letters(name, options)))
        if adopted != definition:
            self._redefine(adopted)

    def _index(self, name: str) -> IndexOptions:
        return self.known[self.indexes[name]].definition.indexes[name]

    def _checked(self, name: str, options: TableOptions) -> TableOptions:
        self._dead_letters(name, options)
        if options.buffer_size and name.endswith(FIFO_SUFFIX):
            cause = "a FIFO table cannot have a buffer, where its rules would not hold"
            raise UniformError(Code.BAD_OPTION, cause, "BufferSize")
        return replace(options, attributes=changed(name, None, options.attributes))

    def _dead_letters(self, name: str, options: TableOptions) -> ActorAddress | None:
        if options.dead_letter_table == name:
            cause = "a table cannot be its own DeadLetterTable"
            raise UniformError(Code.BAD_OPTION, cause, "DeadLetterTable")
        if not options.max_attempts:
            return None
        return self._directory.routes[self.get(options.dead_letter_table).name].table

    async def _configure(self, definition: Defined) -> None:
        name, options = definition.name, definition.options
        self._check(definition)
        await self.ask(msg.Configure(name, options, self._dead_letters(name, options)))
        self._redefine(definition)

    def _redefine(self, definition: Defined) -> None:
        queue = self.known[definition.name]
        self._record(queue.number, definition)
        queue.configure(definition, self._context.clock.wall_seconds())
        self._list_buffer(queue)

    def _record(self, number: int, change: Change) -> None:
        self._directory.record = self._context.journal.append(number, [change])

    def _list(self, number: int, definition: Defined) -> Queue:
        address = self._catalog.createActor(TableActor)
        self._context.base.set_name(address, "table", definition.name)
        self._directory.routes[definition.name] = Route(address, address, address)
        queue = self.known[definition.name] = Queue(number, definition)
        self._list_buffer(queue)
        return queue

    def _list_buffer(self, queue: Queue) -> None:
        routes = self._directory.routes
        address, poll_ms = routes[queue.name].table, queue.options.buffer_long_poll_ms
        routes.pop(buffer_of(queue.name), None)
        if queue.options.buffer_size:
            buffer = Route(address, address, address, False, is_buffer=True, poll_ms=poll_ms)
            routes[buffer_of(queue.name)] = buffer

    def _open(self, queue: Queue, own: ReplayedTable | None, buffer: ReplayedTable | None) -> None:
        opening = OpenTable(
            queue.name,
            queue.options,
            self._context.clock,
            self._storage,
            queue.number,
            queue.definition.indexes,
            self._context.log.address,
            self._dead_letters(queue.name, queue.options),
            queue.name in self._directory.awaiting_options,
            own,
            buffer,
        )
        self._catalog.send(self._directory.routes[queue.name].table, opening)
