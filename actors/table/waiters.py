"""The clients that are waiting for a table's rows, oldest first.

Rows leave only after a waiter has answered an offer to say that it is still there and still wants
them. So one that hung up, or that another table served first, takes nothing.
"""

from collections.abc import Callable, Iterable, Iterator

from msgspec import Struct
from thespian.actors import ActorAddress

from uniform.actors.messages import Offer, Wait
from uniform.actors.results import Outcome
from uniform.actors.table.entries import Entry, fields_of
from uniform.actors.table.holds import NEVER
from uniform.actors.table.table import Table
from uniform.grammar.errors import Code, UniformError
from uniform.grammar.predicates import ages_that_matter, compile_condition, created_at
from uniform.grammar.values import Fields


class Waiter(Struct):
    wait: Wait
    address: ActorAddress


class Waiters:
    def __init__(
        self,
        table: Table,
        send: Callable[[ActorAddress, object], None],
        refusal_for: Callable[[Exception], UniformError],
    ) -> None:
        self.waiting: dict[int, Waiter] = {}
        self.offered: Waiter | None = None
        # When everyone should look again, although no row has arrived.
        self.due = NEVER
        self._table = table
        self._send = send
        self._refusal_for = refusal_for
        self._found: list[Entry] = []
        self._next_in_line: Iterator[Waiter] = iter(())

    def begin(self, waiter: Waiter, now: int) -> None:
        most = self._table.options.long_poll_max_clients
        if self._try_offer(waiter, now):
            return
        if len(self.waiting) < most:
            self.waiting[waiter.wait.waiter] = waiter
        else:
            cause = f"'{self._table.name}' already has {most} waiting clients (LongPollMaxClients)"
            self._send(waiter.address, UniformError(Code.TOO_MANY_WAITERS, cause))

    def withdraw(self, number: int, now: int) -> None:
        if waiter := self.waiting.pop(number, None):
            self._answer(waiter, [], now)

    def serve(self, arrivals: list[Entry], now: int) -> None:
        if self.due <= now:
            self.due, self._next_in_line = NEVER, iter(list(self.waiting.values()))
        elif arrivals:
            self._next_in_line = self._interested_in(arrivals, now)
        self._offer_to_next(now)

    def settle(self, waiter: Waiter, accepted: bool, now: int) -> None:
        found, self._found, self.offered = self._found, [], None
        self._answer(waiter, found if accepted else [], now)
        self._offer_to_next(now)

    def refuse_all(self, refusal: UniformError) -> None:
        for waiter in filter(None, (self.offered, *self.waiting.values())):
            self._send(waiter.address, refusal)

    def _interested_in(self, arrivals: list[Entry], now: int) -> Iterator[Waiter]:
        """Spares a waiter its search when none of the new rows can be for it."""
        decoded: list[Fields] = []
        for waiter in list(self.waiting.values()):
            select, bounds = waiter.wait.select, self._table.bounds_with(waiter.wait.bounds)
            # With an offset, a new row can also push an old one into view.
            if select.where is not None and not (select.offset or bounds.offset):
                decoded = decoded or list(map(fields_of, arrivals))
                if not any(map(compile_condition(select.where, now), decoded)):
                    self._watch_ages(waiter, decoded, now)
                    continue
            yield waiter

    def _offer_to_next(self, now: int) -> None:
        while self._table.store.ready and not self.offered:
            if (waiter := next(self._next_in_line, None)) is None:
                return
            if self._try_offer(waiter, now):
                del self.waiting[waiter.wait.waiter]
        if not self.offered:
            self._next_in_line = iter(())

    def _try_offer(self, waiter: Waiter, now: int) -> bool:
        """Whether the waiter is dealt with, by an offer or by an error."""
        try:
            self._found = self._table.search(waiter.wait.select, waiter.wait.bounds, now)
        except Exception as failure:
            self._send(waiter.address, self._refusal_for(failure))
            return True
        if self._found:
            self.offered = waiter
            self._send(waiter.address, Offer())
        else:
            self._watch_ages(waiter, map(fields_of, self._table.store.ready_entries()), now)
        return bool(self._found)

    def _watch_ages(self, waiter: Waiter, rows: Iterable[Fields], now: int) -> None:
        """A row can come to match `RECORD_AGE_REL_MS() > 5000` just by getting older."""
        where = waiter.wait.select.where
        ages = ages_that_matter(where)
        for row in rows if ages else ():
            for moment in map(created_at(row).__add__, ages):
                if now < moment < self.due and where and compile_condition(where, moment)(row):
                    self.due = moment

    def _answer(self, waiter: Waiter, found: list[Entry], now: int) -> None:
        outcome: Outcome
        try:
            outcome = self._table.take(waiter.wait.select, found, now)
        except Exception as failure:
            outcome = self._refusal_for(failure)
        self._send(waiter.address, outcome)
