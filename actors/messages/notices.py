"""The messages that are not answered with a Reply."""

from msgspec import Struct
from thespian.actors import ActorAddress

from uniform.actors.journal.journal import Journal
from uniform.actors.messages.route import Route
from uniform.actors.runtime.clock import Clock
from uniform.grammar.options.procs import ProcSpec


class Cancel(Struct, frozen=True):
    """The sender's client has hung up, so a batch that a long job holds up must take no rows."""


class Withdraw(Struct, frozen=True):
    """Ends a Wait."""

    table: str
    waiter: int


class Room(Struct, frozen=True):
    """From a dead-letter table: it has changed, and may now accept the rows that it refused."""


class ConfigureChain(Struct, frozen=True):
    table: str
    procs: list[ProcSpec]
    routes: dict[str, Route]
    clock: Clock
    journal: Journal
    # The tables that are in a long job. It is shared, and kept up to date by them.
    busy_tables: set[str]
    log: ActorAddress | None = None


class Stop(Struct, frozen=True):
    """To a chain or a worker: exit once the work in hand is done."""

    # A worker's deliveries may take as long as their TimeoutMs.
    is_patient: bool = False
