"""Uniform beside redis-server, a MariaDB MEMORY table and nginx."""

from functools import partial

from benchmarks import servers
from benchmarks.loads import INSERT, ROW, Sample, mariadb_slap, redis_benchmark, sql, wrk
from benchmarks.report import RATE_COLUMNS, TARGET_COLUMNS, compare, heading
from benchmarks.servers import Running


def push_and_pop(server: Running, depth: int) -> dict[str, Sample]:
    count = 100_000 if depth == 1 else 400_000
    return {
        f"push, pipeline {depth}": redis_benchmark(server, count, depth, 1, "RPUSH", "q", ROW),
        f"pop, pipeline {depth}": redis_benchmark(server, count, depth, -1, "LPOP", "q"),
    }


def resp() -> None:
    heading("RESP, 50 clients", "Uniform per second", "redis-server per second", *TARGET_COLUMNS)
    with servers.uniform() as ours, servers.redis() as theirs:
        for depth, target in ((1, 0.7), (16, 0.3)):
            targets = {f"{work}, pipeline {depth}": target for work in ("push", "pop")}
            runs = [partial(push_and_pop, server, depth) for server in (ours, theirs)]
            compare(*runs, targets)


def plain() -> None:
    heading("RESP, 50 clients", "Plain Python per second", "Compiled per second", *RATE_COLUMNS)
    with servers.uniform(command=servers.FROM_SOURCE) as source, servers.uniform() as compiled:
        for depth in (1, 16):
            compare(partial(push_and_pop, source, depth), partial(push_and_pop, compiled, depth))


def _insert_and_pop(server: Running, pop: str) -> dict[str, Sample]:
    sql(server, "TRUNCATE bench.q")
    return {
        "INSERT and pop in turn": mariadb_slap(server, 48_000, 0, INSERT, pop),
        "INSERT": mariadb_slap(server, 24_000, 1, INSERT),
        "pop from 24,000 rows": mariadb_slap(server, 24_000, -1, pop),
    }


def mysql() -> None:
    heading("MySQL, 8 clients", "Uniform per second", "MariaDB per second", *TARGET_COLUMNS)
    with servers.uniform() as ours, servers.mariadb() as theirs:
        table = "CREATE TABLE bench.q (id INT, kind VARCHAR(16), n INT) ENGINE=MEMORY"
        sql(theirs, "CREATE DATABASE bench", table)
        compare(
            partial(_insert_and_pop, ours, "SELECT * FROM q LIMIT 1"),
            partial(_insert_and_pop, theirs, "DELETE FROM q LIMIT 1 RETURNING id, kind, n"),
            {"INSERT and pop in turn": 2},
        )


def _posts(server: Running) -> dict[str, Sample]:
    if server.mysql_port:
        sql(server, "TRUNCATE q")
    return {"POST": wrk(server)}


def http() -> None:
    heading("HTTP, 50 connections", "Uniform per second", "nginx per second", *RATE_COLUMNS)
    with servers.uniform() as ours, servers.nginx() as theirs:
        compare(partial(_posts, ours), partial(_posts, theirs))
