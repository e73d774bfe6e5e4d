"""Serves one table or buffer: its messages, its waiters and its timers."""

from bisect import bisect_left
from collections.abc import Callable, Coroutine
from operator import neg
from typing import Any, Final, TypeAlias

from thespian.actors import ActorAddress, WakeupMessage

from uniform.actors.messages import requests as msg
from uniform.actors.messages.correlator import Correlator
from uniform.actors.messages.envelopes import Batch, Wait
from uniform.actors.messages.notices import Room, Withdraw
from uniform.actors.messages.results import Affected, Done, Moved, Outcome, Result
from uniform.actors.rows.holds import NEVER
from uniform.actors.shared.logger import unquoted
from uniform.actors.store.indexes import Index
from uniform.actors.store.known_conditions import GivesWay, Restarts
from uniform.actors.table import replies, reports
from uniform.actors.table.batches import BatchRun
from uniform.actors.table.dead_letters import DeadLetters
from uniform.actors.table.handlers import LONG_HANDLERS
from uniform.actors.table.merging import Asked, answer_together
from uniform.actors.table.outbox import Outbox
from uniform.actors.table.pending_replies import PendingReplies
from uniform.actors.table.table import Table
from uniform.actors.table.wait_lines import Waiter
from uniform.actors.table.waiters import Waiters
from uniform.grammar.errors import no_such
from uniform.grammar.statements import Count, Delete, Select, TableStatement

# What is left to do about a message, which may have to be done in slices.
Job: TypeAlias = Coroutine[Any, Any, None]

# These statements change nothing while they search, so other messages may go first.
_MAY_GIVE_WAY: Final[set[type]] = {Select, Count, Delete, msg.Edit, msg.Read, msg.Reserve}


class TableDispatcher:
    def __init__(
        self,
        table: Table,
        outbox: Outbox,
        calls: Correlator,
        wake_after: Callable[[float, object], None],
        dead_letters: ActorAddress | None,
    ) -> None:
        self.table, self.waiters = table, Waiters(table, outbox)
        self._store, self._outbox, self._calls = table.store, outbox, calls
        self._wake_after = wake_after
        self._dead_letters = DeadLetters(table, calls)
        self._dead_letters.aim_at(dead_letters, 0)
        # The batch that a long job is working on.
        self._unanswered: BatchRun | None = None
        # The batches that have given way, and are in the backlog again.
        self.restarted: dict[Batch, Restarts] = {}
        # The one that has just done so, for the backlog to take.
        self.gave_way: Asked | None = None
        # Thespian cannot cancel a wakeup, so another is asked for only if it is sooner than these.
        self._wakeups = [NEVER]
        # Tables whose dead letters were refused, and how many rows had left this one by then.
        self._wanting_room: list[ActorAddress] = []
        self._departed_at_refusal = 0

    def resume(self, reply_key: bytes) -> None:
        """For a table from the journal. The indexes come first, and then a wakeup does the rest."""
        if reply_key:
            # Nobody is waiting for the replies among these any more.
            self.table.pending_replies = PendingReplies(self.table.lanes, reply_key)
            self._store.is_watched, self._store.arrivals = True, list(self.table.lanes.ready_ids())
        now = self.table.clock.ms()
        self._wake_at(now, now)

    def catch_up(self) -> Job | None:
        """What has fallen due goes to the waiters before the next message is looked at, as it would
        have had the timer been exact."""
        return self._follow_up(self.table.clock.ms()) if self.is_behind() else None

    def is_behind(self) -> bool:
        due = min(self._store.due, self.waiters.due)
        return due < NEVER and due <= self.table.clock.ms()

    def receive_batch(self, batch: Batch, sender: ActorAddress) -> Job | None:
        """Most batches are answered at once, and leave nothing to do."""
        now, run = self.table.clock.ms(), BatchRun(batch, sender, self.table, self._outbox)
        if self._store.due > now:
            run.proceed(now)
        if not run.is_done or (self.restarted and batch in self.restarted):
            self._unanswered = run
            return self._finish_batch(run, now)
        run.answer()
        return self._job_left(now)

    def receive_together(self, asked: list[Asked]) -> tuple[int, Job | None]:
        """For similar runs of one command. Gives how many it answered, and what is left to do."""
        now = self.table.clock.ms()
        if min(self._store.due, self.waiters.due) <= now:
            return 0, None
        answered = answer_together(self.table, self._outbox, asked, self.waiters.takers, now)
        return answered, self._job_left(now)

    def wait_if_empty(self, wait: Wait, sender: ActorAddress) -> bool:
        """False if it needs a search, or something else is due first."""
        if self.table.lanes.ready or self.is_behind():
            return False
        self._store.is_watched |= self.waiters.join(Waiter(wait, sender)) is not None
        return True

    def _job_left(self, now: int) -> Job | None:
        is_watched = self._store.is_watched or self._wanting_room or self.table.leases.exhausted
        if is_watched or self._store.due < self._wakeups[-1] or self._store.due <= now:
            return self._follow_up(now)
        return None

    async def receive(self, message: object, sender: ActorAddress) -> None:
        now = self.table.clock.ms()
        if isinstance(message, Wait):
            await self.waiters.begin(Waiter(message, sender), now)
        elif isinstance(message, Withdraw):
            self.waiters.withdraw(message.waiter)
        elif isinstance(message, WakeupMessage):
            del self._wakeups[bisect_left(self._wakeups, -message.payload[1], key=neg)]
        elif isinstance(message, Room):
            self._dead_letters.note_room(now)
        elif self._calls.receive(message) and (refusal := self._dead_letters.finish(now)):
            cause = f"dead letters stay here for now: {unquoted(refusal)}"
            self._outbox.complain(self.table, cause)
        await self._follow_up(now)

    def close(self) -> None:
        self.table.close()
        self.waiters.refuse_all(no_such("Table", self.table.name, ()))
        if run := self._unanswered:
            self._outbox.refuse(run.sender, run.batch.tag, run.batch.failed(True))

    async def _finish_batch(self, run: BatchRun, now: int) -> None:
        batch, conditions = run.batch, self._store.conditions
        restarts = self.restarted.pop(batch, None)
        while not run.is_done:
            if (statement := run.long_statement) is not None:
                if self._may_give_way(statement, batch):
                    restarts = conditions.restarts = restarts or Restarts(self.table.lanes.held)
                try:
                    run.note(await self._run_long(statement, run, now))
                except GivesWay:
                    # If some of it has been answered, the session sends the rest again.
                    run.is_done = True
                finally:
                    conditions.restarts = None
            if self._store.due <= now:
                await self.table.advance(now)
            run.proceed(now)
        if restarts is not None and not run.has_outcomes:
            self.restarted[batch] = restarts
            await self._follow_up(now)
            self._unanswered, self.gave_way = None, (batch, run.sender)
            return
        if restarts is not None:
            restarts.end()
        self._unanswered = None
        run.answer()
        await self._follow_up(now)

    def _may_give_way(self, statement: TableStatement, batch: Batch) -> bool:
        if type(statement) not in _MAY_GIVE_WAY or batch.whole or batch.is_urgent:
            return False
        return not batch.holds_lock and self.table.limits_with(batch.limits).scan_ms is None

    async def _run_long(self, statement: TableStatement, run: BatchRun, now: int) -> Outcome:
        handler = LONG_HANDLERS.get(type(statement))
        try:
            if handler is None:
                return await self._administer(statement, now)
            result = await handler(self.table, statement, run.batch.limits, now)
        except GivesWay:
            raise
        except Exception as failure:
            return self._outbox.refusal_for(self.table, failure)
        wants_room = isinstance(statement, msg.MoveIn) and statement.wants_room
        is_refused = isinstance(result, Moved) and any(result.refusals)
        if wants_room and is_refused and run.sender not in self._wanting_room:
            self._wanting_room.append(run.sender)
            self._departed_at_refusal = self.table.departed
        return result

    async def _follow_up(self, now: int) -> None:
        """Everything that a change, or the passing of time, sets in motion."""
        table, store, waiters = self.table, self._store, self.waiters
        # Rows that go to waiters can set more in motion, as the next of a FIFO group does.
        has_served = True
        while has_served:
            if store.due <= now:
                await table.advance(now)
            if self._dead_letters.due <= now:
                self._dead_letters.retry_clashing(now)
            if self._wanting_room and table.departed != self._departed_at_refusal:
                self._announce_room()
            pending = table.pending_replies
            if pending and store.arrivals and (late := pending.late_among(store.arrivals)):
                await replies.drop_late(table, late)
            arrivals, store.arrivals = store.arrivals, []
            has_served = waiters.line_up(arrivals, now) and await waiters.serve(now)
            if has_served:
                now = table.clock.ms()
        store.is_watched = len(waiters.waiting) > 0 or table.pending_replies is not None
        # Last, as a waiter's search can find rows to be out of attempts.
        if table.leases.exhausted and not store.is_expiry_paused:
            self._dead_letters.deliver()
        self._outbox.record_changes()
        self._wake_at(min(self._dead_letters.due, min(waiters.due, store.due)), now)

    def _wake_at(self, due: int, now: int) -> None:
        if due < self._wakeups[-1]:
            self._wakeups.append(due)
            self._wake_after(max(due - now, 0) / 1000, (self.table.name, due))

    def _announce_room(self) -> None:
        for source in self._wanting_room:
            self._outbox.send(source, Room())
        self._wanting_room.clear()

    async def _administer(self, statement: TableStatement, now: int) -> Result:
        """The requests that are about more than the table's rows."""
        table, store, pending = self.table, self._store, self.table.pending_replies
        if isinstance(statement, msg.TableStatus):
            return reports.table_status(table, len(self.waiters.waiting), now)
        if isinstance(statement, msg.TakeSnapshot):
            return await table.snapshot(pending.key if pending else b"")
        if isinstance(statement, msg.Retire):
            is_used = table.lanes.held or self.waiters.waiting
            if not is_used and table.counters.inserted == statement.inserted:
                table.is_retired, table.size = True, 0
            return Affected(int(table.is_retired))
        if isinstance(statement, msg.AddIndex):
            await store.add_index(Index(statement.name, statement.options))
            self._announce_room()
        elif isinstance(statement, msg.RemoveIndex):
            await store.remove_index(statement.name)
            self._announce_room()
        elif isinstance(statement, msg.Resume):
            store.is_expiry_paused, store.due = False, now
        elif isinstance(statement, msg.Configure):
            table.configure(statement.options, now)
            self._dead_letters.aim_at(statement.dead_letters, now)
            # New options can expire rows, or bring them into a waiter's view.
            store.due = now
            self.waiters.look_again(now)
            self._announce_room()
        else:
            raise TypeError(f"a table cannot run {type(statement).__name__}")
        return Done()
