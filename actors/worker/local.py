"""Sources and sinks that are this database's own tables."""

from collections.abc import Callable
from typing import Any, Final

from msgspec.structs import replace
from twisted.internet.defer import Deferred

from uniform.actors.messages.requests import UNREADABLE
from uniform.actors.messages.results import Affected, Result
from uniform.actors.rows.documents import split_lease, without_columns, without_delay
from uniform.actors.session import moves
from uniform.actors.worker.pipeline import DeliveryError, Fetch, LeasedRow, NoRoom, Sink, Source
from uniform.actors.worker.session_pool import SessionPool
from uniform.grammar import expressions as ex
from uniform.grammar import statements as st
from uniform.grammar.errors import Code, UniformError
from uniform.grammar.formats.buffers import buffer_of, table_in
from uniform.grammar.formats.receipts import LeaseKind
from uniform.grammar.formats.times import parse_timestamp
from uniform.grammar.options.worker_classes import BufferOptions
from uniform.grammar.parsing.exec_query import ExecQuery
from uniform.grammar.values import Fields, from_json, to_text

_MOST_STORED_AT_ONCE: Final = 1000
_UNREADABLE = UNREADABLE.encode()


def rows_from_leases(leased: list[bytes]) -> list[LeasedRow]:
    return [
        LeasedRow(receipt, attempt, row, row)
        if row.find(_UNREADABLE) < 0
        else _marked_row(row, receipt, attempt)
        for row, receipt, attempt in map(split_lease, leased)
    ]


def _marked_row(row: bytes, receipt: bytes, attempt: int) -> LeasedRow:
    if cause := to_text(from_json(row).get(UNREADABLE) or ""):
        # A remote row is stored in DestTable from these bytes, and would keep the mark for good.
        row = without_columns(row, UNREADABLE)
    return LeasedRow(receipt, attempt, row, row, cause)


class TableSource(Source):
    def __init__(self, sessions: SessionPool, query: st.Select, lease_ms: int) -> None:
        self._sessions, self._table, self._lease_ms = sessions, query.table, lease_ms
        # Whole rows are leased, so that one which fails reaches DestTable whole.
        self._query = replace(query, columns=(), lease_ms=lease_ms, lease_kind=LeaseKind.WORKER)
        self._acks = sessions.merger(self._ack_now)

    async def take(self, fetch: Fetch) -> list[LeasedRow]:
        offset, wait_ms = self._query.offset + fetch.skip, int(fetch.seconds * 1000)
        query = replace(self._query, limit=fetch.most, offset=offset, wait_ms=wait_ms)
        if fetch.reply_to is not None:
            its_own = ex.Compare("=", ex.Column("u_reply_id"), ex.Constant(fetch.reply_to))
            query = replace(query, where=its_own)
        return rows_from_leases(await self._sessions.lease(query))

    async def extend(self, rows: list[LeasedRow]) -> None:
        await self._sessions.run(st.Extend(self._table, _receipts(rows), self._lease_ms))

    async def ack(self, rows: list[LeasedRow]) -> bool:
        result = await self._acks.ask(_receipts(rows))
        return isinstance(result, Affected) and result.count > 0

    async def nack(self, rows: list[LeasedRow], delay_ms: int, error: str = "") -> None:
        nack = st.Nack(self._table, _receipts(rows), delay_ms, not delay_ms, error)
        await self._sessions.run(nack)

    async def divert(
        self, rows: list[LeasedRow], to: str, marks: list[Fields]
    ) -> dict[int, UniformError]:
        """Moves them to another table, and gives its refusals by position."""
        receipts = _receipts(rows)
        refusals = await self._sessions.call(
            lambda session: moves.divert(session, self._table, receipts, to, marks)
        )
        return {at: refusal for at, refusal in enumerate(refusals) if refusal}

    def _ack_now(self, receipts: list[bytes]) -> Deferred[Result]:
        return self._sessions.call(lambda session: session.run(st.Ack(self._table, receipts)))


def _receipts(rows: list[LeasedRow]) -> list[bytes]:
    return [row.receipt for row in rows]


class TableSink(Sink):
    most_rows = _MOST_STORED_AT_ONCE

    def __init__(self, sessions: SessionPool, table: str) -> None:
        self._sessions, self._table = sessions, table

    async def deliver(self, rows: list[LeasedRow]) -> dict[int, DeliveryError]:
        refusals = await self._sessions.store(
            self._table, [without_delay(row.data) for row in rows]
        )
        return {at: DeliveryError.of(refusal) for at, refusal in refusals.items()}


class ExecSink(Sink):
    def __init__(self, sessions: SessionPool, query: ExecQuery) -> None:
        self._sessions, self._query, self.is_local = sessions, query, query.is_insert

    def rows_at_once(self) -> int:
        query = self._query
        is_quick = query.is_insert and not self._sessions.has_write_procs(query.table)
        return _MOST_STORED_AT_ONCE if is_quick else 1

    async def send(self, row: LeasedRow) -> None:
        await self._sessions.run(self._query.statement_for(row.data))

    async def deliver(self, rows: list[LeasedRow]) -> dict[int, DeliveryError]:
        query = self._query
        if not query.is_insert:
            return await super().deliver(rows)
        inserts: dict[int, Any] = {}
        refusals: dict[int, UniformError] = {}
        for at, row in enumerate(rows):
            try:
                inserts[at] = query.statement_for(row.data)
            except UniformError as refusal:
                refusals[at] = refusal
        positions = list(inserts)
        refused = await self._sessions.insert(query.table, list(inserts.values()))
        refusals |= {positions[at]: refusal for at, refusal in refused.items()}
        return {at: DeliveryError.of(refusal) for at, refusal in refusals.items()}


class BufferSink(Sink):
    """Lets rows out of a front buffer, into the write stages that follow BUFFER_CATCH."""

    removes_rows = True
    is_local = True

    def __init__(
        self, sessions: SessionPool, options: BufferOptions, clock: Callable[[], float]
    ) -> None:
        self._sessions, self._options, self._clock = sessions, options, clock
        self._buffer = buffer_of(table_in(options.table))
        # When the previous row was recorded, and when its turn was.
        self._previous: tuple[int, float] | None = None

    def seconds_before(self, row: LeasedRow) -> float:
        if not self._options.time_dilation:
            return 0
        recorded = parse_timestamp(row.column("u_created_at"), "u_created_at")
        now = turn = self._clock()
        if self._previous:
            gap = (recorded - self._previous[0]) / 1000
            turn = max(now, self._previous[1] + gap * 100 / self._options.time_dilation)
        self._previous = recorded, turn
        return turn - now

    async def send(self, row: LeasedRow) -> None:
        try:
            await self._sessions.call(
                lambda session: moves.unbuffer(session, self._buffer, row.receipt, row.data)
            )
        except UniformError as refusal:
            # Waiting for room is what a buffer is for, and it keeps the rows in order.
            if refusal.code is Code.TABLE_FULL and not self._options.dest_table:
                raise NoRoom(refusal.cause) from None
            raise
