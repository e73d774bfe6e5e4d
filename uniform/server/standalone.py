"""A service that is in no cluster: it runs its playbook, or standard input, on its own journal."""

from collections.abc import Callable
from traceback import format_exc

from twisted.internet.defer import Deferred
from twisted.internet.task import LoopingCall, deferLater

from uniform.actors.journal.folder_log import Storage
from uniform.actors.runtime.clock import Clock
from uniform.actors.runtime.notes import Level
from uniform.grammar.version import VERSION
from uniform.protocols.net.streams import Stream
from uniform.server.instance import Instance, Process
from uniform.server.playbooks import PlaybookError, Step
from uniform.server.reloader import Reloader, apply_playbook
from uniform.server.start_plan import Playbook


class Standalone:
    def __init__(
        self,
        process: Process,
        storage: Storage | None,
        start: tuple[Playbook, list[Step]] | None,
        load: Callable[[], Deferred[Playbook]],
    ) -> None:
        self.failure: PlaybookError | None = None
        self._process, self._start, self._has_run = process, start, False
        self.instance = instance = Instance(process, Clock(), storage=storage)
        instance.on_idle = self._exit_if_idle
        self.reloader = Reloader(instance.context, load, apply_playbook) if start else None
        self._watch = LoopingCall(self._check_while_idle)
        self._watch.clock = process.reactor
        kept, note = "rows live in memory only", instance.context.log.note
        if storage:
            rows = storage.replay.row_count
            kept = f"rows are journalled in {storage.folder.path}, which had {rows}"
        note(Level.CRIT, "uniform", f"Uniform {VERSION}; {kept}")
        if storage and storage.folder.torn:
            note(Level.CRIT, "journal", storage.folder.torn)

    def begin(self) -> None:
        self.instance.begin(self._run())
        if log := self.instance.database.log:
            log.may_block = False
            self._watch.start(60)

    async def stop(self) -> None:
        instance = self.instance
        await instance.drain(is_last=True)
        await self._until_saved()
        held = instance.context.sizes.row_count()
        if held and not instance.database.log:
            rows = "row is" if held == 1 else "rows are"
            instance.note("uniform", f"{held} {rows} dropped, as there is no journal")
        if self._watch.running:
            self._watch.stop()
        instance.close()

    def _check_while_idle(self) -> None:
        self.instance.context.journal.record_clock_step()
        if log := self.instance.database.log:
            log.check_files()

    async def _until_saved(self) -> None:
        log, reactor = self.instance.database.log, self._process.reactor
        deadline = reactor.seconds() + self._process.settings.shutdown_seconds
        while log and log.check_files():
            if reactor.seconds() > deadline:
                self.instance.note("journal", "rows may be lost, as no snapshot could be written")
                return
            await deferLater(reactor, 0.05)

    async def _run(self) -> None:
        console = self.instance.console
        try:
            if self._start and self.reloader:
                await console.play(*self._start, self.reloader.allow)
            else:
                await console.serve(Stream(self._process.reactor, 0))
        except PlaybookError as failure:
            self._fail(str(failure))
            self.failure = failure
            self._process.shut_down(1)
        except OSError as failure:
            self._fail(f"a standard stream failed: {failure.strerror}")
        except Exception:
            self._fail(format_exc())
        self._has_run = True
        self._exit_if_idle()

    def _exit_if_idle(self) -> None:
        if self._has_run and self.instance.is_idle:
            self._process.shut_down(int(self.instance.console.failed))

    def _fail(self, cause: str) -> None:
        self.instance.console.failed = True
        self.instance.note("uniform", cause)
