"""Writes snapshots to etcd, and deletes what they make needless. It all blocks."""

import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from itertools import islice

from msgspec import json

from uniform.actors.cluster.etcd import (
    Answer,
    Etcd,
    EtcdError,
    Operation,
    delete,
    get,
    last_written_at,
    only_if,
    put,
    revision_of,
)
from uniform.actors.cluster.etcd_log import TermEnded
from uniform.actors.cluster.layout import (
    KEY_BYTES,
    Keys,
    Manifest,
    decoded,
    pieces_of,
    snapshot_name,
)

# etcd does nothing else while it deletes.
_ENTRIES_DELETED_AT_ONCE = 2000


class SnapshotStore:
    """Each write holds only under `fence`. A method raises TermEnded once that fails, or when etcd
    does not answer and `gives_up` says so.

    A request that timed out may still take effect, later in the same term, where the fence does not
    stop it. So none may be able to harm a later snapshot."""

    def __init__(
        self, etcd: Etcd, keys: Keys, fence: Operation, gives_up: Callable[[EtcdError], bool]
    ) -> None:
        self._etcd, self._keys, self._fence, self._gives_up = etcd, keys, fence, gives_up

    def write(self, name: str, file: Iterable[bytes], first_entry: int) -> tuple[Manifest, int]:
        """From a snapshot file's opening line and frames. It counts only once it is adopted."""
        count = size = 0
        for piece in pieces_of(islice(file, 1, None)):
            began = time.monotonic()
            self.fenced([put(self._keys.piece(name, count), piece.packed())])
            count, size = count + 1, size + len(piece.data) + KEY_BYTES
            # Half of etcd's time is left for the log.
            time.sleep(min(time.monotonic() - began, 0.1))
        return Manifest(name, count, first_entry), size

    def adopt(self, manifest: Manifest) -> None:
        keys = self._keys
        older = delete(keys.snapshots, keys.piece(manifest.snapshot, 0))
        writes = [put(keys.manifest, json.encode(manifest)), older]
        [found] = self.fenced([get(keys.manifest)]).ranges
        while decoded(found, Manifest) != manifest:
            switch = only_if([last_written_at(keys.manifest, revision_of(found))], writes)
            [found] = self.fenced([switch, get(keys.manifest)]).ranges

    def tidy(self, epoch: int) -> int:
        """Deletes what earlier epochs never adopted. Gives the first entry that is needed."""
        keys = self._keys
        manifest = decoded(self.fenced([get(keys.manifest)]).ranges[0], Manifest)
        after = keys.piece(manifest.snapshot, manifest.pieces) if manifest else keys.snapshots
        self.fenced([delete(after, keys.piece(snapshot_name(epoch, 0), 0))])
        return manifest.first_entry if manifest else 0

    def trim(self, first_needed: int) -> None:
        """The entry before that stays, as appends and takeovers rest on the last one."""
        keys, stop = self._keys, first_needed - 1
        if stop < 1:
            return
        [oldest] = self.fenced([get(keys.log, keys.entry(stop), keys_only=True, limit=1)]).ranges
        first = int(oldest[0].key.removeprefix(keys.log)) if oldest else stop
        for start in range(first, stop, _ENTRIES_DELETED_AT_ONCE):
            end = min(start + _ENTRIES_DELETED_AT_ONCE, stop)
            self.fenced([delete(keys.entry(start), keys.entry(end))])

    def compact(self) -> None:
        """Until then etcd keeps all that was deleted or overwritten. No node reads old
        revisions."""
        revision = self.fenced([]).header.revision
        # Another cluster may just have done it. If not, the next compaction will.
        with suppress(EtcdError):
            self._etcd.compact(revision)

    def fenced(self, operations: list[Operation]) -> Answer:
        while True:
            try:
                answer = self._etcd.txn([self._fence], operations)
            except EtcdError as failure:
                if self._gives_up(failure):
                    raise TermEnded(str(failure)) from None
                continue
            if not answer.succeeded:
                raise TermEnded("the cluster has, or has had, another leader")
            return answer

    def close(self) -> None:
        self._etcd.close()
