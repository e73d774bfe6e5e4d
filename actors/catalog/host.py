"""What the database needs from the program around it. See uniform/server/service.py."""

from collections.abc import Sequence
from typing import Any, Protocol

from uniform.actors.runtime.notes import Note
from uniform.actors.worker.context import WorkerContext
from uniform.actors.worker.pipeline import Pipeline
from uniform.grammar.errors import UniformError
from uniform.grammar.options.servers import ServerOptions
from uniform.grammar.values import Fields


class Client(Protocol):
    """One connection to a server."""

    number: int
    peer: str

    def status(self) -> Fields: ...

    def may_return_rows_to(self, table: str) -> bool: ...

    def interrupt(self) -> None:
        """End its wait or sleep, if it is in one."""

    def finish(self) -> None:
        """Answer the command in hand, then close."""


class AddressInUse(UniformError):
    pass


class Binding(Protocol):
    """The sockets of one Bind. No client is accepted before the reactor's next turn."""

    def close(self) -> None: ...


class Listener(Protocol):
    name: str
    # The Bind that it listens on, with the port that it got; or nothing.
    bound: str

    def listen(self, binding: Any) -> None: ...

    def unbind(self) -> None:
        """Its ports are free at once. Its clients stay."""

    def clients(self) -> Sequence[Client]: ...

    def status(self) -> Fields: ...

    def configure_like(self, other: Any) -> None:
        """Takes the options and the certificate of another, which has never listened."""

    def close(self, keeps_clients: bool = False) -> None: ...


class Host(Protocol):
    def new_server(self, name: str, protocol: str, options: ServerOptions) -> Listener:
        """It does nothing until it listens. Raises UniformError if its certificate is at fault."""

    def bind(self, listener: Any, bind: str) -> Binding:
        """Raises UniformError if the address cannot be had."""

    def build_pipelines(self, worker: WorkerContext[Any]) -> list[Pipeline]:
        """A worker's sources and sinks. Raises UniformError if they cannot be had."""

    def note_workers(self, count: int) -> None:
        """How many have yet to finish."""

    def write_log(self, note: Note) -> None: ...

    def shut_down(self) -> None: ...

    def halt(self, cause: str) -> None:
        """Ends the process at once, and writes nothing more to the journal."""
