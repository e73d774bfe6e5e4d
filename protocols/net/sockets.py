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


def peer_has_closed(descriptor: int) -> bool:
    return _poll(descriptor, _CLOSED)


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
    poller: Any = _new_poller()
    poller.register(descriptor, events)
    return bool(poller.poll(0))
