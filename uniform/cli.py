"""The `uniform` command."""

import gc
import sys
from argparse import ArgumentParser
from pathlib import Path
from typing import Any

from twisted.internet import reactor

from uniform.client.attach import add_target_flags, attached, parse_with_target
from uniform.grammar.version import VERSION
from uniform.protocols.net.streams import Stream
from uniform.protocols.sinks.registry import Streams
from uniform.server import playbooks
from uniform.server.service import START_FAILURES, UniformService
from uniform.server.settings import Settings, add_flags, apply_flags
from uniform.tools import copying
from uniform.tools.decrypt import KEY_VARIABLE, decrypt
from uniform.tools.repair import repair


def main() -> None:
    # Or a tenth of a second would go on collecting the modules at exit.
    gc.freeze()
    arguments = parse_with_target(parser := _parser())
    settings = apply_flags(parser, arguments)
    try:
        if arguments.command == "check":
            steps = playbooks.load(arguments.paths, Streams(Stream(reactor, 1), Stream(reactor, 2)))
            print(f"OK: {len(steps)} statements")
        elif arguments.command == "decrypt":
            decrypt(arguments.paths, arguments.key_file)
        elif arguments.command == "shell":
            # Imported only now, to keep a terminal's libraries out of every server.
            from uniform.shell.main import run_shell

            with attached(arguments) as client:
                sys.exit(run_shell(client, arguments.execute))
        elif arguments.command in copying.COMMANDS:
            copying.run(arguments)
        elif arguments.command == "repair":
            repair(arguments.folder, arguments.new_folder)
        else:
            sys.exit(_serve(reactor, settings))
    except START_FAILURES as failure:
        sys.exit(str(failure))


def _parser() -> ArgumentParser:
    parser = ArgumentParser(
        prog="uniform",
        description="An in-memory queue database. Without -c it runs statements from stdin.",
    )
    parser.add_argument("--version", action="version", version=f"Uniform {VERSION}")
    add_flags(parser)
    commands = parser.add_subparsers(dest="command", metavar="COMMAND")
    check = commands.add_parser("check", help="check playbooks without serving them")
    check.add_argument("paths", nargs="+", metavar="PATH")
    reader = commands.add_parser("decrypt", help="print the rows in files that a worker encrypted")
    reader.add_argument("paths", nargs="+", metavar="FILE", help="a file, or - for stdin")
    reader.add_argument(
        "--key-file", metavar="PATH", help=f"holds the key; otherwise ${KEY_VARIABLE}, or a prompt"
    )
    mender = commands.add_parser("repair", help="salvage a damaged data folder into a new one")
    mender.add_argument("folder", type=Path, metavar="FOLDER")
    mender.add_argument("new_folder", type=Path, metavar="NEW_FOLDER")
    copying.add_commands(commands.add_parser)
    shell = commands.add_parser("shell", help="talk to a running service")
    add_target_flags(shell)
    shell.add_argument(
        "-e", "--execute", action="append", default=[], metavar="TEXT", help="run it and exit"
    )
    return parser


def _serve(reactor: Any, settings: Settings) -> int:
    service = UniformService(reactor, settings)
    service.startService()
    reactor.addSystemEventTrigger("before", "shutdown", service.stopService)
    reactor.run()
    return service.exit_status
