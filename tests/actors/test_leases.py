"""Leases, delays and retention, on a fake clock."""

import json
import random

import pytest

from tests.support.local import finished, lone_table
from uniform.actors.messages.limits import NO_LIMITS
from uniform.actors.table import acks, reads, writes
from uniform.grammar.errors import UniformError
from uniform.grammar.options.tables import TableOptions
from uniform.grammar.parsing.parser import parse

UNKNOWN = "r-00000000-0000-4000-8000-000000000000"


def lease(db, ms=1000):
    [row] = db.run(f"SELECT * FROM t LIMIT 1 LEASE {ms}")
    return row


def depths(db):
    status = db.status("t")
    return status["Ready"], status["Leased"], status["Delayed"]


def test_a_lease_hides_a_row_until_it_lapses_into_its_old_place(db):
    db.push("t", {"n": 0}, {"n": 1})
    first = lease(db)
    db.advance(999)
    assert (first["u_attempt"], db.run("LLEN t"), depths(db)) == (1, 1, (1, 1, 0))
    db.advance(1)
    second = lease(db)
    assert (second["n"], second["u_attempt"]) == (0, 2)
    for verb in ("ACK t '{}'", "NACK t '{}'", "EXTEND t '{}' 5"):
        assert db.run(verb.format(first["u_receipt"])) == 0
    assert db.run("ACK t '{0}', '{0}', '{1}'".format(second["u_receipt"], UNKNOWN)) == 1
    db.advance(5000)
    assert [row.keys() for row in db.run("SELECT * FROM t")] == [{"n", "u_id", "u_created_at"}]


def test_extend_counts_from_now_and_keeps_the_receipt(db):
    db.push("t", {})
    receipt = lease(db)["u_receipt"]
    db.advance(900)
    assert db.run(f"EXTEND t '{receipt}' 500") == 1
    db.advance(499)
    assert db.run(f"EXTEND t '{receipt}' 0") == 1
    assert depths(db) == (1, 0, 0)


def test_a_projection_still_carries_the_receipt(db):
    db.push("t", {"n": 1, "u_receipt": "stale"}, {"n": 2})
    [row] = db.run("SELECT n FROM t LIMIT 1 WAIT 5 LEASE 5")
    assert row.keys() == {"n", "u_receipt", "u_attempt"}
    assert db.run(f"ACK t '{row['u_receipt']}'") == 1
    [row] = db.run("SELECT u_receipt AS r FROM t LEASE 5")
    assert db.run(f"ACK t '{row['r']}'") == 1


def test_leased_and_delayed_rows_count_against_size(db):
    db.run('CREATE TABLE u ({"Size": 2})')
    db.push("u", {}, {"u_delay_ms": 5})
    db.run("SELECT * FROM u LEASE 5")
    with pytest.raises(UniformError, match="Table full"):
        db.push("u", {})
    assert (db.run("DELETE FROM u"), db.run("TRUNCATE u"), db.push("u", {}, {})) == (0, 2, 2)


def test_a_row_is_held_back_until_its_time(db):
    db.push("t", {"n": 0, "u_run_at": "2023-11-14T23:13:22+01:00"}, {"n": 1, "u_delay_ms": "1000"})
    db.push("t", {"n": 2, "u_run_at": "2001-01-01"}, {"n": 3, "u_run_at": "9999-12-31"})
    db.advance(1999)
    assert db.column("PEEK * FROM t") == [2, 1]
    db.advance(1)
    assert (db.column("PEEK * FROM t"), depths(db)) == ([2, 1, 0], (3, 0, 1))


def test_a_crowd_that_falls_due_together_all_arrives_in_order(db):
    db.run('CREATE TABLE u ({"Size": 5000})')
    db.push("u", *({"n": n, "u_delay_ms": 10} for n in range(5000)))
    db.advance(10)
    assert db.column("SELECT * FROM u") == list(range(5000))


def test_retention_counts_from_being_ready_and_spares_a_lease(db):
    db.push("t", {"n": 0}, {"n": 1}, {"n": 2, "u_delay_ms": 500})
    receipt = lease(db, 5000)["u_receipt"]
    db.advance(200)
    db.run('ALTER TABLE t ({"RetentionMs": 100})')
    assert (depths(db), db.status("t")["Expired"]) == ((0, 1, 1), 1)
    db.advance(399)
    assert (db.run(f"ACK t '{receipt}'"), db.column("PEEK * FROM t")) == (1, [2])
    db.advance(1)
    assert depths(db) == (0, 0, 0)


@pytest.mark.parametrize(
    ("cause", "wakes_after"),
    [
        ("INSERT INTO t (n) VALUES (1)", 0),
        ("INSERT INTO t (n, u_delay_ms) VALUES (1, 300)", 300),
        ("NACK t '{}'", 0),
        ("NACK t '{}' DELAY 200", 200),
        ("PING", 1000),
    ],
    ids=["a new row", "a due row", "a NACK", "a delayed NACK", "a lapsed lease"],
)
def test_a_waiter_wakes_on_time_without_polling(db, cause, wakes_after):
    db.push("t", {"n": 1})
    receipt = lease(db)["u_receipt"]
    waiter = db.start("SELECT n FROM t WHERE n = 1 LIMIT 1 WAIT 60000")
    db.run(cause.format(receipt))
    if wakes_after:
        handled = db.messages_handled
        db.advance(wakes_after - 1)
        assert (waiter.done, db.messages_handled) == (False, handled)
        db.advance(1)
    assert waiter.value == [{"n": 1}]


def test_a_waiter_wakes_when_a_row_grows_old_enough(db):
    db.push("t", {"n": 0})
    waiters = [db.start("SELECT n FROM t WHERE RECORD_AGE_REL_MS() > 500 WAIT 9000") for _ in "ab"]
    db.advance(100)
    db.push("t", {"n": 1})
    for n, ms in enumerate((400, 99)):
        db.advance(ms)
        assert not waiters[n].done
        db.advance(1)
        assert waiters[n].value == [{"n": n}]


def test_a_waiting_peek_takes_nothing_from_those_behind_it(db):
    jobs = [db.start("PEEK n FROM t WAIT 50"), db.start("SELECT n FROM t LEASE 10 WAIT 50")]
    db.push("t", {"n": 1})
    assert [job.value[0]["n"] for job in jobs] == [1, 1]


def test_acknowledged_leases_leave_no_timers_or_rows_behind(db):
    db.push("t", {})
    held = lease(db, 500)["u_receipt"]
    for _ in range(50):
        db.push("t", {})
        db.run(f"ACK t '{lease(db)['u_receipt']}'")
        db.advance(1)
    assert len(db.clock.getDelayedCalls()) == 1
    db.run(f"ACK t '{held}'")
    db.advance(500)
    assert db.clock.getDelayedCalls() == []


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (
            "INSERT INTO t (u_priority) VALUES (1), (5)",
            "u_priority must be a whole number from 1 to 4",
        ),
        ("INSERT INTO t (u_priority) VALUES (0)", "u_priority"),
        ("INSERT INTO t (u_priority) VALUES (1.5)", "u_priority"),
        ("INSERT INTO t (u_priority) VALUES ('high')", "u_priority"),
        ("INSERT INTO t (u_priority) VALUES (TRUE)", "u_priority"),
        ("INSERT INTO t (u_run_at) VALUES ('2024-13-01')", "u_run_at must be a timestamp"),
        ("INSERT INTO t (u_run_at) VALUES (20240101)", "u_run_at must be a timestamp"),
        ("INSERT INTO t (u_delay_ms) VALUES (-1)", "u_delay_ms must be a whole number"),
        ("INSERT INTO t (u_delay_ms, u_run_at) VALUES (1, '2024-01-01')", "not both"),
        ("SELECT * FROM t LEASE -1", "LEASE must be a whole number from 1"),
        ("SELECT * FROM t LEASE 0", "LEASE must be"),
        ("SELECT * FROM t WAIT -1", "WAIT must be"),
        ("PEEK * FROM t LEASE 5", "cannot lease"),
        ("SELECT COUNT(*) FROM t WAIT 5", "takes no LEASE or WAIT"),
        ("ACK t '{}', 'nonsense'", "'nonsense' is not a receipt"),
        ("NACK t '{}' DELAY -1", "DELAY must be"),
        ("EXTEND t '{}' -1", "EXTEND's time must be"),
        ('ALTER TABLE t ({{"AgingMs": -1}})', "AgingMs must be"),
        ('ALTER TABLE t ({{"MaxAttempts": 3}})', "go together"),
        ('ALTER TABLE t ({{"MaxAttempts": 3, "DeadLetterTable": "t"}})', "its own"),
        ('ALTER TABLE t ({{"MaxAttempts": 3, "DeadLetterTable": "u"}})', "doesn't exist"),
    ],
)
def test_bad_input_is_a_clear_error_and_changes_nothing(db, text, cause):
    def state():
        moving = dict.fromkeys(("Refused", "Refusing", "OldestMs", "UnreadMs"))
        return db.status("t") | moving, db.run("SHOW LANES FROM t")

    db.push("t", {}, {})
    receipt, before = lease(db)["u_receipt"], state()
    with pytest.raises(UniformError, match=cause):
        db.run(text.format(receipt))
    db.advance(999)
    assert state() == before


def test_leases_lapse_on_time_after_many_others_were_acknowledged(db):
    db.run('CREATE TABLE u ({"Size": 5000})')
    db.push("u", *[{}] * 3000)
    chance, receipts = random.Random(1), {}
    for ms in chance.sample(range(1, 101), 100):
        receipts[ms] = db.column(f"SELECT * FROM u LIMIT 30 LEASE {ms}", "u_receipt")
    for spare in receipts.values():
        db.run("ACK u " + ", ".join(f"'{receipt}'" for receipt in spare[1:]))
    for ms in range(1, 101):
        db.advance(1)
        assert db.run("LLEN u") == ms


def test_a_late_timer_changes_no_outcome():
    table = lone_table(TableOptions(retention_ms=100))
    writes.insert(table, parse("INSERT INTO t (u_delay_ms) VALUES (0), (10)"), NO_LIMITS, 0)
    [row] = finished(reads.select(table, parse("SELECT * FROM t LEASE 5"), NO_LIMITS, 0)).rows
    assert (
        acks.ack(table, parse(f"ACK t '{json.loads(row)['u_receipt']}'"), NO_LIMITS, 5).count == 0
    )
    finished(table.advance(50))
    finished(table.advance(110))
    assert table.counters.expired == 2


def test_a_repeated_receipt_counts_once(db):
    db.push("t", {})
    assert db.run("EXTEND t '{0}', '{0}' 5".format(lease(db)["u_receipt"])) == 1


def test_a_row_that_can_never_match_wakes_no_waiter_as_it_ages(db):
    db.push("t", {"kind": "a"})
    db.start("SELECT * FROM t WHERE kind = 'b' AND RECORD_AGE_REL_MS() > 50 WAIT 9000")
    handled = db.messages_handled
    db.advance(1000)
    assert db.messages_handled == handled


def test_a_waiter_sees_an_old_row_that_a_new_one_pushes_past_its_offset(db):
    db.push("t", {"n": 1})
    waiter = db.start("SELECT n FROM t WHERE n = 1 LIMIT 1, 1 WAIT 50")
    db.push("t", {"n": 2, "u_priority": 1})
    assert waiter.value == [{"n": 1}]
