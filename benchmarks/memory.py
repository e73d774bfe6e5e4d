"""The growth of the resident set for each of a million 36-byte rows, by the rows' state."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from functools import partial

from benchmarks import servers
from benchmarks.leases import HOUR_MS, status
from benchmarks.loads import ROW, redis_benchmark, resp_client
from benchmarks.report import heading, row
from benchmarks.scale import MANY
from benchmarks.servers import Running
from benchmarks.sqs import Client

_COLUMNS = ("Bytes per row, at 1,000,000", "Uniform", "Target")
_DELAYED_ROW = f'{{"id":12345678,"u_delay_ms":{HOUR_MS}}}'
# These go first, so that what a server allocates only once is not counted.
_FEW = 8000
_BATCH, _BATCHES_AT_A_TIME = 10, 800

# Takes the numbers of the rows to add.
Fill = Callable[[Running, range], None]


def _ready(server: Running, numbers: range) -> None:
    redis_benchmark(server, len(numbers), 16, 1, "RPUSH", "q", ROW)


def _delayed(server: Running, numbers: range) -> None:
    redis_benchmark(server, len(numbers), 16, 0, "RPUSH", "q", _DELAYED_ROW)
    _check(server, "q", "Delayed", numbers.stop)


def _leased(server: Running, numbers: range) -> None:
    with resp_client(server) as client:
        for _ in numbers[::_FEW]:
            _ready(server, range(_FEW))
            client.execute_command(f"SELECT * FROM q LEASE {HOUR_MS}")
    _check(server, "q", "Leased", numbers.stop)


def _in_groups(groups: int, server: Running, numbers: range) -> None:
    """Each message is still in the deduplication window at the end."""
    client = Client(server)
    url = client.queue("q.fifo")

    def batch(first: int) -> dict:
        entries = [
            {
                "Id": str(number),
                "MessageBody": ROW,
                "MessageGroupId": f"g{number % groups}",
                "MessageDeduplicationId": str(number),
            }
            for number in range(first, first + _BATCH)
        ]
        return {"QueueUrl": url, "Entries": entries}

    firsts = numbers[::_BATCH]
    for at in range(0, len(firsts), _BATCHES_AT_A_TIME):
        client.call_all("SendMessageBatch", list(map(batch, firsts[at : at + _BATCHES_AT_A_TIME])))
    _check(server, "q.fifo", "Ready", numbers.stop)


def _check(server: Running, table: str, state: str, count: int) -> None:
    if (found := status(server, table)[state]) != count:
        raise RuntimeError(f"{state} is {found}, not {count}")


def _per_row(
    fill: Fill, start: Callable[[], AbstractContextManager[Running]] = servers.uniform
) -> str:
    with start() as server:
        fill(server, range(_FEW))
        before = server.resident_bytes()
        fill(server, range(_FEW, _FEW + MANY))
        return f"{(server.resident_bytes() - before) / MANY:,.0f}"


def tables() -> None:
    heading(*_COLUMNS, "redis-server")
    row("ready", _per_row(_ready), "80", _per_row(_ready, servers.redis))
    row("delayed", _per_row(_delayed), "200", "")
    row("leased", _per_row(_leased), "200", "")


def fifo() -> None:
    heading(*_COLUMNS)
    row("FIFO through SQS, 10,000 groups", _per_row(partial(_in_groups, 10_000)), "450")
    row("FIFO through SQS, a group for each", _per_row(partial(_in_groups, _FEW + MANY)), "450")
