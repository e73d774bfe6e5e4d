"""Serves one table: its messages, its waiters and its timers."""

from bisect import bisect_left
from collections import deque
from collections.abc import Callable
from functools import partial
from operator import neg
from traceback import format_exc

from msgspec import Raw
from thespian.actors import (
    Actor,
    ActorAddress,
    DeadEnvelope,
    PoisonMessage,
    WakeupMessage,
)

from uniform.actors.journal import frames
from uniform.actors.journal.changes import Keyed
from uniform.actors.journal.journal import Journal, PendingReply
from uniform.actors.journal.replay import ReplayedTable
from uniform.actors.messages import requests as msg
from uniform.actors.messages.requests import Batch
from uniform.actors.messages.results import Appended, Done, Moved, Outcome, Result, Rows, Scalar
from uniform.actors.runtime.notes import Level, Note
from uniform.actors.shared.logger import COMPLAINT_INTERVAL_MS, unquoted
from uniform.actors.store.holds import NEVER
from uniform.actors.store.indexes import Index
from uniform.actors.table import reads, reports, transfers
from uniform.actors.table import snapshots as snapshots
from uniform.actors.table.dead_letters import DeadLetters
from uniform.actors.table.handlers import HANDLERS, LONG_HANDLERS, changes_rows
from uniform.actors.table.opening import OpenTable
from uniform.actors.table.pending_replies import PendingReplies
from uniform.actors.table.table import Table
from uniform.actors.table.waiters import Waiter, Waiters
from uniform.grammar import statements as st
from uniform.grammar.errors import Code, UniformError, internal_error, no_such
from uniform.grammar.limits import MAX_IN_FLIGHT, MAX_UNREAD_REPLY_BYTES


class TableDispatcher:
    def __init__(self, actor: Actor, table: Table, opening: OpenTable, number: int) -> None:
        self._actor, self._address, self._number = actor, actor.myAddress, number
        self._journal = table.quota.journal
        self.send: Callable[[ActorAddress, object], None] = actor.send
        if self._journal:
            table.store.is_journalled = True
            self.send = partial(self._send_once_recorded, self._journal)
        table.quota.tables.add(table)
        self._clock, self._log = opening.clock, opening.log
        self._table, self._store = table, table.store
        self._waiters = Waiters(table, self.send, self._refusal)
        self._dead_letters = DeadLetters(table, self.send)
        self._dead_letters.aim_at(None if table.is_buffer else opening.dead_letters, 0)
        self._pending_replies: PendingReplies | None = None
        # What came while an offer was out.
        self._postponed: deque[tuple[object, ActorAddress]] = deque()
        self._packed: deque[Raw] = deque()
        # The request that is being worked on, and whose it is.
        self._in_hand: object = None
        self._asker = self._address
        # Thespian cannot cancel a wakeup, so another is asked for only if it is sooner than these.
        self._wakeups = [NEVER]
        # Tables whose dead letters were refused, and how many rows had left this one by then.
        self._wanting_room: list[ActorAddress] = []
        self._departed_at_refusal = 0
        self._quiet_until = 0

    def restore(self, image: ReplayedTable) -> None:
        now = int(self._clock() * 1000)
        snapshots.restore(self._table, image, now)
        self._store.changes.clear()
        if image.reply_key:
            # Nobody is waiting for these any more.
            self._pending_replies = PendingReplies(image.reply_key)
            self._store.arrivals = list(self._store.ready_entries())
        # The indexes come first, and then this sets everything in motion.
        self._wakeups.append(now)
        self._actor.wakeupAfter(0, (self._table.name, now))

    def _send_once_recorded(self, journal: Journal, address: ActorAddress, message: object) -> None:
        # Room must not overtake the answer about the rows that were refused. An offer tells of no
        # change, and the table stands still until it is answered, even for a snapshot.
        if (self._store.changes and type(message) is not msg.Offer) or type(message) is msg.Room:
            self._hand_over(journal, (address, message, self._address))
        else:
            self._actor.send(address, message)

    def _record_changes(self) -> None:
        if self._journal and self._store.changes:
            self._hand_over(self._journal, None)

    def _hand_over(self, journal: Journal, letter: PendingReply | None) -> None:
        while self._packed:
            journal.record(self._number, self._packed.popleft())
        changes, self._store.changes = self._store.changes, []
        journal.record(self._number, changes, letter)

    def pack_changes(self) -> None:
        """A long job's changes are one record, which would take long to encode all at once."""
        if len(changes := self._store.changes) > 1:
            self._store.changes = [changes.pop()]
            self._packed.append(frames.packed(changes))

    async def receive(self, message: object, sender: ActorAddress) -> None:
        now, store, waiters = int(self._clock() * 1000), self._store, self._waiters
        if type(message) is Batch and store.due > now and waiters.offered is None:
            await self._answer(message, sender, now)
            watched = waiters.waiting or self._wanting_room or self._pending_replies
            is_sooner = store.due < self._wakeups[-1] or self._dead_letters.due < NEVER
            if watched or is_sooner or store.exhausted:
                await self._follow_up(now)
            else:
                store.arrivals.clear()
                self._record_changes()
            return
        offered = waiters.offered
        if offered and sender == offered.address and (accepted := _answer_in(message)) is not None:
            await waiters.settle(offered, accepted, now)
        else:
            self._postponed.append((message, sender))
        # What fell due goes first, to the waiters, as it would have had the timer been exact.
        await self._follow_up(now)
        while self._postponed and waiters.offered is None:
            await self._handle(*self._postponed.popleft(), now)
            await self._follow_up(now)

    def close(self) -> None:
        """A job that is cut short was never answered, so none of its changes may be recorded."""
        self._store.changes.clear()
        self._packed.clear()
        self._table.close()
        self._waiters.refuse_all(no_such("Table", self._table.name, ()))
        if self._in_hand is not None:
            self.send(self._asker, DeadEnvelope(self._address, self._in_hand))
        for message, sender in self._postponed:
            self.send(sender, DeadEnvelope(self._address, message))

    async def _handle(self, message: object, sender: ActorAddress, now: int) -> None:
        match message:
            case Batch():
                await self._answer(message, sender, now)
            case msg.Wait():
                await self._waiters.begin(Waiter(message, sender), now)
            case msg.Withdraw(_, number):
                await self._waiters.withdraw(number, now)
            case WakeupMessage(payload=(_, moment)):
                del self._wakeups[bisect_left(self._wakeups, -moment, key=neg)]
            case msg.DeadRows():
                await self._take_dead_rows(message, sender, now)
            case msg.Room():
                self._dead_letters.note_room(now)
            case (
                Moved()
                | DeadEnvelope(deadMessage=msg.DeadRows())
                | PoisonMessage(poisonMessage=msg.DeadRows())
            ):
                moved = message if isinstance(message, Moved) else None
                if refusal := self._dead_letters.settle(moved, now):
                    self._complain(f"dead letters stay here for now: {unquoted(refusal)}")

    async def _follow_up(self, now: int) -> None:
        """Everything that a change, or the passing of time, sets in motion."""
        store, waiters = self._store, self._waiters
        if waiters.offered is not None:
            return
        if store.due <= now:
            await self._table.advance(now)
        if self._dead_letters.due <= now:
            self._dead_letters.retry_clashing(now)
        if self._wanting_room and self._table.departed != self._departed_at_refusal:
            self._announce_room()
        if self._pending_replies and store.arrivals:
            await reads.drop_late_replies(
                self._table, self._pending_replies.late_among(store.arrivals)
            )
        due = min(store.due, self._dead_letters.due)
        if waiters.waiting:
            if store.over_max_receives and not all(
                each.wait.select.peek for each in waiters.waiting.values()
            ):
                store.exhaust_over_max_receives()
            if self._table.is_withholding and len(store.holds.leases) < MAX_IN_FLIGHT:
                self._table.is_withholding, waiters.due = False, now
            arrivals, store.arrivals = store.arrivals, []
            await waiters.serve(arrivals, now)
            due = min(due, waiters.due)
        elif store.arrivals:
            store.arrivals.clear()
        # Last, as a waiter's search can find rows to be out of attempts.
        if store.exhausted and not store.is_expiry_paused:
            self._dead_letters.dispatch()
        self._record_changes()
        if due < self._wakeups[-1]:
            self._wakeups.append(due)
            self._actor.wakeupAfter(max(due - now, 0) / 1000, (self._table.name, due))

    # Statements

    async def _answer(self, batch: Batch, sender: ActorAddress, now: int) -> None:
        table, store, waiting = self._table, self._store, self._waiters.waiting
        statements = batch.statements
        stoppage = self._journal.refusal if self._journal else None
        pipelined = len(statements) > 1 and type(statements[0]) is st.Insert and not waiting
        outcomes = table.insert_together(statements, now) if pipelined else []
        reply_bytes, self._in_hand, self._asker = 0, batch, sender
        while len(outcomes) < len(statements):
            statement = statements[len(outcomes)]
            outcome: Outcome | None = None
            try:
                if stoppage is not None and changes_rows(statement):
                    outcome = stoppage
                elif handler := HANDLERS.get(type(statement)):
                    outcome = handler(table, statement, batch.limits, now)
                if outcome is None and (job := LONG_HANDLERS.get(type(statement))):
                    outcome = await job(table, statement, batch.limits, now)
                if outcome is None:
                    outcome = await self._administer(statement, now)
            except Exception as failure:
                outcome = self._refusal(failure)
            outcomes.append(outcome)
            if store.due <= now:
                await table.advance(now)
            if type(outcome) is Rows:
                for row in outcome.rows:
                    if (reply_bytes := reply_bytes + len(row)) > MAX_UNREAD_REPLY_BYTES:
                        break
                if reply_bytes > MAX_UNREAD_REPLY_BYTES and not batch.whole:
                    break
            elif type(outcome) is Appended:
                for written in outcome.outcomes:
                    if type(written) is UniformError:
                        self._refusal(written)
            elif waiting and store.arrivals and not batch.whole:
                break
        self._in_hand = None
        self.send(sender, msg.Answer(batch.tag, outcomes) if batch.tag else outcomes)

    async def _administer(self, statement: st.TableStatement, now: int) -> Result:
        match statement:
            case msg.TableStatus():
                return reports.table_status(self._table, len(self._waiters.waiting), now)
            case msg.TakeSnapshot():
                # The journal may be waiting for this answer, so the answer must not wait for it.
                self._record_changes()
                self._table.admission.forget_old(now)
                return await snapshots.take_snapshot(
                    self._table, self._pending_replies.key if self._pending_replies else b""
                )
            case msg.Expect(_, waiter):
                await self._table.ensure_index("u_reply_id")
                self._waiters.seat(waiter)
                if self._pending_replies is None:
                    self._pending_replies = PendingReplies()
                    self._store.note(Keyed(self._pending_replies.key))
                return Scalar("u_id", self._pending_replies.open())
            case msg.Leave(_, waiter, request_id):
                self._waiters.unseat(waiter)
                if self._pending_replies:
                    await reads.drop_late_replies(
                        self._table, self._pending_replies.close(request_id)
                    )
            case msg.AddIndex(_, name, options):
                await self._store.add_index(Index(name, options))
                self._announce_room()
            case msg.RemoveIndex(_, name):
                await self._store.remove_index(name)
                self._announce_room()
            case msg.Resume():
                self._store.is_expiry_paused, self._store.due = False, now
            case msg.Configure(_, options, dead_letters):
                self._table.configure(options, now)
                self._dead_letters.aim_at(dead_letters, now)
                # New options can expire rows, or bring them into a waiter's view.
                self._store.due = self._waiters.due = now
            case _:
                raise TypeError(f"a table cannot run {type(statement).__name__}")
        return Done()

    # Being a dead-letter table

    async def _take_dead_rows(self, dead: msg.DeadRows, source: ActorAddress, now: int) -> None:
        self._in_hand, self._asker = dead, source
        moved = await transfers.accept(self._table, dead.rows, now)
        self._in_hand = None
        self.send(source, moved)
        if any(moved.refusals) and source not in self._wanting_room:
            self._wanting_room.append(source)
            self._departed_at_refusal = self._table.departed

    def _announce_room(self) -> None:
        for source in self._wanting_room:
            self.send(source, msg.Room())
        self._wanting_room.clear()

    # The log

    def _refusal(self, failure: Exception) -> UniformError:
        if not isinstance(failure, UniformError):
            self._note(Level.CRIT, format_exc())
            return internal_error()
        if failure.code in (Code.TABLE_FULL, Code.NO_ROOM):
            self._complain(failure.cause)
        return failure.with_traceback(None)

    def _complain(self, text: str) -> None:
        if (now := int(self._clock() * 1000)) >= self._quiet_until:
            self._quiet_until = now + COMPLAINT_INTERVAL_MS
            self._note(Level.ERROR, text)

    def _note(self, level: Level, text: str) -> None:
        if self._log is not None and not self._table.options.silent:
            # Not by `send`, which would hold this back in place of the answer that is to come.
            self._actor.send(self._log, Note(level, f"table {self._table.name}", text))


def _answer_in(message: object) -> bool | None:
    """Whether the message accepts an offer, or None if it is not about one."""
    match message:
        case msg.Claim(_, accepted):
            return accepted
        case DeadEnvelope(deadMessage=msg.Offer()) | PoisonMessage(poisonMessage=msg.Offer()):
            return False
    return None
