"""The states of a row, and the changes between them."""

from enum import IntEnum
from typing import Final


class RowState(IntEnum):
    # A pop, a lease or a PEEK can find it.
    READY = 0
    # Hidden until a time: it was pushed with a delay, or NACKed with one.
    DELAYED = 1
    # Hidden until a time, while whoever has its receipt works on it.
    LEASED = 2
    # Hidden while it is moved to another table, or read through procs.
    RESERVED = 3
    # Out of attempts, and waiting for room in its dead-letter table.
    EXHAUSTED = 4
    GONE = 5


READY: Final = RowState.READY
DELAYED: Final = RowState.DELAYED
LEASED: Final = RowState.LEASED
RESERVED: Final = RowState.RESERVED
EXHAUSTED: Final = RowState.EXHAUSTED
GONE: Final = RowState.GONE

STATES: Final = list(RowState)
TRANSITIONS: Final = {
    READY: (LEASED, RESERVED, EXHAUSTED, GONE),
    DELAYED: (READY, DELAYED, EXHAUSTED, GONE),
    LEASED: (READY, DELAYED, LEASED, RESERVED, EXHAUSTED, GONE),
    RESERVED: (READY, LEASED, EXHAUSTED, GONE),
    EXHAUSTED: (READY, RESERVED, GONE),
    GONE: (),
}

_ALLOWED: Final = [[new in TRANSITIONS[old] for new in STATES] for old in STATES]


def may_become(old: int, new: int) -> bool:
    return _ALLOWED[old][new]
