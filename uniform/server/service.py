"""The Uniform service, the same under `twistd uniform` and the `uniform` command."""

import gc
import os
import resource
import signal
import socket
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from traceback import format_exc
from typing import Any

from twisted.application.service import Service
from twisted.internet.defer import Deferred, DeferredList, gatherResults
from twisted.internet.task import LoopingCall, deferLater

from uniform.actors.catalog.definitions import blaming
from uniform.actors.catalog.host import Binding, Listener
from uniform.actors.database import Database
from uniform.actors.journal.definitions import StoredDefinitions
from uniform.actors.journal.folder import Folder, FolderError
from uniform.actors.journal.folder_log import Storage
from uniform.actors.runtime.clock import Clock, use_monotonic_timers
from uniform.actors.runtime.notes import Level, Note
from uniform.actors.runtime.threads import Threads
from uniform.actors.worker.context import WorkerContext
from uniform.actors.worker.pipeline import Pipeline
from uniform.grammar.definitions import Key, Kind
from uniform.grammar.errors import Code, UniformError
from uniform.grammar.formats.times import format_timestamp
from uniform.grammar.limits import GRACE_SECONDS, LIMITS, MIB
from uniform.grammar.options.servers import ServerOptions
from uniform.grammar.version import VERSION
from uniform.protocols.admin.control import ControlServer, open_control_socket
from uniform.protocols.net.poller import ReadPoller
from uniform.protocols.net.server import Ports, Server, Sockets, open_sockets, reserve
from uniform.protocols.net.streams import Stream
from uniform.protocols.registry import new_server
from uniform.protocols.sinks.registry import Streams, pipelines_for
from uniform.server.console import Console
from uniform.server.dry_run import DryRun
from uniform.server.folder_owner import FolderOwner
from uniform.server.playbooks import PlaybookError, Step
from uniform.server.reloader import Reloader
from uniform.server.service_user import ServiceUser
from uniform.server.settings import Settings
from uniform.server.start_plan import Playbook, plan_start

START_FAILURES = (PlaybookError, FolderError)
# For workers, files, and clients that are being turned away.
_SPARE_DESCRIPTORS = 4096


class UniformService(Service):
    """Runs playbooks or, with none, the statements on standard input.

    The constructor checks, binds and reads the journal, and raises one of START_FAILURES. Threads
    and actors wait for `startService`, because twistd forks in between.
    """

    def __init__(
        self,
        reactor: Any,
        settings: Settings,
        log_line: Callable[[str], None] | None = None,
        is_daemon: bool = False,
        user: ServiceUser | None = None,
    ) -> None:
        user = user or ServiceUser()
        use_monotonic_timers(reactor)
        self.exit_status = 0
        self._reactor, self._settings = reactor, settings
        self._log_line, self._is_daemon = log_line, is_daemon
        self._start_failure: PlaybookError | None = None
        self._reservations: Sockets = {}
        self._stdout, self._stderr = Stream(reactor, 1), Stream(reactor, 2)
        self._streams = Streams(None, None) if is_daemon else Streams(self._stdout, self._stderr)
        self._reloader: Reloader | None = None
        # twistd changes its working folder before a reload would read the playbook again.
        self._load = partial(self._load_playbook, Path.cwd())
        dry_run, self._playbook, self._storage = DryRun(self._streams), None, None
        if settings.playbooks:
            signal.signal(signal.SIGHUP, lambda *_: reactor.callFromThread(self._reload_on_signal))
            self._playbook = dry_run.load(settings.playbooks)
        if settings.data_dir:
            owner = FolderOwner(settings, self._playbook.definitions if self._playbook else {})
            owner.check()
            user.make_folder(settings.data_dir)
            with user.acting():
                (folder := Folder(settings.data_dir)).lock()
                self._storage = Storage.open(folder, settings.syncs_always)
                owner.leave_note()
        if self._playbook:
            self._plan = self._plan_start(self._playbook, dry_run)
        path = settings.admin_socket
        self._control_socket = _bound(path, user) if path else None
        self._control: list[ControlServer] = []
        self._servers: set[Server] = set()
        self._workers = 0
        self._workers_finished: Deferred[None] = Deferred()
        self._input_has_ended = False

    def _plan_start(self, playbook: Playbook, dry_run: DryRun) -> list[Step]:
        """Also binds the ports, so that one in use is reported while there is still a terminal."""
        storage = self._storage
        stored = storage.replay.specs if storage else StoredDefinitions()
        plan = plan_start(playbook, stored)
        if storage and (stored.live or stored.playbook):
            dry_run = DryRun(self._streams)
            dry_run.rehearse(playbook, plan, storage.replay, storage.secrets)
            # Or its copy of the rows would be frozen along with all else, and never freed.
            gc.collect()
        for name, bind in dry_run.binds:
            try:
                with blaming(Key(Kind.SERVER, name)):
                    reserve(bind, self._reservations)
            except UniformError as refusal:
                raise playbook.blame(refusal) from None
        return plan

    def _load_playbook(self, folder: Path) -> Playbook:
        return DryRun(self._streams).load(self._settings.playbooks, folder)

    def _reload_on_signal(self) -> None:
        if self._reloader and self.running:
            self._reloader.reload_on_signal()

    def startService(self) -> None:
        self.running = True
        storage, self._storage, memory = self._storage, None, self._settings.max_memory
        self.database = Database(self._reactor, Clock(), self, storage=storage, max_memory=memory)
        self.context = self.database.context
        self._clock_watch = LoopingCall(self.context.journal.record_clock_step)
        self._clock_watch.clock = self._reactor
        buffered = max(memory // 4, 2 * LIMITS.request_bytes + MIB)
        self._poller = ReadPoller(self._reactor, self.context.base, buffered)
        self._console = Console(self.context, "console", self._stdout, self._stderr)
        if self._control_socket:
            self._control.append(ControlServer(self.context, self._poller))
            self._control[0].accept_from(self._reactor, self._control_socket)
        self._announce(storage)
        _allow_descriptors(LIMITS.connections + _SPARE_DESCRIPTORS)
        # Requests in flight outnumber the default threshold, yet almost none of them is a cycle.
        gc.freeze()
        gc.set_threshold(50_000)
        if not self._is_daemon:
            self._reactor.callWhenRunning(self._begin)
            return
        # twistd's parent waits for this method, and so can tell of what no dry run foresaw.
        self._begin()
        if self._start_failure:
            self.database.close()
            raise self._start_failure

    def _announce(self, storage: Storage | None) -> None:
        kept = "rows live in memory only"
        if storage:
            rows = storage.replay.row_count
            kept = f"rows are journalled in {storage.folder.path}, which had {rows}"
        self.context.log.note(Level.CRIT, "uniform", f"Uniform {VERSION}; {kept}")
        if storage and storage.folder.torn:
            self.context.log.note(Level.CRIT, "journal", storage.folder.torn)

    def _begin(self) -> None:
        self.context.activity.is_starting = True
        self._console.session.mailbox.task.start(self._run())
        # Clients are let in only once the playbook has run, or has reached a SLEEP.
        self.context.base.drain()
        self.context.activity.is_starting = False
        self.context.journal.void_claims()
        if self.database.log:
            self.database.log.may_block = False
            self._clock_watch.start(60)

    async def _run(self) -> None:
        console = self._console
        try:
            if self._playbook is None:
                await console.serve(Stream(self._reactor, 0))
            else:
                loads = partial(Threads(self._reactor).call, self._load)
                self._reloader = reloader = Reloader(self.context, loads)
                self.context.reload = reloader.reload
                await console.play(self._playbook, self._plan, reloader.allow)
        except PlaybookError as failure:
            self._fail(str(failure))
            self.exit_status, self._start_failure = 1, failure
            self.shut_down()
        except OSError as failure:
            self._fail(f"a standard stream failed: {failure.strerror}")
        except Exception:
            self._fail(format_exc())
        self._input_has_ended = True
        self._exit_if_idle()

    def _exit_if_idle(self) -> None:
        is_live = self._workers or any(server.is_open for server in self._servers)
        if self.running and self._input_has_ended and not is_live:
            self.exit_status = int(self._console.failed)
            self.shut_down()

    def _fail(self, cause: str) -> None:
        self._console.failed = True
        self.write_log(Note(Level.CRIT, "uniform", cause))

    def stopService(self) -> Deferred[None]:
        self.running, self.context.activity.is_stopping = False, True
        self._console.stop()
        return Deferred.fromCoroutine(self._stop())

    async def _stop(self) -> None:
        # Web requests go first, while the consumers and workers that answer them are still served.
        fronts = [server for server in self._servers if server.is_web]
        for server in fronts:
            server.wind_down()
        emptied: Deferred[Any] = gatherResults([server.emptied for server in fronts])
        patience: Deferred[Any] = deferLater(self._reactor, self._settings.shutdown_seconds)
        for number in (signal.SIGINT, signal.SIGTERM):
            # Whoever asks twice is in a hurry.
            signal.signal(number, lambda *_: self._reactor.callFromThread(patience.cancel))
        await DeferredList([emptied, patience.addErrback(lambda _: None)], fireOnOneCallback=True)
        for server in (everything := [*self._servers, *self._control]):
            server.close()
        self.database.stop_workers()
        ends = [server.emptied for server in everything]
        await gatherResults(ends + [self._workers_finished] * bool(self._workers))
        held = self.context.sizes.row_count()
        if held and not self.database.log:
            text = f"{held} {'row is' if held == 1 else 'rows are'} dropped, as there is no journal"
            self.write_log(Note(Level.CRIT, "uniform", text))
        if self._clock_watch.running:
            self._clock_watch.stop()
        self.database.close()
        self._stdout.flush(GRACE_SECONDS)
        self._stderr.flush(1)

    # The database's host

    def new_server(self, name: str, protocol: str, options: ServerOptions) -> Listener:
        self._refuse_if_stopping()
        server = new_server(name, protocol, options, self.context, self._poller)
        server.opening.addCallback(lambda _: self._servers.add(server))
        server.emptied.addCallback(lambda _: self._servers.discard(server))
        return server

    def bind(self, listener: Server, bind: str) -> Binding:
        return Ports(self._reactor, listener, bind, open_sockets(bind, self._reservations))

    def build_pipelines(self, worker: WorkerContext[Any]) -> list[Pipeline]:
        self._refuse_if_stopping()
        return pipelines_for(worker, self._streams)

    def _refuse_if_stopping(self) -> None:
        if not self.running:
            raise UniformError(Code.INTERRUPTED, "Uniform is shutting down")

    def note_workers(self, count: int) -> None:
        had_workers, self._workers = self._workers > 0, count
        if had_workers and not count:
            finished, self._workers_finished = self._workers_finished, Deferred()
            self._reactor.callLater(0, finished.callback, None)
            self._exit_if_idle()

    def write_log(self, note: Note) -> None:
        role = f"[{self.context.log.role}] " if self.context.log.role else ""
        line = f"{role}{note.source}: {note.text}"
        if self._log_line:
            self._log_line(line)
        else:
            stream = self._stdout if note.level is Level.DEBUG else self._stderr
            stream.log(f"{format_timestamp(int(time.time() * 1000))} {line}")

    def halt(self, cause: str) -> None:
        text = f"stopping at once, as Uniform has found a fault in its own state\n{cause}"
        self.write_log(Note(Level.CRIT, "uniform", text))
        self._stderr.flush(1)
        os._exit(os.EX_SOFTWARE)

    def shut_down(self) -> None:
        self._console.stop()
        if self.running:
            self.running = False
            self._reactor.callLater(0, self._reactor.stop)


def _bound(path: Path, user: ServiceUser) -> socket.socket:
    try:
        listening = open_control_socket(path)
        user.take(path)
    except OSError as failure:
        raise FolderError(f"{path}: {failure.strerror or failure}") from None
    return listening


def _allow_descriptors(wanted: int) -> None:
    allowed, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    if 0 <= allowed < wanted:
        resource.setrlimit(
            resource.RLIMIT_NOFILE, (wanted if most < 0 else min(wanted, most), most)
        )
