"""The log: notes from actors and sessions, filtered by level, to the host or to a table."""

from collections.abc import Callable

from thespian.actors import ActorAddress

from uniform.actors.messages.correlator import Correlator
from uniform.actors.messages.envelopes import Batch
from uniform.actors.messages.results import Stored
from uniform.actors.runtime.notes import Level, Note
from uniform.actors.runtime.system import ReactorBase
from uniform.actors.runtime.task import Task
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
        cell = base.endpoint(self._receive)
        self.address = cell.address
        self._calls = Correlator(cell.address, cell.actor_send)
        base.set_name(self.address, "log")

    def note(self, level: Level, source: str, text: str) -> None:
        if level < self.level:
            return
        note, route = Note(level, source, text), self._directory.routes.get(self.table)
        # The log table's own complaints, about being full for one, would never end.
        if route and level > Level.DEBUG and source != f"table {self.table}":
            task = Task()
            task.start(self._store(note, route.writes, task))
        else:
            self._write(note)

    async def _store(self, note: Note, address: ActorAddress, task: Task) -> None:
        level = note.level.name.lower()
        row = {"level": level, "role": self.role, "source": note.source, "text": note.text}
        call = await self._calls.ask(address, Batch([Insert(self.table, [to_json(row)])]), task)
        # A grave note is not left only in a table, which may vanish.
        if not isinstance(call.value()[0], Stored) or note.level is Level.CRIT:
            self._write(note)

    def _receive(self, message: object, sender: ActorAddress) -> None:
        if isinstance(message, Note):
            self.note(message.level, message.source, message.text)
        else:
            self._calls.receive(message)
