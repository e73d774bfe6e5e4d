"""What a client has sent and its connection has yet to use, and the bounds on that."""

import os
from collections.abc import Callable
from typing import Any, Final

from uniform.grammar.limits import LIMITS
from uniform.protocols.net.poller import ReadPoller
from uniform.protocols.net.sockets import hangup_poller

# A connection's input counts against what all may buffer only once it is more than this.
_SMALL_INPUT: Final = 128 * 1024
_read: Final = os.read


class Input:
    """Reading goes on while replies are held up, for many clients send a whole pipeline before
    they read anything."""

    def __init__(
        self, poller: ReadPoller, descriptor: int, read_size: int, when_readable: Callable[[], None]
    ) -> None:
        self.has_ended = self.is_paused = self._is_closed = False
        self.is_empty = True
        # Bytes that were taken since the last reply.
        self.unanswered = 0
        self.descriptor = descriptor
        self._poller, self._when_readable = poller, when_readable
        self.read_size = read_size
        # The first piece is kept apart, since there is seldom a second.
        self._first = b""
        self._later: list[bytes] = []
        self._backlog = self._charged = 0
        self._hangups: Any = None
        poller.watch(self.descriptor, when_readable)

    def peer_has_closed(self) -> bool:
        """Asks the socket, since the reactor may not have seen a hangup yet."""
        if self.has_ended:
            return True
        if self._hangups is None:
            self._hangups = hangup_poller(self.descriptor)
        return bool(self._hangups.poll(0))

    def receive(self) -> bytes | None:
        """From the socket. Empty if the client has finished sending; None if nothing has come."""
        try:
            return _read(self.descriptor, self.read_size)
        except BlockingIOError:
            return None
        except OSError:
            return b""

    def put(self, data: bytes) -> None:
        if self._backlog:
            self._later.append(data)
        else:
            self._first = data
        self._backlog += len(data)
        self.is_empty = False

    def take(self) -> bytes:
        data = self._first
        size = len(data)
        self._backlog -= size
        self.unanswered += size
        if self._backlog:
            self._first = self._later.pop(0)
        else:
            self._first, self.is_empty = b"", True
        if self.is_paused and self._backlog <= LIMITS.request_bytes and not self.has_ended:
            self.is_paused = False
            self._poller.watch(self.descriptor, self._when_readable)
        return data

    def take_all(self) -> bytes:
        data = b"".join([self._first, *self._later])
        self._first, self._later, self._backlog, self.is_empty = b"", [], 0, True
        return data

    def pause_if_full(self) -> bool:
        is_large = self._backlog > _SMALL_INPUT
        if self._backlog > LIMITS.request_bytes or (is_large and self._is_over_budget(2)):
            self.is_paused = True
            self._poller.unwatch(self.descriptor)
        return self.is_paused

    def has_taken_too_much(self) -> bool:
        """Whether a large request is arriving while all connections together hold too much."""
        return self.unanswered > _SMALL_INPUT and self._is_over_budget(1)

    def note_answered(self) -> None:
        self.unanswered = 0
        if self._charged:
            self._is_over_budget(1)

    def discard(self) -> None:
        """What has arrived. If reading was paused, it goes on."""
        self.take_all()
        self.is_paused = False
        self._poller.watch(self.descriptor, self._when_readable)

    def end(self) -> None:
        """What has arrived can still be taken."""
        self.has_ended = True
        self._poller.unwatch(self.descriptor)

    def close(self) -> None:
        """Once the descriptor is closed."""
        self.has_ended, self._when_readable = True, _nothing
        self._poller.buffered -= self._charged
        self._charged, self._is_closed = 0, True

    def _is_over_budget(self, share: int) -> bool:
        """Updates the common account, and says if it has passed 1/`share` of its limit."""
        poller, held = self._poller, self.unanswered + self._backlog
        charge = held if held > _SMALL_INPUT and not self._is_closed else 0
        poller.buffered, self._charged = poller.buffered + charge - self._charged, charge
        return poller.buffered * share > poller.most_buffered


def _nothing() -> None:
    """In place of a closed connection's method, so that the two do not keep each other alive."""
