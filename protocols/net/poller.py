"""Reads all busy connections in one reactor event.

The reactor's dispatch of one event, and the turn that it then gives the actors, cost a fifth of a
whole small request. So sockets are watched by an epoll of our own, which the reactor watches in
turn.
"""

import os
import select
from collections.abc import Callable
from contextlib import suppress
from time import perf_counter
from typing import Any, Final

from twisted.logger import Logger
from twisted.python.failure import Failure

from uniform.actors.runtime.clock import Clock
from uniform.actors.runtime.system import ReactorBase

# How long timers and slow writes may be kept waiting while requests keep coming.
_TURN_SECONDS: Final = 0.002
_EVENTS_AT_ONCE: Final = 1024
_MORE_READS_PER_COMMIT: Final = 2
_log = Logger()


class ReadPoller:
    def __init__(self, reactor: Any, actors: ReactorBase, clock: Clock, most_buffered: int) -> None:
        # On all servers together: clients, and the bytes that they have sent but we have not used.
        self.connections = self.buffered = 0
        self.most_buffered = most_buffered
        # When the sockets that are being read were found to be ready.
        self.polled_at = 0.0
        self._actors, self._clock = actors, clock
        self._poller = select.epoll()
        self._readers: dict[int, Callable[[], None]] = {}
        self.reactor = reactor
        self._is_open, self._spare = True, -1
        self.hold_spare_descriptor()
        reactor.addReader(self)

    def close(self) -> None:
        """Once it has no connections."""
        self._is_open = False
        self.reactor.removeReader(self)
        self._poller.close()
        self.free_spare_descriptor()

    def hold_spare_descriptor(self) -> None:
        """With it, a client can be turned away when there is no other."""
        with suppress(OSError):
            self._spare = os.open(os.devnull, os.O_RDONLY)

    def free_spare_descriptor(self) -> None:
        if self._spare >= 0:
            os.close(self._spare)
        self._spare = -1

    def watch(self, descriptor: int, when_readable: Callable[[], None]) -> None:
        if descriptor not in self._readers:
            self._poller.register(descriptor, select.EPOLLIN)
            self._readers[descriptor] = when_readable

    def unwatch(self, descriptor: int) -> None:
        """Before it is closed."""
        if self._readers.pop(descriptor, None) is not None:
            self._poller.unregister(descriptor)

    def doRead(self) -> None:
        self._actors.run_with(self._read_all)

    def _read_all(self) -> None:
        deadline = perf_counter() + _TURN_SECONDS
        while self._read_ready(deadline):
            # Requests that have come meanwhile share the commit, which costs as much as two do.
            for _ in range(_MORE_READS_PER_COMMIT):
                if not (self._actors.deliver(deadline) and self._read_ready(deadline)):
                    break
            self._actors.drain(deadline + _TURN_SECONDS)

    def _read_ready(self, deadline: float) -> bool:
        """Says whether it has read any socket."""
        # A shutdown may end, and close this, in any round.
        if not self._is_open or perf_counter() > deadline:
            return False
        if not (events := self._poller.poll(0, _EVENTS_AT_ONCE)):
            return False
        self.polled_at = self._clock.seconds()
        for descriptor, _ in events:
            try:
                if read := self._readers.get(descriptor):
                    read()
            except Exception:
                # Let through, it would make the reactor drop the poller and so every client.
                _log.failure("reading from a client")
        return True

    def fileno(self) -> int:
        return self._poller.fileno()

    def logPrefix(self) -> str:
        return "poller"

    def connectionLost(self, reason: Failure) -> None:
        """The reactor is stopping."""
