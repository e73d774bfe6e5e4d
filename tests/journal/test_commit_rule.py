"""No answer leaves before what it reflects is committed. What belongs together is one record."""

import os
import socket
import sys

import msgspec
import pytest

from tests.journal.test_folder import open_db
from tests.sqs.sdk import client_for
from tests.support.process import eventually
from tests.support.wire import expect, read_exactly, resp
from uniform.actors.journal import frames
from uniform.actors.journal.changes import ReadRecord

# The server, with syncs that wait for as long as there is a file named "stall".
STALLING = """
import os, time
def stalled(sync):
    def wait_and_sync(descriptor):
        while os.path.exists("stall"):
            time.sleep(0.005)
        sync(descriptor)
    return wait_and_sync
os.fdatasync = stalled(os.fdatasync)
from uniform.cli import main
main()
"""


def records_in(folder):
    records = []
    for path in sorted(folder.glob("**/*.journal")):
        with path.open("rb") as file:
            frames.read_opening(file)
            for _, payload in frames.read_frames(file, path.stat().st_size):
                records.append(msgspec.msgpack.decode(payload, type=ReadRecord))
    return records


def tables_changed(record):
    return {number for number, _ in record.changes}


def sqs_request(action, body):
    head = f"POST / HTTP/1.1\r\nHost: localhost\r\nX-Amz-Target: AmazonSQS.{action}\r\n"
    head += f"Content-Type: application/x-amz-json-1.0\r\nContent-Length: {len(body)}\r\n\r\n"
    return head.encode() + body


def test_while_a_sync_is_stalled_nothing_that_reflects_it_is_answered(launch, tmp_path):
    server = launch("", "--fsync", "always", command=(sys.executable, "-Pc", STALLING))
    for table in ("t", "q", "idle"):
        server.run(f"CREATE TABLE {table}")
    server.run("CREATE INDEX one ({Table: 't', Key: 'n', Unique: true})")
    server.push("q", {"Body": "a"})
    [message] = client_for(server.port_of("SQS")).receive_message(QueueUrl="q")["Messages"]
    body = msgspec.json.encode({"QueueUrl": "q", "ReceiptHandle": message["ReceiptHandle"]})
    delete = sqs_request("DeleteMessage", body)
    sqs, push, waiting = server.port_of("SQS"), resp("RPUSH", "t", '{"n":1}'), []

    def send(port, request, answer):
        waiting.append((client := server.socket(port), answer))
        client.sendall(request)

    (tmp_path / "stall").touch()
    send(None, push, b":1\r\n")
    send(sqs, delete, b"HTTP/1.1 200")
    eventually(lambda: (server.status("t")["Ready"], server.status("q")["Leased"]) == (1, 0))
    send(sqs, delete, b"HTTP/1.1 200")
    send(None, push, b"-ERR Duplicate key")
    send(None, resp("PEEK n FROM t"), b'*1\r\n$7\r\n{"n":1}')
    eventually(lambda: server.status("t")["Refused"])
    assert server.run_words("LLEN", "idle") == 0
    for client, _ in waiting:
        client.settimeout(0.1)
        with pytest.raises(socket.timeout):
            client.recv(1)
    (tmp_path / "stall").unlink()
    for client, answer in waiting:
        client.settimeout(20)
        expect(client, answer)


def test_a_transaction_is_one_record_even_while_a_client_waits(launch, tmp_path):
    server = launch("CREATE TABLE a; CREATE TABLE b; RPUSH a 'x';")
    (waiter := server.socket()).sendall(resp("BLPOP", "b", 0))
    server.await_waiters("b", 1)
    before = len(records_in(tmp_path))
    assert server.redis().pipeline().rpop("a").rpush("b", "x").execute() == [b"x", 1]
    expect(waiter, b"*2\r\n$1\r\nb\r\n$1\r\nx\r\n")
    assert tables_changed(records_in(tmp_path)[before]) == {1, 2}


@pytest.mark.parametrize("fsync", ["second", "always"])
def test_pushes_that_alternate_between_tables_take_a_few_commits(launch, tmp_path, fsync):
    server = launch("CREATE TABLE a; CREATE TABLE b;", "--fsync", fsync)
    # This is answered once the playbook's own record is written.
    server.run("LLEN a")
    before = len(records_in(tmp_path))
    (client := server.socket()).sendall((resp("RPUSH", "a", 1) + resp("RPUSH", "b", 1)) * 100)
    lengths = b"".join(b":%d\r\n" % n * 2 for n in range(1, 101))
    assert read_exactly(client, len(lengths)) == lengths
    assert len(records_in(tmp_path)) - before < 10


def test_a_move_is_in_one_place_wherever_the_journal_ends(tmp_path):
    db = open_db(tmp_path)
    db.run("CREATE TABLE dead", "CREATE TABLE t ({MaxAttempts: 1, DeadLetterTable: 'dead'})")
    db.push("t", {"n": 1})
    ends = [db.database.log.writer.size]
    db.run("SELECT * FROM t LEASE 10")
    db.advance(10)
    assert db.run("REDRIVE dead") == 1
    with (path := tmp_path / "00000001.journal").open("rb") as file:
        file.seek(ends[0])
        ends += [offset for offset, _ in frames.read_frames(file, path.stat().st_size)]
    for end in [path.stat().st_size, *reversed(ends)]:
        os.truncate(path, end)
        assert open_db(tmp_path).context.sizes.row_count() == 1
