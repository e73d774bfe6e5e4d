"""Keeps the data folder in proportion to the rows that are left, by replacing it with snapshots."""

import shutil
from contextlib import suppress
from functools import partial

from uniform.actors.journal.folder_log import FolderLog
from uniform.actors.runtime.notes import Level
from uniform.actors.runtime.task import WAKEUP
from uniform.actors.runtime.threads import Threads
from uniform.actors.session.snapshots import gather_snapshot
from uniform.actors.session.state import SessionState
from uniform.actors.shared.context import Context
from uniform.grammar.errors import UniformError
from uniform.grammar.limits import MIB

_SLACK_BYTES = MIB
_SECONDS_AFTER_FAILURE = 5


class Compactor:
    def __init__(self, context: Context, log: FolderLog) -> None:
        self._context, self._log, self._folder = context, log, log.folder
        self._is_open = True
        self._session = SessionState(context, "compactor", lambda: self._is_open)
        self._mailbox = self._session.mailbox
        self._thread = Threads(context.timers)
        log.watch_ticks(self.wake)
        self._mailbox.task.start(self._run())

    def wake(self) -> None:
        self._mailbox.task.wake()

    def close(self) -> None:
        """A snapshot that is cut short is harmless, and is tidied away at the next start."""
        self._is_open = False
        self._mailbox.interrupt()

    async def _run(self) -> None:
        await WAKEUP
        # The catalog must have opened the journal's tables, or a snapshot would have none of them.
        while not self._context.directory.has_opened_restored:
            await self._mailbox.calls.yield_turn(self._mailbox.task)
        with suppress(UniformError):
            while self._is_open:
                try:
                    await (self._compact() if self._is_due() else WAKEUP)
                except OSError as failure:
                    cause = f"the journal cannot be compacted: {failure.strerror}"
                    self._context.log.note(Level.ERROR, "journal", cause)
                    await self._mailbox.sleep(_SECONDS_AFTER_FAILURE)

    def _is_due(self) -> bool:
        """Whether over half of the folder is dead, and there is room for the rest."""
        live, log = self._context.stored_bytes(), self._log
        slack = _SLACK_BYTES // 16 if log.reserve.size < _SLACK_BYTES else _SLACK_BYTES
        is_mostly_dead = log.disk_bytes > 2 * live + slack
        if not (log.needs_snapshot or is_mostly_dead or self._folder.has_old_files):
            return False
        lacking = live + slack // 2 - shutil.disk_usage(self._folder.path).free
        if 0 < lacking <= log.reserve.size and (log.needs_snapshot or is_mostly_dead):
            log.lend_reserve(lacking)
            return True
        return lacking <= 0

    async def _compact(self) -> None:
        is_adopted = False
        try:
            await self._replace_files()
            is_adopted = True
        finally:
            if self._is_open:
                self._log.end_snapshot(is_adopted)
        await self._mailbox.sleep(1)

    async def _replace_files(self) -> None:
        log, journal, until = self._log, self._context.journal, self._mailbox.task.until
        number, last = log.begin_snapshot(), journal.empty_record()
        # In a folder that was put in place of a lost one, the file of secrets is missing too.
        if self._context.secrets.texts:
            self._context.secrets.save()
        # A move may be waiting for a commit, which a log that fails makes only by this snapshot.
        tables = await gather_snapshot(self._session, cannot_wait=lambda: bool(journal.refusal))
        await until(self._thread.call(partial(self._folder.write_snapshot, number, last, tables)))
        try:
            journal.seal()
            while journal.is_overdue:
                await self._mailbox.sleep(0.001)
            if not (log.backs_snapshot() and self._is_open):
                raise OSError(0, "it has changes that are not written")
            await until(log.sync_for_snapshot())
        except OSError:
            self._folder.discard_snapshot(number)
            raise
        await until(self._thread.call(partial(self._folder.adopt_snapshot, number)))
