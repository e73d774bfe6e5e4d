"""A row's id: the number of its lane, and then its ticket.

A ticket is the steady millisecond at which the row joined its lane, with a counter in the low bits.
So ids rise along a lane, tickets order rows across lanes, and rows that arrive together have
consecutive ids. A row that is pushed with a delay waits in a lane of its own kind, and gets a new
id when it joins the lane of its priority.
"""

from typing import Final, TypeAlias

RowId: TypeAlias = int

PRIORITIES: Final = (1, 2, 3, 4)
USUAL_PRIORITY: Final = 2
# The lanes of the priorities come first, and then one for the delayed rows of each.
LANES: Final = 8
DELAYED_LANES: Final = 4

TICKET_SHIFT: Final = 17
_LANE_SHIFT: Final = 59
_TICKET_MASK: Final = (1 << _LANE_SHIFT) - 1

# No row's id. A search yields it after some work that found no row, so that it can be paused.
MISS: Final = 0


def row_id_for(lane: int, ticket: int) -> RowId:
    return lane << _LANE_SHIFT | ticket


def lane_of(row_id: RowId) -> int:
    return row_id >> _LANE_SHIFT


def priority_of(row_id: RowId) -> int:
    return lane_of(row_id) % DELAYED_LANES + 1


def has_joined_its_lane(row_id: RowId) -> bool:
    return lane_of(row_id) < DELAYED_LANES


def ticket_of(row_id: RowId) -> int:
    return row_id & _TICKET_MASK


def ready_since(row_id: RowId) -> int:
    return ticket_of(row_id) >> TICKET_SHIFT
