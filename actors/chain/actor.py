"""The chain actor: one table's procs.

Each request is a coroutine, so one that is waiting for another table, or has come round a loop and
is waiting for this very chain, holds up no other.
"""

from traceback import format_exc

import msgspec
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


class ChainActor(Actor):
    def __init__(self) -> None:
        super().__init__()
        self.uuids = UuidSupply()
        self._procs: dict[str, Proc] = {}
        self._setup: Setup | None = None
        self._jobs = 0
        self._is_stopping = False

    def receiveMessage(self, message: object, sender: ActorAddress) -> None:
        if type(message) is Batch and self._setup:
            job = Job(self, self._setup, message.limits, message.context or RequestContext({}, {}))
            self._jobs += 1
            job.task.start(self._serve(job, message, sender))
        elif isinstance(message, ConfigureChain):
            self._configure(message)
        elif isinstance(message, GetStats):
            stats = {name: msgspec.to_builtins(proc.stats) for name, proc in self._procs.items()}
            self.send(sender, Reply(message.tag, stats))
        elif isinstance(message, Stop):
            self._is_stopping = True
            self._exit_if_stopped()
        else:
            self.calls.receive(message)

    def _configure(self, configure: ConfigureChain) -> None:
        if self._setup is None:
            self.calls = Correlator(self.myAddress, self._myRef.actor_send)
        self.clock, self._log = configure.clock, configure.log
        self.journal, self.busy_tables = configure.journal, configure.busy_tables
        known, self._procs = self._procs, {}
        for spec in configure.procs:
            proc = known.get(spec.name)
            if proc is None or proc.spec != spec:
                proc = Proc(spec, proc.stats if proc else ProcStats())
            self._procs[spec.name] = proc
        enabled = [proc for proc in self._procs.values() if proc.options.enabled]
        self._setup = Setup(configure.table, enabled, configure.routes)

    async def _serve(self, job: Job, batch: Batch, sender: ActorAddress) -> None:
        try:
            outcomes = await requests.serve(job, batch.statements)
        except Exception:
            self._note(Level.CRIT, f"table {job.table}", format_exc())
            outcomes = batch.failed(False)
        self.send(sender, Reply(batch.tag, outcomes, job.record, job.pause_ms))
        self._jobs -= 1
        self._exit_if_stopped()

    def _exit_if_stopped(self) -> None:
        if self._is_stopping and not self._jobs:
            self.send(self.myAddress, ActorExitRequest())

    def _note(self, level: Level, source: str, text: str) -> None:
        if self._log is not None:
            self.send(self._log, Note(level, source, text))

    def report(self, proc: Proc, refusal: UniformError, rows: int) -> None:
        proc.stats.failed += rows
        proc.stats.last_error = unquoted(refusal)
        if (now := self.clock.ms()) >= proc.quiet_until:
            proc.quiet_until = now + COMPLAINT_INTERVAL_MS
            self._note(Level.ERROR, f"proc {proc.name}", proc.stats.last_error)
