"""`uniform backup` against a real service."""

import json
import os
import pty
import resource
import signal
import subprocess
import sys
import threading
from itertools import count

import pytest

from tests.backup.conftest import documents_in, tool
from tests.support.process import UNIFORM, eventually
from uniform.tools import backup as tools_backup
from uniform.tools.backup import backup

JOBS = "CREATE TABLE jobs ({Size: 100000});"
IN_MEMORY = ("--memory", "--admin-socket", "admin.sock")


def test_a_backup_opens_with_its_tables_indexes_leases_and_delays(launch, tmp_path):
    server = launch(JOBS)
    server.run("CREATE TABLE live ({Size: 7})")
    server.run("CREATE INDEX by_n ({Table: 'live', Key: 'n', Unique: true})")
    server.push("live", {"n": 1})
    server.push("jobs", {"n": 1}, {"n": 2}, {"n": 3, "u_delay_ms": 600_000})
    [leased] = server.run("SELECT * FROM jobs LIMIT 1 LEASE 600000")
    status, said, errors = tool(tmp_path, "backup", "copies/monday")
    assert (status, errors) == (0, "")
    assert said.endswith(b"start Uniform with --data-dir copies/monday\n")
    copy = tmp_path / "copies/monday"
    modes = {path.name: path.stat().st_mode & 0o777 for path in (copy, *copy.iterdir())}
    assert modes.pop("monday") == 0o700
    assert {"00000001.journal", "00000001.snapshot"} <= modes.keys()
    assert set(modes.values()) == {0o600}
    server.run("TRUNCATE jobs")
    server.kill()

    restored = launch(JOBS, "--data-dir", copy)
    status = restored.status("jobs")
    assert (status["Ready"], status["Leased"], status["Delayed"]) == (1, 1, 1)
    assert restored.run_words("ACK", "jobs", leased["u_receipt"]) == 1
    assert restored.run("SHOW INDEXES FROM live")[0]["Entries"] == 1
    restored.push("jobs", {"n": 4})
    restored.crash_and_restart()
    assert [row["n"] for row in restored.run("SELECT * FROM jobs")] == [2, 4]


def test_a_backup_goes_on_numbering_after_the_rows_that_have_left(launch, tmp_path):
    server = launch("CREATE TABLE jobs (id INT AUTO_INCREMENT);")
    server.run("INSERT INTO jobs VALUES (NULL), (5000)")
    server.run("DELETE FROM jobs")
    assert tool(tmp_path, "backup", "copy")[0] == 0
    server.kill()
    restored = launch("CREATE TABLE jobs (id INT AUTO_INCREMENT);", "--data-dir", "copy")
    restored.run("INSERT INTO jobs VALUES ()")
    assert 5000 < restored.run("SELECT id FROM jobs")[0]["id"] <= 6001


class Load(threading.Thread):
    """Pushes numbered rows, pops some, and moves others about. Each list only grows."""

    def __init__(self, server):
        super().__init__()
        self.client, self.is_over = server.redis(), False
        self.acknowledged, self.taken, self.rounds = [], [], 0

    def run(self):
        numbers = count()
        while not self.is_over:
            new, pipeline = [next(numbers) for _ in range(20)], self.client.pipeline(False)
            pipeline.rpush("jobs", *(json.dumps({"n": n, "pad": "x" * 2000}) for n in new))
            # Out of attempts at once, so that they move by themselves.
            pipeline.execute_command("/**/", "SELECT n FROM jobs LIMIT 5 LEASE 1")
            pipeline.execute_command("/**/", "REDRIVE dead TO other LIMIT 5")
            pipeline.execute_command("/**/", "REDRIVE jobs TO other LIMIT 5")
            if len(self.acknowledged) - len(self.taken) > 300:
                pipeline.lpop("jobs", 12).lpop("other", 12)
            replies = pipeline.execute()
            self.taken += [json.loads(row)["n"] for rows in replies[4:] for row in rows or ()]
            self.acknowledged += new
            self.rounds += 1


@pytest.mark.parametrize("is_journalled", [True, False])
def test_fifty_backups_under_load(launch, attach, tmp_path, is_journalled):
    playbook = """
        CREATE TABLE jobs ({Size: 100000, MaxAttempts: 1, DeadLetterTable: 'dead'});
        CREATE TABLE dead ({Size: 100000});
        CREATE TABLE other ({Size: 100000});
    """
    server = launch(playbook, *(() if is_journalled else IN_MEMORY))
    client = attach(server) if is_journalled else attach(server, "admin.sock")
    (load := Load(server)).start()

    def go_on():
        rounds = load.rounds
        eventually(lambda: load.rounds > rounds + 1)

    try:
        for number in range(50):
            if is_journalled and number % 20 == 10:
                done = server.figure("Journal_compactions")
                eventually(lambda done=done: server.figure("Journal_compactions") > done)
            acknowledged, taken_before = set(load.acknowledged), set(load.taken)
            backup(client, folder := tmp_path / f"copy{number}")
            # Until the pops that were in flight during the backup are known.
            go_on()
            found = [row["n"] for rows in documents_in(folder).values() for row in rows]
            assert len(found) == len(set(found))
            assert acknowledged - set(load.taken) <= set(found)
            assert taken_before.isdisjoint(found)
    finally:
        load.is_over = True
        load.join()
    assert len(found) > 100


def test_a_folder_with_things_in_it_is_refused_and_an_empty_one_is_not(launch, tmp_path):
    launch(JOBS)
    (tmp_path / "full").mkdir()
    (tmp_path / "full/.keep").write_text("mine")
    assert tool(tmp_path, "backup", "full") == (1, b"", "full: this folder is not empty\n")
    assert tool(tmp_path, "backup", "full/.keep") == (1, b"", "full/.keep: Not a directory\n")
    (tmp_path / "full/.keep").unlink()
    assert tool(tmp_path, "backup", "full")[0] == 0


def test_only_an_admin_may_back_up_export_or_import_an_export(launch, tmp_path):
    users = """
        CREATE USER root ({Password: 'one', Role: 'admin'});
        CREATE USER app ({Password: 'two', Role: 'readwrite'});
    """
    server = launch(JOBS + users, login=("root", "one"))
    server.push("jobs", {"n": 1})
    root, app = (f"redis://{who}@127.0.0.1:{server.resp_port}" for who in ("root:one", "app:two"))
    status, export, _ = tool(tmp_path, "export", root)
    assert status == 0
    for words in (("backup", "copy"), ("export", "--plaintext"), ("import", "-", "--append")):
        status, said, errors = tool(tmp_path, *words, app, given=export)
        assert (status, said, "may not administer" in errors) == (1, b"", True), errors
    assert not (tmp_path / "copy").exists()
    pushed = tool(tmp_path, "import", "-", "--table", "jobs", app, given=b"{}")
    assert pushed == (0, b"1 row went in\n", "")


def fill(server):
    server.push("jobs", *({"n": n, "pad": "x" * 1000} for n in range(1000)))


def test_a_backup_that_fails_leaves_nothing(launch, attach, tmp_path, monkeypatch):
    fill(server := launch(JOBS))

    def limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000))

    status, _, errors = tool(tmp_path, "backup", "copy", preexec_fn=limit)
    assert (status, errors) == (1, "copy/00000001.snapshot: File too large\n")
    assert not (tmp_path / "copy").exists()

    monkeypatch.setattr(tools_backup, "write_all", lambda *_: server.kill())
    with pytest.raises(OSError, match=r"closed|pipe|reset"):
        backup(attach(server), tmp_path / "copy")
    assert not (tmp_path / "copy").exists()


KILLED_AT_A_WRITE = """
import os, signal
from uniform.tools import backup
backup.write_all = lambda *_: os.kill(os.getpid(), signal.SIGKILL)
from uniform.cli import main
main()
"""


def test_a_backup_whose_tool_was_killed_does_not_open(launch, tmp_path):
    launch(JOBS)
    command = [sys.executable, "-c", KILLED_AT_A_WRITE, "backup", "copy"]
    assert subprocess.run(command, cwd=tmp_path, timeout=60).returncode == -signal.SIGKILL
    status, _, errors = tool(tmp_path, "--data-dir", "copy")
    assert (status, errors) == (1, f"{tmp_path}/copy: this backup was cut short; take another\n")


@pytest.mark.parametrize(
    ("words", "shown"),
    [
        (("backup", "copy"), b"Backing up"),
        (("export", "-o", "rows"), b"Exporting"),
        (("import", "-", "--table", "jobs"), b"Importing"),
    ],
)
def test_progress_is_shown_at_a_terminal(launch, tmp_path, words, shown):
    launch(JOBS)
    ours, theirs = pty.openpty()
    environment = os.environ | {"TERM": "xterm"}
    assert tool(tmp_path, *words, given=b"{}", stderr=theirs, env=environment)[0] == 0
    assert shown in os.read(ours, 10_000)
    os.close(ours)
    os.close(theirs)


def test_a_reader_of_an_export_that_stops_holds_nobody_up_and_may_close_its_pipe(launch, tmp_path):
    fill(server := launch(JOBS))
    streams = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen([UNIFORM, "export"], cwd=tmp_path, **streams) as process:
        assert json.loads(process.stdout.readline())["row"]["n"] == 0
        assert len(server.run("SELECT n FROM jobs")) == 1000
        process.stdout.close()
        assert (process.stderr.read(), process.wait(60)) == (b"", 141)


def test_the_tools_start_without_importing_the_server():
    script = "import sys, uniform.cli; print({'twisted', 'lark', 'rich'} & sys.modules.keys())"
    assert subprocess.check_output([sys.executable, "-c", script], timeout=60) == b"set()\n"
