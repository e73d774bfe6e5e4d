"""What a statement gives back, before a protocol puts it in its own form."""

from collections.abc import Iterable, Mapping, Sequence
from enum import IntEnum
from typing import TypeAlias

from msgspec import Struct, field

from uniform.actors.journal.snapshots import TableSnapshot
from uniform.actors.messages.runs import Counts, Popped
from uniform.actors.rows.row import Row
from uniform.actors.rows.taken import Taken
from uniform.grammar.errors import UniformError
from uniform.grammar.formats.entries import EntryId
from uniform.grammar.values import Value, to_json

# The columns of SHOW PLAYBOOK, whose rows are printed as plain lines.
PLAYBOOK_COLUMNS = ("Playbook",)


class Rows(Struct, gc=False):
    """JSON objects. `columns` is empty when the rows themselves say what columns there are."""

    rows: list[bytes]
    columns: tuple[str, ...] = ()
    # How many rows were left in the table because they have none of the selected columns.
    passed_over: int = 0
    taken: Taken | None = None


class Scalar(Struct, gc=False):
    label: str
    value: int | str

    def as_rows(self) -> Rows:
        return report([{self.label: self.value}])


class DedupOutcome(Struct, gc=False):
    """For a duplicate, which its table dropped, it tells of the first. Only FIFO rows have
    numbers."""

    u_id: str
    number: int
    is_duplicate: bool


class Stored(Struct, gc=False):
    """`table` is where the last of them landed, which procs may have chosen."""

    count: int
    length: int
    table: str = ""
    marks: Sequence[DedupOutcome | None] | None = None
    # In a transaction, the staged pushes it rests on, by table and number. Its own is first.
    staged: list[tuple[str, int]] | None = None


class Affected(Struct, gc=False):
    count: int


class Done(Struct, gc=False):
    pass


# These pass between actors and sessions, and never reach a client.


class Partly(Struct):
    """Procs split a statement's rows, and only its first `count` were stored."""

    count: int
    refusal: UniformError


Written: TypeAlias = Stored | Partly | UniformError


class Appended(Struct):
    outcomes: list[Written]


class Item(Struct, gc=False):
    position: int
    row: Row
    # What the row will have if it is leased.
    receipt: bytes = b""
    attempt: int = 0


class ToMirror(Struct):
    """A table's MIRROR_ON_READ procs, and by position the rows to copy if they are taken."""

    table: str
    procs: list[str]
    rows: dict[int, Row]


class Reservation(Struct):
    """The rows of a read through procs. If it takes them, `size` are reserved in one table."""

    items: list[Item]
    # The tables that were tried, and whether a row there would be taken or only looked at.
    sources: dict[str, bool]
    reserved_in: str = ""
    size: int = 0
    to_mirror: list[ToMirror] = field(default_factory=list)
    poll_ms: int | None = None
    # How often a reader that waits must ask again.
    recheck_ms: int | None = None
    # The positions of rows that go back to the table unread.
    unread: list[int] = field(default_factory=list)
    passed_over: int = 0


class Reserved(Struct):
    rows: list[Row]
    # If they were asked for by receipt, the position of each one's receipt.
    positions: list[int]


class Finished(Struct):
    taken: Taken


class Paired(Struct):
    dest: str
    row: Row


class Moved(Struct):
    """For each row offered by another table, why it was refused, or None."""

    refusals: list[UniformError | None]


class ReceiptStatus(IntEnum):
    """What a table knew of a receipt, in rising order."""

    UNKNOWN = 0
    TOO_LATE = 1
    ACCEPTED = 2


# The usual one, which is slow to look up in its class.
ACCEPTED = ReceiptStatus.ACCEPTED


class ReceiptStatuses(Struct):
    statuses: list[ReceiptStatus]


class Positions(Struct):
    positions: list[int]

    @property
    def size(self) -> int:
        """In memory: each is an object, and has a place in the list."""
        return 40 * len(self.positions)


class PendingEntry(Struct, gc=False):
    entry: EntryId
    consumer: bytes
    idle_ms: int
    attempts: int


class PendingEntries(Struct):
    entries: list[PendingEntry]


class Claimed(Struct):
    ids: list[EntryId]
    # Those that were out of attempts.
    dead_letters: list[EntryId]
    # Where a search is to go on.
    next_id: EntryId


class ConsumerStatus(Struct, gc=False):
    name: bytes
    idle_ms: int
    # How many entries are pending, and the first and last of those.
    pending: int
    first: EntryId
    last: EntryId


class GroupStatus(Struct):
    last_delivered: EntryId
    ready: int
    consumers: list[ConsumerStatus]

    @property
    def pending(self) -> int:
        return sum([each.pending for each in self.consumers])


_ForRedis: TypeAlias = Positions | PendingEntries | Claimed | GroupStatus
_ForClients: TypeAlias = Counts | Popped | Rows | Scalar | Stored | Affected | Done
_ForUniform: TypeAlias = Appended | Reservation | Reserved | Paired | Moved | ReceiptStatuses
Result: TypeAlias = _ForClients | _ForRedis | _ForUniform | Finished | TableSnapshot
Outcome: TypeAlias = Result | UniformError


def result_in(outcome: Outcome) -> Result:
    if isinstance(outcome, UniformError):
        raise outcome
    return outcome


def report(records: Iterable[Mapping[str, Value]], columns: Iterable[str] = ()) -> Rows:
    return Rows([to_json(record) for record in records], tuple(columns))
