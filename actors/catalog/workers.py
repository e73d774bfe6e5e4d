"""The actors of the workers. One that is changed hands over to a new actor once it is idle."""

from collections.abc import Callable
from functools import partial

from msgspec import Struct
from msgspec.structs import replace
from thespian.actors import Actor, ActorAddress
from twisted.internet.defer import Deferred

from uniform.actors.catalog.definitions import Definition, Draft, blaming
from uniform.actors.catalog.host import Host
from uniform.actors.messages.notices import Stop
from uniform.actors.runtime.notes import Level
from uniform.actors.shared.context import Context
from uniform.actors.worker.actor import OpenWorker, SetPaused, WorkerActor
from uniform.actors.worker.context import WorkerContext
from uniform.actors.worker.session_pool import SessionPool
from uniform.actors.worker.stats import WorkerStats
from uniform.grammar.definitions import Kind, is_same
from uniform.grammar.options.workers import WorkerOptions, WorkerSpec


class WorkerEntry(Struct):
    # They outlast a change of its options.
    stats: WorkerStats
    address: ActorAddress | None = None
    is_leaving: bool = False
    # What starts once the actor that is leaving has gone.
    successor: OpenWorker | None = None


class Workers:
    def __init__(self, catalog: Actor, context: Context, host: Host) -> None:
        self.entries: dict[str, WorkerEntry] = {}
        self._catalog, self._context, self._host = catalog, context, host
        # The actors that have been told to stop, each with what to do once it has.
        self._leaving: dict[int, tuple[ActorAddress, list[Callable[[], None]]]] = {}
        # The numbers of the actors that may still take rows, and the names that await a successor.
        self._unfinished: set[int | str] = set()

    def prepare(self, draft: Draft) -> dict[str, OpenWorker]:
        """Starts nothing. Raises UniformError if a worker could not run."""
        openings = {}
        for name, old, new in draft.changed(Kind.WORKER):
            if new and _can_run(new):
                with blaming(new.key):
                    openings[name] = self._opening(new, self._stats_for(old, new))
        return openings

    def commit(
        self, draft: Draft, openings: dict[str, OpenWorker], is_patient: bool
    ) -> list[Deferred[None]]:
        """Each of the results fires when a dropped worker has gone."""
        drops: list[Deferred[None]] = []
        for name, old, new in draft.changed(Kind.WORKER):
            if new:
                self._change(name, old, new, openings.get(name))
            elif old:
                entry = self.entries.pop(name)
                self._set_successor(name, entry, None)
                if entry.address:
                    drops.append(gone := Deferred[None]())
                    self._stop(entry.address, is_patient).append(partial(gone.callback, None))
        self._host.note_workers(len(self._unfinished))
        return drops

    def stop_all(self) -> None:
        for name, entry in self.entries.items():
            self._set_successor(name, entry, None)
            if entry.address and not entry.is_leaving:
                self._replace(name, entry)
        for address, _ in self._leaving.values():
            self._catalog.send(address, Stop())
        self._host.note_workers(len(self._unfinished))

    def note_finished(self, address: ActorAddress) -> None:
        self._unfinished.discard(address.addressDetails)
        self._host.note_workers(len(self._unfinished))

    def note_exit(self, address: ActorAddress) -> None:
        if address.addressDetails in self._leaving:
            for callback in self._leaving.pop(address.addressDetails)[1]:
                callback()
            self.note_finished(address)

    def _opening(self, worker: Definition, stats: WorkerStats) -> OpenWorker:
        context = self._context
        spec = WorkerSpec(worker.key.name, worker.spec.type, worker.options, worker.spec.metadata)
        sessions = SessionPool(context, spec.name, spec.metadata, spec.options.concurrency)
        parts = WorkerContext[WorkerOptions](
            spec, sessions, context.timers, context.clock.wall_seconds
        )
        return OpenWorker(
            context, spec, parts.query, sessions, self._host.build_pipelines(parts), stats
        )

    def _stats_for(self, old: Definition | None, new: Definition) -> WorkerStats:
        if old and old.spec.type == new.spec.type:
            return self.entries[new.key.name].stats
        log = self._context.log

        def note(level: Level, text: str) -> None:
            log.note(level, str(new.key), text)

        return WorkerStats(self._context.clock, note)

    def _change(
        self, name: str, old: Definition | None, new: Definition, opening: OpenWorker | None
    ) -> None:
        stats = opening.stats if opening else self._stats_for(old, new)
        entry = self.entries.setdefault(name, WorkerEntry(stats))
        is_running, entry.stats = entry.address and not entry.is_leaving, stats
        if entry.address and is_running and old and opening and _differ_at_most_in_pause(old, new):
            self._catalog.send(entry.address, SetPaused(new.options.paused))
            return
        self._set_successor(name, entry, opening)
        if is_running:
            self._replace(name, entry)
        elif entry.address is None:
            self._start_successor(name, entry)

    def _replace(self, name: str, entry: WorkerEntry) -> None:
        assert entry.address
        entry.is_leaving = True
        self._stop(entry.address, True).append(partial(self._start_successor, name, entry))

    def _stop(self, address: ActorAddress, is_patient: bool) -> list[Callable[[], None]]:
        self._catalog.send(address, Stop(is_patient))
        return self._leaving.setdefault(address.addressDetails, (address, []))[1]

    def _set_successor(self, name: str, entry: WorkerEntry, opening: OpenWorker | None) -> None:
        entry.successor = opening
        if opening:
            self._unfinished.add(name)
        else:
            self._unfinished.discard(name)

    def _start_successor(self, name: str, entry: WorkerEntry) -> None:
        entry.address, entry.is_leaving = None, False
        if opening := entry.successor:
            self._set_successor(name, entry, None)
            entry.address = address = self._catalog.createActor(WorkerActor)
            self._context.base.set_name(address, "worker", name)
            self._unfinished.add(address.addressDetails)
            self._catalog.send(address, opening)


def _can_run(worker: Definition) -> bool:
    return not (worker.is_idle or worker.lacks)


def _differ_at_most_in_pause(old: Definition, new: Definition) -> bool:
    is_alike = old.spec.type == new.spec.type and is_same(old.spec.metadata, new.spec.metadata)
    return is_alike and replace(old.options, paused=new.options.paused) == new.options
