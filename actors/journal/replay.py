"""Tables as the journal's changes leave them."""

from collections.abc import Iterator

from msgspec import Struct, field

from uniform.actors.journal import changes as ch
from uniform.actors.rows.entries import KEY_SIZE, Entry


class ReplayedTable(Struct):
    definition: ch.Defined | None = None
    entries: dict[ch.Key, Entry] = field(default_factory=dict)
    holds: dict[ch.Key, ch.Held] = field(default_factory=dict)
    seen: dict[int, ch.DedupEntry] = field(default_factory=dict)
    reply_key: bytes = b""

    def apply(self, changes: list[ch.Change]) -> None:
        entries, holds = self.entries, self.holds
        for change in changes:
            if type(change) is bytes:
                if len(change) > KEY_SIZE:
                    entries[change[:KEY_SIZE]] = change
                else:
                    entries.pop(change, None)
                    holds.pop(change, None)
            elif type(change) is ch.Held:
                if change.key in entries:
                    holds[change.key] = change
            elif type(change) is ch.DedupEntry:
                self.seen[change.number] = change
            elif type(change) is ch.Cleared:
                self.entries = entries = {k: entries[k] for k in change.kept if k in entries}
                self.holds = holds = {k: holds[k] for k in change.kept if k in holds}
                self.seen = {}
            elif type(change) is ch.Defined:
                self.definition = change
            elif type(change) is ch.Keyed:
                self.reply_key = change.key

    def as_changes(self) -> Iterator[ch.Change]:
        yield from [self.definition] if self.definition else ()
        yield from [ch.Keyed(self.reply_key)] if self.reply_key else ()
        yield from self.entries.values()
        yield from self.holds.values()
        yield from self.seen.values()


class Replay:
    def __init__(self) -> None:
        # By table number; a buffer has the negative of its table's.
        self.tables: dict[int, ReplayedTable] = {}
        self.last_number = 0
        self._dropped: set[int] = set()

    def definitions(self) -> list[ch.Defined]:
        return [image.definition for image in self.tables.values() if image.definition]

    def without_rows(self) -> "Replay":
        """But for those in buffers."""
        light = Replay()
        light.last_number = self.last_number
        light.tables = {
            n: i if n < 0 else ReplayedTable(i.definition) for n, i in self.tables.items()
        }
        return light

    def apply(self, frame: list[ch.Changes]) -> None:
        for number, changes in frame:
            self.last_number = max(self.last_number, abs(number))
            if changes and type(changes[0]) is ch.Dropped:
                self._dropped.add(number)
                self.tables.pop(number, None)
                self.tables.pop(-number, None)
            # A table may answer a last statement or two after it has been dropped.
            elif changes and abs(number) not in self._dropped:
                if number not in self.tables:
                    self.tables[number] = ReplayedTable()
                self.tables[number].apply(changes)
