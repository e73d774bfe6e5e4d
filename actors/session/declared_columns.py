"""Holds what clients send to the columns that a table declares. It comes before any proc, so a
declaration describes a column as clients give it."""

from contextlib import suppress
from datetime import UTC, tzinfo

from msgspec.structs import replace

from uniform.actors.messages.requests import Import
from uniform.actors.rows.checks import parse_object
from uniform.actors.rows.exported import document_in, read_line
from uniform.actors.runtime.ids import spell_uuids
from uniform.actors.session.state import SessionState
from uniform.actors.shared.queue import Queue
from uniform.grammar import expressions as ex
from uniform.grammar import statements as st
from uniform.grammar.errors import Code, UniformError
from uniform.grammar.formats.buffers import table_in
from uniform.grammar.formats.column_types import MOMENTS
from uniform.grammar.formats.declarations import NOW, STAMPS, UUID, Declaration
from uniform.grammar.formats.times import format_timestamp
from uniform.grammar.limits import LIMITS, MAX_VALUES
from uniform.grammar.values import Fields, Value, to_json

# The journal is told of this many at once, so a restart skips up to this many.
_IDS_RESERVED = 1000


def conformed(session: SessionState, insert: st.Insert) -> st.Insert:
    """With every declared column in each row. Raises UniformError if any row does not fit."""
    queue = session.directory.declaring.get(insert.table)
    if queue is None:
        return insert
    if len(insert.values) * len(queue.columns) > MAX_VALUES:
        raise UniformError(Code.TOO_LARGE, f"these rows come to over {MAX_VALUES} values")
    rows, values, size = _Rows(session, queue, insert.is_sql), [], 0
    for value in insert.values:
        values.append(row := to_json(rows.conformed(_fields_in(value, insert.table))))
        if (size := size + len(row)) > LIMITS.request_bytes:
            cause = f"with their defaults, these rows come to over {LIMITS.request_bytes} bytes"
            raise UniformError(Code.TOO_LARGE, cause)
    rows.reserve_ids()
    return replace(insert, values=values)


def _fields_in(value: bytes, table: str) -> Fields:
    fields = parse_object(value)
    if not isinstance(fields, dict):
        cause = f"table '{table}' declares its columns, so a row must be a JSON object"
        raise UniformError(Code.BAD_VALUE, cause)
    return fields


class _Rows:
    """Those of one statement."""

    def __init__(self, session: SessionState, queue: Queue, is_sql: bool) -> None:
        self._session, self._queue, self._is_sql = session, queue, is_sql
        self._zone, self._now = session.zone or UTC, session.context.clock.wall_ms()
        self._last_id, self._first_made, self._last_given = queue.last_id, 0, 0
        self._keeps_zero = "NO_AUTO_VALUE_ON_ZERO" in str(session.variables.get("sql_mode"))

    def conformed(self, given: Fields) -> Fields:
        row: Fields = {}
        for name, column in self._queue.columns.items():
            if column.first_id:
                value = self.id_for(column, given.pop(name, None))
            elif name in given:
                value = column.stored(given.pop(name), self._zone, self._is_sql)
            else:
                value = column.stored(self.default_of(column), self._zone)
            if value is not None or name not in STAMPS:
                row[name] = value
        return row | given

    def default_of(self, column: Declaration) -> Value:
        if column.function == NOW:
            return format_timestamp(self._now)
        if column.function == UUID:
            return spell_uuids(self._session.context.uuids.take(1)).decode()
        return column.default

    def id_for(self, column: Declaration, given: Value) -> Value:
        number = 0 if given is None else column.stored(given)
        assert isinstance(number, int)
        if number or (given is not None and self._keeps_zero):
            self._last_id, self._last_given = max(self._last_id, number), number
            return number
        self._last_id = max(self._last_id + 1, column.first_id)
        if self._last_id > column.type.bounds[1]:
            cause = f"column {column.name}, a {column.type.spelling}, has run out of numbers"
            raise UniformError(Code.BAD_VALUE, cause, column.name)
        self._first_made = self._first_made or self._last_id
        return self._last_id

    def reserve_ids(self) -> None:
        """No reply shows one before the journal has it, so none is given twice."""
        session, queue = self._session, self._queue
        if self._last_id > queue.definition.reserved_ids:
            journal = session.context.journal
            journal.claim(queue.weight, 1, False)
            # A column of few numbers would lose them all to a restart or two.
            most = max(each.type.bounds[1] for each in queue.columns.values() if each.first_id)
            reserved = min(self._last_id + min(_IDS_RESERVED, most // 10_000), most)
            queue.definition = replace(queue.definition, reserved_ids=reserved)
            session.directory.record = journal.append(queue.number, [queue.definition])
        session.depend_on_definitions()
        queue.last_id = self._last_id
        session.insert_id = self._first_made or max(self._last_given, 0)
        session.last_insert_id = self._first_made or session.last_insert_id


def conformed_update(session: SessionState, update: st.Update) -> st.Update:
    queue = session.directory.declaring.get(update.table)
    if queue is None:
        return update
    rows, columns = _Rows(session, queue, True), queue.columns
    now = format_timestamp(session.context.clock.wall_ms())
    timed = tuple(name for name in update.to_now if name in columns and name[:2] != "u_")
    changes = []
    for name, value in (*update.changes, *((name, now) for name in timed)):
        if name in columns:
            value = rows.default_of(columns[name]) if name in update.to_default else value
            value = columns[name].stored(value, session.zone or UTC)
            if columns[name].first_id and value:
                rows.id_for(columns[name], value)
        changes.append((name, value))
    rows.reserve_ids()
    session.insert_id = 0
    to_now = tuple(name for name in update.to_now if name not in timed)
    return replace(update, changes=tuple(changes), to_now=to_now)


async def number_past(session: SessionState, request: Import) -> None:
    """Moves AUTO_INCREMENT's counter past the rows, before they are stored."""
    table, declaring = table_in(request.table), session.directory.declaring
    queue = declaring.get(table)
    if queue is None or not (counted := [c for c in queue.columns.values() if c.first_id]):
        return
    [column], highest = counted, 0
    for line in request.lines:
        # The table refuses a line that is bad, and the counter gives no value that does not fit.
        with suppress(UniformError):
            fields = _fields_in(document_in(read_line(line)), table)
            number = column.stored(fields.get(column.name))
            highest = max(highest, number) if isinstance(number, int) else highest
        await session.mailbox.step()
    if highest and declaring.get(table) is queue and column in queue.columns.values():
        rows = _Rows(session, queue, False)
        rows.id_for(column, highest)
        rows.reserve_ids()


def as_stored(test: ex.Condition, columns: dict[str, Declaration], zone: tzinfo) -> ex.Condition:
    """The condition, with each time that it compares spelt as its column spells times."""

    def spelt(left: ex.Operand, value: Value) -> Value:
        if isinstance(left, ex.Column) and left.path is None and left.name in columns:
            return columns[left.name].type.compared(value, zone)
        return value

    def are_spelt_apart(*sides: ex.Column) -> bool:
        kinds = {columns[s.name].type.family for s in sides if s.path is None and s.name in columns}
        return len(kinds.intersection(MOMENTS)) > 1

    match test:
        case ex.And(terms) | ex.Or(terms):
            return type(test)(tuple(as_stored(term, columns, zone) for term in terms))
        case ex.Not(term):
            return ex.Not(as_stored(term, columns, zone))
        case ex.Compare(symbol, left, ex.Constant(value)):
            return ex.Compare(symbol, left, ex.Constant(spelt(left, value)))
        case ex.Compare(symbol, ex.Column() as a, ex.Column() as b) if are_spelt_apart(a, b):
            return ex.Compare(symbol, ex.TimeIn(a), ex.TimeIn(b))
        case ex.Between(left, ex.Constant(low), ex.Constant(high)):
            return ex.Between(left, ex.Constant(spelt(left, low)), ex.Constant(spelt(left, high)))
        case ex.Between(ex.Column() as left, start, end):
            ends = ex.Compare(">=", left, start), ex.Compare("<=", left, end)
            return as_stored(ex.And(ends), columns, zone)
        case ex.Between(ex.Constant() as left, ex.Column() as start, ex.Column() as end):
            ends = ex.Compare("<=", start, left), ex.Compare(">=", end, left)
            return as_stored(ex.And(ends), columns, zone)
        case ex.In(left, values):
            return ex.In(left, tuple(spelt(left, value) for value in values))
    return test
