"""A Uniform for your own tests: in a process of its own, in memory only, and on free ports.

    with uniform.testing.serve("CREATE TABLE jobs") as server:
        boto3.client("sqs", endpoint_url=server.sqs_url)

With pytest, the fixture `uniform_server` gives each test one.
"""

import json
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from uniform.client.blocking import Client, Refused, dial_unix

__all__ = ["Refused", "Server", "serve"]

_PROTOCOLS = ("REDIS", "MYSQL", "SQS", "ADMIN")
_SECONDS_TO_START = 60


class Server:
    host = "127.0.0.1"

    def __init__(self, client: Client, admin_socket: Path) -> None:
        self._client, self.admin_socket = client, admin_socket
        self.redis_port, self.mysql_port, sqs, admin = (
            self.port_of(f"test_{p}") for p in _PROTOCOLS
        )
        self.redis_url = f"redis://{self.host}:{self.redis_port}"
        self.sqs_url, self.admin_url = f"http://{self.host}:{sqs}", f"http://{self.host}:{admin}"

    def run(self, statement: str) -> Any:
        """Its rows as dictionaries, or else its count. Raises Refused."""
        reply = self._client.run(statement)
        return list(map(json.loads, reply)) if isinstance(reply, list) else reply

    def port_of(self, server: str) -> int:
        """For a server that the playbook binds to port 0."""
        addresses = {row["Name"]: row["Address"] for row in self.run("SHOW SERVERS")}
        return int(addresses[server].rpartition(":")[2])


@contextmanager
def serve(playbook: str = "") -> Iterator[Server]:
    """`playbook` is text. If it is at fault, this raises RuntimeError with the cause."""
    with TemporaryDirectory() as name, (log := Path(name, "log")).open("w") as errors:
        ours, theirs, socket = (Path(name, each) for each in ("servers", "playbook", "admin.sock"))
        ours.write_text(
            "".join(f"CREATE SERVER {p} test_{p} ({{Bind: '127.0.0.1:0'}});" for p in _PROTOCOLS)
        )
        theirs.write_text(playbook, "utf-8")
        flags = ["--memory", f"--admin-socket={socket}"]
        command = [sys.executable, "-m", "uniform", *flags, "-c", str(theirs), "-c", str(ours)]
        client = Client(partial(dial_unix, socket))
        with subprocess.Popen(command, stdin=subprocess.DEVNULL, stderr=errors) as process:
            try:
                with closing(client):
                    yield _when_ready(process, client, socket, log)
            finally:
                process.kill()


def _when_ready(
    process: subprocess.Popen[bytes], client: Client, socket: Path, log: Path
) -> Server:
    deadline = time.monotonic() + _SECONDS_TO_START
    while process.poll() is None and time.monotonic() < deadline:
        # Our servers come last, so the playbook has run once they are there.
        with suppress(OSError, KeyError):
            return Server(client, socket)
        time.sleep(0.01)
    raise RuntimeError(f"Uniform did not start: {log.read_text()}")
