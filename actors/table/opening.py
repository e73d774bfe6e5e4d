"""The first message to a table actor."""

from collections.abc import Callable

from msgspec import Struct
from thespian.actors import ActorAddress

from uniform.actors.journal.images import Image
from uniform.actors.shared.allowance import Allowance
from uniform.grammar.options.tables import IndexOptions, TableOptions


class Keeping(Struct, frozen=True):
    """What ties a table to the process's memory and journal, and what the journal had of it."""

    allowance: Allowance
    number: int
    indexes: dict[str, IndexOptions]
    # Its own and its buffer's.
    images: list[Image | None]
    is_spared: bool = False


class OpenTable(Struct, frozen=True):
    """A table's first message. `clock` gives seconds since the epoch."""

    name: str
    options: TableOptions
    clock: Callable[[], float]
    log: ActorAddress | None = None
    dead_letters: ActorAddress | None = None
    keeping: Keeping | None = None
