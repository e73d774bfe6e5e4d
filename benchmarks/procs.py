"""What procs cost a push."""

from functools import partial

from benchmarks import servers
from benchmarks.loads import ROW, Sample, redis_benchmark, sql
from benchmarks.report import RATE_COLUMNS, compare, heading
from benchmarks.servers import Running

_SETUP = (
    "CREATE TABLE sms",
    "CREATE TABLE copies ({Size: 10000000})",
    """CREATE PROC DEFLECT_WRITE d ({Src: 'q', Dest: 'sms', CaseQuery: "kind = 'sms'"})""",
    "CREATE PROC MIRROR_WRITE m ({Src: 'q', Dest: 'copies'})",
)


def _pushes(server: Running, copied: bool) -> dict[str, Sample]:
    samples = {}
    for depth, count in ((1, 80_000), (16, 320_000)):
        samples[f"pipeline {depth}"] = redis_benchmark(server, count, depth, 1, "RPUSH", "q", ROW)
        if copied and sql(server, "LLEN copies") != count:
            raise RuntimeError("the mirror missed rows")
        sql(server, "TRUNCATE q", *["TRUNCATE copies"] * copied)
    return samples


def procs() -> None:
    heading("Pushes, 50 clients", "With procs per second", "Plain per second", *RATE_COLUMNS)
    with servers.uniform() as wired, servers.uniform() as plain:
        sql(wired, *_SETUP)
        compare(partial(_pushes, wired, True), partial(_pushes, plain, False))
