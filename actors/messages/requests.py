"""Everything that actors send each other, besides statements and their outcomes."""

from collections.abc import Callable
from typing import TypeAlias

from msgspec import Struct
from thespian.actors import ActorAddress

from uniform.actors.messages.results import Outcome
from uniform.actors.messages.route import Route
from uniform.grammar.limits import MAX_COPIES
from uniform.grammar.options.procs import ProcSpec
from uniform.grammar.options.tables import IndexOptions, TableOptions
from uniform.grammar.statements import CatalogStatement, Count, Query, Range, Select, TableStatement
from uniform.grammar.values import Fields


class QueryLimits(Struct, frozen=True):
    """What a server and a session impose on a query. None means no limit."""

    limit: int | None = None
    offset: int = 0
    scan_ms: int | None = None
    hung_up: bool = False

    @classmethod
    def of(cls, force_limit: int, force_offset: int, max_scan_time_ms: int) -> "QueryLimits":
        limit = None if force_limit < 0 else force_limit
        return cls(limit, max(force_offset, 0), max_scan_time_ms or None)

    def within(self, other: "QueryLimits") -> "QueryLimits":
        return QueryLimits(
            least(self.limit, other.limit),
            max(self.offset, other.offset),
            least(self.scan_ms, other.scan_ms),
            self.hung_up or other.hung_up,
        )


def least(first: int | None, second: int | None) -> int | None:
    return second if first is None or (second is not None and second < first) else first


NO_LIMITS = QueryLimits()


# To a table.


class RequestContext(Struct, frozen=True):
    """Whose request it is, for procs to ask about, and where it has been."""

    metadata: Fields
    connection: Fields
    path: tuple[str, ...] = ()
    # The mirrors and replies that led here, and how many ways they may still branch.
    fired: tuple[str, ...] = ()
    branches: int = MAX_COPIES


class Batch(Struct, gc=False):
    """Answered with a list of outcomes in order, which is put in an Answer if there is a `tag`.

    Unless the batch must run `whole`, the table may stop early, and the list is then shorter:
    waiters get their turn, and a client that does not read cannot make it pop without end.
    """

    statements: list[TableStatement]
    limits: QueryLimits = NO_LIMITS
    whole: bool = False
    request_context: RequestContext | None = None
    tag: int = 0
    # It must share a journal write with batches for other tables, so nothing may pause before it.
    is_urgent: bool = False


class Cancel(Struct, frozen=True):
    """The sender's client has hung up, so a batch that a long job holds up must take no rows."""


class Answer(Struct, gc=False):
    """Also sent without a tag if procs on the way ask for a pause."""

    tag: int
    outcomes: list[Outcome]
    pause_ms: int = 0


# Who has rows on loan: a session's number, and the table that it asked.
ReservationKey: TypeAlias = tuple[int, str]


class Wait(Struct, frozen=True):
    """Answered with one outcome: once rows match, or with none once the wait is withdrawn."""

    waiter: int
    select: Select
    limits: QueryLimits = NO_LIMITS
    # If given, the rows are only set aside for a Read.
    reservation_key: ReservationKey | None = None


class Withdraw(Struct, frozen=True):
    table: str
    waiter: int


class Offer(Struct, frozen=True):
    """From a table to a waiter: rows are ready. The table stands still until it is answered."""

    table: str


class Claim(Struct, frozen=True):
    """The answer to an offer. A waiter that declines is withdrawn, and the rows never moved."""

    table: str
    accepted: bool


# Between a table and its dead-letter table.


class DeadRows(Struct, frozen=True):
    """Answered with Moved and, if any row was refused, later with Room."""

    rows: list[bytes]


class Room(Struct, frozen=True):
    """Rows have left, or an index has, so what was refused may now be accepted."""


# From a session that moves rows, sent in a batch like any statement.


class Reserve(TableStatement, frozen=True):
    """Hide the rows that match and return them, until the same mover settles."""

    query: Query
    reservation_key: ReservationKey


class MoveIn(TableStatement, frozen=True):
    rows: list[bytes]


class Finish(TableStatement, frozen=True):
    """A lent row is consumed (True), leased under a receipt, or put back (False, or no fate)."""

    reservation_key: ReservationKey
    fates: list[bool | bytes]
    lease_ms: int = 0
    redriven: bool = False


# To a table or to its chain, which passes them through its procs.


class Append(TableStatement, frozen=True):
    """Rows that have been checked and stamped. Each push is stored whole or not at all."""

    pushes: list[list[bytes]]
    # A client is waiting on this very row, so after a crash it would be of no use.
    is_transient: bool = False


class Unbuffer(TableStatement, frozen=True):
    """Store a row that is leased from the table's buffer, where it holds its unique keys."""

    row: bytes
    receipt: bytes


class Read(TableStatement, frozen=True):
    """Answered with a Loan or, for a count, a number."""

    query: Select | Count | Range
    reservation_key: ReservationKey
    takes: bool
    been_empty: tuple[str, ...] = ()


# For SQS.


class ChangeVisibility(TableStatement, frozen=True):
    """Each receipt with the milliseconds to hide its row for, or None to delete it."""

    changes: list[tuple[bytes, int | None]]
    # The receive is being repeated: all of its rows are hidden again, or none.
    is_repeat: bool = False


# For web requests.


class Pair(TableStatement, frozen=True):
    """Asks a chain where this request's reply will be, if it is to get one."""

    row: bytes


class Expect(TableStatement, frozen=True):
    """Keeps a waiter's seat in the table of replies. Answered with an id for the request."""

    waiter: int


class Leave(TableStatement, frozen=True):
    waiter: int
    request_id: str


class Retract(TableStatement, frozen=True):
    """Discard a request whose client has gone, if nobody has taken it. Answered with a count."""

    request_id: str


# To a chain, and the last two also to a worker.


class CheckPing(TableStatement, frozen=True):
    """Asks whether PING is to fail."""


class ConfigureChain(Struct, frozen=True):
    table: str
    procs: list[ProcSpec]
    routes: dict[str, Route]
    clock: Callable[[], float]
    log: ActorAddress | None = None


class GetStats(Struct, frozen=True):
    """Answered with one row: a worker's counters, or a chain's by proc."""


class Stop(Struct, frozen=True):
    """Exit once the work in hand is done."""


# From a playbook to the catalog.


class ResumeExpiry(CatalogStatement, frozen=True):
    """These restored tables have the options that the playbook means them to have."""

    tables: list[str]


# From the catalog to a table, sent in a batch like any statement.


class Configure(TableStatement, frozen=True):
    options: TableOptions
    dead_letters: ActorAddress | None = None


class Resume(TableStatement, frozen=True):
    """Rows may expire, and leave as dead letters, from now on."""


class AddIndex(TableStatement, frozen=True):
    """In place of any of that name, which stays if this one cannot be built."""

    name: str
    options: IndexOptions


class RemoveIndex(TableStatement, frozen=True):
    name: str


class TakeSnapshot(TableStatement, frozen=True):
    """Answered with a Portrait."""


class TableStatus(TableStatement, frozen=True):
    pass


class IndexStatus(TableStatement, frozen=True):
    pass
