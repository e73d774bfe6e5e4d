"""Beside redis-server: waking blocked clients, short connections, TLS, logins, syncs, huge rows."""

import json
import select
import subprocess
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks import payloads, servers
from benchmarks.loads import CLIENTS, ROW, Sample, command, resp_client
from benchmarks.report import heading, medians, print_savings, rate_cells, row
from benchmarks.scripts import Script, connect, expect, lines, play, settled_cpu_seconds
from benchmarks.servers import LOAD_CORE, Running, pinned, program
from tests.support.certificates import Authority

_COLUMNS = ("Uniform", "redis-server", "Ratio", "Target")
_PUSH, _POP = command(b"RPUSH", b"q", ROW.encode()), command(b"LPOP", b"q")
_PASSWORD = "dummy-password"
_WAKES = 8000


def _compare(measure: partial, ours: Running, theirs: Running, targets: dict[str, float]) -> None:
    found = medians(partial(measure, ours), partial(measure, theirs))
    # A table with no target at all still has the column.
    print_savings(*found, targets | {"": 0})


def _wakes(server: Running, consumers: int, at_once: int, timeout: bytes) -> Sample:
    """There are more consumers than pushes at once, so each push finds one that is blocked."""
    pop = command(b"BLPOP", b"q", timeout)
    with ExitStack() as stack:
        producers = [stack.enter_context(connect(server.resp_port)) for _ in range(at_once)]
        blocked = [stack.enter_context(connect(server.resp_port)) for _ in range(consumers)]
        for link in blocked:
            link.sendall(pop)
        by_descriptor = {link.fileno(): link for link in blocked}
        poller = stack.enter_context(select.epoll())
        for link in blocked:
            poller.register(link, select.EPOLLIN)
        before = settled_cpu_seconds(server)
        for _ in range(_WAKES // at_once):
            for link in producers:
                link.sendall(_PUSH)
            for link in producers:
                expect(link.recv(64)[:1], b":")
            left = at_once
            while left:
                for descriptor, _ in poller.poll():
                    expect(by_descriptor[descriptor].recv(4096)[:2], b"*2")
                    by_descriptor[descriptor].sendall(pop)
                    left -= 1
        return Sample(0, (settled_cpu_seconds(server) - before) / _WAKES * 1e6)


_WAKINGS = {
    "50 blocked, 16 producers": (50, 16, b"0"),
    "the same, with a timeout": (50, 16, b"30"),
    "2 blocked, 1 producer": (2, 1, b"30"),
}


def wake() -> None:
    heading("Server CPU µs for a push and the BLPOP that it wakes", *_COLUMNS)
    with servers.uniform() as ours, servers.redis() as theirs:
        measure = partial(lambda each: {n: _wakes(each, *how) for n, how in _WAKINGS.items()})
        _compare(measure, ours, theirs, dict.fromkeys(_WAKINGS, 0.6))


def _pushes(server: Running, count: int, *options: object) -> Sample:
    """redis-benchmark stops with an error status at the first refusal."""
    where = ("-h", "127.0.0.1", "-p", server.resp_port, "-c", CLIENTS, "-n", count)
    load = pinned(LOAD_CORE, program("redis-benchmark"), *where, *options, "-q", "RPUSH", "q", ROW)
    before = server.cpu_seconds()
    subprocess.run(load, check=True, capture_output=True)
    return Sample(0, (settled_cpu_seconds(server) - before) / count * 1e6)


def _each_of(works: dict[str, tuple], common: tuple, server: Running) -> dict[str, Sample]:
    return {name: _pushes(server, *how, *common) for name, how in works.items()}


@contextmanager
def _pair(
    options: dict, playbook: str = "", flags: tuple = ()
) -> Iterator[tuple[Running, Running]]:
    """`options` are of Uniform's server. In redis-server's `flags`, {} stands for its port."""
    ours, theirs = servers.free_port(), servers.free_port()
    options = options | {"Bind": f"127.0.0.1:{ours}"}
    playbook += (
        f"CREATE TABLE q ({{Size: 10000000}}); CREATE SERVER REDIS r ({json.dumps(options)})"
    )
    common = ("--bind", "127.0.0.1", "--port", theirs, "--save", "")
    redis = (program("redis-server"), *common, *(str(each).format(theirs) for each in flags))
    with servers.playing(playbook, ours) as uniform, servers.started(theirs, *redis) as peer:
        yield Running(uniform, ours), Running(peer, theirs)


def connections() -> None:
    heading(f"Server CPU µs for a push, {CLIENTS} clients", *_COLUMNS)
    with _pair({}) as pair:
        name = "on a connection of its own"
        _compare(partial(_each_of, {name: (8000, "-k", 0)}, ()), *pair, {name: 0.5})
    user = f"CREATE USER `default` ({{Password: '{_PASSWORD}', Role: 'readwrite'}});"
    with _pair({}, user, ("--requirepass", _PASSWORD)) as pair:
        works = {
            "with a login, on a connection of its own": (5000, "-k", 0),
            "with a login, on a kept connection": (30_000,),
        }
        _compare(partial(_each_of, works, ("-a", _PASSWORD)), *pair, {})
    with TemporaryDirectory() as folder:
        pem = (authority := Authority(Path(folder))).pem
        flags = ("--port", 0, "--tls-port", "{}", "--tls-auth-clients", "no")
        flags += ("--tls-cert-file", pem, "--tls-key-file", pem)
        with _pair({"TlsCert": pem}, "", flags) as pair:
            works = {
                "with TLS, on a connection of its own": (500, "-k", 0),
                "with TLS, on a kept connection": (30_000,),
                "with TLS, pipeline 16": (160_000, "-P", 16),
            }
            _compare(partial(_each_of, works, ("--tls", "--cacert", authority.file)), *pair, {})


def _push_and_pop(value: bytes, times: int) -> Script:
    push = command(b"RPUSH", b"q", value)
    for _ in range(times):
        expect((yield push, lines(1))[:1], b":")
        yield _POP, lambda reply: len(reply) > len(value) and reply.endswith(b"\r\n")


def _rounds(works: dict[str, tuple[bytes, int, int]], server: Running) -> dict[str, Sample]:
    found = {}
    for name, (value, clients, times) in works.items():
        began = time.perf_counter()
        cpu = play(server, [_push_and_pop(value, times) for _ in range(clients)])
        count = clients * times
        found[name] = Sample(count / (time.perf_counter() - began), cpu / count * 1e6)
    return found


def huge_rows() -> None:
    heading("Server CPU µs for a push and a pop, 4 clients, journalled", *_COLUMNS)
    works = {
        "1 MB of nested JSON": (payloads.nested(10**6).encode(), 4, 15),
        "1 MB of text in JSON": (b'{"text":"%b"}' % (b"lorem ipsum " * 83_333), 4, 15),
        "1 MB that is not JSON": (b"\x89PNG" * 250_000, 4, 15),
    }
    with (
        TemporaryDirectory() as folder,
        servers.uniform(Path(folder, "uniform")) as ours,
        servers.redis(Path(folder)) as theirs,
    ):
        _compare(partial(_rounds, works), ours, theirs, {})


def syncing() -> None:
    rates = ("Uniform per second", "redis-server per second", "Ratio", "Server CPU µs")
    heading("A push and a pop, each synced before its answer", *rates)
    works = {"1 client": (ROW.encode(), 1, 500), "50 clients": (ROW.encode(), 50, 150)}
    always = (*servers.INSTALLED, "--fsync", "always")
    with (
        TemporaryDirectory() as folder,
        servers.uniform(Path(folder, "uniform"), always) as ours,
        servers.redis(Path(folder)) as theirs,
    ):
        with resp_client(theirs) as client:
            client.config_set("appendfsync", "always")
        found, peers = medians(partial(_rounds, works, ours), partial(_rounds, works, theirs))
    for name, sample in found.items():
        costs = f"{sample.cpu_microseconds:.1f} / {peers[name].cpu_microseconds:.1f}"
        row(name, *rate_cells(sample, peers[name]), costs)
