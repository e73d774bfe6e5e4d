"""How long a job over a million rows keeps other clients waiting."""

import shlex
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from statistics import quantiles
from tempfile import TemporaryDirectory

from benchmarks import servers
from benchmarks.loads import resp_client, sql
from benchmarks.report import heading, row
from benchmarks.scale import INDEX, MANY, fill
from benchmarks.servers import Running, program

_PING_EVERY_SECONDS = 0.001
_COLLECTIONS = 100
_LEASE_SECONDS = 15
# A full collection may otherwise be many minutes in coming.
_COLLECTS_AT_A_SIGNAL = """
import gc, signal, runpy
signal.signal(signal.SIGUSR1, lambda *_: gc.collect())
runpy.run_module("uniform", run_name="__main__")
"""


def stalls() -> None:
    heading("While 1,000,000 rows are", "Seconds", "PING p99 ms", "Longest ms")
    with servers.uniform(command=(sys.executable, "-P", "-c", _COLLECTS_AT_A_SIGNAL)) as server:
        fill(server, MANY)
        during("scanned", server, _over_resp(server, "SELECT * FROM q WHERE n = 0"), MANY)
        during("indexed", server, _over_resp(server, INDEX), MANY)
        _collections(server)
        during("deleted, with that index", server, _over_resp(server, "DELETE FROM q"), 0)
        sql(server, "DROP INDEX kinds")
        for name, job in {
            "drained by one SELECT, over RESP": _over_resp(server, "SELECT * FROM q"),
            "the same, over MySQL": _over_mysql(server, "SELECT * FROM q"),
            "leased by one SELECT": _over_resp(server, "SELECT * FROM q LEASE 600000"),
        }.items():
            fill(server, MANY)
            during(name, server, job, 0)
        sql(server, "TRUNCATE q", "CREATE PROC LONG_POLL p ({Src: 'q'})")
        fill(server, MANY)
        during("drained through a proc", server, _over_resp(server, "SELECT * FROM q"), 0)
    _with_the_journal()


def more_stalls() -> None:
    heading("While 1,000,000 journalled rows are", "Seconds", "PING p99 ms", "Longest ms")
    with TemporaryDirectory() as name, servers.uniform(Path(name)) as server:
        fill(server, MANY)
        lease = _over_resp(server, f"SELECT * FROM q LEASE {1000 * _LEASE_SECONDS}")
        lapse_at = time.perf_counter() + _LEASE_SECONDS
        during("leased by one SELECT", server, lease, 0)
        time.sleep(max(lapse_at - time.perf_counter(), 0))
        length = shlex.join([*_over_resp(server, "LLEN"), "q"])
        waiting = ["sh", "-c", f"while [ $({length}) -lt {MANY} ]; do sleep 0.1; done"]
        during("returning from those leases", server, waiting, MANY)
        during("counted", server, _over_resp(server, "SELECT COUNT(*) FROM q WHERE n > 0"), MANY)
        during("updated", server, _over_resp(server, "UPDATE q SET n = 7"), MANY)
        sql(server, "CREATE TABLE other ({Size: 10000000})")
        during("redriven", server, _over_resp(server, "REDRIVE q TO other"), 0)
        during("truncated", server, _over_resp(server, "TRUNCATE other"), 0)


def _over_resp(server: Running, statement: str) -> list[str]:
    return [program("redis-cli"), "-e", "-h", "127.0.0.1", "-p", str(server.resp_port), statement]


def _over_mysql(server: Running, statement: str) -> list[str]:
    where = ("--host=127.0.0.1", f"--port={server.mysql_port}")
    return [program("mariadb"), "--no-defaults", *where, "--quick", "-e", statement]


def during(name: str, server: Running, command: list[str], rows_left: int) -> None:
    """The job's client shares a core with the pings, and gives way to them."""
    with subprocess.Popen(["chrt", "--idle", "0", *command], stdout=subprocess.DEVNULL) as job:
        _report(name, server, lambda: job.poll() is None)
    if job.returncode or sql(server, "LLEN q") != rows_left:
        raise RuntimeError(f"the rows were not {name}")


def _collections(server: Running) -> None:
    left = iter(range(_COLLECTIONS, -1, -1))

    def collect() -> bool:
        server.process.send_signal(signal.SIGUSR1)
        return next(left) > 0

    _report(f"held, and garbage is collected {_COLLECTIONS} times", server, collect)


def _with_the_journal() -> None:
    with TemporaryDirectory() as name, servers.uniform(folder := Path(name)) as server:
        fill(server, MANY)
        sql(server, "CREATE TABLE spent")
        with resp_client(server) as client:
            for _ in range(200):
                client.rpush("spent", b'{"text":"%b"}' % (b"x" * 2**20))
        sql(server, "DROP TABLE spent")
        while len(list(folder.glob("*.journal"))) < 2:
            time.sleep(_PING_EVERY_SECONDS)
        _report("compacted", server, lambda: len(list(folder.glob("*.journal"))) > 1)
        during("drained, with the journal", server, _over_resp(server, "SELECT * FROM q"), 0)


def _report(name: str, server: Running, goes_on: Callable[[], bool]) -> None:
    waits, began = [], time.perf_counter()
    with socket.create_connection(("127.0.0.1", server.resp_port)) as link:
        while goes_on():
            waits += _ping(link)
    figures = time.perf_counter() - began, quantiles(waits, n=100, method="inclusive")[-1]
    row(name, *(f"{figure:,.1f}" for figure in (*figures, max(waits))))


def _ping(link: socket.socket) -> list[float]:
    """Its wait in ms, and those of the pings that a steady client would have sent meanwhile."""
    time.sleep(_PING_EVERY_SECONDS)
    began = time.perf_counter()
    link.sendall(b"PING\r\n")
    link.recv(16)
    took = time.perf_counter() - began
    missed = int(took / _PING_EVERY_SECONDS)
    return [(took - n * _PING_EVERY_SECONDS) * 1000 for n in range(missed + 1)]
