"""A table's rows at one moment."""

from collections.abc import Iterable, Iterator, Sequence
from typing import TypeAlias

from msgspec import Struct

from uniform.actors.journal.changes import Change, Deduplicated, ReplyKey
from uniform.actors.journal.encoding import changes_for
from uniform.actors.rows.ids import RowId
from uniform.actors.rows.segment import Segment
from uniform.actors.runtime.memory import draining

# For each table, by its number, lists of the changes that would make it.
SnapshotTables: TypeAlias = Iterable[tuple[int, Iterable[list[Change]]]]


class TableSnapshot(Struct):
    """Nothing in it changes, so another thread can write it out."""

    segments: list[Segment]
    dedup_entries: list[bytes]
    reply_key: bytes
    # One row of each reservation. Another table may have stored those rows already.
    reserved: Sequence[RowId] = ()
    # The cursor and the consumers of a stream or a group.
    of_stream: Sequence[Change] = ()

    def as_changes(self) -> Iterator[list[Change]]:
        """In small lists, as encoding one keeps other threads waiting. Uses up the snapshot."""
        if self.reply_key:
            yield [ReplyKey(self.reply_key)]
        if self.of_stream:
            yield [*self.of_stream]
        for segment in draining(self.segments):
            yield from changes_for(segment)
        for entries in draining(self.dedup_entries):
            yield [Deduplicated(entries)]
