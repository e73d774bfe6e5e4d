"""A connection's replies on their way out. Here the commit rule is kept: a reply waits until the
journal has committed every change that it could reflect."""

from collections import deque
from typing import Any, Final

from uniform.actors.journal.journal import Journal
from uniform.actors.runtime.clock import Clock
from uniform.actors.runtime.task import Task
from uniform.grammar.limits import MAX_UNREAD_REPLY_BYTES
from uniform.protocols.net.latency import Latencies
from uniform.protocols.net.tls import Tls

_WRITE_BYTES: Final = 256 * 1024


class _Held:
    def __init__(self, data: bytes, record: int, asked_at: float) -> None:
        self.data, self.record, self.asked_at = data, record, asked_at


class Output:
    """It is the transport's pull producer. `task` is woken whenever there is more room."""

    def __init__(
        self, transport: Any, journal: Journal, clock: Clock, latencies: Latencies, task: Task
    ) -> None:
        self.tls: Tls | None = None
        self.is_closed = False
        # The socket is full, and the transport has the next piece to send.
        self.is_blocked = False
        # The task is waiting for held replies to go.
        self.is_awaited = False
        self.active_at = clock.seconds()
        self._transport, self._send_now = transport, transport.getHandle().send
        self._journal, self._clock, self._latencies, self._task = journal, clock, latencies, task
        self._held: list[_Held] = []
        self._held_bytes = 0
        self._unsent: deque[memoryview] = deque()

    @property
    def is_congested(self) -> bool:
        return self.is_blocked or self._held_bytes > MAX_UNREAD_REPLY_BYTES

    @property
    def is_empty(self) -> bool:
        return not (self.is_blocked or self._held)

    def write(self, data: bytes, record: int, asked_at: float) -> None:
        """`asked_at` is when the client began to wait for this, or 0 if it was not waiting."""
        if self.is_closed:
            return
        if self._held or record > self._journal.committed:
            if not self._held:
                self._journal.when_committed(record, self._release)
            self._held.append(_Held(data, record, asked_at))
            self._held_bytes += len(data)
        else:
            self._send(data, asked_at)

    def send_handshake(self) -> None:
        """Whatever TLS has to say for itself."""
        self._send(b"", 0)

    def close(self) -> None:
        self.is_closed, self.is_blocked = True, False
        self._held, self._held_bytes = [], 0
        self._unsent.clear()

    def resumeProducing(self) -> None:
        """The transport has sent all that it was given."""
        self.is_blocked = len(self._unsent) > 0
        if self._unsent:
            data = self._unsent.popleft()
            if len(data) > _WRITE_BYTES:
                self._unsent.appendleft(data[_WRITE_BYTES:])
            self._transport.write(bytes(data[:_WRITE_BYTES]))
        else:
            self.active_at = self._clock.seconds()
            self._task.wake()

    def stopProducing(self) -> None:
        """The connection is told that it is lost."""

    def _release(self) -> None:
        held, count = self._held, 0
        while count < len(held) and held[count].record <= self._journal.committed:
            self._held_bytes -= len(held[count].data)
            self._send(held[count].data, held[count].asked_at)
            count += 1
        self._held = held[count:]
        if self._held:
            self._journal.when_committed(self._held[0].record, self._release)
        if self.is_awaited:
            self._task.wake()

    def _send(self, data: bytes, asked_at: float) -> None:
        self.active_at = self._clock.seconds()
        if asked_at:
            self._latencies.note(self.active_at - asked_at)
        if self.tls is not None:
            data = self.tls.seal(data)
        if self.is_closed or not data:
            return
        # Trying the socket at once saves a round of the reactor on nearly every reply.
        sent = 0
        if not self.is_blocked:
            try:
                sent = self._send_now(data)
            except OSError:
                sent = 0  # The transport will meet the same trouble, and knows what to do about it.
        if sent < len(data):
            self._unsent.append(memoryview(data)[sent:])
            if not self.is_blocked:
                self.resumeProducing()
