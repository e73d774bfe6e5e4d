"""The admin socket: the Redis protocol on a Unix socket, for the shell. Whoever can open the file
is an admin, so only its owner can."""

import os
import socket
from pathlib import Path

from uniform.actors.shared.context import Context
from uniform.grammar.options.servers import ServerOptions
from uniform.protocols.net.poller import ReadPoller
from uniform.protocols.net.server import Server
from uniform.protocols.net.transport import Port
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

    def accept_from(self, listening: socket.socket) -> None:
        """The socket and its file stay when this server is closed."""
        self._port: Port | None = Port(self.poller, listening, self.serve)

    def close(self, keeps_clients: bool = False) -> None:
        if port := self._port:
            self._port = None
            port.stop()
        super().close(keeps_clients)
