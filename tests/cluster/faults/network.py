"""Hosts in network namespaces, on one bridge. The clients are beside the bridge, and reach all."""

import os
import subprocess

from tests.support.programs import missing, output_of, program

_SUBNET = "198.18.0"
# `ip netns` keeps its names in the first, and libfaketime a file for each process id in the second.
_PRIVATE_FOLDERS = 'mount -t tmpfs tmpfs /run && mount -t tmpfs tmpfs /dev/shm && exec "$@"'


def isolated(*command):
    """It gets a network with no way out. When it or its caller ends, even by SIGKILL, so do all its
    processes and namespaces."""
    for name in ("ip", "nft"):
        program(name)
    prefix = [
        *(program("setpriv"), "--pdeathsig", "KILL"),
        *(program("unshare"), "--net", "--pid", "--mount-proc", "--kill-child"),
        *("sh", "-c", _PRIVATE_FOLDERS, "sh"),
    ]
    if subprocess.run([*prefix, "true"], capture_output=True).returncode:
        missing("the right to make namespaces")
    return [*prefix, *map(str, command)]


class Network:
    def __init__(self):
        assert os.getpid() == 1, "this must be run by way of `isolated`"
        self._hosts, self._filtered = 0, set()
        _ip("link add hub type bridge", f"address add {_SUBNET}.254/24 dev hub", "link set hub up")

    def add_host(self, name):
        """Gives its address."""
        self._hosts += 1
        address = f"{_SUBNET}.{self._hosts}"
        _ip(
            f"netns add {name}",
            f"link add {name} type veth peer name eth0 netns {name}",
            f"link set {name} master hub up",
        )
        _ip(f"address add {address}/24 dev eth0", "link set eth0 up", "link set lo up", host=name)
        return address

    def inside(self, name):
        """Put this in front of a command."""
        return program("ip"), "netns", "exec", name

    def drop(self, senders, receivers):
        """Packets vanish, with no error for either side."""
        addresses = ", ".join(sender.address for sender in senders)
        for receiver in receivers:
            self._filtered.add(receiver.name)
            self._nft(
                receiver.name,
                "add table ip faults; add chain ip faults in { type filter hook input priority 0; }"
                f"; add rule ip faults in ip saddr {{ {addresses} }} drop",
            )

    def partition(self, some, others):
        self.drop(some, others)
        self.drop(others, some)

    def heal(self):
        while self._filtered:
            self._nft(self._filtered.pop(), "delete table ip faults")

    def _nft(self, name, commands):
        output_of(*self.inside(name), program("nft"), commands)


def _ip(*commands, host=None):
    where = ["-netns", host] if host else []
    output_of(program("ip"), *where, "-batch", "-", stdin="\n".join(commands).encode())
