"""What the kernel knows about a connection, asked without reading from it or waiting."""

import fcntl
import select
import termios

# Only Linux tells of a peer's close while its data is still unread.
_PEER_CLOSED = getattr(select, "POLLRDHUP", 0)


def has_input(descriptor: int) -> bool:
    return _poll(descriptor, select.POLLIN)


def peer_has_closed(descriptor: int) -> bool:
    return _poll(descriptor, _PEER_CLOSED | select.POLLHUP)


def was_reset(descriptor: int) -> bool:
    return _poll(descriptor, select.POLLHUP)


def has_unsent(descriptor: int) -> bool:
    try:
        return any(fcntl.ioctl(descriptor, termios.TIOCOUTQ, bytes(4)))
    except OSError:
        return False


def _poll(descriptor: int, events: int) -> bool:
    poller = select.poll()
    poller.register(descriptor, events)
    return bool(poller.poll(0))
