"""Each Redis command on lists, keys and streams, beside redis-server. Both journal."""

import socket
from collections.abc import Callable, Iterable
from contextlib import ExitStack
from functools import partial
from itertools import count
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

from benchmarks import servers
from benchmarks.loads import CLIENTS, ROW, Sample, command, converse, resp_client
from benchmarks.report import heading, medians, row
from benchmarks.servers import Running

# By the depth of the pipeline, how many commands are timed.
_COUNTS = {1: 4000, 16: 12_800}
_OTHER_KEYS = 100

Setup = Callable[[int], Iterable[str]]


def _list(size: int) -> Iterable[str]:
    return (f"RPUSH a {ROW.replace('123456', str(100_000 + n))}" for n in range(size))


def _short_list(_: int) -> Iterable[str]:
    return _list(100)


def _stream(size: int, groups: str = "g") -> Iterable[str]:
    yield from (f"XGROUP CREATE s {group} 0 MKSTREAM" for group in groups)
    yield from (f"XADD s {n + 1} job {ROW}" for n in range(size))


def _pending(size: int) -> Iterable[str]:
    return *_stream(size), "XREADGROUP GROUP g c STREAMS s >"


class Work(NamedTuple):
    name: str
    setup: Setup
    # In it, {n} counts from 1. Commands that are separated by ";" are timed as one.
    text: str


_ROW, _WANTED = ROW.replace("{", "{{").replace("}", "}}"), '{{"id":100050,"kind":"email","n":100}}'
_WORKS = (
    Work("`RPUSHX`", _short_list, f"RPUSHX a {_ROW}"),
    Work("`LMOVE`", _list, "LMOVE a b LEFT RIGHT"),
    Work("`BLMOVE`", _list, "BLMOVE a b LEFT RIGHT 0"),
    Work("`RPOPLPUSH`", _list, "RPOPLPUSH a b"),
    Work("`BRPOPLPUSH`", _list, "BRPOPLPUSH a b 0"),
    Work("`LMPOP`", _list, "LMPOP 1 a LEFT"),
    Work("`BLMPOP`", _list, "BLMPOP 0 1 a LEFT"),
    Work("`RPUSH` and `LREM`, behind 100", _short_list, "RPUSH a job{n};LREM a 1 job{n}"),
    Work("`LINDEX`, the 50th", _short_list, "LINDEX a 50"),
    Work("`LPOS`, the 50th", _short_list, f"LPOS a {_WANTED}"),
    Work("`RPUSH` and `DEL`", _short_list, "RPUSH a x;DEL a"),
    Work("`EXISTS`", _short_list, "EXISTS a"),
    Work("`TYPE`", _short_list, "TYPE a"),
    Work(f"`KEYS`, 1 of {_OTHER_KEYS}", _short_list, "KEYS a*"),
    Work(f"`SCAN`, all {_OTHER_KEYS}", lambda _: (), "SCAN 0 COUNT 1000"),
    Work("`DBSIZE`", _short_list, "DBSIZE"),
    Work("`TIME`", _short_list, "TIME"),
    Work("`XADD`", lambda _: _stream(0), f"XADD s * job {_ROW}"),
    Work("`XADD`, two groups", lambda _: _stream(0, "gh"), f"XADD s * job {_ROW}"),
    Work("`XREADGROUP`", _stream, "XREADGROUP GROUP g c COUNT 1 STREAMS s >"),
    Work("`XACK`", _pending, "XACK s g {n}"),
    Work("`XDEL`", _stream, "XDEL s {n}"),
    Work("`XTRIM`", _stream, "XTRIM s MINID {n}"),
    Work("`XLEN`", _stream, "XLEN s"),
    Work("`XRANGE`, 10", _stream, "XRANGE s - + COUNT 10"),
    Work("`XPENDING`, 10", _pending, "XPENDING s g - + 10"),
    Work("`XCLAIM`", _pending, "XCLAIM s g d 0 {n}"),
    Work("`XAUTOCLAIM`", _pending, "XAUTOCLAIM s g d 0 {n} COUNT 1"),
    Work("`XINFO GROUPS`", _pending, "XINFO GROUPS s"),
    Work("`XGROUP CREATECONSUMER`", _stream, "XGROUP CREATECONSUMER s g c"),
)


def _encoded(lines: Iterable[str]) -> bytes:
    return b"".join(command(*line.encode().split()) for line in lines)


def _replies(server: Running, lines: Iterable[str]) -> bytes:
    replies = bytearray()
    with socket.create_connection(("127.0.0.1", server.resp_port)) as link:
        link.sendall(_encoded((*lines, "ECHO done")))
        while not replies.endswith(b"$4\r\ndone\r\n"):
            replies += link.recv(1 << 20)
    return bytes(replies)


def _measure(server: Running, work: Work) -> dict[str, Sample]:
    found = {}
    for depth, total in _COUNTS.items():
        _replies(server, ("DEL a b s", *work.setup(total + 2)))
        texts = (work.text.format(n=n).split(";") for n in count(1))
        lines = _replies(server, next(texts)).count(b"\n") - 2
        batches = iter(
            [_encoded(e for _ in range(depth) for e in next(texts)) for _ in range(total // depth)]
        )

        def ask(replies: bytes) -> tuple[bytes, int]:
            if replies.startswith((b"-", b"$-1", b"*-1")):
                raise RuntimeError(f"{work.text}: {replies[:200]!r}")
            return next(batches), lines * depth  # noqa: B023

        cpu = converse(server, total // depth // CLIENTS, ask)[1]
        found[str(depth)] = Sample(0, cpu / total * 1e6)
    return found


def commands() -> None:
    columns = "Uniform", "redis-server", "Ratio"
    heading(f"Server CPU µs, {CLIENTS} clients", *columns, "Pipeline 16: Uniform", *columns[1:])
    with ExitStack() as stack:
        folder = Path(stack.enter_context(TemporaryDirectory()))
        ours = stack.enter_context(servers.uniform(folder / "uniform"))
        redis = stack.enter_context(servers.redis(folder))
        with resp_client(ours) as client:
            client.execute_command("/**/", "ALTER SERVER r ({AutoCreate: true})")
        for server in ours, redis:
            _replies(server, (f"RPUSH key{n} x" for n in range(_OTHER_KEYS)))
        for work in _WORKS:
            found = medians(*(partial(_measure, server, work) for server in (ours, redis)))
            cells: list[str] = []
            for depth in map(str, _COUNTS):
                cost, peer = (each[depth].cpu_microseconds for each in found)
                cells += f"{cost:.1f}", f"{peer:.1f}", f"{peer / cost:.2f}x"
            row(work.name, *cells)
