"""Three nodes and three members of etcd, each on a host of its own."""

import json
import os
import select
import signal
import subprocess
import sys
from base64 import b64decode, b64encode
from contextlib import closing, contextmanager, suppress
from http.client import HTTPConnection, HTTPException
from pathlib import Path

from tests.cluster.faults import checker
from tests.cluster.faults.network import Network
from tests.support.faketime import WallClock
from tests.support.programs import program

RESP_PORT, SQS_PORT, _ETCD_PORT, _PEER_PORT = 6379, 9324, 2379, 2380
BALLAST, CHURN = "ballast", "churn"
TABLES = (
    *(checker.PLAIN, checker.LEASED, checker.FIFO, checker.MIRRORED, checker.COPIES),
    *(checker.SHIPPED, checker.ARRIVED, BALLAST),
)
_PLAYBOOK = f"""
    CREATE SERVER REDIS r ({{Bind: '0.0.0.0:{RESP_PORT}', Anonymous: 'admin'}});
    CREATE SERVER SQS s ({{Bind: '0.0.0.0:{SQS_PORT}', Anonymous: 'admin'}});
    {"".join(f"CREATE TABLE {name} ({{Size: 1000000}});" for name in (*TABLES, CHURN))}
    CREATE PROC MIRROR_WRITE m ({{Src: '{checker.MIRRORED}', Dest: '{checker.COPIES}'}});
    START WORKER EXEC_QUERY w ({{
        Table: '{checker.SHIPPED}', ExecQuery: 'INSERT INTO {checker.ARRIVED} (n) VALUES (${{n}})',
        FrequencyMs: 0, Burst: 10, LeaseMs: 2000,
    }});
"""
# Run as a script, it finds Uniform where that is installed, which may be compiled.
_LAUNCHER = Path(__file__).with_name("launcher.py")
_KEYS = "uniform/clusters/uniform/"


class Host:
    def __init__(self, network, folder, name):
        self.name, self.address, self.folder = name, network.add_host(name), folder / name
        self.folder.mkdir()
        self.command, self.pid = [*network.inside(name)], None

    @property
    def log(self):
        return (self.folder / "log").read_text()

    def run(self):
        """Whether it was killed or paused."""
        if self.pid:
            os.kill(self.pid, signal.SIGCONT)
        else:
            self.pid = self._start()

    def pause(self):
        os.kill(self.pid, signal.SIGSTOP)

    def kill(self, number=signal.SIGKILL):
        os.kill(self.pid, number)
        assert self.has_ended(60), f"{self.name} does not stop"

    def has_ended(self, seconds=0):
        """Its standard output, which is a pipe, then has a line or has ended."""
        if not select.select([self._process.stdout], [], [], seconds)[0]:
            return False
        self._process.stdout.readline()
        self.pid = None
        return True

    def _spawn(self):
        with (self.folder / "log").open("a") as log:
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": log}
            self._process = subprocess.Popen(self.command, bufsize=0, cwd=self.folder, **pipes)


class Member(Host):
    def configure(self, members):
        self.url, peer = (f"http://{self.address}:{port}" for port in (_ETCD_PORT, _PEER_PORT))
        peers = ",".join(f"{each.name}=http://{each.address}:{_PEER_PORT}" for each in members)
        self.command += [
            *(program("etcd"), "--name", self.name, "--initial-cluster", peers, "--pre-vote"),
            *("--listen-client-urls", self.url, "--advertise-client-urls", self.url),
            *("--listen-peer-urls", peer, "--initial-advertise-peer-urls", peer),
            *("--quota-backend-bytes", str(32 << 20), "--snapshot-count", "5000"),
        ]

    def _start(self):
        self._spawn()
        return self._process.pid

    def kill(self):
        super().kill()
        self._process.wait()

    @contextmanager
    def _post(self, path, seconds, request):
        with closing(HTTPConnection(self.address, _ETCD_PORT, timeout=seconds)) as connection:
            connection.request("POST", f"/v3/{path}", json.dumps(request).encode())
            yield connection.getresponse()

    def call(self, path, **request):
        """Empty if it does not answer."""
        with suppress(OSError, HTTPException), self._post(path, 2, request) as response:
            return json.load(response)
        return {}

    def value(self, key):
        return json.loads(b64decode(self._get(key).get("value", "")) or "{}")

    def revision(self, key):
        return int(self._get(key).get("mod_revision", 0))

    def _get(self, key):
        return self.call("kv/range", key=_encoded(key)).get("kvs", [{}])[0]

    @contextmanager
    def watch(self, prefix, seconds):
        """Gives the key, revision and value of each put from now on. Raises TimeoutError once
        nothing has come for so long."""
        keys = {"key": _encoded(prefix), "range_end": _encoded(prefix + "~")}
        with self._post("watch", seconds, {"create_request": keys}) as response:
            response.readline()
            yield (
                (
                    b64decode(event["kv"]["key"]).decode().removeprefix(_KEYS),
                    int(event["kv"]["mod_revision"]),
                    b64decode(event["kv"]["value"]),
                )
                for line in response
                for event in json.loads(line).get("result", {}).get("events", ())
                if "value" in event["kv"]
            )


class Node(Host):
    def configure(self, members, flags):
        self.clock = WallClock(self.folder / "clock")
        (self.folder / "playbook").write_text(_PLAYBOOK)
        self.command += [
            *(*self.clock.prefix, sys.executable, "-P", _LAUNCHER, *flags),
            *("--etcd", ",".join(member.url for member in members), "--node", self.name),
            *("--election-timeout", "1000", "-c", "playbook"),
        ]
        self._spawn()

    def _start(self):
        self._process.stdin.write(b"\n")
        return int(self._process.stdout.readline())


class Hosts:
    def __init__(self, folder, flags):
        self.network = Network()
        self.members = members = [Member(self.network, folder, f"etcd{n}") for n in range(3)]
        self.nodes = [Node(self.network, folder, f"node{n}") for n in range(3)]
        self.all = self.members + self.nodes
        for member in members:
            member.configure(members)
        for n, node in enumerate(self.nodes):
            node.configure(members[n:] + members[:n], flags)

    def etcd_leader(self):
        for member in self.members:
            status = member.call("maintenance/status")
            if "leader" in status and status["leader"] == status["header"]["member_id"]:
                return member
        return None

    def heal(self):
        self.network.heal()
        for host in self.all:
            host.run()

    def crashes(self):
        for host in self.all:
            if host.pid and host.has_ended():
                yield f"{host.name} has ended by itself: {host.log[-2000:]}"
            elif host in self.nodes and "Traceback" in (log := host.log):
                yield f"{host.name} has logged {log[log.index('Traceback') :][:3000]}"


def _encoded(key):
    return b64encode((_KEYS + key).encode()).decode()
