"""The admin socket: the Redis protocol on a Unix socket, for the shell. Whoever can open the file
is an admin, so only its owner can."""

import os
import socket
from pathlib import Path
from typing import Any

from twisted.internet import tcp, unix
from twisted.internet.error import ConnectionDone
from twisted.python.failure import Failure

from uniform.actors.shared.context import Context
from uniform.grammar.options.servers import ServerOptions
from uniform.protocols.net.poller import ReadPoller
from uniform.protocols.net.server import Server
from uniform.protocols.resp.connection import RespConnection

_OWNER_ONLY = 0o600


def open_control_socket(path: Path) -> socket.socket:
    """Raises OSError. It replaces a socket that nothing is listening on, as a crash leaves."""
    # A socket's address has room for about 100 bytes, so it is given from its open folder.
    address = f"/proc/self/fd/{os.open(path.parent, os.O_PATH)}/{path.name}"
    with socket.socket(socket.AF_UNIX) as probe:
        if path.is_socket() and probe.connect_ex(address) != 0:
            path.unlink()
    listening, usual = socket.socket(socket.AF_UNIX), os.umask(0o777 & ~_OWNER_ONLY)
    try:
        listening.bind(address)
    finally:
        os.umask(usual)
    listening.listen()
    listening.setblocking(False)
    return listening


class ControlServer(Server):
    def __init__(self, context: Context, poller: ReadPoller) -> None:
        options = ServerOptions(timeout_ms=0)
        super().__init__("admin socket", "REDIS", RespConnection, options, context, poller)
        self.is_owners_only = True

    def accept_from(self, reactor: Any, listening: socket.socket) -> None:
        """The socket and its file stay when this server is closed."""
        # adoptStreamPort does the same, but opens the file to everyone.
        port = unix.Port._fromListeningDescriptor(reactor, listening.fileno(), self)
        port.mode, port._shouldShutdown = _OWNER_ONLY, False
        port.startListening()
        self._port: unix.Port | None = port

    def close(self, keeps_clients: bool = False) -> None:
        if port := self._port:
            self._port = None
            # Its own method would delete the file.
            tcp.Port.connectionLost(port, Failure(ConnectionDone()))
        super().close(keeps_clients)
