"""Plain `uniform`."""

import os
import pty
import select
import subprocess

import pytest
import redis

from tests.support.process import UNIFORM, eventually, free_port

PIPES = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}


@pytest.fixture
def process():
    with subprocess.Popen([UNIFORM], text=True, bufsize=1, **PIPES) as started:
        yield started
        started.kill()


@pytest.mark.parametrize(
    ("script", "printed", "status"),
    [
        ("", "", 0),
        ("CREATE TABLE t\nRPUSH t '{\n\"a\": 1}'\nSELECT a FROM t\n", '{"a":1}\n', 0),
        ("CREATE TABLE t; RPUSH t 'a' 'b'; TRUNCATE t", '{"affected":2}\n', 0),
        ("LLEN nowhere\nPING\n", '{"ping":"PONG"}\n', 1),
        ("LLEN nowhere\nSHUTDOWN\nPING\n", "", 0),
        ("EXIT\nPING\n", "", 0),
    ],
)
def test_output_and_exit_status(process, script, printed, status):
    assert (process.communicate(script, 20)[0], process.returncode) == (printed, status)


def test_an_error_names_its_place_on_stderr(process):
    _, complaints = process.communicate("PING;\n  LLEN nowhere;", 20)
    assert "<stdin>:2:8: Table 'nowhere' doesn't exist\n" in complaints


def test_statements_run_as_they_arrive(process):
    for line in ("VERSION\n", "SELECT VERSION();\n"):
        process.stdin.write(line)
        assert "Uniform" in process.stdout.readline()


def test_it_keeps_serving_after_the_end_of_input_while_a_server_is_live(process):
    port = free_port()
    process.stdin.write(f'CREATE SERVER REDIS r ({{"Bind": "127.0.0.1:{port}"}})\nPING')
    process.stdin.close()
    assert "PONG" in process.stdout.readline()
    client = redis.Redis("127.0.0.1", port)
    assert client.ping()
    process.terminate()
    assert process.wait(20) == 0


def test_a_closed_stdout_stops_the_popping(process):
    process.stdout.close()
    process.stdin.write("CREATE TABLE t; RPUSH t 'a'; RPOP t; LLEN nowhere;\n")
    assert process.wait(20) == 1
    complaints = process.stderr.read()
    assert ("Broken pipe" in complaints, "nowhere" in complaints) == (True, False)


def test_a_terminal_gets_tables_in_which_row_text_stays_text():
    ours, theirs = pty.openpty()
    screen = bytearray()

    def shown():
        if select.select([ours], [], [], 0)[0]:
            screen.extend(os.read(ours, 65536))
        return screen.count(b"uniform> ") == 2

    with subprocess.Popen([UNIFORM], stdin=theirs, stdout=theirs, stderr=theirs) as process:
        row = r'{"a": "[red]\u001b[2J"}'
        os.write(ours, f"CREATE TABLE t; RPUSH t '{row}'; SELECT a FROM t;\n".encode())
        eventually(shown)
        os.write(ours, b"\x04")
        assert process.wait(20) == 0
    assert "│ [red]\\x1b[2J │" in screen.decode()
