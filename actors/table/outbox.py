"""What a table actor sends: its changes to the journal, and then the replies that tell of them."""

from collections.abc import Callable
from traceback import format_exc
from typing import Any

from msgspec import Raw
from thespian.actors import ActorAddress

from uniform.actors.journal import frames
from uniform.actors.messages.envelopes import Batch, Reply
from uniform.actors.runtime.notes import Level, Note
from uniform.actors.shared.logger import COMPLAINT_INTERVAL_MS
from uniform.actors.table.table import Table
from uniform.grammar.errors import Code, UniformError, internal_error


class Outbox:
    """A table and its buffer share one, since they share unique keys."""

    def __init__(
        self, table: Table, send: Callable[[ActorAddress, object], None], log: ActorAddress | None
    ) -> None:
        self.send, self.tables = send, [table]
        self._journal, self._log = table.journal, log
        # The journal's last record with changes of these tables.
        self._record = 0
        self._packed: list[tuple[int, Raw]] = []
        self._quiet_until = 0

    def reply(self, address: ActorAddress, tag: int, value: object) -> None:
        leased_until = self._close_change()
        self.send(address, Reply(tag, value, self._record, 0, leased_until))

    def reply_to_each(
        self, asked: list[tuple[Batch, ActorAddress]], outcomes: list[object]
    ) -> None:
        """To the first of these batches, which had one command each."""
        leased_until = self._close_change()
        for at, outcome in enumerate(outcomes):
            batch, address = asked[at]
            self.send(address, Reply(batch.tag, [outcome], self._record, 0, leased_until))

    def _close_change(self) -> int:
        """Records it, and gives the end of the longest lease that it granted."""
        self.record_changes()
        leased_until = 0
        for table in self.tables:
            if table.store.leased_until > leased_until:
                leased_until = table.store.leased_until
            table.store.leased_until = 0
        return leased_until

    def refuse(self, address: ActorAddress, tag: int, value: object) -> None:
        """For a reply that says nothing of any row, and so need wait for no commit."""
        self.send(address, Reply(tag, value))

    def record_changes(self) -> None:
        if self._packed:
            for number, packed in self._packed:
                self._record = self._journal.append(number, packed)
            self._packed = []
        for table in self.tables:
            if table.store.changes:
                self._record = self._journal.append(table.number, table.store.changes)
                table.store.changes = []
                table.store.is_journalled = self._journal.is_recording

    def pack_changes(self) -> None:
        """A long job's changes are in one record, which would take long to encode all at once."""
        for table in self.tables:
            if table.store.changes:
                self._packed.append((table.number, frames.packed(table.store.changes)))
                table.store.changes = []

    def discard_changes(self) -> None:
        """A job that is cut short was never answered, so none of its changes may be recorded."""
        self._packed = []
        for table in self.tables:
            table.store.changes = []

    def refusal_for(self, table: Table, failure: Exception) -> UniformError:
        """Logs the failure that is being handled, if it is worth a line."""
        if not isinstance(failure, UniformError):
            self._note(table, Level.CRIT, format_exc())
            return internal_error()
        if failure.code is Code.TABLE_FULL or failure.code is Code.NO_ROOM:
            self.complain(table, failure.cause)
        return failure.with_traceback(None)

    def log_refusals(self, table: Table, outcomes: list[Any]) -> None:
        for outcome in outcomes:
            if isinstance(outcome, UniformError):
                self.refusal_for(table, outcome)

    def complain(self, table: Table, text: str) -> None:
        if (now := table.clock.ms()) >= self._quiet_until:
            self._quiet_until = now + COMPLAINT_INTERVAL_MS
            self._note(table, Level.ERROR, text)

    def _note(self, table: Table, level: Level, text: str) -> None:
        if self._log is not None and not table.options.silent:
            self.send(self._log, Note(level, f"table {table.name}", text))
