"""What the journal says about a table.

Each change sets a state and none depends on the one before, so replaying changes over a snapshot
that already has some of them gives the same table.
"""

from typing import TypeAlias

from msgspec import Struct

from uniform.grammar.options.tables import IndexOptions, TableOptions

# The start of an entry, which tells it from every other in its table.
Key: TypeAlias = bytes


class Defined(Struct, tag=0, array_like=True):
    name: str
    options: TableOptions
    # As its CREATE gave them, so that an edit of the playbook can be told from an ALTER.
    declared: TableOptions
    indexes: dict[str, IndexOptions]
    created_at: float
    is_made_by_sqs: bool


class Dropped(Struct, tag=1, array_like=True):
    pass


class Held(Struct, tag=2, array_like=True, gc=False):
    """A row is hidden until `due`. With neither attempts nor a time, it is ready as if new."""

    key: Key
    attempts: int
    receipt: bytes
    due: int


class Cleared(Struct, tag=3, array_like=True):
    kept: list[Key]


class DedupEntry(Struct, tag=4, array_like=True, gc=False):
    """A FIFO table has had this row, and drops its duplicates until then."""

    group: str
    dedup_id: str
    row_id: str
    number: int
    until: int


class Keyed(Struct, tag=5, array_like=True):
    """The key by which a table knows late replies."""

    key: bytes


# Bytes are an entry that was added or, if no longer than a Key, one that has gone.
Change: TypeAlias = bytes | Defined | Dropped | Held | Cleared | DedupEntry | Keyed
# A table's number, or its negative for the table's buffer, and what became of it.
Changes: TypeAlias = tuple[int, list[Change]]
