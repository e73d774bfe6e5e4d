"""Rows on their way to a remote table."""

from contextlib import suppress
from functools import partial

from uniform.actors.rows.documents import without_delay
from uniform.actors.worker.pipeline import DeliveryError, LeasedRow, PermanentError, Sink
from uniform.grammar.errors import UniformError, brief
from uniform.grammar.formats.times import format_timestamp, parse_timestamp
from uniform.grammar.options.spelling import in_backticks
from uniform.grammar.values import Fields, Value, to_text, wrapped_bytes
from uniform.protocols.sinks.mysql.connections import ConnectionPool, RemoteConnection

_MOST_ROWS = 1000


class RemoteSink(Sink):
    most_rows = _MOST_ROWS

    def __init__(self, pool: ConnectionPool, table: str, needs: str = "") -> None:
        """`needs` is a u_ column without which the rows would be of no use over there."""
        self._pool, self._table, self._needs = pool, in_backticks(table), needs

    async def deliver(self, rows: list[LeasedRow]) -> dict[int, DeliveryError]:
        return await self._pool.run(partial(self._push, rows))

    def close(self) -> None:
        self._pool.close()

    def _push(
        self, rows: list[LeasedRow], connection: RemoteConnection
    ) -> dict[int, DeliveryError]:
        if connection.is_uniform:
            pushes = [
                f"RPUSH {self._table} {connection.literal(without_delay(r.data))}" for r in rows
            ]
            return _run_each(connection, dict(enumerate(pushes)))
        described = connection.execute(f"SHOW COLUMNS FROM {self._table}")
        columns = {name.lower(): (name, str(kind)) for name, kind, *_ in described}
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
        columns: dict[str, tuple[str, str]],
        largest: int,
    ) -> str:
        """Only the table's own spelling of a name goes into the statement."""
        names, values = [], []
        for column, value in row.items():
            if column.lower() in columns:
                name, kind = columns[column.lower()]
                names.append(in_backticks(name))
                values.append(connection.literal(_for_column(value, kind)))
            # The body is no bookkeeping: to leave it out would be to lose it.
            elif not column.startswith("u_") or (column == "u_body" and value):
                raise PermanentError(f"remote table {self._table} has no column {brief(column)}")
        insert = f"INSERT INTO {self._table} ({', '.join(names)}) VALUES ({', '.join(values)})"
        # The server would drop the connection, and the other rows with it.
        if len(insert.encode()) >= largest - 1:
            raise PermanentError("the row is larger than the far end's max_allowed_packet")
        return insert


def _for_column(value: Value, kind: str) -> object:
    if isinstance(value, (dict, list)):
        return wrapped_bytes(value) or to_text(value)
    if isinstance(value, str) and kind.startswith(("datetime", "timestamp")) and "T" in value:
        with suppress(UniformError):
            return format_timestamp(parse_timestamp(value, "")).replace("T", " ").rstrip("Z")
    return value


def _run_each(connection: RemoteConnection, statements: dict[int, str]) -> dict[int, DeliveryError]:
    outcomes = zip(statements, connection.execute_each(list(statements.values())))
    return {at: outcome for at, outcome in outcomes if isinstance(outcome, DeliveryError)}
