"""A queue is a table: other protocols, procs, workers and other people's clients reach it."""

import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from tests.sqs.clients import Refused, refusal, table_of
from tests.support.process import ROOT, eventually
from tests.support.programs import missing, output_of, program
from uniform.grammar.errors import UniformError


def test_a_message_is_filtered_mirrored_and_shipped(json_sqs, server, table, tmp_path):
    name = table_of(url := json_sqs.queue())
    server.run(f"CREATE PROC MIRROR_WRITE {name} ({{Src: '{name}', Dest: '{table}'}})")
    server.start_worker("PUSH_TO_FILE", table, FilePath=str(tmp_path))
    ids = [json_sqs.send(url, json.dumps({"kind": kind}))["MessageId"] for kind in ("sms", "email")]
    cursor = server.mysql().cursor()
    cursor.execute(f"SELECT u_id FROM {name} WHERE Body->>'$.kind' = 'email'")
    assert (cursor.fetchall(), json_sqs.bodies(url)) == (((ids[1],),), ['{"kind": "sms"}'])
    server.await_worker(table, Delivered=2)
    assert [json.loads(file.read_text())["u_id"] for file in sorted(tmp_path.iterdir())] == ids


def test_any_row_can_be_received(sqs, server):
    server.run(f"CREATE TABLE `{(name := f'{sqs.prefix}:a/b c')}`")
    url = sqs.get_queue_url(QueueName=name)["QueueUrl"]
    attributes = {"k": {"DataType": "String", "StringValue": "v"}}
    whole = [{"n": 1}, {"Body": "\0\uffff"}, {"Body": ""}, {"Body": "a", "MessageAttributes": [1]}]
    server.push(
        name, {"Body": "a", "MessageAttributes": json.dumps(attributes)}, {"Body": {"n": 1}}
    )
    server.push(name, *(row | {"u_id": 7} for row in whole))
    first, second, *rest = sqs.receive(url, MessageAttributeNames=["All"])
    assert (first["Body"], first["MessageAttributes"], second["Body"]) == (
        "a",
        attributes,
        '{"n":1}',
    )
    for message, row in zip(rest, whole, strict=True):
        assert (json.loads(message["Body"]).items() >= row.items(), message["MessageId"]) == (
            True,
            "7",
        )
        assert "u_receipt" not in message["Body"]
    sqs.transcript.clear()


def test_group_and_dedup_rules_hold_for_sql(local, db):
    name = table_of(url := local.fifo())
    local.send(url, "a1", "a")
    db.push(name, *({"Body": body, "MessageGroupId": body[0]} for body in ("a1", "a2", "b1", "b1")))
    assert (db.status(name)["Inserted"], db.status(name)["Deduplicated"]) == (3, 2)
    assert db.run(f"SELECT * FROM {name} WHERE Body = 'a2'") == []
    [leased] = db.run(f"SELECT * FROM {name} LIMIT 1 LEASE 9000")
    assert (leased["Body"], db.column(f"RPOP {name} 9", "Body")) == ("a1", ["b1"])
    waiter = db.blocking_pop(f"RPOP {name}")
    db.run(f"NACK {name} '{leased['u_receipt']}' DELAY 50")
    assert (waiter.done, local.receive(url)) == (False, [])
    db.advance(50)
    assert (waiter.value[1][0]["Body"], local.bodies(url)) == ("a1", ["a2"])


@pytest.mark.parametrize(
    "extra",
    [{"MessageGroupId": None}, {"u_priority": 1}, {"u_delay_ms": 5}, {"MessageGroupId": ""}],
)
def test_a_push_that_would_break_a_fifo_table_stores_and_remembers_nothing(local, db, extra):
    name, good = table_of(local.fifo()), {"Body": "a", "MessageGroupId": "g"}
    with pytest.raises(UniformError, match="in a FIFO table"):
        db.push(name, good, good | {"Body": "b"} | extra)
    assert db.push(name, good) == db.run(f"LLEN {name}") == 1


def test_attributes_can_be_set_in_sql(local, db):
    db.run("""CREATE TABLE jobs.fifo ({
        Attributes: {VisibilityTimeout: 5, PartitionCount: 2}, Tags: {a: 'b'}, RetentionMs: 90000
    })""")
    db.run("ALTER TABLE jobs.fifo ({Attributes: {ContentBasedDeduplication: true}})")
    names = (
        "VisibilityTimeout",
        "ContentBasedDeduplication",
        "MessageRetentionPeriod",
        "FifoQueue",
    )
    assert list(map(local.attributes("jobs.fifo").get, names)) == ["5", "true", "90", "true"]
    assert local.list_queue_tags("jobs.fifo") == {"Tags": {"a": "b"}}
    with pytest.raises(UniformError, match="on a table, set RetentionMs"):
        db.run("ALTER TABLE t ({Attributes: {MessageRetentionPeriod: 60}})")


def test_a_duplicate_is_not_mirrored_and_encryption_spares_the_groups(local, db):
    name = table_of(url := local.fifo())
    db.run(f"CREATE PROC MIRROR_WRITE m ({{Src: '{name}', Dest: 't', Plaintext: true}})")
    db.run(f"CREATE PROC ENCRYPT_WRITE e ({{Src: '{name}', EncryptFields: '*', EncryptKey: 'k'}})")
    db.run(
        f"CREATE PROC DECRYPT_ON_READ d ({{Src: '{name}', DecryptFields: '*', DecryptKey: 'k'}})"
    )
    for body in "aab":
        local.send(url, body, "g")
    db.push(name, {"Body": "a", "MessageGroupId": "g"})
    [first] = local.receive(url, 1)
    assert (first["Body"], local.receive(url), db.run("LLEN t")) == ("a", [], 2)
    db.advance(30_000)
    again, _ = local.receive(url)
    assert again["Attributes"] == first["Attributes"] | {"ApproximateReceiveCount": "2"}


def test_a_handle_from_a_deflected_read_deletes_the_row_where_it_is(local, db):
    url = local.queue()
    db.run(f"CREATE PROC DEFLECT_READ d ({{Src: '{table_of(url)}', Dest: 't'}})")
    db.push("t", {"Body": "a"})
    local.delete(url, *local.receive(url))
    assert db.status("t")["Acked"] == 1


def test_a_full_or_offline_table_refuses_in_sqss_words(local, db):
    db.run("CREATE TABLE small ({Size: 1})", "CREATE PROC WRITE_OFFLINE off ({Src: 't'})")
    batch = [{"Id": body, "MessageBody": body} for body in "ab"]
    [failed] = local.send_message_batch("small", Entries=batch)["Failed"]
    assert (failed["Id"], failed["Code"], failed["Message"][:10]) == (
        "b",
        "OverLimit",
        "Table full",
    )
    assert refusal(local.send, "t", "a") == "ServiceUnavailable"


def test_concurrent_senders_get_exactly_a_buckets_capacity(json_sqs):
    url = json_sqs.queue(ThrottleSendCapacity=50, ThrottleSendRefillPerSecond=0.001)

    def is_taken(n):
        try:
            return bool(json_sqs.send(url, str(n)))
        except Refused as error:
            return error.code != "Throttling"

    with ThreadPoolExecutor(10) as pool:
        assert sum(pool.map(is_taken, range(200))) == json_sqs.depths(url)[0] == 50


def test_a_long_poll_that_hangs_up_takes_nothing(server, table):
    body = f"Action=ReceiveMessage&WaitTimeSeconds=20&QueueUrl={table}"
    with server.socket(server.port_of("SQS")) as client:
        client.sendall(f"GET /?{body} HTTP/1.1\r\nHost: localhost\r\n\r\n".encode())
        server.await_waiters(table, 1)
    server.push(table, {})
    server.await_waiters(table, 0)
    assert server.status(table)["Ready"] == 1


def test_the_javascript_sdk_agrees_with_every_digest(server):
    clients = ROOT / "tests/clients"
    if not (clients / "node_modules/@aws-sdk/client-sqs").exists():
        missing("the npm package @aws-sdk/client-sqs (make node-clients)")
    printed = output_of(program("node"), clients / "scripts/sqs.js", server.port_of("SQS"))
    assert json.loads(printed) == {
        "bodies": ["<é>\r\n😀", "b"],
        "left": "0",
        "error": "QueueDoesNotExist",
    }


def test_a_celery_worker_runs_a_task(server, json_sqs, tmp_path):
    environment = os.environ | {
        "BROKER": f"sqs://dummy:dummy@127.0.0.1:{server.port_of('SQS')}",
        "PYTHONPATH": str(Path(__file__).parent),
        "AWS_EC2_METADATA_DISABLED": "true",
    }
    celery = [sys.executable, "-m", "celery", "--app", "celery_app"]
    with subprocess.Popen([*celery, "worker", "--concurrency=1"], env=environment) as worker:
        try:
            arguments = json.dumps([str(result := tmp_path / "result"), "é<&>"])
            subprocess.run(
                [*celery, "call", "write", "--args", arguments], env=environment, check=True
            )
            eventually(lambda: result.exists() and result.read_text() == "é<&>", 60)
            eventually(lambda: server.status("celery")["Acked"] == 1)
        finally:
            worker.terminate()
    assert json_sqs.depths("celery") == [0, 0, 0]


def test_a_dramatiq_worker_runs_a_task_and_retries_it(server, tmp_path):
    environment = os.environ | {
        "BROKER": f"http://127.0.0.1:{server.port_of('SQS')}",
        "PYTHONPATH": str(Path(__file__).parent),
        "AWS_EC2_METADATA_DISABLED": "true",
    }
    result = tmp_path / "result"
    send = f"import dramatiq_app; dramatiq_app.write.send({str(result)!r}, 'é<&>')"
    subprocess.run([sys.executable, "-c", send], env=environment, check=True)
    dramatiq = [sys.executable, "-m", "dramatiq", "dramatiq_app", "--processes=1", "--threads=1"]
    with subprocess.Popen(dramatiq, env=environment) as worker:
        try:
            eventually(lambda: result.exists() and result.read_text() == "é<&>", 60)
            eventually(lambda: server.status("dramatiq")["Acked"] == 2)
        finally:
            worker.terminate()
    assert [server.status("dramatiq")[state] for state in ("Ready", "Leased")] == [0, 0]


def test_a_body_that_cannot_be_decrypted_does_not_pass_for_the_message(local, db):
    url = local.queue()
    src = f"Src: '{table_of(url)}'"
    db.run(f"CREATE PROC ENCRYPT_WRITE e ({{{src}, EncryptFields: 'Body', EncryptKey: 'k'}})")
    db.run(f"CREATE PROC DECRYPT_ON_READ d ({{{src}, DecryptFields: 'Body', DecryptKey: 'x'}})")
    local.send(url, "hello")
    [whole] = map(json.loads, local.bodies(url))
    assert ("the key is wrong" in whole["u_error"], "u_unreadable" in whole) == (True, False)
    db.run("ALTER PROC d ({DecryptKey: 'k'})")
    db.advance(30_000)
    assert local.bodies(url) == ["hello"]
