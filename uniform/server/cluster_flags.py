"""The flags that make a service one node of a cluster."""

import os
import re
import socket
import ssl
from argparse import SUPPRESS, ArgumentParser, ArgumentTypeError, Namespace
from collections.abc import Callable
from functools import partial
from typing import Any

from msgspec import Struct

from uniform.actors.cluster.etcd import EtcdSettings
from uniform.actors.shared.secrets import read_reference
from uniform.grammar.errors import UniformError
from uniform.grammar.options.addresses import split_url

PASSWORD_VARIABLE, KEY_VARIABLE = "UNIFORM_ETCD_PASSWORD", "UNIFORM_CLUSTER_KEY"

_LEAST_TIMEOUT_MS, _TIMEOUT_MS, _MOST_TIMEOUT_MS = 500, 2000, 600_000


class ClusterSettings(Struct, frozen=True):
    etcd: EtcdSettings
    name: str
    node: str
    # The host to give clients for a server that listens on all addresses, if it is known.
    advertised: str
    timeout_ms: int
    key: str


def _matching(pattern: str, wanted: str) -> Callable[[str], str]:
    def read(text: str) -> str:
        if not re.fullmatch(pattern, text, re.ASCII):
            raise ArgumentTypeError(f"must be {wanted}")
        return text

    return read


def _urls(text: str) -> list[str]:
    try:
        urls = [split_url(each.strip(), "--etcd") for each in text.split(",")]
    except UniformError:
        urls = []
    if not urls or any(url.path.strip("/") or url.query or "@" in url.netloc for url in urls):
        raise ArgumentTypeError("must be like http://host:2379,http://other:2379, with no login")
    return [f"{url.scheme}://{url.netloc}" for url in urls]


_NAME = _matching(r"\w[\w.-]{0,99}", "up to 100 letters, digits, dots, dashes and underscores")
_FLAGS: dict[str, tuple[str, Callable[[str], Any], str]] = {
    "--etcd": ("URL[,URL...]", _urls, "keep the journal in etcd, as one node of a cluster"),
    "--cluster": ("NAME", _NAME, "the nodes with this name share their rows (uniform)"),
    "--node": ("NAME", _NAME, "this node's name (its host's, and its process id)"),
    "--advertise": ("HOST", _matching(r"[\w.:-]+", "a host"), "where clients can reach this node"),
    "--election-timeout": (
        "MS",
        _matching("[0-9]{1,6}", "a number of milliseconds"),
        f"how long a leader may be silent ({_TIMEOUT_MS})",
    ),
    "--cluster-key-file": ("PATH", str, f"holds the key for shared secrets; or ${KEY_VARIABLE}"),
    "--etcd-ca-file": ("PATH", str, "the authorities to trust for https://"),
    "--etcd-cert": ("PATH", str, "a client certificate for etcd"),
    "--etcd-key": ("PATH", str, "its key, unless that is in the same file"),
    "--etcd-user": ("NAME", str, "log in to etcd as this user"),
    "--etcd-password-file": ("PATH", str, f"holds its password; or ${PASSWORD_VARIABLE}"),
}


def add_cluster_flags(parser: ArgumentParser) -> None:
    add = parser.add_argument_group("in a cluster").add_argument
    for flag, (metavar, read, meaning) in _FLAGS.items():
        # With no default, a subcommand's flags do not overwrite those before it.
        add(flag, dest=flag, type=read, default=SUPPRESS, metavar=metavar, help=meaning)


def cluster_settings(parser: ArgumentParser, arguments: Namespace) -> ClusterSettings | None:
    given = {flag: value for flag, value in vars(arguments).items() if flag in _FLAGS}
    if "--etcd" not in given:
        for flag in given:
            parser.error(f"{flag} needs --etcd")
        return None
    secret = partial(_secret, parser, given)
    user, password = given.get("--etcd-user", ""), secret("--etcd-password-file", PASSWORD_VARIABLE)
    if bool(user) != bool(password):
        parser.error(f"--etcd-user goes with --etcd-password-file or ${PASSWORD_VARIABLE}")
    timeout_ms = int(given.get("--election-timeout", _TIMEOUT_MS))
    if not _LEAST_TIMEOUT_MS <= timeout_ms <= _MOST_TIMEOUT_MS:
        parser.error(f"--election-timeout must be from {_LEAST_TIMEOUT_MS} to {_MOST_TIMEOUT_MS}")
    return ClusterSettings(
        EtcdSettings(given["--etcd"], _tls(parser, given), user, password),
        given.get("--cluster", "uniform"),
        given.get("--node", f"{socket.gethostname()}-{os.getpid()}"),
        given.get("--advertise", ""),
        timeout_ms,
        secret("--cluster-key-file", KEY_VARIABLE),
    )


def _secret(parser: ArgumentParser, given: dict[str, Any], flag: str, variable: str) -> str:
    try:
        if flag in given:
            return read_reference("File", given[flag])
        return read_reference("Env", variable) if variable in os.environ else ""
    except UniformError as refusal:
        parser.error(refusal.cause)


def _tls(parser: ArgumentParser, given: dict[str, Any]) -> ssl.SSLContext | None:
    flags = [flag for flag in ("--etcd-ca-file", "--etcd-cert", "--etcd-key") if flag in given]
    schemes = {url.partition(":")[0] for url in given["--etcd"]}
    if "http" in schemes:
        if flags or len(schemes) > 1:
            parser.error("with TLS for etcd, every URL must start with https://")
        return None
    if "--etcd-key" in given and "--etcd-cert" not in given:
        parser.error("--etcd-key needs --etcd-cert")
    try:
        context = ssl.create_default_context(cafile=given.get("--etcd-ca-file"))
        if "--etcd-cert" in given:
            context.load_cert_chain(given["--etcd-cert"], given.get("--etcd-key"), password="")
    except OSError as failure:
        parser.error(f"the files of {' and '.join(flags)} cannot be used: {failure.strerror}")
    return context
