"""How long a test waits for a server of its own."""

import subprocess
import time
from statistics import median

import uniform.testing
from benchmarks import servers
from benchmarks.report import ROUNDS, heading, row
from benchmarks.scripts import connect, expect


def _uniform() -> float:
    began = time.perf_counter()
    with uniform.testing.serve("CREATE TABLE jobs") as server, connect(server.redis_port) as link:
        link.sendall(b"PING\r\n")
        expect(link.recv(16), b"+PONG\r\n")
        return time.perf_counter() - began


def _redis() -> float:
    port, began = servers.free_port(), time.perf_counter()
    options = ("--bind", "127.0.0.1", "--port", str(port), "--save", "")
    command = (servers.program("redis-server"), *options)
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        is_ready = any(b"Ready to accept" in line for line in process.stdout)
        seconds = time.perf_counter() - began
        process.kill()
    if not is_ready:
        raise RuntimeError("redis-server did not start")
    return seconds


def start() -> None:
    heading("Milliseconds until it serves", "Uniform", "redis-server")
    runs = [(_uniform(), _redis()) for _ in range(3 * ROUNDS)]
    row("`uniform.testing.serve`", *(f"{1000 * median(each):.0f}" for each in zip(*runs)))
