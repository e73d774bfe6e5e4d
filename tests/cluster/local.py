"""A real etcd, and the nodes of clusters in it, on loopback."""

import base64
import json
import re
import subprocess
import zlib
from contextlib import suppress
from itertools import count
from urllib.request import ProxyHandler, build_opener

import redis

from tests.support.process import SERVERS, UNIFORM, Server, eventually, free_port, is_listening
from tests.support.programs import program

_names = count()


class EtcdServer:
    """With one member. It does not sync, which no test here could notice."""

    def __init__(self, folder, *flags, scheme="http"):
        self.port, peer = free_port(), f"http://127.0.0.1:{free_port()}"
        self.url, self.log = f"{scheme}://127.0.0.1:{self.port}", folder / "etcd.log"
        self._command = [
            *(
                program("etcd"),
                "--data-dir",
                folder / "etcd",
                "--unsafe-no-fsync",
                *map(str, flags),
            ),
            *("--listen-client-urls", self.url, "--advertise-client-urls", self.url),
            *("--listen-peer-urls", peer, "--initial-advertise-peer-urls", peer),
            *("--initial-cluster", f"default={peer}", "--election-timeout", "500"),
        ]
        self.start()

    def start(self):
        with self.log.open("w") as log:
            self.process = subprocess.Popen(self._command, stdout=log, stderr=log)
        eventually(lambda: is_listening(self.port) and "ready to serve" in self.log.read_text())

    def close(self):
        self.process.terminate()
        self.process.wait()

    def call(self, path, **request):
        opener = build_opener(ProxyHandler({}))
        with opener.open(f"{self.url}/v3/{path}", json.dumps(request).encode(), 20) as answer:
            return json.load(answer)

    def contents(self, prefix):
        """By the rest of each key."""
        key, end = (base64.b64encode(each.encode()).decode() for each in (prefix, prefix + "~"))
        found = self.call("kv/range", key=key, range_end=end).get("kvs", [])
        return {
            base64.b64decode(each["key"]).decode().removeprefix(prefix): base64.b64decode(
                each["value"]
            )
            for each in found
        }


class Node(Server):
    @property
    def role(self):
        with suppress(redis.RedisError):
            return next(row["Role"] for row in self.run("SHOW NODES") if row["Self"])
        return None

    @property
    def terms(self):
        """The epochs in which it has begun to lead, since it was last started."""
        return re.findall(r"this node leads, in epoch (\d+)", self.stderr)


class Cluster:
    """Each node has a folder of its own, with its own copy of the playbook."""

    def __init__(self, etcd, folder, playbook="", *flags, timeout_ms=1500, **how):
        self.etcd, self.name, self.nodes = etcd, f"test-{next(_names)}", []
        self.flags = ["--etcd", etcd.url, "--cluster", self.name, *map(str, flags)]
        self._folder, self._playbook, self._how = folder, playbook, how
        self._timeout_ms = timeout_ms

    def add(self, playbook=None, *flags, has_own_servers=False, **how):
        name = f"n{len(self.nodes)}"
        (folder := self._folder / f"{self.name}-{name}").mkdir()
        command = [UNIFORM, *self.flags, "--node", name, f"--election-timeout={self._timeout_ms}"]
        text = ("" if has_own_servers else SERVERS) + (
            self._playbook if playbook is None else playbook
        )
        self.nodes.append(Node(folder, text, (*command, *flags), **self._how | how))
        return self.nodes[-1]

    def start(self, size):
        """The first node leads, unless the machine is so busy that another has taken over."""
        self.add()
        self.leader()
        for _ in range(size - 1):
            self.add()
        self.settle()
        return self

    @property
    def running(self):
        return [node for node in self.nodes if node.process.poll() is None]

    def leader(self, among=None):
        def found():
            for node in among or self.running:
                with suppress(redis.RedisError):
                    node.run("SHOW TABLES")
                    return node
            return None

        return eventually(found, 40)

    def standbys(self):
        leader = self.leader()
        return [node for node in self.running if node is not leader]

    def settle(self):
        """Until the leader knows each other running node for a standby."""

        def is_settled():
            with suppress(redis.RedisError):
                roles = {row["Name"]: row["Role"] for row in self.leader().run("SHOW NODES")}
                ours = sorted(roles.get(f"n{self.nodes.index(node)}", "") for node in self.running)
                return ours == ["leader"] + ["standby"] * (len(ours) - 1)
            return False

        eventually(is_settled, 40)

    def fail_over(self):
        """Kills the leader, and gives the next."""
        self.leader().kill()
        return self.leader()

    def step_down(self):
        def has_stepped_down():
            with suppress(redis.ResponseError):
                return old.run("STEP DOWN")
            return False

        old = self.leader()
        eventually(has_stepped_down, 40)
        return self.leader([node for node in self.running if node is not old])

    def stored(self, prefix=""):
        return self.etcd.contents(f"uniform/clusters/{self.name}/{prefix}")

    def all_bytes(self):
        """What it has in etcd, inflated."""
        deflated = {**self.stored("log/"), **self.stored("snapshots/")}.values()
        return b"".join(
            [*self.stored().values(), *(zlib.decompress(each[2:]) for each in deflated)]
        )

    def close(self):
        for node in self.nodes:
            node.kill()
