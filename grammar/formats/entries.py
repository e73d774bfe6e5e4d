"""An entry of a stream as a row: `u_entry` and `u_stream` say which, and each field is a column."""

import re
from struct import Struct
from struct import error as OutOfRange
from typing import Final, TypeAlias

from uniform.grammar.errors import Code, UniformError
from uniform.grammar.values import Fields, from_bytes, from_json, to_json, to_text, wrapped_bytes

# A time and a counter, big-endian, so that ids sort as bytes do.
EntryId: TypeAlias = bytes

LEAST_ID: Final = bytes(16)
GREATEST_ID: Final = b"\xff" * 16
GREATEST_PART: Final = 2**64 - 1

_COLUMN: Final = "u_entry"
_pack: Final = Struct(">QQ").pack
parts_of: Final = Struct(">QQ").unpack
_OPENING: Final = b'{"u_entry":"'
_LONGEST_ID: Final = 41
# The names that mean something to a table, and those that look like an escaped name.
_RESERVED: Final = ("u_", "%", "MessageGroupId")
_escaped_name: Final = re.compile(r"%[0-9]+:((?:[0-9a-f]{2})*)").fullmatch
_NOT_FIELDS: Final = (_COLUMN, "u_stream", "u_id", "u_created_at")


def group_table(stream: str, group: str) -> str:
    return f"{stream}/{group}"


def group_in(table: str, stream: str) -> str:
    return table[len(stream) + 1 :]


def entry_id(ms: int, counter: int) -> EntryId:
    return _pack(ms, counter)


def spell_id(entry: EntryId) -> bytes:
    return b"%d-%d" % parts_of(entry)


def read_id(text: bytes, missing_counter: int = 0) -> EntryId:
    """Raises UniformError."""
    if entry := _read(text, missing_counter):
        return entry
    raise UniformError(Code.BAD_VALUE, "Invalid stream ID specified as stream command argument")


def _read(text: bytes, missing_counter: int) -> EntryId:
    """Empty if it is no id."""
    ms, dash, counter = text.partition(b"-")
    if len(text) > _LONGEST_ID or not ms.isdigit() or (dash and not counter.isdigit()):
        return b""
    try:
        return _pack(int(ms), int(counter) if dash else missing_counter)
    except OutOfRange:
        return b""


def id_beside(entry: EntryId, step: int) -> EntryId:
    """The next id or the one before, which there must be."""
    return (int.from_bytes(entry, "big") + step).to_bytes(16, "big")


def mark_of(stream: str) -> bytes:
    """What follows the id in each of its entries."""
    return b'"u_stream":' + to_json(stream)


def id_in(payload: bytes, mark: bytes) -> EntryId:
    """Empty for a row that is no entry of the stream with this mark."""
    end = payload.find(b'",', len(_OPENING), len(_OPENING) + _LONGEST_ID + 2)
    is_marked = end > 0 and payload[end + 2 : end + 2 + len(mark)] == mark
    return (
        _read(payload[len(_OPENING) : end], 0)
        if is_marked and payload.startswith(_OPENING)
        else b""
    )


def payload_for(stream: str, spelt_id: bytes, words: list[bytes]) -> bytes:
    """From names and values in turn. A name that is repeated, reserved or no text is escaped."""
    columns: Fields = {_COLUMN: spelt_id.decode(), "u_stream": stream}
    for at in range(0, len(words), 2):
        name = from_bytes(words[at])
        if not isinstance(name, str) or name.startswith(_RESERVED) or name in columns:
            name = f"%{at // 2}:{words[at].hex()}"
        columns[name] = from_bytes(words[at + 1])
    return to_json(columns)


def fields_in(payload: bytes) -> list[bytes]:
    """Names and values in turn, of any row: a value that is not text is given as its JSON."""
    try:
        columns = from_json(payload) if payload.lstrip().startswith(b"{") else None
    except ValueError:
        columns = None
    if not isinstance(columns, dict):
        return [b"u_body", payload]
    words: list[bytes] = []
    name: str
    for name, value in columns.items():
        if name not in _NOT_FIELDS:
            escaped = _escaped_name(name) if name.startswith("%") else None
            words.append(bytes.fromhex(escaped[1]) if escaped else name.encode())
            if isinstance(value, str):
                words.append(value.encode())
            else:
                words.append(wrapped_bytes(value) or to_text(value).encode())
    return words
