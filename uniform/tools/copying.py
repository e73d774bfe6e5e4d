"""The command lines of `uniform backup`, `export` and `import`."""

import shlex
import signal
from argparse import ArgumentParser, Namespace
from collections.abc import Callable
from pathlib import Path

from uniform.client.attach import add_target_flags, attached
from uniform.client.wording import counted
from uniform.server.settings import number_reader
from uniform.tools.backup import backup
from uniform.tools.exporting import export_rows
from uniform.tools.importing import import_rows

COMMANDS = ("backup", "export", "import")


def add_commands(add_parser: Callable[..., ArgumentParser]) -> None:
    command = add_parser("backup", help="copy a running service into a new data folder")
    command.add_argument("new_folder", type=Path, metavar="NEW_FOLDER")
    add_target_flags(command)

    command = add_parser("export", help="write a running service's rows as JSON lines")
    add = command.add_argument
    add_target_flags(command)
    add("-o", "--output", type=_file, metavar="FILE", help="a new file; otherwise stdout")
    add("--table", action="append", default=[], metavar="NAME", help="only this; may be repeated")
    add("--plaintext", action="store_true", help="also tables that have an ENCRYPT_ON_READ")

    command = add_parser("import", help="store the lines of an export, or plain JSON lines")
    add = command.add_argument
    add("file", type=_file, metavar="FILE", help="a file, or - for stdin")
    add_target_flags(command)
    kind = command.add_mutually_exclusive_group().add_argument
    kind("--table", metavar="NAME", help="the lines are plain: push each into this table")
    kind("--append", action="store_true", help="add an export to tables that have rows")
    add(
        "--from-line",
        type=number_reader(1, 10**9 - 1),
        default=1,
        metavar="N",
        help="go on with an import that stopped at this line",
    )


def run(given: Namespace) -> None:
    # So that a tool which is told to stop tidies up, and says how far it came.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with attached(given) as client:
        if given.command == "backup":
            size, folder = backup(client, given.new_folder), shlex.quote(str(given.new_folder))
            print(f"Wrote {size} bytes. To restore, start Uniform with --data-dir {folder}")
        elif given.command == "export":
            count = export_rows(client, given.output, given.table, given.plaintext)
            if given.output:
                print(f"Wrote {counted(count)} to {given.output}")
        else:
            count = import_rows(client, given.file, given.table, given.append, given.from_line)
            print(f"{counted(count)} went in")


def _file(text: str) -> Path | None:
    return None if text == "-" else Path(text)
