"""What a lease and its ACK cost, beside a plain pop and beside other rows outstanding.

No stock load generator can send back a receipt, so one Python client drives both kinds of work, and
the figure compared is the server's CPU time.
"""

import json
import re
from collections.abc import Callable
from functools import partial

from benchmarks import servers
from benchmarks.loads import CLIENTS, ROW, Sample, command, converse, redis_benchmark, resp_client
from benchmarks.report import heading, medians, print_costs
from benchmarks.servers import Running

_ROWS = 80_000
HOUR_MS = 3_600_000
_receipts_in = re.compile(rb'"u_receipt":"([^"]+)"').findall


def _pops(depth: int, replies: bytes) -> tuple[bytes, int]:
    """The next requests, and how many lines their replies have."""
    return command(b"LPOP", b"q") * depth, 2 * depth


def _leases_and_acks(depth: int, replies: bytes) -> tuple[bytes, int]:
    if receipts := _receipts_in(replies):
        return b"".join(command(b"ACK", b"q", receipt) for receipt in receipts), depth
    return command(b"SELECT * FROM q LIMIT 1 LEASE 30000") * depth, 3 * depth


def _drain(
    server: Running, depth: int, rounds: int, ask: Callable[..., tuple[bytes, int]]
) -> Sample:
    """Fills q and empties it again, each client taking `depth` rows in `rounds` round trips."""
    redis_benchmark(server, _ROWS, 16, 1, "RPUSH", "q", ROW)
    leased_before = status(server)["Leased"]
    seconds, cpu = converse(server, rounds * _ROWS // CLIENTS // depth, partial(ask, depth))
    left = status(server)
    if (left["Ready"], left["Leased"]) != (0, leased_before):
        raise RuntimeError(f"the run did not consume its rows: {left}")
    return Sample(_ROWS / seconds, cpu / _ROWS * 1e6)


def status(server: Running, table: str = "q") -> dict[str, int]:
    with resp_client(server) as client:
        return json.loads(client.execute_command("/**/", f"SHOW TABLES LIKE '{table}'")[0])


def _popping(server: Running) -> dict[str, Sample]:
    return {f"pipeline {depth}": _drain(server, depth, 1, _pops) for depth in (1, 16)}


def _leasing(server: Running) -> dict[str, Sample]:
    return {f"pipeline {depth}": _drain(server, depth, 2, _leases_and_acks) for depth in (1, 16)}


def _hide(server: Running, state: str, count: int) -> None:
    value = ROW if state == "leased" else f'{{"u_delay_ms":{HOUR_MS}}}'
    with resp_client(server) as client:
        for _ in range(count // 10_000):
            client.rpush("q", *[value] * 10_000)
            client.execute_command(f"SELECT n FROM q LEASE {HOUR_MS}")
    if status(server)[state.title()] != count:
        raise RuntimeError(f"{count} rows are not {state}")


def leases() -> None:
    heading("Server CPU µs per row", "Lease and ACK", "LPOP", "Ratio")
    with servers.uniform() as server:
        print_costs("", *medians(partial(_leasing, server), partial(_popping, server)))
    heading("Server CPU µs per lease and ACK", "1,000,000 outstanding", "10,000", "Ratio")
    for state in ("leased", "delayed"):
        with servers.uniform() as many, servers.uniform() as few:
            _hide(many, state, 1_000_000)
            _hide(few, state, 10_000)
            print_costs(f"{state}, ", *medians(partial(_leasing, many), partial(_leasing, few)))
