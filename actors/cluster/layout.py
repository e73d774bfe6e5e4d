"""What a cluster keeps in etcd. docs/cluster.md describes it."""

from collections import deque
from collections.abc import Iterable, Iterator
from enum import IntEnum
from typing import TypeVar

import msgspec
from msgspec import Struct
from zlib_ng import zlib_ng

from uniform.actors.cluster.etcd import Value
from uniform.actors.journal.frames import VERSION as FORMAT

T = TypeVar("T")

# etcd takes 1.5 MiB, but keeps some thousands of its last entries in memory, whatever their size.
PIECE_BYTES = 256 * 1024
# What etcd needs for a key besides its value, roughly.
KEY_BYTES = 160
# Each cluster says here how much it holds, since all share etcd's quota.
SIZES = b"uniform/sizes/"


class ClusterError(Exception):
    """This node cannot go on. Its text is the one line to show the user."""


class Keys:
    def __init__(self, cluster: str) -> None:
        prefix = f"uniform/clusters/{cluster}/".encode()
        self.owner, self.pulse, self.manifest = (
            prefix + n for n in (b"owner", b"pulse", b"manifest")
        )
        self.log, self.snapshots, self.nodes = (
            prefix + n for n in (b"log/", b"snapshots/", b"nodes/")
        )
        self.size = SIZES + cluster.encode()

    def entry(self, index: int) -> bytes:
        return b"%b%020d" % (self.log, index)

    def piece(self, snapshot: str, index: int) -> bytes:
        return b"%b%b/%010d" % (self.snapshots, snapshot.encode(), index)


class NodeInfo(Struct, frozen=True):
    name: str
    # Of its process, which no other has had.
    id: str
    # For each protocol, the host and port of its first server.
    addresses: dict[str, str]


class Owner(Struct, frozen=True):
    """Written once by each leader. The revision of that write is its epoch."""

    claim: str
    # How long standbys must hear nothing before they take over. It answers reads until then.
    timeout_ms: int
    # Tells whether two nodes have the same cluster key. Empty if it has none.
    key_check: str


class Pulse(Struct, frozen=True):
    """The leader rewrites it several times a second."""

    node: NodeInfo
    # Its steady time, and how far its wall clock was ahead of that, in milliseconds.
    time: int
    skew: int
    record: int
    # The size of the snapshot and of the log after it.
    stored_bytes: int
    has_resigned: bool = False


class Manifest(Struct, frozen=True):
    """The snapshot that counts. It and the log from `first_entry` on give the tables."""

    snapshot: str
    pieces: int
    first_entry: int


def snapshot_name(epoch: int, first_entry: int) -> str:
    """A later one sorts after an earlier."""
    return f"{epoch:020}-{first_entry:020}"


def decoded(found: list[Value], kind: type[T]) -> T | None:
    try:
        return msgspec.json.decode(found[0].value, type=kind) if found else None
    except msgspec.MsgspecError as fault:
        raise ClusterError(f"etcd's key {found[0].key.decode()} cannot be read: {fault}") from None


class Ending(IntEnum):
    WHOLE = 0
    # It stops within a frame.
    CONTINUED = 1
    # It is an epoch's first, and has no frames. One that was left unfinished is dropped.
    OPENING = 2


class Piece(Struct, frozen=True):
    """An entry of the log, or a piece of a snapshot."""

    ending: Ending
    data: bytes = b""
    # How many frames end in it.
    frames: int = 0

    def packed(self) -> bytes:
        """Deflating costs us far less than the same bytes would cost etcd's gateway."""
        return bytes((FORMAT, self.ending)) + zlib_ng.compress(self.data, 1)

    @classmethod
    def unpacked(cls, found: Value) -> "Piece":
        if found.value[:1] > bytes([FORMAT]):
            raise ClusterError(f"the cluster's format is {found.value[0]}; upgrade Uniform here")
        try:
            return cls(Ending(found.value[1]), zlib_ng.decompress(found.value[2:]))
        except (IndexError, ValueError, zlib_ng.error):  # type: ignore[misc]
            raise ClusterError(f"etcd's key {found.key.decode()} is damaged") from None


def cut_piece(pending: deque[memoryview]) -> Piece:
    """Takes as many frames as fit, or else a part of the first."""
    parts: list[memoryview] = []
    room = PIECE_BYTES
    while pending and len(pending[0]) <= room:
        parts.append(pending.popleft())
        room -= len(parts[-1])
    if parts:
        return Piece(Ending.WHOLE, b"".join(parts), len(parts))
    part, pending[0] = pending[0][:room], pending[0][room:]
    return Piece(Ending.CONTINUED, bytes(part))


def pieces_of(frames: Iterable[bytes]) -> Iterator[Piece]:
    pending, size = deque[memoryview](), 0
    for frame in frames:
        pending.append(memoryview(frame))
        size += len(frame)
        while size > PIECE_BYTES:
            yield (piece := cut_piece(pending))
            size -= len(piece.data)
    while pending:
        yield cut_piece(pending)
