"""Takes a table's exhausted rows to its dead-letter table."""

from collections.abc import Callable
from itertools import islice

from thespian.actors import ActorAddress

from uniform.actors.messages.requests import DeadRows
from uniform.actors.messages.results import Moved
from uniform.actors.rows.documents import with_columns
from uniform.actors.rows.entries import fields_of, row_of
from uniform.actors.rows.records import Hold
from uniform.actors.store.holds import NEVER
from uniform.actors.table.table import Table
from uniform.grammar.errors import Code, UniformError, internal_error
from uniform.grammar.formats.receipts import RECEIVE_PREFIX
from uniform.grammar.values import Fields

# Under which the table's own rows are in transit. Sessions' numbers start at 1.
_ITSELF = 0, ""
_MOST_SENT_AT_ONCE = 256
# Any pop there may have freed a key, so retries are paced to a small share of the processor.
_RETRIES_PER_MS = 10


class DeadLetters:
    """A row that is refused stays, hidden, until the other table says that it has changed."""

    def __init__(self, table: Table, send: Callable[[ActorAddress, object], None]) -> None:
        self._table = table
        self._store = table.store
        self._send = send
        self._address: ActorAddress | None = None
        self._blocked = self._options_changed = False
        # When to offer the rows with duplicate keys again.
        self.due = NEVER
        self._retried_at = 0
        self._batch_size = _MOST_SENT_AT_ONCE

    def aim_at(self, address: ActorAddress | None, now: int) -> None:
        """After a change of options, which may also have given exhausted rows more attempts."""
        self._address = address
        self._options_changed = _ITSELF in self._store.in_transit
        self._blocked = False
        self.retry_clashing(now)
        self._store.reconsider_attempts()

    def note_room(self, now: int) -> None:
        self._blocked = False
        if self._store.clashing:
            self.due = max(now, self._retried_at + len(self._store.clashing) // _RETRIES_PER_MS)

    def retry_clashing(self, now: int) -> None:
        self._retried_at, self.due = now, NEVER
        self._store.exhausted.extendleft(reversed(self._store.clashing))
        self._store.clashing.clear()

    def dispatch(self) -> None:
        exhausted, in_transit = self._store.exhausted, self._store.in_transit
        if self._blocked or self._address is None or _ITSELF in in_transit:
            return
        holds = list(islice(exhausted, self._batch_size))
        self._send(self._address, DeadRows([self._letter(hold) for hold in holds]))
        in_transit[_ITSELF] = [exhausted.popleft() for _ in holds]

    def settle(self, moved: Moved | None, now: int) -> UniformError | None:
        """Take the other table's answer, or None if it gave none; return a refusal, if any."""
        holds = self._store.in_transit.pop(_ITSELF)
        refusals = moved.refusals if moved else [internal_error()] * len(holds)
        no_room = []
        for hold, refusal in zip(holds, refusals):
            if refusal is None:
                self._store.forget(hold.entry)
                self._table.counters.dead_lettered += 1
            elif refusal.code is Code.DUPLICATE_KEY:
                self._store.clashing.append(hold)
            else:
                no_room.append(hold)
        self._store.exhausted.extendleft(reversed(no_room))
        self._blocked = bool(no_room)
        # A table that is kept nearly full is not sent hundreds of rows for each free place.
        self._batch_size = 1 if no_room else min(2 * self._batch_size, _MOST_SENT_AT_ONCE)
        if self._options_changed:
            self.aim_at(self._address, now)
        return next(filter(None, refusals), None)

    def _letter(self, hold: Hold) -> bytes:
        times = "1 delivery" if hold.attempts == 1 else f"{hold.attempts} deliveries"
        cause = f"not acknowledged after {times}"
        marks: Fields = {"u_error": cause, "u_source": self._table.name}
        # SQS goes on counting in the dead-letter queue.
        if hold.receipt.startswith(RECEIVE_PREFIX):
            earlier = fields_of(hold.entry).get("u_receives")
            marks["u_receives"] = hold.attempts + (earlier if type(earlier) is int else 0)
        return with_columns(row_of(hold.entry), marks)
