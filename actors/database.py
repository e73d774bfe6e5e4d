"""Builds a database from its parts, and closes it."""

import time
from collections.abc import Callable

from msgspec import Struct
from thespian.actors import ActorSystem
from twisted.internet.interfaces import IReactorTime

from uniform.actors.background.compactor import Compactor
from uniform.actors.catalog.actor import Catalog, OpenCatalog
from uniform.actors.catalog.host import Host
from uniform.actors.journal.folder import Folder, FolderError
from uniform.actors.journal.journal import Journal
from uniform.actors.journal.replay import Replay
from uniform.actors.journal.writer import Writer
from uniform.actors.messages.requests import Stop
from uniform.actors.runtime.notes import Level
from uniform.actors.shared.context import Context


class Storage(Struct, frozen=True):
    """A data folder that is locked, and what was read from it."""

    folder: Folder
    images: Replay
    writer: Writer
    syncs_always: bool

    @classmethod
    def open(cls, folder: Folder, syncs_always: bool = False) -> "Storage":
        """Raises FolderError."""
        try:
            images = folder.load()
            folder.tidy()
            return cls(folder, images, Writer(folder), syncs_always)
        except OSError as failure:
            raise FolderError(f"{failure.filename or folder.path}: {failure.strerror}") from None


class Database:
    def __init__(
        self,
        clock: IReactorTime,
        host: Host,
        now: Callable[[], float] = time.time,
        storage: Storage | None = None,
        max_memory: int | None = None,
        images: Replay | None = None,
        awaits_playbook: bool = False,
    ) -> None:
        """`images` is for a database that starts with tables, yet has no storage."""
        images = storage.images if storage else images or Replay()
        self.context = context = Context(clock, now, host.write_log, max_memory)
        directory = context.directory
        directory.restored = {definition.name for definition in images.definitions()}
        directory.awaiting_options = set(directory.restored if awaits_playbook else ())
        self.compactor = _keep_journal(context, storage) if storage else None
        self._system = ActorSystem(systemBase=context.base, transientUnique=True)
        context.catalog = self._system.createActor(Catalog)
        context.base.set_name(context.catalog, "catalog")
        self._system.tell(context.catalog, OpenCatalog(context, host, images))

    def stop_workers(self) -> None:
        self._system.tell(self.context.catalog, Stop())

    def close(self) -> None:
        if self.compactor:
            self.compactor.close()
        self._system.shutdown()
        if self.context.journal:
            self.context.journal.close()


def _keep_journal(context: Context, storage: Storage) -> Compactor:
    def log(level: Level, text: str) -> None:
        context.log.note(level, "journal", text)

    journal = Journal(storage.folder, storage.writer, context.base, log, storage.syncs_always)
    context.journal = context.quota.journal = journal
    journal.when_short = context.quota.look_again
    journal.count_rows = context.quota.count_rows
    return Compactor(context, journal)
