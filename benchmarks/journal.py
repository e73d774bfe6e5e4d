"""What the journal costs, how fast it is read back, and whether a long run stays flat."""

import json
import time
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks import servers
from benchmarks.loads import ROW, redis_benchmark, resp_client, sql
from benchmarks.peers import push_and_pop
from benchmarks.report import heading, medians, row

_SOAK_MINUTES = 10


def throughput() -> None:
    peer = ("redis-server per second, journalled", "Its ratio to no journal")
    heading("RESP, 50 clients", "Journalled per second", "--memory per second", "Ratio", *peer)
    with (
        TemporaryDirectory() as folder,
        servers.uniform(Path(folder, "uniform")) as journalled,
        servers.uniform() as in_memory,
        servers.redis(Path(folder)) as appending,
        servers.redis() as plain,
    ):
        for depth in (1, 16):
            everyone = (journalled, in_memory, appending, plain)
            found = medians(*(partial(push_and_pop, server, depth) for server in everyone))
            for work in found[0]:
                ours, bare, theirs, their_bare = (each[work].per_second for each in found)
                rates = f"{ours:,.0f}", f"{bare:,.0f}", f"{ours / bare:.2f}x"
                row(work, *rates, f"{theirs:,.0f}", f"{theirs / their_bare:.2f}x")


def restore() -> None:
    heading("Restore", "Seconds from launch to serving", "Seconds to push, pipelined", "Ratio")
    with TemporaryDirectory() as folder:
        with servers.uniform(Path(folder)) as server:
            pushing = 10**6 / redis_benchmark(server, 10**6, 16, 1, "RPUSH", "q", ROW).per_second
            server.process.kill()
        began = time.perf_counter()
        with servers.uniform(Path(folder)) as server:
            if sql(server, "LLEN q") != 10**6:
                raise RuntimeError("not every row was restored")
            starting = time.perf_counter() - began
    row("1,000,000 rows", f"{starting:.1f}", f"{pushing:.1f}", f"{starting / pushing:.2f}x")


_SOAK = (
    "CREATE TABLE copies ({Size: 1000000})",
    "CREATE TABLE done ({Size: 1000000, RetentionMs: 2000})",
    "CREATE INDEX kinds ({Table: 'q', Key: 'kind'})",
    "CREATE PROC MIRROR_WRITE m ({Src: 'q', Dest: 'copies', CaseQuery: 'RAND(1, 10) = 1'})",
    "START WORKER EXEC_QUERY w ({Table: 'copies', ExecQuery: 'RPUSH done ${n}', FrequencyMs: 0})",
)


def soak() -> None:
    """Pushes, leases and pops over a backlog of 50,000, on connections that come and go."""
    heading("Minute of the soak", "Rows so far", "Most resident MiB", "Most MiB on disk")
    with TemporaryDirectory() as folder, servers.uniform(Path(folder)) as server:
        sql(server, *_SOAK)
        redis_benchmark(server, 50_000, 1, 1, "RPUSH", "q", ROW)
        rows, began = 0, time.monotonic()
        for minute in range(1, _SOAK_MINUTES + 1):
            memory = disk = 0
            while time.monotonic() < began + 60 * minute:
                rows += _turn_over(server)
                on_disk = sum(map(_size_of, Path(folder).iterdir()))
                memory, disk = max(memory, server.resident_bytes()), max(disk, on_disk)
            row(str(minute), f"{rows:,}", f"{memory / 2**20:.0f}", f"{disk / 2**20:.0f}")


def _turn_over(server: servers.Running) -> int:
    redis_benchmark(server, 8000, 16, 1, "RPUSH", "q", ROW)
    redis_benchmark(server, 4000, 1, -1, "LPOP", "q")
    with resp_client(server) as client:
        leased = client.execute_command("/**/", "SELECT * FROM q LIMIT 4000 LEASE 30000")
        client.execute_command("ACK", "q", *(json.loads(each)["u_receipt"] for each in leased))
    while sql(server, "LLEN copies"):
        time.sleep(0.01)
    return 8000


def _size_of(path: Path) -> int:
    try:
        return path.stat().st_size
    except FileNotFoundError:
        return 0
