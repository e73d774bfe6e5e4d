"""The `uniform` command."""

import gc
import sys
from argparse import ArgumentParser
from pathlib import Path

from uniform.client.attach import add_target_flags, attached, parse_with_target
from uniform.grammar.version import VERSION
from uniform.server.cluster_flags import add_cluster_flags
from uniform.server.settings import add_flags, apply_flags
from uniform.tools import copying
from uniform.tools.decrypt import KEY_VARIABLE, decrypt
from uniform.tools.repair import repair


def main() -> None:
    """A command imports only what it needs, as the server's modules take half a second."""
    # Or a tenth of a second would go on collecting the modules at exit.
    gc.freeze()
    arguments = parse_with_target(parser := _parser())
    settings = apply_flags(parser, arguments)
    if arguments.command == "decrypt":
        decrypt(arguments.paths, arguments.key_file)
    elif arguments.command == "shell":
        from uniform.shell.main import run_shell

        with attached(arguments) as client:
            sys.exit(run_shell(client, arguments.execute))
    elif arguments.command in ("reload", "diff"):
        from uniform.tools.reload import reload

        with attached(arguments) as client:
            reload(client, is_dry=arguments.command == "diff")
    elif arguments.command in copying.COMMANDS:
        copying.run(arguments)
    elif arguments.command == "seed":
        from uniform.tools.seed import seed

        seed(arguments.folder, settings.cluster or parser.error("seed needs --etcd"))
    elif arguments.command == "repair":
        repair(arguments.folder, arguments.new_folder)
    else:
        from uniform.server.foreground import check, serve

        gc.freeze()
        sys.exit(check(arguments.paths) if arguments.command == "check" else serve(settings))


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
    seeder = commands.add_parser("seed", help="give an empty cluster the rows of a data folder")
    seeder.add_argument("folder", type=Path, metavar="FOLDER")
    add_cluster_flags(seeder)
    copying.add_commands(commands.add_parser)
    add_target_flags(commands.add_parser("reload", help="apply what was edited in the playbook"))
    add_target_flags(commands.add_parser("diff", help="show what a reload would do"))
    shell = commands.add_parser("shell", help="talk to a running service")
    add_target_flags(shell)
    shell.add_argument(
        "-e", "--execute", action="append", default=[], metavar="TEXT", help="run it and exit"
    )
    return parser
