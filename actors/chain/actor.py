"""The chain actor: one table's procs.

Each request is a coroutine, so one that is waiting for another table, or has come round a loop and
is waiting for this very chain, holds up no other.
"""

from itertools import islice
from traceback import format_exc
from typing import TypeAlias

from thespian.actors import Actor, ActorAddress, ActorExitRequest

from uniform.actors.chain import requests
from uniform.actors.chain.job import Job, Setup
from uniform.actors.chain.proc import Proc, ProcStats
from uniform.actors.messages.correlator import Correlator
from uniform.actors.messages.envelopes import Batch, GetStats, Reply
from uniform.actors.messages.notices import ConfigureChain, Stop
from uniform.actors.messages.requests import RequestContext
from uniform.actors.runtime.ids import UuidSupply
from uniform.actors.runtime.notes import Level, Note
from uniform.actors.shared.logger import COMPLAINT_INTERVAL_MS, unquoted
from uniform.grammar.errors import UniformError

_Group: TypeAlias = list[tuple[Batch, ActorAddress]]
_MOST_IN_A_GROUP = 64


class ChainActor(Actor):
    def __init__(self) -> None:
        super().__init__()
        self.uuids = UuidSupply()
        self._procs: dict[str, Proc] = {}
        self._setup: Setup | None = None
        self._jobs = 0
        # The pushes that will be one job, once the messages that are waiting have been handled.
        self._group: _Group | None = None
        self._is_stopping = False

    def receiveMessage(self, message: object, sender: ActorAddress) -> None:
        if type(message) is Batch and self._setup:
            self._begin(self._setup, message, sender)
        elif isinstance(message, ConfigureChain):
            self._configure(message)
        elif isinstance(message, GetStats):
            stats = {name: proc.stats.shown(self.clock.ms()) for name, proc in self._procs.items()}
            self.send(sender, Reply(message.tag, stats))
        elif isinstance(message, Stop):
            self._is_stopping = True
            self._exit_if_stopped()
        else:
            self.calls.receive(message)

    def _configure(self, configure: ConfigureChain) -> None:
        if self._setup is None:
            self._send = self._myRef.actor_send
            self.calls = Correlator(self.myAddress, self._send)
        self.clock, self._log = configure.clock, configure.log
        self.journal, self.busy_tables = configure.journal, configure.busy_tables
        known, self._procs = self._procs, {}
        for spec in configure.procs:
            proc = known.get(spec.name)
            if proc is None or proc.spec is not spec:
                proc = Proc(spec, proc.stats if proc else ProcStats())
                proc.stats.failed_at = None
            self._procs[spec.name] = proc
        enabled = [proc for proc in self._procs.values() if proc.options.enabled]
        self._setup, self._group = Setup(configure.table, enabled, configure.routes), None

    def _begin(self, setup: Setup, batch: Batch, sender: ActorAddress) -> None:
        if self._is_stopping and not self._jobs:
            # Its exit is already on the way, and would leave a new job unanswered.
            self._send(sender, Reply(batch.tag, batch.failed(True)))
            return
        may_share = requests.are_pushes(batch.statements) and setup.treats_all_alike()
        if may_share and self._group is not None and len(self._group) < _MOST_IN_A_GROUP:
            self._group.append((batch, sender))
            return
        job = Job(self, setup, batch.limits, batch.context or RequestContext({}, {}))
        group = [(batch, sender)]
        self._group = group if may_share else self._group
        self._jobs += 1
        job.task.start(self._serve(job, group))

    async def _serve(self, job: Job, group: _Group) -> None:
        """Several clients' pushes share the messages to the tables, and any locks on those."""
        if self._is_open(group):
            await self.calls.yield_turn(job.task)
            if self._is_open(group):
                self._group = None
        try:
            statements = [statement for batch, _ in group for statement in batch.statements]
            outcomes = await requests.serve(job, statements)
        except Exception:
            self._note(Level.CRIT, f"table {job.table}", format_exc())
            outcomes = []
        remaining = iter(outcomes)
        for batch, sender in group:
            own = list(islice(remaining, len(batch.statements))) or batch.failed(False)
            self._send(sender, Reply(batch.tag, own, job.record, job.pause_ms))
        self._jobs -= 1
        self._exit_if_stopped()

    def _is_open(self, group: _Group) -> bool:
        return group is self._group

    def _exit_if_stopped(self) -> None:
        if self._is_stopping and not self._jobs:
            self.send(self.myAddress, ActorExitRequest())

    def _note(self, level: Level, source: str, text: str) -> None:
        if self._log is not None:
            self.send(self._log, Note(level, source, text))

    def report(self, proc: Proc, refusal: UniformError, rows: int) -> None:
        proc.stats.note_failure(rows, unquoted(refusal), now := self.clock.ms())
        if now >= proc.quiet_until:
            proc.quiet_until = now + COMPLAINT_INTERVAL_MS
            self._note(Level.ERROR, f"proc {proc.name}", proc.stats.last_error)
