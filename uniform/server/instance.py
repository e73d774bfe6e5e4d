"""One database, with its servers and workers. A service has one for life; a node of a cluster has a
new one each time that it becomes the leader or a standby."""

import os
import signal
import socket
import time
from collections.abc import Callable, Coroutine
from functools import partial
from typing import Any

from msgspec import Struct
from twisted.internet.defer import Deferred, DeferredList, gatherResults, succeed
from twisted.internet.task import deferLater

from uniform.actors.catalog.host import Binding, Listener
from uniform.actors.database import Database
from uniform.actors.runtime.clock import Clock
from uniform.actors.runtime.notes import Level, Note
from uniform.actors.worker.context import WorkerContext
from uniform.actors.worker.pipeline import Pipeline
from uniform.grammar.errors import Code, UniformError
from uniform.grammar.formats.times import format_timestamp
from uniform.grammar.limits import LIMITS, MIB
from uniform.grammar.options.servers import ServerOptions
from uniform.protocols.admin.control import ControlServer
from uniform.protocols.net.poller import ReadPoller
from uniform.protocols.net.server import Ports, Server, Sockets, open_sockets
from uniform.protocols.net.streams import Stream
from uniform.protocols.registry import new_server
from uniform.protocols.sinks.registry import Streams, pipelines_for
from uniform.server.console import Console
from uniform.server.settings import Settings


class Process(Struct):
    """What outlasts an instance."""

    reactor: Any
    settings: Settings
    stdout: Stream
    stderr: Stream
    # For workers.
    streams: Streams
    # twistd's log, if that is in use.
    log_line: Callable[[str], None] | None
    # Ends the service, with this status.
    shut_down: Callable[[int], None]
    control_socket: socket.socket | None = None
    # Bound before the start, by address; and left by the last instance, by server and Bind.
    reserved: Sockets = {}
    handed_over: dict[tuple[str, str], list[socket.socket]] = {}


class Instance:
    def __init__(self, process: Process, clock: Clock, **source: Any) -> None:
        """`source` says where the database's tables come from, and where their changes go."""
        self.servers: set[Server] = set()
        self.on_idle: Callable[[], None] = lambda: None
        self._process, self._reactor = process, process.reactor
        self._is_ending = False
        self._workers, self._awaiting_workers = 0, list[Deferred[None]]()
        memory = process.settings.max_memory
        self.database = Database(self._reactor, clock, self, max_memory=memory, **source)
        self.context = self.database.context
        buffered = max(memory // 4, 2 * LIMITS.request_bytes + MIB)
        self._poller = ReadPoller(self._reactor, self.context.base, self.context.clock, buffered)
        self.console = Console(self.context, "console", process.stdout, process.stderr)
        self._control: list[Server] = []
        if process.control_socket:
            self._control.append(control := ControlServer(self.context, self._poller))
            control.accept_from(process.control_socket)

    @property
    def is_idle(self) -> bool:
        return not (self._workers or any(server.is_open for server in self.servers))

    def begin(self, job: Coroutine[Any, Any, None]) -> None:
        """Clients are let in only once the job has ended, or has had to wait."""
        context, handed_over = self.context, self._process.handed_over
        context.activity.is_starting = True
        self.console.session.mailbox.task.start(job)
        context.base.drain()
        context.activity.is_starting = False
        context.journal.void_claims()
        while handed_over:
            for unused in handed_over.popitem()[1]:
                unused.close()

    def hand_over_sockets(self) -> None:
        """Clients that connect from now on may have to wait for the next instance."""
        for server in self.servers:
            if (
                key := (server.name, server.options.bind)
            ) not in self._process.handed_over and server.ports:
                self._process.handed_over[key] = server.ports.duplicates()

    async def drain(self, is_last: bool) -> None:
        """Lets requests and deliveries end. While a standby waits to take over, clients are served
        for as long as can be."""
        self._is_ending = True
        self.context.activity.is_stopping |= is_last and not self.context.cluster
        self.console.stop()
        # Web requests go first, while the consumers and workers that answer them are still served.
        fronts = [server for server in self.servers if server.is_web]
        for server in fronts:
            server.wind_down()
        emptied: Deferred[Any] = gatherResults([server.emptied for server in fronts])
        patience: Deferred[Any] = deferLater(self._reactor, self._process.settings.shutdown_seconds)
        for number in (signal.SIGINT, signal.SIGTERM) if is_last else ():
            # Whoever asks twice is in a hurry.
            signal.signal(number, lambda *_: self._reactor.callFromThread(patience.cancel))
        await DeferredList([emptied, patience.addErrback(lambda _: None)], fireOnOneCallback=True)
        if self.context.cluster:
            await self.stop_workers()
        for server in (everything := [*self.servers, *self._control]):
            server.close()
        await gatherResults([self.stop_workers(), *(server.emptied for server in everything)])

    def drop_clients(self) -> None:
        self._is_ending = True
        self.console.stop()
        for server in [*self.servers, *self._control]:
            server.close()
            for connection in server.clients():
                connection.drop()

    def stop_workers(self) -> Deferred[None]:
        self.database.stop_workers()
        if not self._workers:
            return succeed(None)
        self._awaiting_workers.append(finished := Deferred[None]())
        return finished

    def close(self) -> None:
        """Once it has no clients and no workers."""
        self.database.close()
        self._poller.close()

    def note(self, source: str, text: str) -> None:
        """For what must be said at any log level, and in no table."""
        self.write_log(Note(Level.CRIT, source, text))

    # The database's host

    def new_server(self, name: str, protocol: str, options: ServerOptions) -> Listener:
        self._refuse_if_ending()
        server = new_server(name, protocol, options, self.context, self._poller)
        server.opening.addCallback(lambda _: self.servers.add(server))
        server.emptied.addCallback(lambda _: self.servers.discard(server))
        return server

    def bind(self, listener: Server, bind: str) -> Binding:
        process = self._process
        sockets = process.handed_over.pop((listener.name, bind), None)
        return Ports(listener, bind, sockets or [*open_sockets(bind, process.reserved).values()])

    def build_pipelines(self, worker: WorkerContext[Any]) -> list[Pipeline]:
        self._refuse_if_ending()
        return pipelines_for(worker, self._process.streams)

    def _refuse_if_ending(self) -> None:
        if self._is_ending:
            raise UniformError(Code.INTERRUPTED, "Uniform is shutting down")

    def note_workers(self, count: int) -> None:
        had_workers, self._workers = self._workers > 0, count
        if had_workers and not count:
            while self._awaiting_workers:
                self._reactor.callLater(0, partial(self._awaiting_workers.pop().callback, None))
            self.on_idle()

    def write_log(self, note: Note) -> None:
        process, role = self._process, self.context.log.role
        line = f"{f'[{role}] ' if role else ''}{note.source}: {note.text}"
        if process.log_line:
            process.log_line(line)
        else:
            stream = process.stdout if note.level is Level.DEBUG else process.stderr
            stream.log(f"{format_timestamp(int(time.time() * 1000))} {line}")

    def halt(self, cause: str) -> None:
        self.note(
            "uniform", f"stopping at once, as Uniform has found a fault in its own state\n{cause}"
        )
        self._process.stderr.flush(1)
        os._exit(os.EX_SOFTWARE)

    def shut_down(self) -> None:
        self._is_ending = True
        self.console.stop()
        self._process.shut_down(0)
