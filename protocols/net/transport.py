"""Accepted sockets, as bare descriptors.

Twisted's ports and transports cost a short connection several times what its command does. So the
poller accepts and reads, and the reactor is asked only to say when a full socket has room.
"""

import errno
import os
import socket
from collections.abc import Callable
from contextlib import suppress
from typing import Any, Final, TypeAlias

from uniform.protocols.net import sockets
from uniform.protocols.net.poller import ReadPoller

# A host and a port. On a Unix socket, they are empty and 0.
Address: TypeAlias = tuple[str, int]

# So many are accepted before the clients that are there already get a turn.
_ACCEPTED_AT_ONCE: Final = 100
_NO_DESCRIPTORS: Final = (errno.EMFILE, errno.ENFILE)
_ANY_HOST: Final = ("0.0.0.0", "::")
_close: Final = os.close
_set_blocking: Final = os.set_blocking


class Port:
    """A listening socket, which stays open when this stops."""

    def __init__(
        self, poller: ReadPoller, listening: socket.socket, serve: Callable[["Transport"], None]
    ) -> None:
        self.poller, self.socket, self._serve = poller, listening, serve
        self.address = _address_in(listening.getsockname())
        # `accept` would wrap each descriptor in a socket object, at half the cost of a whole push.
        self._accept: Callable[[], Any] = listening._accept  # type: ignore[attr-defined]
        self._is_accepting = True
        if listening.family != socket.AF_UNIX:
            # Accepted sockets inherit these.
            listening.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
            listening.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, True)
        poller.watch(listening.fileno(), self.accept_some)

    def accept_some(self, most: int = _ACCEPTED_AT_ONCE) -> None:
        while most > 0 and self._is_accepting:
            most -= 1
            try:
                accepted = self._accept()
            except BlockingIOError:
                return
            except OSError as failure:
                # Any other failure is that of one connection, which has gone.
                if failure.errno in _NO_DESCRIPTORS and not self._turn_one_away():
                    return
                continue
            _set_blocking(accepted[0], False)
            self._serve(Transport(self, accepted[0], _address_in(accepted[1])))

    def stop(self) -> None:
        self._is_accepting = False
        self.poller.unwatch(self.socket.fileno())

    def _turn_one_away(self) -> bool:
        """Left waiting, it would keep the socket readable, and the process busy."""
        self.poller.free_spare_descriptor()
        try:
            _close(self._accept()[0])
        except OSError:
            return False
        finally:
            self.poller.hold_spare_descriptor()
        return True


class Transport:
    """The camel-case methods are what the reactor calls."""

    def __init__(self, port: Port, descriptor: int, peer: Address) -> None:
        self.descriptor, self.peer, self._port = descriptor, peer, port
        self.is_closed = False
        self._when_writable: Callable[[], None] | None = None
        self.when_closed: Callable[[], None] | None = None

    def own_address(self) -> Address:
        if self._port.address[0] not in _ANY_HOST:
            return self._port.address
        borrowed = socket.socket(fileno=self.descriptor)
        address = borrowed.getsockname()
        borrowed.detach()
        return _address_in(address)

    def await_room(self, when_writable: Callable[[], None]) -> None:
        self._when_writable = when_writable
        self._port.poller.reactor.addWriter(self)

    def end_output(self) -> None:
        borrowed = socket.socket(fileno=self.descriptor)
        with suppress(OSError):
            borrowed.shutdown(socket.SHUT_WR)
        borrowed.detach()

    def close(self) -> None:
        """The kernel still delivers what it was given, unless there is unread input."""
        if self.is_closed:
            return
        self.is_closed = True
        self._stop_writing()
        self._port.poller.unwatch(self.descriptor)
        _close(self.descriptor)
        when_closed, self.when_closed = self.when_closed, None
        if when_closed is not None:
            when_closed()

    def _stop_writing(self) -> None:
        if self._when_writable is not None:
            self._when_writable = None
            self._port.poller.reactor.removeWriter(self)

    def doWrite(self) -> None:
        when_writable = self._when_writable
        self._stop_writing()
        if sockets.was_reset(self.descriptor):
            self.close()
        elif when_writable is not None:
            when_writable()

    def connectionLost(self, reason: object) -> None:
        self.close()

    def fileno(self) -> int:
        return self.descriptor

    def logPrefix(self) -> str:
        return "client"


def _address_in(given: Any) -> Address:
    return (given[0], given[1]) if isinstance(given, tuple) else ("", 0)
