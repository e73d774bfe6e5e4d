"""A Redis client's connection: a pipeline becomes batches, and a transaction one sending."""

import re
from functools import partial
from itertools import groupby
from typing import Any, Final

from uniform.actors.messages.results import Outcome, Rows
from uniform.actors.messages.runs import (
    Batchable,
    Counts,
    Popped,
    Run,
    commands_answered,
    commands_in,
)
from uniform.actors.runtime.time_slice import TimeSlice, pieces_of
from uniform.actors.session.deferring import wait_for_rows
from uniform.actors.session.transactions import run_together
from uniform.grammar.errors import Code, UniformError
from uniform.grammar.limits import LIMITS, MAX_INLINE_BYTES, MAX_VALUES
from uniform.grammar.statements import Ping
from uniform.grammar.values import Fields
from uniform.protocols.net.connection import FLUSH_BYTES, Acceptor, Connection
from uniform.protocols.resp import codec, steps
from uniform.protocols.resp.commands import is_http, is_statement, translate
from uniform.protocols.resp.parser import RequestParser, Words
from uniform.protocols.resp.runs import step_for_run
from uniform.protocols.resp.steps import Block, Control, Execute, Step

_MANY_ROWS: Final = 200
_BEFORE_LOGIN: Final = (b"AUTH", b"HELLO", b"QUIT")
# The first form is for a line that is longer than one read.
_OPENS_LIKE_HTTP: Final = re.compile(rb"(?:GET|HEAD|POST|PUT|OPTIONS) /|\S+ \S+ HTTP/").match


class _Transaction:
    def __init__(self) -> None:
        self.steps: list[Step] = []
        self._size = 0
        self.spoilt = False

    def queue(self, step: Step, words: Words) -> bytes:
        self._size += sum(map(len, words))
        if self._size > LIMITS.request_bytes or len(self.steps) >= MAX_VALUES:
            cause = f"a transaction may have {MAX_VALUES} commands and {LIMITS.request_bytes} bytes"
            step = UniformError(Code.TOO_LARGE, cause)
        if isinstance(step, UniformError):
            self.spoilt = True
            return codec.error(step)
        self.steps.append(step)
        return b"+QUEUED\r\n"


class RespConnection(Connection):
    outlasts_leases = True

    def __init__(self, owner: Acceptor) -> None:
        super().__init__(owner)
        self.version = 2
        self._plans = owner.context.plans
        self.client_name = b""
        self._transaction: _Transaction | None = None
        self._batch: list[Execute[Any]] = []

    def status(self) -> Fields:
        return super().status() | {"Name": self.client_name.decode(errors="replace")}

    def fatal_error_reply(self, refusal: UniformError) -> bytes:
        # Clients know a full server by these words.
        is_full = refusal.code is Code.TOO_MANY_CONNECTIONS
        return codec.error("max number of clients reached" if is_full else refusal)

    async def serve(self) -> None:
        parser, session, plans = RequestParser(is_statement), self.session, self._plans
        while data := await self.read():
            if not self.commands and _OPENS_LIKE_HTTP(data):
                return
            fed = parser.feed(data)
            for requests in fed:
                self.commands += len(requests.lasts)
                may_run = self._transaction is None and not session.grant.is_locked
                run = step_for_run(requests, plans) if may_run else None
                if run is None or not session.is_batchable(run.statement):
                    for words in requests.each():
                        await self._answer(words)
                elif len(fed) == 1 and len(requests.lasts) == 1:
                    # With no neighbours, nothing can be left over for another batch.
                    outcome = (await session.run_batch([run.statement]))[0]
                    if isinstance(outcome, UniformError):
                        self._add_refusal(outcome)
                    else:
                        self.reply(run.shape(outcome, self.version))
                elif not self._join_batch(run):
                    await self._run_batch()
                    self._join_batch(run)
            if self._batch:
                await self._run_batch()
            if self.gathered:
                self.send_gathered()
            if self.input.unanswered > MAX_INLINE_BYTES and self.session.grant.is_locked:
                self.write(codec.error(self.session.grant.login_error()))
                return
            if parser.failure:
                self.write(codec.error(parser.failure))
                return
            if self.output.is_congested:
                await self.drain()

    async def _answer(self, words: Words) -> None:
        session = self.session
        if session.grant.is_locked and words[0][:6].upper() not in _BEFORE_LOGIN:
            step: Step = Control.HANG_UP if is_http(words) else session.grant.login_error()
        else:
            step = translate(words, self._plans)
        if type(step) is Execute and not self._transaction and session.is_batchable(step.statement):
            if not self._join_batch(step):
                await self._run_batch()
                self._join_batch(step)
            return
        await self._run_batch()
        if self.is_finishing:
            return
        if self._transaction and type(step) is not Control:
            self.gather(self._transaction.queue(step, words))
            return
        if _may_take_long(step):
            await self.flush()
        await self._run_alone(step)
        self.output.end_reply(self.gathered)

    def _join_batch(self, step: Execute[Any]) -> bool:
        """Neighbours for one table go to it in a single message. False if it is for another."""
        batch = self._batch
        if batch and batch[0].statement.table != step.statement.table:
            return False
        batch.append(step)
        return True

    async def _run_batch(self) -> None:
        batch, self._batch = self._batch, []
        while batch and not self.is_finishing:
            if self.gathered and self.session.may_keep_waiting(batch[0].statement.table):
                await self.flush()
            statements: list[Batchable] = []
            for step in batch:
                statements.append(step.statement)
            outcomes = await self.session.run_batch(statements)
            # How many steps are answered, and how many commands of the next.
            done = commands = 0
            for outcome in outcomes:
                step = batch[done]
                if not self._add_outcome(step, outcome):
                    await self._add_many(step, outcome)
                if self.output.taken and type(outcome) is Rows:
                    self.note_end(outcome.taken)
                commands += commands_answered(outcome)
                if commands == commands_in(step.statement):
                    done, commands = done + 1, 0
            if done == len(batch) and self.gathered <= FLUSH_BYTES:
                return
            batch = batch[done:]
            if commands:
                run: Run = batch[0].statement
                batch[0] = Execute(run.after(commands), batch[0].shape)
            if self.gathered > FLUSH_BYTES:
                await self.flush()

    def _add_outcome(self, step: Execute[Any], outcome: Outcome) -> bool:
        """Unless it has so many rows that it must be sent in pieces."""
        if isinstance(outcome, Counts):
            self.gather(step.shape(outcome, self.version))
        elif isinstance(outcome, Popped):
            replies, taken = step.shape(outcome, self.version), outcome.taken
            if taken is not None:
                start = self.output.written + self.gathered
                taken.end = start + len(replies)
                if len(outcome.rows) > 1:
                    taken.count_before = partial(codec.count_before, replies, start)
            self.gather(replies)
        elif isinstance(outcome, UniformError):
            self._add_refusal(outcome)
        elif type(outcome) is Rows and len(outcome.rows) > _MANY_ROWS:
            return False
        else:
            self.gather(step.shape(outcome, self.version))
        return True

    async def _add_outcomes(self, steps: list[Execute[Any]], outcomes: list[Outcome]) -> None:
        for step, outcome in zip(steps, outcomes):
            if not self._add_outcome(step, outcome):
                await self._add_many(step, outcome)

    async def _add_many(self, step: Execute[Any], found: Outcome) -> None:
        """Each piece is shaped as an array, and sent without its own length."""
        assert isinstance(found, Rows)
        time_slice = TimeSlice()
        self.gather(b"*%d\r\n" % len(found.rows))
        for piece in pieces_of(found.rows):
            self.gather(step.shape(Rows(piece), self.version).partition(b"\r\n")[2])
            self.send_gathered()
            await self.yield_if_over(time_slice)

    async def _run_alone(self, step: Step) -> None:
        try:
            if isinstance(step, Execute):
                await self._add_outcomes([step], [await self.execute(step.statement)])
            elif isinstance(step, Block):
                found = await wait_for_rows(self.session, step.selects, step.seconds)
                self.gather(steps.table_and_value(found[0], found[1], self.version))
            elif isinstance(step, Control):
                reply = await self._control(step)
                self.gather(reply)
            else:
                self.gather(codec.error(step) if isinstance(step, UniformError) else step(self))
        except UniformError as refusal:
            self._add_refusal(refusal)

    def _add_refusal(self, refusal: UniformError) -> None:
        # Clients try again elsewhere when a connection closes, but not when they get an error.
        if not (refusal.code is Code.INTERRUPTED and self.is_finishing):
            self.gather(codec.error(refusal))

    async def _control(self, control: Control) -> bytes:
        if control in (Control.QUIT, Control.HANG_UP):
            self.finish()
            return codec.OK if control is Control.QUIT else b""
        if control is Control.MULTI:
            if self._transaction:
                return codec.error("MULTI calls can not be nested")
            self._transaction = _Transaction()
            return codec.OK
        transaction, self._transaction = self._transaction, None
        if transaction is None:
            return codec.error(f"{control.name} without MULTI")
        if control is Control.DISCARD:
            return codec.OK
        if transaction.spoilt:
            return codec.error("Transaction discarded because of previous errors.", "EXECABORT")
        self.session.may_wait = False
        await self._run_transaction(transaction.steps)
        self.session.may_wait = True
        return b""

    async def _run_transaction(self, queued: list[Step]) -> None:
        self.gather(b"*%d\r\n" % len(queued))
        time_slice, start = TimeSlice(), self.output.written + self.gathered
        for is_batchable, group in groupby(queued, self._is_batchable):
            if is_batchable:
                runs: list[Execute[Any]] = [step for step in group if isinstance(step, Execute)]
                size = self.output.written + self.gathered - start
                outcomes = await run_together(self.session, [step.statement for step in runs], size)
                await self._add_outcomes(runs, outcomes)
                continue
            for step in group:
                await self._run_alone(step)
                await self.yield_if_over(time_slice)

    def _is_batchable(self, step: Step) -> bool:
        return isinstance(step, Execute) and self.session.is_batchable(step.statement)


def _may_take_long(step: Step) -> bool:
    """Replies that are ready are not held back behind such a step."""
    if isinstance(step, Execute):
        return type(step.statement) is not Ping
    return isinstance(step, Block) or step is Control.EXEC
