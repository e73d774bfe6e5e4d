"""A connection's replies on their way out. Here the commit rule is kept: a reply waits until the
journal has committed every change that it could reflect.

Only this writes to the socket, so it knows exactly how much has reached it. The transport is asked
just to say when there is room for more.
"""

import os
from collections import deque
from typing import Final

from mypy_extensions import mypyc_attr

from uniform.actors.rows.taken import NOT_WRITTEN, Taken
from uniform.actors.runtime.task import Task
from uniform.actors.shared.context import Context
from uniform.grammar.limits import MAX_UNREAD_REPLY_BYTES
from uniform.protocols.net.latency import Latencies
from uniform.protocols.net.tls import RECORD_BYTES, Tls
from uniform.protocols.net.transport import Transport

# So much is written before other clients get a turn.
_BYTES_PER_TURN: Final = 1024 * 1024
_write: Final = os.write
_NOTHING: Final = memoryview(b"")


@mypyc_attr(acyclic=True)
class _Held:
    def __init__(self, data: bytes, record: int, asked_at: float) -> None:
        self.data, self.record, self.asked_at = data, record, asked_at


class Output:
    """`task` is woken whenever there is more room."""

    def __init__(
        self, transport: Transport, context: Context, latencies: Latencies, task: Task
    ) -> None:
        self.tls: Tls | None = None
        self.is_closed = False
        # The socket is full, and there is more to send.
        self.is_blocked = False
        # The task is waiting for held replies to go.
        self.is_awaited = False
        self.active_at = context.clock.seconds()
        # How many bytes it has been given, and how many of those have reached the socket.
        self.written = self.sent = 0
        # The rows of the replies that have not wholly reached it.
        self.taken: list[Taken] = []
        self._transport = transport
        self._descriptor = transport.descriptor
        self._journal, self._clock, self._quota = context.journal, context.clock, context.quota
        self._latencies, self._task = latencies, task
        self._held: list[_Held] = []
        self._held_bytes = self._unsent_bytes = 0
        self._unsent: deque[memoryview] = deque()
        # What is left of the piece that is being written, and how many unsealed bytes it is for.
        self._piece = _NOTHING
        self._piece_covers = 0

    @property
    def is_congested(self) -> bool:
        if self._held_bytes > 0 and self._journal.is_behind:
            return True
        return self.is_blocked or self._held_bytes > MAX_UNREAD_REPLY_BYTES

    @property
    def is_empty(self) -> bool:
        return not (self.is_blocked or self._held)

    def end_reply(self, size: int) -> None:
        """The next `size` bytes that are written complete the replies to all pops so far."""
        at = len(self.taken)
        while at > 0 and self.taken[at - 1].end == NOT_WRITTEN:
            at -= 1
            self.taken[at].end = self.written + size
        if size == 0:
            self._forget_sent()

    def write(self, data: bytes, record: int, asked_at: float) -> None:
        """`asked_at` is when the client began to wait for this, or 0 if it was not waiting."""
        self.written += len(data)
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
        if not (self.is_blocked or self.is_closed):
            self._write_on()

    def close(self) -> None:
        self.is_closed, self.is_blocked = True, False
        self._held, self._held_bytes, self._piece = [], 0, _NOTHING
        self._unsent.clear()
        self._count_unsent(-self._unsent_bytes)

    def _use_room(self) -> None:
        if self.is_blocked:
            self._write_on()
            self.active_at = self._clock.seconds()
            if not self.is_blocked:
                self._task.wake()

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
        done = 0
        if self.tls is None and not self.is_blocked:
            done = self._write_some(data)
            self.sent += done
            if self.taken:
                self._forget_sent()
        if done < len(data):
            self._unsent.append(memoryview(data)[done:])
            self._count_unsent(len(data) - done)
            if not self.is_blocked:
                self._write_on()

    def _write_on(self) -> None:
        """Until the socket is full, or nothing is left."""
        allowed = _BYTES_PER_TURN
        while self._piece or self._next_piece():
            done = self._write_some(self._piece) if allowed > 0 else 0
            self._piece, allowed = self._piece[done:], allowed - done
            # A client can open none of a TLS record until it has all of it.
            covered = done if self.tls is None else 0 if self._piece else self._piece_covers
            self._count_unsent(-covered)
            self.sent += covered
            self._forget_sent()
            if self._piece:
                self.is_blocked = True
                self._transport.await_room(self._use_room)
                return
            if not self._unsent and covered:
                break
        self.is_blocked, self._piece = False, _NOTHING

    def _next_piece(self) -> bool:
        piece = self._unsent.popleft() if self._unsent else _NOTHING
        if self.tls is not None:
            # A record at a time, since OpenSSL's buffer never shrinks.
            if len(piece) > RECORD_BYTES:
                self._unsent.appendleft(piece[RECORD_BYTES:])
            self._piece_covers = min(len(piece), RECORD_BYTES)
            piece = memoryview(self.tls.seal(piece[:RECORD_BYTES]))
        self._piece = piece
        return len(piece) > 0

    def _write_some(self, data: bytes | memoryview) -> int:
        try:
            return _write(self._descriptor, data)
        except OSError:
            # If it is more than a full socket, the transport will meet it too, and close.
            return 0

    def _count_unsent(self, size: int) -> None:
        self._unsent_bytes += size
        self._quota.unsent_bytes += size

    def _forget_sent(self) -> None:
        """The rows whose replies have wholly reached the socket."""
        count = 0
        for taken in self.taken:
            if not 0 <= taken.end <= self.sent:
                del self.taken[:count]
                return
            count += 1  # noqa: SIM113
        self.taken.clear()
