"""What a scan costs, and whether costs that should not grow with the rows or the waiters do."""

import resource
import select
import time
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from itertools import count
from socket import socket
from statistics import median

from benchmarks import payloads, servers
from benchmarks.loads import ROW, Sample, command, resp_client, sql
from benchmarks.release import compiled_release
from benchmarks.report import ROUNDS, heading, medians, print_savings, row
from benchmarks.scripts import connect, expect, lines, play, settled_cpu_seconds
from benchmarks.servers import Running

_NOTHING = b"*0\r\n"
# A table remembers what a condition has ruled out, so most are used only once.
_fresh = count(10**9)


def _fill(server: Running, values: list[bytes]) -> None:
    with resp_client(server) as client:
        client.execute_command("TRUNCATE q")
        for at in range(0, len(values), 1000):
            client.rpush("q", *values[at : at + 1000])


def _numbered(size: int) -> list[bytes]:
    return [b'{"id":123456,"kind":"email","n":%d}' % n for n in range(size)]


def _each_costs(server: Running, requests: list[bytes], opening: bytes, length: int = 1) -> float:
    """Server CPU µs for each, sent in turn. Each reply has this opening, and so many lines."""

    def script():
        for request in requests:
            expect((yield request, lines(length))[: len(opening)], opening)

    return play(server, [script()]) / len(requests) * 1e6


_SCANS = {
    "36 bytes, `n = 5`": (partial(_numbered, 100_000), b"n = %d"),
    "36 bytes, `kind = 'sms'`": (partial(_numbered, 100_000), b"kind = 'sms%d'"),
    "36 bytes, `kind = 'email' AND n > 5`": (
        partial(_numbered, 100_000),
        b"kind = 'email' AND n > %d",
    ),
    "20 to 1,000 bytes, `note LIKE '%sms%'`": (
        partial(payloads.varied, 20_000),
        b"note LIKE '%%sms%d%%'",
    ),
    "1 KB nested, `id IN (5, 6)`": (
        lambda: [payloads.nested(1000).encode()] * 10_000,
        b"id IN (5, %d)",
    ),
}


def _scans(server: Running) -> dict[str, Sample]:
    found = {}
    for name, (rows, where) in _SCANS.items():
        _fill(server, values := rows())
        scans = [command(b"SELECT * FROM q WHERE " + where % next(_fresh)) for _ in range(4)]
        found[name] = Sample(0, 1000 * _each_costs(server, scans, _NOTHING) / len(values))
    return found


def scans() -> None:
    title = "Server CPU ns for each row of a scan that matches nothing"
    heading(title, "Uniform", "The release", "Ratio", "Target")
    with servers.uniform() as ours, servers.uniform(command=compiled_release()) as release:
        found = medians(partial(_scans, ours), partial(_scans, release))
    print_savings(*found, dict.fromkeys(list(_SCANS)[:3], 3))


def _beside_waiters(where: str, server: Running, size: int) -> float:
    """Every other push is for a waiter, which then waits again."""
    sql(server, "TRUNCATE q", f"ALTER TABLE q ({{LongPollMaxClients: {size}}})")
    with ExitStack() as stack, resp_client(server) as client, select.epoll() as poller:
        waits: dict[int, tuple[socket, bytes]] = {}
        for user in range(size):
            link = stack.enter_context(connect(server.resp_port))
            text = f"SELECT * FROM q WHERE {where.format(user)} LIMIT 1 WAIT 600000"
            link.sendall(request := command(text.encode()))
            waits[link.fileno()] = link, request
            poller.register(link, select.EPOLLIN)
        while b'"Waiting":%d,' % size not in client.execute_command("/**/", "SHOW TABLES")[0]:
            time.sleep(0.01)
        before = settled_cpu_seconds(server)
        for _ in range(150):
            for user in (-1, 42):
                client.rpush("q", b'{"kind":"email","user":%d}' % user)
            [(descriptor, _)] = poller.poll(60)
            link, request = waits[descriptor]
            expect(link.recv(4096)[:2], b"*1")
            link.sendall(request)
        return (settled_cpu_seconds(server) - before) / 300 * 1e6


def _by_range(server: Running, size: int) -> float:
    sql(server, "CREATE INDEX i ({Table: 'q', Key: 'n'})")
    _fill(server, _numbered(size))
    pops = [command(b"SELECT * FROM q WHERE n >= %d LIMIT 1" % (size // 2 + n)) for n in range(300)]
    return _each_costs(server, pops, b"*1", 3)


def _beside_pollers(are_fresh: bool, server: Running, size: int) -> float:
    _fill(server, _numbered(size))
    waits: list[float] = []

    def poll(number: int):
        while len(waits) < 100:
            where = b"n = %d" % (next(_fresh) if are_fresh else number)
            expect((yield command(b"SELECT * FROM q WHERE " + where), lines(1)), _NOTHING)

    def push():
        for _ in range(100):
            began = time.perf_counter()
            yield command(b"RPUSH", b"q", ROW.encode()), lines(1)
            waits.append(time.perf_counter() - began)

    play(server, [*(poll(next(_fresh)) for _ in range(4)), push()])
    return max(waits) * 1e6


def _waiting_for_age(server: Running, size: int) -> float:
    _fill(server, _numbered(size))
    text = b"SELECT * FROM q WHERE RECORD_AGE_REL_MS() > %d LIMIT 1 WAIT 1"
    return _each_costs(server, [command(text % next(_fresh)) for _ in range(10)], _NOTHING)


_BOUNDS: dict[tuple[str, int], Callable[[Running, int], float]] = {
    ("A push, beside N waiters on `user = 42`", 200): partial(_beside_waiters, "user = 42"),
    ("The same, each on a user of its own", 200): partial(_beside_waiters, "user = {}"),
    ("The same, with `kind = 'email' AND`", 200): partial(
        _beside_waiters, "kind = 'email' AND user = {}"
    ),
    ("`WHERE n >= half LIMIT 1`, indexed, in N rows", 20_000): _by_range,
    ("A push's longest wait, as four clients poll N rows in vain", 10_000): partial(
        _beside_pollers, False
    ),
    ("The same, with a new `WHERE` each time", 10_000): partial(_beside_pollers, True),
    ("A wait on `RECORD_AGE_REL_MS()`, over N rows", 2000): _waiting_for_age,
}


def bounds() -> None:
    def measured(case: Callable[[Running, int], float], size: int) -> float:
        with servers.uniform() as server:
            return case(server, size)

    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    heading("µs of server CPU, or of waiting", "N", "At N", "At 10N", "Growth", "Bound")
    for (name, size), case in _BOUNDS.items():
        runs = [(measured(case, size), measured(case, 10 * size)) for _ in range(ROUNDS)]
        few, many = map(median, zip(*runs))
        row(name, f"{size:,}", f"{few:,.0f}", f"{many:,.0f}", f"{many / few:.2f}x", "2x")
