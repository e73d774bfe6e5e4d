"""What a FIFO table asks of arriving rows: a group, no duplicates, and one order for them all."""

from collections.abc import Callable, Iterable
from typing import Final

from uniform.actors.messages.results import DedupOutcome
from uniform.actors.rows.dedup_entries import DedupEntry, dedup_key
from uniform.actors.rows.documents import with_columns, with_patch
from uniform.actors.rows.fifo_ids import CONTENT_ID, content_id_of, identifier_in
from uniform.actors.rows.ids import USUAL_PRIORITY
from uniform.actors.rows.row import USUAL, Placement, Row
from uniform.actors.rows.stamps import OBJECT
from uniform.actors.rows.states import DELAYED
from uniform.actors.runtime.ids import spell_uuids
from uniform.actors.store.deduplication import Deduplication
from uniform.actors.store.leases import Leases
from uniform.actors.store.store import Store
from uniform.grammar.errors import Code, UniformError
from uniform.grammar.options.attributes import Settings
from uniform.grammar.values import Fields, to_text

_NUMBER_SHIFT: Final = 20
_WINDOW_MS: Final = 300_000


class FifoAdmission:
    def __init__(
        self, store: Store, leases: Leases, dedup: Deduplication, settings: Settings
    ) -> None:
        self._dedup = dedup
        self._store, self._leases, self._settings = store, leases, settings
        self._number = self._last_due = 0

    def configure(self, settings: Settings, now: int) -> None:
        old, self._settings = self._settings, settings
        if old.dedups_by_group != settings.dedups_by_group:
            self._dedup.is_by_group = settings.dedups_by_group
            self._dedup.load(self._dedup.window.packed())
        # Rows that are waiting follow the new delay, or later ones would pass them.
        if shift := 1000 * (settings.delay_seconds - old.delay_seconds):
            self._leases.shift_delays(shift)
            self._last_due = min(self._last_due + shift, now + 1000 * settings.delay_seconds)

    def restore(self, highest_number: int) -> None:
        self._number, self._last_due = highest_number, self._leases.latest_delay()

    def add(
        self,
        rows: list[Row],
        placements: list[Placement],
        now: int,
        wall: int,
        check_room: Callable[[int], None],
    ) -> list[DedupOutcome]:
        """Accepts all the rows, or raises and accepts none."""
        outcomes, numbered, fresh = self.examine(rows, placements, now, wall, {})
        check_room(len(numbered))
        self.accept(numbered, fresh.values(), now)
        return outcomes

    def examine(
        self,
        rows: list[Row],
        placements: list[Placement],
        now: int,
        wall: int,
        staged: dict[bytes, DedupEntry],
    ) -> tuple[list[DedupOutcome], list[Row], dict[bytes, DedupEntry]]:
        """Stores nothing. Gives each row's outcome, those that are no duplicates, numbered, and
        their entries for the window. `staged` has the entries of rows that are about to come."""
        fresh: dict[bytes, DedupEntry] = {}
        outcomes: list[DedupOutcome] = []
        numbered: list[Row] = []
        for row, placement in zip(rows, placements):
            if placement.priority != USUAL_PRIORITY or placement.due(now, wall) > now:
                cause = "a row in a FIFO table cannot have a priority or a delay of its own"
                raise UniformError(Code.BAD_VALUE, cause)
            # Most rows can be numbered without splicing their stamps in and taking them out again.
            is_apart = row.form == OBJECT
            fields = row.fields(with_stamp=not is_apart)
            group, dedup_id = identifier_in(fields, "MessageGroupId"), self._dedup_id(row, fields)
            u_id = spell_uuids(row.uuid).decode() if is_apart else to_text(fields.get("u_id"))
            key = dedup_key(dedup_id, group)
            entry = DedupEntry(key, self._next_number(now), now + _WINDOW_MS, u_id)
            outcomes.append(self._dedup.outcome_of(entry, fields, now, staged, fresh))
            if not outcomes[-1].is_duplicate:
                numbered.append(_numbered(row, fields, dedup_id, entry.number))
        return outcomes, numbered, fresh

    def accept(self, numbered: list[Row], entries: Iterable[DedupEntry], now: int) -> None:
        self._enter(numbered, now)
        self._dedup.remember(entries)

    def move_in(self, row: Row, now: int) -> None:
        """A row from another table is never dropped as a duplicate, or it would be lost."""
        self._enter([self._numbered(row, now)], now)

    def add_exported(self, row: Row, due: int, now: int) -> None:
        """It keeps its number, and is never dropped as a duplicate. `due` is 0 for no delay."""
        fields = row.fields()
        identifier_in(fields, "MessageGroupId")
        row = row if "SequenceNumber" in fields else self._numbered(row, now)
        # Even if its delay is over, it must not pass the delayed rows that came before it.
        due = max(due, now + 1) if due else now
        self._store.add([row], [USUAL], [due], now)
        if due > now:
            self._last_due = max(self._last_due, due)

    def _numbered(self, row: Row, now: int) -> Row:
        number: Fields = {"SequenceNumber": str(self._next_number(now))}
        return row.changed_to(with_columns(row.document(), number))

    def _enter(self, rows: list[Row], now: int) -> None:
        store = self._store
        due = max(self._last_due, now + 1000 * self._settings.delay_seconds)
        # Rows fall due a few thousand at a time, and a new one must not slip in ahead of the rest.
        if store.lanes.counts[DELAYED] and store.deadlines.next_due <= now:
            due = max(due, now + 1)
        store.add(rows, [USUAL] * len(rows), [due] * len(rows), now)
        self._last_due = due if due > now else 0

    def _dedup_id(self, row: Row, fields: Fields) -> str:
        if fields.get("MessageDeduplicationId") is None and self._settings.dedups_by_content:
            return to_text(fields.get(CONTENT_ID) or content_id_of(row.document(), fields))
        return identifier_in(fields, "MessageDeduplicationId")

    def _next_number(self, now: int) -> int:
        """Drawn from the time, so that numbers go on rising after a restart."""
        self._number = max(self._number + 1, now << _NUMBER_SHIFT)
        return self._number


def _numbered(row: Row, fields: Fields, dedup_id: str, number: int) -> Row:
    ids: Fields = {"MessageDeduplicationId": dedup_id}
    is_new = "SequenceNumber" not in fields and CONTENT_ID not in fields
    if not (row.form == OBJECT and is_new and "MessageDeduplicationId" in fields):
        patch = {**ids, "SequenceNumber": str(number), CONTENT_ID: None}
        return row.changed_to(with_patch(row.document(), patch))
    # The same document: the number follows the stamp.
    ending = b',"SequenceNumber":"%d"}' % number
    payload = with_columns(row.payload, ids)[:-1] + ending
    return Row(payload, len(ending), row.uuid, row.created_at, None, row.origin)
