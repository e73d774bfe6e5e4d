"""A journal whose disk fails it, on a fake clock."""

import errno
import os
import shutil
from unittest.mock import patch

import pytest

from tests.journal.test_folder import compact, open_db
from tests.support.local import Job
from uniform.actors.journal.folder import Folder
from uniform.actors.journal.frames import OPENING
from uniform.actors.session.transactions import run_together
from uniform.grammar.errors import UniformError

FULL = OSError(errno.ENOSPC, "No space left on device")
BROKEN = OSError(errno.EIO, "Input/output error")


def wait_for(db, check):
    while not check():
        db.hear_from_a_thread()


def numbered(folder):
    return sorted(path.name[7:] for path in folder.glob("0*"))


@pytest.fixture
def backlog(tmp_path):
    db = open_db(tmp_path / "data")
    db.run("CREATE TABLE t ({Size: 9999})", "CREATE TABLE u", "RPUSH u 'a'")
    db.push("t", *({"n": n, "s": "x" * 20_000} for n in range(100)))
    return db


def test_a_reserve_has_room_to_drain_every_row(tmp_path):
    db = open_db(tmp_path)
    db.run("CREATE TABLE t ({Size: 99999})")
    for _ in range(30):
        db.push("t", *[{}] * 1000)
    writer = db.database.log.writer
    reserved, size = writer.reserved, writer.size
    [row] = db.run("SELECT * FROM t LIMIT 1 LEASE 9999")
    db.run(f"ACK t '{row['u_receipt']}'")
    assert 30_000 * (writer.size - size) < reserved


@pytest.mark.parametrize("statement", ["DELETE FROM t", "TRUNCATE t", "DROP TABLE t"])
def test_a_snapshot_stands_for_a_change_that_cannot_be_written(backlog, tmp_path, statement):
    with patch.object(os, "pwrite", side_effect=FULL):
        job = backlog.start(statement)
        backlog.advance(1000)
        assert not job.done
        wait_for(backlog, lambda: job.done)
    assert numbered(tmp_path / "data") == ["2.journal", "2.snapshot"]
    copy = open_db(shutil.copytree(tmp_path / "data", tmp_path / "copy"))
    assert sum(table["Ready"] for table in copy.run("SHOW TABLES")) == 1
    assert backlog.run("RPUSH u 'b'", "LLEN u") == 2


def test_a_change_after_the_snapshot_began_is_still_written(backlog, tmp_path):
    with patch.object(os, "pwrite", side_effect=FULL):
        backlog.start("DELETE FROM t")
        backlog.advance(1000)
    later = backlog.start("TRUNCATE u")
    assert not later.done
    wait_for(backlog, lambda: later.done)
    assert [table["Ready"] for table in open_db(tmp_path / "data").run("SHOW TABLES")] == [0, 0]


@pytest.mark.parametrize("statement", ["TRUNCATE t", "DROP TABLE t"])
def test_what_makes_room_is_allowed_when_the_reserve_is_gone(backlog, statement):
    backlog.database.log.writer.reserve(0)
    with patch.object(os, "posix_fallocate", side_effect=FULL):
        backlog.advance(1000)
        with pytest.raises(UniformError, match="Disk full"):
            backlog.run("RPOP t")
        backlog.run(statement)


def test_a_snapshot_that_keeps_failing_leaves_no_trail_of_files(backlog, tmp_path):
    def failures():
        return sum("cannot be compacted" in note.text for note in backlog.notes)

    backlog.run("DELETE FROM t")
    with patch.object(os, "fsync", side_effect=FULL), patch.object(Folder, "adopt_snapshot"):
        backlog.database.compactor.wake()
        for count in range(1, 4):
            backlog.advance(5000 * (count > 1))
            wait_for(backlog, lambda count=count: failures() == count)
    assert numbered(tmp_path / "data") == ["1.journal", "2.journal"]


def test_a_failed_sync_does_not_strand_a_waiter(tmp_path):
    db = open_db(tmp_path, syncs_always=True)
    db.run("CREATE TABLE t")
    db.push("t", {"n": 1, "u_delay_ms": 500})
    waiter = db.blocking_pop("SELECT n FROM t")
    with patch.object(os, "fdatasync", side_effect=[BROKEN, *[None] * 9]):
        db.advance(2000)
        wait_for(db, lambda: waiter.done)
    assert (waiter.value, db.run("RPUSH t 'a'")) == (("t", [{"n": 1}]), 1)


def test_a_line_for_the_log_does_not_let_an_answer_out_early(tmp_path):
    db = open_db(tmp_path)
    db.run("CREATE TABLE t ({Size: 1})")
    push = db.context.plans.parse("RPUSH t 'a'")
    with patch.object(os, "pwrite", side_effect=FULL):
        job = Job(db.session, run_together(db.session, [push, push]))
        db.advance()
        assert not job.done


def test_many_empty_tables_are_not_taken_for_dead_bytes(tmp_path):
    db = open_db(tmp_path)
    db.run(*(f"CREATE TABLE t{n}" for n in range(300)))
    with patch("uniform.actors.background.compactor._SLACK_BYTES", 1024):
        compact(db)
        assert not db.database.compactor._is_due()


@pytest.mark.parametrize("content", [b"", OPENING[:5], OPENING, b"\0" * 99], ids=len)
@pytest.mark.parametrize("cut", [0, 3])
def test_journals_that_were_only_begun_are_ignored(tmp_path, content, cut):
    open_db(tmp_path).run("CREATE TABLE t", "RPUSH t 'a'", "RPUSH t 'b'")
    os.truncate(first := tmp_path / "00000001.journal", first.stat().st_size - cut)
    for number in (2, 3):
        (tmp_path / f"0000000{number}.journal").write_bytes(content)
    db = open_db(tmp_path)
    assert bool(db.database.log.folder.torn) == bool(cut)
    assert db.run("RPUSH t 'c'", "LLEN t") == open_db(tmp_path).run("LLEN t") == 3 - bool(cut)


def test_an_empty_journal_after_a_snapshot_is_not_reported(backlog, tmp_path):
    compact(backlog)
    assert open_db(tmp_path / "data").database.log.folder.torn == ""
