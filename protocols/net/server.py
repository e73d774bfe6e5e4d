"""A server's listening sockets and its connections: the `Listener` that the catalog knows."""

import errno
import os
import socket

from twisted.internet.defer import Deferred

from uniform.actors.catalog.host import AddressInUse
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
from uniform.protocols.net.traffic import Traffic
from uniform.protocols.net.transport import Port, Transport

# Listening sockets, by host and port.
Sockets = dict[tuple[str, int], socket.socket]

_WITHOUT_IPV6 = (errno.EADDRNOTAVAIL, errno.EAFNOSUPPORT)
_SECONDS_WITHOUT_TIMEOUT = 0.01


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


def reserve(bind: str, reserved: Sockets) -> None:
    """Binds the addresses now, for `open_sockets` to take later. Port 0 is only tried."""
    for address, listening in open_sockets(bind, reserved).items():
        if address[1]:
            reserved[address] = listening
        else:
            listening.close()


def _open_socket(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    listening = socket.create_server((host, port), family=family, backlog=socket.SOMAXCONN)
    listening.setblocking(False)
    return listening


def cannot_listen(bind: str, number: int) -> UniformError:
    kind = AddressInUse if number == errno.EADDRINUSE else UniformError
    return kind(Code.CANNOT_LISTEN, f"cannot listen on {bind}: {os.strerror(number)}", bind)


class Ports:
    """A server's listening sockets, in the poller."""

    def __init__(self, server: "Server", bind: str, sockets: list[socket.socket]) -> None:
        self.addresses = [join_address(*each.getsockname()[:2]) for each in sockets]
        self.bound = f"{bind.rpartition(':')[0]}:{self.addresses[0].rpartition(':')[2]}"
        self._ports = [Port(server.poller, each, server.serve) for each in sockets]

    def duplicates(self) -> list[socket.socket]:
        """They go on listening once these are closed."""
        copies = [port.socket.dup() for port in self._ports]
        for each in copies:
            # `dup` has made it, and so the original, blocking.
            each.setblocking(False)
        return copies

    def accept_waiting(self) -> None:
        for port in self._ports:
            port.accept_some(socket.SOMAXCONN)

    def close(self) -> None:
        while self._ports:
            (port := self._ports.pop()).stop()
            port.socket.close()


class Server:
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
        # These fire when it first listens, and when it is closed and has no more clients.
        self.opening: Deferred[None] = Deferred()
        self.emptied: Deferred[None] = Deferred()
        self.kind = kind
        self._connections: dict[int, Connection] = {}
        self.ports: Ports | None = None
        self.address = self.bound = ""
        self._accepted = self._commands_of_former_clients = 0
        self.is_open = True
        # The numbers of the connections whose timeouts have yet to be started.
        self._new: list[int] = []

    def listen(self, ports: Ports) -> None:
        self.ports, self.address, self.bound = ports, ports.addresses[0], ports.bound
        if not self.opening.called:
            self.opening.callback(None)
        text = f"{self.kind} listening on {' and '.join(ports.addresses)}"
        self.context.log.note(Level.INFO, f"server {self.name}", text)

    def unbind(self) -> None:
        if self.ports:
            self.ports.accept_waiting()
        self._close_ports()

    @property
    def is_web(self) -> bool:
        return isinstance(self.options, FastcgiOptions)

    def serve(self, transport: Transport) -> None:
        self._connection_class(self).open(transport)

    def opened(self, connection: Connection) -> None:
        self._accepted += 1
        self._connections[connection.number] = connection
        if not self._new:
            self.context.timers.callLater(_SECONDS_WITHOUT_TIMEOUT, self._start_timeouts)
        self._new.append(connection.number)

    def _start_timeouts(self) -> None:
        new, self._new = self._new, []
        for connection in filter(None, map(self._connections.get, new)):
            connection.start_timeout()

    def closed(self, connection: Connection) -> None:
        del self._connections[connection.number]
        self._commands_of_former_clients += connection.commands
        self._tell_if_emptied()
        if not (self.is_open or self._connections):
            # Not at once: that may close the poller, which may be what is running this.
            self.context.timers.callLater(0, self._tell_if_emptied)

    def clients(self) -> list[Connection]:
        return list(self._connections.values())

    def traffic(self) -> Traffic:
        clients = self.clients()
        waiting = sum(each.session.mailbox.waiting for each in clients)
        commands = self._commands_of_former_clients + sum(each.commands for each in clients)
        return Traffic(len(clients), waiting, self._accepted, commands)

    def status(self) -> Fields:
        return {
            "Address": self.address,
            "Connections": len(self._connections),
            "Accepted": self._accepted,
            "Answers": sum(self.latencies.counts),
            "LatencyMs": round(self.latencies.seconds * 1000),
            "Latencies": [*self.latencies.counts],
        }

    def configure_like(self, other: "Server") -> None:
        self.tls, self.options = other.tls, other.options
        for connection in self.clients():
            connection.configure(self.options)

    def close(self, keeps_clients: bool = False) -> None:
        if keeps_clients:
            self.unbind()
        self._stop_listening()
        for connection in [] if keeps_clients else self.clients():
            connection.finish()

    def wind_down(self) -> None:
        self._stop_listening()
        for connection in self.clients():
            connection.wind_down()

    def _stop_listening(self) -> None:
        self.is_open = False
        self._close_ports()
        self._tell_if_emptied()

    def _close_ports(self) -> None:
        if self.ports:
            self.ports.close()
        self.ports, self.bound = None, ""

    def _tell_if_emptied(self) -> None:
        if not (self.is_open or self._connections or self.emptied.called):
            self.emptied.callback(None)
