"""Keeps a table's deduplication window, and finds the duplicates by a DedupKey."""

from collections.abc import Iterable
from contextlib import suppress

from uniform.actors.journal.changes import Deduplicated
from uniform.actors.messages.results import DedupOutcome
from uniform.actors.rows.dedup_entries import DedupEntry, dedup_key, entries_in
from uniform.actors.rows.documents import is_a_dead_letter
from uniform.actors.rows.row import Row
from uniform.actors.runtime.memory import draining
from uniform.actors.store.dedup_window import DedupWindow
from uniform.actors.store.store import Store
from uniform.grammar.errors import UniformError
from uniform.grammar.formats.templates import read_field
from uniform.grammar.values import Fields, to_text

_CHUNKS_FORGOTTEN_AT_ONCE = 16


class Deduplication:
    def __init__(self, store: Store, is_by_group: bool) -> None:
        self.window, self.is_by_group = DedupWindow(is_by_group), is_by_group
        self.column, self.window_ms = "", 0
        self._store = store

    def load(self, packed: list[bytes]) -> int:
        """In place of the present window. Empties the list, and gives the highest number in it."""
        self.window, highest = DedupWindow(self.is_by_group), 0
        for entries in draining(packed):
            for entry in entries_in(entries):
                self.window.add(entry)
                highest = max(highest, entry.number)
        return highest

    def remember(self, entries: Iterable[DedupEntry]) -> None:
        for entry in entries:
            self._store.note(Deduplicated(self.window.add(entry)))
        self._store.wake_at(self.window.next_due)

    def forget_old(self, now: int) -> None:
        """Some of the window, if it is due."""
        for _ in range(_CHUNKS_FORGOTTEN_AT_ONCE):
            if self.window.next_due > now:
                break
            self.window.forget_oldest()
        self._store.wake_at(self.window.next_due)

    def forget(self, row: Row, now: int) -> None:
        """For a row that is withdrawn unseen, and so will be sent again."""
        if key := self._key_in(row.fields()):
            self.remember([DedupEntry(key, 0, now, "")])

    def outcome_of(
        self,
        entry: DedupEntry,
        fields: Fields,
        now: int,
        staged: dict[bytes, DedupEntry],
        fresh: dict[bytes, DedupEntry],
    ) -> DedupOutcome:
        """Adds the entry to `fresh` if it is a first. `staged` has those that are about to come."""
        first = entry
        # A dead letter has left its own table, and so would be lost.
        if not is_a_dead_letter(fields):
            compared = self.window.compared_part(entry.key)
            earlier = self.window.find(entry.key, now) or staged.get(compared)
            first = earlier or fresh.setdefault(compared, entry)
        return DedupOutcome(first.u_id, first.number, first is not entry)

    def examine(
        self, rows: list[Row], now: int, staged: dict[bytes, DedupEntry]
    ) -> tuple[list[DedupOutcome], dict[bytes, DedupEntry]]:
        """By the DedupKey. Gives each row's outcome, and the entries of those that are new."""
        outcomes, fresh = list[DedupOutcome](), dict[bytes, DedupEntry]()
        for fields in map(Row.fields, rows):
            u_id = to_text(fields.get("u_id"))
            if key := self._key_in(fields):
                entry = DedupEntry(key, 0, now + self.window_ms, u_id)
                outcomes.append(self.outcome_of(entry, fields, now, staged, fresh))
            else:
                outcomes.append(DedupOutcome(u_id, 0, False))
        return outcomes, fresh

    def _key_in(self, fields: Fields) -> bytes:
        """The column's name is part of it, since DedupKey can be altered."""
        with suppress(UniformError):
            if self.column and (value := read_field(fields, self.column)) is not None:
                return dedup_key(to_text(value), self.column)
        return b""
