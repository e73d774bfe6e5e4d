"""A backup in transit: the files of a data folder, in pieces."""

from collections.abc import Iterable, Iterator
from typing import TypeAlias

from uniform.actors.journal.folder import name_of

# A file's name, and its next bytes.
Piece: TypeAlias = tuple[str, bytes]

JOURNAL_NAME, SNAPSHOT_NAME = name_of(1, "journal"), name_of(1, "snapshot")

# What a piece has at least, unless it ends its file. One is encoded between other clients' turns.
_PIECE_BYTES = 64 * 1024


def in_pieces(name: str, parts: Iterable[bytes]) -> Iterator[Piece]:
    """No part is cut in two."""
    piece, size = list[bytes](), 0
    for part in parts:
        piece.append(part)
        if (size := size + len(part)) >= _PIECE_BYTES:
            yield name, b"".join(piece)
            piece, size = [], 0
    if piece:
        yield name, b"".join(piece)
