"""A data folder that the release wrote means the same to this build as it does to the release."""

import shutil
from functools import partial

import pytest

from tests.release.aliases import HANDLE_ALIAS, RECEIPT_ALIAS
from tests.release.folders import INDEXES, QUEUES, TABLES, Writer, message
from tests.release.pair import Pair, serving
from tests.release.rows import HOUR_MS
from tests.release.wires import Resp, SqsJson
from tests.support.faketime import WallClock

NAMES = (*TABLES, *QUEUES)
OPTIONS = ("Size", "AgingMs", "BufferSize", "RetentionMs", "MaxAttempts", "DeadLetterTable", "Tags")
RECEIVE = {"MaxNumberOfMessages": 10, "AttributeNames": ["All"]}


@pytest.fixture(scope="module", params=["journal", "snapshot", "mid-write", "stopped"])
def written(request, tmp_path_factory, release):
    with serving([tmp_path_factory.mktemp("written")], [release]) as [server]:
        writer = Writer(server)
        writer.add_rows()
        if request.param == "snapshot":
            writer.compact()
        writer.add_rows()
        if request.param == "stopped":
            assert server.stop() == 0
        else:
            writer.lease_to_worker()
        if request.param == "mid-write":
            writer.kill_in_mid_write()
    assert any(writer.folder.glob("*.snapshot")) == (request.param == "snapshot")
    return writer


@pytest.fixture
def copies(written, tmp_path):
    copy = partial(shutil.copytree, written.server.folder, ignore=shutil.ignore_patterns("*.sock"))
    return [copy(tmp_path / name) for name in ("release", "build")]


def compare_tables(pair):
    pair.show("SHOW TABLES", "Name", *OPTIONS, "Attributes")
    pair.show("SHOW INDEXES", "Name", "Table", "Key", "Unique", "Entries")
    pair.send(Resp, [["LRANGE", name, 0, -1] for name in (*NAMES, "@buffered")])
    pair.send(Resp, [[f"SHOW LANES FROM {name}"] for name in NAMES])
    pair.send(Resp, [[f"PEEK * FROM {table} WHERE n IN (2, 7, 44)"] for table, *_ in INDEXES])
    return {name: pair.counters(name) for name in NAMES}


def compare_attempts(pair):
    """Leases every ready row, which shows its attempts, and puts it back as it was."""
    for table in ("leased", "worked", "stuck", "dead", "keyed"):
        leased = pair.run(f"SELECT * FROM {table} LEASE {HOUR_MS}")
        if receipts := RECEIPT_ALIAS.findall(leased):
            pair.run("NACK", table, *receipts, "UNTRIED")


def use_receipts(pair, written, part):
    """Each part is a different third of them."""
    assert pair.run("ACK", "leased", *written.spent_receipts) == b":0\r\n"
    first, second, *others = written.receipts[part::3]
    uses = [["EXTEND", "leased", first, HOUR_MS], ["NACK", "leased", second]]
    uses += [["ACK", "leased", each] for each in others]
    assert set(pair.send(Resp, uses)) == {b":1\r\n"}
    for queue, handles in written.handles.items():
        before = pair.counters(queue)["Leased"]
        change = ["ChangeMessageVisibility", handles[part] | {"VisibilityTimeout": 3600}]
        replies = pair.send(SqsJson, [change, ["DeleteMessage", handles[part]]])
        assert all(reply.startswith(b"HTTP/1.1 200") for reply in replies)
        assert pair.counters(queue)["Leased"] == before - 1


def send_again(pair, written, group):
    """Gives how many of each queue's messages were dropped as duplicates."""
    dropped = {}
    for queue in QUEUES:
        sends = [message(queue, n) for n in range(written.sent)] + [message(queue, 1, group)]
        pair.send(SqsJson, [["SendMessage", each] for each in sends])
        dropped[queue] = pair.counters(queue)["Deduplicated"]
    return dropped


def drain(pair):
    for queue in QUEUES:
        receive = [["ReceiveMessage", {"QueueUrl": queue} | RECEIVE]]
        while handles := HANDLE_ALIAS.findall(pair.send(SqsJson, receive)[0]):
            deletes = [{"QueueUrl": queue, "ReceiptHandle": each.decode()} for each in handles]
            pair.send(SqsJson, [["DeleteMessage", each] for each in deletes])
    # Each pop makes room for one of the rows that wait for this table.
    while (counters := pair.counters("stuck"))["Stuck"]:
        pair.run("LPOP", "dead")
        pair.await_counters("stuck", Stuck=counters["Stuck"] - 1)
        pair.await_counters("dead", Ready=2)
    pair.send(Resp, [[f"SELECT * FROM {name}"] for name in (*TABLES, "@buffered")])


def test_rows_receipts_and_dedup_windows_last_through_restarts(written, copies, release, build):
    pair = Pair(kept=written.made_up())
    for part, ending in enumerate(["kill", "stop", "kill"]):
        with serving(copies, [release, build]) as servers:
            pair.attach(servers)
            counters = compare_tables(pair)
            assert counters["stuck"]["Stuck"] == 8
            assert counters["buffered"]["Buffered"]
            assert counters["worked"]["Leased"] == 0
            compare_attempts(pair)
            use_receipts(pair, written, part)
            # Rows that are leased or delayed keep their unique keys.
            for reply in pair.send(Resp, [["RPUSH", "keyed", f'{{"n":{n}}}'] for n in range(3)]):
                assert b"Duplicate key" in reply
            assert send_again(pair, written, f"new{part}") == {
                "standard": 0,
                "queue.fifo": written.sent + 1,
                "group.fifo": written.sent,
                "content.fifo": written.sent + 1,
            }
            pair.send(Resp, [["RPUSH", "lanes", '{"u_priority":1}', "new"], ["LPOP", "lanes", 5]])
            compare_tables(pair)
            if part == 2:
                assert pair.run("NACK", "leased", *written.receipts) == b":3\r\n"
                compare_attempts(pair)
                drain(pair)
            if ending == "stop":
                assert [server.stop() for server in servers] == [0, 0]


@pytest.mark.parametrize("written", ["journal", "snapshot"], indirect=True)
def test_what_fell_due_while_the_server_was_down(written, copies, release, build, tmp_path):
    pair, clock = Pair(kept=written.made_up()), WallClock(tmp_path / "clock")
    # So that the times which count are those that the build itself has stored.
    with serving(copies, [release, build]):
        pass
    clock.step(2 * 3600)
    for aliases in pair.aliases:
        aliases.seconds_ahead = clock.seconds_ahead
    with serving(copies, [(*clock.prefix, *command) for command in (release, build)]) as servers:
        pair.attach(servers)
        # What is left was extended to five hours, or delayed until 2099.
        pair.await_counters("leased", Leased=4, Delayed=0)
        pair.await_counters("lanes", Delayed=2)
        for name in ("keyed", *QUEUES):
            pair.await_counters(name, Leased=0, Delayed=0)
        compare_tables(pair)
        compare_attempts(pair)
        assert set(send_again(pair, written, "new").values()) <= {0, 1}
        drain(pair)
