"""The wall clock is stepped under a running server. Durations take no notice; stamps follow it."""

import json
import select
import time
from contextlib import suppress
from datetime import UTC, datetime

import pytest

from tests.release.wires import SqsJson
from tests.support.faketime import WallClock
from tests.support.process import UNIFORM, eventually
from tests.support.programs import program
from tests.support.wire import expect, resp

HOUR_MS = 3_600_000
pytestmark = pytest.mark.parametrize("step", [-3600, 5 * 86400], ids=["back", "forward"])


@pytest.fixture
def clock(tmp_path):
    return WallClock(tmp_path / "clock")


@pytest.fixture
def server(launch, clock):
    return launch(command=(*clock.prefix, UNIFORM))


def sqs(server, action, **parameters):
    wire = SqsJson(server)
    wire.socket.sendall(wire.encode([action, parameters]))
    answer = wire.read([action])
    assert answer.startswith(b"HTTP/1.1 200"), answer
    return json.loads(answer.partition(b"\r\n\r\n")[2] or "{}")


def has_spoken(link):
    """Whether it has a reply to read, or has been closed."""
    return bool(select.select([link], [], [], 0)[0])


def table_with(server, *rows, **options):
    server.push(table := server.table(**options), *rows)
    return table


def lease(server, table, ms):
    return server.run(f"SELECT * FROM {table} LEASE {ms}")[0]["u_receipt"]


def start_stored_timers(server, ms):
    """Those that outlive the process. Gives, for each, a check of whether it has ended."""
    leased, extended, returned, received = (table_with(server, {"n": 1}) for _ in range(4))
    lease(server, leased, ms)
    server.run_words("EXTEND", extended, lease(server, extended, HOUR_MS), ms)
    server.run_words("NACK", returned, lease(server, returned, HOUR_MS), "DELAY", ms)
    sqs(server, "ReceiveMessage", QueueUrl=received, VisibilityTimeout=ms // 1000)
    delayed = table_with(server, {"u_delay_ms": ms})
    retained = table_with(server, {"n": 1}, RetentionMs=ms)
    aged = table_with(server, {"u_priority": 3}, {"u_priority": 2}, AgingMs=ms // 2)
    return {
        "lease": lambda: server.status(leased)["Ready"],
        "EXTEND": lambda: server.status(extended)["Ready"],
        "NACK DELAY": lambda: server.status(returned)["Ready"],
        "SQS visibility": lambda: server.status(received)["Ready"],
        "u_delay_ms": lambda: server.status(delayed)["Ready"],
        "RetentionMs": lambda: not server.status(retained)["Ready"],
        "AgingMs": lambda: server.run(f"PEEK * FROM {aged} LIMIT 1")[0]["u_priority"] == 3,
    }


def start_live_timers(server, ms):
    """Those that end with the process, likewise."""
    empty, waiting, blocked, polling = (
        server.table(),
        server.socket(),
        server.socket(),
        SqsJson(server),
    )
    sleeping = server.socket()
    sleeping.sendall(resp(f"SLEEP {ms}"))
    waiting.sendall(resp(f"SELECT * FROM {empty} WAIT {ms}"))
    blocked.sendall(resp("BLPOP", empty, ms / 1000))
    poll = {"QueueUrl": empty, "WaitTimeSeconds": min(ms // 1000, 20)}
    polling.socket.sendall(polling.encode(["ReceiveMessage", poll]))

    server.run(f"CREATE SERVER REDIS {empty} ({{Bind: '127.0.0.1:0', TimeoutMs: {ms}}})")
    [shown] = server.run(f"SHOW SERVERS LIKE '{empty}'")
    idle = server.socket(int(shown["Address"].rpartition(":")[2]))
    idle.sendall(resp("PING"))
    expect(idle, b"+PONG\r\n")

    worked, done = table_with(server, {"n": 1}, {"n": 2}), server.table()
    server.start_worker("EXEC_QUERY", worked, ExecQuery=f"RPUSH {done} 'x'", FrequencyMs=ms)
    server.await_worker(worked, Delivered=1)
    return {
        "SLEEP": lambda: has_spoken(sleeping),
        "WAIT": lambda: has_spoken(waiting),
        "BLPOP": lambda: has_spoken(blocked),
        "SQS long poll": lambda: has_spoken(polling.socket),
        "idle timeout": lambda: has_spoken(idle),
        "worker's FrequencyMs": lambda: server.status(done)["Ready"] == 2,
    }


def start_dedup_window(server):
    sqs(server, "CreateQueue", QueueName="q.fifo", Attributes={"FifoQueue": "true"})
    # A queue's own retention is a timer too, and is tested apart.
    server.run("ALTER TABLE q.fifo ({RetentionMs: 0})")
    first = send_to_fifo(server, "once")["MessageId"]
    return {"dedup window": lambda: send_to_fifo(server, "once")["MessageId"] != first}


def send_to_fifo(server, dedup_id):
    ids = {"MessageGroupId": "g", "MessageDeduplicationId": dedup_id}
    return sqs(server, "SendMessage", QueueUrl="q.fifo", MessageBody="x", **ids)


def assert_none_ended(timers):
    ended = [name for name, has_ended in timers.items() if has_ended()]
    assert not ended, f"ended early: {ended}"


def assert_all_end(timers):
    with suppress(AssertionError):
        eventually(lambda: all(has_ended() for has_ended in timers.values()), 10)
    running = [name for name, has_ended in timers.items() if not has_ended()]
    assert not running, f"never ended: {running}"


def let_timers_run(server):
    """Until one that starts now has ended, so that any which is overdue has ended too."""
    table = table_with(server, {"u_delay_ms": 20})
    assert server.run(f"SELECT * FROM {table} WAIT 10000")


def test_timers_end_on_time(server, clock, step):
    timers = start_stored_timers(server, 1000) | start_live_timers(server, 1000)
    clock.step(step)
    later = start_stored_timers(server, 1000) | start_live_timers(server, 1000)
    assert_all_end(timers | {f"{name}, begun after the step": each for name, each in later.items()})


def test_no_timer_ends_early(server, clock, step):
    timers = start_stored_timers(server, HOUR_MS) | start_live_timers(server, HOUR_MS)
    timers |= start_dedup_window(server)
    clock.step(step)
    let_timers_run(server)
    assert_none_ended(timers)


@pytest.mark.parametrize("ending", ["kill", "stop"])
def test_timers_keep_their_lengths_across_a_restart(server, clock, step, ending):
    timers = start_stored_timers(server, HOUR_MS) | start_dedup_window(server)
    clock.step(step)
    let_timers_run(server)
    # An idle server looks at the wall clock only once a minute.
    server.table()
    getattr(server, ending)()
    server.start()
    let_timers_run(server)
    assert_none_ended(timers)
    # While the server is down, only the wall clock can tell how long that was.
    getattr(server, ending)()
    clock.step(3700)
    server.start()
    assert_all_end(timers)


def test_a_received_message_can_still_be_hidden_for_longer(server, clock, step):
    table = table_with(server, {"Body": "x"})
    [message] = sqs(server, "ReceiveMessage", QueueUrl=table, VisibilityTimeout=3600)["Messages"]
    clock.step(step)
    handle = {"QueueUrl": table, "ReceiptHandle": message["ReceiptHandle"]}
    sqs(server, "ChangeMessageVisibility", **handle, VisibilityTimeout=7200)
    assert server.status(table)["Leased"] == 1


def test_the_journal_is_still_synced(launch, clock, step, tmp_path):
    calls = tmp_path / "calls"
    # With -D the server is the process that was started, and strace ends with it.
    strace = (program("strace"), "-Df", "--seccomp-bpf", "-y", "-e", "fsync,fdatasync", "-o", calls)
    server = launch(command=(*strace, *clock.prefix, UNIFORM))
    table = table_with(server, {"n": 1})
    clock.step(step)
    for _ in range(2):
        before = calls.read_text().count(".journal>")
        server.push(table, {"n": 2})
        eventually(lambda known=before: calls.read_text().count(".journal>") > known, 10)


def test_a_long_scan_goes_on_to_its_end(server, clock, step):
    rows = [{"s": "a" * 200}] * 100_000
    table, link = table_with(server, *rows, Size=len(rows), MaxScanTimeMs=HOUR_MS), server.socket()
    link.sendall(resp(f"SELECT COUNT(*) AS n FROM {table} WHERE s NOT LIKE '%a_b%'"))
    # Many steps, so that one falls in the moment between two slices of the scan.
    for _ in range(1000):
        clock.step(step)
        if select.select([link], [], [], 0.0002)[0]:
            break
    expect(link, resp('{"n":100000}'))


def test_stamps_and_run_at_follow_the_wall_clock(server, clock, step):
    def wall(seconds=0):
        return datetime.fromtimestamp(time.time() + clock.seconds_ahead + seconds, UTC)

    table = table_with(server, {"n": 0})
    [old] = server.run(f"PEEK * FROM {table}")
    clock.step(step)
    earliest = wall(-0.002)
    times = {"past": wall(-1800), "soon": wall(0.2), "later": wall(1800)}
    server.push(table, *({"n": n, "u_run_at": at.isoformat()} for n, at in times.items()))
    latest = wall(0.002)
    eventually(lambda: server.status(table)["Ready"] >= 3, 10)
    first, *new = server.run(f"SELECT * FROM {table}")
    assert (first, [row["n"] for row in new]) == (old, ["past", "soon"])
    assert all(earliest <= datetime.fromisoformat(row["u_created_at"]) <= latest for row in new)


def test_rows_and_sequence_numbers_keep_their_order(server, clock, step):
    start_dedup_window(server)
    table, numbers = server.table(), []
    for n in range(3):
        server.push(table, {"n": n})
        numbers.append(int(send_to_fifo(server, f"d{n}")["SequenceNumber"]))
        if n == 0:
            clock.step(step)
        else:
            server.crash_and_restart()
    assert server.run(f"SELECT n FROM {table}") == [{"n": n} for n in range(3)]
    assert numbers == sorted(set(numbers))
