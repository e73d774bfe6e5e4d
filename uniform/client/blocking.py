"""A small blocking client, which runs statements over the Redis protocol."""

import os
import socket
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeAlias

from uniform.grammar.values import from_json
from uniform.protocols.resp.codec import bulks

# Rows as JSON, a count, or a word such as OK.
Reply: TypeAlias = list[bytes] | int | str


class Refused(Exception):
    """The server answered with an error."""


def dial_unix(path: Path) -> socket.socket:
    connection, folder = socket.socket(socket.AF_UNIX), os.open(path.parent, os.O_PATH)
    try:
        # A socket's address has room for about 100 bytes, so it is given from its open folder.
        connection.connect(f"/proc/self/fd/{folder}/{path.name}")
    except OSError:
        connection.close()
        raise
    finally:
        os.close(folder)
    return connection


class Client:
    """Its methods raise OSError if the connection fails. The next call then makes a new one."""

    def __init__(
        self,
        dial: Callable[[], socket.socket],
        login: tuple[str, str] | None = None,
        where: str = "the service",
    ) -> None:
        self.where = where
        self._dial, self._login = dial, login
        self._socket: socket.socket | None = None

    def run(self, statement: str) -> Reply:
        try:
            if self._socket is None:
                self._connect()
            # With a comment in front it is a statement, never the Redis command of the same name.
            return self.call(f"/**/{statement}")
        except (OSError, KeyboardInterrupt):
            self.close()
            raise

    def rows(self, statement: str) -> list[dict[str, Any]]:
        reply = self.run(statement)
        assert isinstance(reply, list)
        return list(map(from_json, reply))

    def hang_up(self) -> None:
        """This ends a wait, and a reply that is on its way can still be read. Then close."""
        if self._socket:
            with suppress(OSError):
                socket.socket.shutdown(self._socket, socket.SHUT_WR)

    def close(self) -> None:
        if self._socket:
            self._replies.close()
            self._socket.close()
            self._socket = None

    def _connect(self) -> None:
        self._socket = self._dial()
        self._replies = self._socket.makefile("rb")
        try:
            if self._login:
                self.call("AUTH", *self._login)
            self.call("SET wait_timeout = 31536000")
        except Refused:
            self.close()
            raise

    # Redis commands, on the connection that `run` has made

    def call(self, *words: str) -> Reply:
        self.send([word.encode(errors="surrogateescape") for word in words])
        return self.receive()

    def send(self, words: list[bytes]) -> None:
        assert self._socket
        self._socket.sendall(b"*%d\r\n%b" % (len(words), bulks(words)))

    def receive(self) -> Reply:
        kind, rest = (line := self._line())[:1], line[1:]
        if kind == b"-":
            raise Refused(rest.decode(errors="replace").removeprefix("ERR "))
        if kind == b"*":
            return [self._bulk() for _ in range(int(rest))]
        return int(rest) if kind == b":" else rest.decode(errors="replace")

    def _bulk(self) -> bytes:
        data = self._replies.read(int(self._line()[1:]))
        self._line()
        return data

    def _line(self) -> bytes:
        if not (line := self._replies.readline()).endswith(b"\r\n"):
            raise ConnectionResetError(0, "the server closed the connection")
        return line[:-2]
