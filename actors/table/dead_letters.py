"""Moves a table's exhausted rows to its dead-letter table."""

from typing import Final

from thespian.actors import ActorAddress

from uniform.actors.messages.correlator import Call, Correlator
from uniform.actors.messages.envelopes import Batch, Outcomes
from uniform.actors.messages.requests import Fate, MoveIn
from uniform.actors.messages.results import Moved
from uniform.actors.rows.documents import with_columns
from uniform.actors.rows.holds import NEVER
from uniform.actors.rows.ids import RowId
from uniform.actors.rows.row import Row
from uniform.actors.rows.states import EXHAUSTED
from uniform.actors.table.reserving import moving_row
from uniform.actors.table.table import Table
from uniform.grammar.errors import Code, UniformError, internal_error
from uniform.grammar.formats.receipts import LeaseKind
from uniform.grammar.values import Fields

# The key under which a table reserves its own rows. Sessions' numbers start at 1.
_ITSELF: Final = (0, "")
_MOST_SENT_AT_ONCE: Final = 256
# Any pop from the dead-letter table may free a unique key, so retries are paced to save processor.
_RETRIES_PER_MS: Final = 10


class DeadLetters:
    """A row that is refused stays, hidden, until the other table says that it has changed."""

    def __init__(self, table: Table, calls: Correlator) -> None:
        # When to offer the rows with duplicate keys again.
        self.due = NEVER
        self._table, self._leases, self._calls = table, table.leases, calls
        self._address: ActorAddress | None = None
        self._call: Call[Outcomes] | None = None
        # The rows that were refused for a duplicate key.
        self._clashing: list[RowId] = []
        self._is_blocked = self._options_changed = False
        self._retried_at = 0
        self._batch_size = _MOST_SENT_AT_ONCE

    def aim_at(self, address: ActorAddress | None, now: int) -> None:
        """After a change of options, which may also have given exhausted rows more attempts."""
        self._address, self._is_blocked = address, False
        self._options_changed = self._call is not None
        self.retry_clashing(now)
        self._leases.reconsider_attempts()

    def note_room(self, now: int) -> None:
        self._is_blocked = False
        if self._clashing:
            self.due = max(now, self._retried_at + len(self._clashing) // _RETRIES_PER_MS)

    def retry_clashing(self, now: int) -> None:
        self._retried_at, self.due = now, NEVER
        self._leases.exhausted.extendleft(reversed(self._clashing))
        self._clashing.clear()

    def deliver(self) -> None:
        if self._is_blocked or self._address is None or self._call is not None:
            return
        table, exhausted, rows = self._table, self._leases.exhausted, list[Row]()
        while exhausted and len(rows) < self._batch_size:
            row_id = exhausted.popleft()
            if table.lanes.state_of(row_id) is EXHAUSTED:
                rows.append(self._dead_letter(row_id))
                table.reservations.reserve(_ITSELF, row_id)
        if rows:
            move = MoveIn(table.options.dead_letter_table, rows, wants_room=True)
            self._call = self._calls.send(self._address, Batch([move]), None)

    def finish(self, now: int) -> UniformError | None:
        """Ends a move, once the other table has answered. Gives one of its refusals, if any."""
        if self._call is None or self._call.reply is None:
            return None
        outcome, self._call, table = self._call.value()[0], None, self._table
        reserved, no_room = table.reservations.by_key.pop(_ITSELF), list[RowId]()
        refusals: list[UniformError | None] = [internal_error()] * len(reserved.row_ids)
        if isinstance(outcome, Moved):
            refusals = outcome.refusals
        for at, refusal in enumerate(refusals):
            fate = Fate.DEAD_LETTERED if refusal is None else Fate.RETURNED
            table.reservations.finish(reserved, at, fate, now)
            table.counters.count(fate)
            if refusal is not None:
                is_clash = refusal.code is Code.DUPLICATE_KEY
                (self._clashing if is_clash else no_room).append(reserved.row_ids[at])
        self._leases.exhausted.extendleft(reversed(no_room))
        self._is_blocked = len(no_room) > 0
        # A table that is kept nearly full is not sent hundreds of rows for each free place.
        self._batch_size = 1 if no_room else min(2 * self._batch_size, _MOST_SENT_AT_ONCE)
        if self._options_changed:
            self.aim_at(self._address, now)
        return next(filter(None, refusals), None)

    def _dead_letter(self, row_id: RowId) -> Row:
        row, hold = moving_row(self._table, row_id), self._leases.last_hold(row_id)
        times = "1 delivery" if hold.attempts == 1 else f"{hold.attempts} deliveries"
        cause = hold.error.decode() or f"not acknowledged after {times}"
        marks: Fields = {"u_error": cause, "u_source": self._table.name}
        # SQS goes on counting in the dead-letter queue.
        if hold.kind is LeaseKind.RECEIVE:
            earlier = row.fields(False).get("u_receives")
            marks["u_receives"] = hold.attempts + (earlier if type(earlier) is int else 0)
        return row.changed_to(with_columns(row.document(), marks))
