"""Every statement, as plain picklable data. A statement's base class says who runs it."""

from collections.abc import Callable
from typing import TypeAlias

from msgspec import Struct

from uniform.grammar.expressions import Column, Condition, Operand
from uniform.grammar.formats.receipts import LeaseKind
from uniform.grammar.options.base import SecretReader
from uniform.grammar.options.procs import ProcOptions
from uniform.grammar.options.servers import ServerOptions
from uniform.grammar.options.tables import IndexOptions, TableOptions
from uniform.grammar.options.users import UserOptions
from uniform.grammar.options.workers import WorkerOptions
from uniform.grammar.values import Fields


class Statement(Struct, frozen=True):
    pass


# Run by the table that they name.


class TableStatement(Statement, frozen=True):
    table: str


class Insert(TableStatement, frozen=True):
    """Each value is a JSON object, or any other bytes."""

    values: list[bytes]


class Query(TableStatement, frozen=True):
    """A statement that looks for rows."""

    where: Condition | None = None
    limit: int | None = None
    offset: int = 0
    sleep_ms: int = 0


class Select(Query, frozen=True):
    """A pop, or with `peek` a look. No `columns` means all of them."""

    columns: tuple[tuple[str, Column], ...] = ()
    peek: bool = False
    lease_ms: int = 0
    # None leaves it to a LONG_POLL proc.
    wait_ms: int | None = None
    lease_kind: LeaseKind = LeaseKind.CLIENT
    # As Redis's list commands do, give a value that is no JSON object as it was pushed.
    as_pushed: bool = False
    # A row that has none of these is passed over, since it would be consumed and shown as NULLs.
    needs_one_of: tuple[Column, ...] = ()


class Count(Query, frozen=True):
    label: str = "length"


class Delete(Query, frozen=True):
    pass


class Redrive(Query, frozen=True):
    """Without `to`, each row goes to the table in its u_source."""

    to: str | None = None


class Ack(TableStatement, frozen=True):
    receipts: list[bytes]


class Nack(TableStatement, frozen=True):
    receipts: list[bytes]
    delay_ms: int = 0
    # The delivery is not to count as an attempt.
    is_untried: bool = False


class Extend(TableStatement, frozen=True):
    receipts: list[bytes]
    ms: int


class Range(TableStatement, frozen=True):
    """LRANGE: a peek at positions `first` to `last`. Negative ones count from the end."""

    first: int
    last: int


class Truncate(TableStatement, frozen=True):
    pass


class Explain(TableStatement, frozen=True):
    query: Query | Insert


class Describe(TableStatement, frozen=True):
    pass


class ShowCreateTable(TableStatement, frozen=True):
    pass


class ShowLanes(TableStatement, frozen=True):
    pass


class ShowPartitions(TableStatement, frozen=True):
    pass


# Run by the catalog.


class CatalogStatement(Statement, frozen=True):
    pass


class Create(CatalogStatement, frozen=True):
    name: str
    if_absent: bool


class CreateTable(Create, frozen=True):
    options: TableOptions


class CreateIndex(Create, frozen=True):
    options: IndexOptions


class CreateServer(Create, frozen=True):
    protocol: str
    options: ServerOptions


class CreateProc(Create, frozen=True):
    kind: str
    options: ProcOptions


class StartWorker(Create, frozen=True):
    kind: str
    options: WorkerOptions
    # Filled in by the session that runs it.
    metadata: Fields | None = None


class Adopt(CatalogStatement, frozen=True):
    """A playbook's CREATE, which takes over whatever of that name the journal brought back."""

    create: Create


class CreateUser(Create, frozen=True):
    options: UserOptions


class AlterUser(CatalogStatement, frozen=True):
    name: str
    changes: Fields


class PauseWorker(CatalogStatement, frozen=True):
    name: str
    is_paused: bool


class AlterProc(CatalogStatement, frozen=True):
    name: str
    changes: Fields


class AlterTable(CatalogStatement, frozen=True):
    name: str
    changes: Fields


class ReviseTable(CatalogStatement, frozen=True):
    """An ALTER whose changes depend on the options as they are when its turn comes."""

    name: str
    changes_for: Callable[[TableOptions], Fields]


class AlterServer(CatalogStatement, frozen=True):
    name: str
    changes: Fields


class Drop(CatalogStatement, frozen=True):
    name: str
    if_present: bool = False


class DropTable(Drop, frozen=True):
    # Tables that send it their dead letters stop doing so, and do not stand in the way.
    frees_sources: bool = False


class DropIndex(Drop, frozen=True):
    pass


class DropProc(Drop, frozen=True):
    pass


class DropWorker(Drop, frozen=True):
    pass


class DropUser(Drop, frozen=True):
    pass


class DropServer(Drop, frozen=True):
    pass


QueueChange: TypeAlias = CreateTable | AlterTable | ReviseTable | DropTable


class ForSqs(CatalogStatement, frozen=True):
    """Made through SQS, where it counts as data and needs no admin."""

    change: QueueChange


class Kill(CatalogStatement, frozen=True):
    """`connection` is an id or a peer's address."""

    connection: int | str
    query_only: bool = False


class Shutdown(CatalogStatement, frozen=True):
    # Redis's SHUTDOWN SAVE, which does not stop a server that would lose its rows.
    must_save: bool = False


# Run by the session.


class Show(Statement, frozen=True):
    """The session answers for its own topics and asks the catalog about the rest."""

    topic: str
    pattern: str | None = None
    table: str | None = None


class Evaluate(Statement, frozen=True):
    """A SELECT without a table."""

    items: tuple[tuple[str, Operand], ...]
    empty: bool = False


class Set(Statement, frozen=True):
    """Names are in lower case, with a leading @ for a user's own. None stands for DEFAULT."""

    assignments: tuple[tuple[str, Operand | None], ...]


class SetMetadata(Statement, frozen=True):
    metadata: Fields


class WithMetadata(Statement, frozen=True):
    metadata: Fields
    statement: Statement


class WithSecrets(Statement, frozen=True):
    """A definition that refers to secrets. They are read only if it is run, and allowed."""

    build: Callable[[SecretReader], Statement]


class InspectActor(Statement, frozen=True):
    """`actor` is a name or an id."""

    actor: str | int


class TraceActor(Statement, frozen=True):
    actor: str | int
    seconds: float


class Use(Statement, frozen=True):
    database: str


class Begin(Statement, frozen=True):
    pass


class Commit(Statement, frozen=True):
    pass


class Rollback(Statement, frozen=True):
    to_savepoint: bool = False


class Pause(Statement, frozen=True):
    seconds: float


class Ping(Statement, frozen=True):
    pass


class Version(Statement, frozen=True):
    pass


class Quit(Statement, frozen=True):
    pass


class Nothing(Statement, frozen=True):
    """Only comments, or a savepoint, which has nothing to save."""


def without_metadata(statement: Statement) -> Statement:
    return statement.statement if isinstance(statement, WithMetadata) else statement
