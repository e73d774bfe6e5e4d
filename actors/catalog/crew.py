"""The catalog's record of workers."""

from collections.abc import Callable, Iterator

from msgspec import Struct
from msgspec.structs import replace
from thespian.actors import Actor, ActorAddress

from uniform.actors.catalog.host import Host
from uniform.actors.messages import requests as msg
from uniform.actors.shared.context import Context
from uniform.actors.worker.actor import OpenWorker, WorkerActor
from uniform.actors.worker.clerk import Clerk
from uniform.actors.worker.kit import Kit
from uniform.grammar import statements as st
from uniform.grammar.errors import Code, UniformError, no_such
from uniform.grammar.options.workers import WorkerOptions


class Hired(Struct):
    start: st.StartWorker
    address: ActorAddress
    tables: list[str]
    # The table that its ExecQuery names.
    writes: str


class Crew:
    def __init__(self, catalog: Actor, context: Context, host: Host) -> None:
        self.workers: dict[str, Hired] = {}
        # Dropped, but still finishing a delivery; and what to do once they have.
        self._leaving: dict[object, Callable[[], None]] = {}
        self._catalog, self._context, self._host = catalog, context, host

    def start(self, start: st.StartWorker) -> None:
        """Start a worker, or raise and change nothing."""
        context = self._context
        clerk = Clerk(context, start.name, start.metadata or {})
        kit = Kit[WorkerOptions](start, clerk, context.clock, context.now)
        for table in kit.tables:
            if table.startswith("@") and table not in context.directory.routes:
                context.directory.route(table[1:])
                cause = f"table '{table[1:]}' has no buffer to read; give it a BufferSize"
                raise UniformError(Code.BAD_OPTION, cause, table[1:])
            context.directory.route(table)
        legs = self._host.equip(kit)
        address = self._catalog.createActor(WorkerActor)
        context.base.christen(address, "worker", start.name)
        self._catalog.send(address, OpenWorker(context, start, kit.query, clerk, legs))
        self.workers[start.name] = Hired(
            start, address, kit.tables, kit.exec_query.table if kit.exec_query else ""
        )

    def pause(self, name: str, is_paused: bool) -> None:
        if name not in self.workers:
            raise no_such("Worker", name, self.workers)
        hired = self.workers[name]
        hired.start = replace(hired.start, options=replace(hired.start.options, paused=is_paused))
        self._catalog.send(hired.address, st.PauseWorker(name, is_paused))

    def drop(self, name: str, when_gone: Callable[[], None]) -> None:
        address = self.workers.pop(name).address
        self._leaving[address.addressDetails] = when_gone
        self._catalog.send(address, msg.Retire())

    def drop_all(self) -> None:
        for name in list(self.workers):
            self.drop(name, lambda: None)

    def note_exit(self, address: ActorAddress) -> None:
        if when_gone := self._leaving.pop(address.addressDetails, None):
            when_gone()

    def users_of(self, table: str) -> Iterator[str]:
        for name, hired in self.workers.items():
            if not {table, f"@{table}"}.isdisjoint(hired.tables):
                yield f"by worker {name}"
