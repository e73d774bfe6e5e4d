"""Rows that come from a remote table. They stay there, leased or locked, until settled."""

from collections.abc import Callable
from functools import partial
from itertools import count
from math import inf
from typing import Any

from msgspec import Struct
from twisted.internet.defer import CancelledError, Deferred
from twisted.internet.interfaces import IReactorTime
from twisted.internet.task import deferLater

from uniform.actors.worker.context import WorkerContext
from uniform.actors.worker.local import rows_from_leases
from uniform.actors.worker.pipeline import DeliveryError, Fetch, LeasedRow, PermanentError, Source
from uniform.grammar.options.spelling import in_backticks
from uniform.grammar.values import to_json
from uniform.protocols.sinks.mysql.cells import from_cell, selected_as
from uniform.protocols.sinks.mysql.connections import ConnectionPool, RemoteConnection
from uniform.protocols.sinks.mysql.schema import RemoteColumn, columns_of, key_order

# MySQL cannot be asked to wait for a row, so it is polled.
_FIRST_POLL_SECONDS, _SLOWEST_POLL_SECONDS = 0.005, 0.25
# How long a cancelled take has to return the rows that it leased.
_SECONDS_TO_RETURN = 1
_MOST_FAILED_ROWS = 10_000


class Selection(Struct, frozen=True):
    table: str
    condition: str = ""
    offset: int = 0

    def clauses(
        self, connection: RemoteConnection, fetch: Fetch, order: str = "", *others: str
    ) -> str:
        terms = [f"({self.condition}\n)"] if self.condition else []
        if fetch.reply_to is not None:
            terms.append(f"u_reply_id = {connection.literal(fetch.reply_to)}")
        where = f" WHERE {' AND '.join([*terms, *others])}" if terms or others else ""
        window = f"{self.offset + fetch.skip}, {fetch.most}"
        return f"FROM {in_backticks(self.table)}{where}{order} LIMIT {window}"


class RemoteSource(Source):
    """Leases or locks rows, according to the kind of server that it finds on first connecting."""

    def __init__(
        self, pool: ConnectionPool, selection: Selection, lease_ms: int, worker: WorkerContext[Any]
    ) -> None:
        self._pool = pool
        self._leases = _Leases(pool, selection, lease_ms, worker)
        self._locks = _Locks(pool, selection, worker.clock)
        self._chosen: Source | None = None

    async def take(self, fetch: Fetch) -> list[LeasedRow]:
        if self._chosen is None:
            is_uniform = await self._pool.run(lambda connection: connection.is_uniform)
            self._chosen = self._leases if is_uniform else self._locks
        return await self._chosen.take(fetch)

    async def extend(self, rows: list[LeasedRow]) -> None:
        assert self._chosen
        await self._chosen.extend(rows)

    async def ack(self, rows: list[LeasedRow]) -> bool:
        assert self._chosen
        return await self._chosen.ack(rows)

    async def nack(self, rows: list[LeasedRow], delay_ms: int, error: str = "") -> None:
        assert self._chosen
        await self._chosen.nack(rows, delay_ms, error)

    def close(self) -> None:
        self._locks.close()
        self._pool.close()


class _Leases(Source):
    """From another Uniform. A receipt is good on any connection."""

    def __init__(
        self, pool: ConnectionPool, selection: Selection, lease_ms: int, worker: WorkerContext[Any]
    ) -> None:
        self._pool, self._selection, self._lease_ms = pool, selection, lease_ms
        self._clock, self._table = worker.clock, in_backticks(selection.table)
        self._acks = worker.sessions.merger(self._ack_now)

    async def take(self, fetch: Fetch) -> list[LeasedRow]:
        def lease(connection: RemoteConnection) -> list[bytes]:
            timing = f"LEASE {self._lease_ms} WAIT {int(fetch.seconds * 1000)}"
            found = connection.execute(
                f"SELECT * {self._selection.clauses(connection, fetch)} {timing}"
            )
            return [row for (row,) in found]

        async def return_untried(leased: list[bytes]) -> None:
            if leased:
                await self.nack(rows_from_leases(leased), 0)

        def pass_on_unless_cancelled(outcome: Any) -> Any:
            return outcome if in_time.called else in_time.callback(outcome)

        connection = self._pool.borrow()
        in_time: Deferred[list[bytes]] = Deferred()
        leasing = Deferred.fromCoroutine(connection.run(lease)).addBoth(pass_on_unless_cancelled)
        try:
            rows = rows_from_leases(await in_time)
        except CancelledError:
            # Rows may be on their way, and would each lose an attempt if their leases lapsed.
            connection.stop_sending()
            leasing.addCallback(lambda leased: Deferred.fromCoroutine(return_untried(leased)))
            await leasing.addTimeout(_SECONDS_TO_RETURN, self._clock).addErrback(lambda _: None)
            connection.close()
            raise
        self._pool.give_back(connection)
        return rows

    async def extend(self, rows: list[LeasedRow]) -> None:
        await self._settle("EXTEND", rows, f"{self._lease_ms}")

    async def ack(self, rows: list[LeasedRow]) -> bool:
        return await self._acks.ask(rows) > 0

    async def nack(self, rows: list[LeasedRow], delay_ms: int, error: str = "") -> None:
        await self._settle("NACK", rows, f"DELAY {delay_ms}" if delay_ms else "UNTRIED", error)

    def _ack_now(self, rows: list[LeasedRow]) -> Deferred[int]:
        return Deferred.fromCoroutine(self._settle("ACK", rows))

    async def _settle(
        self, verb: str, rows: list[LeasedRow], ending: str = "", error: str = ""
    ) -> int:
        def settle(connection: RemoteConnection) -> int:
            receipts = [connection.literal(row.receipt.decode()) for row in rows]
            lists = (", ".join(receipts[at : at + 5000]) for at in range(0, len(rows), 5000))
            cause = f" ERROR {connection.literal(error)}" if error else ""
            return sum(
                connection.execute(f"{verb} {self._table} {each} {ending}{cause}").rowcount
                for each in lists
            )

        return await self._pool.run(settle)


class _Transaction(Struct):
    connection: RemoteConnection
    unsettled: int


class _LockedRow(Struct):
    transaction: _Transaction
    # The SQL expression that tells rows apart, and its value for this row as a literal.
    identity: str
    key: str


class _Locks(Source):
    """From MySQL or MariaDB: rows are locked in a transaction, which ends with the last of them."""

    def __init__(self, pool: ConnectionPool, selection: Selection, clock: IReactorTime) -> None:
        self._pool, self._selection, self._clock = pool, selection, clock
        self._table = in_backticks(selection.table)
        self._receipts = count()
        self._locked: dict[bytes, _LockedRow] = {}
        # By key, for rows that failed: their attempts, and until when they are skipped.
        self._failed: dict[str, tuple[int, float]] = {}

    async def take(self, fetch: Fetch) -> list[LeasedRow]:
        deadline, pause = self._clock.seconds() + fetch.seconds, _FIRST_POLL_SECONDS
        while not (rows := await self._take_now(fetch)):
            if (left := deadline - self._clock.seconds()) <= 0:
                break
            await deferLater(self._clock, min(pause, left))
            pause = min(2 * pause, _SLOWEST_POLL_SECONDS)
        return rows

    async def _take_now(self, fetch: Fetch) -> list[LeasedRow]:
        now, connection = self._clock.seconds(), self._pool.borrow()
        passed_over = [key for key, (_, until) in self._failed.items() if until > now]
        # SKIP LOCKED does nothing in engines without row locks, such as MyISAM.
        passed_over += [held.key for held in self._locked.values()]
        identity, found = await connection.run(partial(self._lock, fetch, passed_over))
        if not found:
            self._pool.give_back(connection)
        transaction, rows = _Transaction(connection, len(found)), []
        for key, data in found:
            self._locked[receipt := b"%d" % next(self._receipts)] = _LockedRow(
                transaction, identity, key
            )
            rows.append(LeasedRow(receipt, self._failed.get(key, (0, 0))[0] + 1, data, data))
        return rows

    def _lock(
        self, fetch: Fetch, passed_over: list[str], connection: RemoteConnection
    ) -> tuple[str, list[tuple[str, bytes]]]:
        connection.execute("BEGIN")
        # Rows that cannot be deleted would be copied for ever, so that is found out first. It also
        # keeps the table from being altered until the transaction ends.
        connection.execute(f"DELETE FROM {self._table} WHERE FALSE")
        columns = {each.name: each for each in columns_of(connection, self._selection.table)}
        primary = [each for each in columns.values() if each.is_primary]
        terms = _identity(primary, list(columns.values()))
        identity = f"({', '.join(terms)})"
        others = [f"{identity} NOT IN ({', '.join(passed_over)})"] if passed_over else []
        order = key_order(connection, self._selection.table, primary)
        rows = self._selection.clauses(connection, fetch, order, *others)
        extras = [c for c in columns.values() if c.is_invisible or selected_as(c) != c.quoted]
        # With *, a column that this account may not read is an error, rather than left behind.
        selected = ", ".join(["*", *map(selected_as, extras), *terms])
        cursor = connection.execute(f"SELECT {selected} {rows} FOR UPDATE SKIP LOCKED")
        names = [name for name, *_ in cursor.description[: -len(extras) - len(terms)]]
        names, found = names + [each.name for each in extras], []
        for cells in cursor:
            key = f"({', '.join(map(connection.literal, cells[len(names) :]))})"
            row = {name: from_cell(cell, columns[name]) for name, cell in zip(names, cells)}
            found.append((key, to_json(row)))
        if not found:
            connection.execute("COMMIT")
        return identity, found

    async def extend(self, rows: list[LeasedRow]) -> None:
        held = filter(None, (self._locked.get(row.receipt) for row in rows))
        for connection in {each.transaction.connection for each in held}:
            await connection.run(lambda connection: connection.execute("DO 0"))

    async def ack(self, rows: list[LeasedRow]) -> bool:
        def delete(
            held: list[_LockedRow], connection: RemoteConnection
        ) -> list[int | DeliveryError]:
            # One by one: without a key, two rows can be alike, and only one is ours to remove.
            places = (f"{self._table} WHERE {each.identity} = {each.key}" for each in held)
            return connection.execute_each([f"DELETE FROM {place} LIMIT 1" for place in places])

        outcomes = await self._settle(rows, delete)
        for held, outcome in outcomes:
            self._failed.pop(held.key, None)
            if isinstance(outcome, DeliveryError):
                self._failed[held.key] = 1, inf
        for _, outcome in outcomes:
            if isinstance(outcome, DeliveryError):
                raise PermanentError(f"a row was copied, and stays over there too: {outcome.cause}")
        return bool(outcomes)

    async def nack(self, rows: list[LeasedRow], delay_ms: int, error: str = "") -> None:
        for row in rows if delay_ms else ():
            if held := self._locked.get(row.receipt):
                self._failed.pop(held.key, None)
                self._failed[held.key] = row.attempt, self._clock.seconds() + delay_ms / 1000
        while len(self._failed) > _MOST_FAILED_ROWS:
            del self._failed[next(iter(self._failed))]
        await self._settle(rows, lambda held, connection: [])

    def close(self) -> None:
        for held in self._locked.values():
            held.transaction.connection.close()

    async def _settle(
        self,
        rows: list[LeasedRow],
        job: Callable[[list[_LockedRow], RemoteConnection], list[int | DeliveryError]],
    ) -> list[tuple[_LockedRow, int | DeliveryError]]:
        """A failure is not retried: once the transaction is lost, a key may name another row."""
        by_connection: dict[RemoteConnection, list[_LockedRow]] = {}
        for held in filter(None, (self._locked.get(row.receipt) for row in rows)):
            by_connection.setdefault(held.transaction.connection, []).append(held)
        outcomes: list[tuple[_LockedRow, int | DeliveryError]] = []
        try:
            for connection, some in by_connection.items():
                some[0].transaction.unsettled -= len(some)
                is_last = not some[0].transaction.unsettled
                outcomes += zip(some, await connection.run(partial(job, some)))
                if is_last:
                    await connection.run(lambda connection: connection.execute("COMMIT"))
                    self._pool.give_back(connection)
        except Exception:
            for connection in by_connection:
                connection.close()
            raise
        finally:
            for row in rows:
                self._locked.pop(row.receipt, None)
        return outcomes


def _identity(primary: list[RemoteColumn], columns: list[RemoteColumn]) -> list[str]:
    """Expressions that tell a row from the others. Without a primary key, or with one that does
    not survive being written as a literal, there is one: a digest of the row."""
    if primary and not any(each.type in ("float", "bit") for each in primary):
        return [each.quoted for each in primary]
    digests = ", ".join(f"IFNULL(SHA2({selected_as(each)}, 256), '')" for each in columns)
    return [f"SHA2(CONCAT_WS(',', {digests}), 256)"]
