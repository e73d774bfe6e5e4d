"""The log interface: where the journal's records go. A data folder and etcd implement it."""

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

    def note_standing(self, sure_until: float, is_behind: bool) -> None:
        """From a log that another node could take over: the steady time until which none can have,
        and whether so much is uncommitted that clients should wait."""


class Log(Protocol):
    def open(self, listener: LogListener) -> int:
        """Gives the number of the last record that it has."""

    def append(self, record: Record) -> None:
        """It never fails, since memory has changed already. It commits the record when it can."""

    def claim(self, size: int, rows: int, may_use_reserve: bool) -> None:
        """Raises UniformError unless there will be room for so many more bytes and rows."""

    def shortage(self) -> str:
        """Says how little room is left, if it will soon run out."""

    def status(self) -> Fields: ...

    def close(self) -> None: ...
