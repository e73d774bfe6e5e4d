"""Statements that a client sent together, for a protocol that answers each on its own.

Neighbours for one table go to it in one batch, with like pushes, pops and ACKs merged into runs.
"""

from uniform.actors.messages.results import Affected, Outcome, Rows, Stored
from uniform.actors.messages.runs import (
    Acks,
    Batchable,
    Counts,
    Popped,
    Pops,
    Pushes,
    commands_in,
    wants_head,
)
from uniform.actors.session.session import Session
from uniform.grammar.errors import UniformError
from uniform.grammar.statements import Ack, Insert, Select, TableStatement


class Pipeline:
    """The statements must be batchable, and bound to the session."""

    def __init__(
        self, session: Session, statements: list[TableStatement], stops_at_refusal: bool = False
    ) -> None:
        self.is_over, self.is_refused = not statements, False
        self._session, self._statements = session, statements
        self._stops_at_refusal = stops_at_refusal
        self._done, self._most = 0, len(statements)

    async def run_some(self) -> list[Outcome]:
        """The outcome of each of the next statements, and at least of one."""
        session, stops = self._session, self._stops_at_refusal
        table = self._statements[self._done].table
        # Procs take pushes side by side, and so cannot stop at one.
        most = 1 if stops and not session.is_plain(table) else self._most
        statements = self._statements[self._done : self._done + most]
        outcomes: list[Outcome] = []
        for outcome in await session.run_batch(_as_runs(statements, stops), stops):
            if isinstance(outcome, Counts):
                is_push = type(statements[len(outcomes)]) is Insert
                outcomes += [_as_alone(count, is_push, table) for count in outcome.counts]
            elif isinstance(outcome, Popped):
                outcomes += _each_pop(session, outcome)
            else:
                outcomes.append(outcome)
            if stops and isinstance(outcomes[-1], UniformError):
                self.is_refused = True
                break
        # A table that answers a few at a time is not sent all the rest each time.
        self._done, self._most = self._done + len(outcomes), 4 * len(outcomes)
        self.is_over = self.is_refused or self._done == len(self._statements)
        return outcomes


def _as_runs(statements: list[TableStatement], stops_at_refusal: bool) -> list[Batchable]:
    """As many as are for the first one's table."""
    table, start = statements[0].table, 0
    batch: list[Batchable] = []
    while start < len(statements) and statements[start].table == table:
        first = statements[start]
        run: Batchable = first
        if type(first) is Insert:
            if values := _lone_values(statements, start):
                run = Pushes(table, values, stops_at_refusal)
        elif type(first) is Ack:
            if receipts := _lone_values(statements, start):
                run = Acks(table, receipts)
        elif type(first) is Select and first.limit == 1 and wants_head(first):
            stop = start + 1
            while stop < len(statements) and statements[stop] == first:
                stop += 1
            run = Pops(first, stop - start)
        batch.append(run)
        start += commands_in(run)
    return batch


def _lone_values(statements: list[TableStatement], start: int) -> list[bytes]:
    """Of the INSERTs of one row, or the ACKs of one receipt, that follow each other from here."""
    first, values = statements[start], list[bytes]()
    for statement in statements[start:]:
        if type(statement) is not type(first) or statement.table != first.table:
            break
        assert isinstance(statement, (Insert, Ack))
        own = statement.values if isinstance(statement, Insert) else statement.receipts
        if len(own) != 1:
            break
        values.append(own[0])
    return values


def _as_alone(count: int | UniformError, is_push: bool, table: str) -> Outcome:
    if not isinstance(count, int):
        return count
    return Stored(1, count, table) if is_push else Affected(count)


def _each_pop(session: Session, popped: Popped) -> list[Outcome]:
    parts = session.mailbox.split_taken(popped.taken, len(popped.rows))
    outcomes: list[Outcome] = [
        Rows([row], (), 0, parts[at] if parts else None) for at, row in enumerate(popped.rows)
    ]
    for _ in range(popped.commands - len(popped.rows)):
        outcomes.append(Rows([]))
    return outcomes
