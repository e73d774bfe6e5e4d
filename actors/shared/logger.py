"""The log: notes from actors and sessions, filtered by level, to the host or to a table."""

from collections.abc import Callable
from itertools import count

from thespian.actors import ActorAddress, DeadEnvelope, PoisonMessage

from uniform.actors.messages.requests import Answer, Batch
from uniform.actors.messages.results import Stored
from uniform.actors.runtime.notes import Level, Note
from uniform.actors.runtime.system import ReactorBase
from uniform.actors.shared.directory import Directory
from uniform.grammar.errors import Code, UniformError
from uniform.grammar.statements import Insert
from uniform.grammar.values import to_json

COMPLAINT_INTERVAL_MS = 10_000


def unquoted(refusal: UniformError) -> str:
    """For logs and SHOW, which must not repeat a row's values."""
    return "Duplicate key" if refusal.code is Code.DUPLICATE_KEY else refusal.cause


class Logger:
    def __init__(
        self, base: ReactorBase, directory: Directory, write: Callable[[Note], None]
    ) -> None:
        self.level = Level.INFO
        self.role = ""
        self.table = ""
        self._directory = directory
        self._write = write
        self._sent: dict[int, Note] = {}
        self._tags = count(1)
        self._cell = base.endpoint(self._receive)
        self.address = self._cell.address
        base.set_name(self.address, "log")

    def note(self, level: Level, source: str, text: str) -> None:
        if level < self.level:
            return
        note, route = Note(level, source, text), self._directory.routes.get(self.table)
        # The log table's own complaints, about being full for one, would never end.
        if route and level > Level.DEBUG and source != f"table {self.table}":
            row = {"level": level.name.lower(), "role": self.role, "source": source, "text": text}
            self._sent[tag := next(self._tags)] = note
            self._cell.actor_send(
                route.writes, Batch([Insert(self.table, [to_json(row)])], tag=tag)
            )
        else:
            self._write(note)

    def _receive(self, message: object, sender: ActorAddress) -> None:
        match message:
            case Note(level, source, text):
                self.note(level, source, text)
            case Answer(tag, [Stored()]) if self._sent[tag].level < Level.CRIT:
                del self._sent[tag]
            case (
                Answer(tag)
                | DeadEnvelope(deadMessage=Batch(tag=tag))
                | PoisonMessage(poisonMessage=Batch(tag=tag))
            ):
                # It was not stored, or is too grave to leave only in a table that may vanish.
                self._write(self._sent.pop(tag))
