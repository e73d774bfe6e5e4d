"""What a statement gives back, before a protocol puts it in its own form."""

from collections.abc import Iterable, Mapping, Sequence
from enum import IntEnum
from typing import TypeAlias

from msgspec import Struct, field

from uniform.actors.journal.changes import Change
from uniform.grammar.errors import UniformError
from uniform.grammar.values import Value, to_json

# The columns of SHOW PLAYBOOK, whose rows are printed as plain lines.
PLAYBOOK_COLUMNS = ("Playbook",)


class Rows(Struct, gc=False):
    """JSON objects. `columns` is empty when the rows themselves say what columns there are."""

    rows: list[bytes]
    columns: tuple[str, ...] = ()


class Scalar(Struct, gc=False):
    label: str
    value: int | str

    def as_rows(self) -> Rows:
        return report([{self.label: self.value}])


class FifoOutcome(Struct, gc=False):
    """What a FIFO table made of a row. For a duplicate, which it dropped, it tells of the first."""

    row_id: str
    number: int
    is_duplicate: bool


class Stored(Struct, gc=False):
    """`table` is where the last of them landed, which procs may have chosen."""

    count: int
    length: int
    table: str = ""
    marks: Sequence[FifoOutcome | None] | None = None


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
    row: bytes
    attempts: int = 0
    last_receipt: bytes = b""


class Reservation(Struct):
    """The rows of a read through procs. If it takes them, `size` are reserved in one table."""

    items: list[Item]
    # The tables that were tried, and whether a row there would be taken or only looked at.
    sources: dict[str, bool]
    reserved_in: str = ""
    size: int = 0
    poll_ms: int | None = None
    # How often a reader that waits must ask again.
    recheck_ms: int | None = None
    # The positions of rows that go back to the table unread.
    unread: list[int] = field(default_factory=list)


class Paired(Struct):
    dest: str
    row: bytes


class Moved(Struct):
    """For each row offered by another table, why it was refused, or None."""

    refusals: list[UniformError | None]


class TableSnapshot(Struct):
    """All that a snapshot needs of a table."""

    entries: list[bytes]
    rest: list[Change]


class ReceiptStatus(IntEnum):
    """What a table knew of a receipt, in rising order."""

    UNKNOWN = 0
    TOO_LATE = 1
    ACCEPTED = 2


# The usual one, which is slow to look up in its class.
ACCEPTED = ReceiptStatus.ACCEPTED


class ReceiptStatuses(Struct):
    statuses: list[ReceiptStatus]


Result: TypeAlias = (
    Rows
    | Scalar
    | Stored
    | Affected
    | Done
    | Appended
    | Reservation
    | Paired
    | Moved
    | ReceiptStatuses
    | TableSnapshot
)
Outcome: TypeAlias = Result | UniformError


def report(records: Iterable[Mapping[str, Value]], columns: Iterable[str] = ()) -> Rows:
    return Rows([to_json(record) for record in records], tuple(columns))
