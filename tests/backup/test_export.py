"""`uniform export`, and `uniform import` of what it wrote."""

import json
import random
from base64 import b64decode

import pytest

from tests.backup.conftest import tool
from tests.backup.local import LocalClient, exported, imported, lines_in
from tests.journal.test_folder import open_db
from tests.sqs.sdk import client_for
from tests.support.local import START, Local
from tests.workers.test_worker import start as start_worker
from uniform.client.blocking import Refused
from uniform.grammar.formats.times import format_timestamp

TABLES = (
    "CREATE TABLE jobs ({Size: 5000})",
    "CREATE TABLE dead ({Size: 2})",
    "ALTER TABLE jobs ({MaxAttempts: 2, DeadLetterTable: 'dead'})",
    "CREATE TABLE `q.fifo` ({Size: 5000, Attributes: {DelaySeconds: 1}})",
    "CREATE TABLE held ({Size: 5000, BufferSize: 5000})",
    "CREATE PROC BUFFER_CATCH catch ({Src: 'held'})",
    "CREATE TABLE secret ({Size: 5000})",
    "CREATE PROC ENCRYPT_WRITE seal ({Src: 'secret', EncryptKey: 'k', EncryptFields: 'card'})",
)
VALUES = [
    b'{"n":1}',
    b"{}",
    b' { "spaced" : 1.50, "big": 123456789012345678901234567890 } ',
    b'{\r\n  "pretty": "\\u00e9\xc3\xa9\xe2\x80\xa8"\n}',
    b'{"u_id":"mine","u_export":1,"row":{"u_id":"inner"}}',
    b'{"u_id":7,"u_created_at":"2020-01-01 00:00:00"}',
    b'{"u_body":"aGk="}',
    b"plain text",
    b"",
    b"\x00\xff\n\r",
    b"[1, 2]",
    b"{not json",
]


def service(db=None):
    (db := db or Local()).run(*TABLES)
    return db


def push(db, table, value):
    return db.run(f"RPUSH `{table}` X'{value.hex()}'")


def at(ms):
    return format_timestamp(START * 1000 + ms)


def test_every_state_is_exported_and_comes_back(tmp_path):
    db = service()
    db.push("dead", {"n": "d1"}, {"n": "d2"})
    db.push("jobs", {"n": "exhausted"}, {"n": "leased"}, {"n": "retrying"}, {"n": "tried"})
    for wanted, ending in [
        *[("exhausted", "")] * 2,
        ("leased", None),
        ("retrying", "DELAY 7000"),
        ("tried", ""),
    ]:
        [row] = db.run(f"SELECT * FROM jobs WHERE n = '{wanted}' LEASE 9000")
        if ending is not None:
            db.run(f"NACK jobs '{row['u_receipt']}' {ending}")
    db.push("jobs", {"n": "urgent", "u_priority": 1}, {"n": "later", "u_delay_ms": 8000})
    db.push("held", {"n": "buffered"})
    before, export = db.run("SHOW TABLES"), exported(db, tmp_path)
    assert db.run("SHOW TABLES") == before
    keys = ("table", "state", "priority", "attempts", "until")
    assert [(line["row"]["n"], *map(line.get, keys)) for line in lines_in(export)] == [
        ("d1", "dead", "ready", 2, 0, None),
        ("d2", "dead", "ready", 2, 0, None),
        ("urgent", "jobs", "ready", 1, 0, None),
        ("exhausted", "jobs", "exhausted", 2, 2, None),
        ("leased", "jobs", "leased", 2, 1, at(9000)),
        ("retrying", "jobs", "retrying", 2, 1, at(7000)),
        ("tried", "jobs", "ready", 2, 1, None),
        ("later", "jobs", "delayed", 2, 0, at(8000)),
        ("buffered", "@held", "ready", 2, 0, None),
    ]

    # Its clock has been stepped, so its steady time is not the first one's.
    other = Local(wall_step=-3600)
    service(other).wall_step = 0
    other.advance(1000)
    assert imported(other, tmp_path, export) == 9
    assert exported(other, tmp_path) == export
    assert other.column("PEEK * FROM jobs") == ["urgent", "tried"]
    other.advance(6000)
    assert other.column("PEEK * FROM jobs") == ["urgent", "retrying", "tried"]
    other.advance(2000)
    rows = other.run("SELECT * FROM jobs LEASE 1000")
    attempts = [("urgent", 1), ("leased", 2), ("retrying", 2), ("tried", 2), ("later", 1)]
    assert [(row["n"], row["u_attempt"]) for row in rows] == attempts
    assert other.column("SELECT * FROM dead") == ["d1", "d2"]
    assert other.column("SELECT * FROM dead") == ["exhausted"]


def test_values_of_every_kind_pop_as_the_same_bytes(tmp_path):
    db, other = service(), service()
    for value in VALUES:
        push(db, "jobs", value)
    assert imported(other, tmp_path, exported(db, tmp_path)) == len(VALUES)
    ours, theirs = (LocalClient(each).call("LPOP", "jobs", "100") for each in (db, other))
    assert ours == theirs
    assert theirs[-5:] == VALUES[-5:]


def test_large_rows_keep_their_holds_and_the_largest_value_fits(tmp_path):
    db, other = service(), service()
    client = LocalClient(db)
    for value in [b"a" * 700_000] * 4 + [b"\xff" * 2**24]:
        client.send([b"RPUSH", b"jobs", value])
        client.receive()
    db.run("SELECT u_id FROM jobs LIMIT 3 LEASE 9000")
    export = exported(db, tmp_path)
    assert [line["state"] for line in lines_in(export)] == ["leased"] * 3 + ["ready"] * 2
    assert imported(other, tmp_path, export) == 5
    assert exported(other, tmp_path) == export


def test_sealed_columns_stay_as_stored_and_are_sealed_once(tmp_path):
    db, other = service(), service()
    db.push("secret", {"card": "4111"})
    export = exported(db, tmp_path)
    assert b64decode(lines_in(export)[0]["row"]["card"])[0] == 1
    assert imported(other, tmp_path, export) == 1
    other.run(
        "CREATE PROC DECRYPT_ON_READ o ({Src: 'secret', DecryptKey: 'k', DecryptFields: 'card'})"
    )
    assert other.column("SELECT * FROM secret", "card") == ["4111"]


def test_what_is_encrypted_on_read_is_exported_only_on_request(db, tmp_path):
    db.run("CREATE TABLE u", "INSERT INTO t (card) VALUES ('4111')", "INSERT INTO u (n) VALUES (1)")
    db.run("CREATE PROC ENCRYPT_ON_READ p ({Src: 't', EncryptKey: 'k', EncryptFields: 'card'})")
    with pytest.raises(SystemExit, match=r"proc p encrypts what is read from 't'.*--plaintext"):
        exported(db, tmp_path)
    assert not list(tmp_path.iterdir())
    assert [line["table"] for line in lines_in(exported(db, tmp_path, tables=["u"]))] == ["u"]
    assert b'"card":"4111"' in exported(db, tmp_path, allows_plaintext=True)
    with pytest.raises(Refused, match="Table 'nope' doesn't exist"):
        exported(db, tmp_path, tables=["nope"])


def test_a_workers_rows_are_exported_as_ready(db, tmp_path):
    start_worker(db, rows=1, seconds=5, FrequencyMs=0)
    db.advance(10)
    assert db.status("t")["Leased"] == 1
    [line] = lines_in(exported(db, tmp_path))
    assert (line["state"], line["attempts"]) == ("ready", 0)


def test_a_row_that_a_workers_query_left_without_a_stamp_comes_back(tmp_path):
    db, other = service(), service()
    db.push("held", {"a": 1, "b": 2})
    db.start_worker("BUFFER_APPL", Table="held", Query="SELECT a FROM @held", FrequencyMs=0)
    db.advance(10)
    assert imported(other, tmp_path, exported(db, tmp_path)) == 1
    assert other.run("SELECT * FROM held") == db.run("SELECT * FROM held")


def test_a_waiter_gets_only_what_is_ready(tmp_path):
    db, other = service(), service()
    db.push("jobs", {"n": 1}, {"n": 2})
    db.run("SELECT * FROM jobs LIMIT 1 LEASE 9000")
    waiter = other.start("SELECT n FROM jobs WAIT 5000")
    imported(other, tmp_path, exported(db, tmp_path))
    assert waiter.value == [{"n": 2}]


@pytest.mark.parametrize("seed", range(25))
def test_export_then_import_gives_the_same_export(tmp_path, seed):
    chance, db, receipts = random.Random(seed), service(), []
    for n in range(120):
        table = chance.choice(["jobs", "jobs", "jobs", "q.fifo", "held", "secret"])
        source, roll = "@held" if table == "held" else f"`{table}`", chance.random()
        if roll < 0.45:
            row = {"n": n, "card": "4111"}
            if table == "q.fifo":
                row |= {"MessageGroupId": chance.choice("abc"), "MessageDeduplicationId": f"{n}"}
            else:
                extras = [{"u_priority": chance.randint(1, 4)}, {"u_delay_ms": n * 20}, {}]
                row |= chance.choice(extras) | chance.choice([*extras, {"MessageGroupId": "g"}])
            is_odd = table in ("jobs", "held") and chance.random() < 0.3
            push(db, table, chance.choice(VALUES) if is_odd else json.dumps(row).encode())
        elif roll < 0.7:
            rows = db.run(
                f"SELECT * FROM {source} LIMIT 2 LEASE {chance.choice([50, 3000])} WAIT 0"
            )
            receipts += [f"{source} '{row['u_receipt']}'" for row in rows]
        elif roll < 0.85 and receipts:
            form = chance.choice(["NACK {}", "NACK {} DELAY 2000", "NACK {} UNTRIED", "ACK {}"])
            db.run(form.format(receipts.pop()))
        else:
            db.advance(chance.randint(1, 300))
    export, other = exported(db, tmp_path), service(open_db(tmp_path / "data", db.ms))
    assert imported(other, tmp_path, export) == db.context.sizes.row_count()
    other.audit()
    assert exported(other, tmp_path) == export
    assert exported(open_db(tmp_path / "data", db.ms), tmp_path) == export

    def later(each):
        each.advance(5000)
        tables = [each.run(f"PEEK * FROM `{name}`") for name in ("jobs", "q.fifo", "secret")]
        # Whose turn it is among groups is not exported.
        return [sorted(rows, key=lambda row: row.get("MessageGroupId", "")) for rows in tables]

    assert later(other) == later(db)


def edited(export, **changes):
    line = {k: v for k, v in (lines_in(export)[0] | changes).items() if v is not None}
    return json.dumps(line).encode() + b"\n"


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"u_export": 2}, "not a line of an export: Invalid enum value 2 - at `$.u_export`"),
        (
            {"u_export": None},
            "has no u_export; to push plain JSON lines, name a table with --table",
        ),
        ({"table": "jbs"}, "Table 'jbs' doesn't exist; did you mean jobs?"),
        ({"table": "@jobs"}, "Table '@jobs' doesn't exist"),
        ({"table": "q.fifo"}, "needs a MessageGroupId"),
        ({"table": "q.fifo", "priority": 1}, "has priority 2"),
        ({"priority": 5}, "$.priority"),
        ({"attempts": -1}, "$.attempts"),
        ({"atempts": 1}, "unknown field `atempts`"),
        ({"state": "gone"}, "$.state"),
        ({"state": "leased"}, "`until`"),
        ({"until": "2030-01-01"}, "`until`"),
        ({"state": "delayed", "until": "soon"}, "until must be a timestamp"),
        ({"state": "delayed", "until": "2030-01-01", "attempts": 1}, "has had no attempts"),
        ({"row": None}, "missing required field `row`"),
        ({"row": [1]}, "must be a JSON object"),
        ({"row": "{"}, "must be a JSON object"),
        ({"row": {"u_body": "!"}, "opaque": True}, "an opaque row must have a u_body"),
        ({"row": {"a": json.loads("[" * 70 + "]" * 70)}}, "nest at most 64"),
        ({"opaque": True}, "an opaque row must have a u_body"),
    ],
)
def test_a_bad_line_is_named_and_only_those_before_it_go_in(tmp_path, changes, cause):
    db, other = service(), service()
    db.push("jobs", {"n": 1})
    good = exported(db, tmp_path)
    said = imported(other, tmp_path, good * 700 + b"\n" + edited(good, **changes) + good)
    assert said.startswith("702: ")
    assert cause in said
    assert said.endswith("\n700 rows went in; go on with --from-line 702")
    assert other.context.sizes.row_count() == 700
    other.audit()


def test_a_second_import_is_refused_unless_it_is_to_append(tmp_path):
    db = service()
    db.push("jobs", {"n": 1, "u_delay_ms": 5000})
    export = exported(db, tmp_path)
    assert imported(db, tmp_path, export) == (
        "1: table 'jobs' has 1 row already, perhaps from this file; to add to them, give --append"
        "\n0 rows went in"
    )
    assert imported(db, tmp_path, export, appends=True) == 1
    db.run("TRUNCATE jobs", "CREATE INDEX ids ({Table: 'jobs', Key: 'u_id', Unique: true})")
    assert imported(db, tmp_path, export * 2).startswith("2: Duplicate")


def test_an_import_that_fills_a_table_can_go_on(tmp_path):
    db, other = service(), Local()
    db.push("jobs", *({"n": n} for n in range(1500)))
    other.run("CREATE TABLE jobs")
    export = exported(db, tmp_path)
    said = imported(other, tmp_path, export)
    assert said.startswith("1001: Table full")
    assert said.endswith("\n1000 rows went in; go on with --from-line 1001")
    rows = other.run("SELECT * FROM jobs LIMIT 600")
    assert imported(other, tmp_path, export, first_line=1001) == 500
    assert rows + other.run("SELECT * FROM jobs") == db.run("SELECT * FROM jobs")


def test_the_commands_carry_sqs_messages_from_one_service_to_another(launch, tmp_path):
    playbook = "CREATE TABLE `q.fifo` ({Attributes: {ContentBasedDeduplication: true}});"
    server = launch(playbook)
    sqs = client_for(server.port_of("SQS"))
    url = sqs.get_queue_url(QueueName="q.fifo")["QueueUrl"]
    for body, group in ("a1", "a"), ("a2", "a"), ("b1", "b"):
        sqs.send_message(QueueUrl=url, MessageBody=body, MessageGroupId=group)
    how = {"MessageSystemAttributeNames": ["All"], "VisibilityTimeout": 600}
    [first] = sqs.receive_message(QueueUrl=url, **how)["Messages"]
    [second] = sqs.receive_message(QueueUrl=url, **how | {"VisibilityTimeout": 0})["Messages"]
    assert (first["Body"], second["Body"]) == ("a1", "b1")
    assert tool(tmp_path, "export", "-o", "rows") == (0, b"Wrote 3 rows to rows\n", "")
    assert (tmp_path / "rows").stat().st_mode & 0o777 == 0o600
    assert tool(tmp_path, "export", "-o", "rows") == (1, b"", "rows: this file exists already\n")
    server.kill()

    server = launch(playbook, "--data-dir", "other")
    assert tool(tmp_path, "import", "rows", "other") == (0, b"3 rows went in\n", "")
    assert tool(tmp_path, "export", "other") == (0, (tmp_path / "rows").read_bytes(), "")
    sqs = client_for(server.port_of("SQS"))
    url = sqs.get_queue_url(QueueName="q.fifo")["QueueUrl"]
    [again] = sqs.receive_message(QueueUrl=url, MaxNumberOfMessages=10, **how)["Messages"]
    assert again["MessageId"] == second["MessageId"]
    assert again["Attributes"] == second["Attributes"] | {"ApproximateReceiveCount": "2"}
