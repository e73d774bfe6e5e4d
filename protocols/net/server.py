"""A listening socket and its connections: the `Listener` that the catalog knows."""

import os
import socket
from collections.abc import Callable, Iterable
from typing import Any

from twisted.internet import protocol
from twisted.internet.defer import Deferred
from twisted.internet.interfaces import IAddress

from uniform.actors.runtime.notes import Level
from uniform.actors.shared.context import Context
from uniform.grammar.errors import Code, UniformError
from uniform.grammar.options.servers import (
    FastcgiOptions,
    ServerOptions,
    join_address,
    split_address,
)
from uniform.grammar.values import Fields
from uniform.protocols.net.connection import Connection
from uniform.protocols.net.latency import Latencies
from uniform.protocols.net.poller import ReadPoller
from uniform.protocols.net.tls import context_for


def open_socket(bind: str) -> socket.socket:
    host, port = split_address(bind)
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listening = socket.create_server((host, port), family=family, backlog=socket.SOMAXCONN)
    except OSError as failure:
        raise cannot_listen(bind, failure.errno or 0) from None
    listening.setblocking(False)
    return listening


def cannot_listen(bind: str, errno: int) -> UniformError:
    return UniformError(Code.CANNOT_LISTEN, f"cannot listen on {bind}: {os.strerror(errno)}", bind)


class Server(protocol.ServerFactory):
    noisy = False

    def __init__(
        self,
        name: str,
        kind: str,
        connection_class: type[Connection],
        options: ServerOptions,
        context: Context,
        poller: ReadPoller,
    ) -> None:
        self._connection_class = connection_class
        self.name = name
        self.options = options
        self.context = context
        self.poller = poller
        self.tls = context_for(options)
        self.latencies = Latencies()
        self.is_owners_only = False
        self.emptied: Deferred[None] = Deferred()
        self.kind = kind
        self._connections: dict[int, Connection] = {}
        self._accepted = 0
        self.is_open = True

    def listen(self, reactor: Any, listening: socket.socket) -> None:
        with listening:
            self.address = join_address(*listening.getsockname()[:2])
            self._port = reactor.adoptStreamPort(listening.fileno(), listening.family, self)
        text = f"{self.kind} listening on {self.address}"
        self.context.log.note(Level.INFO, f"server {self.name}", text)

    @property
    def is_web(self) -> bool:
        return isinstance(self.options, FastcgiOptions)

    def buildProtocol(self, addr: IAddress | None) -> Any:
        return self._connection_class(self)

    def opened(self, connection: Connection) -> None:
        self._accepted += 1
        self._connections[connection.number] = connection

    def closed(self, connection: Connection) -> None:
        del self._connections[connection.number]
        self._tell_if_emptied()

    def clients(self) -> Iterable[Connection]:
        return list(self._connections.values())

    def status(self) -> Fields:
        return {
            "Address": self.address,
            "Connections": len(self._connections),
            "Accepted": self._accepted,
            "Answers": sum(self.latencies.counts),
            "LatencyMs": round(self.latencies.seconds * 1000),
            "Latencies": [*self.latencies.counts],
        }

    def configure(self, options: ServerOptions) -> None:
        """The certificate is read again, which is how a renewed one is taken up."""
        self.tls, self.options = context_for(options), options
        for connection in self.clients():
            connection.configure(options)

    def close(self, when_port_is_free: Callable[[], None] = lambda: None) -> None:
        self._stop_listening(when_port_is_free)
        for connection in self.clients():
            connection.finish()

    def wind_down(self) -> None:
        self._stop_listening(lambda: None)
        for connection in self.clients():
            connection.wind_down()

    def _stop_listening(self, when_port_is_free: Callable[[], None]) -> None:
        if self.is_open:
            self.is_open = False
            self._port.stopListening().addBoth(lambda _: when_port_is_free())
            self._tell_if_emptied()
        else:
            when_port_is_free()

    def _tell_if_emptied(self) -> None:
        if not (self.is_open or self._connections or self.emptied.called):
            self.emptied.callback(None)
