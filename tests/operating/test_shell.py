import json
import os
import signal
import subprocess
from pathlib import Path

import pexpect
import pyte
import pytest

from tests.support.process import TWISTD, UNIFORM, eventually, free_port

# pyte has one screen, so the way back from the second is taken as clearing it.
LEAVE_SCREEN, CLEAR = b"\x1b[?1049l", b"\x1b[2J\x1b[H"
CTRL_C, CTRL_D, UP = "\x03", "\x04", "\x1b[A"


class Terminal:
    """The shell in a pty, and the screen that a person would see."""

    def __init__(self, folder, *arguments):
        self._screen = pyte.Screen(200, 60)
        self._stream = pyte.ByteStream(self._screen)
        env = os.environ | {"HOME": str(folder), "TERM": "xterm", "PROMPT_TOOLKIT_NO_CPR": "1"}
        # An xdist worker inherits these, and they would override the terminal's own size.
        env = {name: value for name, value in env.items() if name not in ("COLUMNS", "LINES")}
        self.child = pexpect.spawn(
            UNIFORM, ["shell", *arguments], cwd=folder, env=env, dimensions=(60, 200)
        )
        self.child.delaybeforesend = None

    @property
    def text(self):
        try:
            while True:
                output = self.child.read_nonblocking(1 << 16, 0.02)
                self._stream.feed(output.replace(LEAVE_SCREEN, CLEAR))
        except (pexpect.TIMEOUT, pexpect.EOF):
            return "\n".join(line.rstrip() for line in self._screen.display).rstrip()

    def sees(self, *parts):
        try:
            eventually(lambda: all(part in self.text for part in parts))
        except AssertionError:
            raise AssertionError(f"no {parts} in:\n{self.text}") from None

    def types(self, keys):
        self.child.send(keys)

    def enters(self, keys):
        eventually(lambda: self.text.endswith("uniform>"))
        self.types(keys)

    def close(self):
        self.child.close(force=True)


@pytest.fixture
def daemon(tmp_path):
    """With a worker that nothing answers."""
    worker = {"Table": "jobs", "Url": f"http://127.0.0.1:{free_port()}/", "FrequencyMs": 0}
    (tmp_path / "shop.uniform").write_text(f"""
        CREATE TABLE jobs; CREATE TABLE letters;
        INSERT INTO jobs (card) VALUES ('4111-1111');
        INSERT INTO letters (n) VALUES (1), (2);
        START WORKER PUSH_TO_HTTP courier ({json.dumps(worker | {"RetryDelayMs": 20})});
        CREATE SERVER REDIS r ({{"Bind": "127.0.0.1:0"}});
    """)
    subprocess.run([TWISTD, "uniform", "-c", "shop.uniform"], cwd=tmp_path, check=True, timeout=60)
    pid = int((tmp_path / "twistd.pid").read_text())
    yield tmp_path
    os.kill(pid, signal.SIGKILL)


@pytest.fixture
def terminal(daemon, keep):
    return keep(Terminal(daemon))


def shell(folder, *arguments, stdin="", **env):
    return subprocess.run(
        [UNIFORM, "shell", *map(str, arguments)],
        cwd=folder,
        input=stdin.encode(),
        capture_output=True,
        env=os.environ | env,
        timeout=60,
    )


def lines_of(done):
    return list(map(json.loads, done.stdout.splitlines()))


def test_an_operator_finds_a_stuck_worker_and_pauses_it(terminal, daemon):
    assert (daemon / "uniform-data/shop/admin.sock").stat().st_mode & 0o777 == 0o600
    terminal.sees("Attached to", "critical  worker courier: ")
    terminal.enters("top\r")
    terminal.sees("WORKERS (1)", "critical  worker courier: ", "refused")
    terminal.types("q")
    terminal.enters("INSPECT ACTOR cou\t")
    terminal.sees("INSPECT ACTOR courier")
    terminal.types(";\r")
    terminal.sees("LastError", "refused")
    terminal.enters("PAUSE WORKER\rcourier;\r")
    terminal.sees("-> courier;")
    eventually(lambda: lines_of(shell(daemon, "-e", "SHOW WORKERS"))[0]["State"] == "paused")
    terminal.enters(CTRL_D)
    terminal.child.expect(pexpect.EOF)
    assert terminal.child.wait() == 0


def test_it_asks_before_a_select_drains_a_table(terminal, daemon):
    terminal.enters("SELECT * FROM letters;\r")
    terminal.sees("removes every row from letters", "[y/N]")
    terminal.types("\r")
    terminal.enters("")
    assert lines_of(shell(daemon, "-e", "LLEN letters")) == [{"length": 2}]
    terminal.enters(UP)
    eventually(lambda: terminal.text.endswith("letters;"))
    terminal.types("\r")
    eventually(lambda: terminal.text.endswith("[y/N]"))
    terminal.types("y\r")
    terminal.sees("2 rows")


def test_completion_help_and_a_history_without_secrets(terminal, daemon):
    terminal.enters("ALTER TABLE lett\t")
    terminal.sees("ALTER TABLE letters")
    terminal.types(' ({"Reten\t')
    terminal.sees('({"RetentionMs')
    terminal.types('": 60000});\r')
    terminal.enters("CREATE USER ann ({Password: 'hunter2', Role: 'admin'});\r")
    terminal.enters("CREATE USER bob ({Pasword: 'hunter2'});\r")
    terminal.enters("AUTH ann hunter2;\r")
    terminal.enters("HELP push_to_http\r")
    terminal.sees("START WORKER class", "RetryDelayMs")
    history = (daemon / ".uniform_history").read_text()
    assert "RetentionMs" in history
    assert "hunter2" not in history


def test_trace_shows_messages_without_rows_and_ctrl_c_ends_a_wait(terminal, daemon):
    terminal.enters("trace letters\r")
    terminal.sees("Any key")
    push = "INSERT INTO letters (card) VALUES ('4111-1111')"
    eventually(lambda: shell(daemon, "-e", push) and "table letters <-" in terminal.text)
    assert "4111" not in terminal.text
    terminal.types("q")
    terminal.enters("SELECT * FROM letters WHERE n = 9 LIMIT 1 WAIT 600000;\r")

    def waiting():
        return lines_of(shell(daemon, "-e", "SHOW TABLES LIKE 'letters'"))[0]["Waiting"]

    eventually(waiting)
    terminal.types(CTRL_C)
    terminal.enters("LLEN jobs;\r")
    terminal.sees("length")
    assert not waiting()


def test_a_pipe_gives_json_lines_and_goes_on_after_an_error(uniform_server, tmp_path):
    lines = (
        "CREATE TABLE t;",
        "INSERT INTO t (s)",
        "VALUES ('é;');",
        "LLEN no;",
        "SELECT s FROM t",
    )
    script = "\ufeff" + "\r\n".join(lines)
    done = shell(tmp_path, "--admin-socket", uniform_server.admin_socket, stdin=script)
    assert lines_of(done) == [{"affected": 1}, {"s": "é;"}]
    assert (done.returncode, done.stderr[:11]) == (1, b"<stdin>:4: ")


@pytest.mark.parametrize("ending", ["Ctrl-C", "closed pipe"])
def test_a_script_that_is_cut_short_goes_no_further_and_hides_no_loss(uniform_server, ending):
    run = uniform_server.run
    run("CREATE TABLE t ({Size: 50000})")
    run("CREATE TABLE kept")
    run("INSERT INTO kept (n) VALUES (1)")
    run("INSERT INTO t (n) VALUES " + ", ".join(["(1)"] * 50_000))
    command = [
        UNIFORM,
        "shell",
        uniform_server.admin_socket,
        "-e",
        "SELECT * FROM t; TRUNCATE kept",
    ]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        eventually(lambda: not run("PEEK * FROM t LIMIT 1"))
        if ending == "Ctrl-C":
            process.send_signal(signal.SIGINT)
            assert (len(process.stdout.readlines()), process.wait()) == (50_000, 130)
        else:
            process.stdout.close()
            assert b"some were not written" in process.stderr.read()
    assert len(run("PEEK * FROM kept")) == 1


def test_over_the_network_it_logs_in(uniform_server, tmp_path):
    uniform_server.run("CREATE USER ann ({Password: 'p@ss', Role: 'admin'})")
    url = uniform_server.redis_url.replace("//", "//ann@")
    done = shell(tmp_path, url, "-e", "SHOW USERS", UNIFORM_PASSWORD="p@ss")
    assert [user["Name"] for user in lines_of(done)] == ["ann"]
    done = shell(tmp_path, url, "-e", "SHOW USERS", UNIFORM_PASSWORD="wrong")
    assert (done.returncode, done.stdout, done.stderr.count(b"\n")) == (1, b"", 1)


def test_it_says_when_there_is_no_service_or_several(launch, tmp_path):
    assert b"no service is running" in shell(tmp_path, "-e", "PING").stderr
    for name in "ab":
        launch("", "--data-dir", Path("uniform-data", name))
    assert b"several services" in shell(tmp_path, "-e", "PING").stderr
    assert shell(tmp_path, "uniform-data/a", "-e", "PING").returncode == 0
