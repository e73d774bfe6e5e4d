"""The load generators. Each run is checked against the table's length, so errors cannot count."""

import re
import selectors
import socket
import subprocess
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from statistics import quantiles
from tempfile import NamedTemporaryFile

import pymysql
import redis

from benchmarks.servers import LOAD_CORE, Running, pinned, program

ROW = '{"id":123456,"kind":"email","n":100}'
INSERT = "INSERT INTO q (id, kind, n) VALUES (123456, 'email', 100)"
CLIENTS = 50
_TIMED_QUERIES = 4000


@dataclass
class Sample:
    per_second: float
    cpu_microseconds: float = 0
    p99_ms: float = 0
    median_ms: float = 0


def resp_client(server: Running) -> redis.Redis:
    return redis.Redis("127.0.0.1", server.resp_port, socket_timeout=120)


def sql(server: Running, *statements: str) -> object:
    """The first value that the last statement gives."""
    with pymysql.connect(host="127.0.0.1", port=server.mysql_port) as link, link.cursor() as cursor:
        # MariaDB has no such database until a benchmark has made it.
        with suppress(pymysql.OperationalError):
            link.select_db("bench")
        for statement in statements:
            cursor.execute(statement)
        return (cursor.fetchone() or [None])[0]


def _generate(server: Running, count: int, *command: object) -> tuple[str, float]:
    before = server.cpu_seconds()
    done = subprocess.run(pinned(LOAD_CORE, *command), check=True, capture_output=True, text=True)
    return done.stdout, (server.cpu_seconds() - before) / count * 1e6


def redis_benchmark(server: Running, count: int, depth: int, grows: int, *words: str) -> Sample:
    """`grows` is what each command adds to the length of q."""
    with resp_client(server) as client:
        expected = client.llen("q") + grows * count
        options = (
            "-h",
            "127.0.0.1",
            "-p",
            server.resp_port,
            "-c",
            CLIENTS,
            "-P",
            depth,
            "-n",
            count,
        )
        output, cpu = _generate(
            server, count, program("redis-benchmark"), *options, "--csv", *words
        )
        _check(client.llen("q"), expected)
    # The first column is the command, whose quotes are not escaped, so this counts from the end.
    rate, _mean, _least, _p50, _p95, p99, _most = output.strip().split('","')[-7:]
    return Sample(float(rate), cpu, float(p99))


def command(*words: bytes) -> bytes:
    return b"*%d\r\n" % len(words) + b"".join(b"$%d\r\n%b\r\n" % (len(w), w) for w in words)


def converse(
    server: Running, rounds: int, ask: Callable[[bytes], tuple[bytes, int]]
) -> tuple[float, float]:
    """The wall and server CPU seconds for this many round trips by each client.

    Given the last replies, `ask` gives the next requests, and how many lines their replies have.
    """
    with ExitStack() as stack, selectors.DefaultSelector() as selector:
        started, cpu_before = time.perf_counter(), server.cpu_seconds()

        def send(link: socket.socket, replies: bytes, left: int) -> None:
            requests, lines = ask(replies)
            link.sendall(requests)
            selector.modify(link, selectors.EVENT_READ, (bytearray(), lines, left - 1))

        for _ in range(CLIENTS):
            link = stack.enter_context(socket.create_connection(("127.0.0.1", server.resp_port)))
            selector.register(link, selectors.EVENT_READ)
            send(link, b"", rounds)
        while selector.get_map():
            for key, _ in selector.select():
                link, (replies, lines, left) = key.fileobj, key.data
                if not (data := link.recv(65536)):
                    raise RuntimeError("the server hung up")
                replies += data
                if replies.count(b"\n") >= lines:
                    send(link, replies, left) if left else selector.unregister(link)
        return time.perf_counter() - started, server.cpu_seconds() - cpu_before


def mariadb_slap(server: Running, count: int, grows: int, *statements: str) -> Sample:
    """It reports no percentiles, so the last of the queries are sent and timed from here."""
    length = "SELECT COUNT(*) FROM bench.q"
    expected = int(str(sql(server, length))) + grows * count
    count -= _TIMED_QUERIES
    options = (
        *("--no-defaults", "--host=127.0.0.1", f"--port={server.mysql_port}", "--concurrency=8"),
        *("--create-schema=bench", "--no-drop", f"--number-of-queries={count}", "--delimiter=;"),
        f"--query={';'.join(statements)}",
    )
    output, cpu = _generate(server, count, program("mariadb-slap"), *options)
    waits = _time_queries(server, statements)
    _check(sql(server, length), expected)
    [seconds] = re.findall(r"Average number of seconds to run all queries: ([\d.]+)", output)
    return Sample(count / float(seconds), cpu, p99_ms(waits))


def _time_queries(server: Running, statements: tuple[str, ...]) -> list[float]:
    """Each answer is small enough to come in one read."""
    packets = [(len(s) + 1).to_bytes(4, "little") + b"\3" + s.encode() for s in statements]
    waits = []
    with ExitStack() as stack, selectors.DefaultSelector() as selector:

        def send(link: socket.socket, left: int) -> None:
            selector.modify(link, selectors.EVENT_READ, (left - 1, time.perf_counter()))
            link.sendall(packets[-left % len(packets)])

        where = {"host": "127.0.0.1", "port": server.mysql_port, "database": "bench"}
        for link in [stack.enter_context(pymysql.connect(**where))._sock for _ in range(8)]:
            selector.register(link, selectors.EVENT_READ)
            send(link, _TIMED_QUERIES // 8)
        while len(waits) < _TIMED_QUERIES:
            for key, _ in selector.select():
                key.fileobj.recv(65536)
                left, sent_at = key.data
                waits.append(time.perf_counter() - sent_at)
                if left:
                    send(key.fileobj, left)
    return waits


def p99_ms(seconds: list[float]) -> float:
    return 1000 * quantiles(seconds, n=100, method="inclusive")[-1]


def wrk_ms(output: str, percentile: int) -> float:
    [(number, unit)] = re.findall(rf" {percentile}% +([\d.]+)(\w+)", output)
    return float(number) * {"us": 1e-3, "ms": 1, "s": 1e3}[unit]


def wrk(server: Running) -> Sample:
    """POSTs the row for three seconds."""
    with NamedTemporaryFile("w", suffix=".lua") as script:
        script.write(f"wrk.method = 'POST'; wrk.body = '{ROW}'")
        script.flush()
        options = (
            "-t1",
            "-c50",
            "-d3s",
            "--latency",
            "-s",
            script.name,
            f"http://127.0.0.1:{server.http_port}/",
        )
        output, cpu = _generate(server, 1, program("wrk"), *options)
    count = int(re.findall(r"(\d+) requests in", output)[0])
    # Those in flight when wrk stops are stored but not counted.
    stored = int(str(sql(server, "LLEN q"))) if server.mysql_port else count
    if "Non-2xx" in output or "Socket errors" in output or not 0 <= stored - count <= 50:
        raise RuntimeError(f"{stored} rows were stored, and wrk says: {output}")
    return Sample(
        float(re.findall(r"Requests/sec: +([\d.]+)", output)[0]), cpu / count, wrk_ms(output, 99)
    )


def _check(length: object, expected: int) -> None:
    if length != expected:
        raise RuntimeError(f"the run left {length} rows, not {expected}")
