"""An entry of a stream as a row: `u_entry` and `u_stream` say which, and each field is a column."""

import re
from struct import Struct
from typing import Final, TypeAlias

from librt.strings import BytesWriter, read_i64_be, write_i64_be
from mypy_extensions import i64

from uniform.grammar.errors import Code, UniformError
from uniform.grammar.values import Fields, from_bytes, from_json, to_json, to_text, wrapped_bytes

# A time and a counter, big-endian, so that ids sort as bytes do.
EntryId: TypeAlias = bytes

LEAST_ID: Final = bytes(16)
GREATEST_ID: Final = b"\xff" * 16
GREATEST_PART: Final = 2**64 - 1

_COLUMN: Final = "u_entry"
_pack: Final = Struct(">QQ").pack
_unpack: Final = Struct(">QQ").unpack
# A part up to this size is a machine word in compiled code, and takes the quick way.
_SHORT_DIGITS: Final = 18
_GREATEST_SHORT: Final = 999_999_999_999_999_999
_DASH: Final = 45
_QUOTE: Final = 34
_ZERO: Final = 48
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
    if ms > _GREATEST_SHORT or counter > _GREATEST_SHORT:
        return _pack(ms, counter)
    entry = BytesWriter()
    write_i64_be(entry, ms)
    write_i64_be(entry, counter)
    return entry.getvalue()


def parts_of(entry: EntryId) -> tuple[int, int]:
    ms, counter = read_i64_be(entry, 0), read_i64_be(entry, 8)
    return _unpack(entry) if ms < 0 or counter < 0 else (int(ms), int(counter))


def spell_id(entry: EntryId) -> bytes:
    ms, counter = parts_of(entry)
    return b"%d-%d" % (ms, counter)


def read_id(text: bytes, missing_counter: int = 0) -> EntryId:
    """Raises UniformError."""
    if entry := _read(text, 0, len(text), missing_counter):
        return entry
    raise UniformError(Code.BAD_VALUE, "Invalid stream ID specified as stream command argument")


def _read(text: bytes, start: int, stop: int, missing_counter: int) -> EntryId:
    """Empty if it is no id."""
    if stop - start > _LONGEST_ID:
        return b""
    dash = start
    while dash < stop and text[dash] != _DASH:
        dash += 1
    ms = _part_in(text, start, dash)
    counter = _part_in(text, dash + 1, stop) if dash < stop else missing_counter
    return b"" if ms < 0 or counter < 0 else entry_id(ms, counter)


def _part_in(text: bytes, at: i64, stop: i64) -> int:
    """Negative if it is no part of an id."""
    if not 0 < stop - at <= _SHORT_DIGITS:
        long = int(text[at:stop]) if text[at:stop].isdigit() else -1
        return long if long <= GREATEST_PART else -1
    part: i64 = 0
    while at < stop:
        digit: i64 = text[at] - _ZERO
        if not 0 <= digit <= 9:
            return -1
        part, at = 10 * part + digit, at + 1
    return part


def id_beside(entry: EntryId, step: int) -> EntryId:
    """The next id or the one before, which there must be."""
    return (int.from_bytes(entry, "big") + step).to_bytes(16, "big")


def mark_of(stream: str) -> bytes:
    """What follows the id in each of its entries."""
    return b'","u_stream":' + to_json(stream)


def id_in(payload: bytes, mark: bytes) -> EntryId:
    """Empty for a row that is no entry of the stream with this mark."""
    if not payload.startswith(_OPENING):
        return b""
    start = end = len(_OPENING)
    while end < len(payload) and end - start < _LONGEST_ID and payload[end] != _QUOTE:
        end += 1
    is_marked = payload[end : end + len(mark)] == mark
    return _read(payload, start, end, 0) if is_marked else b""


def payload_for(stream: str, spelt_id: bytes, words: list[bytes]) -> bytes:
    """From names and values in turn. A name that is repeated, reserved or no text is escaped."""
    columns: Fields = {_COLUMN: spelt_id.decode(), "u_stream": stream}
    for at in range(0, len(words), 2):
        name = from_bytes(words[at])
        if not isinstance(name, str) or name.startswith(_RESERVED) or name in columns:
            name = f"%{at // 2}:{words[at].hex()}"
        columns[name] = from_bytes(words[at + 1])
    return to_json(columns)


def payloads_for(
    stream: str, spelt_ids: list[bytes], words: list[bytes], lasts: list[bytes]
) -> list[bytes]:
    """Of entries that each have one of `lasts` in place of the last of these words."""
    if len(lasts) == 1:
        return [payload_for(stream, spelt_ids[0], [*words[:-1], lasts[0]])]
    # The id comes first and the last value last, so what lies between them is shared.
    middle = payload_for(stream, b"", [*words[:-1], b""])[len(_OPENING) : -len(b'""}')]
    return [
        b"%b%b%b%b}" % (_OPENING, spelt, middle, to_json(from_bytes(last)))
        for spelt, last in zip(spelt_ids, lasts)
    ]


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
