"""Reads the records of journal format 1, and gives the same tables in today's terms.

Its files are never rewritten. Records in today's format follow in a new file, and the next snapshot
replaces them all. Until then each start converts them again, and must give each row the same id.
"""

from typing import TypeAlias

import msgspec
from msgspec import Struct, field

from uniform.actors.journal import changes as ch
from uniform.actors.journal.replay import Replay, ReplayedTable
from uniform.actors.rows.dedup_entries import DedupEntry, dedup_key
from uniform.actors.rows.extent import Extent
from uniform.actors.rows.ids import DELAYED_LANES, TICKET_SHIFT, row_id_for
from uniform.actors.rows.stamps import unstamped
from uniform.grammar.formats.receipts import LeaseKind

# An entry is a row's priority (1 byte), ticket (8), number in its lane (8), and document. Its
# priority and ticket are its key.
_KEY_SIZE, _HEADER_SIZE = 9, 17
_OLD_TICKET_SHIFT = 20
_KINDS = {b"w-": LeaseKind.WORKER, b"q-": LeaseKind.RECEIVE}


class _Held(Struct, tag=2, array_like=True, gc=False):
    key: bytes
    attempts: int
    receipt: bytes
    due: int


class _Cleared(Struct, tag=3, array_like=True):
    kept: list[bytes]


class _Seen(Struct, tag=4, array_like=True, gc=False):
    group: str
    dedup_id: str
    u_id: str
    number: int
    until: int


# Bytes are an entry that was added or, if no longer than a key, one that has gone.
_Change: TypeAlias = bytes | ch.Defined | ch.Dropped | _Held | _Cleared | _Seen | ch.ReplyKey
_decode = msgspec.msgpack.Decoder(list[tuple[int, list[_Change]]]).decode


class _Table(Struct):
    definition: ch.Defined | None = None
    entries: dict[bytes, bytes] = field(default_factory=dict)
    holds: dict[bytes, _Held] = field(default_factory=dict)
    seen: dict[int, _Seen] = field(default_factory=dict)
    reply_key: bytes = b""

    def apply(self, change: _Change) -> None:
        if isinstance(change, bytes):
            if len(change) > _KEY_SIZE:
                self.entries[change[:_KEY_SIZE]] = change
            else:
                self.entries.pop(change, None)
                self.holds.pop(change, None)
        elif isinstance(change, _Held):
            if change.key in self.entries:
                self.holds[change.key] = change
        elif isinstance(change, _Seen):
            self.seen[change.number] = change
        elif isinstance(change, _Cleared):
            self.entries = {key: self.entries[key] for key in change.kept if key in self.entries}
            self.holds = {key: self.holds[key] for key in change.kept if key in self.holds}
            self.seen = {}
        elif isinstance(change, ch.Defined):
            self.definition = change
        elif isinstance(change, ch.ReplyKey):
            self.reply_key = change.key

    def converted(self) -> ReplayedTable:
        table, ticket = ReplayedTable(self.definition), 0
        table.reply_key = self.reply_key
        for key in sorted(self.entries, key=lambda key: key[1:]):
            ms = int.from_bytes(key[1:]) >> _OLD_TICKET_SHIFT
            ticket = max(ticket + 1, ms << TICKET_SHIFT)
            self._convert_row(table, self.entries.pop(key), self.holds.pop(key, None), ticket)
        for _, seen in sorted(self.seen.items()):
            key = dedup_key(seen.dedup_id, seen.group)
            entry = DedupEntry(key, seen.number, seen.until, seen.u_id)
            table.apply(ch.Deduplicated(entry.packed()))
        return table

    @staticmethod
    def _convert_row(table: ReplayedTable, entry: bytes, held: _Held | None, ticket: int) -> None:
        is_delayed = held is not None and held.due > 0 and not held.attempts
        lane = entry[0] - 1 + (DELAYED_LANES if is_delayed else 0)
        row_id = row_id_for(lane, ticket)
        seq = int.from_bytes(entry[_KEY_SIZE:_HEADER_SIZE])
        seq = max(seq, table.lanes.by_number[lane].next_seq)
        payload, form, uuid, created_at = unstamped(entry[_HEADER_SIZE:])
        table.lanes.append(Extent(row_id, seq, created_at, form, uuid, [payload]))
        if held:
            kind = _KINDS.get(held.receipt[:2], LeaseKind.CLIENT)
            table.apply(ch.Held(row_id, held.attempts, kind, held.receipt, held.due))


class Format1:
    def __init__(self) -> None:
        self._tables: dict[int, _Table] = {}
        self._last_table = 0
        self._dropped: set[int] = set()

    def apply(self, payload: bytes) -> bool:
        """Whether the record had any changes."""
        record = _decode(payload)
        for number, changes in record:
            self._last_table = max(self._last_table, abs(number))
            if changes and isinstance(changes[0], ch.Dropped):
                self._dropped.add(number)
                self._tables.pop(number, None)
                self._tables.pop(-number, None)
            elif changes and abs(number) not in self._dropped:
                table = self._tables.setdefault(number, _Table())
                for change in changes:
                    table.apply(change)
        return bool(record)

    def converted(self) -> Replay:
        replay = Replay()
        replay.last_table = self._last_table
        replay.tables = {number: table.converted() for number, table in self._tables.items()}
        return replay


def is_format_1(payload: bytes) -> bool:
    """Told from the record, as the file's opening line may be damaged. Its list holds only pairs,
    where that of a later format is six long and starts with a number."""
    return payload[:1] != b"\x96" or payload[1:2] == b"\x92"
