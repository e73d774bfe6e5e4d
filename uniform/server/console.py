"""Runs a playbook's statements, or those on standard input, and prints what they give."""

import codecs
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from io import IncrementalNewlineDecoder

from uniform.actors.messages.requests import Declare
from uniform.actors.messages.results import Done, Stored
from uniform.actors.runtime.notes import Level
from uniform.actors.session.session import Session
from uniform.actors.shared.context import Context
from uniform.client import display
from uniform.grammar import statements as st
from uniform.grammar.definitions import Kind
from uniform.grammar.errors import UniformError
from uniform.grammar.parsing.scripts import Passage, ScriptSplitter
from uniform.protocols.net.streams import Stream
from uniform.server.playbooks import PlaybookError, Step
from uniform.server.runner import InputRunner, run_planned
from uniform.server.start_plan import Playbook


class Console:
    def __init__(self, context: Context, name: str, stdout: Stream, stderr: Stream) -> None:
        self.session = Session(context, name)
        self.failed = False
        self._task = self.session.mailbox.task
        self._stdout, self._stderr = stdout, stderr
        self._render = display.as_tables if stdout.is_terminal else display.as_json_lines

    def stop(self) -> None:
        self.session.quit = True
        self.session.mailbox.interrupt()

    async def play(
        self, playbook: Playbook, plan: list[Step], when_defined: Callable[[], None]
    ) -> None:
        """Holds its rows back until it must pause, so that no client meets a half-run playbook."""
        output: list[bytes] = []
        last_definition = [each for each in plan if isinstance(each.statement, Declare)][-1]
        try:
            for step in plan:
                if isinstance(step.statement, st.Pause):
                    await self._print(b"".join(output))
                    output.clear()
                if self.session.quit:
                    break
                result = await run_planned(self.session, step.statement)
                if step is last_definition:
                    when_defined()
                if not isinstance(result, (Done, Stored)):
                    output.append(self._render(result))
        except UniformError as refusal:
            if not self.session.quit:
                # Not awaited, so that the fault is known before a daemon is said to have started.
                if output:
                    self._stdout.write(b"".join(output)).addErrback(lambda _: None)
                raise playbook.blame(refusal, step.passage) from None
        await self._print(b"".join(output))

    async def serve(self, stdin: Stream) -> None:
        splitter = ScriptSplitter("<stdin>")
        utf8 = codecs.getincrementaldecoder("utf-8-sig")("surrogateescape")
        decoder = IncrementalNewlineDecoder(utf8, translate=True)
        runner, has_begun = InputRunner(self.session), False
        await self._restore()
        while not self.session.quit:
            if stdin.is_terminal:
                prompt = b"      -> " if splitter.mid_statement else b"uniform> "
                await self._task.until(self._stderr.write(prompt))
            data = await self._task.until(stdin.read())
            passages = list(splitter.feed(decoder.decode(data, final=not data)))
            passages += [] if data else splitter.finish()
            if passages and not has_begun:
                # What is still to come cannot be known, so the first to arrive stand for it all.
                has_begun = True
                await runner.expect(self._well_formed(passages))
            await self._run_all(runner, passages)
            if not data:
                return

    async def _restore(self) -> None:
        """The folder may be a copy that someone looks into, whose workers must deliver nothing."""
        context = self.session.context
        idle = frozenset(
            key for key in context.specs.live if key.kind in (Kind.SERVER, Kind.WORKER)
        )
        try:
            await self.session.mailbox.ask_catalog(Declare({}, is_whole=True, idle=idle))
        except UniformError as refusal:
            raise PlaybookError(f"{' '.join(refusal.definition or ())}: {refusal.cause}") from None
        if idle:
            text = "the journal's servers and workers are not started, as there is no playbook"
            context.log.note(Level.CRIT, "uniform", text)

    def _well_formed(self, passages: Iterable[Passage]) -> Iterator[st.Statement]:
        for passage in passages if self.session.context.directory.restored else ():
            with suppress(UniformError):
                yield self.session.context.plans.parse(passage.checked_text())

    async def _run_all(self, runner: InputRunner, passages: Iterable[Passage]) -> None:
        for passage in passages:
            if self.session.quit:
                return
            try:
                statement = self.session.context.plans.parse(passage.checked_text())
                await self._print(self._render(await runner.run(statement)))
            except UniformError as refusal:
                self.failed = True
                await self.session.until_committed()
                line = f"{passage.blame(refusal)}\n".encode(errors="replace")
                await self._task.until(self._stderr.write(line))

    async def _print(self, data: bytes) -> None:
        await self.session.until_committed()
        if data:
            await self._task.until(self._stdout.write(data))
