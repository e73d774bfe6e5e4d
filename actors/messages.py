"""Everything that actors send each other, besides statements and their outcomes."""

from collections.abc import Callable
from enum import IntEnum

from msgspec import Struct
from thespian.actors import ActorAddress

from uniform.grammar.options import IndexOptions, TableOptions
from uniform.grammar.statements import Query, Select, TableStatement


class Bounds(Struct, frozen=True):
    """What a server and a session impose on a query. None means no limit."""

    limit: int | None = None
    offset: int = 0
    scan_ms: int | None = None
    hung_up: bool = False

    @classmethod
    def of(cls, force_limit: int, force_offset: int, max_scan_time_ms: int) -> "Bounds":
        limit = None if force_limit < 0 else force_limit
        return cls(limit, max(force_offset, 0), max_scan_time_ms or None)

    def within(self, other: "Bounds") -> "Bounds":
        return Bounds(
            least(self.limit, other.limit),
            max(self.offset, other.offset),
            least(self.scan_ms, other.scan_ms),
            self.hung_up or other.hung_up,
        )


def least(first: int | None, second: int | None) -> int | None:
    return second if first is None or (second is not None and second < first) else first


UNBOUNDED = Bounds()


# To a table.


class OpenTable(Struct, frozen=True):
    """A table's first message. `clock` gives seconds since the epoch."""

    name: str
    options: TableOptions
    clock: Callable[[], float]
    log: ActorAddress | None = None
    dead_letters: ActorAddress | None = None


class Batch(Struct, gc=False):
    """Answered with a list of outcomes, in order.

    Unless the batch must run `whole`, the table may stop early, and the list is then shorter:
    waiters get their turn, and a client that does not read cannot make it pop without end.
    """

    statements: list[TableStatement]
    bounds: Bounds = UNBOUNDED
    whole: bool = False


class Wait(Struct, frozen=True):
    """Answered with one outcome: once rows match, or with none once the wait is withdrawn."""

    waiter: int
    select: Select
    bounds: Bounds = UNBOUNDED


class Withdraw(Struct, frozen=True):
    waiter: int


class Offer(Struct, frozen=True):
    """From a table to a waiter: rows are ready. The table stands still until it is answered."""


class Claim(Struct, frozen=True):
    """The answer to an offer. A waiter that declines is withdrawn, and the rows never moved."""

    accepted: bool


# Between a table and its dead-letter table.


class DeadRows(Struct, frozen=True):
    """Answered with Moved and, if any row was refused, later with Room."""

    rows: list[bytes]


class Room(Struct, frozen=True):
    """Rows have left, or an index has, so what was refused may now be accepted."""


# From a session that moves rows, sent in a batch like any statement.


class Lend(TableStatement, frozen=True):
    """Hide the rows that match and return them, until the same mover settles."""

    query: Query
    mover: int


class MoveIn(TableStatement, frozen=True):
    rows: list[bytes]


class Settle(TableStatement, frozen=True):
    mover: int
    moved: list[bool]


# From the catalog to a table, sent in a batch like any statement.


class Configure(TableStatement, frozen=True):
    options: TableOptions
    dead_letters: ActorAddress | None = None


class AddIndex(TableStatement, frozen=True):
    name: str
    options: IndexOptions


class RemoveIndex(TableStatement, frozen=True):
    name: str


class TableStatus(TableStatement, frozen=True):
    pass


class IndexStatus(TableStatement, frozen=True):
    pass


# To the catalog.


class Locate(Struct, frozen=True):
    """Answered with the table's address, or an error."""

    table: str


# To the log.


class Level(IntEnum):
    DEBUG = 0
    ERROR = 1
    CRIT = 2


class Note(Struct, frozen=True):
    level: Level
    source: str
    text: str
