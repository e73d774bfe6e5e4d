"""A real full disk: a small tmpfs, which only the server can see."""

import json
import resource
import subprocess
from contextlib import suppress
from itertools import count
from pathlib import Path
from shutil import copytree, ignore_patterns

import pytest
import redis

from tests.journal.test_folder import open_db
from tests.support.process import UNIFORM, eventually
from tests.support.programs import missing, program


def fill(server):
    """How many rows it took."""
    numbers = count()
    while True:
        n = next(numbers)
        try:
            server.push("t", {"n": n, "s": "x" * 5000})
        except redis.exceptions.OutOfMemoryError as refusal:
            return n, str(refusal)


def takes_a_row(server):
    try:
        return server.run("RPUSH t '{\"n\": -1}'")
    except redis.exceptions.OutOfMemoryError:
        return False


@pytest.fixture
def server(launch, tmp_path):
    (tmp_path / "disk").mkdir()
    private = (program("unshare"), "--map-root-user", "--mount", "sh", "-c")
    mount = "mount -t tmpfs -o size=8m tmpfs disk"
    if subprocess.run([*private, mount], cwd=tmp_path, capture_output=True).returncode:
        missing("the right to make a mount namespace")
    command = (*private, f'{mount} && exec "$0" "$@"', UNIFORM)
    return launch("CREATE TABLE t ({Size: 999999})", "--data-dir", "disk/data", command=command)


@pytest.mark.parametrize(
    "statement", ["DELETE FROM t", "LPOP t 1000", "SELECT * FROM t LEASE 99999"]
)
def test_a_disk_full_of_small_rows_can_be_drained(server, statement):
    with suppress(redis.exceptions.OutOfMemoryError):
        while True:
            server.run_words("RPUSH", "t", *["{}"] * 500)
    assert server.run_words("LLEN", "t") > 15_000
    while server.run_words("LLEN", "t"):
        server.run(statement)
    if "LEASE" in statement:
        server.run("TRUNCATE t")
    eventually(lambda: server.figure("Journal_bytes") < 1_200_000 and takes_a_row(server))


def test_a_full_disk_refuses_rows_gives_them_out_and_recovers(server, tmp_path):
    accepted, cause = fill(server)
    assert ("Disk full" in cause, accepted > 1000) == (True, True)
    assert [json.loads(server.run_words("LPOP", "t"))["n"] for _ in range(50)] == list(range(50))
    on_disk = Path(f"/proc/{server.process.pid}/root{tmp_path}/disk/data")
    copy = open_db(copytree(on_disk, tmp_path / "copy", ignore=ignore_patterns("*.sock")))
    assert copy.column("SELECT n FROM t") == list(range(50, accepted))
    server.run("DELETE FROM t")
    eventually(lambda: server.figure("Journal_compactions") and takes_a_row(server))
    assert fill(server)[0] > 1000


def test_any_other_failure_to_write_is_outlived(launch):
    server = launch("CREATE TABLE t ({Size: 99999})")
    limit = resource.RLIMIT_FSIZE
    resource.prlimit(server.process.pid, limit, (200_000, resource.RLIM_INFINITY))
    accepted, cause = fill(server)
    assert "File too large" in cause
    resource.prlimit(server.process.pid, limit, (resource.RLIM_INFINITY,) * 2)
    eventually(lambda: takes_a_row(server))
    server.crash_and_restart()
    assert [row["n"] for row in server.run("SELECT n FROM t")] == [*range(accepted), -1]
