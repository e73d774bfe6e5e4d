"""What the kernel knows about a connection, asked without reading from it or waiting."""

import fcntl
import select
import socket
import termios
from contextlib import suppress
from typing import Any, Final

_new_poller: Final = select.poll
_CLOSED: Final = select.POLLRDHUP | select.POLLHUP


def has_input(descriptor: int) -> bool:
    return _poll(descriptor, select.POLLIN)


def hangup_poller(descriptor: int) -> Any:
    """Its `poll(0)` gives something once the peer has closed."""
    return _poller_for(descriptor, _CLOSED)


def was_reset(descriptor: int) -> bool:
    return _poll(descriptor, select.POLLHUP)


def has_unsent(descriptor: int) -> bool:
    try:
        return any(fcntl.ioctl(descriptor, termios.TIOCOUTQ, bytes(4)))
    except OSError:
        return False


def hang_up(connection: socket.socket) -> None:
    """Ends any call that another thread is blocked in."""
    with suppress(OSError):
        # The plain socket's method: a TLS socket's would also change it under that thread.
        socket.socket.shutdown(connection, socket.SHUT_RDWR)


def _poll(descriptor: int, events: int) -> bool:
    return bool(_poller_for(descriptor, events).poll(0))


def _poller_for(descriptor: int, events: int) -> Any:
    poller: Any = _new_poller()
    poller.register(descriptor, events)
    return poller
