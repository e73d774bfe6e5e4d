"""The clients that are waiting for a table's rows, oldest first.

Rows leave only after a waiter has claimed them, which says that it is still there and still wants
them. So one that hung up, or that another table served first, takes nothing.
"""

from collections.abc import Iterable, Iterator
from heapq import heappop, heappush
from typing import Final

from uniform.actors.messages.envelopes import Wait
from uniform.actors.messages.results import Rows
from uniform.actors.rows.holds import NEVER
from uniform.actors.rows.ids import MISS, RowId
from uniform.actors.rows.lanes import Lanes
from uniform.actors.rows.states import READY
from uniform.actors.runtime.task import WAKEUP
from uniform.actors.store.ages import when_any_matches, when_it_matches
from uniform.actors.store.search import fields_of
from uniform.actors.table import reads
from uniform.actors.table.outbox import Outbox
from uniform.actors.table.reserving import reserve_all
from uniform.actors.table.table import Table
from uniform.actors.table.wait_lines import Line, Lines, Waiter
from uniform.grammar.errors import UniformError
from uniform.grammar.formats.receipts import LeaseKind
from uniform.grammar.values import Fields

_RECEIVE: Final = LeaseKind.RECEIVE
# So many are served between looks at the clock.
_WAITERS_PER_LOOK: Final = 32


class Waiters:
    def __init__(self, table: Table, outbox: Outbox) -> None:
        self.waiting: dict[int, Waiter] = {}
        # How many of them would take whichever row comes next.
        self.takers = 0
        # When some should look again, although no row has arrived: all, or those that name ages.
        self.due = NEVER
        self._is_due_for_all = False
        self._table, self._outbox = table, outbox
        self._lines = Lines()
        # One whose first search is under way.
        self._newcomer: Waiter | None = None
        # A heap of the lines that are yet to be served, by the age of their first waiters.
        self._turns: list[tuple[int, Line]] = []

    def look_again(self, now: int) -> None:
        self.due, self._is_due_for_all = now, True

    async def begin(self, waiter: Waiter, now: int) -> None:
        self._newcomer = waiter
        is_served = self._table.lanes.ready > 0 and (
            self._give_head(waiter, now) or await self._give_found(waiter, None, now)
        )
        self._newcomer = None
        line = None if is_served else self.join(waiter)
        if line is not None and line.ages and line.first is waiter:
            await self._watch_ages(line, now)

    def join(self, waiter: Waiter) -> Line | None:
        """For one that no ready row matches. None if it is refused."""
        try:
            self._table.hold_place(waiter.wait.waiter)
        except UniformError as refusal:
            self._refuse(waiter, refusal)
            return None
        self.waiting[waiter.wait.waiter] = waiter
        self.takers += int(waiter.wait.wants_head)
        return self._lines.join(waiter)

    def withdraw(self, number: int) -> None:
        if waiter := self.waiting.get(number):
            self._remove(waiter)
            self._answer(waiter, None)

    def _remove(self, waiter: Waiter) -> None:
        del self.waiting[waiter.wait.waiter]
        self.takers -= int(waiter.wait.wants_head)
        self._table.give_up_place(waiter.wait.waiter)
        self._lines.leave(waiter)

    def line_up(self, arrivals: list[RowId], now: int) -> bool:
        """Gives a turn to each line that may find rows now. Says whether there is any."""
        table, lines = self._table, self._lines
        if not self.waiting:
            self.due = NEVER
            return False
        if table.leases.over_max_receives and not self._are_all_peeking():
            table.leases.exhaust_over_max_receives()
        if table.is_withholding and not reads.has_too_many_in_flight(table):
            table.is_withholding = False
            self.look_again(now)
        is_due = self.due <= now
        if not (arrivals or is_due):
            return False
        if is_due:
            self.due = NEVER
        # For each line that is to search, the only rows that can match, if that is known.
        wanted: dict[Line, list[RowId] | None] = {}
        if self._is_due_for_all or table.own_limits.offset > 0:
            self._is_due_for_all, wanted = False, dict.fromkeys(lines.by_request.values())
        else:
            for line in lines.wanting_any:
                wanted[line] = None
            if lines.by_key:
                self._match(arrivals, wanted, now)
            if is_due:
                wanted.update(dict.fromkeys(lines.wanting_ages))
        for line, among in wanted.items():
            line.among = None if among is None else table.store.in_order(among, now)[::-1]
            self._give_turn(line)
        return len(self._turns) > 0

    async def serve(self, now: int) -> bool:
        """The lines that have a turn, oldest waiter first. Says whether any waiter has left."""
        table, count = self._table, 0
        while self._turns:
            line = heappop(self._turns)[1]
            waiter = line.first
            assert waiter is not None
            among = None if line.among is None else _still_ready(line.among, table.lanes)
            is_served = table.store.has_takeable and self._give_head(waiter, now)
            if table.store.has_takeable and not is_served:
                is_served = await self._give_found(waiter, among, now)
                now = table.clock.ms()
            if is_served:
                self._remove(waiter)
                self._give_turn(line)
                count += 1
                if count % _WAITERS_PER_LOOK == 0:
                    if table.time_slice.is_over():
                        await WAKEUP
                    now = table.clock.ms()
                continue
            line.among = None
            if line.ages:
                await self._watch_ages(line, now)
        return count > 0

    def refuse_all(self, refusal: UniformError) -> None:
        for waiter in filter(None, (self._newcomer, *self.waiting.values())):
            self._refuse(waiter, refusal)

    def _match(
        self, arrivals: list[RowId], wanted: dict[Line, list[RowId] | None], now: int
    ) -> None:
        """Spares a line its search when none of the new rows is for it."""
        lanes, is_fifo = self._table.lanes, self._table.store.fifo is not None
        for row_id in dict.fromkeys(arrivals):
            if lanes.state_of(row_id) is not READY:
                continue
            row = fields_of(lanes, row_id)
            for line in self._lines.that_may_want(row):
                known = line.known
                if known is None or not known.passes_steady(row):
                    continue
                if known.varying and not known.varying_test(self._table.clock.wall_at(now))(row):
                    self._watch_age(line, row, now)
                elif known.varying or is_fifo:
                    wanted[line] = None
                elif (among := wanted.setdefault(line, [])) is not None:
                    among.append(row_id)

    def _are_all_peeking(self) -> bool:
        firsts = [line.first for line in self._lines.by_request.values()]
        return all([waiter.wait.select.peek for waiter in firsts if waiter is not None])

    def _refuse(self, waiter: Waiter, refusal: UniformError) -> None:
        self._outbox.refuse(waiter.address, waiter.wait.tag, refusal)

    def _give_turn(self, line: Line) -> None:
        if line.first is not None:
            heappush(self._turns, (line.first.order, line))

    def _give_head(self, waiter: Waiter, now: int) -> bool:
        """False if it needs a search. There must be a ready row."""
        wait, table = waiter.wait, self._table
        # An SQS receive may have to be withheld, which only a search finds out.
        is_simple = wait.wants_head and wait.select.lease_kind is not _RECEIVE
        if wait.reservation_key is not None or not is_simple:
            return False
        if not reads.gives_at_once(table, wait.select.limit, wait.limits):
            return False
        try:
            rows = reads.take_head(table, wait.select, now) if self._may_take(wait) else None
        except Exception as failure:
            self._refuse(waiter, self._outbox.refusal_for(table, failure))
        else:
            self._answer(waiter, rows)
        return True

    async def _give_found(self, waiter: Waiter, among: Iterable[RowId] | None, now: int) -> bool:
        """False if it is to go on waiting."""
        wait, table = waiter.wait, self._table
        try:
            found = await reads.search(table, wait.select, wait.limits, now, None, among)
            if not found:
                return False
            if not self._may_take(wait):
                rows = None
            elif wait.reservation_key is None:
                # The search may have been long, and a lease begins only now.
                rows = await reads.take(table, wait.select, found, table.clock.ms())
            else:
                await reserve_all(table, wait.reservation_key, found)
                # The Read that follows gets the rows. This only says that there are some.
                rows = Rows([b"{}"])
        except Exception as failure:
            self._refuse(waiter, self._outbox.refusal_for(table, failure))
        else:
            self._answer(waiter, rows)
        return True

    def _may_take(self, wait: Wait) -> bool:
        """Raises UniformError while the journal takes no changes."""
        refusal = self._table.journal.refusal
        if refusal is not None and not wait.select.peek:
            raise refusal
        return wait.is_claimed()

    async def _watch_ages(self, line: Line, now: int) -> None:
        table, wall = self._table, self._table.clock.wall_at(now)
        assert line.first is not None
        where = line.first.wait.select.where
        assert where is not None
        # Not the line's own, which is not told of rows that return.
        known = table.store.conditions.find(where)
        moment = await when_any_matches(table.store, known, line.ages, wall)
        if moment < NEVER:
            self.due = min(self.due, now + moment - wall)

    def _watch_age(self, line: Line, row: Fields, now: int) -> None:
        wall = self._table.clock.wall_at(now)
        assert line.known is not None
        for age in line.ages:
            moment = when_it_matches(line.known, row, age, wall, wall + self.due - now)
            self.due = now + moment - wall

    def _answer(self, waiter: Waiter, rows: Rows | None) -> None:
        self._outbox.reply(waiter.address, waiter.wait.tag, Rows([]) if rows is None else rows)


def _still_ready(row_ids: list[RowId], lanes: Lanes) -> Iterator[RowId]:
    """From the end of the list, where those that have been taken are dropped."""
    while row_ids and lanes.state_of(row_ids[-1]) is not READY:
        row_ids.pop()
    for at in range(len(row_ids) - 1, -1, -1):
        yield row_ids[at] if lanes.state_of(row_ids[at]) is READY else MISS
