"""What a request of the dashboard asks for, and the rows that it means."""

from msgspec import Struct

from uniform.actors.messages import requests as msg
from uniform.actors.messages.results import Reservation, Scalar
from uniform.actors.session.session import Session
from uniform.grammar import expressions as ex
from uniform.grammar import statements as st
from uniform.grammar.errors import Code, UniformError, brief, internal_error
from uniform.grammar.formats.buffers import buffer_of
from uniform.grammar.options.spelling import in_backticks
from uniform.grammar.parsing.parser import parse
from uniform.grammar.row_states import STATE, STATE_NAMES
from uniform.grammar.values import UNREADABLE_JSON, Value, from_json

# The values of u_state that each of the page's filters stands for.
STATES: dict[str, tuple[str, ...]] = {
    "": STATE_NAMES,
    "ready": ("ready",),
    "delayed": ("delayed",),
    "leased": ("leased", "reserved"),
    "exhausted": ("exhausted",),
    "buffered": STATE_NAMES,
}


class Asked(Struct, frozen=True, forbid_unknown_fields=True):
    """A misspelt field is refused, or a DELETE would go ahead without its condition."""

    table: str = ""
    state: str = ""
    where: str = ""
    # One row's u_id, as JSON, and its u_created_at, since producers may repeat a u_id.
    id: str = ""
    created: str = ""
    skip: int = 0
    action: str = ""
    # How many rows the user agreed to. No more are touched, whatever has arrived since.
    count: int | None = None
    # When they were counted, in steady time. Rows that arrived later are left alone.
    counted_at: int | None = None
    to: str = ""
    # JSON as text, since a browser would round its large numbers.
    text: str = ""
    original: str = ""
    body: str | None = None
    worker: str = ""
    history: bool = False

    @property
    def source(self) -> str:
        return buffer_of(self.table) if self.state == "buffered" else self.table

    def states(self) -> tuple[str, ...]:
        if self.state not in STATES:
            raise UniformError(Code.BAD_VALUE, f"there is no state called {brief(self.state)}")
        return STATES[self.state]

    def terms(self) -> list[ex.Condition]:
        """All of its conditions but the state."""
        terms = [_condition_in(self.where, self.table)] if self.where.strip() else []
        if self.id:
            terms.append(ex.Compare("=", ex.Column("u_id"), ex.Constant(json_in(self.id, "id"))))
        if self.created:
            created_at = ex.TimeIn(ex.Column("u_created_at"))
            terms.append(ex.Compare("=", created_at, ex.Constant(self.created)))
        return terms


class ReadElsewhere(UniformError):
    """A DEFLECT_READ leads reads away, so no statement can see this table's own rows."""

    def __init__(self, table: str) -> None:
        super().__init__(Code.OFFLINE, f"a proc sends reads of '{brief(table)}' to another table")


def json_in(text: str, what: str) -> Value:
    try:
        value: Value = from_json(text)
    except UNREADABLE_JSON as failure:
        raise UniformError(Code.BAD_VALUE, f"{what}: {failure}") from None
    return value


def in_states(states: tuple[str, ...], terms: list[ex.Condition]) -> ex.Condition:
    return ex.And((ex.In(ex.Column(STATE), states), *terms))


async def peek(
    session: Session, table: str, where: ex.Condition, limit: int, offset: int = 0
) -> list[bytes]:
    """The table's own rows, as its read procs give them. A PEEK that found none would go on to an
    overflow table, whose rows the page's actions cannot reach."""
    select = st.Select(table, where, limit, offset, peek=True)
    session.check(select)
    route = session.directory.route(table)
    if not route.has_read_procs:
        return (await session.select(select)).rows
    session.depend_on_definitions()
    read = msg.Read(table, select, (session.mailbox.number, table), False, been_empty=(table,))
    found = await session.ask(route.reads, read)
    if not isinstance(found, Reservation):
        raise internal_error()
    if list(found.sources) != [table]:
        raise ReadElsewhere(table)
    return [item.row.document() for item in found.items]


async def count(
    session: Session, table: str, where: ex.Condition, arrived_by: int | None = None
) -> int:
    await peek(session, table, where, 0)
    counted = await session.run(st.Count(table, where, arrived_by=arrived_by))
    if not isinstance(counted, Scalar):
        raise internal_error()
    return int(str(counted.value))


def _condition_in(text: str, table: str) -> ex.Condition:
    """Only the condition is kept of the statement that it is parsed in."""
    try:
        parsed = parse(f"DELETE FROM {in_backticks(table)} WHERE {text}")
    except UniformError as refusal:
        raise UniformError(Code.SYNTAX, refusal.cause) from None
    if not isinstance(parsed, st.Delete) or parsed.where is None or parsed.limit is not None:
        raise UniformError(Code.SYNTAX, "give only a condition, with no LIMIT")
    if parsed.sleep_ms:
        raise UniformError(Code.SYNTAX, "a filter cannot SLEEP")
    return parsed.where
