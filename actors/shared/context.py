"""What the sessions and actors of one database have in common."""

from collections.abc import Callable
from itertools import count

from thespian.actors import ActorAddress
from twisted.internet.defer import Deferred
from twisted.internet.interfaces import IReactorTime

from uniform.actors.journal.definitions import StoredDefinitions
from uniform.actors.journal.journal import Journal
from uniform.actors.journal.secret_store import SecretStore
from uniform.actors.messages.results import Result
from uniform.actors.runtime import system
from uniform.actors.runtime.clock import Clock
from uniform.actors.runtime.ids import UuidSupply, spelt_uuids, uuid_texts
from uniform.actors.runtime.notes import Level, Note
from uniform.actors.runtime.system import ReactorBase
from uniform.actors.shared.activity import Activity
from uniform.actors.shared.backups import Backups
from uniform.actors.shared.cluster import Cluster
from uniform.actors.shared.directory import Directory
from uniform.actors.shared.logger import Logger
from uniform.actors.shared.quota import Quota
from uniform.actors.shared.sizes import TableSizes
from uniform.actors.shared.users import Users
from uniform.grammar.definitions import Key
from uniform.grammar.parsing.plans import PlanCache
from uniform.grammar.values import Fields


class Context:
    # Set by the database once it has made the catalog, which itself needs the context.
    catalog: ActorAddress

    def __init__(
        self,
        timers: IReactorTime,
        clock: Clock,
        write_log: Callable[[Note], None],
        halt: Callable[[str], None],
        max_memory: int | None,
        specs: StoredDefinitions,
        secrets: SecretStore,
    ) -> None:
        self.specs, self.secrets = specs, secrets
        # Told which definitions each change has touched.
        self.watch_definitions: Callable[[list[Key]], None] = lambda keys: None
        # Reloads the playbook or, if told that this is a dry run, only says what that would do.
        self.reload: Callable[[bool], Deferred[Result]] | None = None
        self.cluster: Cluster | None = None
        self.timers, self.clock = timers, clock
        self.base = ReactorBase(
            timers, lambda trace: self.log.note(Level.CRIT, "actors", trace), halt, clock.stopwatch
        )
        self.directory = Directory()
        self.users = Users(self.directory)
        self.log: Logger = Logger(self.base, self.directory, write_log)
        self.plans = PlanCache()
        self.uuids, self.uuid_texts = UuidSupply(), uuid_texts()
        self.spelt_uuids = spelt_uuids()
        self.session_numbers = count(1)
        self.activity, self.sizes = Activity(), TableSizes()
        self.quota = Quota(self.sizes, max_memory)
        self.journal = Journal(clock, None, self.base.when_idle)
        self.backups = Backups(timers)
        self._started = clock.seconds()

    def stored_bytes(self) -> int:
        """What a snapshot would come to, roughly."""
        tables = sum(queue.weight for queue in self.directory.queues.values())
        return self.sizes.snapshot_bytes() + tables + self.specs.weight

    def status(self) -> Fields:
        log, cells = self.journal.log, self.base.cells.values()
        return {
            "Uptime": int(self.clock.seconds() - self._started),
            "Compiled": not system.__file__.endswith(".py"),
            "Actor_messages": sum(cell.handled for cell in cells),
            "Actor_errors": sum(cell.errors for cell in cells),
            "Resident_bytes": self.quota.resident_bytes(),
            "Max_memory": self.quota.max_memory,
            **(log.status() if log else {"Journal_bytes": None, "Journal_compactions": None}),
            "Plan_cache_size": len(self.plans),
            "Plan_cache_hits": self.plans.hits,
            "Plan_cache_misses": self.plans.misses,
        }
