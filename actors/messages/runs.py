"""Runs: neighbouring commands of one kind, which travel and are answered as one statement.

Each command still succeeds or fails on its own. The outcomes of a batch answer its first commands
in order: `Counts` and `Rows` say how many they answer, and any other outcome answers one.
"""

from msgspec.structs import replace

from uniform.grammar.statements import Ack, Insert, Select, TableStatement


class Run(TableStatement, frozen=True):
    def size(self) -> int:
        raise NotImplementedError

    def first(self) -> TableStatement:
        raise NotImplementedError

    def after(self, count: int) -> "Run":
        raise NotImplementedError


class Pushes(Run, frozen=True):
    """Answered with the table's length after each."""

    values: list[bytes]

    def size(self) -> int:
        return len(self.values)

    def first(self) -> Insert:
        return Insert(self.table, self.values[:1])

    def after(self, count: int) -> "Pushes":
        return Pushes(self.table, self.values[count:])


class Pops(Run, frozen=True):
    """A SELECT of one row, so many times."""

    select: Select
    times: int

    def size(self) -> int:
        return self.times

    def first(self) -> Select:
        return self.select

    def after(self, count: int) -> "Pops":
        return replace(self, times=self.times - count)


class Acks(Run, frozen=True):
    """Answered with 1 for each receipt that was live, and 0 for the others."""

    receipts: list[bytes]

    def size(self) -> int:
        return len(self.receipts)

    def first(self) -> Ack:
        return Ack(self.table, self.receipts[:1])

    def after(self, count: int) -> "Acks":
        return Acks(self.table, self.receipts[count:])


def commands_in(statement: TableStatement) -> int:
    return statement.size() if isinstance(statement, Run) else 1


def first_command(statement: TableStatement) -> TableStatement:
    return statement.first() if isinstance(statement, Run) else statement
