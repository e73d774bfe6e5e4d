"""A worker's way into its own database: sessions, with the metadata of whoever started it."""

from collections.abc import Awaitable, Callable
from typing import Any, TypeVar

from twisted.internet.defer import Deferred

from uniform.actors.messages.results import Affected, Outcome, Result
from uniform.actors.rows.documents import split_lease
from uniform.actors.session.execute import execute
from uniform.actors.session.pipelines import Pipeline
from uniform.actors.session.session import Session
from uniform.actors.shared.context import Context
from uniform.grammar import statements as st
from uniform.grammar.errors import UniformError
from uniform.grammar.values import Fields

T = TypeVar("T")


class _PooledSession:
    """A session, and the call that it is serving."""

    def __init__(self, context: Context, worker: str) -> None:
        self.session = Session(context, f"worker {worker}", self.is_wanted)
        self.session.origin = {"Server": worker, "Protocol": "WORKER"}
        # One for each caller, and what they have brought, if calls were merged.
        self.answers: list[Deferred[Any]] = []
        self.items: list[Any] = []

    def is_wanted(self) -> bool:
        return not all([answer.called for answer in self.answers])

    def new_answer(self) -> Deferred[Any]:
        answer: Deferred[Any] = Deferred(self._cancel)
        self.answers.append(answer)
        return answer

    def _cancel(self, _: Deferred[Any]) -> None:
        if len(self.answers) == 1:
            self.session.mailbox.interrupt()


_Job = Callable[[_PooledSession, str], Awaitable[T]]


class SessionPool:
    """A session does one thing at a time, so each call borrows one. Deliveries that end together
    would make like calls together, so those are merged into one."""

    def __init__(self, context: Context, worker: str, metadata: Fields) -> None:
        self._context, self._worker, self._metadata = context, worker, metadata
        self._idle: list[_PooledSession] = []
        self._busy = 0
        self._all_idle: Deferred[None] | None = None
        # By job and table, the calls that others can still join.
        self._open: dict[tuple[_Job[Any], str], _PooledSession] = {}

    def run(self, statement: st.Statement) -> Deferred[Result]:
        return self.call(lambda session: execute(session, statement))

    def call(self, job: Callable[[Session], Awaitable[T]]) -> Deferred[T]:
        pooled = self._borrow()
        return self._start(pooled, lambda: job(pooled.session))

    def lease(self, select: st.Select) -> Deferred[list[bytes]]:
        pooled = self._borrow()
        return self._start(pooled, lambda: _lease(pooled, select))

    def ack(self, table: str, receipts: list[bytes]) -> Deferred[bool]:
        """Whether that removed anything."""
        return self._merged(_ack, table, receipts)[1]

    def has_write_procs(self, table: str) -> bool:
        """Those may pause for each row, so that many rows would take longer than one may."""
        route = self._context.directory.routes.get(table)
        return route is None or route.writes is not route.table

    def store(self, table: str, rows: list[bytes]) -> Awaitable[dict[int, UniformError]]:
        return self.insert(table, [st.Insert(table, [row]) for row in rows])

    async def insert(self, table: str, inserts: list[st.Insert]) -> dict[int, UniformError]:
        """Each on its own, through the table's procs. Gives the refusals by position."""
        if self.has_write_procs(table):
            (pooled := self._borrow()).items += inserts
            return await self._start(pooled, lambda: _insert(pooled, table))
        first, answer = self._merged(_insert, table, inserts)
        own = range(first, first + len(inserts))
        return {at - first: refusal for at, refusal in (await answer).items() if at in own}

    async def close(self) -> None:
        if self._busy:
            self._all_idle = Deferred()
            await self._all_idle
        while self._idle:
            self._idle.pop().session.mailbox.close()

    def _borrow(self) -> _PooledSession:
        pooled = self._idle.pop() if self._idle else _PooledSession(self._context, self._worker)
        pooled.session.metadata = self._metadata
        self._busy += 1
        return pooled

    def _merged(self, job: _Job[T], table: str, items: list[Any]) -> tuple[int, Deferred[T]]:
        """Where these items stand among those of all the callers, and the answer for all."""
        if pooled := self._open.get((job, table)):
            pooled.items += items
            return len(pooled.items) - len(items), pooled.new_answer()
        first = self._open[job, table] = self._borrow()
        first.items += items
        return 0, self._start(first, lambda: self._after_the_others(first, job, table))

    async def _after_the_others(self, pooled: _PooledSession, job: _Job[T], table: str) -> T:
        mailbox = pooled.session.mailbox
        await mailbox.calls.yield_turn(mailbox.task)
        del self._open[job, table]
        return await job(pooled, table)

    def _start(self, pooled: _PooledSession, job: Callable[[], Awaitable[T]]) -> Deferred[T]:
        answer = pooled.new_answer()
        pooled.session.mailbox.task.start(self._serve(pooled, job))
        return answer

    async def _serve(self, pooled: _PooledSession, job: Callable[[], Awaitable[object]]) -> None:
        try:
            outcome = await job()
        except Exception as failure:
            outcome = failure
        # A worker acts on answers outside the process, so they must be committed first.
        try:
            await pooled.session.until_committed()
        except UniformError as failure:
            outcome = failure
        answers, pooled.answers, pooled.items = pooled.answers, [], []
        self._idle.append(pooled)
        self._busy -= 1
        if self._all_idle and not (self._busy or self._all_idle.called):
            self._all_idle.callback(None)
        for answer in answers:
            if answer.called:
                continue
            if isinstance(outcome, Exception):
                answer.errback(outcome)
            else:
                answer.callback(outcome)


async def _lease(pooled: _PooledSession, select: st.Select) -> list[bytes]:
    rows = (await pooled.session.select(select)).rows
    await pooled.session.until_committed()
    # The wait was called off just as rows came, or before their lease was committed.
    if rows and not pooled.is_wanted():
        receipts = [split_lease(row)[1] for row in rows]
        await pooled.session.run(st.Nack(select.table, receipts, is_untried=True))
    return rows


async def _ack(pooled: _PooledSession, table: str) -> bool:
    result = await pooled.session.run(st.Ack(table, pooled.items))
    return isinstance(result, Affected) and result.count > 0


async def _insert(pooled: _PooledSession, table: str) -> dict[int, UniformError]:
    pipeline = Pipeline(pooled.session, pooled.items)
    outcomes: list[Outcome] = []
    while not pipeline.is_over and pooled.is_wanted():
        outcomes += await pipeline.run_some()
    return {at: each for at, each in enumerate(outcomes) if isinstance(each, UniformError)}
