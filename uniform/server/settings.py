"""The flags that `uniform` and `twistd uniform` share."""

import re
from argparse import ArgumentParser, ArgumentTypeError, Namespace
from collections.abc import Callable
from pathlib import Path

from msgspec import Struct

from uniform.actors.shared.quota import available_memory
from uniform.client.attach import DATA_ROOT, SOCKET_NAME
from uniform.grammar.limits import LIMITS, MIB
from uniform.server.cluster_flags import ClusterSettings, add_cluster_flags, cluster_settings

_SIZE = re.compile(r"([0-9]{1,15}(?:\.[0-9]+)?) ?(?:([KMGT])(?:I?B)?|B?)", re.IGNORECASE)


class Settings(Struct, frozen=True):
    playbooks: list[str]
    # None for no journal.
    data_dir: Path | None
    admin_socket: Path | None
    syncs_always: bool
    max_memory: int
    shutdown_seconds: float
    # No --data-dir was given.
    is_data_dir_default: bool
    cluster: ClusterSettings | None = None


def _size(least: int, most: int) -> Callable[[str], int]:
    def read(text: str) -> int:
        if found := _SIZE.fullmatch(text):
            size = int(float(found[1]) * 1024 ** " KMGT".index((found[2] or " ").upper()))
            if least <= size <= most:
                return size
        raise ArgumentTypeError(f"must be a size such as 64M, from {least} to {most} bytes")

    return read


def number_reader(least: int, most: int) -> Callable[[str], int]:
    def read(text: str) -> int:
        if not (re.fullmatch("[0-9]{1,9}", text) and least <= int(text) <= most):
            raise ArgumentTypeError(f"must be a whole number from {least} to {most}")
        return int(text)

    return read


# For each of LIMITS: its flag, how that is read, and what it bounds.
_LIMITS = {
    "row_bytes": ("--max-row", _size(1024, 512 * MIB), "SIZE", "a row"),
    "request_bytes": ("--max-request", _size(64 * 1024, 1024 * MIB), "SIZE", "a request"),
    "header_bytes": ("--max-headers", _size(1024, 16 * MIB), "SIZE", "a web request's headers"),
    "gunzip_bytes": ("--max-gunzip", _size(1024, 1024 * MIB), "SIZE", "what a gunzip gives"),
    "nesting": ("--max-nesting", number_reader(8, 128), "N", "how deep a row or statement nests"),
    "connections": ("--max-connections", number_reader(1, 10**6), "N", "clients, on all servers"),
}


def add_flags(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "-c",
        "--config",
        action="append",
        default=[],
        metavar="PATH",
        help="a playbook, or a folder of .uniform files; may be repeated",
    )
    place = parser.add_mutually_exclusive_group().add_argument
    place("--data-dir", metavar="PATH", help=f"for the journal; {DATA_ROOT}/PLAYBOOK with -c")
    place("--memory", action="store_true", help="keep no journal: rows end with the process")
    add("--admin-socket", metavar="PATH", help=f"for the shell; {SOCKET_NAME} in the data folder")
    add(
        "--fsync",
        choices=("second", "always"),
        help="sync the journal each second (the default), or before each answer",
    )
    add(
        "--shutdown-seconds",
        type=number_reader(0, 3600),
        default=10,
        metavar="N",
        help="how long web requests have to finish at a shutdown (%(default)s)",
    )
    add(
        "--max-memory",
        type=_size(MIB, 2**60),
        metavar="SIZE",
        help="past this, writes are refused (half of what there is)",
    )
    for name, (flag, read, metavar, what) in _LIMITS.items():
        default, described = getattr(LIMITS, name), f"the limit on {what} (%(default)s)"
        add(flag, dest=name, type=read, default=default, metavar=metavar, help=described)
    add_cluster_flags(parser)


def apply_flags(parser: ArgumentParser, given: Namespace, working_folder: str = ".") -> Settings:
    for name in _LIMITS:
        setattr(LIMITS, name, getattr(given, name))
    data_dir, cluster = None, cluster_settings(parser, given)
    if cluster:
        if given.data_dir or given.memory or given.fsync:
            advice = "to bring a folder's rows into a cluster, use uniform seed"
            parser.error(f"--etcd takes the place of --data-dir, --memory and --fsync; {advice}")
    elif given.data_dir is not None:
        data_dir = Path(given.data_dir).absolute()
    elif given.config and not given.memory:
        first = Path(given.config[0])
        name = first.resolve().name if first.is_dir() else first.name.removesuffix(".uniform")
        data_dir = Path(working_folder, DATA_ROOT, name or "default").absolute()
    if given.fsync and data_dir is None:
        parser.error("--fsync needs a journal, and this run has none")
    memory = given.max_memory or available_memory() // 2
    LIMITS.decoded_bytes = memory // 4
    home = (
        Path(working_folder, DATA_ROOT, f"{cluster.name}@{cluster.node}").absolute()
        if cluster
        else data_dir
    )
    socket = (
        Path(given.admin_socket).absolute() if given.admin_socket else home and home / SOCKET_NAME
    )
    return Settings(
        given.config,
        data_dir,
        socket,
        given.fsync == "always",
        memory,
        given.shutdown_seconds,
        given.data_dir is None,
        cluster,
    )
