"""u_state, PEEK and UPDATE. The lease model covers how they mix with all else."""

import json

import pytest

from tests.support.local import START
from uniform.grammar.errors import UniformError
from uniform.grammar.formats.times import format_timestamp

EVERY = "PEEK n, u_state, u_attempt, u_due_at, u_last_error, v FROM t WHERE u_state != 'reserved'"


def at(seconds):
    return format_timestamp(1000 * (START + seconds))


def one_in_each_state(db):
    db.push("t", {"n": 1}, {"n": 2}, {"n": 3}, {"n": 4, "u_run_at": START + 60})
    first, second = db.run("SELECT * FROM t LIMIT 2 LEASE 30000")
    db.run(f"NACK t '{second['u_receipt']}' DELAY 5000 ERROR 'it broke'")
    return first["u_receipt"]


def test_rows_are_shown_with_their_attempts_due_times_and_errors(db):
    one_in_each_state(db)
    assert [list(row.values())[:5] for row in db.run(EVERY)] == [
        [3, "ready", 0, None, None],
        [1, "leased", 1, at(30), None],
        [2, "delayed", 1, at(5), "it broke"],
        [4, "delayed", 0, at(60), None],
    ]
    soon = f"u_state IN ('delayed', 'leased') AND u_due_at < '{at(31)}'"
    assert db.run(f"SELECT COUNT(*) FROM t WHERE {soon}") == 2
    assert db.column("PEEK t WHERE u_state != 'ready' LIMIT 1, 1") == [2]
    assert db.column("PEEK t WHERE u_state = 'leased' OR n = 3") == [3, 1]
    assert db.column("PEEK t WHERE n > 0") == [3]


def test_read_procs_apply_to_hidden_rows_too(db):
    db.run("CREATE PROC ENCRYPT_ON_READ e ({Src: 't', EncryptFields: 'card', EncryptKey: 'k'})")
    db.push("t", {"card": "4111", "u_delay_ms": 1000})
    [row] = db.run("PEEK t WHERE u_state = 'delayed'")
    assert (row["u_state"], "4111" in row["card"]) == ("delayed", False)
    with pytest.raises(UniformError, match="WHERE cannot test card"):
        db.run("UPDATE t SET n = 1 WHERE u_state = 'delayed' AND card LIKE '4%'")


def test_an_index_finds_hidden_rows_without_a_scan(db):
    db.run("ALTER TABLE t ({Size: 5000})", "CREATE INDEX i ({Table: 't', Key: 'n'})")
    db.push("t", *({"n": n, "u_delay_ms": 10**6} for n in range(3000)))
    assert db.column("PEEK t WHERE u_state = 'delayed' AND n BETWEEN 5 AND 6") == [5, 6]
    # With no time to scan, only an index can reach the last row.
    db.run("ALTER TABLE t ({MaxScanTimeMs: 5})")
    assert db.run("DELETE FROM t WHERE u_state = 'delayed' AND n = 2999") == 1
    assert db.run("EXPLAIN PEEK t WHERE u_state = 'delayed' AND n = 1")[0]["Index"] == "i"
    db.audit()


@pytest.mark.parametrize("name", ["t", "a.fifo", "`a b`", "jobs:high-1"])
@pytest.mark.parametrize("ending", ["", ";", " -- why"])
def test_peek_with_only_a_table_gives_its_first_rows(db, name, ending):
    db.run(f"CREATE TABLE IF NOT EXISTS {name}")
    ids = ({"MessageGroupId": "g", "MessageDeduplicationId": str(n)} for n in range(12))
    db.push(name, *({"n": n, "nowhere": 1} | each for n, each in enumerate(ids)))
    assert db.column(f"PEEK {name}{ending}") == list(range(10))
    assert len(db.run(f"PEEK nowhere FROM {name}")) == 12


def test_edits_in_every_state_survive_a_crash_and_a_receipt_stays_good(service):
    receipt = one_in_each_state(service)
    before = service.run(EVERY)
    assert service.run("UPDATE t SET v = 'new' WHERE u_state != 'reserved'") == 4
    edited = [row | {"v": "new"} for row in before]
    assert service.run(EVERY) == edited
    service = service.restarted_after()
    service.audit()
    assert service.run(EVERY) == edited
    assert service.run(f"ACK t '{receipt}'") == 1
    service.advance(60_000)
    assert service.column("SELECT * FROM t") == [2, 3, 4]


def test_rescheduling_survives_a_crash(service):
    one_in_each_state(service)
    assert service.run("UPDATE t SET u_run_at = NOW() WHERE u_state = 'delayed'") == 2
    service.run(
        f"UPDATE t SET u_run_at = {START + 9}.5 WHERE n = 3",
        "UPDATE t SET u_priority = 1 WHERE n = 4",
    )
    service = service.restarted_after()
    rows = service.run(EVERY)
    assert [(row["n"], row["u_attempt"], row["u_last_error"]) for row in rows[:2]] == [
        (4, 0, None),
        (2, 1, "it broke"),
    ]
    assert rows[-1]["u_due_at"] == format_timestamp(1000 * START + 9500)
    assert service.column(f"PEEK t WHERE u_state = 'delayed' AND u_run_at > '{at(9)}'") == [3]


def test_a_time_is_in_the_sessions_zone(db):
    db.push("t", {})
    db.run("SET time_zone = '+02:00'", "UPDATE t SET u_run_at = '2030-01-01 12:00:00'")
    assert db.column(EVERY, "u_due_at") == ["2030-01-01T10:00:00.000Z"]


def test_a_waiter_gets_a_row_that_an_edit_makes_match(db):
    db.push("t", {"n": 1})
    waiter = db.start("SELECT n FROM t WHERE n = 2 WAIT 1000")
    db.run("UPDATE t SET n = 2")
    assert waiter.value == [{"n": 2}]


def test_fifo_order_is_kept(db):
    db.run("CREATE TABLE q.fifo")
    db.push(
        "q.fifo",
        *({"n": n, "MessageGroupId": "g", "MessageDeduplicationId": str(n)} for n in range(3)),
    )
    [first] = db.run("SELECT * FROM q.fifo LIMIT 1 LEASE 1000")
    assert db.run("UPDATE q.fifo SET v = 1 WHERE u_state != 'reserved' AND n < 2") == 2
    assert db.run("SELECT * FROM q.fifo") == []
    with pytest.raises(UniformError, match="FIFO table cannot be rescheduled"):
        db.run("UPDATE q.fifo SET u_priority = 1")
    assert db.run("DELETE FROM q.fifo WHERE u_state = 'leased'") == 1
    assert db.run(f"ACK q.fifo '{first['u_receipt']}'") == 0
    assert [(row["n"], row.get("v")) for row in db.run("SELECT * FROM q.fifo")] == [
        (1, 1),
        (2, None),
    ]


def test_a_sealed_column_is_not_set_in_the_clear_even_in_a_dead_letter(db):
    db.run(
        "CREATE TABLE dead",
        "ALTER TABLE t ({MaxAttempts: 1, DeadLetterTable: 'dead'})",
        "CREATE PROC ENCRYPT_WRITE e ({Src: 't', EncryptFields: 'card', EncryptKey: 'k'})",
    )
    db.push("t", {"card": "1"}, {"card": "2"})
    db.run("SELECT * FROM t LIMIT 1 LEASE 1")
    db.advance(5)
    for table in ("t", "dead"):
        with pytest.raises(UniformError, match="cannot set card, which proc e"):
            db.run(f"UPDATE {table} SET card = '4111'")
        assert db.run(f"UPDATE {table} SET note = 'seen'") == 1


@pytest.mark.parametrize(
    ("statement", "cause"),
    [
        ("PEEK t WHERE u_state = 'runing'", "one of ready, delayed"),
        ("DELETE FROM t WHERE u_state NOT IN ('ready', 1)", "one of ready, delayed"),
        ("SELECT * FROM t WHERE u_state = 'delayed'", "takes only ready rows"),
        ("REDRIVE t TO u WHERE n = 1 OR u_state = 'delayed'", "takes only ready rows"),
        ("PEEK * FROM t WHERE u_state = 'delayed' WAIT 5", "cannot WAIT"),
        ("UPDATE t SET u_id = 'x'", "Uniform's own"),
        ("UPDATE t SET u_state = 'ready'", "Uniform's own"),
        ("UPDATE t SET MessageGroupId = 'x'", "Uniform's own"),
        ("UPDATE t SET n = m", "a value"),
        ("UPDATE t SET n > 1", "a value"),
        ("UPDATE t SET n = 1, n = 2", "named twice"),
        ("UPDATE t SET u_body = '!'", "base64"),
        ("UPDATE t SET u_body = NULL", "base64"),
        ("UPDATE t SET u_priority = 9", "u_priority"),
        ("UPDATE t SET u_run_at = 1800000000000", "must be a timestamp"),
        ("UPDATE t SET u_run_at = NOW(), u_delay_ms = 1", "not both"),
        ("UPDATE t SET u_delay_ms = 1 WHERE u_state != 'ready'", "leased row"),
    ],
)
def test_a_refusal_changes_nothing(db, statement, cause):
    one_in_each_state(db)
    before = db.run("PEEK t WHERE u_state != 'reserved'")
    with pytest.raises(UniformError, match=cause):
        db.run(statement)
    assert db.run("PEEK t WHERE u_state != 'reserved'") == before


def test_through_real_clients(server, table):
    client, link = server.redis(), server.mysql(autocommit=True)
    client.rpush(table, "not JSON", json.dumps({"n": 1, "u_delay_ms": 10**7}))
    with link.cursor() as cursor:
        edit = f"UPDATE {table} SET u_run_at = NOW(), v = %s WHERE u_state = %s AND n = %s"
        assert cursor.execute(edit, ("it's", "delayed", 1)) == 1
        assert cursor.execute(f"UPDATE {table} SET tag = 1") == 2
    opaque, row = client.lpop(table, 2)
    assert (opaque, json.loads(row)["v"]) == (b"not JSON", "it's")


@pytest.mark.parametrize(("role", "may"), [("read", False), ("write", False), ("readwrite", True)])
def test_update_needs_both_rights(db, role, may):
    db.run(f"CREATE USER a ({{Password: 'pw', Role: '{role}'}})")
    db.push("t", {"n": 1})
    (session := db.new_session()).log_in("a", b"pw", str.encode)
    db.start("UPDATE t SET n = 2", session)
    assert db.column("PEEK t") == [2 if may else 1]
