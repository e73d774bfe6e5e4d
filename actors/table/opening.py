"""The first message to a table actor."""

from msgspec import Struct
from thespian.actors import ActorAddress

from uniform.actors.journal.journal import Journal
from uniform.actors.journal.replay import ReplayedTable
from uniform.actors.runtime.clock import Clock
from uniform.actors.shared.activity import Activity
from uniform.actors.shared.quota import Quota
from uniform.actors.shared.sizes import TableSizes
from uniform.actors.shared.stream import Stream
from uniform.grammar.options.tables import IndexOptions, TableOptions


class TableStorage(Struct, frozen=True):
    """What a table shares with all the others in its process."""

    journal: Journal
    quota: Quota
    sizes: TableSizes
    activity: Activity

    @classmethod
    def of_its_own(cls, clock: Clock) -> "TableStorage":
        sizes = TableSizes()
        return cls(Journal(clock), Quota(sizes), sizes, Activity())


class OpenTable(Struct):
    name: str
    options: TableOptions
    clock: Clock
    # None for a table in a process of its own.
    storage: TableStorage | None = None
    # The journal's name for it.
    number: int = 1
    indexes: dict[str, IndexOptions] | None = None
    log: ActorAddress | None = None
    dead_letters: ActorAddress | None = None
    is_expiry_paused: bool = False
    # What the journal had of it and of its buffer.
    replayed: ReplayedTable | None = None
    replayed_buffer: ReplayedTable | None = None
    # The one that it is, or is a group of.
    stream: Stream | None = None
