"""Rows that come from a remote table. They stay there, held, until the worker settles them."""

from collections.abc import Callable
from functools import partial
from itertools import count
from math import inf
from typing import Any

from msgspec import Struct
from twisted.internet.defer import CancelledError, Deferred
from twisted.internet.interfaces import IReactorTime
from twisted.internet.task import deferLater

from uniform.actors.worker.local import rows_from_leases
from uniform.actors.worker.parts import Failure, Row, Source, Wanted
from uniform.grammar.options.spelling import in_backticks
from uniform.grammar.values import from_bytes, to_json
from uniform.protocols.sinks.mysql.links import Link, Links

# MySQL cannot be asked to wait for a row, so it is asked again and again.
_FIRST_POLL_SECONDS, _SLOWEST_POLL_SECONDS = 0.005, 0.25
_SECONDS_TO_RETURN = 1
_MOST_REMEMBERED = 10_000


class Selection(Struct, frozen=True):
    table: str
    condition: str = ""
    offset: int = 0

    def clauses(self, link: Link, wanted: Wanted, order: str = "", *others: str) -> str:
        terms = [f"({self.condition}\n)"] if self.condition else []
        if wanted.reply_to is not None:
            terms.append(f"u_reply_id = {link.literal(wanted.reply_to)}")
        where = f" WHERE {' AND '.join([*terms, *others])}" if terms or others else ""
        window = f"{self.offset + wanted.skip}, {wanted.most}"
        return f"FROM {in_backticks(self.table)}{where}{order} LIMIT {window}"


class RemoteSource(Source):
    """Finds out, when it first connects, which kind of server it has to do with."""

    def __init__(
        self, links: Links, selection: Selection, lease_ms: int, clock: IReactorTime
    ) -> None:
        self._links = links
        self._leases = _Leases(links, selection, lease_ms, clock)
        self._locks = _Locks(links, selection, clock)
        self._chosen: Source | None = None

    async def take(self, wanted: Wanted) -> list[Row]:
        if self._chosen is None:
            is_uniform = await self._links.run(lambda link: link.is_uniform)
            self._chosen = self._leases if is_uniform else self._locks
        return await self._chosen.take(wanted)

    async def keep(self, rows: list[Row]) -> None:
        assert self._chosen
        await self._chosen.keep(rows)

    async def remove(self, rows: list[Row]) -> int:
        assert self._chosen
        return await self._chosen.remove(rows)

    async def put_back(self, rows: list[Row], delay_ms: int) -> None:
        assert self._chosen
        await self._chosen.put_back(rows, delay_ms)

    def close(self) -> None:
        self._locks.close()
        self._links.close()


class _Leases(Source):
    """From another Uniform. A receipt is good on any link."""

    def __init__(
        self, links: Links, selection: Selection, lease_ms: int, clock: IReactorTime
    ) -> None:
        self._links, self._selection, self._lease_ms = links, selection, lease_ms
        self._clock = clock
        self._table = in_backticks(selection.table)

    async def take(self, wanted: Wanted) -> list[Row]:
        def lease(link: Link) -> list[bytes]:
            timing = f"LEASE {self._lease_ms} WAIT {int(wanted.seconds * 1000)}"
            found = link.execute(f"SELECT * {self._selection.clauses(link, wanted)} {timing}")
            return [row for (row,) in found]

        async def return_untried(leased: list[bytes]) -> None:
            if leased:
                await self.put_back(rows_from_leases(leased), 0)

        def route(outcome: Any) -> Any:
            return outcome if in_time.called else in_time.callback(outcome)

        link, in_time = self._links.borrow(), Deferred[list[bytes]]()
        leasing = Deferred.fromCoroutine(link.run(lease)).addBoth(route)
        try:
            rows = rows_from_leases(await in_time)
        except CancelledError:
            # Rows may be on their way, and would each lose an attempt if their leases lapsed.
            link.stop_sending()
            leasing.addCallback(lambda leased: Deferred.fromCoroutine(return_untried(leased)))
            await leasing.addTimeout(_SECONDS_TO_RETURN, self._clock).addErrback(lambda _: None)
            link.close()
            raise
        self._links.give_back(link)
        return rows

    async def keep(self, rows: list[Row]) -> None:
        await self._settle("EXTEND", rows, f"{self._lease_ms}")

    async def remove(self, rows: list[Row]) -> int:
        return await self._settle("ACK", rows)

    async def put_back(self, rows: list[Row], delay_ms: int) -> None:
        await self._settle("NACK", rows, f"DELAY {delay_ms}" if delay_ms else "UNTRIED")

    async def _settle(self, verb: str, rows: list[Row], ending: str = "") -> int:
        def settle(link: Link) -> int:
            receipts = [link.literal(row.ticket.decode()) for row in rows]
            lists = (", ".join(receipts[at : at + 5000]) for at in range(0, len(rows), 5000))
            return sum(
                link.execute(f"{verb} {self._table} {each} {ending}").rowcount for each in lists
            )

        return await self._links.run(settle)


class _Transaction(Struct):
    link: Link
    unsettled: int


class _Held(Struct):
    transaction: _Transaction
    # An SQL expression, and what it comes to for this row.
    identity: str
    key: str


class _Locks(Source):
    """From MySQL or MariaDB: rows are locked in a transaction, which ends with the last of them."""

    def __init__(self, links: Links, selection: Selection, clock: IReactorTime) -> None:
        self._links, self._selection, self._clock = links, selection, clock
        self._table = in_backticks(selection.table)
        self._tickets = count()
        self._held: dict[bytes, _Held] = {}
        # Rows that failed: how often, and until when they are passed over.
        self._resting: dict[str, tuple[int, float]] = {}

    async def take(self, wanted: Wanted) -> list[Row]:
        deadline, pause = self._clock.seconds() + wanted.seconds, _FIRST_POLL_SECONDS
        while not (rows := await self._take_now(wanted)):
            if (left := deadline - self._clock.seconds()) <= 0:
                break
            await deferLater(self._clock, min(pause, left))
            pause = min(2 * pause, _SLOWEST_POLL_SECONDS)
        return rows

    async def _take_now(self, wanted: Wanted) -> list[Row]:
        now, link = self._clock.seconds(), self._links.borrow()
        # Held rows too, for the engines that have no locks.
        passed_over = [key for key, (_, until) in self._resting.items() if until > now]
        passed_over += [held.key for held in self._held.values()]
        identity, found = await link.run(partial(self._lock, wanted, passed_over))
        if not found:
            self._links.give_back(link)
        transaction, rows = _Transaction(link, len(found)), []
        for key, data in found:
            self._held[ticket := b"%d" % next(self._tickets)] = _Held(transaction, identity, key)
            rows.append(Row(ticket, self._resting.get(key, (0, 0))[0] + 1, data, data))
        return rows

    def _lock(
        self, wanted: Wanted, passed_over: list[str], link: Link
    ) -> tuple[str, list[tuple[str, bytes]]]:
        columns, order = _identity(link, self._table)
        identity = f"({', '.join(columns)})"
        others = [f"{identity} NOT IN ({', '.join(passed_over)})"] if passed_over else []
        rows = self._selection.clauses(link, wanted, order, *others)
        # Rows that cannot be deleted would be copied for ever, so that is found out first.
        link.execute(f"DELETE FROM {self._table} WHERE FALSE")
        link.execute("BEGIN")
        cursor = link.execute(f"SELECT *, {', '.join(columns)} {rows} FOR UPDATE SKIP LOCKED")
        names, found = [name for name, *_ in cursor.description[: -len(columns)]], []
        for values in cursor:
            key = f"({', '.join(map(link.literal, values[len(names) :]))})"
            cells = (from_bytes(each) if isinstance(each, bytes) else each for each in values)
            found.append((key, to_json(dict(zip(names, cells)))))
        if not found:
            link.execute("COMMIT")
        return identity, found

    async def keep(self, rows: list[Row]) -> None:
        held = filter(None, (self._held.get(row.ticket) for row in rows))
        for link in {each.transaction.link for each in held}:
            await link.run(lambda link: link.execute("DO 0"))

    async def remove(self, rows: list[Row]) -> int:
        def delete(held: list[_Held], link: Link) -> list[int | Failure]:
            # One by one: without a key, two rows can be alike, and only one is ours to remove.
            places = (f"{self._table} WHERE {each.identity} = {each.key}" for each in held)
            return link.execute_each([f"DELETE FROM {place} LIMIT 1" for place in places])

        outcomes = await self._settle(rows, delete)
        for held, outcome in outcomes:
            self._resting.pop(held.key, None)
            if isinstance(outcome, Failure):
                self._resting[held.key] = 1, inf
        for _, outcome in outcomes:
            if isinstance(outcome, Failure):
                raise Failure(f"a row was copied, and stays over there too: {outcome.cause}")
        return len(outcomes)

    async def put_back(self, rows: list[Row], delay_ms: int) -> None:
        for row in rows if delay_ms else ():
            if held := self._held.get(row.ticket):
                self._resting.pop(held.key, None)
                self._resting[held.key] = row.attempt, self._clock.seconds() + delay_ms / 1000
        while len(self._resting) > _MOST_REMEMBERED:
            del self._resting[next(iter(self._resting))]
        await self._settle(rows, lambda held, link: [])

    def close(self) -> None:
        for held in self._held.values():
            held.transaction.link.close()

    async def _settle(
        self, rows: list[Row], job: Callable[[list[_Held], Link], list[int | Failure]]
    ) -> list[tuple[_Held, int | Failure]]:
        """Never tried twice: outside its transaction, a key may come to mean another row."""
        by_link: dict[Link, list[_Held]] = {}
        for held in filter(None, (self._held.get(row.ticket) for row in rows)):
            by_link.setdefault(held.transaction.link, []).append(held)
        outcomes: list[tuple[_Held, int | Failure]] = []
        try:
            for link, some in by_link.items():
                some[0].transaction.unsettled -= len(some)
                is_last = not some[0].transaction.unsettled
                outcomes += zip(some, await link.run(partial(job, some)))
                if is_last:
                    await link.run(lambda link: link.execute("COMMIT"))
                    self._links.give_back(link)
        except Exception:
            for link in by_link:
                link.close()
            raise
        finally:
            for row in rows:
                self._held.pop(row.ticket, None)
        return outcomes


def _identity(link: Link, table: str) -> tuple[list[str], str]:
    """What tells a row from the others, and the order to take them in. Without a primary key, or
    with one that does not survive being written out, it is a digest of the row."""
    described: list[Any] = list(link.execute(f"SHOW COLUMNS FROM {table}"))
    key = [
        (in_backticks(name), str(kind)) for name, kind, _, role, *_ in described if role == "PRI"
    ]
    order = f" ORDER BY {', '.join(name for name, _ in key)}" if key else ""
    if key and not any(kind.startswith(("float", "bit")) for _, kind in key):
        return [name for name, _ in key], order
    digests = ", ".join(f"IFNULL(SHA2({in_backticks(name)}, 256), '')" for name, *_ in described)
    return [f"SHA2(CONCAT_WS(',', {digests}), 256)"], order
