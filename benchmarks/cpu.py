"""The server's CPU time for a push and a pop, beside redis-server's and beside the release's.

redis-server's AOF rewrite is off, so it has no children to count. Uniform's compaction is counted.
"""

import time
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import partial
from itertools import cycle
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks import payloads, servers
from benchmarks.loads import CLIENTS, ROW, Sample, command, converse, redis_benchmark, resp_client
from benchmarks.report import heading, medians, row
from benchmarks.servers import Running
from tests.release.checkout import ROOT, source_command, unpack_release

_TITLE = f"Server CPU µs for a push and a pop, {CLIENTS} clients"
# Both servers sync once a second, and Uniform may then compact.
_SECONDS_TO_SETTLE = 1.2

Start = Callable[[Path | None], AbstractContextManager[Running]]


@dataclass
class Work:
    name: str
    # With None, rows vary.
    value: str | None
    depth: int
    count: int
    target: float | None
    is_journalled: bool = False


SMALL = (
    Work("36 bytes, pipeline 1", ROW, 1, 38_400, 0.8),
    Work("36 bytes, pipeline 16", ROW, 16, 230_400, 0.7),
    Work("36 bytes, pipeline 128", ROW, 128, 384_000, 1.1),
)
LARGE = (
    Work("1 KB nested, pipeline 16, journalled", payloads.nested(1000), 16, 38_400, 0.7, True),
    Work("10 KB nested, pipeline 16, journalled", payloads.nested(10_000), 16, 7200, 0.7, True),
)
VARIED = (Work("20 to 1,000 bytes, pipeline 16", None, 16, 96_000, None),)
EVERY = SMALL + LARGE + VARIED


def _same_rows(server: Running, work: Work, count: int) -> float:
    push = redis_benchmark(server, count, work.depth, 1, "RPUSH", "q", work.value)
    pop = redis_benchmark(server, count, work.depth, -1, "LPOP", "q")
    return push.cpu_microseconds + pop.cpu_microseconds


def _varied_rows(server: Running, work: Work, count: int) -> float:
    """redis-benchmark can vary a row's digits, but not its length."""
    depth, rounds = work.depth, count // CLIENTS // work.depth
    pushes = [command(b"RPUSH", b"q", each) for each in payloads.varied(1000 * depth)]
    batches = cycle([b"".join(pushes[at : at + depth]) for at in range(0, len(pushes), depth)])
    pops, cpu = command(b"LPOP", b"q") * depth, 0.0
    for ask, left in ((lambda _: (next(batches), depth), count), (lambda _: (pops, 2 * depth), 0)):
        cpu += converse(server, rounds, ask)[1]
        with resp_client(server) as client:
            if client.llen("q") != left:
                raise RuntimeError(f"the run did not leave {left} rows")
    return cpu / count * 1e6


def _measure(server: Running, work: Work, count: int) -> dict[str, Sample]:
    cost = (_same_rows if work.value else _varied_rows)(server, work, count)
    if work.is_journalled:
        before = server.cpu_seconds()
        time.sleep(_SECONDS_TO_SETTLE)
        cost += (server.cpu_seconds() - before) / count * 1e6
    return {work.name: Sample(0, cost)}


def _compare(work: Work, count: int, target: float | None, *starts: Start) -> None:
    with TemporaryDirectory() as first, TemporaryDirectory() as second:
        folders = (Path(first), Path(second)) if work.is_journalled else (None, None)
        with starts[0](folders[0]) as ours, starts[1](folders[1]) as theirs:
            found = medians(*(partial(_measure, each, work, count) for each in (ours, theirs)))
    cost, peer = (each[work.name].cpu_microseconds for each in found)
    ratio = f"{peer / cost:.2f}x"
    row(work.name, f"{cost:.2f}", f"{peer:.2f}", ratio, f"{target:g}x" if target else "")


def against_redis(works: tuple[Work, ...] = EVERY) -> None:
    heading(_TITLE, "Uniform", "redis-server", "Ratio", "Target")
    for work in works:
        _compare(work, work.count, work.target, servers.uniform, servers.redis)


def against_release() -> None:
    """Both as plain Python: this checkout's source, and the release's from git."""
    heading(_TITLE, "Plain Python", "The release, plain", "Ratio", "Target")
    with TemporaryDirectory() as folder:
        commands = source_command(ROOT), unpack_release(folder)
        for work in EVERY:
            starts = (partial(servers.uniform, command=each) for each in commands)
            _compare(work, work.count // 3, 1, *starts)
