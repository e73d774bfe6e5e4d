"""Rows on their way to a remote table."""

from functools import partial

from twisted.internet.defer import Deferred

from uniform.actors.rows.documents import without_delay
from uniform.actors.worker.pipeline import DeliveryError, LeasedRow, PermanentError, Sink
from uniform.actors.worker.session_pool import SessionPool
from uniform.grammar.errors import brief
from uniform.grammar.options.spelling import in_backticks
from uniform.grammar.values import Fields
from uniform.protocols.sinks.mysql.cells import to_cell
from uniform.protocols.sinks.mysql.connections import ConnectionPool, RemoteConnection
from uniform.protocols.sinks.mysql.schema import RemoteColumn, columns_of

_MOST_ROWS = 1000
# Uniform's own columns, which are left out if the remote table lacks them.
_BOOKKEEPING = {
    *("u_id", "u_created_at", "u_priority", "u_run_at", "u_delay_ms", "u_content_id"),
    *("u_receipt", "u_attempt", "u_receives", "u_reply_id", "u_error", "u_source", "u_tick_at"),
}


class RemoteSink(Sink):
    most_rows = _MOST_ROWS

    def __init__(
        self, pool: ConnectionPool, sessions: SessionPool, table: str, needs: str = ""
    ) -> None:
        """`needs` is one of Uniform's own columns that the remote table must have."""
        self._pool, self._table, self._needs = pool, in_backticks(table), needs
        self._name, self._lone_rows = table, sessions.merger(self._push_now)

    async def deliver(self, rows: list[LeasedRow]) -> dict[int, DeliveryError]:
        # A retry goes alone, in case it was another row that broke the connection.
        if len(rows) == 1 and not rows[0].tries:
            return await self._lone_rows.ask_for_each(rows)
        return await self._pool.run(partial(self._push, rows))

    def close(self) -> None:
        self._pool.close()

    def _push_now(self, rows: list[LeasedRow]) -> Deferred[dict[int, DeliveryError]]:
        return Deferred.fromCoroutine(self._pool.run(partial(self._push, rows)))

    def _push(
        self, rows: list[LeasedRow], connection: RemoteConnection
    ) -> dict[int, DeliveryError]:
        if connection.is_uniform:
            values = [_spelt(without_delay(row.data), connection) for row in rows]
            pushes = [f"RPUSH {self._table} {value}" for value in values]
            return _run_each(connection, dict(enumerate(pushes)))
        columns = {column.name.lower(): column for column in columns_of(connection, self._name)}
        if self._needs and self._needs not in columns:
            raise PermanentError(f"remote table {self._table} needs a column {self._needs}")
        [(largest,)] = connection.execute("SELECT @@max_allowed_packet")
        inserts, failures = {}, {}
        for at, row in enumerate(rows):
            try:
                inserts[at] = self._insert(connection, row.fields(), columns, largest)
            except DeliveryError as failure:
                failures[at] = failure
        connection.execute("BEGIN")
        failures |= _run_each(connection, inserts)
        connection.execute("COMMIT")
        return failures

    def _insert(
        self,
        connection: RemoteConnection,
        row: Fields,
        columns: dict[str, RemoteColumn],
        largest: int,
    ) -> str:
        """Only the table's own spelling of a name goes into the statement."""
        names, values = [], []
        for name, value in row.items():
            if column := columns.get(name.lower()):
                names.append(column.quoted)
                values.append(connection.literal(to_cell(value, column)))
            elif name not in _BOOKKEEPING and (name != "u_body" or value):
                raise PermanentError(f"remote table {self._table} has no column {brief(name)}")
        insert = f"INSERT INTO {self._table} ({', '.join(names)}) VALUES ({', '.join(values)})"
        # The server would drop the connection, and the other rows with it.
        if len(insert.encode()) >= largest - 1:
            raise PermanentError("the row is larger than the far end's max_allowed_packet")
        return insert


def _spelt(row: bytes, connection: RemoteConnection) -> str:
    """Where it needs no escapes, text is half the size of hexadecimal and quicker to parse."""
    is_plain = row.isascii() and row.find(b"'") < 0 and row.find(b"\\") < 0
    return f"'{row.decode()}'" if is_plain else connection.literal(row)


def _run_each(connection: RemoteConnection, statements: dict[int, str]) -> dict[int, DeliveryError]:
    outcomes = zip(statements, connection.execute_each(list(statements.values())))
    return {at: outcome for at, outcome in outcomes if isinstance(outcome, DeliveryError)}
