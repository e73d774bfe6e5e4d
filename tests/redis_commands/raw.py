"""A Redis client that keeps the type of each reply, which libraries smooth over."""

import socket

from tests.support.process import SERVERS
from tests.support.wire import resp

AUTO_SERVERS = SERVERS.replace('"127.0.0.1:0"', '"127.0.0.1:0", "AutoCreate": true', 1)


class Raw:
    """A line such as `-ERR ...`, `+OK` or a null is a str, and a map is a dict."""

    def __init__(self, port, version=2):
        self._socket = socket.create_connection(("127.0.0.1", port), 20)
        self._file = self._socket.makefile("rb")
        if version != 2:
            self("HELLO", version)

    def __call__(self, *words):
        self.send(words)
        return self.read()

    def send(self, *commands):
        spelt = [[w if isinstance(w, bytes) else str(w) for w in words] for words in commands]
        self._socket.sendall(b"".join(resp(*words) for words in spelt))

    def pipeline(self, *commands):
        self.send(*commands)
        return [self.read() for _ in commands]

    def read(self):
        line = self._file.readline()[:-2]
        kind, rest = line[:1], line[1:]
        if kind == b":":
            return int(rest)
        if kind not in b"$*%=" or rest == b"-1" or not line:
            return line.decode()
        if kind == b"*":
            return [self.read() for _ in range(int(rest))]
        if kind == b"%":
            return {self.read(): self.read() for _ in range(int(rest))}
        return self._file.read(int(rest) + 2)[:-2]

    def close(self):
        self._file.close()
        self._socket.close()


def as_dict(reply):
    return reply if isinstance(reply, dict) else dict(zip(reply[::2], reply[1::2]))
