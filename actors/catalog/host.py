"""What the database needs from the program around it. See uniform/server/service.py."""

from collections.abc import Callable, Iterable
from typing import Any, Protocol

from uniform.actors.runtime.notes import Note
from uniform.actors.worker.context import WorkerContext
from uniform.actors.worker.pipeline import Pipeline
from uniform.grammar.options.servers import ServerOptions
from uniform.grammar.values import Fields


class Client(Protocol):
    """One connection to a server."""

    number: int
    peer: str

    def status(self) -> Fields: ...

    def interrupt(self) -> None:
        """End its wait or sleep, if it is in one."""

    def finish(self) -> None:
        """Answer the command in hand, then close."""


class Listener(Protocol):
    def clients(self) -> Iterable[Client]: ...

    def status(self) -> Fields: ...

    def configure(self, options: ServerOptions) -> None: ...

    def close(self, when_port_is_free: Callable[[], None]) -> None: ...


class Host(Protocol):
    def listen(self, name: str, protocol: str, options: ServerOptions) -> Listener:
        """Raises UniformError if the address cannot be had."""

    def build_pipelines(self, worker: WorkerContext[Any]) -> list[Pipeline]:
        """A worker's sources and sinks. Raises UniformError if they cannot be had."""

    def note_finished_worker(self) -> None:
        """Called once for each worker whose pipelines were built."""

    def write_log(self, note: Note) -> None: ...

    def shut_down(self) -> None: ...

    def halt(self, cause: str) -> None:
        """Ends the process at once, and writes nothing more to the journal."""
