"""DedupKey and INSERT IGNORE."""

from base64 import b64encode

import pytest

from tests.sqs.sdk import client_for
from tests.web.conftest import Site
from uniform.actors.rows.dedup_entries import DedupEntry, last_entry_with
from uniform.grammar.errors import UniformError


def test_a_key_is_remembered_after_its_row_has_gone_and_through_a_crash(service):
    service.run("ALTER TABLE t ({DedupKey: 'k', DedupWindowMs: 1000, Size: 3})")
    assert service.push("t", {"k": 1, "n": 1}, {"k": 1}, {"n": 2}, {"k": None, "n": 3}) == 4
    service.push("t", {"k": "1"})
    assert service.column("SELECT * FROM t") == [1, 2, 3]
    service = service.restarted_after(990)
    service.push("t", {"k": 1, "n": 4})
    assert (service.run("LLEN t"), service.status("t")["Deduplicated"]) == (0, 1)
    service.advance(10)
    service.push("t", {"k": 1, "n": 5})
    assert service.column("SELECT * FROM t") == [5]


def test_a_refused_row_leaves_no_key_and_a_duplicate_no_copy(db):
    db.run(
        "CREATE TABLE u ({Size: 1})",
        "ALTER TABLE t ({DedupKey: 'u_body.id'})",
        "CREATE PROC MIRROR_WRITE m ({Src: 't', Dest: 'u'})",
    )
    one, two = ({"u_body": b64encode(b'{"id": %d}' % n).decode()} for n in (1, 2))
    db.push("t", one, one)
    with pytest.raises(UniformError, match="Table full"):
        db.push("t", two)
    db.run("RPOP u")
    db.push("t", two, one)
    assert (db.run("LLEN t"), db.run("LLEN u")) == (2, 1)


def test_a_redriven_row_is_no_duplicate(db):
    db.run(
        "CREATE TABLE u", "ALTER TABLE t ({DedupKey: 'k', MaxAttempts: 1, DeadLetterTable: 'u'})"
    )
    db.push("t", {"k": 1})
    db.run("SELECT * FROM t LEASE 1")
    db.advance(5)
    assert (db.run("REDRIVE u"), db.run("LLEN t")) == (1, 1)


@pytest.mark.parametrize(
    ("statement", "cause"),
    [
        ("CREATE TABLE q.fifo ({DedupKey: 'k'})", "FIFO table cannot"),
        ("ALTER TABLE t ({DedupKey: 'card'})", "which is encrypted"),
        ("ALTER TABLE t ({DedupWindowMs: 0})", "1 or more"),
    ],
)
def test_bad_options(db, statement, cause):
    db.run("CREATE PROC ENCRYPT_WRITE e ({Src: 't', EncryptFields: 'card', EncryptKey: 'k'})")
    with pytest.raises(UniformError, match=cause):
        db.run(statement)


def test_a_web_request_that_was_withdrawn_can_be_sent_again(server):
    site = Site(server, "HTTP")
    server.run(f"ALTER TABLE {site.requests} ({{DedupKey: 'X_Id'}})")
    site.mix(wait_ms=50)
    site.proc("AUTO_REPLY", Dest=site.replies, ReplyText="ok", CaseQuery="X_Auto = 'yes'")
    assert site.fetch(X_Id="1").status == 504
    assert [site.fetch(X_Id="1", X_Auto="yes").body for _ in range(2)] == [b"ok", b"ok"]
    assert site.fetch(X_Id="1").status == 202
    assert site.depths() == [1, 0]
    server.run(f"DROP SERVER {site.requests}")


def test_sqs_gets_the_first_messages_id(server):
    table, sqs = server.table(DedupKey="Body"), client_for(server.port_of("SQS"))
    first, second = (sqs.send_message(QueueUrl=table, MessageBody="a") for _ in range(2))
    assert (second["MessageId"], "SequenceNumber" in second) == (first["MessageId"], False)
    assert server.status(table)["Ready"] == 1


@pytest.mark.parametrize("has_procs", [False, True])
def test_insert_ignore_skips_only_duplicates(db, has_procs):
    db.run("CREATE TABLE u", "ALTER TABLE t ({Size: 4})")
    db.run("CREATE INDEX i ({Table: 't', Key: 'n', Unique: true})", "INSERT INTO t (n) VALUES (1)")
    if has_procs:
        db.run("CREATE PROC MIRROR_WRITE m ({Src: 't', Dest: 'u'})")
    assert db.run("INSERT IGNORE INTO t (n) VALUES (1), (2), (2), (3)") == 2
    with pytest.raises(UniformError, match="Table full"):
        db.run("INSERT IGNORE INTO t (n) VALUES (4), (5)")
    assert (db.column("PEEK t"), db.column("PEEK u")) == ([1, 2, 3], [2, 3] * has_procs)


def test_a_digest_that_stands_in_a_group_or_an_id_is_no_entry():
    wanted, other = b"w" * 12, b"o" * 12
    decoys = [DedupEntry(other + wanted, 3, 0, "a"), DedupEntry(other * 2, 4, 0, "w" * 40)]
    entries = [DedupEntry(wanted + other, n, 0, "id") for n in (1, 2)] + decoys
    assert last_entry_with(b"".join(each.packed() for each in entries), wanted).number == 2
    assert last_entry_with(b"".join(each.packed() for each in decoys), wanted) is None
