"""A whole job, from its push to its ACK, beside Redis Streams and beanstalkd. All three journal."""

import re
from collections.abc import Callable
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks import payloads, servers
from benchmarks.leases import status
from benchmarks.loads import ROW, Sample, command, resp_client
from benchmarks.report import heading, medians, row
from benchmarks.scripts import Script, expect, lines, play
from benchmarks.servers import Running

_CLIENTS = 32
_receipts_in = re.compile(rb'"u_receipt":"([^"]+)"').findall
_entry_ids_in = re.compile(rb"\n([0-9]+-[0-9]+)\r").findall
_job_ids_in = re.compile(rb"RESERVED ([0-9]+)").findall

# The name, the row, how many jobs go together, how many times each client does so, and the target.
_WORKS = (
    ("36 bytes, one at a time", ROW, 1, 500, "0.9x"),
    ("36 bytes, 100 at a time", ROW, 100, 30, "2x"),
    ("1 KB nested, one at a time", payloads.nested(1000), 1, 300, ""),
    ("1 KB nested, 100 at a time", payloads.nested(1000), 100, 8, ""),
)


def by_leases(value: bytes, size: int, times: int) -> Script:
    push = command(b"RPUSH", b"q", *[value] * size)
    lease = command(b"SELECT * FROM q LIMIT %d LEASE 30000" % size)
    for _ in range(times):
        yield push, lines(1)
        receipts = _receipts_in((yield lease, lines(1 + 2 * size)))
        expect((yield command(b"ACK", b"q", *receipts), lines(1)), b":%d\r\n" % size)


def by_streams(value: bytes, size: int, times: int) -> Script:
    add = command(b"XADD", b"s", b"*", b"job", value) * size
    read = command(*(b"XREADGROUP GROUP g c COUNT %d STREAMS s >" % size).split())
    for _ in range(times):
        yield add, lines(2 * size)
        ids = _entry_ids_in((yield read, lines(5 + 8 * size)))
        finish = command(b"XACK", b"s", b"g", *ids) + command(b"XDEL", b"s", *ids)
        # In Uniform the XACK has removed them, so its XDEL finds none.
        expect((yield finish, lines(2)).split()[0], b":%d" % size)


def by_tubes(value: bytes, size: int, times: int) -> Script:
    put = b"put 0 0 30 %d\r\n%b\r\n" % (len(value), value) * size
    for _ in range(times):
        yield put, lines(size)
        ids = _job_ids_in((yield b"reserve\r\n" * size, lines(2 * size)))
        deletes = b"".join(b"delete %b\r\n" % each for each in ids)
        expect((yield deletes, lines(size)), b"DELETED\r\n" * size)


def _measure(server: Running, client: Callable[..., Script]) -> dict[str, Sample]:
    found = {}
    for name, value, size, times, _ in _WORKS:
        cpu = play(server, [client(value.encode(), size, times) for _ in range(_CLIENTS)])
        found[name] = Sample(0, cpu / (_CLIENTS * size * times) * 1e6)
    return found


def cycle() -> None:
    with (
        TemporaryDirectory() as folder,
        servers.uniform(Path(folder, "uniform")) as ours,
        servers.redis(Path(folder)) as redis,
        servers.beanstalkd(Path(folder)) as beanstalkd,
        resp_client(ours) as our_client,
        resp_client(redis) as their_client,
    ):
        our_client.execute_command("/**/", "CREATE TABLE s ({Stream: true, Size: 1000000})")
        for client in our_client, their_client:
            client.xgroup_create("s", "g", mkstream=True)
        everyone = (
            (ours, by_leases),
            (ours, by_streams),
            (redis, by_streams),
            (beanstalkd, by_tubes),
        )
        *by_us, streams, tubes = medians(*(partial(_measure, *each) for each in everyone))
        left = status(ours)
        if left["Ready"] or left["Leased"] or our_client.xlen("s") or their_client.xlen("s"):
            raise RuntimeError(f"the run did not consume its rows: {left}")
    peers = ("Redis Streams", "Ratio", "Target", "beanstalkd", "Ratio to that")
    heading(f"Server CPU µs for a job, {_CLIENTS} clients", "Uniform", *peers)
    for way, found in zip(("Leases", "Streams"), by_us):
        for name, _, size, _, target in _WORKS:
            cost, theirs, other = (each[name].cpu_microseconds for each in (found, streams, tubes))
            target = target if way == "Leases" or size > 1 else ""
            ratios = f"{theirs / cost:.2f}x", target, f"{other:.2f}", f"{other / cost:.2f}x"
            row(f"{way}, {name}", f"{cost:.2f}", f"{theirs:.2f}", *ratios)
