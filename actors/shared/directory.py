"""Where each table is, and what stands in front of it. The catalog writes; sessions only read."""

from collections.abc import Callable, Iterable

from thespian.actors import ActorAddress

from uniform.actors.messages.route import Route
from uniform.actors.shared.queue import Queue
from uniform.actors.shared.stream import Stream
from uniform.grammar.errors import UniformError, no_such
from uniform.grammar.formats.buffers import buffer_of

COOLDOWN_SECONDS = 60


class Directory:
    def __init__(self) -> None:
        self.routes: dict[str, Route] = {}
        self.queues: dict[str, Queue] = {}
        self.streams: dict[str, Stream] = {}
        # Those that declare their columns.
        self.declaring: dict[str, Queue] = {}
        # The tables that came from the journal.
        self.restored: set[str] = set()
        self.has_opened_restored = False
        # When tables were dropped, for as long as SQS may ask.
        self.dropped_at: dict[str, float] = {}
        # The chain of PING_OFFLINE procs, if there are any.
        self.ping: ActorAddress | None = None
        # The highest number that a table has had.
        self.last_table = 0
        # On a standby, which has no tables, it gives the error for any use of one.
        self.refusal: Callable[[], UniformError] | None = None
        self.version = 0
        # The journal's last record that changes a definition.
        self.record = 0
        # By grant and by table, the sessions whose last wait for rows was under that one, until
        # they close. After a change there, one may be at the wrong table, or have no right.
        self._watchers: dict[object, dict[int, Callable[[], None]]] = {}

    def route(self, table: str) -> Route:
        if (route := self.routes.get(table)) is None:
            raise self.no_table(table, self.routes)
        return route

    def no_table(self, table: str, known: Iterable[str]) -> UniformError:
        return self.refusal() if self.refusal else no_such("Table", table, known)

    def read_from(self, table: str) -> dict[str, Route]:
        """The table itself, and the others that procs can lead a read of it to."""
        names = (table, *self.route(table).read_sources)
        return {name: self.routes[name] for name in names if name in self.routes}

    def note_columns(self, queue: Queue) -> None:
        self.declaring.pop(queue.name, None)
        if queue.columns:
            self.declaring[queue.name] = queue

    def note_drop(self, table: str, now: float) -> None:
        if stream := self.streams.get(self.queues[table].options.group_of):
            stream.groups = [each for each in stream.groups if each != table]
        self.streams.pop(table, None)
        del self.routes[table], self.queues[table]
        self.declaring.pop(table, None)
        self.restored.discard(table)
        self.routes.pop(buffer_of(table), None)
        recent = {name: at for name, at in self.dropped_at.items() if at > now - COOLDOWN_SECONDS}
        self.dropped_at = recent | {table: now}

    def watch(self, topics: list[object], session: int, wake: Callable[[], None]) -> None:
        for topic in topics:
            self._watchers.setdefault(topic, {})[session] = wake

    def unwatch(self, topics: list[object], session: int) -> None:
        for topic in topics:
            watchers = self._watchers.get(topic)
            if watchers is not None:
                watchers.pop(session, None)
                if not watchers:
                    del self._watchers[topic]

    def announce_change(self, topics: Iterable[object]) -> None:
        self.version += 1
        for topic in topics:
            for wake in list(self._watchers.get(topic, {}).values()):
                wake()
