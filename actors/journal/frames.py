"""A journal file: a line with the format's version, then checksummed frames."""

import re
import struct
from collections.abc import Iterator
from mmap import mmap
from typing import BinaryIO

import msgspec
from msgspec.structs import replace
from zlib_ng.zlib_ng import crc32

from uniform.actors.journal.changes import Change, Record
from uniform.grammar.limits import MIB

VERSION = 2
_OPENINGS = [b"Uniform journal %d\n" % version for version in range(1, VERSION + 1)]
OPENING = _OPENINGS[-1]
# No UTF-8 has these bytes, so a search for the next frame does not stop inside a row.
MARK = b"\xfeUJ\xfd"

_OPENING = re.compile(rb"Uniform journal ([1-9][0-9]{0,8})\n")
_CHECKED = struct.Struct(">4sII")
_HEAD = struct.Struct(">4sIII")
_encode = msgspec.msgpack.Encoder().encode
# How MessagePack begins these.
_EMPTY_LIST, _PAIR, _LONG_LIST = b"\x90", b"\x92", b"\xdd"
_FEWEST_SLICES = 4
_LARGE_BYTES = 2 * MIB


class Damage(Exception):
    """`is_torn` if this could be a last write that never finished."""

    def __init__(self, offset: int, cause: str, is_torn: bool = False) -> None:
        super().__init__(cause)
        self.offset, self.is_torn = offset, is_torn


class NewerFormat(Exception):
    pass


def packed(changes: list[Change]) -> msgspec.Raw:
    """To stand in a record in place of the list."""
    return msgspec.Raw(_encode(changes))


def frame(record: Record) -> bytes:
    """A record without changes says that its file is complete."""
    return around(_encode(record))


def around(payload: bytes) -> bytes:
    return _head(len(payload), crc32(payload)) + payload


def _head(size: int, checksum: int) -> bytes:
    checked = _CHECKED.pack(MARK, size, checksum)
    return checked + crc32(checked).to_bytes(4)


def is_large(record: Record) -> bool:
    """Only a long job's changes can be, and those come encoded, a slice at a time."""
    if len(record.changes) < _FEWEST_SLICES:
        return False
    return (
        sum([len(each) for _, each in record.changes if type(each) is msgspec.Raw]) > _LARGE_BYTES
    )


def frame_in_pieces(record: Record) -> list[memoryview]:
    """Without a copy of the changes that are encoded already."""
    # A record ends with its list of changes, and each of those is a pair.
    outline = _encode(replace(record, changes=[])).removesuffix(_EMPTY_LIST)
    pieces = [memoryview(outline + _LONG_LIST + len(record.changes).to_bytes(4))]
    for table, changes in record.changes:
        pieces.append(memoryview(_PAIR + _encode(table)))
        pieces.append(memoryview(changes if type(changes) is msgspec.Raw else _encode(changes)))
    checksum = 0
    for piece in pieces:
        checksum = crc32(piece, checksum)
    return [memoryview(_head(sum(map(len, pieces)), checksum)), *pieces]


def read_opening(file: BinaryIO) -> None:
    line = file.readline(64)
    if found := _OPENING.fullmatch(line):
        if int(found[1]) > VERSION:
            raise NewerFormat(f"its format is {int(found[1])}, and this Uniform reads {VERSION}")
        return
    raise Damage(0, "it does not start as a journal file does", _is_only_begun(line, file))


def has_no_records(file: BinaryIO) -> bool:
    return _is_only_begun(file.read(len(OPENING)), file)


def _is_only_begun(start: bytes, rest: BinaryIO) -> bool:
    return any(each.startswith(start.rstrip(b"\0")) for each in _OPENINGS) and _is_blank(rest)


def read_frames(file: BinaryIO, size: int) -> Iterator[tuple[int, bytes]]:
    """The offset and payload of each, from the file's position to its end."""
    while (offset := file.tell()) < size:
        if len(head := file.read(_HEAD.size)) < _HEAD.size:
            raise Damage(offset, "a record is cut short", is_torn=True)
        mark, length, checksum, own_checksum = _HEAD.unpack(head)
        if mark != MARK or crc32(head[: _CHECKED.size]) != own_checksum:
            # After a power cut, a file can have its new length and zeros for its new bytes.
            raise Damage(offset, "a record's header is damaged", not head[-1] and _is_blank(file))
        if (end := offset + _HEAD.size + length) > size:
            raise Damage(offset, "a record is cut short", is_torn=True)
        if crc32(payload := file.read(length)) != checksum:
            is_torn = end == size or (not payload[-1:].strip(b"\0") and _is_blank(file))
            raise Damage(offset, "a record does not match its checksum", is_torn)
        yield offset, payload


def whole_frames_in(data: bytes | mmap, start: int) -> Iterator[tuple[int, bytes]]:
    """The offset and payload of each that is intact, whatever lies between them."""
    while (start := data.find(MARK, start)) >= 0 and start + _HEAD.size <= len(data):
        _, length, checksum, own_checksum = _HEAD.unpack_from(data, start)
        end = start + _HEAD.size + length
        is_head = crc32(data[start : start + _CHECKED.size]) == own_checksum and end <= len(data)
        if is_head and crc32(payload := data[start + _HEAD.size : end]) == checksum:
            yield start, payload
            start = end
        else:
            start += 1


def _is_blank(file: BinaryIO) -> bool:
    return not any(chunk.strip(b"\0") for chunk in iter(lambda: file.read(1 << 20), b""))
