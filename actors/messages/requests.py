"""Statements that only Uniform itself sends. A `TableRequest[T]` has a T for its outcome, unless it
is refused."""

from collections.abc import Sequence
from enum import Enum, auto
from typing import Generic, TypeAlias, TypeVar

from msgspec import Struct
from thespian.actors import ActorAddress

from uniform.actors.journal.snapshots import TableSnapshot
from uniform.actors.messages import results as out
from uniform.actors.messages.transaction import Transaction
from uniform.actors.rows.extent import Extent
from uniform.actors.rows.holds import PackedHold
from uniform.actors.rows.ids import RowId
from uniform.actors.rows.row import Row
from uniform.grammar.definitions import Edits, Key
from uniform.grammar.limits import MAX_COPIES
from uniform.grammar.options.tables import IndexOptions, TableOptions
from uniform.grammar.statements import (
    CatalogStatement,
    Count,
    Query,
    Range,
    Select,
    Statement,
    TableStatement,
    Update,
)
from uniform.grammar.values import Fields

T = TypeVar("T")

# A column that read procs add to a row that they cannot decode, if the Read asks for it. A u_error
# would not tell a worker that, as every dead letter has one.
UNREADABLE = "u_unreadable"
# The column in which a buffered row lists those of its columns that are encrypted.
SEALED = "u_sealed"


class TableRequest(TableStatement, Generic[T], frozen=True):
    pass


class RequestContext(Struct, frozen=True):
    """Whose request it is, for procs to ask about, and where it has been."""

    metadata: Fields
    connection: Fields
    path: tuple[str, ...] = ()
    # The mirrors and replies that led here, and how many ways they may still branch.
    fired: tuple[str, ...] = ()
    branches: int = MAX_COPIES
    # If there is one, tables are only to stage the rows.
    transaction: Transaction | None = None
    # The kinds of transform that the rows had in the table that they are moving from.
    transformed_by: tuple[str, ...] = ()


# Storing rows


class Append(TableRequest[out.Appended], frozen=True):
    """Rows that have been checked and stamped. Each push is stored whole or not at all."""

    pushes: list[list[Row]]
    # A client is waiting on this very row, so after a crash it would be of no use.
    is_transient: bool = False
    # It comes out of the table's own buffer, and so has passed the procs that lead there.
    is_from_buffer: bool = False
    transformed_by: tuple[str, ...] = ()


class MoveIn(TableRequest[out.Moved], frozen=True):
    """Rows of another table, to be stored as they are."""

    rows: list[Row]
    # If any is refused, the sender is to get Room once the table has changed.
    wants_room: bool = False


class Edit(TableRequest[out.Affected], frozen=True):
    update: Update
    # By table and then by proc, the columns that are not stored as clients give or get them.
    transformed: dict[str, dict[str, list[str]]]


# Storing rows in several tables together


class Lock(TableRequest[out.Done], frozen=True):
    """Until Commit, the table and its buffer take only batches that hold the lock."""


class Stage(TableRequest[out.Appended], frozen=True):
    """Like Append, but the pushes only keep their room and their keys until Commit.

    An outcome's length is its count if all its rows are sure to be ready at once, and else 0."""

    pushes: list[list[Row]]
    is_transient: bool = False


class Commit(TableRequest[out.Appended], frozen=True):
    """Stores the staged pushes at these positions, and drops the others."""

    kept: list[int]
    # Otherwise they will all be staged again, and so do not count as refused.
    is_final: bool


# Reserving rows, to move them or to read them through procs. The table keeps them, hidden, until
# it is told their fates, so they always have an owner.

# A session's number, and the table that it asked.
ReservationKey: TypeAlias = tuple[int, str]


class Reserve(TableRequest[out.Reserved], frozen=True):
    """The ready rows that a query finds, or the leased rows that have these receipts."""

    wanted: Query | list[bytes]
    reservation_key: ReservationKey


class Read(TableRequest[out.Reservation | out.Scalar | out.Rows], frozen=True):
    """A count is answered as it would be without procs."""

    query: Select | Count | Range
    reservation_key: ReservationKey
    takes: bool
    # The tables that have been found empty on the way here.
    been_empty: tuple[str, ...] = ()
    marks_unreadable: bool = False


class Fate(Enum):
    # Back to the state and the place that it had.
    RETURNED = auto()
    # Under the receipt that the Read gave it.
    LEASED = auto()
    POPPED = auto()
    ACKED = auto()
    REDRIVEN = auto()
    DEAD_LETTERED = auto()


class Finish(TableRequest[out.Finished], frozen=True):
    """Ends a reservation. A row that is given no fate is returned."""

    reservation_key: ReservationKey
    fates: list[Fate]
    lease_ms: int = 0
    # The positions of the rows that go to a client, in the order of its reply.
    replied: Sequence[int] = ()


class PutBack(TableRequest[out.Done], frozen=True):
    """Rows that were popped, but whose reply was never sent."""

    table_number: int
    extents: list[Extent]
    holds: list[PackedHold]


class MirrorRead(TableRequest[out.Stored], frozen=True):
    """Asks a chain to stage the copies that these MIRROR_ON_READ procs make of the rows."""

    procs: list[str]
    rows: list[Row]


class FinishRead(TableRequest[out.Finished | out.Done], frozen=True):
    """Asks a chain to finish a reservation at `source` if these chains can store their copies."""

    finish: Finish
    source: ActorAddress
    copies: list[tuple[ActorAddress, MirrorRead]]


# For SQS


class ChangeVisibility(TableRequest[out.ReceiptStatuses], frozen=True):
    """Each receipt with the milliseconds to hide its row for, or None to delete it."""

    changes: list[tuple[bytes, int | None]]
    # The receive is being repeated: all of its rows are hidden again, or none.
    is_repeat: bool = False


# For web requests


class Pair(TableRequest[out.Paired | out.Done], frozen=True):
    """Asks a chain where this request's reply will be, if it is to get one."""

    row: Row


class Expect(TableRequest[out.Scalar], frozen=True):
    """Keeps a waiter's place in the table of replies. Answered with an id for the request."""

    waiter: int


class Leave(TableRequest[out.Done], frozen=True):
    waiter: int
    request_id: str


class Retract(TableRequest[out.Affected], frozen=True):
    """Discards a request whose client has gone, if nobody has taken it."""

    request_id: str


class CheckPing(TableRequest[out.Done], frozen=True):
    """Refused by a chain if PING is to fail."""


# For backups, exports and imports


class BeginBackup(Statement, frozen=True):
    """Of these tables, or of everything if none is named."""

    tables: list[str]


class ReadBackup(Statement, frozen=True):
    """Answered with a file's name and its next bytes, or with nothing at the end."""


class Import(TableRequest[out.Rows], frozen=True):
    """Lines of an export. The answer has how many `Rows` went in, and the `Error` of the next."""

    lines: list[bytes]


# From the catalog and the compactor


class Configure(TableRequest[out.Done], frozen=True):
    options: TableOptions
    dead_letters: ActorAddress | None = None


class ExpectColumns(TableRequest[out.Done], frozen=True):
    """Names a proc that looks for columns in the table's rows when they are read, or none."""

    reader: str


class Resume(TableRequest[out.Done], frozen=True):
    """Rows may expire, and leave as dead letters, from now on."""


class Retire(TableRequest[out.Affected], frozen=True):
    """If it is empty and nobody waits there, it refuses rows as if it were gone, and answers 1."""

    # How many rows it must have had in all, to show that none has come and gone since.
    inserted: int


class AddIndex(TableRequest[out.Done], frozen=True):
    """In place of any of that name, which stays if this one cannot be built."""

    name: str
    options: IndexOptions


class RemoveIndex(TableRequest[out.Done], frozen=True):
    name: str


class TakeSnapshot(TableRequest[TableSnapshot], frozen=True):
    pass


class RecordChanges(TableRequest[out.Done], frozen=True):
    """A journal that has no log has got a follower, and wants changes for as long as it has one."""


class CountReserved(TableRequest[out.Affected], frozen=True):
    row_ids: Sequence[RowId]


class TableStatus(TableRequest[out.Rows], frozen=True):
    pass


class IndexStatus(TableRequest[out.Rows], frozen=True):
    pass


class ResumeExpiry(CatalogStatement, frozen=True):
    """From a script: the restored tables now have the options that it means them to have."""


class Declare(CatalogStatement, frozen=True):
    """What a playbook now says of these definitions."""

    edits: Edits
    # All other definitions are looked at too: references are read, and what is not running starts.
    is_whole: bool = False
    is_reload: bool = False
    is_dry: bool = False
    # The answer and the log list what changes, and what differs from the playbook.
    is_reported: bool = False
    # Servers and workers that are kept, but not started.
    idle: frozenset[Key] = frozenset()
