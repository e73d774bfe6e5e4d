"""Rows as the bytes of a file: JSON lines, gzipped and then encrypted if so asked."""

import gzip
from collections.abc import Iterable

from uniform.actors.chain.envelope import envelope_for
from uniform.actors.chain.transforms import gzipped
from uniform.grammar.options.worker_classes import Packing

_GZIP_MAGIC = b"\x1f\x8b"


def one_line(row: bytes) -> bytes:
    """In JSON a line break can only be spacing, so nothing is lost."""
    return row.lstrip().replace(b"\n", b" ").replace(b"\r", b" ")


def json_lines(rows: Iterable[bytes]) -> bytes:
    return b"\n".join([*map(one_line, rows), b""])


def pack(lines: bytes, options: Packing) -> bytes:
    data = gzipped(lines) if options.gzip_enabled else lines
    return envelope_for(options.encrypt_key).seal(data) if options.encrypt_enabled else data


def unpack(sealed: bytes, key: str) -> bytes:
    """The JSON lines of an encrypted file. Raises ValueError, with the cause."""
    data = envelope_for(key).open(sealed)
    return gzip.decompress(data) if data.startswith(_GZIP_MAGIC) else data
