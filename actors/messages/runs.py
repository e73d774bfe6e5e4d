"""Runs: neighbouring commands of one kind, which travel and are answered as one.

Each command still succeeds or fails on its own. The outcomes of a batch answer its first commands
in order: `Counts` and `Popped` say how many they answer, and any other outcome answers one.
"""

from typing import Any, TypeAlias

from mypy_extensions import mypyc_attr

from uniform.actors.rows.taken import Taken
from uniform.grammar.errors import UniformError
from uniform.grammar.statements import Ack, Insert, Select, TableStatement


@mypyc_attr(acyclic=True)
class Run:
    table: str
    size: int

    def first(self) -> TableStatement:
        raise NotImplementedError

    def after(self, count: int) -> "Run":
        raise NotImplementedError


@mypyc_attr(acyclic=True)
class Pushes(Run):
    """Answered with the table's length after each."""

    def __init__(self, table: str, values: list[bytes], stops_at_refusal: bool = False) -> None:
        self.table, self.size, self.values = table, len(values), values
        self.stops_at_refusal = stops_at_refusal

    def __getnewargs__(self) -> tuple[object, ...]:
        return self.table, self.values

    def first(self) -> Insert:
        return Insert(self.table, self.values[:1])

    def after(self, count: int) -> "Pushes":
        return Pushes(self.table, self.values[count:], self.stops_at_refusal)


@mypyc_attr(acyclic=True)
class Pops(Run):
    """A SELECT of one row, which neither sleeps nor waits, so many times."""

    def __init__(self, select: Select, size: int) -> None:
        self.table, self.size, self.select = select.table, size, select
        self.wants_head = wants_head(select)

    def __getnewargs__(self) -> tuple[object, ...]:
        return self.select, self.size

    def first(self) -> Select:
        return self.select

    def after(self, count: int) -> "Pops":
        return Pops(self.select, self.size - count)


@mypyc_attr(acyclic=True)
class Acks(Run):
    """Answered with 1 for each receipt that was live, and 0 for the others."""

    def __init__(self, table: str, receipts: list[bytes]) -> None:
        self.table, self.size, self.receipts = table, len(receipts), receipts

    def __getnewargs__(self) -> tuple[object, ...]:
        return self.table, self.receipts

    def first(self) -> Ack:
        return Ack(self.table, self.receipts[:1])

    def after(self, count: int) -> "Acks":
        return Acks(self.table, self.receipts[count:])


Batchable: TypeAlias = Run | TableStatement


@mypyc_attr(acyclic=True)
class Counts:
    """A number, or a refusal, for each of the first commands of a run."""

    def __init__(self, counts: list[int | UniformError], may_refuse: bool = False) -> None:
        self.counts, self.may_refuse = counts, may_refuse

    def __getnewargs__(self) -> tuple[object, ...]:
        return (self.counts,)


@mypyc_attr(acyclic=True)
class Popped:
    """For the first `commands` of a run of pops: a row each, until the rows run out. Rows that are
    leased are not `taken`."""

    def __init__(self, rows: list[bytes], commands: int, taken: Taken | None) -> None:
        self.rows, self.commands, self.taken = rows, commands, taken

    def __getnewargs__(self) -> tuple[object, ...]:
        return self.rows, self.commands, self.taken


def wants_head(select: Select) -> bool:
    """Whether it takes the first rows as they are, and so needs no search."""
    # Compiled, each read of a typed field would be checked against all the types it may have.
    fields: Any = select
    is_choosy = fields.where is not None or fields.offset or fields.needs_one_of
    return not (is_choosy or fields.columns or fields.peek)


def commands_in(statement: object) -> int:
    return statement.size if isinstance(statement, Run) else 1


def commands_answered(outcome: object) -> int:
    if isinstance(outcome, Counts):
        return len(outcome.counts)
    return outcome.commands if isinstance(outcome, Popped) else 1


def first_command(statement: Batchable) -> TableStatement:
    return statement.first() if isinstance(statement, Run) else statement
