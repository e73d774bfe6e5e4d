"""`uniform import --table`, and how either kind of file may have been saved."""

import gzip
import json
import signal
import subprocess
from pathlib import Path

import pytest

from tests.backup.conftest import tool
from tests.backup.local import exported, imported
from tests.support.local import Local
from tests.support.process import UNIFORM, eventually
from uniform.tools.importing import import_rows

BOM = b"\xef\xbb\xbf"
SAVED = {
    "bom": lambda data: BOM + data,
    "crlf": lambda data: data.replace(b"\n", b"\r\n"),
    "cr": lambda data: data.replace(b"\n", b"\r"),
    "blank lines": lambda data: b"\n \n" + data.replace(b"\n", b"\n\t\n\n"),
    "no last newline": bytes.rstrip,
    "spaces": lambda data: data.replace(b"\n", b" \n  "),
    "joined": lambda data: b"".join(BOM + line for line in data.splitlines(keepends=True)),
}


def lines(numbers, **more):
    return b"".join(json.dumps({"n": n} | more).encode() + b"\n" for n in numbers)


@pytest.mark.parametrize("how", SAVED)
def test_files_import_alike_however_they_were_saved(db, tmp_path, how):
    assert imported(db, tmp_path, SAVED[how]('{"n":"é\u2028"}\n{"n":2}\n'.encode()), "t") == 2
    assert db.column("PEEK * FROM t") == ["é\u2028", 2]
    export, other = exported(db, tmp_path), Local()
    other.run("CREATE TABLE t")
    assert imported(other, tmp_path, SAVED[how](export)) == 2
    assert exported(other, tmp_path) == export


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        (b'{"n":', "each line must be one JSON object: Input data was truncated"),
        (b'{"n":1}{"n":2}', "each line must be one JSON object: trailing characters"),
        (b'[{"n":1}]', "each line must be one JSON object"),
        (b"n,kind", "each line must be one JSON object"),
        (b'{"n":"\xe9"}', "this is not UTF-8"),
        (b'{"u_priority":9}', "u_priority must be a whole number from 1 to 4"),
        (b'{"n":7}', "Duplicate"),
        (b'{"u_export":1}', "this is a line of an export, which names its own table"),
    ],
)
def test_a_bad_line_is_named_and_only_those_before_it_go_in(tmp_path, line, cause):
    (db := Local()).run("CREATE TABLE t ({Size: 9000})")
    db.run("CREATE INDEX i ({Table: 't', Key: 'n', Unique: true})")
    said = imported(db, tmp_path, lines(range(2500)) + b"\r\n" + line + b"\n" + lines([-1]), "t")
    assert said.startswith(f"2502: {cause}")
    assert said.endswith("\n2500 rows went in; go on with --from-line 2502")
    assert db.column("SELECT n FROM t") == list(range(2500))


@pytest.mark.parametrize(
    "data", [lines([1]).decode().encode("utf-16"), gzip.compress(lines([1]), mtime=0)]
)
def test_a_file_that_is_not_utf_8_is_refused(db, tmp_path, data):
    cause = "1: this is not UTF-8; save the file as UTF-8, uncompressed\n0 rows went in"
    assert imported(db, tmp_path, data, "t") == cause


def test_an_empty_file_a_missing_table_and_a_full_one(db, tmp_path):
    assert imported(db, tmp_path, b"", "t") == imported(db, tmp_path, BOM + b"\r\n") == 0
    assert imported(db, tmp_path, lines([1, 2]), "nope").startswith("1: Table 'nope' doesn't exist")
    said = imported(db, tmp_path, lines(range(1200)), "t")
    assert said.startswith("1001: Table full")
    assert said.endswith("\n1000 rows went in; go on with --from-line 1001")


def test_lines_pass_through_procs_and_none_goes_in_twice_when_they_split_a_batch(db, tmp_path):
    db.run("CREATE TABLE big ({Size: 2})")
    db.run("CREATE PROC DEFLECT_WRITE p ({Src: 't', Dest: 'big', CaseQuery: 'n > 10'})")
    said = imported(db, tmp_path, lines([1, 11, 2, 12, 3, 13, 4]), "t")
    assert said.startswith("6: Table full: 'big'")
    assert "\n5 rows went in" in said
    assert (db.column("SELECT n FROM t"), db.column("SELECT n FROM big")) == ([1, 2, 3], [11, 12])


def test_the_command_fits_the_least_limits_and_names_a_line_that_does_not(launch, tmp_path):
    server = launch("CREATE TABLE t ({Size: 100000})", "--max-request", "64K")
    given = b"{}\n" * 40_000 + lines([1], pad="x" * 70_000)
    status, said, errors = tool(tmp_path, "import", "-", "--table", "t", given=given)
    assert (status, said, server.run("LLEN t")) == (1, b"", [{"length": 40_000}])
    assert errors.startswith("<stdin>:40001: ")
    assert errors.endswith("\n40000 rows went in; go on with --from-line 40001\n")
    assert tool(tmp_path, "import", "nope") == (1, b"", "nope: No such file or directory\n")


def test_an_import_that_is_stopped_says_how_far_it_came(launch, tmp_path):
    server = launch("CREATE TABLE t")
    streams = {"stdin": subprocess.PIPE, "stderr": subprocess.PIPE}
    command = [UNIFORM, "import", "-", "--table", "t"]
    with subprocess.Popen(command, cwd=tmp_path, **streams) as process:
        process.stdin.write(lines(range(2), pad="x" * 40_000))
        process.stdin.flush()
        eventually(lambda: server.status("t")["Ready"])
        # Until it is asleep, which it can only be in a read of its input.
        eventually(lambda: ") S " in Path(f"/proc/{process.pid}/stat").read_text())
        process.send_signal(signal.SIGTERM)
        said = b"<stdin>:3: interrupted\n2 rows went in; go on with --from-line 3\n"
        assert (process.stderr.read(), process.wait(60)) == (said, 1)
    assert server.status("t")["Ready"] == 2


def test_a_lost_connection_names_the_lines_that_are_in_doubt(launch, attach, tmp_path):
    server = launch("CREATE TABLE t")
    (path := tmp_path / "rows").write_bytes(lines(range(10), pad="x" * 20_000))
    client, sent = attach(server), []
    send = client.send

    def send_or_crash(words):
        sent.append(words)
        if len(sent) == 3:
            server.kill()
        send(words)

    client.send = send_or_crash
    with pytest.raises(SystemExit) as stop:
        import_rows(client, path, "t")
    doubt = "4 rows went in, from before line 5; lines 5 to 6 may have, and no later one did"
    assert stop.value.code.endswith(f"\n{doubt}")
