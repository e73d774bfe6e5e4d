"""The backups and exports that clients are reading.

Each keeps alive the rows that it has yet to send, even once they have left their tables. So there
are only a few, and one ends when its reader goes or stops.
"""

from collections.abc import Callable, Iterator

from twisted.internet.interfaces import IDelayedCall, IReactorTime

from uniform.actors.journal.pieces import Piece
from uniform.grammar.errors import Code, UniformError
from uniform.grammar.limits import BACKUP_IDLE_SECONDS, MAX_BACKUPS


class _Backup:
    def __init__(self, is_wanted: Callable[[], bool]) -> None:
        self.is_wanted = is_wanted
        # None while it is being gathered.
        self.pieces: Iterator[Piece] | None = None
        self.read_at = 0.0


class Backups:
    """By the numbers of their sessions."""

    def __init__(self, timers: IReactorTime) -> None:
        self._timers = timers
        self._open: dict[int, _Backup] = {}
        self._timer: IDelayedCall | None = None

    def __len__(self) -> int:
        return len(self._open)

    def reserve(self, number: int, is_wanted: Callable[[], bool]) -> None:
        """In place of any that the session has. Raises UniformError if there are too many."""
        self.drop(number)
        self._drop_unwanted()
        if len(self._open) >= MAX_BACKUPS:
            cause = f"{MAX_BACKUPS} backups or exports are under way; try again when one has ended"
            raise UniformError(Code.IN_USE, cause)
        self._open[number] = _Backup(is_wanted)

    def offer(self, number: int, pieces: Iterator[Piece]) -> None:
        backup = self._open[number]
        backup.pieces, backup.read_at = pieces, self._timers.seconds()
        self._drop_unwanted()

    def read(self, number: int) -> list[bytes]:
        """The next piece, or nothing after the last. Raises UniformError if there is no backup."""
        backup = self._open.get(number)
        if backup is None or backup.pieces is None:
            cause = f"no backup is open: one ends once it goes unread for {BACKUP_IDLE_SECONDS} s"
            raise UniformError(Code.NOT_FOUND, cause)
        # Unlisted meanwhile, since a generator that has raised would next seem to have ended.
        self.drop(number)
        for name, data in backup.pieces:
            self._open[number], backup.read_at = backup, self._timers.seconds()
            return [name.encode(), data]
        return []

    def drop(self, number: int) -> None:
        self._open.pop(number, None)

    def _drop_unwanted(self) -> None:
        stale = self._timers.seconds() - BACKUP_IDLE_SECONDS
        for number, backup in list(self._open.items()):
            if backup.pieces is not None and (backup.read_at < stale or not backup.is_wanted()):
                self.drop(number)
        if self._open and not (self._timer and self._timer.active()):
            self._timer = self._timers.callLater(1, self._drop_unwanted)
