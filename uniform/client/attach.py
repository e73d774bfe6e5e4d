"""Finds the running service that a subcommand is to talk to."""

import os
import re
import socket
import ssl
import sys
from argparse import ArgumentParser, Namespace
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from getpass import getpass
from pathlib import Path
from urllib.parse import unquote, urlsplit

from uniform.client.blocking import Client, Refused, dial_unix

# Unless flags say otherwise, a service's socket is at DATA_ROOT/PLAYBOOK/SOCKET_NAME.
DATA_ROOT = "uniform-data"
SOCKET_NAME = "admin.sock"

PASSWORD_VARIABLE = "UNIFORM_PASSWORD"


def add_target_flags(command: ArgumentParser) -> None:
    """After the subcommand's own positional arguments, as TARGET comes last."""
    add = command.add_argument
    add("target", nargs="?", metavar="TARGET", help="a data folder, or redis://user@host:port")
    add("--admin-socket", dest="socket", metavar="PATH", help="as the service was given")
    add("--ca-file", metavar="PATH", help="the authorities to trust for rediss://")


def parse_with_target(parser: ArgumentParser) -> Namespace:
    """Python 3.11's argparse misses a TARGET that a flag parts from the other arguments."""
    given, rest = parser.parse_known_args()
    if len(rest) == 1 and not rest[0].startswith("-") and getattr(given, "target", "") is None:
        given.target = rest.pop()
    if rest:
        parser.error(f"unrecognized arguments: {' '.join(rest)}")
    return given


@contextmanager
def attached(given: Namespace) -> Iterator[Client]:
    """A client of the service that the flags name. A refusal or a failed connection that nothing
    else catches ends the program, with one line that names the service."""
    target = given.target or given.socket or given.admin_socket or given.data_dir
    where = re.sub("//.*@", "//", target or "the service")
    try:
        client = _client_of(target, given.ca_file)
        where = client.where
        client.run("VERSION")
        yield client
    except Refused as refusal:
        sys.exit(f"{where}: {refusal}")
    except OSError as failure:
        sys.exit(f"{where}: {failure.strerror or failure}")
    except KeyboardInterrupt:
        sys.exit(130)
    client.close()


def _client_of(target: str | None, ca_file: str | None) -> Client:
    """`target` is a URL, a socket or a data folder."""
    if target and "://" in target:
        return _over_the_network(target, ca_file)
    path = Path(target) if target else _the_only_socket()
    path = path / SOCKET_NAME if path.is_dir() else path
    return Client(partial(dial_unix, path), where=str(path))


def _the_only_socket() -> Path:
    live = []
    for path in (Path(SOCKET_NAME), *sorted(Path(DATA_ROOT).glob(f"*/{SOCKET_NAME}"))):
        with suppress(FileNotFoundError, ConnectionRefusedError), dial_unix(path):
            live.append(path)
    if len(live) == 1:
        return live[0]
    if live:
        sys.exit(f"several services run here; name one: {', '.join(str(p.parent) for p in live)}")
    sys.exit(f"no service is running under {DATA_ROOT}/; give --admin-socket, or a redis:// URL")


def _over_the_network(text: str, ca_file: str | None) -> Client:
    try:
        url = urlsplit(text)
        host, port = url.hostname, url.port or 6379
    except ValueError:
        host = None
    if not host or url.scheme not in ("redis", "rediss"):
        sys.exit("the URL must be like redis://user@host:port, or rediss:// for TLS")
    if ca_file and not Path(ca_file).is_file():
        sys.exit(f"{ca_file}: no such file")
    tls = ssl.create_default_context(cafile=ca_file) if url.scheme == "rediss" else None

    def dial() -> socket.socket:
        plain = socket.create_connection((host, port), timeout=10)
        connection = tls.wrap_socket(plain, server_hostname=host) if tls else plain
        connection.settimeout(None)
        return connection

    password = unquote(url.password or "") or os.environ.get(PASSWORD_VARIABLE, "")
    if url.username and not password:
        if not sys.stdin.isatty():
            sys.exit(f"give the password in {PASSWORD_VARIABLE}")
        password = getpass()
    login = (unquote(url.username or "default"), password) if password else None
    return Client(dial, login, f"{host}:{port}")
