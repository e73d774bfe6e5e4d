"""SHOW ALERTS. Each alert comes with its cause and goes with it, here on a fake clock."""

import errno
import os
from types import SimpleNamespace
from unittest.mock import patch

import pytest

from tests.journal.test_folder import open_db
from tests.support.local import Job
from tests.workers.test_worker import start
from uniform.actors.session.execute import records
from uniform.actors.worker.pipeline import PermanentError, TransientError
from uniform.grammar.errors import UniformError
from uniform.grammar.statements import Show

MINUTE = 60_000
FULL = OSError(errno.ENOSPC, "No space left on device")


def alerts(db, session=None):
    return [(row["Alert"], row["Name"]) for row in db.start("SHOW ALERTS", session).value]


def only(db):
    [alert] = db.start("SHOW ALERTS").value
    return alert


def refused(db, statement):
    with pytest.raises(UniformError) as caught:
        db.run(statement)
    return caught.value.cause


def test_a_worker_is_stuck_until_a_delivery_succeeds(db):
    start(db, 1, faults={0: [TransientError("down")] * 3}, Retries=5)
    assert only(db) == {
        "Alert": "worker_stuck",
        "Severity": "critical",
        "Kind": "worker",
        "Name": "w",
        "Detail": "down",
        "Until": "2023-11-14T22:13:21.000Z",
    }
    db.advance(6999)
    assert (db.worker()["State"], only(db)["Until"]) == ("retrying", "2023-11-14T22:13:27.000Z")
    db.advance(1)
    assert (alerts(db), db.worker()["LastError"]) == ([], "down")


def test_a_retry_after_is_an_alert_for_as_long_as_it_lasts(db):
    start(db, 1, faults={0: [TransientError("answered 429", retry_after=3000)]})
    db.advance(49 * MINUTE)
    assert db.worker()["State"] == "throttled"
    assert only(db)["Until"].startswith("2023-11-14T23:03:20")
    db.advance(MINUTE + 1)
    assert alerts(db) == []


def test_a_success_that_was_under_way_does_not_hide_a_retry_after(db):
    faults = {0: [TransientError("answered 429", retry_after=60)]}
    sink = start(db, 2, 0.5, faults, Burst=2, Concurrency=2)
    db.advance(5000)
    assert (sink.got, alerts(db)) == ([1], [("worker_stuck", "w")])


def test_a_worker_that_gave_up_is_stuck_while_the_row_is_there_and_it_is_not_paused(db):
    start(db, 1, faults={0: [PermanentError("no")]})
    assert alerts(db) == [("worker_stuck", "w")]
    db.run("PAUSE WORKER w")
    assert alerts(db) == []
    db.run("RESUME WORKER w")
    assert alerts(db) == [("worker_stuck", "w")]
    db.run("TRUNCATE t")
    assert alerts(db) == []


def test_a_worker_that_cannot_read_is_stuck_until_it_can(db):
    db.run("CREATE PROC READ_OFFLINE p ({Src: 't'})")
    start(db, FrequencyMs=0)
    assert alerts(db) == [("worker_stuck", "w"), ("offline", "t")]
    db.run("DROP PROC p")
    db.advance(1000)
    assert alerts(db) == []


def test_dead_letters_outlast_their_worker_and_show_to_whoever_sees_their_table(db):
    db.run("CREATE TABLE dead")
    start(db, 2, faults={0: [PermanentError("no")]}, DestTable="dead")
    assert (alerts(db), only(db)["Detail"]) == ([("dead_letters", "dead")], "1 dead letter")
    db.run("DROP WORKER w", "CREATE USER ann ({Password: 'a', Role: 'read', Tables: 'dead'})")
    db.run("CREATE USER bo ({Password: 'b', Role: 'read', Tables: 't'})")
    ann, bo = db.new_session(), db.new_session()
    ann.log_in("ann", b"a", str.encode)
    bo.log_in("bo", b"b", str.encode)
    assert (alerts(db, ann), alerts(db, bo)) == ([("dead_letters", "dead")], [])
    db.run("REDRIVE dead")
    assert alerts(db) == []


def test_rows_that_cannot_reach_their_dead_letter_table(db):
    db.run("CREATE TABLE dead ({Size: 1})", "RPUSH dead 'a'", "RPUSH t 'b'")
    db.run("ALTER TABLE t ({MaxAttempts: 1, DeadLetterTable: 'dead'})", "SELECT * FROM t LEASE 5")
    db.advance(5)
    stuck = [("table_full", "dead"), ("dead_letters_stuck", "t"), ("dead_letters", "dead")]
    assert alerts(db) == stuck
    db.run("ALTER TABLE dead ({Size: 9})")
    assert alerts(db) == stuck[2:]


def test_a_full_table_is_no_fault_if_its_pushes_go_elsewhere(db):
    db.run("ALTER TABLE t ({Size: 1})", "RPUSH t 'a'", "CREATE TABLE more ({Size: 2})")
    assert only(db)["Detail"] == "full, with 1 row, so pushes are refused"
    db.run("CREATE PROC DEFLECT_WRITE_ON_FULL_TABLE p ({Src: 't', Dest: 'more'})", "RPUSH t 'b'")
    assert alerts(db) == []
    db.run("RPUSH t 'c'")
    refused(db, "RPUSH t 'd'")
    assert alerts(db) == [("table_full", "more"), ("proc_failing", "p")]


def test_a_full_buffer(db):
    db.run("ALTER TABLE t ({BufferSize: 2})", "CREATE PROC BUFFER_CATCH p ({Src: 't'})")
    db.run("RPUSH t 'a'")
    assert alerts(db) == []
    db.run("RPUSH t 'b'")
    assert alerts(db) == [("buffer_full", "t")]


@pytest.mark.parametrize("remedy", ["RPOP t", "RPUSH t 'b'", "ALTER TABLE t ({Size: 9})", ""])
def test_a_refused_push_is_an_alert_until_something_changes(db, remedy):
    db.run("ALTER TABLE t ({Size: 3})", "RPUSH t 'a'")
    cause = refused(db, "RPUSH t 'b' 'c' 'd'")
    db.advance(4 * MINUTE)
    assert (only(db)["Alert"], only(db)["Detail"][-len(cause) :]) == ("writes_refused", cause)
    db.run(remedy) if remedy else db.advance(MINUTE + 1)
    assert ("writes_refused", "t") not in alerts(db)


def test_a_duplicate_key_is_no_fault(db):
    db.run("CREATE INDEX i ({Table: 't', Key: 'n', Unique: true})", "INSERT INTO t (n) VALUES (1)")
    assert "Duplicate" in refused(db, "INSERT INTO t (n) VALUES (1)")
    assert alerts(db) == []


@pytest.mark.parametrize("remedy", ["RPUSH t '{}'", "ALTER PROC p ({Enabled: false})", ""])
def test_a_proc_is_failing_until_it_succeeds(db, remedy):
    db.run("CREATE TABLE copies ({Size: 1})", "RPUSH copies 'a'")
    db.run("CREATE PROC MIRROR_WRITE p ({Src: 't', Dest: 'copies', BestEffort: true})")
    db.run("RPUSH t 'b'", "ALTER TABLE copies ({Size: 9})")
    assert (alerts(db), only(db)["Detail"][:10]) == ([("proc_failing", "p")], "Table full")
    db.run(remedy) if remedy else db.advance(5 * MINUTE + 1)
    assert ("proc_failing", "p") not in alerts(db)


@pytest.mark.parametrize(
    "read", ["RPOP t", "SELECT * FROM t WHERE n = 2", "REDRIVE t TO u LIMIT 1"]
)
def test_an_old_backlog_is_an_alert_only_while_nobody_reads(db, read):
    db.run("CREATE TABLE u ({BacklogAlertMs: 0})")
    db.advance(60 * MINUTE)
    db.push("t", {"n": 1}, {"n": 2})
    db.advance(5 * MINUTE - 1)
    assert alerts(db) == []
    db.advance(1)
    db.run("PEEK t", "SELECT * FROM t WHERE n = 3")
    assert only(db)["Detail"] == "2 rows ready, and none taken for 5 min"
    db.run(read)
    assert alerts(db) == []
    db.advance(5 * MINUTE)
    assert alerts(db) == [("backlog_unread", "t")]
    db.start("SELECT * FROM t WHERE n = 3 WAIT 1000")
    assert alerts(db) == []


def test_a_lease_shows_that_there_is_a_consumer_but_a_pending_entry_does_not(db):
    db.run("CREATE TABLE s ({Stream: true})", "CREATE TABLE `s/g` ({GroupOf: 's'})")
    for table in ("t", "`s/g`"):
        db.run(f"INSERT INTO {table} (n) VALUES (1), (2)")
        db.run(f"SELECT * FROM {table} LIMIT 1 LEASE 999999")
    db.advance(5 * MINUTE)
    assert alerts(db) == [("backlog_unread", "s/g")]


def test_only_what_is_offline_for_everyone_is_an_alert(db):
    case = "SELECT * FROM $record WHERE n = 1"
    db.run(f"CREATE PROC WRITE_OFFLINE some ({{Src: 't', CaseQuery: '{case}'}})")
    db.run("CREATE PROC READ_OFFLINE nights ({Src: 't', StartTime: '23:00', EndTime: '23:30'})")
    assert alerts(db) == []
    db.advance(60 * MINUTE)
    assert only(db)["Detail"] == "offline for reads (proc nights)"
    db.run("DROP PROC nights", "CREATE PROC PING_OFFLINE drain")
    assert alerts(db) == [("offline", "")]


def test_a_full_disk_is_an_alert_until_there_is_room_without_any_push(tmp_path):
    db = open_db(tmp_path)
    db.run("CREATE TABLE t ({Size: 9999})")
    with patch.object(os, "posix_fallocate", side_effect=FULL):
        with pytest.raises(UniformError, match="Disk full"):
            db.push("t", {"s": "x" * 4_000_000})
        db.database.log.writer.reserve(100_000)
        assert (only(db)["Alert"], only(db)["Detail"][:9]) == ("journal_refusing", "Disk full")
    assert alerts(db) == []


@pytest.mark.parametrize(("free", "expected"), [(200, [("journal_low", "")]), (300, [])])
def test_a_disk_that_is_nearly_full(tmp_path, free, expected):
    db = open_db(tmp_path)
    disk = SimpleNamespace(f_frsize=1 << 20, f_bavail=free, f_blocks=100_000)
    with patch.object(os, "fstatvfs", return_value=disk):
        assert alerts(db) == expected


def test_a_commit_that_does_not_finish(tmp_path):
    db = open_db(tmp_path)
    db.run("CREATE TABLE s ({Stream: true})", "CREATE TABLE `s/g` ({GroupOf: 's'})")
    db.advance(MINUTE)
    log, held = db.database.log, []
    with patch.object(log, "append", held.append):
        push = db.start("INSERT INTO `s/g` (n) VALUES (1)")
        db.advance(4999)
        assert alerts(db) == []
        db.advance(1)
        assert (push.done, alerts(db)) == (False, [("journal_stalled", "")])
        # As the dashboard asks, which must be able to show this alert.
        groups = Job(session := db.new_session(), records(session, Show("GROUPS")))
        db.advance()
        assert groups.done
    log.append(*held)
    db.advance()
    assert (push.done, alerts(db)) == (True, [])


def test_cron_shows_its_next_runs(db):
    db.start_worker("CRON", Cron="30 2 * * *", TimeZone="Europe/Paris")
    assert db.worker()["NextRuns"] == [f"2023-11-{day}T01:30:00.000Z" for day in (15, 16, 17)]
