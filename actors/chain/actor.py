"""The chain actor: one table's procs.

Each request is a coroutine, so one that is waiting for another table, or has come round a loop and
is waiting for this very chain, holds up no other.
"""

from collections.abc import Callable
from itertools import count
from traceback import format_exc

import msgspec
from thespian.actors import (
    Actor,
    ActorAddress,
    ActorExitRequest,
    DeadEnvelope,
    PoisonMessage,
)

from uniform.actors.chain import requests
from uniform.actors.chain.job import Job, Setup
from uniform.actors.chain.proc import Proc, ProcStats
from uniform.actors.messages import requests as msg
from uniform.actors.messages.results import Done, Outcome, report
from uniform.actors.rows.documents import Intake
from uniform.actors.runtime.notes import Level, Note
from uniform.actors.runtime.task import WAKEUP
from uniform.actors.shared.logger import COMPLAINT_INTERVAL_MS, unquoted
from uniform.grammar.errors import UniformError, internal_error, no_such


class ChainActor(Actor):
    def __init__(self) -> None:
        super().__init__()
        self.intake = Intake()
        self._procs: dict[str, Proc] = {}
        self._tags = count(1)
        self._callers: dict[int, Job] = {}
        self._answers: dict[int, Outcome] = {}
        self._jobs = 0
        self._retiring = False

    def receiveMessage(self, message: object, sender: ActorAddress) -> None:
        if type(message) is msg.Answer:
            self._resume(message.tag, message.outcomes[0], message.pause_ms)
        elif type(message) is msg.Batch:
            job = Job(
                self,
                self._setup,
                message.limits,
                message.request_context or msg.RequestContext({}, {}),
            )
            self._jobs += 1
            job.task.start(self._serve(job, message, sender))
        else:
            self._handle(message, sender)

    def _handle(self, message: object, sender: ActorAddress) -> None:
        match message:
            case DeadEnvelope(deadMessage=msg.Batch() as batch):
                self._resume(batch.tag, no_such("Table", batch.statements[0].table, ()))
            case PoisonMessage(poisonMessage=msg.Batch() as batch):
                self._resume(batch.tag, internal_error())
            case msg.ConfigureChain():
                self._configure(message)
            case msg.GetStats():
                stats = {name: msgspec.to_builtins(p.tally) for name, p in self._procs.items()}
                self.send(sender, [report([stats])])
            case msg.Stop():
                self._retiring = True
                self._exit_if_retired()

    def _configure(self, configure: msg.ConfigureChain) -> None:
        self._clock: Callable[[], float] = configure.clock
        self._log = configure.log
        known, self._procs = self._procs, {}
        for spec in configure.procs:
            proc = known.get(spec.name)
            if proc is None or proc.spec != spec:
                proc = Proc(spec, proc.tally if proc else ProcStats())
            self._procs[spec.name] = proc
        enabled = [proc for proc in self._procs.values() if proc.options.enabled]
        self._setup = Setup(configure.table, enabled, configure.routes)

    async def _serve(self, job: Job, batch: msg.Batch, sender: ActorAddress) -> None:
        outcomes: list[Outcome]
        try:
            outcomes = await requests.serve(job, batch.statements)
        except Exception:
            self._note(Level.CRIT, f"table {job.table}", format_exc())
            outcomes = [internal_error()] * len(batch.statements)
        wrapped = batch.tag or job.pause_ms
        self.send(sender, msg.Answer(batch.tag, outcomes, job.pause_ms) if wrapped else outcomes)
        self._jobs -= 1
        self._exit_if_retired()

    def _exit_if_retired(self) -> None:
        if self._retiring and not self._jobs:
            self.send(self.myAddress, ActorExitRequest())

    def _note(self, level: Level, source: str, text: str) -> None:
        if self._log is not None:
            self.send(self._log, Note(level, source, text))

    def _resume(self, tag: int, answer: Outcome, pause_ms: int = 0) -> None:
        job, self._answers[tag] = self._callers.pop(tag), answer
        job.pause_ms += pause_ms
        job.task.wake()

    # For jobs

    def now(self) -> int:
        return int(self._clock() * 1000)

    async def call(self, job: Job, address: ActorAddress, batch: msg.Batch) -> Outcome:
        batch.tag = tag = next(self._tags)
        self._callers[tag] = job
        self.send(address, batch)
        await WAKEUP
        return self._answers.pop(tag)

    async def give_way(self, job: Job) -> None:
        """It answers itself, behind all the messages that are waiting."""
        self._callers[tag := next(self._tags)] = job
        self.send(self.myAddress, msg.Answer(tag, [Done()]))
        await WAKEUP
        del self._answers[tag]

    def report(self, proc: Proc, refusal: UniformError, rows: int) -> None:
        proc.tally.failed += rows
        proc.tally.last_error = unquoted(refusal)
        if self.now() >= proc.quiet_until:
            proc.quiet_until = self.now() + COMPLAINT_INTERVAL_MS
            self._note(Level.ERROR, f"proc {proc.name}", proc.tally.last_error)
