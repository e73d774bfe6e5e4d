"""Starts Uniform and its peers on loopback, each pinned to the same core."""

import os
import shlex
import shutil
import socket
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from getpass import getuser
from pathlib import Path
from tempfile import TemporaryDirectory

from tests.support import services

_CORES = sorted(os.sched_getaffinity(0))
SERVER_CORE, LOAD_CORE = _CORES[0], _CORES[-1]
_BESIDE_PYTHON = str(Path(sys.executable).with_name("uniform"))
INSTALLED = tuple(shlex.split(os.environ.get("UNIFORM_COMMAND", ""))) or (_BESIDE_PYTHON,)
# From the working folder, so never compiled.
FROM_SOURCE = (sys.executable, "-m", "uniform")


@dataclass
class Running:
    process: subprocess.Popen[bytes]
    resp_port: int = 0
    mysql_port: int = 0
    http_port: int = 0
    sqs_port: int = 0

    def resident_bytes(self) -> int:
        pages = Path(f"/proc/{self.process.pid}/statm").read_text().split()[1]
        return int(pages) * os.sysconf("SC_PAGE_SIZE")

    def cpu_seconds(self) -> float:
        # What clock_getcpuclockid gives on Linux. It counts nanoseconds, where /proc counts ticks.
        return time.clock_gettime(~self.process.pid << 3 | 2)


def program(name: str) -> str:
    path = shutil.which(name, path=f"{os.environ['PATH']}:/usr/sbin")
    if path is None:
        sys.exit(f"{name} is missing; docs/performance.md lists the Debian packages to install")
    return path


def pinned(core: int, *command: object) -> list[str]:
    return [program("taskset"), "-c", str(core), *map(str, command)]


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return int(probe.getsockname()[1])


@contextmanager
def started(
    port: int, *command: object, core: int = SERVER_CORE
) -> Iterator[subprocess.Popen[bytes]]:
    quiet = subprocess.DEVNULL
    process = subprocess.Popen(pinned(core, *command), stdout=quiet, stderr=quiet)
    try:
        for _ in range(600):
            with socket.socket() as probe:
                if probe.connect_ex(("127.0.0.1", port)) == 0:
                    break
            time.sleep(0.05)
        else:
            sys.exit(f"{command[0]} did not start")
        yield process
    finally:
        process.terminate()
        process.wait()


@contextmanager
def playing(
    playbook: str, port: int, data_dir: Path | None = None, command: tuple[str, ...] = INSTALLED
) -> Iterator[subprocess.Popen[bytes]]:
    with TemporaryDirectory() as folder:
        (path := Path(folder, "bench.uniform")).write_text(playbook)
        keeping = ("--data-dir", data_dir) if data_dir else ("--memory",)
        with started(port, *command, "-c", path, *keeping) as process:
            yield process


@contextmanager
def uniform(
    data_dir: Path | None = None, command: tuple[str, ...] = INSTALLED
) -> Iterator[Running]:
    resp, mysql, http, sqs = (free_port() for _ in range(4))
    playbook = f"""
        CREATE TABLE q ({{"Size": 10000000}});
        CREATE SERVER MYSQL m ({{"Bind": "127.0.0.1:{mysql}"}});
        CREATE SERVER HTTP h ({{"Bind": "127.0.0.1:{http}", "Table": "q"}});
        CREATE SERVER SQS s ({{"Bind": "127.0.0.1:{sqs}", "QueueSize": 2000000}});
        CREATE SERVER REDIS r ({{"Bind": "127.0.0.1:{resp}"}});
    """
    with playing(playbook, resp, data_dir, command) as process:
        yield Running(process, resp, mysql, http, sqs)


@contextmanager
def redis(data_dir: Path | None = None) -> Iterator[Running]:
    port = free_port()
    options = ("--bind", "127.0.0.1", "--port", port, "--save", "")
    options += ("--dir", data_dir, "--appendonly", "yes") if data_dir else ()
    # A rewrite would fall in some runs and not in others.
    options += ("--auto-aof-rewrite-percentage", 0)
    with started(port, program("redis-server"), *options) as process:
        yield Running(process, resp_port=port)


@contextmanager
def mariadb() -> Iterator[Running]:
    port = free_port()
    with TemporaryDirectory() as folder:
        common = ("--no-defaults", f"--datadir={folder}/data", f"--user={getuser()}")
        subprocess.run([program("mariadb-install-db"), *common], check=True, capture_output=True)
        options = (
            *("--bind-address=127.0.0.1", f"--port={port}", f"--socket={folder}/socket"),
            *("--skip-grant-tables", "--skip-name-resolve", "--max-heap-table-size=1G"),
        )
        with started(port, program("mariadbd"), *common, *options) as process:
            yield Running(process, mysql_port=port)


@contextmanager
def beanstalkd(data_dir: Path) -> Iterator[Running]:
    """It syncs once a second, as the others do."""
    port = free_port()
    options = ("-l", "127.0.0.1", "-p", port, "-b", data_dir, "-f", 1000)
    with started(port, program("beanstalkd"), *options) as process:
        yield Running(process, resp_port=port)


@contextmanager
def nginx() -> Iterator[Running]:
    """It answers every request with an empty 200."""
    port = free_port()
    with TemporaryDirectory() as folder:
        location = "keepalive_requests 1000000; return 200;"
        text = services.NGINX.format(backend=port, port=port, location=location)
        Path(folder, "nginx.conf").write_text(text)
        options = ("-p", folder, "-c", "nginx.conf", "-e", "stderr")
        with started(port, program("nginx"), *options) as process:
            yield Running(process, http_port=port)
