"""The table actor. It handles one message at a time, and that is all the locking a pop needs."""

from collections import deque
from collections.abc import Callable, Iterator
from traceback import format_exc
from typing import Any

from thespian.actors import Actor, ActorAddress, ActorExitRequest, DeadEnvelope, PoisonMessage

from uniform.actors import messages as msg
from uniform.actors.results import Done, Outcome, Result, Rows
from uniform.actors.table import reports
from uniform.actors.table.entries import Entry
from uniform.actors.table.indexes import Index
from uniform.actors.table.table import Table
from uniform.actors.table.waiters import Waiter, Waiters
from uniform.grammar import statements as st
from uniform.grammar.errors import Code, UniformError, internal_error, no_such
from uniform.grammar.limits import MAX_UNREAD_REPLY_BYTES

_COMPLAINT_INTERVAL_MS = 10_000

HANDLERS: dict[type, Callable[[Table, Any, msg.Bounds, int], Result]] = {
    st.Insert: Table.insert,
    st.Select: Table.select,
    st.Count: Table.count,
    st.Range: Table.range,
    st.Delete: Table.delete,
    st.Truncate: Table.truncate,
    st.Explain: reports.explain,
    st.Describe: reports.describe,
    st.ShowCreateTable: reports.show_create_table,
    msg.IndexStatus: reports.index_status,
}


class TableActor(Actor):
    _table: Table
    _waiters: Waiters

    def __init__(self) -> None:
        super().__init__()
        self._offer: tuple[Waiter, list[Entry]] | None = None
        self._next_in_line: Iterator[Waiter] = iter(())
        self._postponed: deque[tuple[object, ActorAddress]] = deque()
        self._all_look_again = False
        self._quiet_until = 0

    def receiveMessage(self, message: object, sender: ActorAddress) -> None:
        if type(message) is msg.Batch and self._offer is None:
            self.send(sender, self._run(message))
            if self._waiters.waiting:
                self._serve_arrivals()
            self._table.arrivals.clear()
        elif type(message) is ActorExitRequest:
            self._close()
        elif self._offer is None:
            self._handle(message, sender)
        elif sender == self._offer[0].address and (accepted := _answer_in(message)) is not None:
            self._settle_offer(*self._offer, accepted)
        else:
            self._postponed.append((message, sender))

    def _handle(self, message: object, sender: ActorAddress) -> None:
        match message:
            case msg.Wait():
                self._begin_wait(Waiter(message, sender))
            case msg.Withdraw(number):
                if waiter := self._waiters.waiting.pop(number, None):
                    self.send(waiter.address, self._table.take(waiter.wait.select, []))
            case msg.OpenTable(name, options, clock, log):
                self._table = Table(name, options)
                self._waiters = Waiters(self._table)
                self._clock, self._log = clock, log

    def _now(self) -> int:
        return int(self._clock() * 1000)

    # Statements

    def _run(self, batch: msg.Batch) -> list[Outcome]:
        table, waiting, bounds, now = self._table, self._waiters.waiting, batch.bounds, self._now()
        outcomes: list[Outcome] = []
        reply_bytes = 0
        for statement in batch.statements:
            outcome: Outcome
            try:
                if handler := HANDLERS.get(type(statement)):
                    outcome = handler(table, statement, bounds, now)
                else:
                    outcome = self._administer(statement, now)
            except Exception as failure:
                outcome = self._refusal(failure)
            outcomes.append(outcome)
            if type(outcome) is Rows:
                for row in outcome.rows:
                    reply_bytes += len(row)
                if reply_bytes > MAX_UNREAD_REPLY_BYTES and not batch.whole:
                    break
            elif waiting and table.arrivals and not batch.whole:
                break
        return outcomes

    def _administer(self, statement: st.TableStatement, now: int) -> Result:
        match statement:
            case msg.TableStatus():
                return reports.table_status(self._table, len(self._waiters.waiting))
            case msg.AddIndex(_, name, options):
                self._table.store.add_index(Index(name, options))
            case msg.RemoveIndex(_, name):
                del self._table.store.indexes[name]
            case msg.Configure(_, options):
                self._table.configure(options)
                # A lower ForceOffset, say, can bring rows into a waiter's view.
                self._all_look_again = True
            case _:
                raise TypeError(f"a table cannot run {type(statement).__name__}")
        return Done()

    def _refusal(self, failure: Exception) -> UniformError:
        if not isinstance(failure, UniformError):
            self._note(msg.Level.CRIT, format_exc())
            return internal_error()
        if failure.code is Code.TABLE_FULL and self._now() >= self._quiet_until:
            self._quiet_until = self._now() + _COMPLAINT_INTERVAL_MS
            self._note(msg.Level.ERROR, failure.cause)
        return failure.with_traceback(None)

    def _note(self, level: msg.Level, text: str) -> None:
        if self._log is not None and not self._table.options.silent:
            self.send(self._log, msg.Note(level, f"table {self._table.name}", text))

    # Waiters. Rows leave only after the waiter has said that it is still there and still wants
    # them, so one that hung up, or that another table served first, takes nothing.

    def _begin_wait(self, waiter: Waiter) -> None:
        if not self._try_offer(waiter):
            try:
                self._waiters.add(waiter)
            except UniformError as refusal:
                self.send(waiter.address, refusal)

    def _serve_arrivals(self) -> None:
        if self._table.arrivals or self._all_look_again:
            arrivals = None if self._all_look_again else self._table.arrivals.copy()
            self._all_look_again = False
            self._next_in_line = self._waiters.worth_a_look(arrivals, self._now())
            self._offer_to_next()

    def _offer_to_next(self) -> None:
        for waiter in self._next_in_line:
            if self._try_offer(waiter):
                del self._waiters.waiting[waiter.wait.waiter]
                if self._offer:
                    return

    def _try_offer(self, waiter: Waiter) -> bool:
        """Whether the waiter is dealt with, by an offer or by an error."""
        try:
            found = self._table.find(waiter.wait.select, waiter.wait.bounds, self._now())
        except Exception as failure:
            self.send(waiter.address, self._refusal(failure))
            return True
        if found:
            self._offer = waiter, found
            self.send(waiter.address, msg.Offer())
        return bool(found)

    def _settle_offer(self, waiter: Waiter, found: list[Entry], accepted: bool) -> None:
        self._offer = None
        outcome: Outcome
        try:
            outcome = self._table.take(waiter.wait.select, found if accepted else [])
        except Exception as failure:
            outcome = self._refusal(failure)
        self.send(waiter.address, outcome)
        self._offer_to_next()
        while self._postponed and self._offer is None:
            self.receiveMessage(*self._postponed.popleft())

    def _close(self) -> None:
        gone = no_such("Table", self._table.name, ())
        for waiter in [*self._waiters.waiting.values(), *(self._offer or ())[:1]]:
            self.send(waiter.address, gone)
        for message, sender in self._postponed:
            self.send(sender, DeadEnvelope(self.myAddress, message))


def _answer_in(message: object) -> bool | None:
    """Whether the message accepts an offer, or None if it is not about one."""
    match message:
        case msg.Claim(accepted):
            return accepted
        case DeadEnvelope(deadMessage=msg.Offer()) | PoisonMessage(poisonMessage=msg.Offer()):
            return False
    return None
