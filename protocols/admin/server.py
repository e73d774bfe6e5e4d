"""The ADMIN server, which keeps a history for as long as it listens."""

import socket
from collections.abc import Callable
from typing import Any

from uniform.actors.runtime.notes import Level
from uniform.protocols.admin.history import History
from uniform.protocols.net.server import Server


class AdminServer(Server):
    def listen(self, reactor: Any, *sockets: socket.socket) -> None:
        super().listen(reactor, *sockets)
        self.history = History(self.context)
        url = f"{'https' if self.tls else 'http'}://{self.address}/"
        self.context.log.note(Level.INFO, f"server {self.name}", f"the dashboard is at {url}")

    def close(self, when_port_is_free: Callable[[], None] = lambda: None) -> None:
        self.history.close()
        super().close(when_port_is_free)
