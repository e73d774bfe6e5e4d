"""A playbook that starts on what the journal has."""

import os
import subprocess
import tempfile
from pathlib import Path
from unittest.mock import patch

import pytest
import redis

from tests.journal.test_folder import open_db
from tests.journal.test_restarts import run_once
from tests.sqs.sdk import client_for
from tests.support.local import Job
from tests.support.process import SERVERS, TWISTD, eventually
from uniform.actors.journal.folder import Folder
from uniform.actors.session.execute import execute
from uniform.grammar import statements as st
from uniform.grammar.errors import UniformError

DEAD = "CREATE TABLE d; CREATE TABLE t ({MaxAttempts: %d, DeadLetterTable: 'd'});"
LEASE = ("RPUSH t 'a'", "SELECT * FROM t LEASE 1000")


def long_ago(folder, playbook, *statements):
    """The fake clock is years behind the real one, so whatever this begins has fallen due."""
    open_db(folder / "data").run(*filter(None, playbook.split(";")), *statements)


def lengths(folder, playbook, tables="t", by_stdin=False):
    text = playbook + "SLEEP 20;" + "".join(f"LLEN {table};" for table in tables)
    (folder / "p.uniform").write_text(text)
    flags = [] if by_stdin else ["-c", "p.uniform"]
    done = run_once(folder, "--data-dir", "data", *flags, script=text)
    assert done.returncode == 0, done.stderr
    return [int(line[10:-1]) for line in done.stdout.splitlines() if "length" in line]


@pytest.mark.parametrize(
    ("playbook", "left"),
    [
        ("CREATE TABLE u; SLEEP 20; CREATE TABLE t ({RetentionMs: 0});", 1),
        ("CREATE TABLE t ({RetentionMs: 3000}); ALTER TABLE t ({RetentionMs: 0});", 1),
        ("CREATE TABLE t ({RetentionMs: 3000}); SLEEP 1; ALTER TABLE t ({RetentionMs: 0});", 1),
        ("CREATE TABLE t ({RetentionMs: 3000});", 0),
    ],
)
def test_restored_rows_expire_by_the_edited_options(tmp_path, playbook, left):
    long_ago(tmp_path, "CREATE TABLE t ({RetentionMs: 3000})", "RPUSH t 'a'")
    assert lengths(tmp_path, playbook) == [left]


@pytest.mark.parametrize("by_stdin", [False, True])
@pytest.mark.parametrize(("attempts", "left"), [(5, [1, 0]), (1, [0, 1])])
def test_a_lapsed_lease_is_judged_by_the_edited_options(tmp_path, attempts, left, by_stdin):
    long_ago(tmp_path, DEAD % 1, *LEASE)
    assert lengths(tmp_path, DEAD % attempts, "td", by_stdin) == left


def test_a_table_that_the_script_leaves_out_goes_by_its_own_options(tmp_path):
    long_ago(tmp_path, DEAD % 1, *LEASE)
    assert lengths(tmp_path, "", "td", by_stdin=True) == [0, 1]


def test_a_playbook_may_drop_a_dead_letter_table_at_every_start(tmp_path):
    long_ago(tmp_path, DEAD % 1, *LEASE, "RPUSH d 'old' 'old'")
    assert lengths(tmp_path, "DROP TABLE IF EXISTS d;" + DEAD % 1, "td") == [0, 1]


@pytest.mark.parametrize("emptying", ["TRUNCATE t", "DELETE FROM t"])
def test_a_table_that_the_playbook_empties_is_seeded_again(tmp_path, emptying):
    long_ago(tmp_path, "CREATE TABLE t", "RPUSH t 'a' 'b'")
    assert lengths(tmp_path, f"CREATE TABLE t; {emptying}; RPUSH t 'a';") == [1]


@pytest.mark.parametrize(
    ("rest", "cause"),
    [
        ("CREATE INDEX i ({Table: 't', Key: 'n', Unique: true})", "Duplicate key"),
        ("CREATE TABLE u ({Size: 1}); REDRIVE t TO u; RPUSH u 'a'", "Table full"),
    ],
)
def test_a_daemon_reports_what_fails_only_on_restored_rows(tmp_path, rest, cause):
    index = "CREATE INDEX i ({Table: 't', Key: 'n'})"
    long_ago(tmp_path, "CREATE TABLE t", index, "INSERT INTO t (n) VALUES (1), (1)")
    (tmp_path / "p.uniform").write_text(f"CREATE TABLE t; {rest}")
    before = (journal := tmp_path / "data/00000001.journal").read_bytes()
    command = [TWISTD, "uniform", "-c", "p.uniform", "--data-dir", "data"]
    done = subprocess.run(command, cwd=tmp_path, text=True, capture_output=True)
    [line] = done.stderr.splitlines()
    assert (done.returncode, line[:12], cause in line) == (1, "p.uniform:1:", True)
    assert journal.read_bytes() == before


def test_an_index_is_replaced_only_by_one_that_could_be_built(tmp_path):
    def adopt(table, key):
        db = open_db(tmp_path)
        text = f"CREATE INDEX i ({{Table: '{table}', Key: '{key}', Unique: true}})"
        job = Job(db.session, execute(db.session, st.Adopt(db.context.plans.parse(text))))
        db.advance()
        return job.value or db

    def indexes():
        return [(index["Table"], index["Key"]) for index in open_db(tmp_path).run("SHOW INDEXES")]

    db = open_db(tmp_path)
    db.run(
        "CREATE TABLE t", "CREATE TABLE u", "INSERT INTO t (a, b, n) VALUES (1, 1, 1), (2, 2, 1)"
    )
    adopt("t", "a")
    with pytest.raises(UniformError, match="Duplicate key"):
        adopt("t", "n")
    assert indexes() == [("t", "a")]
    adopt("t", "b").push("t", {"a": 1, "b": 3})
    adopt("u", "b").push("t", {"b": 3})
    assert indexes() == [("u", "b")]


def test_a_queue_that_a_playbook_declares_is_no_longer_for_sqs_to_manage(launch, tmp_path):
    client_for((server := launch()).port_of("SQS")).create_queue(QueueName="audit")
    server.crash_and_restart(f"{SERVERS} CREATE TABLE audit")
    # The servers listen a moment before the playbook's record is written.
    folder = Folder(tmp_path / "uniform-data/test")
    eventually(lambda: [each.is_made_by_sqs for each in folder.load().definitions()] == [False])


def test_a_playbook_gets_through_with_a_backlog_above_the_memory_limit(launch, tmp_path):
    db = open_db(tmp_path / "data")
    db.run("CREATE TABLE t")
    db.push("t", *[{"s": "x" * 10_000}] * 30)
    playbook = "CREATE TABLE t; CREATE TABLE u; RPUSH u 'a'; SLEEP 1; CREATE TABLE v;"
    server = launch(playbook, "--data-dir", "data", "--max-memory", "1M")
    eventually(lambda: len(server.run("SHOW TABLES")) == 3)
    with pytest.raises(redis.ResponseError, match="Out of memory"):
        server.push("u", {})


def test_twistd_may_shed_its_privileges():
    def start(data, mode="-n"):
        command = [TWISTD, mode, "--pidfile=", "--uid", "65534", "--gid", "65534", "uniform"]
        command += ["-c", "p.uniform", "--data-dir", data]
        return subprocess.run(command, cwd=folder, text=True, capture_output=True)

    if os.geteuid():
        pytest.skip("only root can become another user")
    with tempfile.TemporaryDirectory() as name:
        (folder := Path(name)).chmod(0o755)
        (folder / "p.uniform").write_text("CREATE TABLE t; RPUSH t 'a'; LLEN t")
        assert [start("new/data").stdout for _ in range(2)] == ['{"length":1}\n'] * 2
        assert {path.stat().st_uid for path in (folder / "new").rglob("*")} == {65534}
        (folder / "roots").mkdir(0o700)
        refused = start("roots")
        assert (refused.returncode, refused.stderr) == (1, f"{folder}/roots: Permission denied\n")
        (folder / "key").write_text("sesame")
        (folder / "key").chmod(0o600)
        (folder / "p.uniform").write_text(
            "PING; CREATE USER a ({Password: {File: 'key'}, Role: 'admin'})"
        )
        refused = start("new/data", mode="--logfile=log")
        assert (refused.returncode, "p.uniform:1:" in refused.stderr) == (1, True)


def test_a_playbook_gets_through_on_a_full_disk(tmp_path):
    db = open_db(tmp_path)
    db.run("CREATE TABLE t")
    db.context.activity.is_starting = True
    db.context.journal.void_claims()
    db.database.log.writer.reserve(1 << 20)
    with patch.object(os, "posix_fallocate", side_effect=OSError(28, "No space left on device")):
        assert db.run("RPUSH t 'a'") == 1
