"""Back-off, and why a delivery failed."""

import json

import pytest

from tests.sqs.sdk import client_for
from tests.support.process import eventually
from tests.workers import stand_ins
from uniform.grammar.errors import UniformError
from uniform.grammar.formats.times import parse_timestamp


def rests(db):
    now = db.context.clock.wall_ms()
    dues = db.column("PEEK u_due_at FROM t WHERE u_state = 'delayed'", "u_due_at")
    return [parse_timestamp(due, "") - now for due in dues]


def test_the_rest_doubles_up_to_its_ceiling(db):
    db.run("ALTER TABLE t ({BackoffMs: 100, MaxBackoffMs: 500})")
    db.push("t", {})
    for expected in (100, 200, 400, 500, 500):
        [row] = db.run("SELECT * FROM t LEASE 1000")
        db.run(f"NACK t '{row['u_receipt']}'")
        assert rests(db) == [expected]
        db.advance(expected)
    for ending in ("DELAY 0", "UNTRIED"):
        [row] = db.run("SELECT * FROM t LEASE 1000")
        assert db.run(f"NACK t '{row['u_receipt']}' {ending}", "LLEN t") == 1


@pytest.mark.parametrize("crashes_at", [5, 20])
def test_jitter_spreads_lapsed_leases_and_a_crash_changes_no_due_time(service, crashes_at):
    service.run("ALTER TABLE t ({BackoffMs: 10000, BackoffJitter: 0.5})")
    service.push("t", *[{}] * 50)
    receipts = service.column("SELECT * FROM t LEASE 10", "u_receipt")
    service.advance(crashes_at)
    restarted = service.restarted_after(30 - crashes_at)
    service.advance(30 - crashes_at)
    assert rests(restarted) == rests(service)
    assert 4980 <= min(rests(service)) < 6000 < 9000 < max(rests(service)) <= 9980
    assert restarted.run(f"ACK t '{receipts[0]}'") == 0
    restarted.audit()


def test_the_last_error_reaches_the_dead_letter_through_a_crash(service):
    service.run("ALTER TABLE t ({MaxAttempts: 2, DeadLetterTable: 'u'})")
    service.push("t", {})
    [row] = service.run("SELECT * FROM t LEASE 10")
    service.run(f"NACK t '{row['u_receipt']}' ERROR 'line 1\\n{'é' * 2000}' DELAY 1")
    service = service.restarted_after(5)
    service.run("SELECT * FROM t LEASE 10")
    service.advance(20)
    assert service.column("PEEK u", "u_error") == ["line 1\n" + "é" * 993]


def test_a_ceiling_below_the_first_rest_is_refused(db):
    with pytest.raises(UniformError, match="cannot be over MaxBackoffMs"):
        db.run("ALTER TABLE t ({BackoffMs: 10, MaxBackoffMs: 5})")


def test_bare_words_over_redis(server, table):
    server.push(table, {})
    [row] = server.run(f"SELECT * FROM {table} LEASE 60000")
    words = "NACK", table, row["u_receipt"], "ERROR", "it's 'bad'", "DELAY", 60000
    assert server.redis().execute_command(*words) == 1
    [shown] = server.run(f"PEEK {table} WHERE u_state = 'delayed'")
    assert shown["u_last_error"] == "it's 'bad'"


def test_a_workers_error_reaches_the_dead_letter(server, keep):
    dead, web = server.table(), keep(stand_ins.WebService())
    table = server.table(MaxAttempts=2, DeadLetterTable=dead)
    web.answer = lambda request: (401, b"who are you?")
    server.push(table, {})
    server.start_worker("PUSH_TO_HTTP", table, Url=web.url)
    [letter] = server.run(f"SELECT * FROM {dead} LIMIT 1 WAIT 20000")
    assert "401" in letter["u_error"]


def test_an_sqs_message_backs_off_and_can_still_be_deleted(server):
    table, sqs = server.table(BackoffMs=600_000), client_for(server.port_of("SQS"))
    sqs.send_message(QueueUrl=table, MessageBody=json.dumps({}))
    [message] = sqs.receive_message(QueueUrl=table)["Messages"]
    handle = {"QueueUrl": table, "ReceiptHandle": message["ReceiptHandle"]}
    sqs.change_message_visibility(**handle, VisibilityTimeout=0)
    eventually(lambda: server.status(table)["Delayed"] == 1)
    assert "Messages" not in sqs.receive_message(QueueUrl=table)
    sqs.delete_message(**handle)
    assert server.status(table)["Acked"] == 1
