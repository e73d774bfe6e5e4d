"""What a queue's attributes ask of arriving rows: a delay and, if it is FIFO, a group, a sequence
number and no duplicates."""

from collections import OrderedDict
from collections.abc import Callable, Iterable

from uniform.actors.journal.changes import DedupEntry
from uniform.actors.messages.results import FifoOutcome
from uniform.actors.rows.documents import Admitted, with_columns, with_patch
from uniform.actors.rows.entries import TICKET_SHIFT, USUAL_PRIORITY
from uniform.actors.rows.fifo_ids import CONTENT_ID, content_id_of, identifier_in
from uniform.actors.rows.records import Placed
from uniform.actors.store.store import Store
from uniform.grammar.errors import Code, UniformError
from uniform.grammar.options.attributes import Settings
from uniform.grammar.values import Fields, from_json, to_text

DEDUP_WINDOW_MS = 300_000


class FifoAdmission:
    def __init__(self, store: Store, settings: Settings) -> None:
        self._store, self.settings = store, settings
        self.seen: OrderedDict[tuple[str, str], DedupEntry] = OrderedDict()
        self._number = self._last_due = 0

    def configure(self, settings: Settings, now: int) -> None:
        old, self.settings = self.settings, settings
        if old.dedups_by_group != settings.dedups_by_group:
            self.seen = OrderedDict((self._key(each), each) for each in self.seen.values())
        # Rows that are waiting follow the new delay, or later ones would pass them.
        if settings.is_fifo and (shift := 1000 * (settings.delay_seconds - old.delay_seconds)):
            self._store.shift_delays(shift)
            self._last_due = min(self._last_due + shift, now + 1000 * settings.delay_seconds)

    def load(self, seen: Iterable[DedupEntry], last_due: int) -> None:
        for each in sorted(seen, key=lambda each: each.number):
            self.seen.pop(self._key(each), None)
            self.seen[self._key(each)], self._number = each, each.number
        self._last_due = last_due

    def forget_old(self, now: int) -> None:
        while self.seen and next(iter(self.seen.values())).until <= now:
            self.seen.popitem(last=False)

    def add(
        self, rows: list[Admitted], now: int, check_room: Callable[[int], None]
    ) -> list[FifoOutcome] | None:
        """Accept all the rows, or raise and accept none."""
        if not self.settings.is_fifo:
            self._store.add([self._delayed(row, now) for row in rows], now)
            return None
        self.forget_old(now)
        fresh: dict[tuple[str, str], DedupEntry] = {}
        marks, numbered, firsts = [], [], []
        for row in rows:
            data = row if isinstance(row, bytes) else _unplaced(row, now)
            first = seen = self._read(fields := from_json(data), data, now)
            # A worker's dead letter has left its own table, and so would be lost.
            if not fields.keys() >= {"u_error", "u_source"}:
                first = self.seen.get(key := self._key(seen)) or fresh.setdefault(key, seen)
            marks.append(FifoOutcome(first.row_id, first.number, is_duplicate=first is not seen))
            if first is seen:
                ids = {"MessageDeduplicationId": seen.dedup_id, "SequenceNumber": str(seen.number)}
                numbered.append(with_patch(data, {**ids, CONTENT_ID: None}))
            firsts.append(first)
        check_room(len(numbered))
        self._enter(numbered, now)
        self.seen.update(fresh)
        # For a duplicate too, whose answer must not go out before the first is on disk.
        for first in firsts:
            self._store.note(first)
        return marks

    def move_in(self, row: bytes, now: int) -> None:
        """A row from another table is never dropped as a duplicate, or it would be lost."""
        self._enter([with_columns(row, {"SequenceNumber": str(self._next_number(now))})], now)

    def _delayed(self, row: Admitted, now: int) -> Admitted:
        """A row's own delay, even of 0, stands in place of the queue's."""
        placed = Placed(row, USUAL_PRIORITY) if isinstance(row, bytes) else row
        placed.due = placed.due or now + 1000 * self.settings.delay_seconds
        return placed

    def _enter(self, rows: list[bytes], now: int) -> None:
        due = max(self._last_due, now + 1000 * self.settings.delay_seconds)
        # Rows fall due a few thousand at a time, and a new one must not slip in ahead of the rest.
        if self._store.due <= now and self._store.holds.delayed:
            due = max(due, now + 1)
        self._store.add([Placed(row, USUAL_PRIORITY, due) for row in rows], now)
        self._last_due = due if due > now else 0

    def _read(self, fields: Fields, row: bytes, now: int) -> DedupEntry:
        group = identifier_in(fields, "MessageGroupId")
        if fields.get("MessageDeduplicationId") is None and self.settings.dedups_by_content:
            dedup_id = to_text(fields.get(CONTENT_ID) or content_id_of(row, fields))
        else:
            dedup_id = identifier_in(fields, "MessageDeduplicationId")
        row_id = to_text(fields.get("u_id"))
        return DedupEntry(group, dedup_id, row_id, self._next_number(now), now + DEDUP_WINDOW_MS)

    def _next_number(self, now: int) -> int:
        """Drawn from the time, so that numbers go on rising after a restart."""
        self._number = max(self._number + 1, now << TICKET_SHIFT)
        return self._number

    def _key(self, seen: DedupEntry) -> tuple[str, str]:
        return seen.group if self.settings.dedups_by_group else "", seen.dedup_id


def _unplaced(placed: Placed, now: int) -> bytes:
    if placed.priority != USUAL_PRIORITY or placed.due > now:
        cause = "a row in a FIFO table cannot have a priority or a delay of its own"
        raise UniformError(Code.BAD_VALUE, cause)
    return placed.row
