"""A stored row: one bytes object, a header and then the row's JSON.

The header is the row's priority, its ticket and its number in its lane. A ticket is the millisecond
at which the row became ready, with a counter in the low bits, so it orders rows across lanes.
Entries therefore sort in lane order as they are, and a million of them give the garbage collector
nothing to walk.
"""

from struct import Struct
from typing import Final, TypeAlias

from uniform.grammar.values import Fields, from_json

Entry: TypeAlias = bytes

PRIORITIES: Final = (1, 2, 3, 4)
USUAL_PRIORITY: Final = 2

_HEADER: Final = Struct(">BQQ")
HEADER_SIZE: Final = _HEADER.size
# The priority and the ticket, which no other row of the table has.
KEY_SIZE: Final = 9
TICKET_SHIFT: Final = 20
# Set in the lane number of a row that is not journalled.
TRANSIENT: Final = 1 << 63
pack_header: Final = _HEADER.pack
read_header: Final = _HEADER.unpack_from

# Sort before and after every entry.
FIRST: Final = b""
LAST: Final = b"\xff"
# What a search yields when it has done some work and found no row, so that it can be paused.
# It ranks before every entry.
MISS: Final = pack_header(0, 0, 0)


def row_of(entry: Entry) -> bytes:
    return entry[HEADER_SIZE:]


def fields_of(entry: Entry) -> Fields:
    fields: Fields = from_json(entry[HEADER_SIZE:])
    return fields


def ready_since(entry: Entry) -> int:
    ticket: int = read_header(entry)[1]
    return ticket >> TICKET_SHIFT


def is_transient(entry: Entry) -> bool:
    return entry[KEY_SIZE] >= 0x80
