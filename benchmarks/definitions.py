"""What a start, a reload and one change cost, in a service with N and with 10N of something."""

import resource
import socket
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

from benchmarks import servers
from benchmarks.loads import sql
from benchmarks.report import ROUNDS, heading, row
from benchmarks.servers import Running

_REPEATS = 50
_PROC = ("CREATE PROC READ_ONLY extra ({Src: 'other'})", "DROP PROC extra")


def definitions() -> None:
    heading("Server CPU ms", "N", "10N", "Ratio")
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    _compare("50 or 500 tables with a proc each", _with_tables, 50)
    _compare("400 or 4,000 waiters", _with_waiters, 400)


def _compare(what: str, measure: Callable[[int], dict[str, float]], few: int) -> None:
    runs = [[measure(count) for count in (few, 10 * few)] for _ in range(ROUNDS)]
    for work in runs[0][0]:
        small, large = (1000 * median(run[at][work] for run in runs) for at in range(2))
        row(f"{work}, {what}", f"{small:,.2f}", f"{large:,.2f}", f"{large / small:.2f}x")


@contextmanager
def _serving(playbook: str, data_dir: Path | None = None, port: int = 0) -> Iterator[Running]:
    port = port or servers.free_port()
    playbook += f"CREATE TABLE other; CREATE SERVER MYSQL m ({{Bind: '127.0.0.1:{port}'}});"
    resp = servers.free_port()
    playbook += f"CREATE SERVER REDIS r ({{Bind: '127.0.0.1:{resp}', TimeoutMs: 0}});"
    with servers.playing(playbook, resp, data_dir) as process:
        sql(server := Running(process, resp, port), "PING")
        yield server


def _cost(server: Running, statements: tuple[str, ...], repeats: int = _REPEATS) -> float:
    before = server.cpu_seconds()
    sql(server, *statements * repeats)
    return (server.cpu_seconds() - before) / repeats


def _with_tables(count: int) -> dict[str, float]:
    playbook = "".join(
        f"CREATE TABLE t{n}; CREATE PROC MIRROR_WRITE p{n} ({{Src: 't{n}', Dest: 'all', "
        f"CaseQuery: 'n > {n}'}});"
        for n in range(count)
    )
    with TemporaryDirectory() as folder:
        start = partial(_serving, f"CREATE TABLE all; {playbook}", Path(folder))
        with start() as server:
            found = {"first start": server.cpu_seconds()}
        with start() as server:
            found["restart"] = server.cpu_seconds()
            found["reload"] = _cost(server, ("RELOAD",), 3)
            return found | {"create and drop a proc": _cost(server, _PROC)}


def _with_waiters(count: int) -> dict[str, float]:
    with _serving("CREATE TABLE q ({LongPollMaxClients: 10000});") as server, ExitStack() as stack:
        for _ in range(count):
            waiter = stack.enter_context(socket.create_connection(("127.0.0.1", server.resp_port)))
            waiter.sendall(b"BLPOP q 0\r\n")
        time.sleep(1)
        return {"create and drop a proc": _cost(server, _PROC)}
