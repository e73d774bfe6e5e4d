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
from uniform.actors.session.on_demand import create_key
from uniform.actors.session.one_record import in_one_record
from uniform.grammar.errors import Code, UniformError
from uniform.grammar.limits import MAX_INLINE_BYTES
from uniform.grammar.statements import Ping
from uniform.grammar.values import Fields
from uniform.protocols.net.connection import FLUSH_BYTES, Acceptor, Connection
from uniform.protocols.net.traffic import Traffic
from uniform.protocols.resp import codec, multi, steps
from uniform.protocols.resp.commands import is_http, is_statement, translate
from uniform.protocols.resp.parser import RequestParser, Words
from uniform.protocols.resp.runs import LONGEST_REMEMBERED, step_for_run
from uniform.protocols.resp.steps import Block, Call, Control, Execute, ForEachKey, Step

_BEFORE_LOGIN: Final = (b"AUTH", b"HELLO", b"QUIT")
# The first form is for a line that is longer than one read.
_OPENS_LIKE_HTTP: Final = re.compile(rb"(?:GET|HEAD|POST|PUT|OPTIONS) /|\S+ \S+ HTTP/").match


class RespConnection(Connection):
    outlasts_leases = True

    def __init__(self, owner: Acceptor) -> None:
        super().__init__(owner)
        self.version = 2
        self._plans = owner.context.plans
        self.client_name = b""
        self._transaction: multi.Transaction | None = None
        self._batch: list[Execute[Any]] = []
        # A consumer sends the same blocking pop again and again.
        self._block: tuple[Words, Block] | None = None

    def status(self) -> Fields:
        return super().status() | {"Name": self.client_name.decode(errors="replace")}

    def traffic(self) -> Traffic:
        return self.owner.traffic()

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
                    if not isinstance(outcome, UniformError):
                        self.reply(run.shape(outcome, self.version))
                    elif await self._make_key(run, outcome):
                        self._batch.append(run)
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
        elif self._block is not None and words == self._block[0]:
            step = self._block[1]
        else:
            step = translate(words, self._plans)
            if isinstance(step, Block) and sum(map(len, words)) <= LONGEST_REMEMBERED:
                self._block = words, step
        if type(step) is Execute and not self._transaction and session.is_batchable(step.statement):
            if not self._join_batch(step):
                await self._run_batch()
                self._join_batch(step)
            return
        if self._batch:
            await self._run_batch()
        if self.is_finishing:
            return
        if self._transaction and type(step) is not Control:
            self.gather(self._transaction.queue(step, words))
            return
        if (self.gathered or self.output.is_congested) and _may_take_long(step):
            await self.flush()
        await self._run_alone(step)
        self.output.end_reply(self.gathered)

    def _join_batch(self, step: Execute[Any]) -> bool:
        """Neighbours for one table go to it in a single message. False if it is for another."""
        batch = self._batch
        if batch and (
            batch[0].statement.table != step.statement.table
            or batch[0].is_on_stream != step.is_on_stream
        ):
            return False
        batch.append(step)
        return True

    async def _run_batch(self) -> None:
        batch, self._batch = self._batch, []
        # A transaction runs whole, and its replies cannot leave before it is committed.
        is_in_exec = not self.session.may_wait
        while batch and (is_in_exec or not self.is_finishing):
            if self.gathered and not is_in_exec and self._may_keep_waiting(batch[0]):
                await self.flush()
            statements: list[Batchable] = []
            for step in batch:
                statements.append(step.statement)
            outcomes = await self.session.run_batch(statements)
            # How many steps are answered, and how many commands of the next.
            done = commands = 0
            for outcome in outcomes:
                step = batch[done]
                if isinstance(outcome, UniformError):
                    # Without their table, the later commands have had no effect either.
                    if await self._make_key(step, outcome):
                        break
                elif not self._add_outcome(step, outcome):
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
                step = batch[0]
                batch[0] = Execute(
                    run.after(commands),
                    step.shape,
                    step.if_missing,
                    step.makes_key,
                    step.is_on_stream,
                )
            if self.gathered > FLUSH_BYTES and not is_in_exec:
                await self.flush()

    def _may_keep_waiting(self, step: Execute[Any]) -> bool:
        if step.is_on_stream:
            return len(self.session.context.activity.busy_tables) > 0
        return self.session.may_keep_waiting(step.statement.table)

    async def _make_key(self, step: Execute[Any], refusal: UniformError) -> bool:
        """True if the command is to run again, as its table is there now. Otherwise answers it."""
        try:
            if step.makes_key and self.session.takes_for_empty(refusal):
                await create_key(self.session, step.statement.table, step.is_on_stream)
                return True
        except UniformError as failure:
            refusal = failure
        self._add_outcome(step, refusal)
        return False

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
            if step.if_missing is not None and self.session.takes_for_empty(outcome):
                self.gather(step.shape(step.if_missing, self.version))
            else:
                self._add_refusal(outcome)
        elif type(outcome) is Rows and len(outcome.rows) > steps.MANY_ROWS:
            return False
        else:
            self.gather(step.shape(outcome, self.version))
        return True

    async def _add_whole(self, step: Execute[Any], outcome: Outcome) -> None:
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
                await self._execute(step)
            elif isinstance(step, Call):
                reply = await step.run(self)
                self.gather(reply)
            elif isinstance(step, Block):
                await self._pop_from_first(step)
            elif isinstance(step, ForEachKey):
                await self._run_together([step], 0)
            elif isinstance(step, Control):
                reply = await self._control(step)
                self.gather(reply)
            else:
                self.gather(codec.error(step) if isinstance(step, UniformError) else step(self))
        except UniformError as refusal:
            self._add_refusal(refusal)

    async def _execute(self, step: Execute[Any]) -> None:
        outcome = await self.execute(step.statement)
        while isinstance(outcome, UniformError):
            if not await self._make_key(step, outcome):
                return
            outcome = await self.execute(step.statement)
        await self._add_whole(step, outcome)

    async def _pop_from_first(self, step: Block) -> None:
        found = await wait_for_rows(self.session, step.selects, step.seconds)
        name, rows = found[0].encode(), found[1].rows
        if not rows:
            self.gather(codec.null_array(self.version))
        elif step.gives_array:
            self.gather(b"*2\r\n" + codec.bulk(name))
            await self._add_whole(Execute(step.selects[0], steps.values), found[1])
        else:
            self.gather(b"*2\r\n%b%b" % (codec.bulk(name), codec.bulk(rows[0])))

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
            self._transaction = multi.Transaction()
            return codec.OK
        transaction, self._transaction = self._transaction, None
        if transaction is None:
            return codec.error(f"{control.name} without MULTI")
        if control is Control.DISCARD:
            return codec.OK
        if transaction.spoilt:
            return codec.error("Transaction discarded because of previous errors.", "EXECABORT")
        self.session.may_wait = False
        await self._run_transaction(transaction)
        self.session.may_wait = True
        return b""

    async def _run_transaction(self, transaction: multi.Transaction) -> None:
        self.gather(b"*%d\r\n" % len(transaction.steps))
        session, start = self.session, self.output.written + self.gathered
        queued = await multi.with_lists_made(session, transaction.steps)
        for is_on_rows, neighbours in groupby(queued, partial(multi.is_on_rows, session)):
            some = list(neighbours)
            is_one_step = all([multi.is_isolated(session, step) for step in some])
            if is_on_rows and (session.auto_creates or not is_one_step):
                work = partial(self._run_in_order, some, start)
                await in_one_record(session, transaction.busy_tables(session), work)
            else:
                await self._run_in_order(some, start)

    async def _run_in_order(self, queued: list[Step], start: int) -> None:
        """`start` is where the transaction's replies begin."""
        time_slice, session = TimeSlice(), self.session
        for is_isolated, neighbours in groupby(queued, partial(multi.is_isolated, session)):
            if is_isolated:
                size = self.output.written + self.gathered - start
                await self._run_together(list(neighbours), size)
                continue
            for step in neighbours:
                if multi.gives_rows(step):
                    await self._run_batch()
                    size = self.output.written + self.gathered - start
                    if no_room := session.context.quota.refusal_of_more(size):
                        self.gather(codec.error(no_room))
                        continue
                if not (isinstance(step, Execute) and session.is_batchable(step.statement)):
                    await self._run_batch()
                    await self._run_alone(step)
                elif not self._join_batch(step):
                    await self._run_batch()
                    self._join_batch(step)
                await self.yield_if_over(time_slice)
            await self._run_batch()

    async def _run_together(self, some: list[Step], reply_bytes: int) -> None:
        for step, outcome in zip(some, await multi.outcomes_of(self.session, some, reply_bytes)):
            if isinstance(outcome, bytes):
                self.gather(outcome)
            elif isinstance(step, Execute) and multi.needs_another_try(self.session, step, outcome):
                await self._execute(step)
            elif isinstance(step, Execute):
                await self._add_whole(step, outcome)


def _may_take_long(step: Step) -> bool:
    """Replies that are ready are not held back behind such a step."""
    if isinstance(step, Execute):
        return type(step.statement) is not Ping
    return (
        step.may_wait if isinstance(step, Call) else isinstance(step, Block) or step is Control.EXEC
    )
