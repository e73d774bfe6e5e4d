"""Standard streams, used from threads so that a stalled pipe cannot stall the reactor."""

import os
import sys
from contextlib import suppress
from functools import partial
from select import select
from threading import Event
from typing import Any

from twisted.internet.defer import Deferred

from uniform.actors.runtime.threads import Threads

_MOST_LINES_WAITING = 10_000
_READ_BYTES = 256 * 1024


class Stream:
    """One of the three, and the thread that blocks on it."""

    def __init__(self, reactor: Any, descriptor: int) -> None:
        was_open = (sys.__stdin__, sys.__stdout__, sys.__stderr__)[descriptor] is not None
        # The number of one that was closed at the start now belongs to some socket or file.
        self._descriptor = descriptor if was_open else -1
        self._thread = Threads(reactor)
        self._is_mid_line = False

    @property
    def is_terminal(self) -> bool:
        return os.isatty(self._descriptor)

    def log(self, line: str) -> None:
        """Write without waiting. When nobody reads, lines are dropped rather than hoarded."""

        def write() -> None:
            with suppress(OSError):
                self._write_all(f"{line}\n".encode(errors="replace"))

        if self._thread.backlog < _MOST_LINES_WAITING:
            self._thread.post(write)

    def write(self, data: bytes) -> Deferred[None]:
        return self._thread.call(partial(self._write_all, data))

    def read(self) -> Deferred[bytes]:
        return self._thread.call(partial(os.read, self._descriptor, _READ_BYTES))

    def flush(self, seconds: float) -> None:
        done = Event()
        self._thread.post(done.set)
        done.wait(seconds)

    def _write_all(self, data: bytes) -> None:
        # What a full disk cut short must not run into the next line.
        rest = memoryview(b"\n" + data if self._is_mid_line else data)
        while rest:
            try:
                rest = rest[os.write(self._descriptor, rest) :]
                self._is_mid_line = bool(rest)
            except BlockingIOError:
                select([], [self._descriptor], [])
