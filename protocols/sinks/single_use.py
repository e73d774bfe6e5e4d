"""A connection for one request, to an IP address or a Unix socket.

Twisted takes three rounds of the reactor to connect and write, and as long again to close. That is
more than the rest of a FastCGI delivery costs. This takes none for a backend on the same machine.
"""

import os
import socket
import struct
from errno import EINPROGRESS
from typing import Any

from twisted.internet.error import ConnectError, ConnectionDone, getConnectError
from twisted.internet.protocol import Protocol
from twisted.python.failure import Failure

_READ_BYTES = 65536
# An orderly close would keep the port from being used again for a minute.
_RESET_AT_CLOSE = struct.pack("ii", 1, 0)


class SingleUseTransport:
    """If it cannot connect, it raises ConnectError or gives that to `connectionLost`."""

    def __init__(
        self, reactor: Any, address: str | tuple[str, int], protocol: Protocol, request: bytes
    ) -> None:
        self._reactor, self._protocol, self._unsent = reactor, protocol, memoryview(request)
        self._is_connected = self._is_writing = False
        self._socket = _connecting_to(address)
        self._descriptor = self._socket.fileno()
        protocol.transport = self  # type: ignore[assignment]
        self.doWrite()

    def abortConnection(self) -> None:
        """The protocol is not told."""
        if self._descriptor >= 0:
            self._reactor.removeReader(self)
            self._reactor.removeWriter(self)
            self._descriptor = -1
            self._socket.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, _RESET_AT_CLOSE)
            self._socket.close()

    # What the reactor calls.

    def doWrite(self) -> None:
        try:
            self._unsent = self._unsent[self._socket.send(self._unsent) :]
        except BlockingIOError:
            pass
        except OSError as error:
            if not self._is_connected:
                self.connectionLost(Failure(getConnectError(error)))
                return
            # The backend may have answered without reading it all.
            self._unsent = self._unsent[:0]
        else:
            if not self._is_connected:
                self._is_connected = True
                self._reactor.addReader(self)
        if self._is_writing != bool(self._unsent):
            self._is_writing = not self._is_writing
            (self._reactor.addWriter if self._is_writing else self._reactor.removeWriter)(self)

    def doRead(self) -> None:
        try:
            data = self._socket.recv(_READ_BYTES)
        except BlockingIOError:
            return
        except OSError:
            data = b""
        if data:
            self._protocol.dataReceived(data)
        else:
            self.connectionLost(Failure(ConnectionDone()))

    def connectionLost(self, reason: Failure) -> None:
        if self._descriptor < 0:
            return
        if not self._is_connected and (
            number := self._socket.getsockopt(socket.SOL_SOCKET, socket.SO_ERROR)
        ):
            reason = Failure(getConnectError((number, os.strerror(number))))
        self.abortConnection()
        self._protocol.connectionLost(reason)

    def fileno(self) -> int:
        return self._descriptor

    def logPrefix(self) -> str:
        return "single use"


def _connecting_to(address: str | tuple[str, int]) -> socket.socket:
    family = socket.AF_UNIX if isinstance(address, str) else socket.AF_INET
    try:
        link = socket.socket(family, socket.SOCK_STREAM | socket.SOCK_NONBLOCK)
    except OSError as error:
        raise ConnectError(error.errno, error.strerror or "") from None
    try:
        link.connect(address)
    except OSError as error:
        if error.errno != EINPROGRESS:
            link.close()
            raise getConnectError(error) from None
    return link
