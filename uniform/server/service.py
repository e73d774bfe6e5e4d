"""The Uniform service, the same under `twistd uniform` and the `uniform` command."""

import gc
import resource
import signal
import socket
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

from twisted.application.service import Service
from twisted.internet.defer import Deferred

from uniform.actors.catalog.definitions import blaming
from uniform.actors.journal.definitions import StoredDefinitions
from uniform.actors.journal.folder import Folder, FolderError
from uniform.actors.journal.folder_log import Storage
from uniform.actors.runtime.clock import use_monotonic_timers
from uniform.actors.runtime.threads import Threads
from uniform.client.attach import DATA_ROOT
from uniform.grammar.definitions import Key, Kind
from uniform.grammar.errors import UniformError
from uniform.grammar.limits import GRACE_SECONDS, LIMITS
from uniform.protocols.admin.control import open_control_socket
from uniform.protocols.net.server import reserve
from uniform.protocols.net.streams import Stream
from uniform.protocols.sinks.registry import Streams
from uniform.server.dry_run import DryRun
from uniform.server.folder_owner import FolderOwner
from uniform.server.instance import Process
from uniform.server.node import Node
from uniform.server.playbooks import PlaybookError, Step
from uniform.server.service_user import ServiceUser
from uniform.server.settings import Settings
from uniform.server.standalone import Standalone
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
        self._reactor, self._settings, self._is_daemon = reactor, settings, is_daemon
        stdout, stderr = Stream(reactor, 1), Stream(reactor, 2)
        streams = Streams(None, None) if is_daemon else Streams(stdout, stderr)
        self._process = Process(
            reactor, settings, stdout, stderr, streams, log_line, self._shut_down
        )
        # twistd changes its working folder before a reload would read the playbook again.
        self._folder = Path.cwd()
        self._core: Standalone | Node | None = None
        self._storage: Storage | None = None
        self._start: tuple[Playbook, list[Step]] | None = None
        dry_run, playbook = DryRun(streams), None
        if settings.playbooks:
            signal.signal(signal.SIGHUP, lambda *_: reactor.callFromThread(self._reload_on_signal))
            playbook = dry_run.load(settings.playbooks)
        elif settings.cluster:
            raise PlaybookError("a node of a cluster needs a playbook: give it with -c PATH")
        if settings.data_dir:
            self._storage = self._open_storage(settings.data_dir, playbook, user)
        if playbook:
            self._start = playbook, self._plan_start(playbook, dry_run)
        if path := settings.admin_socket:
            self._process.control_socket = _bound(path, user, self._has_folder_for_socket)

    @property
    def _has_folder_for_socket(self) -> bool:
        """A node has no data folder, so one is made for its admin socket, where the shell looks."""
        path = self._settings.admin_socket
        return bool(self._settings.cluster and path and path.parent.parent.name == DATA_ROOT)

    def _open_storage(self, path: Path, playbook: Playbook | None, user: ServiceUser) -> Storage:
        owner = FolderOwner(self._settings, playbook.definitions if playbook else {})
        owner.check()
        user.make_folder(path)
        with user.acting():
            (folder := Folder(path)).lock()
            storage = Storage.open(folder, self._settings.syncs_always)
            owner.leave_note()
        return storage

    def _plan_start(self, playbook: Playbook, dry_run: DryRun) -> list[Step]:
        """Also binds the ports, so that one in use is reported while there is still a terminal."""
        storage = self._storage
        stored = storage.replay.specs if storage else StoredDefinitions()
        plan = plan_start(playbook, stored)
        if storage and not stored.is_empty:
            dry_run = DryRun(self._process.streams)
            dry_run.rehearse(playbook, plan, storage.replay, storage.secrets)
            # Or its copy of the rows would be frozen along with all else, and never freed.
            gc.collect()
        for name, bind in dry_run.binds:
            try:
                with blaming(Key(Kind.SERVER, name)):
                    reserve(bind, self._process.reserved)
            except UniformError as refusal:
                raise playbook.blame(refusal) from None
        return plan

    def _load_playbook(self) -> Playbook:
        return DryRun(self._process.streams).load(self._settings.playbooks, self._folder)

    def _reload_on_signal(self) -> None:
        if self._core and self._core.reloader and self.running:
            self._core.reloader.reload_on_signal()

    def startService(self) -> None:
        self.running = True
        storage, self._storage = self._storage, None
        load = partial(Threads(self._reactor).call, self._load_playbook)
        core: Standalone | Node
        if self._settings.cluster and self._start:
            core = Node(self._process, self._settings.cluster, self._start[0], load)
        else:
            core = Standalone(self._process, storage, self._start, load)
        self._core = core
        _allow_descriptors(LIMITS.connections + _SPARE_DESCRIPTORS)
        # Requests in flight outnumber the default threshold, yet almost none of them is a cycle.
        gc.freeze()
        gc.set_threshold(50_000)
        if not self._is_daemon:
            self._reactor.callWhenRunning(core.begin)
            return
        # twistd's parent waits for this method, and so can tell of what no dry run foresaw.
        core.begin()
        if core.failure:
            core.instance.database.close()
            raise core.failure

    def stopService(self) -> Deferred[None]:
        self.running = False
        return Deferred.fromCoroutine(self._stop())

    async def _stop(self) -> None:
        if self._core:
            await self._core.stop()
        if path := self._settings.admin_socket:
            with suppress(OSError):
                path.unlink()
                if self._has_folder_for_socket:
                    path.parent.rmdir()
        self._process.stdout.flush(GRACE_SECONDS)
        self._process.stderr.flush(1)

    def _shut_down(self, status: int) -> None:
        if self.running:
            self.running, self.exit_status = False, status
            self._reactor.callLater(0, self._reactor.stop)


def _bound(path: Path, user: ServiceUser, makes_folder: bool) -> socket.socket:
    try:
        if makes_folder:
            user.make_folder(path.parent)
            path.parent.mkdir(0o700, parents=True, exist_ok=True)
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
