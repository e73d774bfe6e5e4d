"""A worker's way into its own database: sessions, with the metadata of whoever started it."""

from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any, TypeVar

from twisted.internet.defer import Deferred

from uniform.actors.messages.results import Result
from uniform.actors.messages.runs import Batchable
from uniform.actors.rows.documents import split_lease
from uniform.actors.session.execute import execute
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
        self.answer: Deferred[Any] = Deferred()
        self.released: Deferred[None] = Deferred()

    def is_wanted(self) -> bool:
        return not self.answer.called


class SessionPool:
    """A session does one thing at a time, so each call borrows one."""

    def __init__(self, context: Context, worker: str, metadata: Fields) -> None:
        self._context, self._worker, self._metadata = context, worker, metadata
        self._idle: list[_PooledSession] = []
        self._busy: set[_PooledSession] = set()

    def run(self, statement: st.Statement) -> Deferred[Result]:
        return self.call(lambda session: execute(session, statement))

    def call(self, job: Callable[[Session], Awaitable[T]]) -> Deferred[T]:
        return self._call(lambda pooled: job(pooled.session))

    def lease(self, select: st.Select) -> Deferred[list[bytes]]:
        async def lease(pooled: _PooledSession) -> list[bytes]:
            rows = (await pooled.session.select(select)).rows
            await pooled.session.until_committed()
            # The wait was called off just as rows came, or before their lease was committed.
            if rows and not pooled.is_wanted():
                receipts = [split_lease(row)[1] for row in rows]
                await pooled.session.run(st.Nack(select.table, receipts, is_untried=True))
            return rows

        return self._call(lease)

    def store(self, table: str, rows: list[bytes]) -> Deferred[dict[int, UniformError]]:
        """Each row on its own, through the table's procs. Gives the refusals by position."""

        async def store(pooled: _PooledSession) -> dict[int, UniformError]:
            outcomes: list[object] = []
            pushes: list[Batchable] = [st.Insert(table, [row]) for row in rows]
            while len(outcomes) < len(pushes) and pooled.is_wanted():
                outcomes += await pooled.session.run_batch(pushes[len(outcomes) :])
            return {at: each for at, each in enumerate(outcomes) if isinstance(each, UniformError)}

        return self._call(store)

    async def close(self) -> None:
        while self._busy:
            await next(iter(self._busy)).released
        while self._idle:
            self._idle.pop().session.mailbox.close()

    def _call(self, job: Callable[[_PooledSession], Awaitable[T]]) -> Deferred[T]:
        pooled = self._idle.pop() if self._idle else _PooledSession(self._context, self._worker)
        answer: Deferred[T] = Deferred(lambda _: pooled.session.mailbox.interrupt())
        pooled.session.metadata, pooled.answer, pooled.released = self._metadata, answer, Deferred()
        self._busy.add(pooled)

        async def serve() -> None:
            settle: Callable[[], None]
            try:
                settle = partial(answer.callback, await job(pooled))
            except Exception as failure:
                settle = partial(answer.errback, failure)
            # A worker acts on answers outside the process, so they must be committed first.
            try:
                await pooled.session.until_committed()
            except UniformError as failure:
                settle = partial(answer.errback, failure)
            self._busy.remove(pooled)
            self._idle.append(pooled)
            pooled.released.callback(None)
            if not answer.called:
                settle()

        pooled.session.mailbox.task.start(serve())
        return answer
