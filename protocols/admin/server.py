"""The ADMIN server, which keeps a history for as long as it listens."""

from uniform.actors.runtime.notes import Level
from uniform.protocols.admin.history import History
from uniform.protocols.net.server import Ports, Server


class AdminServer(Server):
    history: History

    def listen(self, ports: Ports) -> None:
        if not self.opening.called:
            self.history = History(self.context)
        super().listen(ports)
        url = f"{'https' if self.tls else 'http'}://{self.address}/"
        self.context.log.note(Level.INFO, f"server {self.name}", f"the dashboard is at {url}")

    def close(self, keeps_clients: bool = False) -> None:
        if self.opening.called:
            self.history.close()
        super().close(keeps_clients)
