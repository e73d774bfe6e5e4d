"""How long backup, export and import take, and how much memory, as the rows grow tenfold."""

import os
import subprocess
import time
from collections import defaultdict
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

from benchmarks import servers
from benchmarks.loads import ROW, redis_benchmark, resp_client, sql
from benchmarks.report import ROUNDS, heading, row
from benchmarks.scale import MANY, fill
from benchmarks.servers import INSTALLED, LOAD_CORE, Running, pinned, program
from benchmarks.stalls import during

_SIZES = (100_000, 1_000_000)
_PEERS = {"backup": "redis-cli --rdb", "import --table": "redis-cli --pipe"}

# Seconds, the server's CPU seconds, and the command's peak of memory in MiB.
_Cost = tuple[float, float, float]


def tools() -> None:
    figures = "Seconds", "Server CPU seconds", "The command's peak MiB"
    heading("Command", "Rows", *figures, "Beside", "Its seconds")
    for size in _SIZES:
        costs: dict[str, list[_Cost]] = defaultdict(list)
        for _ in range(ROUNDS):
            with TemporaryDirectory() as folder:
                for work, cost in (_ours(Path(folder), size) | _theirs(Path(folder), size)).items():
                    costs[work].append(cost)
        found = {work: [median(each) for each in zip(*runs)] for work, runs in costs.items()}
        for work in ("backup", "export", "import", "import --table"):
            (seconds, cpu, memory), peer = found[work], _PEERS.get(work)
            beside = (f"`{peer}`", f"{found[peer][0]:.2f}") if peer else ("", "")
            row(f"`{work}`", f"{size:,}", f"{seconds:.2f}", f"{cpu:.2f}", f"{memory:.0f}", *beside)
    _stalls()


def _stalls() -> None:
    heading("While 1,000,000 rows are", "Seconds", "PING p99 ms", "Longest ms")
    with TemporaryDirectory() as folder, servers.uniform() as server:
        url, rows = f"redis://127.0.0.1:{server.resp_port}", f"{folder}/rows"
        fill(server, MANY)
        during("backed up", server, [*INSTALLED, "backup", f"{folder}/copy", url], MANY)
        during("exported", server, [*INSTALLED, "export", url, "-o", rows], MANY)
        sql(server, "TRUNCATE q")
        during("imported", server, [*INSTALLED, "import", rows, url], MANY)


def _ours(folder: Path, size: int) -> dict[str, _Cost]:
    (folder / "plain").write_text(f"{ROW}\n" * size)
    with servers.uniform() as server, resp_client(server) as client:
        url = f"redis://127.0.0.1:{server.resp_port}"
        redis_benchmark(server, size, 16, 1, "RPUSH", "q", ROW)
        costs = {
            "backup": _cost(server, size, *INSTALLED, "backup", folder / "copy", url),
            "export": _cost(server, size, *INSTALLED, "export", url, "-o", folder / "rows"),
        }
        for work, words in {"import": ["rows"], "import --table": ["plain", "--table=q"]}.items():
            client.execute_command("TRUNCATE", "q")
            file, *flags = words
            costs[work] = _cost(server, size, *INSTALLED, "import", folder / file, url, *flags)
    return costs


def _theirs(folder: Path, size: int) -> dict[str, _Cost]:
    push = f"*3\r\n$5\r\nRPUSH\r\n$1\r\nq\r\n${len(ROW)}\r\n{ROW}\r\n"
    (folder / "pushes").write_bytes(push.encode() * size)
    with servers.redis() as server, resp_client(server) as client:
        # By default it would wait five seconds for more replicas.
        client.config_set("repl-diskless-sync-delay", 0)
        cli = program("redis-cli"), "-h", "127.0.0.1", "-p", server.resp_port
        return {
            "redis-cli --pipe": _cost(server, size, *cli, "--pipe", given=folder / "pushes"),
            "redis-cli --rdb": _cost(server, size, *cli, "--rdb", folder / "dump.rdb"),
        }


def _cost(server: Running, size: int, *command: object, given: Path = Path(os.devnull)) -> _Cost:
    timed = pinned(LOAD_CORE, program("time"), "-f", "%M", *command)
    with given.open("rb") as file, resp_client(server) as client:
        began, cpu = time.perf_counter(), server.cpu_seconds()
        done = subprocess.run(timed, stdin=file, capture_output=True, check=True)
        seconds, cpu = time.perf_counter() - began, server.cpu_seconds() - cpu
        if client.llen("q") != size:
            raise RuntimeError(f"the table does not have {size} rows")
    return seconds, cpu, int(done.stderr.split()[-1]) / 1024
