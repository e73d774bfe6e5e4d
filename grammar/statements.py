"""Every statement, as plain picklable data. A statement's base class says who runs it."""

from collections.abc import Callable

from msgspec import Struct

from uniform.grammar.definitions import Key, Kind, Spec
from uniform.grammar.expressions import Column, Condition, Operand
from uniform.grammar.formats.entries import EntryId
from uniform.grammar.formats.receipts import LeaseKind
from uniform.grammar.options.tables import TableOptions, primary_index_of
from uniform.grammar.values import Fields, Value


class Statement(Struct, frozen=True):
    pass


# Run by the table that they name.


class TableStatement(Statement, frozen=True):
    table: str


class Insert(TableStatement, frozen=True):
    """Each value is a JSON object, or any other bytes."""

    values: list[bytes]
    # From an INSERT, which gives the value of a JSON column as text.
    is_sql: bool = False


class InsertIgnore(Insert, frozen=True):
    """Rows that repeat a unique key are skipped."""


class InsertComputed(Insert, frozen=True):
    """The session works out its values. A cell of None is DEFAULT."""

    # None for those that the table declares.
    columns: tuple[str, ...] | None = None
    rows: tuple[tuple[Operand | None, ...], ...] = ()
    ignores: bool = False


class Query(TableStatement, frozen=True):
    """A statement that looks for rows."""

    where: Condition | None = None
    limit: int | None = None
    offset: int = 0
    sleep_ms: int = 0


class EntryRead(Struct, frozen=True):
    """What makes a SELECT a read of a stream: a lease for this consumer, or a peek at these ids."""

    consumer: bytes = b""
    ids: tuple[EntryId, ...] = ()


class Select(Query, frozen=True):
    """A pop, or with `peek` a look. No `columns` means all of them."""

    columns: tuple[tuple[str, Column], ...] = ()
    peek: bool = False
    lease_ms: int = 0
    # None leaves it to a LONG_POLL proc.
    wait_ms: int | None = None
    lease_kind: LeaseKind = LeaseKind.CLIENT
    # As Redis's list commands do, give a value that is no JSON object as it was pushed. A lease, or
    # a read of a stream, then gives each value `labelled` with its receipt or its id.
    as_pushed: bool = False
    # A row that has none of these is passed over, since it would be consumed and shown as NULLs.
    needs_one_of: tuple[Column, ...] = ()
    entries: EntryRead | None = None


class CountingQuery(Query, frozen=True, kw_only=True):
    """It gives only the number of the rows that it finds."""

    # A steady time in milliseconds. Rows that joined their lanes later are not found.
    arrived_by: int | None = None


class Count(CountingQuery, frozen=True):
    label: str = "length"
    # LLEN, which a stream refuses.
    is_of_a_list: bool = False


class Delete(CountingQuery, frozen=True):
    pass


class Update(CountingQuery, frozen=True):
    changes: tuple[tuple[str, Value], ...] = ()
    # The columns that are set to NOW().
    to_now: tuple[str, ...] = ()
    # Those of `changes` that are set to DEFAULT, which is NULL unless the table declares another.
    to_default: tuple[str, ...] = ()


class Redrive(CountingQuery, frozen=True):
    """Without `to`, each row goes to the table in its u_source."""

    to: str | None = None


class Ack(TableStatement, frozen=True):
    receipts: list[bytes]


class Nack(TableStatement, frozen=True):
    receipts: list[bytes]
    # None leaves it to the table's back-off.
    delay_ms: int | None = None
    # The delivery is not to count as an attempt.
    is_untried: bool = False
    error: str = ""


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


class DefinitionStatement(CatalogStatement, frozen=True):
    kind: Kind
    name: str

    @property
    def key(self) -> Key:
        return Key(self.kind, self.name)


class TableKey(Struct, frozen=True):
    """An index in a column list."""

    column: str
    name: str = ""
    is_unique: bool = False
    is_primary: bool = False

    def name_on(self, table: str) -> str:
        """In MySQL an index's name need only be unique within its table."""
        if self.is_primary:
            return primary_index_of(table)
        if not self.name:
            return f"{table}_{self.column}{'_unique' * self.is_unique}"
        return self.name if table in self.name else f"{table}_{self.name}"

    def options_on(self, table: str) -> Fields:
        return {"Table": table, "Key": self.column, "Unique": self.is_unique}


class Create(DefinitionStatement, frozen=True):
    """Also START WORKER, whose metadata the session fills in."""

    spec: Spec
    if_absent: bool = False
    # A table's, which are made along with it.
    keys: tuple[TableKey, ...] = ()


class Alter(DefinitionStatement, frozen=True):
    """Also PAUSE and RESUME WORKER, and SET for the whole service."""

    changes: Fields


class Revise(DefinitionStatement, frozen=True):
    """An ALTER TABLE whose changes depend on the options as they are when its turn comes."""

    changes_for: Callable[[TableOptions], Fields]


class Drop(DefinitionStatement, frozen=True):
    if_present: bool = False
    # Tables that send it their dead letters stop doing so, and do not stand in the way.
    frees_sources: bool = False


class Adopt(CatalogStatement, frozen=True):
    """A CREATE on standard input, which takes over what the journal has of that name."""

    create: Create


class ForSqs(CatalogStatement, frozen=True):
    """Made through SQS, where it counts as data and needs no admin."""

    change: DefinitionStatement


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


class SchemaQuery(Statement, frozen=True):
    """A SELECT from information_schema, as SQLite spells it."""

    text: str


class Set(Statement, frozen=True):
    """Names are in lower case, with a leading @ for a user's own. None stands for DEFAULT."""

    assignments: tuple[tuple[str, Operand | None], ...]


class SetMetadata(Statement, frozen=True):
    metadata: Fields


class WithMetadata(Statement, frozen=True):
    metadata: Fields
    statement: Statement


class Reload(Statement, frozen=True):
    # EXPLAIN RELOAD, which changes nothing.
    is_dry: bool = False


class StepDown(Statement, frozen=True):
    pass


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
    savepoint: str | None = None


class Savepoint(Statement, frozen=True):
    name: str


class ReleaseSavepoint(Statement, frozen=True):
    name: str


class Pause(Statement, frozen=True):
    seconds: float


class Ping(Statement, frozen=True):
    pass


class Version(Statement, frozen=True):
    pass


class Quit(Statement, frozen=True):
    pass


class Nothing(Statement, frozen=True):
    """Only comments."""


def without_metadata(statement: Statement) -> Statement:
    return statement.statement if isinstance(statement, WithMetadata) else statement
