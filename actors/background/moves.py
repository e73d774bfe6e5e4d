"""A message move task: REDRIVE, in the background and at a set rate."""

from uniform.actors.session.moves import redrive_rows
from uniform.actors.session.session import Session
from uniform.actors.shared.context import Context
from uniform.actors.shared.logger import unquoted
from uniform.grammar import statements as st
from uniform.grammar.errors import Code, UniformError
from uniform.grammar.sqs_faults import NO_QUEUE_CODE

_STEPS_PER_SECOND = 10
_MOST_IN_A_STEP = 200


class MoveTask:
    """It moves no more rows than there were at its start, so rows that fail again end it."""

    def __init__(
        self, context: Context, source: str, to: str | None, rate: int | None, total: int
    ) -> None:
        self.source, self.to, self.rate, self.total = source, to, rate, total
        self.id = next(context.uuid_texts)
        self.started_at = context.clock.wall_seconds()
        self.status, self.failure, self.moved = "RUNNING", "", 0
        self._session = Session(context, f"move task on {source}", lambda: self.status == "RUNNING")

    @property
    def is_active(self) -> bool:
        return self.status in ("RUNNING", "CANCELLING")

    def start(self, starter: Session) -> None:
        session = self._session
        session.metadata, session.user, session.grant = (
            starter.metadata,
            starter.user,
            starter.grant,
        )
        self._session.mailbox.task.start(self._run())

    def cancel(self) -> None:
        self.status = "CANCELLING"
        self._session.mailbox.interrupt()

    async def _run(self) -> None:
        try:
            await self._move_all()
        except UniformError as refusal:
            if self.status == "RUNNING":
                self.status = "FAILED"
                self.failure = NO_QUEUE_CODE if refusal.code is Code.NO_TABLE else unquoted(refusal)
        self.status = {"RUNNING": "COMPLETED", "CANCELLING": "CANCELLED"}.get(self.status, "FAILED")
        self._session.mailbox.close()

    async def _move_all(self) -> None:
        step = max(self.rate // _STEPS_PER_SECOND, 1) if self.rate else _MOST_IN_A_STEP
        while self.moved < self.total:
            redrive = st.Redrive(self.source, limit=min(step, self.total - self.moved), to=self.to)
            refusals = await redrive_rows(self._session, redrive)
            self.moved += refusals.count(None)
            if refusal := next(filter(None, refusals), None):
                raise refusal
            if not refusals:
                return
            if self.moved < self.total:
                await self._session.mailbox.sleep(step / self.rate if self.rate else 0)
