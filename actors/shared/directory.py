"""Where each table is, and what stands in front of it. The catalog writes; sessions only read."""

from collections.abc import Callable

from thespian.actors import ActorAddress

from uniform.actors.messages.route import Route
from uniform.actors.shared.queue import Queue
from uniform.grammar.errors import no_such

COOLDOWN_SECONDS = 60


class Directory:
    def __init__(self) -> None:
        self.routes: dict[str, Route] = {}
        self.queues: dict[str, Queue] = {}
        # The tables that came from the journal.
        self.restored: set[str] = set()
        # Those whose options a playbook may yet change, and which until then lose no rows by them.
        self.awaiting_options: set[str] = set()
        # When tables were dropped, for as long as SQS may ask.
        self.dropped_at: dict[str, float] = {}
        # The chain of PING_OFFLINE procs, if there are any.
        self.ping: ActorAddress | None = None
        self.version = 0
        # Told when procs change, since a session may then be waiting at the wrong table.
        self.watchers: dict[int, Callable[[], None]] = {}

    def route(self, table: str) -> Route:
        if (route := self.routes.get(table)) is None:
            raise no_such("Table", table, self.routes)
        return route

    def note_drop(self, table: str, now: float) -> None:
        del self.routes[table], self.queues[table]
        self.restored.discard(table)
        self.awaiting_options.discard(table)
        self.routes.pop(f"@{table}", None)
        recent = {name: at for name, at in self.dropped_at.items() if at > now - COOLDOWN_SECONDS}
        self.dropped_at = recent | {table: now}

    def announce_change(self) -> None:
        self.version += 1
        for watcher in list(self.watchers.values()):
            watcher()
