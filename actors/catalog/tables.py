"""The actors of the tables, and their indexes."""

from typing import Any, TypeVar, cast

from msgspec.structs import replace
from thespian.actors import Actor, ActorAddress, ActorExitRequest

from uniform.actors.catalog.definitions import Definition, Draft, Link, blaming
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
from uniform.actors.shared.stream import Stream
from uniform.actors.table.actor import TableActor
from uniform.actors.table.opening import OpenTable, TableStorage
from uniform.grammar.definitions import Key, Kind
from uniform.grammar.errors import Code, UniformError, no_such
from uniform.grammar.formats.buffers import buffer_of
from uniform.grammar.options.tables import TableOptions
from uniform.grammar.values import from_json

T = TypeVar("T")


class Tables:
    def __init__(self, catalog: Actor, context: Context, calls: Correlator, task: Task) -> None:
        self._catalog, self._context, self._calls, self._task = catalog, context, calls, task
        self._directory, self._known = context.directory, context.directory.queues
        self._storage = TableStorage(
            context.journal, context.quota, context.sizes, context.activity
        )
        # Restored tables whose options may yet change. Until then, none of their rows expires.
        self._paused: set[str] = set()
        # For the draft in hand: the tables that were made to refuse rows; and the indexes that
        # were built, each with the table and the name that it has there for now.
        self._fenced: set[str] = set()
        self._built: dict[str, tuple[str, str]] = {}

    async def ask(self, request: msg.TableRequest[T]) -> T:
        if request.table not in self._known:
            raise no_such("Table", request.table, self._known)
        address = self._directory.routes[request.table].table
        call = await self._calls.ask(address, Batch([request]), self._task)
        return cast(T, result_in(call.value()[0]))

    def restore(self, replay: Replay) -> None:
        self._directory.last_table = replay.last_table
        found = {n: table.definition for n, table in replay.tables.items() if table.definition}
        for number, definition in found.items():
            self._list(number, definition)
        self._paused = set(self._known)
        for number, definition in found.items():
            # Taken out, as the replay may live on and must not keep a dropped table's rows.
            own, buffer = replay.tables.pop(number), replay.tables.pop(-number, None)
            self._open(self._known[definition.name], own, buffer)

    def resume_expiry(self) -> None:
        while self._paused:
            self._tell(msg.Resume(self._paused.pop()))

    async def has_rows(self, name: str, is_fenced: bool) -> bool:
        """If it `is_fenced`, the answer holds until the draft's end, as the table refuses rows."""
        if is_fenced:
            self._fence(name, size=0, buffer_size=0)
        status = await self._status(name)
        return any(status[state] for state in ("Ready", "Leased", "Delayed", "Buffered"))

    async def prepare(self, draft: Draft, is_dry: bool) -> None:
        """All that can fail. Whatever follows, `tidy` must be called."""
        for name, old, new in draft.changed(Kind.TABLE):
            if old and new and old.options.buffer_size and not new.options.buffer_size:
                with blaming(new.key):
                    await self._check_buffer_is_empty(name, is_dry)
        for name, old, new in [] if is_dry else draft.changed(Kind.INDEX):
            if (
                new
                and new.options.table in self._known
                and not (old and old.options == new.options)
            ):
                # One that it replaces must stay until the draft is sure to be applied.
                table, alias = new.options.table, f"{name} (new)" if old else name
                with blaming(new.key):
                    try:
                        await self.ask(msg.AddIndex(table, alias, new.options))
                    except UniformError as refusal:
                        cause = refusal.cause.replace(f"'{alias}'", f"'{name}'")
                        raise UniformError(refusal.code, cause, refusal.about) from None
                self._built[name] = table, alias

    def commit(self, draft: Draft) -> None:
        """All but the drops, which wait until nothing has a route to those tables."""
        touched = {name: None for name, _, new in draft.changed(Kind.TABLE) if new}
        for name, old, new in draft.changed(Kind.INDEX):
            touched |= {each.options.table: None for each in (old, new) if each}
            self._commit_index(name, old, new)
        tables = [table for name in touched if (table := draft.get(Key(Kind.TABLE, name)))]
        fresh = [self._add(each, draft) for each in tables if each.key.name not in self._known]
        for queue in fresh:
            self._open(queue, None, None)
        if fresh:
            # Clients may be waiting for them.
            self._directory.announce_change([queue.name for queue in fresh])
        for table in tables:
            if draft.before.get(table.key):
                self._redefine(table, draft)

    def commit_drops(self, draft: Draft) -> None:
        for name, old, new in draft.changed(Kind.TABLE):
            if old and not new:
                self._record(self._known[name].number, Dropped())
                self._catalog.send(self._directory.routes[name].table, ActorExitRequest())
                self._directory.note_drop(name, self._context.clock.seconds())
                self._paused.discard(name)

    def tidy(self) -> None:
        """Undoes what was prepared and not committed, and lifts the fences."""
        for table, alias in self._built.values():
            self._tell(msg.RemoveIndex(table, alias))
        for name in self._fenced & self._known.keys():
            self._configure(name, self._known[name].options)
        self._built, self._fenced = {}, set()

    async def _status(self, name: str) -> Any:
        return from_json((await self.ask(msg.TableStatus(name))).rows[0])

    async def _check_buffer_is_empty(self, name: str, is_dry: bool) -> None:
        if not (is_dry or (await self._status(name))["Buffered"]):
            self._fence(name, buffer_size=0)
        if count := (await self._status(name))["Buffered"]:
            cause = f"table '{name}' needs a BufferSize: its buffer still has {count} rows"
            raise UniformError(Code.IN_USE, cause, name)

    def _fence(self, name: str, **sizes: int) -> None:
        self._fenced.add(name)
        self._configure(name, replace(self._known[name].options, **sizes))

    def _commit_index(self, name: str, old: Definition | None, new: Definition | None) -> None:
        if old and not (new and new.options == old.options):
            self._tell(msg.RemoveIndex(old.options.table, name))
        if name in self._built:
            table, alias = self._built[name]
            if alias == name:
                del self._built[name]
            elif new:
                # It cannot fail, as its twin keeps the keys unique until `tidy` removes that.
                self._tell(msg.AddIndex(table, name, new.options))

    def _add(self, table: Definition, draft: Draft) -> Queue:
        self._directory.last_table += 1
        name, options, now = table.key.name, table.options, self._context.clock.wall_seconds()
        indexes = _indexes_of(name, draft)
        origin = table.spec.is_made_by_sqs, table.spec.is_on_demand
        defined = Defined(name, options, options, indexes, now, *origin)
        self._record(self._directory.last_table, defined)
        return self._list(self._directory.last_table, defined)

    def _redefine(self, table: Definition, draft: Draft) -> None:
        name = table.key.name
        queue = self._known[name]
        defined = replace(
            queue.definition,
            options=table.options,
            declared=draft.adopted.get(name, queue.definition.declared),
            indexes=_indexes_of(name, draft),
            is_made_by_sqs=table.spec.is_made_by_sqs,
            is_on_demand=table.spec.is_on_demand,
        )
        if defined.options != queue.options:
            self._configure(name, defined.options)
        if defined != queue.definition:
            self._record(queue.number, defined)
            queue.configure(defined, self._context.clock.wall_seconds())
            self._directory.note_columns(queue)
            self._list_buffer(queue)

    def _configure(self, name: str, options: TableOptions) -> None:
        self._tell(msg.Configure(name, options, self._dead_letters(options)))

    def _tell(self, request: msg.TableRequest[Any]) -> None:
        """There is no need to wait: the table takes it before any statement that is sent later."""
        self._catalog.send(self._directory.routes[request.table].table, Batch([request]))

    def _dead_letters(self, options: TableOptions) -> ActorAddress | None:
        name = options.dead_letter_table
        return self._directory.routes[name].table if name else None

    def _record(self, number: int, change: Change) -> None:
        self._directory.record = self._context.journal.append(number, [change])

    def _list(self, number: int, definition: Defined) -> Queue:
        address = self._catalog.createActor(TableActor)
        self._context.base.set_name(address, "table", definition.name)
        name, options = definition.name, definition.options
        route = Route(address, address, address, not options.stream, is_stream=options.stream)
        self._directory.routes[name] = route
        queue = self._known[name] = Queue(number, definition)
        if its_stream := queue.stream_name:
            stream = self._directory.streams.setdefault(its_stream, Stream(its_stream))
            stream.groups = sorted([*stream.groups, name]) if options.group_of else stream.groups
        self._directory.note_columns(queue)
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
            self._dead_letters(queue.options),
            queue.name in self._paused,
            own,
            buffer,
            self._directory.streams.get(queue.stream_name),
        )
        self._catalog.send(self._directory.routes[queue.name].table, opening)


def _indexes_of(table: str, draft: Draft) -> dict[str, Any]:
    own = draft.linked(Link.BELONGS, table)
    return {each.key.name: each.options for each in own if each.key.kind is Kind.INDEX}
