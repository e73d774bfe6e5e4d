"""The first message to a table actor."""

from collections.abc import Callable

from msgspec import Struct
from thespian.actors import ActorAddress

from uniform.actors.journal.replay import ReplayedTable
from uniform.actors.shared.quota import Quota
from uniform.grammar.options.tables import IndexOptions, TableOptions


class TableStorage(Struct, frozen=True):
    """What ties a table to the process's memory and journal, and what the journal had of it."""

    quota: Quota
    number: int
    indexes: dict[str, IndexOptions]
    # Its own and its buffer's.
    images: list[ReplayedTable | None]
    is_expiry_paused: bool = False


class OpenTable(Struct, frozen=True):
    """A table's first message. `clock` gives seconds since the epoch."""

    name: str
    options: TableOptions
    clock: Callable[[], float]
    log: ActorAddress | None = None
    dead_letters: ActorAddress | None = None
    storage: TableStorage | None = None
