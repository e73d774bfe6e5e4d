"""A worker's way into its own database: sessions, with the metadata of whoever started it."""

from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any, TypeVar

from twisted.internet.defer import Deferred

from uniform.actors.messages.requests import Append
from uniform.actors.messages.results import Outcome, Result
from uniform.actors.rows.documents import split_lease
from uniform.actors.rows.row import Row
from uniform.actors.rows.stamps import OBJECT
from uniform.actors.session.execute import execute
from uniform.actors.session.pipelines import Pipeline
from uniform.actors.session.session import Session
from uniform.actors.shared.context import Context
from uniform.actors.worker.merger import Item, Merger
from uniform.grammar import statements as st
from uniform.grammar.errors import UniformError
from uniform.grammar.limits import LIMITS
from uniform.grammar.values import Fields

T = TypeVar("T")


class _PooledSession:
    """A session, and the call that it is serving."""

    def __init__(self, context: Context, worker: str) -> None:
        self.session = Session(context, f"worker {worker}", self.is_wanted)
        self.session.origin = {"Server": worker, "Protocol": "WORKER"}
        self.answer: Deferred[Any] = Deferred()

    def is_wanted(self) -> bool:
        return not self.answer.called

    def cancel(self, _: Deferred[Any]) -> None:
        self.session.mailbox.interrupt()


class SessionPool:
    """A session does one thing at a time, so each call borrows one."""

    def __init__(
        self, context: Context, worker: str, metadata: Fields, concurrency: int = 1
    ) -> None:
        self._context, self._worker, self._metadata = context, worker, metadata
        # With one delivery at a time, no call has another to be merged with.
        self._is_serial = concurrency == 1
        # If the answers are acted on outside the process, each must wait until it is committed.
        self.acts_outside = True
        self._idle: list[_PooledSession] = []
        # The calls that are under way, or about to be made.
        self._busy = 0
        self._all_idle: Deferred[None] | None = None
        # By table.
        self._appends: dict[str, Merger[bytes, dict[int, UniformError]]] = {}
        self._inserts: dict[str, Merger[st.Insert, dict[int, UniformError]]] = {}

    def run(self, statement: st.Statement) -> Deferred[Result]:
        return self.call(lambda session: execute(session, statement))

    def call(self, job: Callable[[Session], Awaitable[T]]) -> Deferred[T]:
        return self._call(lambda pooled: job(pooled.session))

    def lease(self, select: st.Select) -> Deferred[list[bytes]]:
        return self._call(partial(_lease, select, self.acts_outside))

    def has_write_procs(self, table: str) -> bool:
        """Those may pause for each row, so that many rows would take longer than one may."""
        route = self._context.directory.routes.get(table)
        return route is None or route.writes is not route.table

    def store(self, table: str, rows: list[bytes]) -> Awaitable[dict[int, UniformError]]:
        return self.insert(table, [st.Insert(table, [row]) for row in rows])

    def insert(self, table: str, inserts: list[st.Insert]) -> Awaitable[dict[int, UniformError]]:
        """Each on its own, through the table's procs. Gives the refusals by position."""
        if self.has_write_procs(table):
            return self._insert_now(inserts)
        if table not in self._inserts:
            self._inserts[table] = self.merger(self._insert_now)
        return self._inserts[table].ask_for_each(inserts)

    def append(self, table: str, row: bytes) -> Awaitable[dict[int, UniformError]]:
        """As `store`, for an object that Uniform has built, and so need not check. Unlike pushes,
        those that are merged are all stored before the table turns to its waiters."""
        if len(row) > LIMITS.row_bytes:
            return self.store(table, [row])
        if self.has_write_procs(table):
            return self._append_now(table, [row])
        if table not in self._appends:
            self._appends[table] = self.merger(partial(self._append_now, table))
        return self._appends[table].ask_for_each([row])

    def merger(self, run: Callable[[list[Item]], Deferred[T]]) -> Merger[Item, T]:
        return Merger(None if self._is_serial else self._soon, run)

    async def close(self) -> None:
        if self._busy:
            self._all_idle = Deferred()
            await self._all_idle
        while self._idle:
            self._idle.pop().session.mailbox.close()

    def _soon(self, call: Callable[[], None]) -> None:
        """Once the messages that are waiting have been handled."""

        def call_and_end() -> None:
            call()
            self._end_call()

        self._busy += 1
        self._context.base.when_idle(call_and_end)

    def _insert_now(self, inserts: list[st.Insert]) -> Deferred[dict[int, UniformError]]:
        return self._call(partial(_insert, inserts))

    def _append_now(self, table: str, rows: list[bytes]) -> Deferred[dict[int, UniformError]]:
        return self.call(partial(_append, table, rows))

    def _call(self, job: Callable[[_PooledSession], Awaitable[T]]) -> Deferred[T]:
        pooled = self._idle.pop() if self._idle else _PooledSession(self._context, self._worker)
        answer: Deferred[T] = Deferred(pooled.cancel)
        pooled.session.metadata, pooled.answer = self._metadata, answer
        self._busy += 1
        pooled.session.mailbox.task.start(self._serve(pooled, job))
        return answer

    async def _serve(
        self, pooled: _PooledSession, job: Callable[[_PooledSession], Awaitable[object]]
    ) -> None:
        answer, session = pooled.answer, pooled.session
        try:
            outcome = await job(pooled)
        except Exception as failure:
            outcome = failure
        try:
            if self.acts_outside and session.record > self._context.journal.committed:
                await session.until_committed()
        except UniformError as failure:
            outcome = failure
        self._idle.append(pooled)
        self._end_call()
        if answer.called:
            return
        if isinstance(outcome, Exception):
            answer.errback(outcome)
        else:
            answer.callback(outcome)

    def _end_call(self) -> None:
        self._busy -= 1
        if self._all_idle and not (self._busy or self._all_idle.called):
            self._all_idle.callback(None)


async def _lease(select: st.Select, acts_outside: bool, pooled: _PooledSession) -> list[bytes]:
    rows = (await pooled.session.select(select)).rows
    if acts_outside:
        await pooled.session.until_committed()
    # The wait was called off just as rows came, or before their lease was committed.
    if rows and not pooled.is_wanted():
        receipts = [split_lease(row)[1] for row in rows]
        await pooled.session.run(st.Nack(select.table, receipts, is_untried=True))
    return rows


async def _insert(inserts: list[Any], pooled: _PooledSession) -> dict[int, UniformError]:
    pipeline = Pipeline(pooled.session, [pooled.session.bind(insert) for insert in inserts])
    outcomes: list[Outcome] = []
    while not pipeline.is_over and pooled.is_wanted():
        outcomes += await pipeline.run_some()
    return {at: each for at, each in enumerate(outcomes) if isinstance(each, UniformError)}


async def _append(table: str, payloads: list[bytes], session: Session) -> dict[int, UniformError]:
    uuids, now = session.context.uuids, session.context.clock.wall_ms()
    pushes = [[Row(payload, OBJECT, uuids.take(1), now)] for payload in payloads]
    try:
        outcomes = (await session.request(Append(table, pushes))).outcomes
    except UniformError as refusal:
        outcomes = [refusal] * len(pushes)
    return {at: each for at, each in enumerate(outcomes) if isinstance(each, UniformError)}
