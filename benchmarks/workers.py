"""What it costs a worker to deliver a row, beside the release. Destinations have the other core."""

import json
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks import payloads, servers
from benchmarks.loads import ROW, Sample, redis_benchmark, resp_client, sql
from benchmarks.release import beside_the_release
from benchmarks.report import heading, medians, print_savings, rate_cells, row
from benchmarks.servers import LOAD_CORE, Running, pinned
from benchmarks.web import nginx
from tests.support import services

_ROWS = 400_000
_BURST = 100
# Each with the share of a work's count that it gets.
_SHAPES = {"36 bytes": (ROW, 1), "10 KB": (payloads.nested(10_000), 0.2)}
_KEYS = {"AccessKey": "dummy-access", "SecretKey": "dummy-secret"}
_INSERT = "INSERT INTO copies (id, source) VALUES (${id}, '${u_id}')"
_SECONDS_AT_MOST = 120


def _push_and_drain(server: Running) -> dict[str, Sample]:
    push = redis_benchmark(server, _ROWS, 16, 1, "RPUSH", "q", ROW)
    with TemporaryDirectory() as folder:
        drain = _drain(server, "PUSH_TO_FILE", {"FilePath": folder, "Burst": 5000}, _ROWS)
        if sum(file.read_bytes().count(b"\n") for file in Path(folder).iterdir()) != _ROWS:
            raise RuntimeError("the files do not hold every row")
    return {"push": push, "drain": drain}


def files() -> None:
    heading("PUSH_TO_FILE", "Rows written per second", "Pipelined pushes per second", "Ratio")
    with servers.uniform() as server:
        [found] = medians(partial(_push_and_drain, server))
    row("Burst 5000", *rate_cells(found["drain"], found["push"]))


def _fill(server: Running, table: str, value: str, count: int) -> None:
    with resp_client(server) as client:
        for _ in range(count // _BURST):
            client.rpush(table, *[value] * _BURST)


def _drain(server: Running, kind: str, options: dict[str, object], count: int) -> Sample:
    """From the worker's start until it has delivered this many rows, with no failure."""
    options = {"Table": "q", "FrequencyMs": 0, "Burst": _BURST} | options
    with resp_client(server) as client:
        began, cpu, shown = time.perf_counter(), server.cpu_seconds(), {"Delivered": 0}
        sql(server, f"START WORKER {kind} w ({json.dumps(options)})")
        while shown["Delivered"] < count:
            time.sleep(0.05)
            [shown] = map(json.loads, client.execute_command("SHOW", "WORKERS"))
            if shown["LastError"] or time.perf_counter() > began + _SECONDS_AT_MOST:
                raise RuntimeError(f"{kind} did not deliver every row: {shown}")
        sql(server, "DROP WORKER w")
        seconds, cpu = time.perf_counter() - began, server.cpu_seconds() - cpu
    return Sample(count / seconds, cpu / count * 1e6)


@dataclass
class _Work:
    name: str
    kind: str
    count: int
    options: dict[str, object]
    # Puts so many rows where the worker takes them from.
    fill: Callable[[Running, str, int], None] = lambda at, *rows: _fill(at, "q", *rows)


def _deliver(server: Running, works: list[_Work]) -> dict[str, Sample]:
    samples = {}
    for work in works:
        for shape, (value, share) in _SHAPES.items():
            work.fill(server, value, count := int(work.count * share))
            samples[f"{work.name}, {shape}"] = _drain(server, work.kind, work.options, count)
            sql(server, "TRUNCATE q", "TRUNCATE copies")
    return samples


def _compare(works: list[_Work], targets: dict[str, float] | None = None) -> None:
    columns = ("Uniform", "The release", "Ratio", *["Target"] * bool(targets))
    heading("Server CPU µs to deliver a row", *columns)
    with beside_the_release() as (ours, theirs):
        for server in (ours, theirs):
            sql(server, "CREATE TABLE copies ({Size: 10000000})")
        print_savings(*medians(*(partial(_deliver, at, works) for at in (ours, theirs))), targets)


@contextmanager
def _answering(status: int, body: object) -> Iterator[str]:
    """The URL of an nginx that gives every request this answer."""
    with nginx(LOAD_CORE, f"return {status} '{json.dumps(body)}';") as server:
        yield f"http://127.0.0.1:{server.http_port}"


def workers() -> None:
    with _answering(200, "hello") as url:
        works = [
            _Work("PUSH_TO_HTTP", "PUSH_TO_HTTP", 4000, {"Url": url, "Concurrency": 16}),
            _Work("PUSH_TO_HTTP, one at a time", "PUSH_TO_HTTP", 1000, {"Url": url, "Burst": 1}),
            _Work("EXEC_QUERY", "EXEC_QUERY", 10_000, {"ExecQuery": _INSERT}),
            _Work("EXEC_QUERY, Burst 1", "EXEC_QUERY", 2000, {"ExecQuery": _INSERT, "Burst": 1}),
        ]
        _compare(works, {"PUSH_TO_HTTP, 36 bytes": 5, "EXEC_QUERY, 36 bytes": 8})


def sinks() -> None:
    """nginx stands in for the services, and answers as each would if it took the row."""
    with ExitStack() as stack:
        start = stack.enter_context
        folder, mail = Path(start(TemporaryDirectory())), servers.free_port()
        (script := folder / "take.php").write_text("<?php")
        fpm = start(services.php_fpm(folder, pinned(LOAD_CORE)))
        smtpd = ("-m", "aiosmtpd", "-n", "-l", f"127.0.0.1:{mail}", "-c", "aiosmtpd.handlers.Sink")
        start(servers.started(mail, sys.executable, *smtpd, core=LOAD_CORE))
        ok, accepted = start(_answering(200, {"ok": True})), start(_answering(202, {}))
        indexed = start(_answering(200, {"items": [{"index": {"status": 201}}] * _BURST}))
        sender = {"From": "a@example.com", "To": "b@example.com"}
        counts_and_options = {
            "STDOUT": (10_000, {}),
            "FILE": (10_000, {"FilePath": str(folder / "files")}),
            "FASTCGI": (1000, {"Port": fpm, "ScriptFilename": str(script)}),
            "SLACK": (500, {"ApiUrl": ok, "Token": "dummy", "Channel": "C1"}),
            "PAGERDUTY": (500, {"ApiUrl": accepted, "RoutingKey": "0" * 32}),
            "ELASTICSEARCH": (5000, {"Host": indexed, "EsIndex": "rows"}),
            "CLOUD_STORAGE": (500, {"Endpoint": ok, "Bucket": "rows", **_KEYS}),
            "EMAIL": (500, {"SmtpHost": "127.0.0.1", "SmtpPort": mail, **sender}),
        }
        _compare(
            [
                _Work(f"PUSH_TO_{name}", f"PUSH_TO_{name}", count, options | {"Concurrency": 4})
                for name, (count, options) in counts_and_options.items()
            ]
        )


def _fill_mariadb(far: Running, _: Running, value: str, count: int) -> None:
    cells = {"id": 123456, "kind": "'email'", "n": 100}
    if value != ROW:
        cells = {
            "id": 123456,
            "items": f"x'{json.dumps(json.loads(value)['items']).encode().hex()}'",
        }
    values = f"{', '.join(map(str, cells.values()))} FROM seq_1_to_{count}"
    sql(far, f"INSERT INTO source ({', '.join(cells)}) SELECT {values}", "COMMIT")


def transfers() -> None:
    with servers.uniform() as uniform, servers.mariadb() as mariadb:
        sql(uniform, "CREATE TABLE source ({Size: 10000000})")
        columns = "id INT, kind TEXT, n INT, customer JSON, items JSON, note TEXT"
        made = f"(serial INT AUTO_INCREMENT PRIMARY KEY, {columns})"
        sql(mariadb, "CREATE DATABASE bench")
        sql(mariadb, f"CREATE TABLE q {made}", f"CREATE TABLE source {made}")
        works = []
        for name, far, count, fill in (
            ("Uniform", uniform, 10_000, lambda _, *rows: _fill(uniform, "source", *rows)),
            ("MariaDB", mariadb, 2000, partial(_fill_mariadb, mariadb)),
        ):
            where = {"RemoteDsn": f"mysql://root@127.0.0.1:{far.mysql_port}/bench"}
            push, pull = {"Mode": "1_WAY_PUSH"}, {"Mode": "1_WAY_PULL", "RemoteTable": "source"}
            works.append(_Work(f"push to {name}", "MYSQL_DATA_TRANSFER", count, where | push))
            works.append(
                _Work(f"pull from {name}", "MYSQL_DATA_TRANSFER", count, where | pull, fill)
            )
        _compare(works)
