"""Checks a playbook by running it against a database that is thrown away."""

import errno
import time
from collections import deque
from collections.abc import Callable, Coroutine, Iterable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from msgspec.structs import replace
from twisted.internet import task

from uniform.actors.catalog.concealing import revealed
from uniform.actors.catalog.host import Binding, Client, Listener
from uniform.actors.database import Database
from uniform.actors.journal.replay import Replay
from uniform.actors.journal.secret_store import SecretStore
from uniform.actors.messages.requests import Declare
from uniform.actors.runtime.clock import Clock
from uniform.actors.runtime.notes import Note
from uniform.actors.session.binding import bound
from uniform.actors.session.execute import execute
from uniform.actors.session.session import Session
from uniform.actors.shared.context import Context
from uniform.actors.worker.context import WorkerContext
from uniform.actors.worker.pipeline import Pipeline
from uniform.grammar import statements as st
from uniform.grammar.definitions import DROPPED, Edits, Key, Kind, is_same
from uniform.grammar.errors import Code, UniformError
from uniform.grammar.formats.buffers import table_in
from uniform.grammar.options.servers import ServerOptions, addresses_in
from uniform.grammar.values import Fields
from uniform.protocols.net.server import cannot_listen
from uniform.protocols.net.tls import context_for
from uniform.protocols.sinks.registry import Streams, pipelines_for
from uniform.server.playbooks import PlaybookError, Step, read, steps_in
from uniform.server.runner import run_planned
from uniform.server.start_plan import Playbook


class DryRun:
    """A host for which time is fake, nothing is logged and nobody is served."""

    def __init__(self, streams: Streams) -> None:
        # Each server that has listened, and on what.
        self.binds: list[tuple[str, str]] = []
        self._streams = streams
        self._in_use: set[tuple[str, int]] = set()
        self._has_workers = self._has_slept = self._stopped = False
        self._failure: PlaybookError | None = None

    def load(self, paths: Iterable[str], started_in: Path | None = None) -> Playbook:
        """By itself, as at a first start. Raises PlaybookError."""
        files = read(paths, started_in)
        steps, checked = deque(steps_in(files)), list[Step]()
        self._run(partial(self._learn, steps, checked), None, None)
        return Playbook(checked, [file for file, text in files if not text])

    def rehearse(
        self, playbook: Playbook, plan: list[Step], replay: Replay, secrets: SecretStore
    ) -> None:
        """From what the journal has. Raises PlaybookError."""
        kept = replay.copy(with_rows=_depends_on_rows(plan, replay))
        self._run(partial(self._follow, playbook, plan), kept, secrets.copy())

    def _run(
        self,
        play: Callable[[Session], Coroutine[Any, Any, None]],
        replay: Replay | None,
        secrets: SecretStore | None,
    ) -> None:
        async def play_and_stop() -> None:
            try:
                await play(session)
            except PlaybookError as failure:
                self._failure = failure
            self._stopped = True

        timers, started = task.Clock(), time.time()
        clock = Clock(timers.seconds, lambda: started + timers.seconds())
        database = Database(timers, clock, self, replay=replay, secrets=secrets)
        database.context.activity.is_starting = True
        session = Session(database.context, "playbook")
        session.mailbox.task.start(play_and_stop())
        while not self._stopped and (calls := timers.getDelayedCalls()):
            timers.advance(min(call.getTime() for call in calls) - timers.seconds())
        database.close()
        if self._failure:
            raise self._failure

    async def _learn(self, steps: deque[Step], checked: list[Step], session: Session) -> None:
        """Puts the steps in the order in which to run them, and notes what each defines."""
        touched: list[Key] = []
        session.context.watch_definitions = touched.extend
        while steps and not (self._stopped or session.quit):
            step = replace(steps[0], statement=bound(session, steps[0].statement))
            touched.clear()
            # Noted first, as nothing is run after a SHUTDOWN, not even the rest of this loop.
            checked.append(step)
            try:
                await execute(session, step.statement)
            except UniformError as refusal:
                if not self._might_pass_with_workers(step.statement, refusal):
                    if not _bring_forward_table(refusal, steps):
                        raise PlaybookError(step.passage.blame(refusal)) from None
                    checked.pop()
                    continue
            checked[-1] = replace(step, edits=_edits_by(step.statement, touched, session.context))
            self._has_slept |= isinstance(step.statement, st.Pause)
            steps.popleft()
        if session.transaction:
            begin = [s for s in checked if isinstance(st.without_metadata(s.statement), st.Begin)][
                -1
            ]
            unended = UniformError(Code.SYNTAX, "this transaction is never committed")
            raise PlaybookError(begin.passage.blame(unended))

    async def _follow(self, playbook: Playbook, plan: list[Step], session: Session) -> None:
        for step in plan:
            if self._stopped or session.quit:
                return
            try:
                await run_planned(session, step.statement)
            except UniformError as refusal:
                if not self._might_pass_with_workers(step.statement, refusal):
                    raise playbook.blame(refusal, step.passage) from None
            self._has_slept |= isinstance(step.statement, st.Pause)

    def _might_pass_with_workers(self, statement: st.Statement, refusal: UniformError) -> bool:
        """Workers do nothing in a dry run. In the real one they might have made room by this step,
        though they need a pause to clear the duplicates that a unique index would meet."""
        is_index = isinstance(st.without_metadata(statement), (st.Create, Declare))
        if is_index and not self._has_slept:
            return False
        return self._has_workers and refusal.code in (Code.TABLE_FULL, Code.DUPLICATE_KEY)

    # The database's host

    def new_server(self, name: str, protocol: str, options: ServerOptions) -> Listener:
        context_for(options)
        return _FakeListener(name)

    def bind(self, listener: Listener, bind: str) -> Binding:
        # Port 0 stands for a free port, so it clashes with nothing.
        fixed = {(host, port) for host, port in addresses_in(bind) if port}
        if fixed & self._in_use:
            raise cannot_listen(bind, errno.EADDRINUSE)
        self._in_use |= fixed
        self.binds.append((listener.name, bind))
        return _FakeBinding(bind, partial(self._in_use.difference_update, fixed))

    def build_pipelines(self, worker: WorkerContext[Any]) -> list[Pipeline]:
        """Building them checks them. The worker gets none, and so does nothing."""
        pipelines_for(worker, self._streams)
        self._has_workers = True
        return []

    def note_workers(self, count: int) -> None:
        pass

    def write_log(self, note: Note) -> None:
        pass

    def halt(self, cause: str) -> None:
        """Nothing to do: the exception that caused it propagates, and ends the start."""

    def shut_down(self) -> None:
        self._stopped = True


def _edits_by(statement: st.Statement, touched: list[Key], context: Context) -> Edits | None:
    inner, live = st.without_metadata(statement), context.specs.live
    if not (touched or isinstance(inner, st.DefinitionStatement)):
        return None
    edits: Edits = {
        key: revealed(key, live[key], context.secrets) if key in live else DROPPED
        for key in touched
    }
    if isinstance(inner, st.Drop):
        edits[inner.key] = DROPPED
    elif isinstance(inner, st.Create) and inner.key not in live:
        # An index that met duplicates, which workers may yet clear.
        edits[inner.key] = inner.spec
    return edits


def _depends_on_rows(plan: list[Step], replay: Replay) -> bool:
    """Whether a step's outcome can turn on the journal's rows, which are slow to load twice."""
    for statement in (st.without_metadata(step.statement) for step in plan):
        if isinstance(statement, st.TableStatement):
            is_restored = Key(Kind.TABLE, statement.table) in replay.specs.live
            if is_restored or not isinstance(statement, st.Insert):
                return True
        for key, spec in statement.edits.items() if isinstance(statement, Declare) else ():
            is_unique = key.kind is Kind.INDEX and spec and spec.block.get("Unique")
            if is_unique and not is_same(spec, replay.specs.live.get(key)):
                return True
    return False


def _bring_forward_table(refusal: UniformError, steps: deque[Step]) -> bool:
    """If the first step lacks a table that a later one creates, put that one first."""
    if refusal.code is not Code.NO_TABLE or isinstance(steps[0].statement, st.Drop):
        return False
    wanted = Key(Kind.TABLE, table_in(refusal.about or ""))
    for at, step in enumerate(steps):
        if at > 0 and isinstance(step.statement, st.Create) and step.statement.key == wanted:
            del steps[at]
            steps.appendleft(step)
            return True
    return False


class _FakeBinding:
    def __init__(self, bind: str, release: Callable[[], None]) -> None:
        self.bind, self._release = bind, release

    def close(self) -> None:
        self._release()


class _FakeListener:
    def __init__(self, name: str) -> None:
        self.name, self.bound = name, ""
        self._binding: _FakeBinding | None = None

    def listen(self, binding: _FakeBinding) -> None:
        self._binding, self.bound = binding, binding.bind

    def unbind(self) -> None:
        if self._binding:
            self._binding.close()
        self._binding, self.bound = None, ""

    def clients(self) -> Sequence[Client]:
        return ()

    def status(self) -> Fields:
        return {}

    def configure_like(self, other: Listener) -> None:
        pass

    def close(self, keeps_clients: bool = False) -> None:
        self.unbind()
