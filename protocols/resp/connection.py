"""A Redis client's connection: a pipeline becomes batches, and a transaction one sending."""

import re
from itertools import groupby
from typing import Any, Final

from uniform.actors.messages.results import Outcome, Rows
from uniform.actors.runtime.time_slice import TimeSlice, pieces_of
from uniform.grammar.errors import Code, UniformError
from uniform.grammar.limits import LIMITS, MAX_INLINE_BYTES, MAX_VALUES
from uniform.grammar.statements import Ping
from uniform.grammar.values import Fields
from uniform.protocols.net.connection import Acceptor, Connection
from uniform.protocols.resp import codec, steps
from uniform.protocols.resp.codec import RequestParser, Words
from uniform.protocols.resp.commands import is_http, is_statement, translate
from uniform.protocols.resp.steps import Block, Control, Run, Step

_FLUSH_BYTES: Final = 64 * 1024
_MANY_ROWS: Final = 200
_BEFORE_LOGIN: Final = (b"AUTH", b"HELLO", b"QUIT")
_NO_LOGIN: Final = UniformError(Code.NO_LOGIN, "Authentication required.")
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
    def __init__(self, owner: Acceptor) -> None:
        super().__init__(owner)
        self.version = 2
        self.client_name = b""
        self._transaction: _Transaction | None = None
        self._replies: list[bytes] = []
        self._reply_bytes = 0

    def status(self) -> Fields:
        return super().status() | {"Name": self.client_name.decode(errors="replace")}

    def fatal_error_reply(self, refusal: UniformError) -> bytes:
        # Clients know a full server by these words.
        is_full = refusal.code is Code.TOO_MANY_CONNECTIONS
        return codec.error("max number of clients reached" if is_full else refusal)

    async def serve(self) -> None:
        parser = RequestParser(is_statement)
        while data := await self.read():
            if not self.commands and _OPENS_LIKE_HTTP(data):
                return
            await self._answer(parser.feed(data))
            if self.unanswered > MAX_INLINE_BYTES and self.session.grant.is_locked:
                self.write(codec.error(_NO_LOGIN))
                return
            if parser.failure:
                self.write(codec.error(parser.failure))
                return
            if self.congested:
                await self.drain()

    async def _answer(self, requests: list[Words]) -> None:
        """Neighbouring statements for one table go to it in a single message."""
        self.commands += len(requests)
        session = self.session
        plans, table = session.context.plans, ""
        batch: list[Run[Any]] = []
        for words in requests:
            if session.grant.is_locked and words[0][:6].upper() not in _BEFORE_LOGIN:
                step: Step = Control.HANG_UP if is_http(words) else _NO_LOGIN
            else:
                step = translate(words, plans)
            if type(step) is Run and not self._transaction and session.is_batchable(step.statement):
                if (its_table := step.statement.table) != table:
                    if batch:
                        await self._run_batch(batch)
                    table = its_table
                batch.append(step)
                continue
            if batch:
                await self._run_batch(batch)
            if self.finishing:
                break
            if self._transaction and type(step) is not Control:
                self._add(self._transaction.queue(step, words))
                continue
            if _may_take_long(step):
                await self._flush()
            await self._run_alone(step)
        if batch:
            await self._run_batch(batch)
        self._send()

    def _add(self, reply: bytes) -> None:
        self._replies.append(reply)
        self._reply_bytes += len(reply)

    def _send(self) -> None:
        self.write(b"".join(self._replies))
        self._replies, self._reply_bytes = [], 0

    async def _flush(self) -> None:
        self._send()
        await self.drain()

    async def _run_batch(self, batch: list[Run[Any]]) -> None:
        while batch and not self.finishing:
            if self._replies and self.session.may_keep_waiting(batch[0].statement.table):
                await self._flush()
            outcomes = await self.session.run_batch([step.statement for step in batch])
            await self._add_outcomes(batch, outcomes)
            del batch[: len(outcomes)]
            if self._reply_bytes > _FLUSH_BYTES:
                await self._flush()

    async def _add_outcomes(self, runs: list[Run[Any]], outcomes: list[Outcome]) -> None:
        for step, outcome in zip(runs, outcomes):
            if type(outcome) is Rows and len(outcome.rows) > _MANY_ROWS:
                await self._add_many(step, outcome.rows)
            elif type(outcome) is UniformError:
                self._add(codec.error(outcome))
            else:
                self._add(step.shape(outcome, self.version))

    async def _add_many(self, step: Run[Any], rows: list[bytes]) -> None:
        """Each piece is shaped as an array, and sent without its own length."""
        time_slice = TimeSlice()
        self._add(b"*%d\r\n" % len(rows))
        for piece in pieces_of(rows):
            self._add(step.shape(Rows(piece), self.version).partition(b"\r\n")[2])
            self._send()
            await self.yield_if_over(time_slice)

    async def _run_alone(self, step: Step) -> None:
        try:
            if isinstance(step, Run):
                await self._add_outcomes([step], [await self.execute(step.statement)])
            elif isinstance(step, Block):
                found = await self.session.wait_for_rows(step.selects, step.seconds)
                self._add(steps.table_and_value(found[0], found[1], self.version))
            elif isinstance(step, Control):
                reply = await self._control(step)
                self._add(reply)
            else:
                self._add(codec.error(step) if isinstance(step, UniformError) else step(self))
        except UniformError as refusal:
            self._add(codec.error(refusal))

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
        self._add(b"*%d\r\n" % len(queued))
        time_slice = TimeSlice()
        for is_plain, group in groupby(queued, self._is_plain):
            if is_plain:
                runs = [step for step in group if isinstance(step, Run)]
                outcomes = await self.session.run_together([step.statement for step in runs])
                await self._add_outcomes(runs, outcomes)
                continue
            for step in group:
                await self._run_alone(step)
                await self.yield_if_over(time_slice)

    def _is_plain(self, step: Step) -> bool:
        if not (isinstance(step, Run) and self.session.is_batchable(step.statement)):
            return False
        return self.session.is_plain(step.statement.table)


def _may_take_long(step: Step) -> bool:
    """Replies that are ready are not held back behind such a step."""
    if isinstance(step, Run):
        return type(step.statement) is not Ping
    return isinstance(step, Block) or step is Control.EXEC
