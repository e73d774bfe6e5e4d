"""A standby's copy of the tables: the snapshot, and then the log as it grows. It all blocks."""

from io import BytesIO

from uniform.actors.cluster.etcd import Etcd, Value, get
from uniform.actors.cluster.layout import (
    PIECE_BYTES,
    ClusterError,
    Ending,
    Keys,
    Manifest,
    Piece,
    decoded,
)
from uniform.actors.journal import frames
from uniform.actors.journal.reader import Reader
from uniform.actors.journal.replay import Replay

_FEWEST_AT_ONCE, _MOST_AT_ONCE = 8, 256


class Replica:
    def __init__(self, etcd: Etcd, keys: Keys) -> None:
        self._etcd, self._keys = etcd, keys
        self._manifest: Manifest | None = None
        self.forget()

    def forget(self) -> None:
        self._reader, self._unfinished = Reader(), list[bytes]()
        # The last entry that it has had, or None until it has a snapshot.
        self.last_entry: int | None = None
        self._manifest, self._pieces_read = None, 0
        self._at_once = _FEWEST_AT_ONCE

    @property
    def replay(self) -> Replay:
        return self._reader.replay()

    @property
    def has_snapshot(self) -> bool:
        return self._manifest is not None

    def load_more(self) -> None:
        """Of the snapshot, until there is a `last_entry`. Raises EtcdError, and can then go on."""
        keys, manifest, done = self._keys, self._manifest, self._pieces_read
        if manifest is None:
            [found] = self._etcd.txn([], [get(keys.manifest)]).ranges
            self._manifest = decoded(found, Manifest)
            self.last_entry = None if self._manifest else 0
            return
        stop = min(done + _FEWEST_AT_ONCE, manifest.pieces)
        wanted = get(keys.piece(manifest.snapshot, done), keys.piece(manifest.snapshot, stop))
        pieces, found = self._etcd.txn([], [wanted, get(keys.manifest)]).ranges
        if len(pieces) < stop - done:
            if decoded(found, Manifest) == manifest:
                raise ClusterError("a piece of the snapshot is missing from etcd")
            # A newer snapshot has replaced it.
            self.forget()
            return
        for piece in pieces:
            self._apply(piece, is_snapshot=True)
        self._pieces_read = stop
        if stop == manifest.pieces:
            self.last_entry = manifest.first_entry - 1

    def wanted(self) -> tuple[bytes, bytes]:
        """The range of the entries to read next."""
        assert self.last_entry is not None
        first, count, self._at_once = self.last_entry + 1, self._at_once, _FEWEST_AT_ONCE
        self._asked = count
        return self._keys.entry(first), self._keys.entry(first + count)

    def take(self, entries: list[Value]) -> bool:
        """Those that were `wanted`. Says whether they are the last that there are."""
        assert self.last_entry is not None
        for entry in entries:
            if entry.key != self._keys.entry(self.last_entry + 1):
                raise ClusterError(f"entry {self.last_entry + 1} of the log is missing from etcd")
            self._apply(entry, is_snapshot=False)
            self.last_entry += 1
        # A reply of small entries may be longer, and one that is not answered is cut back.
        is_small = sum(len(entry.value) for entry in entries) < 4 * PIECE_BYTES
        self._at_once = min(2 * self._asked, _MOST_AT_ONCE) if is_small else _FEWEST_AT_ONCE
        return len(entries) < self._asked

    def _apply(self, found: Value, is_snapshot: bool) -> None:
        piece = Piece.unpacked(found)
        if piece.ending is Ending.OPENING:
            self._unfinished = []
            return
        self._unfinished.append(piece.data)
        if piece.ending is Ending.WHOLE:
            data, self._unfinished = b"".join(self._unfinished), []
            try:
                self._reader.read(BytesIO(data), len(data), may_skip=is_snapshot)
            except frames.Damage as damage:
                raise ClusterError(f"etcd's key {found.key.decode()}: {damage}") from None
