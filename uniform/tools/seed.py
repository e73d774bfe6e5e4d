"""`uniform seed`: gives an empty cluster the rows and the definitions of a data folder."""

import sys
from itertools import count
from pathlib import Path
from uuid import uuid4

from msgspec import json

from uniform.actors.catalog.concealing import concealed, revealed
from uniform.actors.cluster.etcd import Etcd, EtcdError, end_of, get, last_written_at, put
from uniform.actors.cluster.etcd_log import TermEnded
from uniform.actors.cluster.layout import (
    SIZES,
    Ending,
    Keys,
    NodeInfo,
    Owner,
    Piece,
    Pulse,
    snapshot_name,
)
from uniform.actors.cluster.room import Room, Usage
from uniform.actors.cluster.secrets import ClusterSecrets
from uniform.actors.cluster.snapshots import SnapshotStore
from uniform.actors.journal.changes import Record
from uniform.actors.journal.folder import Folder, FolderError, snapshot_file
from uniform.actors.journal.replay import Replay
from uniform.grammar.errors import UniformError
from uniform.server.cluster_flags import ClusterSettings

_TRIES = 30


def seed(path: Path, settings: ClusterSettings) -> None:
    try:
        if not (path.is_dir() and Folder(path).live_files()):
            raise FolderError(f"{path}: this is not a data folder")
        (folder := Folder(path)).lock()
        replay, secrets = folder.load(), ClusterSecrets(settings.name, settings.key)
        of_folder = folder.secrets()
        for key, spec in list(replay.specs.live.items()):
            replay.specs.put(
                False, key, concealed(key, revealed(key, spec, of_folder), secrets, True)
            )
        # A backup of a cluster knows that one's playbooks. Here the first leader's is to be
        # applied.
        replay.specs.digests, rows = [], replay.row_count
        _write(replay, settings, secrets.key_check)
    except (FolderError, UniformError) as failure:
        sys.exit(str(failure))
    except TermEnded as failure:
        sys.exit(f"the cluster is not seeded: {failure}")
    except OSError as failure:
        sys.exit(f"{failure.filename}: {failure.strerror}")
    print(f"Cluster {settings.name} now has {rows} rows. Start its nodes.")


def _write(replay: Replay, settings: ClusterSettings, key_check: str) -> None:
    """One transaction makes it count, so a seed that is cut short leaves the cluster empty."""
    keys, etcd, failures = Keys(settings.name), Etcd(settings.etcd), count()
    has_no_owner = last_written_at(keys.owner, 0)
    store = SnapshotStore(etcd, keys, has_no_owner, lambda _: next(failures) > _TRIES)
    owner = json.encode(Owner(uuid4().hex, settings.timeout_ms, key_check))
    _check_room(store, etcd, replay)
    last = Record(replay.last_record, 0, replay.time, replay.skew, 0, [])
    # Named by chance, in case another seed is under way.
    name = snapshot_name(0, uuid4().int % 10**18)
    manifest, size = store.write(name, snapshot_file(last, replay.as_snapshot()), 1)
    pulse = Pulse(NodeInfo("seed", "", {}), replay.time, replay.skew, last.number, size, True)
    writes = [
        put(keys.owner, owner),
        put(keys.pulse, json.encode(pulse)),
        put(keys.manifest, json.encode(manifest)),
        put(keys.entry(1), Piece(Ending.OPENING).packed()),
    ]
    store.fenced(writes)


def _check_room(store: SnapshotStore, etcd: Etcd, replay: Replay) -> None:
    [sizes] = store.fenced([get(SIZES, end_of(SIZES))]).ranges
    try:
        usage = Usage(
            etcd.quota() or Usage().quota,
            etcd.bytes_in_use(),
            sum(int(each.value) for each in sizes),
        )
    except EtcdError as failure:
        raise TermEnded(str(failure)) from None
    (room := Room()).note_usage(usage)
    room.claim(
        sum(table.lanes.payload_bytes + 32 * table.lanes.held for table in replay.tables.values())
    )
