"""The catalog actor: it owns the names and supervises the tables. Rows never pass through it."""

from collections import deque
from collections.abc import Iterator, Mapping
from functools import partial
from traceback import format_exc
from typing import Any, TypeVar

from msgspec import Struct
from msgspec.structs import replace
from thespian.actors import Actor, ActorAddress, ActorExitRequest, ChildActorExited
from twisted.internet.defer import Deferred

from uniform.actors.catalog.exposure import Definitions, exposures_in
from uniform.actors.catalog.host import Client, Host, Listener
from uniform.actors.catalog.playbook import playbook_of
from uniform.actors.catalog.procs import ProcRegistry
from uniform.actors.catalog.tables import Tables
from uniform.actors.catalog.workers import WorkerRegistry
from uniform.actors.journal.changes import Defined
from uniform.actors.journal.replay import Replay
from uniform.actors.messages import requests as msg
from uniform.actors.messages.correlator import Correlator
from uniform.actors.messages.envelopes import CatalogRequest, GetStats, Reply
from uniform.actors.messages.notices import Stop
from uniform.actors.messages.results import PLAYBOOK_COLUMNS, Done, Result, Rows, report
from uniform.actors.runtime.notes import Level
from uniform.actors.runtime.task import WAKEUP, Task
from uniform.actors.shared.context import Context
from uniform.actors.shared.secrets import read_secret
from uniform.actors.worker.actor import Finished
from uniform.grammar import statements as st
from uniform.grammar.errors import Code, UniformError, brief, internal_error, no_such
from uniform.grammar.options.procs import ProcSpec
from uniform.grammar.options.servers import FastcgiOptions, ServerOptions
from uniform.grammar.values import Fields

Thing = TypeVar("Thing")

# DROP TABLE is journalled too, but makes room, and so is never refused.
_JOURNALLED = (st.CreateTable, st.AlterTable, st.ReviseTable, st.CreateIndex, st.DropIndex)


class OpenCatalog(Struct, frozen=True):
    """The catalog's first message. It ties the catalog to the process that owns the sockets."""

    context: Context
    host: Host
    replay: Replay


class _Server(Struct):
    protocol: str
    options: ServerOptions
    listener: Listener


class Catalog(Actor):
    """Takes one request at a time, even when that means waiting for a table or a port."""

    def __init__(self) -> None:
        super().__init__()
        self._servers: dict[str, _Server] = {}
        self._requests: deque[tuple[CatalogRequest, ActorAddress]] = deque()
        self._task = Task()

    def receiveMessage(self, message: object, sender: ActorAddress) -> None:
        match message:
            case OpenCatalog(context, host, replay):
                self._host, self._log = host, context.log
                self._context, self._directory = context, context.directory
                self._proc_registry = ProcRegistry(self, context)
                self._worker_registry = WorkerRegistry(self, context, host)
                self._journal, self._users = context.journal, context.users
                self._calls = Correlator(self.myAddress, self.send)
                self._tables = Tables(self, context, self._calls, self._task, self._check_table)
                self._tables.restore(replay)
                context.directory.has_opened_restored = True
                self._task.start(self._serve())
            case CatalogRequest():
                self._requests.append((message, sender))
            case Stop():
                self._worker_registry.drop_all()
            case Finished():
                self._host.note_finished_worker()
            case ChildActorExited(childAddress=address):
                self._worker_registry.note_exit(address)
            case ActorExitRequest():
                return
            case _:
                self._calls.receive(message)
        self._task.wake()

    async def _serve(self) -> None:
        while True:
            while not self._requests:
                await WAKEUP
            request, sender = self._requests.popleft()
            statement, answer = request.statement, partial(self._reply, sender, request.tag)
            self._calls.record = 0
            try:
                if (
                    isinstance(statement, st.DropWorker)
                    and statement.name in self._worker_registry.workers
                ):
                    # Answered once its rows are back, which others need not wait for.
                    self._worker_registry.drop(statement.name, partial(answer, Done(), 0))
                else:
                    answer(await self._answer(statement), self._record_for(statement))
            except UniformError as refusal:
                answer(refusal.with_traceback(None), self._record_for(statement))
            except Exception:
                self._log.note(Level.CRIT, "catalog", format_exc())
                answer(internal_error(), 0)

    def _reply(self, sender: ActorAddress, tag: int, value: object, record: int) -> None:
        self.send(sender, Reply(tag, value, record))

    def _record_for(self, statement: st.Statement) -> int:
        """SHOW waits for no commit, so that one can look into a service whose disk is stuck."""
        return (
            0 if isinstance(statement, st.Show) else max(self._calls.record, self._directory.record)
        )

    async def _answer(self, request: object) -> Result:
        tables = self._tables
        if isinstance(request, _JOURNALLED) and self._journal.refusal:
            raise self._journal.refusal
        match request:
            case st.Show():
                return await self._show(request)
            case msg.ResumeExpiry(names):
                await tables.resume_expiry(names)
            case st.Adopt(create) if not await tables.adopt(create):
                return await self._answer(create)
            case st.CreateTable(name, _, options) if _is_new("Table", request, tables.known):
                tables.create(name, options)
            case st.ForSqs(st.CreateTable(name, _, options)):
                if name not in tables.known:
                    tables.create(name, options, is_made_by_sqs=True)
            case st.ForSqs(change):
                return await self._answer(change)
            case st.AlterTable(name, changes):
                await tables.alter(name, changes)
            case st.ReviseTable(name, changes_for):
                await tables.alter(name, changes_for(tables.get(name).options))
            case st.DropTable(name) if _is_known("Table", request, tables.known):
                await tables.drop(name, self._users_of(name), request.frees_sources)
                self._proc_registry.forget(name)
            case st.CreateIndex(name, _, options) if _is_new("Index", request, tables.indexes):
                await tables.create_index(name, options)
            case st.DropIndex(name) if _is_known("Index", request, tables.indexes):
                await tables.drop_index(name)
            case st.CreateProc(name, _, kind, options) if _is_new(
                "Proc", request, self._proc_registry.procs
            ):
                self._put_proc(ProcSpec(name, kind, options))
            case st.AlterProc(name, changes):
                proc = _existing("Proc", name, self._proc_registry.procs)
                altered = proc.options.altered(changes, read_secret)
                self._put_proc(ProcSpec(name, proc.kind, altered))
            case st.DropProc(name) if _is_known("Proc", request, self._proc_registry.procs):
                procs = self._proc_registry.procs
                self._check_exposure(procs={n: proc for n, proc in procs.items() if n != name})
                self._proc_registry.drop(name)
            case st.StartWorker() if _is_new("Worker", request, self._worker_registry.workers):
                self._check_exposure(workers={request.name: request.options})
                self._worker_registry.start(request)
            case st.PauseWorker(name, is_paused):
                self._worker_registry.pause(name, is_paused)
            case st.DropWorker():
                _is_known("Worker", request, self._worker_registry.workers)
            case st.CreateServer():
                self._create_server(request)
            case st.AlterServer():
                self._alter_server(request)
            case st.DropServer(name) if _is_known("Server", request, self._servers):
                freed: Deferred[None] = Deferred()
                self._servers.pop(name).listener.close(partial(freed.callback, None))
                await self._task.until(freed)
            case st.CreateUser(name, _, user) if _is_new("User", request, self._users.known):
                self._users.put(name, user)
            case st.AlterUser(name, changes):
                user = _existing("User", name, self._users.known).options
                self._users.put(name, user.altered(changes, read_secret))
            case st.DropUser(name) if _is_known("User", request, self._users.known):
                self._users.drop(name)
                if not self._users.known:
                    self._log.note(Level.CRIT, "catalog", "no user is left, so login is off")
            case st.Kill():
                self._kill(request)
            case st.Shutdown(must_save=True) if not self._journal.log:
                cause = "there is no journal to save to; SHUTDOWN NOSAVE drops the rows"
                raise UniformError(Code.UNSUPPORTED, cause)
            case st.Shutdown():
                self._host.shut_down()
        if isinstance(request, (st.CreateUser, st.AlterUser, st.DropUser, st.AlterServer)):
            # Whoever is waiting for rows asks again, and is checked again.
            self._directory.announce_change()
        return Done()

    async def _stats_of(self, address: ActorAddress) -> Fields:
        stats = (await self._calls.ask(address, GetStats(), self._task)).value()
        if isinstance(stats, UniformError):
            raise stats
        return stats

    def _check_exposure(self, **changed: Any) -> None:
        """Refuses a change of `Definitions` that would newly expose an encrypted column."""
        before = Definitions(
            {name: queue.definition for name, queue in self._tables.known.items()},
            self._proc_registry.procs,
            {name: entry.start.options for name, entry in self._worker_registry.workers.items()},
        )
        found = exposures_in(replace(before, **changed))
        known = exposures_in(before) if found else []
        for exposure in [each for each in found if each not in known]:
            # What the journal has restored can be changed only once the service has started.
            if not (
                self._context.activity.is_starting and exposure.table in self._directory.restored
            ):
                raise exposure.refusal()
            self._log.note(Level.CRIT, "catalog", exposure.cause)

    # Tables

    def _check_table(self, definition: Defined) -> None:
        self._check_exposure(tables={definition.name: definition})

    def _users_of(self, table: str) -> Iterator[str]:
        if self._log.table == table:
            yield "as LOG_DEST"
        yield from self._proc_registry.users_of(table)
        yield from self._worker_registry.users_of(table)
        for name, server in self._servers.items():
            if isinstance(server.options, FastcgiOptions) and server.options.table == table:
                yield f"by server {name}"

    # Procs

    def _put_proc(self, proc: ProcSpec) -> None:
        if (
            proc.kind == "BUFFER_CATCH"
            and not self._tables.get(proc.options.src).options.buffer_size
        ):
            cause = f"BUFFER_CATCH needs a BufferSize on table '{proc.options.src}'"
            raise UniformError(Code.BAD_OPTION, cause, proc.options.src)
        self._proc_registry.check(proc)
        self._check_exposure(procs={**self._proc_registry.procs, proc.name: proc})
        self._proc_registry.put(proc)

    async def _proc_status(self) -> Rows:
        stats: dict[str, Any] = {}
        for chain in list(self._proc_registry.chains.values()):
            stats |= await self._stats_of(chain)
        return report(
            {"Name": name, "Type": proc.kind} | stats[name] | proc.options.shown()
            for name, proc in self._proc_registry.procs.items()
        )

    # Workers

    async def _worker_status(self) -> Rows:
        shown = []
        for name, entry in sorted(self._worker_registry.workers.items()):
            stats = await self._stats_of(entry.address)
            stats |= {"Writes": entry.writes} if entry.writes else {}
            identity = {"Name": name, "Type": entry.start.kind}
            shown.append(identity | stats | entry.start.options.shown())
        return report(shown)

    # Servers

    def _create_server(self, create: st.CreateServer) -> None:
        if _is_new("Server", create, self._servers):
            if isinstance(create.options, FastcgiOptions):
                self._tables.get(create.options.table)
            listener = self._host.listen(create.name, create.protocol, create.options)
            self._servers[create.name] = _Server(create.protocol, create.options, listener)

    def _alter_server(self, alter: st.AlterServer) -> None:
        server = _existing("Server", alter.name, self._servers)
        options = server.options.altered(alter.changes)
        server.listener.configure(options)
        server.options = options

    def _clients(self) -> list[Client]:
        return [client for server in self._servers.values() for client in server.listener.clients()]

    def _kill(self, kill: st.Kill) -> None:
        found = [each for each in self._clients() if kill.connection in (each.number, each.peer)]
        if not found:
            cause = f"Connection {brief(kill.connection)} doesn't exist"
            raise UniformError(Code.NO_CONNECTION, cause)
        for client in found:
            (client.interrupt if kill.query_only else client.finish)()

    # SHOW

    async def _show(self, show: st.Show) -> Rows:
        if show.topic == "CONNECTIONS":
            return report(client.status() for client in self._clients())
        if show.topic == "SERVERS":
            return report(self._server_status(name) for name in sorted(self._servers))
        if show.topic == "PROCS":
            return await self._proc_status()
        if show.topic == "PLAYBOOK":
            servers = ((name, each.protocol, each.options) for name, each in self._servers.items())
            lines = playbook_of(
                self._context,
                self._proc_registry.procs.values(),
                self._worker_registry.workers,
                servers,
            )
            return report(({"Playbook": line} for line in lines), PLAYBOOK_COLUMNS)
        if show.topic == "USERS":
            users = sorted(self._users.known.items())
            return report({"Name": name} | user.options.shown() for name, user in users)
        if show.topic == "WORKERS":
            return await self._worker_status()
        names = [show.table] if show.table else sorted(self._tables.known)
        if show.topic == "FULL TABLES":
            return report({"Name": name, "Table_type": "BASE TABLE"} for name in names)
        status = msg.TableStatus if show.topic == "TABLES" else msg.IndexStatus
        return Rows([row for name in names for row in (await self._tables.ask(status(name))).rows])

    def _server_status(self, name: str) -> Fields:
        server = self._servers[name]
        identity: Fields = {"Name": name, "Protocol": server.protocol}
        return identity | server.listener.status() | server.options.shown()


def _existing(kind: str, name: str, known: Mapping[str, Thing]) -> Thing:
    if name not in known:
        raise no_such(kind, name, known)
    return known[name]


def _is_new(kind: str, create: st.Create, known: Mapping[str, object]) -> bool:
    if create.name in known and not create.if_absent:
        raise UniformError(Code.EXISTS, f"{kind} '{create.name}' already exists", create.name)
    return create.name not in known


def _is_known(kind: str, drop: st.Drop, known: Mapping[str, object]) -> bool:
    if drop.name not in known and not drop.if_present:
        raise no_such(kind, drop.name, known)
    return drop.name in known
