"""The catalog actor: it owns the definitions and supervises the rest. No row passes through it."""

from collections import deque
from contextlib import suppress
from functools import partial
from traceback import format_exc

from msgspec import Struct, to_builtins
from thespian.actors import Actor, ActorAddress, ActorExitRequest, ChildActorExited, WakeupMessage
from twisted.internet.defer import Deferred, gatherResults

from uniform.actors.catalog.applier import Applier, has_secrets
from uniform.actors.catalog.concealing import tokens_in
from uniform.actors.catalog.declaring import Declarer
from uniform.actors.catalog.definitions import Draft
from uniform.actors.catalog.differences import changes_in, live_changes
from uniform.actors.catalog.edits import Editor
from uniform.actors.catalog.host import Host
from uniform.actors.catalog.on_demand import OnDemand
from uniform.actors.catalog.show import Reporter
from uniform.actors.journal.replay import Replay
from uniform.actors.messages import requests as msg
from uniform.actors.messages.correlator import Correlator
from uniform.actors.messages.envelopes import CatalogRequest, GetStats, Reply
from uniform.actors.messages.lists import CreateOnDemand, DropTables
from uniform.actors.messages.notices import Stop
from uniform.actors.messages.results import Affected, Done, Result, Rows, report
from uniform.actors.runtime.notes import Level
from uniform.actors.runtime.task import WAKEUP, Task
from uniform.actors.shared.context import Context
from uniform.actors.worker.actor import Finished
from uniform.grammar import statements as st
from uniform.grammar.definitions import Difference, Key, Kind
from uniform.grammar.errors import Code, UniformError, brief, internal_error
from uniform.grammar.values import Fields

# What an empty table takes, roughly.
_TABLE_BYTES = 64 * 1024
# A secret outlasts its definition by so long, in case a power cut brings that back.
_SECRET_SECONDS = 10
_MOST_LINES_LOGGED = 50


class OpenCatalog(Struct, frozen=True):
    """The catalog's first message. It ties the catalog to the process that owns the sockets."""

    context: Context
    host: Host
    replay: Replay


class Catalog(Actor):
    """Takes one request at a time, even when that means waiting for a table."""

    def __init__(self) -> None:
        super().__init__()
        self._requests: deque[tuple[CatalogRequest, ActorAddress]] = deque()
        self._task = Task()
        # The answer in hand is sent once these have fired. Other requests need not wait for that.
        self._awaited: list[Deferred[None]] = []
        self._forget_secrets_at: float | None = None
        self._has_timer = False

    def receiveMessage(self, message: object, sender: ActorAddress) -> None:
        match message:
            case OpenCatalog(context, host, replay):
                self._open(context, host, replay)
            case CatalogRequest():
                self._requests.append((message, sender))
            case Stop():
                self._applier.workers.stop_all()
            case Finished():
                self._applier.workers.note_finished(sender)
            case ChildActorExited(childAddress=address):
                self._applier.workers.note_exit(address)
            case ActorExitRequest():
                return
            case WakeupMessage():
                self._has_timer = False
            case _:
                self._calls.receive(message)
        self._task.wake()

    def _open(self, context: Context, host: Host, replay: Replay) -> None:
        self._context, self._host, self._log = context, host, context.log
        self._calls = Correlator(self.myAddress, self.send)
        self._applier = Applier(self, context, host, self._calls, self._task)
        self._reporter = Reporter(self._applier, context.clock, self._stats_of)
        self._on_demand = OnDemand(context, self._applier, partial(self._edit, may_adopt=False))
        # What came from the journal, and no script's CREATE has taken over yet.
        self._unadopted: set[Key] = set(context.specs.live)
        self._applier.restore(replay)
        context.directory.has_opened_restored = True
        self._task.start(self._serve())

    async def _serve(self) -> None:
        while True:
            while not self._requests:
                self._forget_old_secrets()
                if self._forget_secrets_at is not None and not self._has_timer:
                    self._has_timer = True
                    self.wakeupAfter(self._forget_secrets_at + 1 - self._context.clock.seconds())
                await WAKEUP
            request, sender = self._requests.popleft()
            self._calls.record, self._awaited = 0, []
            outcome: Result | UniformError
            secrets_known = len(self._context.secrets.texts)
            try:
                outcome = await self._answer(request.statement)
            except UniformError as refusal:
                outcome = refusal.with_traceback(None)
                if len(self._context.secrets.texts) > secrets_known:
                    self._forget_secrets_later()
            except Exception:
                self._log.note(Level.CRIT, "catalog", format_exc())
                outcome = internal_error()
            self._applier.tables.tidy()
            # SHOW waits for no commit, so that one can look into a service whose disk is stuck.
            is_show = isinstance(request.statement, st.Show)
            record = 0 if is_show else max(self._calls.record, self._context.directory.record)
            reply = Reply(request.tag, outcome, record)
            gatherResults(self._awaited).addCallback(partial(self._reply, sender, reply))

    def _reply(self, sender: ActorAddress, reply: Reply, _: object) -> None:
        self.send(sender, reply)

    async def _answer(self, request: st.Statement) -> Result:
        match request:
            case st.Show():
                return await self._reporter.show(request)
            case msg.Declare():
                return await self._declare(request)
            case msg.ResumeExpiry():
                self._applier.tables.resume_expiry()
            case st.DefinitionStatement():
                await self._edit(request, may_adopt=False)
            case st.ForSqs(change) | st.Adopt(change):
                await self._edit(change, may_adopt=isinstance(request, st.Adopt))
            case CreateOnDemand():
                return Affected(await self._on_demand.create(request))
            case DropTables(names):
                editor = Editor(self._context, self._applier.definitions)
                for name in names:
                    editor.edit(st.Drop(Kind.TABLE, name))
                await self._apply(editor.draft, is_patient=False)
            case st.Kill():
                self._kill(request)
            case st.Shutdown(must_save=True) if not self._context.journal.log:
                cause = "there is no journal to save to; SHUTDOWN NOSAVE drops the rows"
                raise UniformError(Code.UNSUPPORTED, cause)
            case st.Shutdown():
                self._host.shut_down()
        return Done()

    async def _edit(self, statement: st.DefinitionStatement, may_adopt: bool) -> None:
        if self._context.directory.refusal:
            raise self._context.directory.refusal()
        editor = Editor(self._context, self._applier.definitions)
        old = self._applier.definitions.get(statement.key)
        if may_adopt and old and old.key in self._unadopted and isinstance(statement, st.Create):
            editor.adopt(statement, old)
        else:
            editor.edit(statement)
        if not (may_adopt or isinstance(statement, st.Drop)):
            self._claim_room(editor.draft)
        await self._apply(editor.draft, is_patient=False)
        if isinstance(statement, (st.Create, st.Drop)):
            self._unadopted.difference_update(editor.draft.changes)

    async def _declare(self, request: msg.Declare) -> Rows:
        context, tables = self._context, self._applier.tables
        declarer = Declarer(context, self._applier.definitions, request)
        declarer.merge()
        draft = declarer.draft
        # Only a table that seems to be empty is fenced, since one that is fenced refuses rows.
        for is_fenced in (False,) if request.is_dry else (False, True):
            await declarer.keep_tables(partial(tables.has_rows, is_fenced=is_fenced))
        declarer.drop_indexes_of_dropped_tables()
        found: list[Difference] = []
        if request.is_reported:
            found = [
                *changes_in(draft, context.specs),
                *live_changes(draft, context.specs, declarer.kept),
            ]
        await self._apply(draft, request.is_reload, request.is_dry)
        for difference in [] if request.is_dry else found[:_MOST_LINES_LOGGED]:
            self._log.note(Level.INFO, "playbook", str(difference))
        if len(found) > _MOST_LINES_LOGGED and not request.is_dry:
            self._log.note(Level.INFO, "playbook", f"and {len(found) - _MOST_LINES_LOGGED} more")
        return report(to_builtins(found), ("Action", "Kind", "Name", "Detail"))

    async def _apply(self, draft: Draft, is_patient: bool, is_dry: bool = False) -> None:
        if has_secrets(draft):
            self._forget_secrets_later()
        drops = await self._applier.apply(draft, is_patient, is_dry)
        self._awaited = [] if is_patient else drops

    def _claim_room(self, draft: Draft) -> None:
        """A playbook claims none: a start that failed would leave no way to make any."""
        context = self._context
        if context.journal.refusal and (draft.changed(Kind.TABLE) or draft.changed(Kind.INDEX)):
            raise UniformError(context.journal.refusal.code, context.journal.refusal.cause)
        if fresh := [new for _, old, new in draft.changed(Kind.TABLE) if new and not old]:
            # Only through a group can a stream that has filled the memory be drained.
            if not fresh[0].options.group_of:
                context.quota.claim(_TABLE_BYTES)
            context.journal.claim(0, 1, False)

    def _forget_secrets_later(self) -> None:
        self._forget_secrets_at = self._context.clock.seconds() + _SECRET_SECONDS

    def _forget_old_secrets(self) -> None:
        context, due = self._context, self._forget_secrets_at
        if due is None or context.clock.seconds() < due:
            return
        self._forget_secrets_at = None
        if context.directory.record > context.journal.committed:
            self._forget_secrets_later()
            return
        specs = context.specs.live.items()
        context.secrets.keep_only(token for key, spec in specs for token in tokens_in(key, spec))
        # A secret that stays in the file does no harm, as no definition refers to it.
        with suppress(OSError):
            context.secrets.save()

    async def _stats_of(self, address: ActorAddress) -> Fields:
        stats = (await self._calls.ask(address, GetStats(), self._task)).value()
        if isinstance(stats, UniformError):
            raise stats
        return stats

    def _kill(self, kill: st.Kill) -> None:
        clients = self._applier.servers.clients()
        found = [each for each in clients if kill.connection in (each.number, each.peer)]
        if not found:
            cause = f"Connection {brief(kill.connection)} doesn't exist"
            raise UniformError(Code.NO_CONNECTION, cause)
        for client in found:
            (client.interrupt if kill.query_only else client.finish)()
