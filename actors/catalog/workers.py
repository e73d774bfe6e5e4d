"""The catalog's record of workers."""

from collections.abc import Callable, Iterator
from functools import partial

from msgspec import Struct
from msgspec.structs import replace
from thespian.actors import Actor, ActorAddress

from uniform.actors.catalog.host import Host
from uniform.actors.messages.notices import Stop
from uniform.actors.shared.context import Context
from uniform.actors.worker.actor import OpenWorker, WorkerActor
from uniform.actors.worker.context import WorkerContext
from uniform.actors.worker.session_pool import SessionPool
from uniform.grammar import statements as st
from uniform.grammar.errors import Code, UniformError, no_such
from uniform.grammar.formats.buffers import buffer_of, names_a_buffer, table_in
from uniform.grammar.formats.table_names import table_meant
from uniform.grammar.options.workers import WorkerOptions


class WorkerEntry(Struct):
    start: st.StartWorker
    address: ActorAddress
    tables: list[str]
    # The table that its ExecQuery names.
    writes: str


class WorkerRegistry:
    def __init__(self, catalog: Actor, context: Context, host: Host) -> None:
        self.workers: dict[str, WorkerEntry] = {}
        # Dropped, but still finishing a delivery; and what to do once they have.
        self._leaving: dict[object, Callable[[], None]] = {}
        self._catalog, self._context, self._host = catalog, context, host

    def start(self, start: st.StartWorker) -> None:
        """Start a worker, or raise and change nothing."""
        context = self._context
        sessions = SessionPool(context, start.name, start.metadata or {})
        worker = WorkerContext[WorkerOptions](
            start, sessions, context.timers, context.clock.wall_seconds
        )
        meant = partial(table_meant, tables=context.directory.routes)
        tables = [meant(table) for table in worker.tables]
        for table in tables:
            if names_a_buffer(table) and table not in context.directory.routes:
                context.directory.route(table_in(table))
                cause = f"table '{table_in(table)}' has no buffer to read; give it a BufferSize"
                raise UniformError(Code.BAD_OPTION, cause, table_in(table))
            context.directory.route(table)
        pipelines = self._host.build_pipelines(worker)
        address = self._catalog.createActor(WorkerActor)
        context.base.set_name(address, "worker", start.name)
        self._catalog.send(address, OpenWorker(context, start, worker.query, sessions, pipelines))
        self.workers[start.name] = WorkerEntry(
            start, address, tables, meant(worker.exec_query.table) if worker.exec_query else ""
        )

    def pause(self, name: str, is_paused: bool) -> None:
        if name not in self.workers:
            raise no_such("Worker", name, self.workers)
        entry = self.workers[name]
        entry.start = replace(entry.start, options=replace(entry.start.options, paused=is_paused))
        self._catalog.send(entry.address, st.PauseWorker(name, is_paused))

    def drop(self, name: str, when_gone: Callable[[], None]) -> None:
        address = self.workers.pop(name).address
        self._leaving[address.addressDetails] = when_gone
        self._catalog.send(address, Stop())

    def drop_all(self) -> None:
        for name in list(self.workers):
            self.drop(name, lambda: None)

    def note_exit(self, address: ActorAddress) -> None:
        if when_gone := self._leaving.pop(address.addressDetails, None):
            when_gone()

    def users_of(self, table: str) -> Iterator[str]:
        for name, entry in self.workers.items():
            if not {table, buffer_of(table)}.isdisjoint(entry.tables):
                yield f"by worker {name}"
