"""A real server process on loopback."""

import json
import re
import signal
import socket
import subprocess
import sys
import time
from contextlib import contextmanager
from itertools import count
from pathlib import Path

import pymysql
import pytest
import redis

from tests.support.forks import UNIFORM
from uniform.actors.runtime import system

ROOT = Path(__file__).parents[2]
TWISTD = str(Path(sys.executable).with_name("twistd"))
IS_COMPILED = system.__file__.endswith(".so")
replaces_a_function = pytest.mark.skipif(IS_COMPILED, reason="compiled code calls its own directly")
SERVERS = """
CREATE SERVER REDIS r ({"Bind": "127.0.0.1:0"});
CREATE SERVER MYSQL m ({"Bind": "127.0.0.1:0"});
CREATE SERVER SQS s ({"Bind": "127.0.0.1:0"});
"""

_reservations = []


def eventually(check, seconds=20):
    """The first true value of `check`, for things that another process does in its own time."""
    deadline = time.monotonic() + seconds
    while not (value := check()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.01)
    return value


def free_port():
    """It stays bound, so that the kernel gives it to no test that runs beside this one. Until a
    server takes it, as one that sets SO_REUSEADDR can, it refuses connections."""
    _reservations.append(reservation := socket.socket())
    reservation.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    reservation.bind(("127.0.0.1", 0))
    return reservation.getsockname()[1]


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def read_to_end(connection):
    return b"".join(iter(lambda: connection.recv(1 << 20), b""))


class Server:
    def __init__(self, folder, playbook=SERVERS, command=(UNIFORM,), login=(None, None), **how):
        self.folder = folder
        self._names = count()
        self._clients = []
        self._command, self._login, self._how = command, login, how
        self.start(playbook)

    def start(self, playbook=None):
        if playbook:
            (self.folder / "test.uniform").write_text(playbook)
        with (self.folder / "stdout").open("w") as out, (self.folder / "stderr").open("w") as err:
            arguments = [*self._command, "-c", "test.uniform"]
            how = {"cwd": self.folder, "stdout": out, "stderr": err} | self._how
            self.process = subprocess.Popen(arguments, **how)
        self.resp_port, self.mysql_port = self.port_of("REDIS"), self.port_of("MYSQL")
        login = dict(zip(("username", "password"), self._login))
        self._admin = redis.Redis("127.0.0.1", self.resp_port, socket_timeout=60, **login)

    def kill(self):
        self.process.kill()
        self.process.wait()
        self.close_clients()
        self._admin.close()
        assert "Traceback" not in self.stderr, self.stderr

    @contextmanager
    def stopped(self):
        """It does nothing meanwhile, though its time passes."""
        self.process.send_signal(signal.SIGSTOP)
        try:
            stat = Path(f"/proc/{self.process.pid}/stat")
            eventually(lambda: self.process.poll() is not None or ") T " in stat.read_text())
            yield
        finally:
            self.process.send_signal(signal.SIGCONT)

    def crash_and_restart(self, playbook=None):
        self.kill()
        self.start(playbook)

    def figure(self, name):
        return self.run(f"SHOW STATUS LIKE '{name}'")[0]["Value"]

    @classmethod
    def of_example(cls, folder, name, changes=None):
        """One of playbooks/, moved to free ports, and with any other text changed."""
        text = (ROOT / "playbooks" / name).read_text()
        text = re.sub(r'("Bind": "127\.0\.0\.1):\d+', r"\1:0", text)
        for old, new in (changes or {}).items():
            assert old in text
            text = text.replace(old, str(new))
        lines = SERVERS.strip().splitlines()
        missing = [line for line in lines if f"SERVER {line.split()[2]}" not in text]
        return cls(folder, "\n".join([text, *missing]))

    def port_of(self, protocol):
        def announced():
            assert self.process.poll() is None, self.stderr
            return re.search(rf"{protocol} listening on \S+:(\d+)\n", self.stderr)

        return int(eventually(announced)[1])

    @property
    def stderr(self):
        return (self.folder / "stderr").read_text()

    @property
    def stdout(self):
        return (self.folder / "stdout").read_text()

    @property
    def resident_bytes(self):
        return 1024 * int(
            subprocess.check_output(["ps", "-o", "rss=", "-p", f"{self.process.pid}"])
        )

    def redis(self, **options):
        return self.keep(redis.Redis("127.0.0.1", self.resp_port, **options))

    def mysql(self, **options):
        connection = pymysql.connect(
            host="127.0.0.1", port=self.mysql_port, **{"user": "test"} | options
        )
        return self.keep(connection)

    def socket(self, port=None):
        return self.keep(socket.create_connection(("127.0.0.1", port or self.resp_port), 20))

    def keep(self, client):
        self._clients.append(client)
        return client

    def run(self, statement):
        """A statement's rows, as dictionaries, or else its count."""
        # redis-py cuts its first argument into words, so that is left to a comment.
        reply = self._admin.execute_command("/**/", statement)
        return list(map(json.loads, reply)) if isinstance(reply, list) else reply

    def run_words(self, *words):
        return self._admin.execute_command(*words)

    def table(self, **options):
        name = f"t{next(self._names)}"
        self.run(f"CREATE TABLE {name} ({json.dumps(options)})")
        return name

    def status(self, table):
        [row] = self.run(f"SHOW TABLES LIKE '{table}'")
        return row

    def push(self, table, *rows):
        self.run_words("RPUSH", table, *map(json.dumps, rows))

    def start_worker(self, kind, table, **options):
        """It is named after its table, runs as rows arrive, and is quick to try again."""
        block = {"Table": table, "FrequencyMs": 0, "RetryDelayMs": 5} | options
        self.run(f"START WORKER {kind} {table} ({json.dumps(block)})")

    def worker(self, name):
        [row] = self.run(f"SHOW WORKERS LIKE '{name}'")
        return row

    def await_worker(self, name, **counts):
        """Until it has counted at least this much, and holds no rows."""

        def reached():
            shown = self.worker(name)
            return all(shown[k] >= n for k, n in counts.items()) and not shown["InHand"] and shown

        try:
            return eventually(reached)
        except AssertionError:
            raise AssertionError(self.worker(name)) from None

    def drop_workers(self):
        for worker in self.run("SHOW WORKERS"):
            self.run(f"DROP WORKER `{worker['Name']}`")

    def await_waiters(self, table, number):
        eventually(lambda: self.status(table)["Waiting"] == number)

    def close_clients(self):
        while self._clients:
            client = self._clients.pop()
            if getattr(client, "open", True):
                client.close()

    def stop(self):
        self.close_clients()
        self._admin.close()
        self.process.terminate()
        status = self.process.wait(20)
        assert "Traceback" not in self.stderr, self.stderr
        return status
