"""The rows of a backup as it streams by, without ever holding a table.

The journal comes first, and is short. What it says is then applied to each part of the snapshot.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from heapq import merge
from io import BytesIO
from itertools import chain, groupby
from operator import itemgetter
from typing import TypeAlias

from uniform.actors.journal import changes as ch
from uniform.actors.journal import frames
from uniform.actors.journal.encoding import extent_in
from uniform.actors.journal.pieces import JOURNAL_NAME, SNAPSHOT_NAME, Piece
from uniform.actors.journal.reader import decode_record
from uniform.actors.journal.replay import Replay
from uniform.actors.rows.extent import Extent
from uniform.actors.rows.ids import RowId, ticket_of
from uniform.client.blocking import Refused

# Rows without holds, or one row with its hold.
Run: TypeAlias = tuple[Extent, ch.Held | None]


class _Later:
    """What the journal says about the rows that one table has in the snapshot."""

    def __init__(self) -> None:
        # They have gone, or else replaying the journal by itself gives them.
        self.superseded: set[RowId] = set()
        self.holds: dict[RowId, ch.Held] = {}
        self.clearings: list[tuple[int, set[RowId]]] = []

    def note(self, change: ch.Change) -> None:
        match change:
            case int():
                self.superseded.add(change)
            case ch.Removed():
                self.superseded.update(range(change.first_id, change.first_id + change.count))
            case ch.Added():
                self.superseded.update(extent_in(change).ids())
            case ch.Returned():
                for added in change.extents:
                    self.note(added)
            case ch.Held():
                self.holds[change.row_id] = change
            case ch.Cleared():
                self.clearings.append((change.last_ticket, set(change.kept)))

    def runs_in(self, lists: Iterable[list[ch.Change]]) -> Iterator[Run]:
        for changes in lists:
            holds = {each.row_id: each for each in changes if type(each) is ch.Held}
            for extent in [extent_in(each) for each in changes if type(each) is ch.Added]:
                ids = extent.ids()
                is_touched = self.clearings or not self.superseded.isdisjoint(ids)
                if not (is_touched or holds or not self.holds.keys().isdisjoint(ids)):
                    yield extent, None
                    continue
                for at, row_id in enumerate(ids):
                    if self._stays(row_id):
                        yield extent.part(at, at + 1), self.holds.get(row_id, holds.get(row_id))

    def _stays(self, row_id: RowId) -> bool:
        return row_id not in self.superseded and all(
            ticket_of(row_id) > last or row_id in kept for last, kept in self.clearings
        )


class BackupRows:
    def __init__(self, pieces: Iterable[Piece]) -> None:
        """This reads the journal."""
        self._replay, self._later = Replay(), defaultdict[int, _Later](_Later)
        self._dropped: set[int] = set()
        self._snapshot: Iterator[ch.ReadRecord] = iter(())
        for name, its_pieces in groupby(pieces, itemgetter(0)):
            if name == JOURNAL_NAME:
                for record in _records_in(its_pieces):
                    self._note(record)
            elif name == SNAPSHOT_NAME:
                self._snapshot = _records_in(its_pieces)
                break
        # The moment that the backup stands for, in steady time, and how far the wall was ahead.
        self.now, self.skew = self._replay.time, self._replay.skew

    def tables(self) -> Iterator[tuple[ch.Defined, bool, Iterator[Run]]]:
        """Each table or buffer with its rows, lane by lane. The flag says which of the two."""
        later, definitions = self._replay.tables, dict[int, ch.Defined]()
        unseen = dict.fromkeys(later)
        parts = (part for record in self._snapshot for part in record.changes if part[1])
        for number, its_parts in groupby(parts, itemgetter(0)):
            lists = (changes for _, changes in its_parts)
            first = next(lists)
            if first and type(first[0]) is ch.Defined:
                definitions[number], first = first[0], next(lists, [])
            if first:
                unseen.pop(number, None)
                yield from self._table(number, definitions, chain([first], lists))
        for number in unseen:
            yield from self._table(number, definitions, ())

    def _table(
        self, number: int, definitions: dict[int, ch.Defined], lists: Iterable[list[ch.Change]]
    ) -> Iterator[tuple[ch.Defined, bool, Iterator[Run]]]:
        tables = self._replay.tables
        definition = tables[abs(number)].definition if abs(number) in tables else None
        definition = definition or definitions.get(abs(number))
        if definition and abs(number) not in self._dropped:
            runs = self._later[number].runs_in(lists)
            if number in tables:
                new = _Later().runs_in(tables[number].snapshot().as_changes())
                runs = iter(merge(runs, new, key=lambda run: run[0].first_id))
            yield definition, number < 0, runs

    def _note(self, record: ch.ReadRecord) -> None:
        self._replay.apply(record)
        for number, changes in record.changes:
            for change in changes:
                if type(change) is ch.Dropped:
                    self._dropped.add(number)
                elif type(change) is ch.MovedIn:
                    self._later[change.table].superseded.update(change.row_ids)
                else:
                    self._later[number].note(change)


def _records_in(pieces: Iterable[Piece]) -> Iterator[ch.ReadRecord]:
    for at, (_, data) in enumerate(pieces):
        file = BytesIO(data)
        if at == 0:
            try:
                frames.read_opening(file)
            except frames.NewerFormat as newer:
                raise Refused(f"{newer}; use the service's own uniform command") from None
        for _, payload in frames.read_frames(file, len(data)):
            yield decode_record(payload)
