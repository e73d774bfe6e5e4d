"""What the journal says about a table.

A change that the table has had already does no harm. So replaying changes over a snapshot that has
some of them gives the same table.
"""

from typing import TypeAlias

from msgspec import Raw, Struct

from uniform.actors.rows.ids import RowId
from uniform.grammar.definitions import Kind
from uniform.grammar.formats.receipts import LeaseKind
from uniform.grammar.options.tables import IndexOptions, TableOptions


class Defined(Struct, tag=0, array_like=True):
    name: str
    options: TableOptions
    # As its last CREATE gave them, to tell an edit from an ALTER where no playbook is on record.
    declared: TableOptions
    indexes: dict[str, IndexOptions]
    created_at: float
    is_made_by_sqs: bool
    is_on_demand: bool = False
    # AUTO_INCREMENT may have given any number up to this.
    reserved_ids: int = 0


class Dropped(Struct, tag=1, array_like=True):
    pass


class Held(Struct, tag=2, array_like=True, gc=False):
    """A row is hidden until `due`, and has been delivered so many times."""

    row_id: RowId
    attempts: int
    kind: LeaseKind
    receipt: bytes
    due: int
    error: bytes = b""
    is_backing_off: bool = False


class Cleared(Struct, tag=3, array_like=True):
    """The rows up to this ticket are gone, but for `kept`, and so is the deduplication window."""

    last_ticket: int
    kept: list[RowId]


class Deduplicated(Struct, tag=4, array_like=True, gc=False):
    """Entries of a table's deduplication window, as `rows/dedup_entries.py` packs them."""

    entries: bytes


class ReplyKey(Struct, tag=5, array_like=True):
    """The key by which a table knows late replies."""

    key: bytes


class Packed(Struct, gc=False):
    """Payloads end to end. Each is as long as the step from one of `ends` to the next."""

    data: bytes
    ends: list[int]


class Added(Struct, tag=6, array_like=True, gc=False):
    """An extent joins the end of its lane."""

    first_id: RowId
    first_seq: int
    created_at: int
    form: int
    uuids: bytes
    payloads: list[bytes] | Packed


class Removed(Struct, tag=7, array_like=True, gc=False):
    first_id: RowId
    count: int


class MovedIn(Struct, tag=8, array_like=True, gc=False):
    """These rows of another table have gone, since this one now has them."""

    table: int
    row_ids: list[RowId]


class Returned(Struct, tag=9, array_like=True, gc=False):
    """Rows are in their places again, without holds: after an UPDATE, or an undelivered pop."""

    extents: list[Added]


class Specified(Struct, tag=10, array_like=True):
    """Of table 0: a definition as it now is, or as the playbook had it when it was last applied."""

    is_of_playbook: bool
    kind: Kind
    name: str
    # A Spec as JSON, which keeps numbers exact. Empty if there is none any more.
    spec: bytes


class PlaybookApplied(Struct, tag=11, array_like=True):
    """Of table 0, in a cluster: the digests of the playbooks that it has had, the latest last."""

    digests: list[str]


class Ticked(Struct, tag=12, array_like=True):
    """Of table 0: the time, in seconds, up to which a CRON worker has dealt with its schedule."""

    worker: str
    schedule: str
    time: int


class Cursor(Struct, tag=13, array_like=True, gc=False):
    """The last entry that a group has delivered. For a stream, the last that it has been given, how
    many in all, and the greatest that XDEL has removed."""

    last_id: bytes
    added: int = 0
    last_deleted: bytes = b""


class Membership(Struct, tag=14, array_like=True, gc=False):
    consumer: bytes
    is_in_the_group: bool


# A bare id says that the row has gone.
_OfRows: TypeAlias = int | Added | Held | Removed | MovedIn | Returned | Cleared
_OfTables: TypeAlias = Defined | Dropped | Deduplicated | ReplyKey | Cursor | Membership
Change: TypeAlias = _OfRows | _OfTables | Specified | PlaybookApplied | Ticked
# Changes may have been encoded already, by a long job between its slices.
Changes: TypeAlias = list[Change] | Raw


class Record(Struct, array_like=True, gc=False):
    """Changes that are committed together or not at all."""

    number: int
    # Which leader of a cluster wrote it, or else 0.
    epoch: int
    # The steady time, and how far the wall clock was ahead of it, in milliseconds.
    time: int
    skew: int
    # How many records, up to and including this one, were not known to be on the disk.
    unsynced: int
    # By table number. A buffer has the negative of its table's, and 0 has the definitions.
    changes: list[tuple[int, Changes]]


class ReadRecord(Record, array_like=True, gc=False):
    changes: list[tuple[int, list[Change]]]  # type: ignore[assignment]
