"""The clients that are waiting for a table's rows, oldest first.

Rows leave only after a waiter has answered an offer to say that it is still there and still wants
them. So one that hung up, or that another table served first, takes nothing.
"""

from collections.abc import Iterator
from itertools import count

from thespian.actors import ActorAddress

from uniform.actors.messages.envelopes import Wait
from uniform.actors.messages.notices import Offer
from uniform.actors.messages.results import Rows
from uniform.actors.rows.holds import NEVER
from uniform.actors.rows.ids import RowId
from uniform.actors.rows.states import READY
from uniform.actors.runtime.task import WAKEUP
from uniform.actors.store.search import fields_of, whole_condition
from uniform.actors.table import reads
from uniform.actors.table.outbox import Outbox
from uniform.actors.table.reserving import reserve_all
from uniform.actors.table.table import Table
from uniform.grammar import expressions as ex
from uniform.grammar.errors import Code, UniformError
from uniform.grammar.predicates import ages_that_matter, compile_condition, created_at
from uniform.grammar.values import BOOLEAN_WORDS, Fields, to_number


class Waiter:
    def __init__(self, wait: Wait, address: ActorAddress) -> None:
        self.wait, self.address, self.order = wait, address, 0
        self.ages = ages_that_matter(wait.select.where)
        # A column and the text that it must hold, if that is all the waiter asks.
        self.key: tuple[str, str] | None = None


class Waiters:
    def __init__(self, table: Table, outbox: Outbox) -> None:
        self.waiting: dict[int, Waiter] = {}
        self.offered: Waiter | None = None
        # When everyone should look again, although no row has arrived.
        self.due = NEVER
        self._table, self._outbox = table, outbox
        # For each session that counts against LongPollMaxClients, how many places it holds.
        self._places: dict[int, int] = {}
        self._arrival_order = count()
        # So that a reply finds its one waiter among thousands at once.
        self._by_key: dict[str, dict[str, dict[int, Waiter]]] = {}
        self._unkeyed: dict[int, Waiter] = {}
        self._found: list[RowId] = []
        # One whose first search is under way.
        self._newcomer: Waiter | None = None
        self._next_in_line: Iterator[Waiter] = iter(())

    def hold_place(self, number: int) -> None:
        """Also for a session that will wait shortly."""
        most = self._table.options.long_poll_max_clients
        if number not in self._places and len(self._places) >= most:
            cause = f"'{self._table.name}' already has {most} waiting clients (LongPollMaxClients)"
            raise UniformError(Code.TOO_MANY_WAITERS, cause)
        self._places[number] = self._places.get(number, 0) + 1

    def give_up_place(self, number: int) -> None:
        if (left := self._places.pop(number, 1) - 1) > 0:
            self._places[number] = left

    async def begin(self, waiter: Waiter, now: int) -> None:
        self._newcomer = waiter
        is_dealt_with = await self._try_offer(waiter, now)
        self._newcomer = None
        if is_dealt_with:
            return
        number = waiter.wait.waiter
        try:
            self.hold_place(number)
        except UniformError as refusal:
            self._refuse(waiter, refusal)
            return
        self.waiting[number] = waiter
        waiter.order, waiter.key = next(self._arrival_order), _key_of(waiter.wait)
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
        self.give_up_place(number)
        if waiter.key is None:
            del self._unkeyed[number]
            return
        column, text = waiter.key
        del self._by_key[column][text][number]
        if not self._by_key[column][text]:
            del self._by_key[column][text]
        if not self._by_key[column]:
            del self._by_key[column]

    async def serve(self, arrivals: list[RowId], now: int) -> None:
        table = self._table
        if table.leases.over_max_receives and not self._are_all_peeking():
            table.leases.exhaust_over_max_receives()
        if table.is_withholding and not reads.has_too_many_in_flight(table):
            table.is_withholding, self.due = False, now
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
            self._refuse(waiter, refusal)

    def _interested_in(self, arrivals: list[RowId], now: int) -> Iterator[Waiter]:
        """Spares a waiter its search when none of the new rows can be for it."""
        decoded: list[Fields] = []
        wall = self._table.clock.wall_at(now)
        line = list(
            self.waiting.values()
            if self._table.options.force_offset > 0
            else self._unkeyed.values()
        )
        if self._by_key and len(line) < len(self.waiting):
            decoded = self._decoded(arrivals)
            named = {id(each): each for row in decoded for each in self._keyed_on(row)}
            if not line and len(self._by_key) == 1:
                # They cannot want each other's rows, and in this order each finds its own first.
                yield from named.values()
                return
            line = sorted([*line, *named.values()], key=lambda waiter: waiter.order)
        for waiter in line:
            select, limits = waiter.wait.select, self._table.limits_with(waiter.wait.limits)
            # With an offset, a new row can also push an old one into view.
            condition = whole_condition(select)
            if condition is not None and not (select.offset or limits.offset):
                decoded = decoded or self._decoded(arrivals)
                if not any(map(compile_condition(condition, wall), decoded)):
                    for row in decoded if waiter.ages else ():
                        self._watch_age(waiter, row, now)
                    continue
            yield waiter

    def _decoded(self, row_ids: list[RowId]) -> list[Fields]:
        lanes = self._table.lanes
        return [fields_of(lanes, each) for each in row_ids if lanes.state_of(each) is READY]

    def _are_all_peeking(self) -> bool:
        return all([waiter.wait.select.peek for waiter in self.waiting.values()])

    def _refuse(self, waiter: Waiter, refusal: UniformError) -> None:
        self._outbox.refuse(waiter.address, waiter.wait.tag, refusal)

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
            self._refuse(waiter, self._outbox.refusal_for(self._table, failure))
            return True
        refusal = self._table.journal.refusal
        if self._found and refusal and not waiter.wait.select.peek:
            self._refuse(waiter, refusal)
        elif self._found:
            self.offered = waiter
            self._outbox.send(waiter.address, Offer(self._table.name, waiter.wait.tag))
        elif waiter.ages:
            for row_id in self._table.lanes.ready_ids():
                self._watch_age(waiter, fields_of(self._table.lanes, row_id), now)
                if self._table.time_slice.is_over():
                    await WAKEUP
        return bool(self._found)

    def _watch_age(self, waiter: Waiter, row: Fields, now: int) -> None:
        """A row can come to match `RECORD_AGE_REL_MS() > 5000` just by getting older."""
        where, wall = waiter.wait.select.where, self._table.clock.wall_at(now)
        for age in waiter.ages:
            moment = created_at(row) + age
            due = now + moment - wall
            if now < due < self.due and where and compile_condition(where, moment)(row):
                self.due = due

    async def _answer(self, waiter: Waiter, found: list[RowId], now: int) -> None:
        wait, outcome = waiter.wait, Rows([])
        try:
            if wait.reservation_key is None:
                outcome = await reads.take(self._table, wait.select, found, now)
            elif found:
                await reserve_all(self._table, wait.reservation_key, found)
                # The Read that follows gets the rows. This only says that there are some.
                outcome = Rows([b"{}"])
        except Exception as failure:
            self._refuse(waiter, self._outbox.refusal_for(self._table, failure))
        else:
            self._outbox.reply(waiter.address, wait.tag, outcome)


def _key_of(wait: Wait) -> tuple[str, str] | None:
    """Only for text that equals nothing but itself, as an id does."""
    match wait.select.where:
        case ex.Compare("=", ex.Column(name, None), ex.Constant(str(text))):
            is_plain = to_number(text) is None and text not in BOOLEAN_WORDS
            if is_plain and not (wait.select.offset or wait.limits.offset):
                return name, text
    return None
