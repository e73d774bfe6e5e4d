"""Power cuts, folders that vanish or belong to others, and migrations that are cut short."""

import errno
import os
import shutil
import stat
from pathlib import Path
from unittest.mock import patch

import pytest
import redis

from tests.journal.test_folder import FORMATS, compact, contents, open_db
from tests.support.process import eventually
from tests.support.wire import expect, resp
from uniform.actors.journal.folder import Folder, FolderError
from uniform.grammar.errors import UniformError

PAGE = 4096


def zero_a_page(path, after):
    with path.open("r+b") as file:
        file.seek(after)
        file.write(bytes(PAGE - after % PAGE))


@pytest.fixture
def unsynced(tmp_path):
    """Row 0 is synced, and rows 1 to 5 are not. Also where the synced part ends."""
    db = open_db(tmp_path)
    db.run("CREATE TABLE t")
    db.push("t", {"n": 0, "s": "x" * 3 * PAGE})
    db.advance(1000)
    synced = db.database.log.writer.size
    for n in range(1, 6):
        db.push("t", {"n": n, "s": "x" * PAGE})
    return db, tmp_path / "00000001.journal", synced


@pytest.mark.parametrize(("pages_on", "kept"), [(0, [0]), (3, [0, 1, 2])])
def test_a_page_that_was_never_written_ends_the_journal(unsynced, pages_on, kept):
    _, file, synced = unsynced
    zero_a_page(file, (synced // PAGE + pages_on) * PAGE if pages_on else synced)
    db = open_db(file.parent)
    assert "not yet synced" in db.database.log.folder.torn
    db.push("t", {"n": 9})
    assert open_db(file.parent).column("SELECT * FROM t") == [*kept, 9]


@pytest.mark.parametrize("proof", ["a later record", "a clean stop"])
def test_zeros_in_what_had_been_synced_stop_the_start(unsynced, proof):
    db, file, synced = unsynced
    if proof == "a clean stop":
        db.database.close()
    else:
        db.advance(1000)
        db.push("t", {"n": 6})
    zero_a_page(file, synced)
    before = contents(file.parent)
    with pytest.raises(FolderError, match=f"at offset {synced}"):
        Folder(file.parent).load()
    assert contents(file.parent) == before


@pytest.mark.parametrize("harm", [shutil.rmtree, lambda path: path.rename(f"{path}.old")])
def test_nothing_is_acknowledged_while_the_folder_is_gone(launch, tmp_path, harm):
    # Or a sync that is still to come could find the folder gone before the push does.
    server = launch("CREATE TABLE t;", "--fsync=always", "--data-dir", folder := tmp_path / "data")
    server.push("t", {"n": 1})
    harm(folder)
    (client := server.socket()).sendall(resp("RPUSH", "t", '{"n":2}'))
    eventually(lambda: "deleted or moved" in server.stderr)
    with pytest.raises(redis.ResponseError, match="deleted or moved"):
        server.push("t", {"n": 3})
    client.setblocking(False)
    with pytest.raises(BlockingIOError):
        client.recv(1)
    folder.mkdir()
    client.settimeout(20)
    expect(client, b":2\r\n")
    server.crash_and_restart()
    assert server.run("SELECT n FROM t") == [{"n": 1}, {"n": 2}]


@pytest.mark.parametrize("kind", ["snapshot", "journal"])
def test_an_earlier_file_that_is_deleted_is_replaced_by_a_snapshot(tmp_path, kind):
    (db := open_db(tmp_path)).run("CREATE TABLE t", "INSERT INTO t (n) VALUES (1)")
    log = db.database.log
    if kind == "snapshot":
        compact(db)
    else:
        log.begin_snapshot()
        log.end_snapshot(False)
    before = log.compactions
    min(tmp_path.glob(f"*.{kind}")).unlink()
    db.push("t", {"n": 2})
    db.advance(2000)
    with pytest.raises(UniformError, match=f"{kind} is missing"):
        db.push("t", {"n": 3})
    while log.compactions == before:
        db.hear_from_a_thread()
    db.push("t", {"n": 4})
    assert open_db(tmp_path).column("SELECT * FROM t") == [1, 2, 4]


def test_a_shutdown_saves_the_rows_of_a_deleted_snapshot(launch, tmp_path):
    (db := open_db(folder := tmp_path / "data")).run("CREATE TABLE t", "RPUSH t 'a' 'b'")
    compact(db)
    server = launch("CREATE TABLE t;", "--data-dir", shutil.copytree(folder, tmp_path / "copy"))
    next((tmp_path / "copy").glob("*.snapshot")).unlink()
    assert server.stop() == 0
    server.start()
    assert server.run_words("LLEN", "t") == 2


def test_another_uniforms_folder_in_its_place_is_left_alone(tmp_path):
    (folder := Folder(path := tmp_path / "data")).lock()
    shutil.rmtree(path)
    open_db(path).run("CREATE TABLE theirs")
    with pytest.raises(OSError, match="deleted or moved"):
        folder.regain(has_our_journal=False)


def test_a_folder_of_another_owner_can_be_used(tmp_path):
    with patch.object(Path, "chmod", side_effect=PermissionError(errno.EPERM, "not permitted")):
        Folder(tmp_path).lock()
    open_db(tmp_path).run("CREATE TABLE t")
    assert {stat.S_IMODE(path.stat().st_mode) for path in tmp_path.iterdir()} == {0o600}


def test_a_file_system_that_cannot_sync_a_folder_can_be_used(tmp_path):
    def fsync(descriptor):
        if stat.S_ISDIR(os.fstat(descriptor).st_mode):
            raise OSError(errno.EINVAL, "Invalid argument")

    with patch.object(os, "fsync", fsync):
        db = open_db(tmp_path, syncs_always=True)
        db.run("CREATE TABLE t", "RPUSH t 'a'")
        compact(db)
        assert db.run("RPUSH t 'b'") == 1


def test_a_waiting_lease_is_refused_when_the_disk_is_full(tmp_path):
    db = open_db(tmp_path)
    db.run("CREATE TABLE t", "RPUSH t 'a'")
    db.database.log.writer.reserve(0)
    with patch.object(os, "posix_fallocate", side_effect=OSError(errno.ENOSPC, "No space")):
        db.advance(1000)
        for statement in ("SELECT * FROM t LEASE 99", "SELECT * FROM t LEASE 99 WAIT 9999"):
            with pytest.raises(UniformError, match="Disk full"):
                db.run(statement)


def test_a_crash_at_any_step_of_a_migration_spoils_nothing(tmp_path):
    def rows_in(folder):
        db = open_db(shutil.copytree(folder, tmp_path / f"opened-{folder.name}"), ms=5000)
        return [(db.status(t)["Leased"], db.run(f"PEEK * FROM {t}")) for t in ("jobs", "dead")]

    def noting(change):
        def noted(*arguments, **named):
            crashes.append(shutil.copytree(folder, tmp_path / f"crash-{len(crashes)}"))
            return change(*arguments, **named)

        return noted

    folder, crashes = shutil.copytree(FORMATS / "1", tmp_path / "data"), []
    with (
        patch.object(Path, "rename", noting(Path.rename)),
        patch.object(Path, "unlink", noting(Path.unlink)),
        patch.object(os, "fsync", noting(os.fsync)),
        patch.object(os, "pwrite", noting(os.pwrite)),
    ):
        db = open_db(folder, ms=5000)
        db.advance(1000)
        while not db.database.log.compactions:
            db.hear_from_a_thread()
    assert len(crashes) > 3
    assert b"journal 1" not in b"".join(contents(folder).values())
    wanted = rows_in(FORMATS / "1")
    for each in [*crashes, folder]:
        assert rows_in(each) == wanted


def test_a_sync_that_fails_as_the_folder_is_gone_says_so(tmp_path):
    (db := open_db(tmp_path / "data")).run("CREATE TABLE t")
    shutil.rmtree(tmp_path / "data")
    db.advance(1000)
    with pytest.raises(UniformError, match="deleted or moved"):
        db.push("t", {})
