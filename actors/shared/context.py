"""What the sessions and actors of one database have in common."""

from collections.abc import Callable
from itertools import count

from thespian.actors import ActorAddress
from twisted.internet.interfaces import IReactorTime

from uniform.actors.journal.journal import Journal
from uniform.actors.runtime import system
from uniform.actors.runtime.ids import uuids
from uniform.actors.runtime.notes import Level, Note
from uniform.actors.runtime.system import ReactorBase
from uniform.actors.shared.directory import Directory
from uniform.actors.shared.logger import Logger
from uniform.actors.shared.quota import Quota
from uniform.actors.shared.users import Users
from uniform.grammar.parsing.plans import PlanCache
from uniform.grammar.values import Fields


class Context:
    # Set by the database once it has made the catalog, which itself needs the context.
    catalog: ActorAddress

    def __init__(
        self,
        clock: IReactorTime,
        now: Callable[[], float],
        write_log: Callable[[Note], None],
        max_memory: int | None,
    ) -> None:
        self.clock, self.now = clock, now
        self.is_stopping = False
        self.base = ReactorBase(clock, lambda trace: self.log.note(Level.CRIT, "actors", trace))
        self.directory = Directory()
        self.users = Users(self.directory.queues)
        self.log: Logger = Logger(self.base, self.directory, write_log)
        self.plans = PlanCache()
        self.uuids = uuids()
        self.session_numbers = count(1)
        self.quota = Quota(max_memory)
        self.journal: Journal | None = None
        self._started = now()

    def status(self) -> Fields:
        return {
            "Uptime": int(self.now() - self._started),
            "Compiled": not system.__file__.endswith(".py"),
            "Actor_messages": sum(cell.handled for cell in self.base.cells.values()),
            "Actor_errors": sum(cell.errors for cell in self.base.cells.values()),
            "Resident_bytes": self.quota.resident_bytes(),
            "Max_memory": self.quota.max_memory,
            "Journal_bytes": self.journal.disk_bytes if self.journal else None,
            "Journal_compactions": self.journal.compactions if self.journal else None,
            "Plan_cache_size": len(self.plans),
            "Plan_cache_hits": self.plans.hits,
            "Plan_cache_misses": self.plans.misses,
        }
