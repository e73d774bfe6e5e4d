"""The shell itself: reads statements from a person, a pipe or -e, and prints what they give."""

import re
import signal
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from prompt_toolkit import PromptSession
from prompt_toolkit.history import FileHistory, History, InMemoryHistory
from prompt_toolkit.key_binding import KeyBindings, KeyPressEvent
from rich.console import Console

from uniform.actors.messages.results import PLAYBOOK_COLUMNS, Affected, Done, Result, Rows
from uniform.client import display
from uniform.client.blocking import Client, Refused, Reply
from uniform.grammar import statements as st
from uniform.grammar.errors import UniformError
from uniform.grammar.parsing.parser import parse
from uniform.grammar.parsing.scripts import Passage, ScriptSplitter
from uniform.shell import watching
from uniform.shell.completion import StatementCompleter
from uniform.shell.knowledge import help_on, may_hold_a_secret

HISTORY_FILE = ".uniform_history"

_OWN_COMMAND = re.compile(r"\s*(help|top|trace(?!\s+actor\s))\b\s*(.*?)[\s;]*", re.IGNORECASE)


def run_shell(client: Client, scripts: list[str]) -> int:
    shell = Shell(client, is_interactive=not scripts and sys.stdin.isatty())
    if shell.is_interactive:
        shell.serve(client.where)
    elif scripts:
        for script in scripts:
            shell.run_lines(f"{script}\n".splitlines(keepends=True), "-e")
    else:
        sys.stdin.reconfigure(encoding="utf-8-sig", errors="surrogateescape", newline=None)  # type: ignore[union-attr]
        shell.run_lines(sys.stdin, "<stdin>")
    return int(shell.has_failed and not shell.is_interactive)


class Shell:
    def __init__(self, client: Client, is_interactive: bool) -> None:
        self.is_interactive, self.has_failed = is_interactive, False
        self._client, self._is_over = client, False
        self._console = Console(highlight=False) if is_interactive else None
        self._render = display.as_tables if is_interactive else display.as_json_lines

    def serve(self, where: str) -> None:
        print(f"Attached to {where}. SELECT removes rows, and PEEK does not. HELP helps.")
        # The first statement will say so if the service cannot be asked.
        with suppress(Refused, OSError):
            Console(highlight=False).print(*watching.health(self._client), sep="\n")
        prompts = PromptSession[str](
            "uniform> ",
            multiline=True,
            prompt_continuation="      -> ",
            history=_history(),
            completer=StatementCompleter(self._client),
            complete_while_typing=False,
            key_bindings=_enter_when_complete(),
        )
        with suppress(EOFError):
            while not self._is_over:
                try:
                    self.run_lines(f"{prompts.prompt()}\n".splitlines(keepends=True), "")
                except KeyboardInterrupt:
                    continue
                except OSError as failure:
                    self._complain(f"{where}: {failure.strerror or failure}")

    def run_lines(self, lines: Iterable[str], origin: str) -> None:
        splitter = ScriptSplitter(origin)
        for line in () if self._is_over else lines:
            if not splitter.mid_statement and (own := _OWN_COMMAND.fullmatch(line)):
                self._run_own(own[1].lower(), own[2])
                line = "\n"
            self._run_all(splitter.feed(line))
            if self._is_over:
                return
        self._run_all(splitter.finish())

    def _run_own(self, command: str, rest: str) -> None:
        try:
            if command == "help":
                print(help_on(rest), flush=True)
            elif command == "trace" and not rest:
                self._complain("trace needs a name; SHOW ACTORS lists them")
            elif command == "trace":
                watching.trace(self._client, rest, self._console)
            elif self._console:
                watching.top(self._client, self._console)
            else:
                self._complain("top needs a terminal")
        except Refused as refusal:
            self._complain(str(refusal))

    def _run_all(self, passages: Iterator[Passage]) -> None:
        for passage in passages:
            if self._is_over:
                return
            try:
                self._run(passage.text, st.without_metadata(parse(passage.checked_text())))
            except UniformError as refusal:
                self._complain(passage.blame(refusal).removeprefix(":"))
            except Refused as refusal:
                place = f"{passage.origin}:{passage.line}: " if passage.origin else ""
                self._complain(f"{place}{refusal}")

    def _run(self, text: str, statement: st.Statement) -> None:
        self._is_over = isinstance(statement, (st.Quit, st.Shutdown))
        if isinstance(statement, st.Quit) or not self._is_meant(statement):
            return
        with self._finishing_despite_ctrl_c():
            _print(self._render(_as_result(self._client.run(text), statement)), statement)

    @contextmanager
    def _finishing_despite_ctrl_c(self) -> Iterator[None]:
        """Popped rows cannot be asked for again, so a first Ctrl-C only ends any wait for them."""

        def interrupt(*_: object) -> None:
            signal.signal(signal.SIGINT, signal.default_int_handler)
            self._client.hang_up()

        signal.signal(signal.SIGINT, interrupt)
        try:
            yield
        finally:
            if signal.signal(signal.SIGINT, signal.default_int_handler) is not interrupt:
                self._client.close()
                self._complain("Interrupted. The session's metadata and variables are reset.")
                raise KeyboardInterrupt

    def _is_meant(self, statement: st.Statement) -> bool:
        if not (self.is_interactive and isinstance(statement, st.Select)):
            return True
        if statement.limit is not None or statement.peek or statement.lease_ms:
            return True
        which = "every row" if statement.where is None else "every matching row"
        print(f"Without LIMIT, this removes {which} from {statement.table}. PEEK would only look.")
        with suppress(EOFError):
            return input("Remove them? [y/N] ").strip().lower() in ("y", "yes")
        return False

    def _complain(self, text: str) -> None:
        self.has_failed, self._is_over = True, False
        print(display.cell(text).plain, file=sys.stderr, flush=True)


def _print(output: bytes, statement: st.Statement) -> None:
    try:
        with open(sys.stdout.fileno(), "wb", closefd=False) as stream:
            stream.write(output)
    except OSError as failure:
        pops = isinstance(statement, st.Select) and not (statement.peek or statement.lease_ms)
        loss = "; the rows were popped, and some were not written" if pops else ""
        sys.exit(f"standard output: {failure.strerror}{loss}")


def _as_result(reply: Reply, statement: st.Statement) -> Result:
    if isinstance(reply, list):
        is_playbook = isinstance(statement, st.Show) and statement.topic == "PLAYBOOK"
        return Rows(reply, PLAYBOOK_COLUMNS if is_playbook else ())
    return Affected(reply) if isinstance(reply, int) else Done()


def _enter_when_complete() -> KeyBindings:
    bindings = KeyBindings()

    @bindings.add("enter")
    def enter(event: KeyPressEvent) -> None:
        text, splitter = event.current_buffer.text, ScriptSplitter("")
        list(splitter.feed(f"{text}\n"))
        # So that what can only look, such as SHOW TABLES, needs no semicolon.
        is_whole = _OWN_COMMAND.fullmatch(text) or re.fullmatch(r"(?i)\s*SHOW +\w[^;\n]*", text)
        if splitter.mid_statement and not is_whole:
            event.current_buffer.insert_text("\n")
        else:
            event.current_buffer.validate_and_handle()

    return bindings


class _DiscreetHistory(FileHistory):
    def store_string(self, string: str) -> None:
        if _OWN_COMMAND.fullmatch(string) or not may_hold_a_secret(string):
            super().store_string(string)


def _history() -> History:
    try:
        (path := Path.home() / HISTORY_FILE).touch(0o600)
    except (OSError, RuntimeError):
        return InMemoryHistory()
    return _DiscreetHistory(path)
