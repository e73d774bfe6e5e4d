"""Keeps the data folder in proportion to the rows that are left, by replacing it with snapshots."""

import shutil
from collections.abc import Iterable
from contextlib import suppress
from functools import partial
from itertools import filterfalse

from uniform.actors.journal.changes import Change
from uniform.actors.journal.journal import Journal
from uniform.actors.messages import requests as msg
from uniform.actors.messages.results import TableSnapshot
from uniform.actors.rows.entries import is_transient
from uniform.actors.runtime.notes import Level
from uniform.actors.runtime.task import WAKEUP
from uniform.actors.runtime.threads import Threads
from uniform.actors.runtime.time_slice import draining
from uniform.actors.session.mailbox import Mailbox
from uniform.actors.shared.context import Context
from uniform.grammar.errors import UniformError
from uniform.grammar.limits import MIB

_SLACK_BYTES = MIB
_SECONDS_AFTER_FAILURE = 5


class Compactor:
    def __init__(self, context: Context, journal: Journal) -> None:
        self._context, self._journal, self._folder = context, journal, journal.folder
        self._is_open = True
        self._mailbox = Mailbox(context, "compactor", lambda: self._is_open)
        self._thread = Threads(context.clock)
        self._journal.measure()
        journal.after_tick = self._mailbox.task.wake
        self._mailbox.task.start(self._run())

    def close(self) -> None:
        """A snapshot that is cut short is harmless, and is tidied away at the next start."""
        self._is_open = False
        self._mailbox.interrupt()

    async def _run(self) -> None:
        await WAKEUP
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
        live, journal = self._context.quota.live_bytes(), self._journal
        live += sum(queue.weight for queue in self._context.directory.queues.values())
        is_short = journal.writer.reserved < _SLACK_BYTES
        slack = _SLACK_BYTES // 16 if is_short else _SLACK_BYTES
        if not (journal.needs_snapshot or journal.disk_bytes > 2 * live + slack):
            return False
        lacking = live + slack // 2 - shutil.disk_usage(self._folder.path).free
        if 0 < lacking <= journal.writer.reserved:
            journal.reserve(lacking)
            return True
        return lacking <= 0

    async def _compact(self) -> None:
        count = self._journal.compactions
        try:
            await self._replace_files()
        finally:
            if self._is_open:
                self._journal.end_snapshot(is_adopted=self._journal.compactions > count)
        self._journal.measure()
        await self._mailbox.sleep(1)

    async def _replace_files(self) -> None:
        journal, until = self._journal, self._mailbox.task.until
        journal.begin_snapshot()
        self._journal.measure()
        number, tables = journal.writer.number, await self._snapshots()
        await until(self._thread.call(partial(self._folder.write_snapshot, number, tables)))
        try:
            journal.commit()
            if not (journal.backs_snapshot and self._is_open):
                raise OSError(0, "it has changes that are not written")
            await until(journal.sync_for_snapshot())
        except OSError:
            self._folder.discard_snapshot(number)
            raise
        await until(self._thread.call(partial(self._folder.adopt_snapshot, number)))
        self._journal.compactions += 1

    async def _snapshots(self) -> list[tuple[int, Iterable[Change]]]:
        """A table that is made or dropped meanwhile is in the new journal."""
        tables: list[tuple[int, Iterable[Change]]] = []
        directory = self._context.directory
        for queue, route in [(q, directory.routes[name]) for name, q in directory.queues.items()]:
            tables.append((queue.number, [queue.definition]))
            names = {queue.number: queue.name, -queue.number: f"@{queue.name}"}
            for number in [queue.number] + [-queue.number] * bool(queue.options.buffer_size):
                [found] = await self._mailbox.apply(
                    route.table, msg.Batch([msg.TakeSnapshot(names[number])])
                )
                if isinstance(found, TableSnapshot):
                    lasting = filterfalse(is_transient, draining(found.entries))
                    tables.append((number, lasting))
                    tables.append((number, draining(found.rest)))
                elif directory.queues.get(queue.name) is queue:
                    raise OSError(0, f"table {queue.name} did not give its rows")
        return tables
