"""Starting from a playbook: under `uniform`, and under twistd in the foreground or as a daemon."""

import json
import os
import re
import signal
import socket
import subprocess

import pytest
import redis

from tests.support.process import SERVERS, TWISTD, UNIFORM, Server, eventually, free_port

STARTS = {
    "uniform": [UNIFORM],
    "twistd -n": [TWISTD, "-n", "uniform"],
    "daemon": [TWISTD, "uniform"],
}
CLEAN = """\
-- Seeds a table that is created further down.
INSERT INTO jobs (n, note)
    VALUES (1, 'é'), (2, 'two
lines')
CREATE TABLE jobs ({
    "Size": 5
})
SELECT n, note FROM jobs
    WHERE n > 0;
LLEN jobs
"""
SAVED_AS = {
    "clean": CLEAN,
    "BOM": "\ufeff" + CLEAN,
    "CRLF": CLEAN.replace("\n", "\r\n"),
    "tabs": re.sub(" +", "\t", CLEAN),
    "lower case": CLEAN.lower(),
    "no final newline": CLEAN.rstrip(),
}


def run(folder, *command, stdin=b""):
    done = subprocess.run(command, cwd=folder, input=stdin, capture_output=True, timeout=60)
    return done.returncode, done.stdout.decode(), done.stderr.decode()


@pytest.mark.parametrize("arguments", [["-c", "p.uniform"], []], ids=["file", "stdin"])
@pytest.mark.parametrize("text", SAVED_AS.values(), ids=SAVED_AS)
def test_however_it_was_saved_it_runs_the_same(tmp_path, text, arguments):
    (tmp_path / "p.uniform").write_bytes(text.encode())
    # Standard input runs as it arrives, so there the table must come first.
    stdin = text.replace("--", "CREATE TABLE jobs; --").encode()
    _, printed, _ = run(tmp_path, UNIFORM, *arguments, stdin=stdin)
    assert list(map(json.loads, printed.splitlines())) == [
        {"n": 1, "note": "é"},
        {"n": 2, "note": "two\nlines"},
        {"length": 0},
    ]


@pytest.mark.parametrize("start", STARTS.values(), ids=STARTS)
@pytest.mark.parametrize("fault", ["option", "port", "file"])
def test_a_start_that_cannot_work_ends_with_one_line(tmp_path, start, fault):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        address = f"127.0.0.1:{taken.getsockname()[1]}"
        key = "Bnid" if fault == "option" else "Bind"
        if fault != "file":
            (tmp_path / "p").write_text(f'PING\nCREATE SERVER REDIS r ({{"{key}": "{address}"}})')
        status, printed, complaint = run(tmp_path, *start, "-c", "p")
    expected = {
        "option": "p:2:25: unknown option Bnid; did you mean Bind?\n",
        "port": f"p:2:34: cannot listen on {address}: Address already in use\n",
        "file": "p: No such file or directory\n",
    }
    assert (status, printed, complaint) == (1, "", expected[fault])
    assert not (tmp_path / "twistd.pid").exists()


@pytest.mark.parametrize(
    ("content", "complaint"),
    [
        (
            b"CREATE TABLE jobs\nRPUSH job 'x'",
            "p:2:7: Table 'job' doesn't exist; did you mean jobs?",
        ),
        (b"CREATE TABLE t ({Size: 1})\nRPUSH t 'a' 'b'", "p:2:1: Table full"),
        (b"CREATE SERVER REDIS a\nCREATE SERVER MYSQL b", "p:2:1: cannot listen on 127.0.0.1:6400"),
        (b"CREATE TABLE t -- caf\xe9\nRPUSH t 'caf\xe9'", "p:2:13: this is not UTF-8"),
        ("PING".encode("utf-16"), "p:1:1: this is not UTF-8"),
    ],
)
def test_check_finds_what_only_running_would(tmp_path, content, complaint):
    (tmp_path / "p").write_bytes(content)
    status, _, printed = run(tmp_path, UNIFORM, "check", "p")
    assert (status, printed[: len(complaint)]) == (1, complaint)


def test_check_neither_sleeps_nor_binds(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        create = f'CREATE SERVER REDIS r ({{"Bind": "127.0.0.1:{taken.getsockname()[1]}"}})'
        (tmp_path / "p").write_text(f"SLEEP 3600000; {create}")
        assert run(tmp_path, UNIFORM, "check", "p") == (0, "OK: 2 statements\n", "")


def test_paths_run_in_order_and_a_folder_by_name(tmp_path):
    (tmp_path / "d").mkdir()
    for name in ("d/20.uniform", "d/10.uniform", "d/15.txt"):
        (tmp_path / name).write_text(f"INSERT INTO t (f) VALUES ('{name}')")
    (tmp_path / "last").write_text("CREATE TABLE t; SELECT f FROM t")
    status, printed, _ = run(tmp_path, UNIFORM, "-c", "d", "-c", "last")
    assert (status, printed) == (0, '{"f":"d/10.uniform"}\n{"f":"d/20.uniform"}\n')


def test_twistd_serves_in_the_foreground(tmp_path):
    server = Server(tmp_path, SERVERS + "CREATE TABLE t; RPUSH t 'seed'", STARTS["twistd -n"])
    assert server.redis().rpop("t") == b"seed"
    server.stop()
    assert server.stdout == ""
    assert not (tmp_path / "twistd.pid").exists()


def test_twistd_serves_as_a_daemon_as_soon_as_it_returns(tmp_path):
    port = free_port()
    create = f'CREATE SERVER REDIS r ({{"Bind": "127.0.0.1:{port}"}})'
    (tmp_path / "p").write_text(f"{create}\nCREATE TABLE t; RPUSH t 'seed'")
    assert run(tmp_path, *STARTS["daemon"], "-c", "p") == (0, "", "")
    try:
        assert redis.Redis.from_url(f"redis://127.0.0.1:{port}").rpop("t") == b"seed"
    finally:
        os.kill(int((tmp_path / "twistd.pid").read_text()), signal.SIGTERM)
    eventually(lambda: not (tmp_path / "twistd.pid").exists())
    assert "REDIS listening" in (tmp_path / "twistd.log").read_text()
