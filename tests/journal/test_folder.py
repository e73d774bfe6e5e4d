"""Data folders that are cut, damaged or old, and what each change leaves in one."""

import os
import random
import shutil
import subprocess
from contextlib import suppress
from pathlib import Path
from unittest.mock import patch

import pytest

from tests.support.local import Local
from tests.support.process import UNIFORM
from uniform.actors.background import compactor
from uniform.actors.journal.folder import Folder, FolderError
from uniform.actors.journal.folder_log import Storage
from uniform.grammar.errors import UniformError

FIFO_IDS = "MessageGroupId, MessageDeduplicationId"
FORMATS = Path(__file__).with_name("formats")


def open_db(path, ms=0, syncs_always=False):
    path.mkdir(exist_ok=True)
    db = Local(Storage.open(Folder(path), syncs_always), ms)
    db.advance()
    return db


def compact(db):
    count = db.database.log.compactions
    with patch.object(compactor.Compactor, "_is_due", return_value=True):
        db.database.compactor.wake()
        db.advance()
    while db.database.log.compactions == count:
        db.hear_from_a_thread()


def contents(path):
    return {file.name: file.read_bytes() for file in path.iterdir()}


@pytest.fixture
def journal(tmp_path):
    """A journal with rows 0 to 2, and where each of its records ends."""
    db, ends = open_db(tmp_path / "data"), []
    for statement in ("CREATE TABLE t", *(f"INSERT INTO t (n) VALUES ({n})" for n in range(3))):
        db.run(statement)
        ends.append(db.database.log.writer.size)
    return tmp_path / "data/00000001.journal", ends


@pytest.mark.parametrize("filling", [b"", b"\0"])
def test_a_journal_cut_at_any_byte_opens_with_its_whole_records(journal, filling):
    file, ends = journal
    whole = file.read_bytes()
    for size in range(len(whole)):
        file.write_bytes(whole[:size] + filling * (len(whole) - size))
        images = Folder(file.parent).load().tables
        kept = [end for end in ends if whole[:end] == file.read_bytes()[:end]]
        assert len(kept) >= sum(end <= size for end in ends)
        assert [image.lanes.held for image in images.values()] == [len(kept) - 1][: len(kept)]


def test_what_is_written_after_a_cut_is_read_too(journal):
    file, ends = journal
    os.truncate(file, ends[-1] - 1)
    open_db(file.parent).push("t", {"n": 9})
    assert open_db(file.parent).column("SELECT * FROM t") == [0, 1, 9]


def test_a_changed_byte_before_the_last_record_stops_the_start_and_changes_nothing(journal):
    file, ends = journal
    whole, starts = file.read_bytes(), [0, len(b"Uniform journal 1\n"), *ends]
    for at in range(ends[-2]):
        file.write_bytes(whole[:at] + bytes([whole[at] ^ 0x40]) + whole[at + 1 :])
        before = contents(file.parent)
        with pytest.raises(FolderError) as caught:
            Folder(file.parent).load()
        offset = max(start for start in starts if start <= at)
        assert str(caught.value).startswith(f"{file}: at offset {offset}, ")
        assert contents(file.parent) == before


def test_after_a_clean_stop_damage_to_the_last_change_is_not_taken_for_a_cut(journal):
    file, ends = journal
    open_db(file.parent).database.close()
    data = bytearray(file.read_bytes())
    data[ends[-1] - 5] ^= 1
    file.write_bytes(data)
    with pytest.raises(FolderError, match="checksum"):
        Folder(file.parent).load()


def test_a_newer_format_is_refused(journal):
    file, _ = journal
    file.write_bytes(file.read_bytes().replace(b"journal 2", b"journal 3", 1))
    with pytest.raises(FolderError, match="its format is 3, and this Uniform reads 2"):
        Folder(file.parent).load()


@pytest.mark.parametrize("harm", ["no journal", "no snapshot", "short snapshot"])
def test_a_file_that_is_missing_or_short_stops_the_start(journal, harm):
    compact(open_db(folder := journal[0].parent))
    if harm == "short snapshot":
        os.truncate(snapshot := folder / "00000002.snapshot", snapshot.stat().st_size - 17)
    else:
        (folder / f"00000002.{harm[3:]}").unlink()
    with pytest.raises(FolderError, match=r"missing|ends too soon"):
        Folder(folder).load()


@pytest.mark.parametrize(
    ("record", "table", "rows"), [(2, "t", [0, 2]), (0, "salvaged_1", [0, 1, 2])]
)
def test_repair_salvages_the_rest_into_a_new_folder(journal, tmp_path, record, table, rows):
    file, ends = journal
    data = bytearray(file.read_bytes())
    data[ends[record] - 5] ^= 1
    file.write_bytes(data)
    start = subprocess.run([UNIFORM, "--data-dir", file.parent], text=True, capture_output=True)
    assert (start.returncode, "uniform repair" in start.stderr) == (1, True)
    before, command = contents(file.parent), [UNIFORM, "repair", file.parent, tmp_path / "new"]
    said = subprocess.check_output(command, text=True)
    assert f"to {ends[record]} are lost" in said
    assert f"table {table}: {len(rows)} rows" in said
    assert contents(file.parent) == before
    assert open_db(tmp_path / "new").column(f"SELECT * FROM {table}") == rows
    assert "not empty" in subprocess.run(command, text=True, capture_output=True).stderr


@pytest.mark.parametrize("name", sorted(path.name for path in FORMATS.iterdir() if path.is_dir()))
def test_a_folder_of_each_format_opens_whole(tmp_path, name):
    """These folders were written once, and are never to be made afresh."""
    db = open_db(shutil.copytree(FORMATS / name, tmp_path / name), ms=5000)
    shown = {
        t["Name"]: [t[k] for k in ("Ready", "Leased", "Delayed", "Buffered")]
        for t in db.run("SHOW TABLES")
    }
    assert shown == {"dead": [1, 0, 0, 0], "jobs": [3, 1, 1, 1], "orders.fifo": [1, 0, 0, 0]}
    assert [db.status("jobs")[name] for name in ("Size", "MaxAttempts", "Tags")] == [
        50,
        2,
        {"a": "é"},
    ]
    leased = db.run("SELECT n, u_body FROM jobs LEASE 1")
    assert [(row["n"], row["u_body"], row["u_attempt"]) for row in leased] == [
        (5, None, 1),
        (3, None, 2),
        (None, "/w==", 1),
    ]
    with pytest.raises(UniformError, match="Duplicate key"):
        db.push("jobs", {"n": 7})
    db.push("orders.fifo", {"Body": "a", "MessageGroupId": "g"})
    assert db.column("SELECT * FROM orders.fifo", "Body") == ["b"]


def test_with_fsync_always_an_answer_waits_for_the_disk(tmp_path):
    db = open_db(tmp_path, syncs_always=True)
    db.run("CREATE TABLE t")
    db.database.log.may_block = False
    with patch.object(os, "fdatasync", wraps=os.fdatasync) as sync:
        push = db.start("RPUSH t 'a'")
        assert not push.done
        db.hear_from_a_thread()
    assert (push.value, sync.call_count) == (1, 1)


def test_otherwise_the_disk_is_synced_within_a_second_and_one_round_is_one_write(tmp_path):
    db = open_db(tmp_path)
    db.run("CREATE TABLE t", "CREATE TABLE u")
    db.advance(5000)
    with (
        patch.object(os, "fdatasync") as sync,
        patch.object(os, "pwrite", wraps=os.pwrite) as write,
    ):
        pushes = [db.begin(f"RPUSH {table} 'a'", db.new_session()) for table in "tutu"]
        db.advance(999)
        assert (all(push.done for push in pushes), write.call_count, sync.call_count) == (
            True,
            1,
            0,
        )
        db.advance(1)
    assert sync.call_count == 1


def test_a_write_that_fails_is_not_acknowledged_until_it_succeeds(tmp_path):
    db = open_db(tmp_path)
    db.run("CREATE TABLE t", "INSERT INTO t (n) VALUES (1)")
    with patch.object(os, "pwrite", side_effect=OSError(28, "No space left on device")):
        pop = db.start("RPOP t")
        db.advance(3000)
        assert not pop.done
        for statement in ("RPUSH t 'a'", "RPOP t", "CREATE TABLE u"):
            with pytest.raises(UniformError, match="No space left"):
                db.run(statement)
        length = db.start("LLEN t")
        assert not length.done
    db.advance(1000)
    assert length.value == 0
    assert (pop.value[0]["n"], db.run("RPUSH t 'a'"), open_db(tmp_path).run("LLEN t")) == (1, 1, 1)


def test_after_a_failed_sync_nothing_is_trusted_until_it_is_written_anew(tmp_path):
    db = open_db(tmp_path)
    db.run("CREATE TABLE t", "RPUSH t 'a'")
    with patch.object(
        os, "fdatasync", side_effect=[OSError(5, "Input/output error"), None, None, None]
    ):
        db.advance(1000)
        with pytest.raises(UniformError, match="cannot be synced"):
            db.run("RPUSH t 'b'")
        while not db.database.log.compactions:
            db.hear_from_a_thread()
    assert (db.run("RPUSH t 'b'"), open_db(tmp_path).run("LLEN t")) == (1, 2)


def future_of(db):
    """Everything that the tables will ever give, and when."""
    seen = [
        [
            (t["Name"], t["Ready"], t["Leased"], t["Delayed"], t["Buffered"])
            for t in db.run("SHOW TABLES")
        ]
    ]
    for _ in range(4):
        for table in ("t", "@t", "f.fifo", "dead"):
            rows = db.run(f"SELECT * FROM {table} LEASE 9999999 WAIT 0")
            seen.append(
                sorted((r["n"], r["u_attempt"]) for r in rows)
                if table != "t"
                else [(r["n"], r["u_attempt"]) for r in rows]
            )
        db.advance(1500)
    return seen


@pytest.mark.parametrize("seed", range(30))
def test_whatever_was_done_a_restart_has_the_same_future(tmp_path, seed):
    dice, db, receipts = random.Random(seed), open_db(tmp_path / "a"), []
    db.run("CREATE TABLE dead ({Size: 9999})", "CREATE TABLE f.fifo")
    db.run("CREATE TABLE t ({BufferSize: 9, MaxAttempts: 3, DeadLetterTable: 'dead'})")
    db.run("CREATE PROC BUFFER_CATCH c ({Src: 't', CaseQuery: 'b = 1'})")
    for n in range(150):
        table, ms = dice.choice(["t", "t", "f.fifo", "@t"]), dice.randrange(1, 4000)
        where, receipt = dice.choice(receipts[-5:] or [("t", f"r-{'0' * 36}")])
        statement = dice.choice(
            [
                *[f"INSERT INTO t (n, b, u_priority) VALUES ({n}, {ms % 4}, {1 + ms % 3})"] * 4,
                *[f"INSERT INTO f.fifo (n, {FIFO_IDS}) VALUES ({n}, {n % 3}, {ms % 30})"] * 2,
                f"INSERT INTO t (n, u_delay_ms) VALUES ({n}, {ms})",
                *[f"SELECT * FROM {table} WHERE n > {ms % 50} LIMIT 2 LEASE {ms} WAIT 0"] * 4,
                f"SELECT * FROM {table} LIMIT 1 WAIT 0",
                f"ACK {where} '{receipt}'",
                f"NACK {where} '{receipt}' {dice.choice(['', 'UNTRIED', f'DELAY {ms}'])}",
                f"EXTEND {where} '{receipt}' {ms}",
                f"ALTER TABLE f.fifo ({{Attributes: {{DelaySeconds: {ms % 3}}}}})",
                f"TRUNCATE {table}" if n % 20 == 0 else "REDRIVE dead LIMIT 1",
            ]
        )
        with suppress(UniformError):
            rows = db.run(statement)
            receipts += [(table, row["u_receipt"]) for row in rows] if "LEASE" in statement else []
        db.advance(dice.choice([0, 0, 50, 300]))
        if n == seed * 7:
            compact(db)
    restarted = open_db(shutil.copytree(tmp_path / "a", tmp_path / "b"), db.ms)
    restarted.audit()
    assert future_of(restarted) == future_of(db)
