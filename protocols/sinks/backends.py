"""What PUSH_TO_HTTP and PUSH_TO_FASTCGI share: each row gets an answer, which may be kept."""

from collections.abc import Awaitable
from typing import Any

from uniform.actors.worker.context import WorkerContext
from uniform.actors.worker.pipeline import (
    DeliveryError,
    LeasedRow,
    NoRoom,
    PermanentError,
    Sink,
    TransientError,
)
from uniform.actors.worker.session_pool import SessionPool
from uniform.protocols.sinks.answers import HttpAnswer
from uniform.protocols.sinks.captured import reply_row


class Backend(Sink):
    """A sink that gets an answer for each row, and discards it unless `with_replies` wraps it."""

    # The first status that does not count as having taken the row.
    refuses_from = 300

    def ask(self, row: LeasedRow) -> Awaitable[HttpAnswer]:
        raise NotImplementedError

    async def send(self, row: LeasedRow) -> None:
        if (answer := await self.ask(row)).status >= self.refuses_from:
            raise answer.refusal()


class _Replying(Sink):
    def __init__(self, backend: Backend, sessions: SessionPool, table: str) -> None:
        self._backend, self._sessions, self._table = backend, sessions, table

    async def send(self, row: LeasedRow) -> None:
        if not row.reply:
            row.reply = reply_row(await self._backend.ask(row), row.column("u_id"))
        for refusal in (await self._sessions.append(self._table, row.reply)).values():
            failure = DeliveryError.of(refusal)
            # If the row went back to its table, the backend would do its work again.
            kind = NoRoom if isinstance(failure, TransientError) else PermanentError
            raise kind(f"the reply cannot be stored: {failure.cause}")

    def close(self) -> None:
        self._backend.close()


def with_replies(backend: Backend, worker: WorkerContext[Any]) -> Sink:
    table = worker.options.reply_table
    return _Replying(backend, worker.sessions, table) if table else backend
