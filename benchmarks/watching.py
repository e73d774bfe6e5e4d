"""What an open dashboard and Prometheus cost a busy server."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from threading import Event
from urllib.request import ProxyHandler, build_opener

from benchmarks import servers
from benchmarks.loads import Sample, sql
from benchmarks.peers import push_and_pop
from benchmarks.report import RATE_COLUMNS, compare, heading

_OTHER_TABLES = [f"CREATE TABLE t{n}" for n in range(49)]


def watching() -> None:
    heading("RESP, 50 tables", "Watched per second", "Unwatched per second", *RATE_COLUMNS)
    with servers.uniform() as server:
        sql(server, *_OTHER_TABLES)
        for depth in (1, 16):
            compare(partial(_while_watched, server, depth), partial(push_and_pop, server, depth))


def _while_watched(server: servers.Running, depth: int) -> dict[str, Sample]:
    with _watched(server):
        return push_and_pop(server, depth)


@contextmanager
def _watched(server: servers.Running) -> Iterator[None]:
    """The dashboard asks once a second, and Prometheus, here, every five."""
    address, enough = f"127.0.0.1:{servers.free_port()}", Event()

    def ask(path: str, seconds: float) -> None:
        while not enough.is_set():
            with build_opener(ProxyHandler({})).open(f"http://{address}{path}") as response:
                response.read()
            enough.wait(seconds)

    sql(server, f"CREATE SERVER ADMIN a ({{Bind: '{address}'}})")
    with ThreadPoolExecutor() as pool:
        askers = pool.submit(ask, "/api/state?history=1", 1), pool.submit(ask, "/metrics", 5)
        try:
            yield
        finally:
            enough.set()
    for asker in askers:
        asker.result()
    sql(server, "DROP SERVER a")
