"""Reads a backup from a service, piece by piece."""

import re
from collections.abc import Iterator, Sequence

from uniform.actors.journal.pieces import Piece
from uniform.client.blocking import Client, Refused
from uniform.grammar.values import from_json

_READ = [b"BACKUP", b"READ"]
_is_file_name = re.compile(rb"\w[\w.-]*").fullmatch


def begin_backup(client: Client, tables: Sequence[str] = ()) -> tuple[int, Iterator[Piece]]:
    """Roughly how many bytes the whole service comes to, and the pieces. Reading them raises
    Refused or OSError unless the service has said that there are no more."""
    reply = client.call("BACKUP", "BEGIN", *tables)
    assert isinstance(reply, list)
    return from_json(reply[0])["Bytes"], _pieces(client)


def _pieces(client: Client) -> Iterator[Piece]:
    client.send(_READ)
    while isinstance(piece := client.receive(), list) and piece:
        if not _is_file_name(piece[0]):
            raise Refused("it sent a file whose name has no place in a data folder")
        # The service makes the next while this one is dealt with.
        client.send(_READ)
        yield piece[0].decode(), piece[1]
