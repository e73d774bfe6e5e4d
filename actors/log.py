"""The log: notes from actors and sessions, filtered by level, to the host or to a table."""

from collections import deque
from collections.abc import Callable

from thespian.actors import ActorAddress

from uniform.actors.messages import Batch, Level, Note
from uniform.actors.results import Stored
from uniform.actors.system import ReactorBase
from uniform.grammar.statements import Insert
from uniform.grammar.values import to_json


class Log:
    def __init__(self, base: ReactorBase, write: Callable[[Note], None]) -> None:
        self.level = Level.ERROR
        self.role = ""
        self.table = ""
        self._table_address: ActorAddress | None = None
        self._write = write
        self._sent: deque[Note] = deque()
        self._cell = base.endpoint(self._receive)
        self.address = self._cell.address

    def route_to(self, table: str, address: ActorAddress | None) -> None:
        self.table, self._table_address = table, address

    def note(self, level: Level, source: str, text: str) -> None:
        if level < self.level:
            return
        note = Note(level, source, text)
        # The log table's own complaints, about being full for one, would never end.
        stored = level > Level.DEBUG and source != f"table {self.table}"
        if stored and self._table_address is not None:
            row = {"level": level.name.lower(), "role": self.role, "source": source, "text": text}
            self._sent.append(note)
            self._cell.actor_send(self._table_address, Batch([Insert(self.table, [to_json(row)])]))
        else:
            self._write(note)

    def _receive(self, message: object, sender: ActorAddress) -> None:
        match message:
            case Note(level, source, text):
                self.note(level, source, text)
            case [Stored()] if self._sent[0].level < Level.CRIT:
                self._sent.popleft()
            case _:
                # It was not stored, or is too grave to leave only in a table that may vanish.
                self._write(self._sent.popleft())
