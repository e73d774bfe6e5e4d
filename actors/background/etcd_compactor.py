"""Keeps a cluster's part of etcd in proportion to the rows that are left, by way of snapshots."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import TypeVar

from uniform.actors.cluster.etcd_log import EtcdLog, TermEnded
from uniform.actors.cluster.layout import snapshot_name
from uniform.actors.cluster.snapshots import SnapshotStore
from uniform.actors.journal.folder import snapshot_file
from uniform.actors.runtime.notes import Level
from uniform.actors.runtime.threads import Threads
from uniform.actors.session.snapshots import gather_snapshot
from uniform.actors.session.state import SessionState
from uniform.actors.shared.context import Context
from uniform.grammar.errors import UniformError

T = TypeVar("T")

_SECONDS_BETWEEN_LOOKS = 0.25
_SECONDS_BETWEEN_COMPACTIONS = 30
# The log outlasts a snapshot by so long, so that a standby which is a little behind can go on.
_SECONDS_OF_TAIL = 2


class EtcdCompactor:
    def __init__(self, context: Context, log: EtcdLog, store: SnapshotStore) -> None:
        self._context, self._log, self._store = context, log, store
        self._is_open = True
        self._adopted = ""
        self._session = SessionState(context, "compactor", lambda: self._is_open)
        self._thread = Threads(context.timers)
        self._session.mailbox.task.start(self._run())

    def close(self) -> None:
        """The next leader deletes a snapshot that was cut short."""
        self._is_open = False
        self._session.mailbox.interrupt()

    async def _run(self) -> None:
        with suppress(UniformError, TermEnded):
            await self._session.mailbox.sleep(_SECONDS_BETWEEN_LOOKS)
            await self._trim(await self._call(partial(self._store.tidy, self._log.epoch)))
            while True:
                for _ in range(int(_SECONDS_BETWEEN_COMPACTIONS / _SECONDS_BETWEEN_LOOKS)):
                    await self._compact_if_due()
                    await self._session.mailbox.sleep(_SECONDS_BETWEEN_LOOKS)
                await self._call(self._store.compact)
        self._thread.post(self._store.close)
        self._thread.close()

    async def _compact_if_due(self) -> None:
        log, journal = self._log, self._context.journal
        if log.stored_bytes <= 2 * self._context.stored_bytes() + log.room.slack:
            return
        start, last = log.position, journal.empty_record()
        first = start.last_entry + 1
        # Until the log has moved on, the pieces would overwrite those that count.
        if (name := snapshot_name(log.epoch, first)) == self._adopted:
            return
        try:
            tables = await gather_snapshot(self._session)
        except OSError as failure:
            self._context.log.note(
                Level.ERROR, "journal", f"no snapshot was made: {failure.strerror}"
            )
            return
        shown = journal.latest
        write = partial(self._store.write, name, snapshot_file(last, tables), first)
        manifest, size = await self._call(write)
        await self._session.mailbox.until_committed(shown)
        await self._call(partial(self._store.adopt, manifest))
        self._adopted = name
        log.note_snapshot(size, start)
        await self._trim(first)

    async def _trim(self, first_needed: int) -> None:
        for _ in range(int(_SECONDS_OF_TAIL / _SECONDS_BETWEEN_LOOKS)):
            if not self._log.room.is_tight:
                await self._session.mailbox.sleep(_SECONDS_BETWEEN_LOOKS)
        await self._call(partial(self._store.trim, first_needed))
        await self._call(self._store.compact)

    async def _call(self, job: Callable[[], T]) -> T:
        self._session.mailbox.check_client()
        return await self._session.mailbox.task.until(self._thread.call(job))
