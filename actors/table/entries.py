"""A stored row: one bytes object, a header and then the row's JSON.

The header sorts in queue order, so entries go into sorted lists as they are, and a million of
them give the garbage collector nothing to walk.
"""

from struct import Struct
from typing import TypeAlias

from uniform.grammar.values import Fields, from_json

Entry: TypeAlias = bytes

_HEADER = Struct(">Q")
HEADER_SIZE = _HEADER.size
pack_header = _HEADER.pack

# Sort before and after every entry.
FIRST: Entry = b""
LAST: Entry = b"\xff" * (HEADER_SIZE + 1)


def row_of(entry: Entry) -> bytes:
    return entry[HEADER_SIZE:]


def fields_of(entry: Entry) -> Fields:
    fields: Fields = from_json(entry[HEADER_SIZE:])
    return fields
