"""Reading playbooks, and checking them by running them against a database that is thrown away."""

import errno
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

from msgspec import Struct
from twisted.internet import task

from uniform.actors.catalog.host import Client, Listener
from uniform.actors.database import Database
from uniform.actors.journal.replay import Replay
from uniform.actors.runtime.clock import Clock
from uniform.actors.runtime.notes import Note
from uniform.actors.session.session import Session
from uniform.actors.worker.context import WorkerContext
from uniform.actors.worker.pipeline import Pipeline
from uniform.grammar import statements as st
from uniform.grammar.errors import Code, UniformError
from uniform.grammar.formats.buffers import table_in
from uniform.grammar.options.servers import ServerOptions, addresses_in
from uniform.grammar.parsing.plans import PlanCache
from uniform.grammar.parsing.scripts import Passage, ScriptSplitter
from uniform.grammar.values import Fields
from uniform.protocols.net.server import Sockets, cannot_listen, open_sockets
from uniform.protocols.net.tls import context_for
from uniform.protocols.sinks.registry import Streams, pipelines_for
from uniform.server.runner import PlaybookRunner


class PlaybookError(Exception):
    """Its text is the one line to show the user."""


class Step(Struct, frozen=True):
    passage: Passage
    statement: st.Statement


def load(paths: Iterable[str], streams: Streams, reservations: Sockets | None = None) -> list[Step]:
    """The checked statements, in the order in which to run them.

    Given `reservations`, this also binds the servers' ports, so that one in use is reported while
    there is still a terminal to report it to.
    """
    plans = PlanCache()
    steps = []
    for passage in (passage for path in paths for passage in _passages(Path(path))):
        try:
            steps.append(Step(passage, plans.parse(passage.checked_text())))
        except UniformError as refusal:
            raise PlaybookError(passage.blame(refusal)) from None
    return DryRun(streams, reservations).run(steps)


def dry_run(steps: list[Step], streams: Streams, replay: Replay) -> list[Step]:
    """A second dry run, from what the journal has. Raises PlaybookError."""
    kept = replay.copy(with_rows=_depend_on_rows(steps, replay))
    return DryRun(streams, None).run(steps, kept)


def _depend_on_rows(steps: list[Step], replay: Replay) -> bool:
    """Whether a step's outcome can turn on the journal's rows, which are slow to load twice."""
    tables = {definition.name for definition in replay.definitions()}
    indexes = {n: index for each in replay.definitions() for n, index in each.indexes.items()}
    for step in steps:
        match st.without_metadata(step.statement):
            case st.Insert(table) if table in tables:
                pass
            case st.TableStatement():
                return True
            case st.DropTable(name):
                tables.discard(name)
            case st.DropIndex(name):
                indexes.pop(name, None)
            case st.CreateIndex(name, _, options) if options.unique and options.table in tables:
                if indexes.get(name) != options:
                    return True
    return False


def _passages(path: Path) -> Iterator[Passage]:
    files = sorted(path.glob("[!.]*.uniform")) if path.is_dir() else [path]
    if not files:
        raise PlaybookError(f"{path}: this folder has no .uniform files")
    for file in files:
        try:
            text = file.read_text("utf-8-sig", errors="surrogateescape")
        except OSError as failure:
            raise PlaybookError(f"{file}: {failure.strerror}") from None
        splitter = ScriptSplitter(str(file))
        yield from splitter.feed(text)
        yield from splitter.finish()


class DryRun:
    """A host for a dry run: time is fake, nothing is logged and nobody is served."""

    def __init__(self, streams: Streams, reservations: Sockets | None) -> None:
        self._streams, self._reservations = streams, reservations
        self._has_workers = False
        self._in_use: set[tuple[str, int]] = set()
        self._stopped = False
        self._ordered: list[Step] = []
        self._failure: PlaybookError | None = None

    def run(self, steps: list[Step], replay: Replay | None = None) -> list[Step]:
        timers, started = task.Clock(), time.time()
        clock = Clock(timers.seconds, lambda: started + timers.seconds())
        database = Database(timers, clock, self, replay=replay, awaits_playbook=True)
        database.context.activity.is_starting = True
        session = Session(database.context, "playbook")
        session.mailbox.task.start(self._play(session, deque(steps)))
        while not self._stopped and (calls := timers.getDelayedCalls()):
            timers.advance(min(call.getTime() for call in calls) - timers.seconds())
        database.close()
        if self._failure:
            raise self._failure
        return self._ordered

    async def _play(self, session: Session, steps: deque[Step]) -> None:
        runner = PlaybookRunner(session, is_playbook=True)
        await runner.expect(step.statement for step in steps)
        while steps and not (self._stopped or session.quit):
            step = steps[0]
            try:
                await runner.run(step.statement)
                self._ordered.append(steps.popleft())
            except UniformError as refusal:
                if self._might_pass_with_workers(step, refusal):
                    self._ordered.append(steps.popleft())
                elif not _bring_forward_table(refusal, steps):
                    self._failure = PlaybookError(step.passage.blame(refusal))
                    break
        self._stopped = True

    def _might_pass_with_workers(self, step: Step, refusal: UniformError) -> bool:
        """Workers do nothing in a dry run. In the real one they might have made room by this step,
        though they need a pause to clear the duplicates that a unique index would meet."""
        is_index = isinstance(st.without_metadata(step.statement), st.CreateIndex)
        if is_index and not any(isinstance(each.statement, st.Pause) for each in self._ordered):
            return False
        return self._has_workers and refusal.code in (Code.TABLE_FULL, Code.DUPLICATE_KEY)

    def listen(self, name: str, protocol: str, options: ServerOptions) -> Listener:
        # Port 0 stands for a free port, so it clashes with nothing and need not be kept.
        fixed = {(host, port) for host, port in addresses_in(options.bind) if port}
        context_for(options)
        if fixed & self._in_use:
            raise cannot_listen(options.bind, errno.EADDRINUSE)
        if self._reservations is not None:
            for address, listening in open_sockets(options.bind, self._reservations).items():
                if address in fixed:
                    self._reservations[address] = listening
                else:
                    listening.close()
        self._in_use |= fixed
        return _FakeListener(lambda: self._in_use.difference_update(fixed))

    def build_pipelines(self, worker: WorkerContext[Any]) -> list[Pipeline]:
        """Building them checks them. The worker gets none, and so does nothing."""
        pipelines_for(worker, self._streams)
        self._has_workers = True
        return []

    def note_finished_worker(self) -> None:
        pass

    def write_log(self, note: Note) -> None:
        pass

    def halt(self, cause: str) -> None:
        """Nothing to do: the exception that caused it propagates, and ends the start."""

    def shut_down(self) -> None:
        self._stopped = True


def _bring_forward_table(refusal: UniformError, steps: deque[Step]) -> bool:
    """If the first step lacks a table that a later one creates, put that one first."""
    if refusal.code is not Code.NO_TABLE or isinstance(steps[0].statement, st.Drop):
        return False
    for at, step in enumerate(steps):
        creates = isinstance(step.statement, st.CreateTable) and step.statement.name
        if at > 0 and creates == table_in(refusal.about or ""):
            del steps[at]
            steps.appendleft(step)
            return True
    return False


class _FakeListener:
    """Stands in for a server during a dry run."""

    def __init__(self, release: Callable[[], None]) -> None:
        self._release = release

    def clients(self) -> Iterable[Client]:
        return ()

    def status(self) -> Fields:
        return {}

    def configure(self, options: ServerOptions) -> None:
        context_for(options)

    def close(self, when_port_is_free: Callable[[], None]) -> None:
        self._release()
        when_port_is_free()
