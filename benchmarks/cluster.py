"""Three nodes on three etcd members: the gap at a failover, the cost of a commit, and a long run.

The six servers are not pinned, as they and the load share two cores.
"""

import json
import os
import subprocess
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from urllib.request import ProxyHandler, build_opener

import redis
from redis.backoff import NoBackoff
from redis.retry import Retry

from benchmarks import servers
from benchmarks.loads import ROW, Sample, redis_benchmark, resp_client
from benchmarks.report import ROUNDS, heading, medians, rate_cells, row
from benchmarks.servers import Running, free_port, program

_SETTINGS = Path(__file__).parents[1] / "deploy/etcd.env"
_HELD = 1_000_000
_SOAK_MINUTES = 10


class _Cluster:
    def __init__(self, folder: Path, stack: ExitStack) -> None:
        self._folder, self._stack = folder, stack
        self.urls, peers = ([f"http://127.0.0.1:{free_port()}" for _ in range(3)] for _ in range(2))
        lines = _SETTINGS.read_text().splitlines()
        settings = dict(line.split("=") for line in lines if line.startswith("ETCD_"))
        members = ",".join(f"{n}={url}" for n, url in enumerate(peers))
        self.members = [
            Running(
                self._spawn(
                    *(program("etcd"), "--name", n, "--data-dir", folder / f"etcd-{n}"),
                    *("--listen-client-urls", url, "--advertise-client-urls", url),
                    *("--listen-peer-urls", peer, "--initial-advertise-peer-urls", peer),
                    *("--initial-cluster", members),
                    **settings,
                )
            )
            for n, (url, peer) in enumerate(zip(self.urls, peers))
        ]
        self.nodes = [self.start_node(free_port()) for _ in range(3)]

    def _spawn(self, *command: object, **environment: str) -> subprocess.Popen[bytes]:
        return self._stack.enter_context(_unpinned(self._folder, *command, **environment))

    def start_node(self, port: int, *flags: object) -> Running:
        (path := self._folder / f"{port}.uniform").write_text(
            "CREATE TABLE q ({Size: 10000000});"
            f"CREATE SERVER REDIS r ({{Bind: '127.0.0.1:{port}'}})"
        )
        flags = flags or ("--etcd", ",".join(self.urls))
        return Running(self._spawn(*servers.INSTALLED, "-c", path, *flags), port)

    def leader(self) -> Running:
        """Once it has two standbys that are up to date."""
        for _ in range(1200):
            for node in self.nodes:
                with suppress(redis.RedisError), _impatient(node) as client:
                    client.llen("q")
                    shown = list(map(json.loads, client.execute_command("SHOW NODES")))
                    if (
                        sum(each["Role"] == "standby" and each["LagMs"] < 200 for each in shown)
                        == 2
                    ):
                        return node
            time.sleep(0.1)
        raise RuntimeError("the cluster did not settle")

    def gap_after(self, fault: Callable[[Running], object]) -> float:
        """Seconds from the last push that the leader acknowledged to the first that another
        does."""
        leader = self.leader()
        others = [_impatient(node) for node in self.nodes if node is not leader]
        with resp_client(leader) as client:
            client.rpush("q", ROW)
        began = time.perf_counter()
        fault(leader)
        while time.perf_counter() < began + 60:
            for client in others:
                with suppress(redis.RedisError):
                    client.rpush("q", ROW)
                    return time.perf_counter() - began
            time.sleep(0.01)
        raise RuntimeError("no node took over")

    def database_bytes(self) -> int:
        with build_opener(ProxyHandler({})).open(
            f"{self.urls[0]}/v3/maintenance/status", b"{}"
        ) as page:
            return int(json.load(page)["dbSize"])


def _impatient(node: Running) -> redis.Redis:
    """redis-py would otherwise wait and try again by itself."""
    return redis.Redis("127.0.0.1", node.resp_port, retry=Retry(NoBackoff(), 0))


@contextmanager
def _unpinned(
    folder: Path, *command: object, **environment: str
) -> Iterator[subprocess.Popen[bytes]]:
    words, quiet = list(map(str, command)), subprocess.DEVNULL
    cores = ",".join(map(str, {servers.SERVER_CORE, servers.LOAD_CORE}))
    process = subprocess.Popen(
        [program("taskset"), "-c", cores, *words],
        cwd=folder,
        env=os.environ | environment,
        stdout=quiet,
        stderr=quiet,
    )
    try:
        yield process
    finally:
        process.kill()
        process.wait()


@contextmanager
def _cluster() -> Iterator[_Cluster]:
    with TemporaryDirectory() as folder, ExitStack() as stack:
        yield _Cluster(Path(folder), stack)


def failover() -> None:
    def step_down(leader: Running) -> None:
        with resp_client(leader) as client:
            client.execute_command("STEP DOWN")

    def kill(leader: Running) -> None:
        leader.process.kill()
        killed.append(leader)

    heading(
        "Seconds between acknowledged pushes, with 1,000,000 rows", "Median", "Longest", "At most"
    )
    killed: list[Running] = []
    with _cluster() as cluster:
        redis_benchmark(cluster.leader(), _HELD, 100, 1, "RPUSH", "q", ROW)
        for name, fault, most in (("kill -9 of the leader", kill, 4), ("STEP DOWN", step_down, 1)):
            gaps = []
            for _ in range(ROUNDS):
                gaps.append(cluster.gap_after(fault))
                while killed:
                    cluster.nodes.remove(node := killed.pop())
                    cluster.nodes.append(cluster.start_node(node.resp_port))
            row(name, f"{median(gaps):.2f}", f"{max(gaps):.2f}", str(most))
        with resp_client(cluster.leader()) as client:
            if client.llen("q") < _HELD + 4 * ROUNDS:
                raise RuntimeError("rows were lost")


def _push_and_pop(find: Callable[[], Running], depth: int) -> dict[str, Sample]:
    run = partial(redis_benchmark, find(), 400_000 if depth > 1 else 30_000, depth)
    return {
        f"push, pipeline {depth}": run(1, "RPUSH", "q", ROW),
        f"pop, pipeline {depth}": run(-1, "LPOP", "q"),
    }


def throughput() -> None:
    heading(
        "A cluster, 50 clients",
        "Cluster per second",
        "--fsync always per second",
        "Ratio",
        "Target",
    )
    with _cluster() as cluster:
        alone = cluster.start_node(free_port(), "--data-dir=alone", "--fsync=always")
        cluster.leader()
        for depth in (1, 16, 128):
            runs = (partial(_push_and_pop, find, depth) for find in (cluster.leader, lambda: alone))
            ours, theirs = medians(*runs)
            for work, sample in ours.items():
                row(work, *rate_cells(sample, theirs[work]), "0.3x" if depth > 1 else "")


def soak() -> None:
    """Pushes and pops of rows that do not compress, over a backlog of 100,000."""
    columns = "Rows so far", "etcd's most resident MiB", "Its database's MiB", "A node's most MiB"
    heading("Minute of the cluster's soak", *columns)
    push = ("-r", "1000000000", "RPUSH", "q", '{"a":"__rand_int__","b":"__rand_int__"}')
    with _cluster() as cluster:
        redis_benchmark(cluster.leader(), 100_000, 100, 1, *push)
        rows, began = 0, time.monotonic()
        for minute in range(1, _SOAK_MINUTES + 1):
            members = nodes = 0
            while time.monotonic() < began + 60 * minute:
                redis_benchmark(leader := cluster.leader(), 40_000, 16, 1, *push)
                redis_benchmark(leader, 40_000, 16, -1, "LPOP", "q")
                rows += 40_000
                members = max(members, *(each.resident_bytes() for each in cluster.members))
                nodes = max(nodes, *(each.resident_bytes() for each in cluster.nodes))
                time.sleep(1)
            sizes = members, cluster.database_bytes(), nodes
            row(str(minute), f"{rows:,}", *(f"{size / 2**20:.0f}" for size in sizes))
