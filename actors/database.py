"""Builds a database from its parts, and closes it."""

from functools import partial

from thespian.actors import ActorSystem
from twisted.internet.interfaces import IReactorTime

from uniform.actors.background.compactor import Compactor
from uniform.actors.catalog.actor import Catalog, OpenCatalog
from uniform.actors.catalog.host import Host
from uniform.actors.journal.folder_log import FolderLog, Storage
from uniform.actors.journal.journal import Journal
from uniform.actors.journal.log import Log
from uniform.actors.journal.replay import Replay
from uniform.actors.journal.secret_store import SecretStore
from uniform.actors.messages.notices import Stop
from uniform.actors.runtime.clock import Clock
from uniform.actors.runtime.notes import Level
from uniform.actors.shared.context import Context


class Database:
    def __init__(
        self,
        timers: IReactorTime,
        clock: Clock,
        host: Host,
        storage: Storage | None = None,
        max_memory: int | None = None,
        replay: Replay | None = None,
        secrets: SecretStore | None = None,
        shared_log: Log | None = None,
    ) -> None:
        """`timers` must be monotonic. `replay` and `secrets` are for a start without storage.
        With a `shared_log`, the clock has been set to go on from the last leader's.

        Only the tables are restored, and no row expires, until a Declare and a ResumeExpiry."""
        replay = storage.replay if storage else replay or Replay()
        if replay.time and not shared_log:
            clock.resume(replay.time, replay.skew)
        secrets = storage.secrets if storage else secrets or SecretStore()
        self.context = context = Context(
            timers, clock, host.write_log, host.halt, max_memory, replay.specs, secrets
        )
        directory = context.directory
        directory.restored = {definition.name for definition in replay.definitions()}
        self.log: FolderLog | None = None
        self.compactor: Compactor | None = None
        if storage:
            report = partial(context.log.note, Level.CRIT, "journal")
            self.log = FolderLog(storage, timers, context.sizes.row_count, report)
            context.journal = Journal(clock, self.log, context.base.when_idle)
            self.compactor = Compactor(context, self.log)
        elif shared_log:
            context.journal = Journal(clock, shared_log, context.base.when_idle)
        self._system = ActorSystem(systemBase=context.base, transientUnique=True)
        context.catalog = self._system.createActor(Catalog)
        context.base.set_name(context.catalog, "catalog")
        self._system.tell(context.catalog, OpenCatalog(context, host, replay))

    def stop_workers(self) -> None:
        self._system.tell(self.context.catalog, Stop())

    def close(self) -> None:
        if self.compactor:
            self.compactor.close()
        self._system.shutdown()
        self.context.journal.close()
