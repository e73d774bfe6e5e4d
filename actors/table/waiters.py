"""The clients that are waiting for a table's rows, oldest first."""

from collections.abc import Iterator

from msgspec import Struct
from thespian.actors import ActorAddress

from uniform.actors.messages import Wait
from uniform.actors.table.entries import Entry, fields_of
from uniform.actors.table.table import Table
from uniform.grammar.errors import Code, UniformError
from uniform.grammar.predicates import compile_condition
from uniform.grammar.values import Fields


class Waiter(Struct):
    wait: Wait
    address: ActorAddress


class Waiters:
    def __init__(self, table: Table) -> None:
        self.waiting: dict[int, Waiter] = {}
        self._table = table

    def add(self, waiter: Waiter) -> None:
        most = self._table.options.long_poll_max_clients
        if len(self.waiting) >= most:
            cause = f"'{self._table.name}' already has {most} waiting clients (LongPollMaxClients)"
            raise UniformError(Code.TOO_MANY_WAITERS, cause)
        self.waiting[waiter.wait.waiter] = waiter

    def worth_a_look(self, arrivals: list[Entry] | None, now: int) -> Iterator[Waiter]:
        """The waiters whom these new rows may serve; with None, all of them."""
        decoded: list[Fields] = []
        for waiter in list(self.waiting.values()):
            if not self._table.store.held:
                return
            select, bounds = waiter.wait.select, self._table.bounds_with(waiter.wait.bounds)
            # With an offset, a new row can also push an old one into view.
            if arrivals and select.where is not None and not (select.offset or bounds.offset):
                decoded = decoded or [fields_of(entry) for entry in arrivals]
                if not any(map(compile_condition(select.where, now), decoded)):
                    continue
            yield waiter
