"""The log interface: where the journal's records go. The data folder is one implementation."""

from typing import Protocol

from uniform.actors.journal.changes import Record
from uniform.grammar.errors import UniformError
from uniform.grammar.values import Fields


class LogListener(Protocol):
    def note_committed(self, number: int) -> None:
        """The records up to this one will outlive the process."""

    def note_room(self, refusal: UniformError | None) -> None:
        """The log's room has changed, so earlier claims are void. If it can take no new changes at
        all, `refusal` says why."""


class Log(Protocol):
    def open(self, listener: LogListener) -> int:
        """Gives the number of the last record that it has."""

    def append(self, record: Record) -> None:
        """It never fails, since memory has changed already. It commits the record when it can."""

    def claim(self, size: int, rows: int, may_use_reserve: bool) -> None:
        """Raises UniformError unless there will be room for so many more bytes and rows."""

    def status(self) -> Fields: ...

    def close(self) -> None: ...
