"""The clients that are waiting for a table's rows, oldest first.

Rows leave only after a waiter has answered an offer to say that it is still there and still wants
them. So one that hung up, or that another table served first, takes nothing.
"""

from collections.abc import Callable, Iterator
from itertools import count

from thespian.actors import ActorAddress

from uniform.actors.messages.requests import Offer, Wait
from uniform.actors.messages.results import Outcome
from uniform.actors.rows.entries import Entry, fields_of
from uniform.actors.runtime.task import WAKEUP
from uniform.actors.store.holds import NEVER
from uniform.actors.table import reads
from uniform.actors.table.table import Table
from uniform.actors.table.transfers import set_aside
from uniform.grammar import expressions as ex
from uniform.grammar.errors import Code, UniformError
from uniform.grammar.predicates import ages_that_matter, compile_condition, created_at
from uniform.grammar.values import BOOLEAN_WORDS, Fields, to_number


class Waiter:
    def __init__(self, wait: Wait, address: ActorAddress) -> None:
        self.wait, self.address, self.place = wait, address, 0
        self.ages = ages_that_matter(wait.select.where)
        # A column and the text that it must hold, if that is all the waiter asks.
        self.key: tuple[str, str] | None = None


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
        self._seats: dict[int, int] = {}
        self._places = count()
        # So that a reply finds its one waiter among thousands at once.
        self._by_key: dict[str, dict[str, dict[int, Waiter]]] = {}
        self._unkeyed: dict[int, Waiter] = {}
        self._found: list[Entry] = []
        # One whose first search is under way.
        self._newcomer: Waiter | None = None
        self._next_in_line: Iterator[Waiter] = iter(())

    def seat(self, number: int) -> None:
        """Keep a place for one who will wait shortly."""
        most = self._table.options.long_poll_max_clients
        if number not in self._seats and len(self._seats) >= most:
            cause = f"'{self._table.name}' already has {most} waiting clients (LongPollMaxClients)"
            raise UniformError(Code.TOO_MANY_WAITERS, cause)
        self._seats[number] = self._seats.get(number, 0) + 1

    def unseat(self, number: int) -> None:
        if (left := self._seats.pop(number, 1) - 1) > 0:
            self._seats[number] = left

    async def begin(self, waiter: Waiter, now: int) -> None:
        self._newcomer = waiter
        is_dealt_with = await self._try_offer(waiter, now)
        self._newcomer = None
        if is_dealt_with:
            return
        number = waiter.wait.waiter
        try:
            self.seat(number)
        except UniformError as refusal:
            self._send(waiter.address, refusal)
            return
        self.waiting[number] = waiter
        waiter.place, waiter.key = next(self._places), _key_of(waiter.wait)
        if waiter.key:
            column, text = waiter.key
            self._by_key.setdefault(column, {}).setdefault(text, {})[number] = waiter
        else:
            self._unkeyed[number] = waiter

    async def withdraw(self, number: int, now: int) -> None:
        if waiter := self.waiting.get(number):
            self._remove(waiter)
            await self._answer(waiter, [], now)

    def _remove(self, waiter: Waiter) -> None:
        number = waiter.wait.waiter
        del self.waiting[number]
        self.unseat(number)
        if waiter.key is None:
            del self._unkeyed[number]
            return
        column, text = waiter.key
        del self._by_key[column][text][number]
        if not self._by_key[column][text]:
            del self._by_key[column][text]
        if not self._by_key[column]:
            del self._by_key[column]

    async def serve(self, arrivals: list[Entry], now: int) -> None:
        if self.due <= now:
            self.due, self._next_in_line = NEVER, iter(list(self.waiting.values()))
        elif arrivals:
            self._next_in_line = self._interested_in(arrivals, now)
        await self._offer_to_next(now)

    async def settle(self, waiter: Waiter, accepted: bool, now: int) -> None:
        await self._answer(waiter, self._found if accepted else [], now)
        self._found, self.offered = [], None
        await self._offer_to_next(now)

    def refuse_all(self, refusal: UniformError) -> None:
        for waiter in filter(None, (self.offered, self._newcomer, *self.waiting.values())):
            self._send(waiter.address, refusal)

    def _interested_in(self, arrivals: list[Entry], now: int) -> Iterator[Waiter]:
        """Spares a waiter its search when none of the new rows can be for it."""
        decoded: list[Fields] = []
        line = list(
            self.waiting.values()
            if self._table.options.force_offset > 0
            else self._unkeyed.values()
        )
        if self._by_key and len(line) < len(self.waiting):
            decoded = list(map(fields_of, arrivals))
            named = {id(each): each for row in decoded for each in self._keyed_on(row)}
            if not line and len(self._by_key) == 1:
                # They cannot want each other's rows, and in this order each finds its own first.
                yield from named.values()
                return
            line = sorted([*line, *named.values()], key=lambda waiter: waiter.place)
        for waiter in line:
            select, limits = waiter.wait.select, self._table.limits_with(waiter.wait.limits)
            # With an offset, a new row can also push an old one into view.
            if select.where is not None and not (select.offset or limits.offset):
                decoded = decoded or list(map(fields_of, arrivals))
                if not any(map(compile_condition(select.where, now), decoded)):
                    for row in decoded if waiter.ages else ():
                        self._watch_age(waiter, row, now)
                    continue
            yield waiter

    def _keyed_on(self, row: Fields) -> Iterator[Waiter]:
        for column, by_text in self._by_key.items():
            if isinstance(text := row.get(column), str):
                yield from by_text.get(text, {}).values()

    async def _offer_to_next(self, now: int) -> None:
        while self._table.store.has_takeable and not self.offered:
            if (waiter := next(self._next_in_line, None)) is None:
                return
            if await self._try_offer(waiter, now):
                self._remove(waiter)
        if not self.offered:
            self._next_in_line = iter(())

    async def _try_offer(self, waiter: Waiter, now: int) -> bool:
        """Whether the waiter is dealt with, by an offer or by an error."""
        try:
            self._found = await reads.search(
                self._table, waiter.wait.select, waiter.wait.limits, now
            )
        except Exception as failure:
            self._send(waiter.address, self._refusal_for(failure))
            return True
        if self._found:
            self.offered = waiter
            self._send(waiter.address, Offer(self._table.name))
        elif waiter.ages:
            for entry in self._table.store.ready_entries():
                self._watch_age(waiter, fields_of(entry), now)
                if self._table.time_slice.is_over():
                    await WAKEUP
        return bool(self._found)

    def _watch_age(self, waiter: Waiter, row: Fields, now: int) -> None:
        """A row can come to match `RECORD_AGE_REL_MS() > 5000` just by getting older."""
        where = waiter.wait.select.where
        for age in waiter.ages:
            moment = created_at(row) + age
            if now < moment < self.due and where and compile_condition(where, moment)(row):
                self.due = moment

    async def _answer(self, waiter: Waiter, found: list[Entry], now: int) -> None:
        outcome: Outcome
        try:
            if waiter.wait.reservation_key:
                outcome = await set_aside(self._table, waiter.wait.reservation_key, found)
            else:
                outcome = await reads.take(self._table, waiter.wait.select, found, now)
        except Exception as failure:
            outcome = self._refusal_for(failure)
        self._send(waiter.address, outcome)


def _key_of(wait: Wait) -> tuple[str, str] | None:
    """Only for text that equals nothing but itself, as an id does."""
    match wait.select.where:
        case ex.Compare("=", ex.Column(name, None), ex.Constant(str(text))):
            is_plain = to_number(text) is None and text not in BOOLEAN_WORDS
            if is_plain and not (wait.select.offset or wait.limits.offset):
                return name, text
    return None
