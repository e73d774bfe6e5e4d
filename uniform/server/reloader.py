"""RELOAD: applies what was edited in the playbook of a running service."""

from collections.abc import Awaitable, Callable
from functools import partial

from twisted.internet.defer import Deferred, DeferredLock

from uniform.actors.messages.requests import Declare
from uniform.actors.messages.results import Result
from uniform.actors.runtime.notes import Level
from uniform.actors.session.execute import execute
from uniform.actors.session.session import Session
from uniform.actors.shared.context import Context
from uniform.actors.shared.logger import unquoted
from uniform.actors.worker.session_pool import SessionPool
from uniform.grammar import statements as st
from uniform.grammar.definitions import Kind
from uniform.grammar.errors import Code, UniformError
from uniform.server.playbooks import PlaybookError
from uniform.server.start_plan import Playbook


class Reloader:
    def __init__(
        self,
        context: Context,
        load: Callable[[], Deferred[Playbook]],
        apply: Callable[[Playbook, bool, Session], Awaitable[Result]],
    ) -> None:
        """`load` reads and checks the playbook, without keeping clients waiting."""
        # While the start has definitions yet to apply, which would undo a reload's.
        self._is_too_soon = True
        self._context, self._load, self._apply = context, load, apply
        context.reload = self.reload
        self._sessions, self._lock = SessionPool(context, "reload", {}), DeferredLock()

    def allow(self) -> None:
        self._is_too_soon = False

    def reload(self, is_dry: bool) -> Deferred[Result]:
        """Fails with UniformError, and has then changed nothing."""
        return self._lock.run(lambda: Deferred.fromCoroutine(self._reload(is_dry)))

    def reload_on_signal(self) -> None:
        self.reload(is_dry=False).addErrback(lambda failure: failure.trap(UniformError))

    async def _reload(self, is_dry: bool) -> Result:
        log = self._context.log
        try:
            if self._is_too_soon:
                raise PlaybookError("the playbook is still running, and has more to define")
            playbook = await self._load()
            result = await self._sessions.call(partial(self._apply, playbook, is_dry))
        except PlaybookError as failure:
            if not is_dry:
                log.note(Level.CRIT, "playbook", f"not reloaded, so nothing has changed: {failure}")
            raise UniformError(Code.BAD_VALUE, str(failure)) from None
        if not is_dry:
            log.note(Level.INFO, "playbook", "reloaded")
        return result


async def apply_playbook(playbook: Playbook, is_dry: bool, session: Session) -> Result:
    """Raises PlaybookError."""
    specs, queues = session.context.specs, session.directory.queues
    playbook.check_removals(specs)
    tables = [key for key in playbook.definitions if key.kind is Kind.TABLE]
    new = {key.name for key in tables if not specs.has_had(key)}
    edits = playbook.edits_of(specs)
    try:
        result = await session.mailbox.ask_catalog(
            Declare(edits, is_whole=True, is_reload=True, is_dry=is_dry, is_reported=True)
        )
    except UniformError as refusal:
        raise playbook.blame(refusal) from None
    if not is_dry:
        await _seed(playbook, new & queues.keys(), session)
    return result


async def _seed(playbook: Playbook, tables: set[str], session: Session) -> None:
    """As a restart would have. No later start will, since by then these tables are restored."""
    for step in playbook.steps if tables else ():
        statement = st.without_metadata(step.statement)
        is_setting = isinstance(statement, (st.Set, st.SetMetadata)) and step.edits is None
        try:
            if is_setting or (isinstance(statement, st.Insert) and statement.table in tables):
                await execute(session, step.statement)
        except UniformError as refusal:
            cause = step.passage.blame(UniformError(refusal.code, unquoted(refusal)))
            session.context.log.note(Level.ERROR, "playbook", cause)
    session.reset()
