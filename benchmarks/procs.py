"""What procs cost, beside the release."""

import json
from functools import partial

from benchmarks import payloads
from benchmarks.loads import ROW, Sample, redis_benchmark, resp_client, sql
from benchmarks.release import beside_the_release
from benchmarks.report import heading, medians, print_savings
from benchmarks.servers import Running

_SETUP = (
    "CREATE TABLE sms",
    "CREATE TABLE copies ({Size: 10000000})",
    """CREATE PROC DEFLECT_WRITE d ({Src: 'q', Dest: 'sms', CaseQuery: "kind = 'sms'"})""",
    "CREATE PROC MIRROR_WRITE m ({Src: 'q', Dest: 'copies'})",
)
_PUSHES = {
    "36 bytes, pipeline 1": (ROW, 1, 20_000),
    "36 bytes, pipeline 16": (ROW, 16, 96_000),
    "1 KB nested, pipeline 16": (payloads.nested(1000), 16, 16_000),
}
# Each with the column to transform, and how many rows.
_SHAPES = {"36 bytes": (ROW, "kind", 4000), "10 KB": (payloads.nested(10_000), "items", 800)}
_KEY = "a key for the benchmark"


def _pushes(server: Running) -> dict[str, Sample]:
    samples = {}
    for name, (value, depth, count) in _PUSHES.items():
        samples[name] = redis_benchmark(server, count, depth, 1, "RPUSH", "q", value)
        if sql(server, "LLEN copies") != count:
            raise RuntimeError("the mirror missed rows")
        sql(server, "TRUNCATE q", "TRUNCATE copies")
    return samples


def procs() -> None:
    columns = ("Uniform", "The release", "Ratio", "Target")
    heading("Server CPU µs for a push past a deflect and a mirror", *columns)
    with beside_the_release() as (ours, theirs):
        for server in (ours, theirs):
            sql(server, *_SETUP)
        found = medians(partial(_pushes, ours), partial(_pushes, theirs))
    print_savings(*found, {"36 bytes, pipeline 16": 3})


def _through(server: Running, verb: str, side: str, column: str, *load: object) -> Sample:
    """One load, with one transform on the table."""
    options = {"Src": "q", f"{verb.title()}Fields": column}
    options |= {f"{verb.title()}Key": _KEY} if "CRYPT" in verb else {}
    sql(server, f"CREATE PROC {verb}_{side} p ({json.dumps(options)})")
    sample = redis_benchmark(server, *load)
    with resp_client(server) as client:
        [shown] = map(json.loads, client.execute_command("SHOW", "PROCS"))
    if (shown["Matched"], shown["Failed"]) != (load[0], 0):
        raise RuntimeError(f"the proc did not transform every row: {shown}")
    sql(server, "DROP PROC p")
    return sample


def _transforms(server: Running) -> dict[str, Sample]:
    samples = {}
    for do, undo in (("GZIP", "GUNZIP"), ("ENCRYPT", "DECRYPT")):
        for shape, (value, column, count) in _SHAPES.items():
            push, pop = (count, 16, 1, "RPUSH", "q"), (count, 16, -1, "LPOP", "q")
            wrote = _through(server, do, "WRITE", column, *push, value)
            with resp_client(server) as client:
                changed = client.lrange("q", 0, 0)[0].decode()
            samples[f"{do}_WRITE, {shape}"] = wrote
            for verb, side, load in (
                (undo, "ON_READ", pop),
                (undo, "WRITE", (*push, changed)),
                (do, "ON_READ", pop),
            ):
                samples[f"{verb}_{side}, {shape}"] = _through(server, verb, side, column, *load)
    return samples


def transforms() -> None:
    heading("Server CPU µs for a push or a pop, pipeline 16", "Uniform", "The release", "Ratio")
    with beside_the_release() as (ours, theirs):
        print_savings(*medians(partial(_transforms, ours), partial(_transforms, theirs)))
