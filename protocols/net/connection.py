"""What every protocol's connection has: a session, flow control, a timeout and a careful close.

A connection's phase only moves on, from OPEN to DONE, and may skip any between. Apart from that,
its input can end and its output can close at any time. What the client had sent is still run.
"""

import ssl
from collections.abc import Callable
from enum import IntEnum
from traceback import format_exc
from typing import Final, Protocol

from twisted.internet.interfaces import IDelayedCall

from uniform.actors.messages.results import Outcome
from uniform.actors.runtime.notes import Level
from uniform.actors.runtime.task import WAKEUP
from uniform.actors.runtime.time_slice import TimeSlice
from uniform.actors.session.execute import execute
from uniform.actors.session.session import Session
from uniform.actors.shared.access import Grant
from uniform.actors.shared.context import Context
from uniform.actors.shared.users import is_loopback
from uniform.grammar.errors import Code, UniformError
from uniform.grammar.limits import GRACE_SECONDS, LIMITS
from uniform.grammar.options.servers import LoginOptions, ServerOptions, join_address
from uniform.grammar.statements import Set, Statement
from uniform.grammar.values import Fields
from uniform.protocols.net import sockets
from uniform.protocols.net.input import Input
from uniform.protocols.net.latency import Latencies
from uniform.protocols.net.output import Output
from uniform.protocols.net.poller import ReadPoller
from uniform.protocols.net.replier import Replier
from uniform.protocols.net.tls import Tls
from uniform.protocols.net.traffic import Traffic
from uniform.protocols.net.transport import Transport

# How many commands of one request may run before other clients get a turn.
STEPS_PER_TURN: Final = 200
# Gathered replies are written once they are larger than this.
FLUSH_BYTES: Final = 64 * 1024

# How long a client that has only just connected has to begin its request, at a shutdown.
_SECONDS_TO_BEGIN: Final = 0.25


class Phase(IntEnum):
    OPEN = 0
    # It is to close after the request that is arriving or in hand, which may take its course.
    WINDING_DOWN = 1
    # It runs no more commands, and has a few seconds for the reply in hand.
    FINISHING = 2
    # `serve` has returned, and its last replies have been sent.
    DONE = 3


class Acceptor(Protocol):
    """The server that accepted a connection."""

    name: str
    kind: str
    context: Context
    options: ServerOptions
    poller: ReadPoller
    latencies: Latencies
    tls: ssl.SSLContext | None
    # The admin socket, which needs no login, and lets one look into a server that is full.
    is_owners_only: bool

    def traffic(self) -> Traffic: ...

    def opened(self, connection: "Connection") -> None: ...

    def closed(self, connection: "Connection") -> None: ...


class Connection(Replier):
    """A subclass writes `serve` as a loop: `read`, run statements, `write`, `drain`."""

    transport: Transport
    # What the client may do before it logs in.
    guest: Grant
    _is_local: bool
    starts_with_tls = True
    # Its clients expect to ACK on the connection that leased, so that does not time out meanwhile.
    outlasts_leases = False

    def __init__(self, owner: Acceptor) -> None:
        super().__init__()
        self.owner = owner
        self.commands = 0
        self.phase, self.is_finishing = Phase.OPEN, False
        self._clock, self._timers = owner.context.clock, owner.context.timers
        self._poller = owner.poller
        self._is_reading = self._has_deadline = self._is_putting_back = False
        # It was refused in the middle of a request, so more is on its way.
        self._is_cut_off = False
        # Its output has ended, and it reads only to let the client finish.
        self._is_lingering = False
        self._watches_idleness = False
        self._timer: IDelayedCall | None = None
        self._reset_check: IDelayedCall | None = None

    async def serve(self) -> None:
        raise NotImplementedError

    def fatal_error_reply(self, refusal: UniformError) -> bytes:
        """An error that needs no request, to be sent before the connection is closed."""
        raise NotImplementedError

    def is_mid_request(self) -> bool:
        return False

    def intercept(self, data: bytes) -> bool:
        """Offered what arrives while a command runs. True takes it; False leaves it for `read`."""
        return False

    # For subclasses

    async def read(self) -> bytes:
        """The next bytes from the client; none once the connection is to end."""
        input = self.input
        if not input.is_empty:
            await self.give_way()
        self._is_reading = True
        while input.is_empty and not (input.has_ended or self.is_finishing):
            await WAKEUP
        self._is_reading = False
        if self.is_finishing or input.is_empty:
            return b""
        data = input.take()
        if input.has_taken_too_much():
            cause = "too many large requests are arriving at once; try again"
            self.write(self.fatal_error_reply(UniformError(Code.NO_ROOM, cause)))
            self._is_cut_off = True
            self.finish()
            return b""
        return data

    def start_tls(self, context: ssl.SSLContext, unread: bytes = b"") -> None:
        """`unread` is what came after the request to start, in the same read."""
        self.output.tls = tls = Tls(context)
        if data := self._unseal(tls, unread + self.input.take_all()):
            self.input.put(data)

    async def execute(self, statement: Statement) -> Outcome:
        try:
            result = await execute(self.session, statement)
        except UniformError as refusal:
            return refusal.with_traceback(None)
        if self.session.quit:
            self.finish()
        elif isinstance(statement, Set):
            self._watch_idleness()
        return result

    async def give_way(self) -> None:
        turn = self._timers.callLater(0, self._task.wake)
        while turn.active():
            await WAKEUP

    async def yield_if_over(self, time_slice: TimeSlice) -> None:
        if time_slice.is_over():
            await self.give_way()
            time_slice.begin()
            if self.is_finishing:
                self._set_timer(GRACE_SECONDS, self._end_grace)

    def client_is_there(self) -> bool:
        if self.input.peer_has_closed():
            self.session.abandon()
            return False
        return not self.is_finishing

    def _client_seems_there(self) -> bool:
        return not (self.input.has_ended or self.is_finishing)

    # For the catalog

    def status(self) -> Fields:
        is_waiting = self.session.mailbox.waiting
        state = "idle" if self._is_reading else "waiting" if is_waiting else "busy"
        return {
            "Address": self.peer,
            "Id": self.number,
            "Server": self.owner.name,
            "User": self.session.user,
            "State": "paused" if self.output.is_congested else state,
            "Commands": self.commands,
            "IdleMs": int((self._clock.seconds() - self.output.active_at) * 1000),
        }

    def may_return_rows_to(self, table: str) -> bool:
        return any([each.table == table for each in self.output.taken])

    def interrupt(self) -> None:
        self.session.mailbox.interrupt()

    def finish(self) -> None:
        if not self._has_deadline:
            self._has_deadline = True
            self._enter(Phase.FINISHING)
            self._set_timer(GRACE_SECONDS, self._end_grace)
            self.interrupt()
            self._task.wake()

    def drop(self) -> None:
        """Closes it at once, with no error: the outcome of what it has sent is unknown."""
        self.finish()
        self.transport.close()

    def wind_down(self) -> None:
        if self.phase is Phase.OPEN:
            self._enter(Phase.WINDING_DOWN)
            self._set_timer(0 if self.commands else _SECONDS_TO_BEGIN, self._finish_if_idle)

    def configure(self, options: ServerOptions) -> None:
        session = self.session
        if isinstance(options, LoginOptions):
            guest = session.context.users.guest(self._is_local, options.anonymous)
            if session.grant is self.guest:
                session.grant = guest
            self.guest = guest
        session.configure(options)
        self.input.read_size = options.buffer_size
        self._watch_idleness()

    # For the server

    def open(self, transport: Transport) -> None:
        owner, context, self.transport = self.owner, self.owner.context, transport
        host, port = transport.peer
        self.peer = "local" if owner.is_owners_only else join_address(host, port)
        name = f"server {owner.name}, client {self.peer}"
        self.session = session = Session(context, name, self.client_is_there)
        self.number, self._task = session.mailbox.number, session.mailbox.task
        self.guest, self._is_local = session.grant, is_loopback(host)
        session.origin = {
            "Address": self.peer,
            "Host": host,
            "Id": self.number,
            "Server": owner.name,
            "Protocol": owner.kind,
        }
        poller, read_size = owner.poller, owner.options.buffer_size
        self.input = Input(poller, transport.descriptor, read_size, self._read_socket)
        self.output = Output(transport, context, owner.latencies, self._task)
        session.mailbox.taken = self.output.taken
        session.mailbox.client_seems_there = self._client_seems_there
        transport.when_closed = self._note_closed
        self.configure(owner.options)
        owner.opened(self)
        poller.connections += 1
        if owner.tls and self.starts_with_tls:
            self.start_tls(owner.tls)
        self._task.start(self._run())

    def start_timeout(self) -> None:
        """A moment after it opens, so that a short connection never needs a timer."""
        self._watches_idleness = True
        self._watch_idleness()

    # Inside

    def _note_end_of_input(self) -> None:
        """The client may still be reading, as `nc -N` is, so the replies in hand are delivered."""
        self.input.end()
        self._abandon()
        if self.phase is Phase.DONE and self.output.is_empty:
            self.transport.close()

    def _note_closed(self) -> None:
        self.input.close()
        self.output.close()
        self.owner.poller.connections -= 1
        self._cancel_timer()
        self._abandon()
        # A shutdown waits for this, and so for any rows to be put back.
        self._is_putting_back = len(self.output.taken) > 0 or self.session.mailbox.is_asking
        if not self._is_putting_back:
            self.owner.closed(self)

    def _enter(self, phase: Phase) -> None:
        self.phase = max(self.phase, phase)
        self.is_finishing = self.phase is Phase.FINISHING

    def _abandon(self) -> None:
        self.session.abandon()
        self.interrupt()
        self._task.wake()

    def _read_socket(self) -> None:
        input, tls = self.input, self.output.tls
        data = input.receive()
        if data is None or (data and self._is_lingering):
            return
        has_ended = not data
        if tls is not None and data:
            data = self._unseal(tls, data)
            has_ended = tls.is_over
        self.output.active_at = self._poller.polled_at
        if data and (self._is_reading or not input.is_empty or not self.intercept(data)):
            input.put(data)
            if not self._is_reading and input.pause_if_full():
                self._watch_for_reset()
            self._task.wake()
        if has_ended and not self.output.is_closed:
            self._note_end_of_input()

    def _unseal(self, tls: Tls, sealed: bytes) -> bytes:
        data = tls.open(sealed)
        if tls.has_output:
            self.output.send_handshake()
        return data

    async def _run(self) -> None:
        try:
            if self.owner.poller.connections > LIMITS.connections and not self.owner.is_owners_only:
                cause = f"Too many connections: --max-connections is {LIMITS.connections}"
                self.write(self.fatal_error_reply(UniformError(Code.TOO_MANY_CONNECTIONS, cause)))
            else:
                await self.serve()
        except Exception:
            self.owner.context.log.note(Level.CRIT, self.session.name, format_exc())
        await self._close()

    async def _close(self) -> None:
        input, output = self.input, self.output
        self.session.undo(self.session.end_transaction())
        output.is_awaited = True
        while not output.is_empty:
            await WAKEUP
        await self.put_back(unwritten_only=False)
        if self._is_putting_back:
            self.owner.closed(self)
        self._enter(Phase.DONE)
        self.session.mailbox.close()
        if output.tls:
            output.tls.say_goodbye()
            output.send_handshake()
        while not output.is_empty:
            await WAKEUP
        if output.is_closed:
            return
        has_unread = self._is_cut_off or not input.is_empty
        if input.has_ended or (
            self._has_deadline and not (has_unread or sockets.has_input(input.descriptor))
        ):
            self.transport.close()
            return
        # Closing on unread input resets the connection, which can destroy the last reply.
        self._is_lingering = True
        input.discard()
        self.transport.end_output()
        self.finish()

    def _finish_if_idle(self) -> None:
        is_arriving = self.is_mid_request() or sockets.has_input(self.input.descriptor)
        if self._is_reading and not is_arriving:
            self.finish()

    def _watch_idleness(self) -> None:
        if self.phase is not Phase.OPEN or self.output.is_closed or not self._watches_idleness:
            return
        self._cancel_timer()
        now, output = self._clock.seconds(), self.output
        # A reply on its way may hold popped rows, and a slow reader looks just like a stalled one.
        if not (self._is_reading and output.is_empty) or sockets.has_unsent(self.input.descriptor):
            output.active_at = now
        if timeout := self.session.timeout_seconds:
            left = output.active_at + timeout - now
            if self.outlasts_leases:
                left = max(left, self.session.mailbox.calls.leased_until / 1000 - now)
            if left > 0:
                self._set_timer(left, self._watch_idleness)
            else:
                self.finish()

    def _end_grace(self) -> None:
        # A long job may be popping rows for this very client.
        if self.phase is not Phase.DONE and self.owner.context.activity.busy_tables:
            self._set_timer(GRACE_SECONDS, self._end_grace)
        else:
            self.drop()

    def _watch_for_reset(self) -> None:
        """Nothing else would notice one while the socket is not being read."""
        is_watching = self._reset_check is not None and self._reset_check.active()
        if self.input.is_paused and not (self.output.is_closed or is_watching):
            if sockets.was_reset(self.input.descriptor):
                self.transport.close()
            else:
                self._reset_check = self._timers.callLater(1, self._watch_for_reset)

    def _set_timer(self, seconds: float, action: Callable[[], None]) -> None:
        self._cancel_timer()
        if not self.output.is_closed:
            self._timer = self._timers.callLater(seconds, action)

    def _cancel_timer(self) -> None:
        if self._timer and self._timer.active():
            self._timer.cancel()
