"""A server's listening sockets and its connections: the `Listener` that the catalog knows."""

import errno
import os
import socket
from collections.abc import Callable, Iterable
from typing import Any

from twisted.internet import protocol
from twisted.internet.defer import Deferred, DeferredList
from twisted.internet.interfaces import IAddress

from uniform.actors.runtime.notes import Level
from uniform.actors.shared.context import Context
from uniform.grammar.errors import Code, UniformError
from uniform.grammar.options.servers import (
    FastcgiOptions,
    ServerOptions,
    addresses_in,
    join_address,
)
from uniform.grammar.values import Fields
from uniform.protocols.net.connection import Connection
from uniform.protocols.net.latency import Latencies
from uniform.protocols.net.poller import ReadPoller
from uniform.protocols.net.tls import context_for

# Listening sockets, by host and port.
Sockets = dict[tuple[str, int], socket.socket]

_WITHOUT_IPV6 = (errno.EADDRNOTAVAIL, errno.EAFNOSUPPORT)


def open_sockets(bind: str, reserved: Sockets) -> Sockets:
    """One for each address of a Bind, all on one port. Any in `reserved` are taken from there."""
    opened: Sockets = {}
    port = 0
    for host, asked in addresses_in(bind):
        try:
            listening = reserved.pop((host, asked), None) or _open_socket(host, port or asked)
        except OSError as failure:
            # localhost also works on a machine that has no ::1.
            if opened and failure.errno in _WITHOUT_IPV6:
                break
            for each in opened.values():
                each.close()
            if opened and asked == 0 and failure.errno == errno.EADDRINUSE:
                return open_sockets(bind, reserved)
            raise cannot_listen(bind, failure.errno or 0) from None
        opened[host, asked], port = listening, listening.getsockname()[1]
    return opened


def _open_socket(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    listening = socket.create_server((host, port), family=family, backlog=socket.SOMAXCONN)
    listening.setblocking(False)
    return listening


def cannot_listen(bind: str, number: int) -> UniformError:
    return UniformError(Code.CANNOT_LISTEN, f"cannot listen on {bind}: {os.strerror(number)}", bind)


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
        self._ports: list[Any] = []
        self._accepted = 0
        self.is_open = True

    def listen(self, reactor: Any, *sockets: socket.socket) -> None:
        addresses = [join_address(*each.getsockname()[:2]) for each in sockets]
        self.address = addresses[0]
        for listening in sockets:
            with listening:
                self._ports.append(
                    reactor.adoptStreamPort(listening.fileno(), listening.family, self)
                )
        text = f"{self.kind} listening on {' and '.join(addresses)}"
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
            stops = [port.stopListening() for port in self._ports]
            DeferredList(stops, consumeErrors=True).addCallback(lambda _: when_port_is_free())
            self._tell_if_emptied()
        else:
            when_port_is_free()

    def _tell_if_emptied(self) -> None:
        if not (self.is_open or self._connections or self.emptied.called):
            self.emptied.callback(None)
