"""What every protocol's connection has: a session, flow control, a timeout and a careful close."""

import socket
import ssl
from collections import deque
from collections.abc import Callable
from time import monotonic
from traceback import format_exc
from typing import Any, Final, Protocol

from twisted.internet.interfaces import IDelayedCall, IHalfCloseableProtocol
from twisted.python.failure import Failure
from zope.interface import classImplements

from uniform.actors.messages.results import Outcome
from uniform.actors.runtime.notes import Level
from uniform.actors.runtime.task import WAKEUP
from uniform.actors.runtime.time_slice import TimeSlice
from uniform.actors.session.execute import execute
from uniform.actors.session.session import Session
from uniform.actors.shared.context import Context
from uniform.grammar.errors import Code, UniformError
from uniform.grammar.limits import GRACE_SECONDS, LIMITS
from uniform.grammar.options.servers import ServerOptions, join_address
from uniform.grammar.statements import Set, Statement
from uniform.grammar.values import Fields
from uniform.protocols.net import sockets
from uniform.protocols.net.latency import Latencies
from uniform.protocols.net.poller import ReadPoller
from uniform.protocols.net.tls import Tls

# How many commands of one request may run before other clients get a turn.
STEPS_PER_TURN: Final = 200

_WRITE_BYTES: Final = 256 * 1024
# A connection's input counts against what all may buffer only once it is more than this.
_SMALL_INPUT: Final = 128 * 1024
# How long a client that has only just connected has to begin its request, at a shutdown.
_SECONDS_TO_BEGIN: Final = 0.25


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

    def opened(self, connection: "Connection") -> None: ...

    def closed(self, connection: "Connection") -> None: ...


class Connection:
    """A subclass writes `serve` as a loop: `read`, run statements, `write`, `drain`."""

    transport: Any
    # Whether its clients send statements of their own, and so may have to log in.
    has_users = True
    starts_with_tls = True

    def __init__(self, owner: Acceptor) -> None:
        self.owner = owner
        self.commands = 0
        self.gone = False
        self.finishing = self.is_winding_down = False
        self.tls: Tls | None = None
        # Bytes that were read since the last reply.
        self.unanswered = 0
        self._idled, self._active_at = 0.0, monotonic()
        self._clock, self._latencies = owner.context.clock, owner.latencies
        self._received: deque[bytes] = deque()
        self._backlog = self._charged = 0
        self._is_paused = False
        self._unsent: deque[memoryview] = deque()
        self._reading = self._over = self._input_ended = False
        self.congested = False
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
        """The next bytes from the client; none once the conversation is to end."""
        received = self._received
        if received:
            await self.give_way()
        while not (received or self._input_ended or self.finishing):
            self._reading = True
            await WAKEUP
            self._reading = False
        if self.finishing or not received:
            return b""
        data = received.popleft()
        self.unanswered += len(data)
        if self._backlog:
            self._backlog -= len(data)
            if self._is_paused and self._backlog <= LIMITS.request_bytes and not self._input_ended:
                self._is_paused = False
                self.owner.poller.watch(self._descriptor, self._read_socket)
        if self.unanswered > _SMALL_INPUT and self._is_buffering_too_much():
            cause = "too many large requests are arriving at once; try again"
            self.write(self.fatal_error_reply(UniformError(Code.NO_ROOM, cause)))
            self.finish()
            return b""
        return data

    def start_tls(self, context: ssl.SSLContext, unread: bytes = b"") -> None:
        """`unread` is what came after the request to start, in the same read."""
        self.tls, self._backlog = Tls(context), 0
        sealed = unread + b"".join(self._received)
        self._received.clear()
        if data := self._unseal(self.tls, sealed):
            self._received.append(data)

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

    def write(self, data: bytes) -> None:
        """While `congested` is true afterwards, await `drain` before making more replies."""
        asked_at, self._active_at = self._active_at, monotonic()
        if self.unanswered and data:
            idled, self._idled = self._idled, self.session.mailbox.idle_seconds
            self._latencies.note(self._active_at - asked_at + idled - self._idled)
            self.unanswered = 0
        if self.tls:
            data = self.tls.seal(data)
        if self.gone or not data:
            return
        if self._charged:
            self._is_buffering_too_much()
        # Trying the socket at once saves a round of the reactor on nearly every reply.
        try:
            sent = 0 if self.congested else self._send_now(data)
        except OSError:
            sent = 0  # The transport will meet the same trouble, and knows what to do about it.
        if sent < len(data):
            self._unsent.append(memoryview(data)[sent:])
            if not self.congested:
                self.resumeProducing()

    async def drain(self) -> None:
        while self.congested and not self.gone:
            await WAKEUP

    async def give_way(self) -> None:
        turn = self._clock.callLater(0, self._task.wake)
        while turn.active():
            await WAKEUP

    async def yield_if_over(self, time_slice: TimeSlice) -> None:
        if time_slice.is_over():
            await self.give_way()
            time_slice.begin()
            if self.finishing:
                self._set_timer(GRACE_SECONDS, self._end_grace)

    # For the catalog

    def status(self) -> Fields:
        state = "idle" if self._reading else "waiting" if self.session.mailbox.waiting else "busy"
        return {
            "Address": self.peer,
            "Id": self.number,
            "Server": self.owner.name,
            "User": self.session.user,
            "State": "paused" if self.congested else state,
            "Commands": self.commands,
            "IdleMs": int((monotonic() - self._active_at) * 1000),
        }

    def interrupt(self) -> None:
        self.session.mailbox.interrupt()

    def finish(self) -> None:
        if not self.finishing:
            self.finishing = True
            self._set_timer(GRACE_SECONDS, self._end_grace)
            self.interrupt()
            self._task.wake()

    def wind_down(self) -> None:
        """Close after the request that is arriving or in hand, letting it take its course."""

        def finish_if_idle() -> None:
            if self._reading and not (self.is_mid_request() or sockets.has_input(self._descriptor)):
                self.finish()

        if not self.finishing:
            self.is_winding_down = True
            self._set_timer(0 if self.commands else _SECONDS_TO_BEGIN, finish_if_idle)

    def configure(self, options: ServerOptions) -> None:
        self.session.configure(options)
        self._watch_idleness()

    # For Twisted

    def makeConnection(self, transport: Any) -> None:
        self.transport = transport
        self.peer, host = self._meet()
        name = f"server {self.owner.name}, client {self.peer}"
        self.session = Session(self.owner.context, name, self.client_is_there)
        self.number = self.session.mailbox.number
        if self.has_users and not self.owner.is_owners_only:
            self.guest = self.session.grant = self.owner.context.users.grant_for(host)
        self.session.origin = {
            "Address": self.peer,
            "Host": host,
            "Id": self.number,
            "Server": self.owner.name,
            "Protocol": self.owner.kind,
        }
        self._task = self.session.mailbox.task
        self._active_at = monotonic()
        handle: socket.socket = transport.getHandle()
        self._send_now, self._recv = handle.send, handle.recv
        self._descriptor, self._read_size = handle.fileno(), self.owner.options.buffer_size
        self.transport.pauseProducing()
        self.owner.poller.watch(self._descriptor, self._read_socket)
        self.transport.registerProducer(self, streaming=False)
        self.configure(self.owner.options)
        self.owner.opened(self)
        self.owner.poller.connections += 1
        if self.owner.tls and self.starts_with_tls:
            self.start_tls(self.owner.tls)
        self._task.start(self._live())

    def dataReceived(self, data: bytes) -> None:
        """The transport reads only once the conversation is over, to let the client finish."""

    def resumeProducing(self) -> None:
        """The transport has sent all that it was given."""
        self.congested = bool(self._unsent)
        if self._unsent:
            data = self._unsent.popleft()
            if len(data) > _WRITE_BYTES:
                self._unsent.appendleft(data[_WRITE_BYTES:])
            self.transport.write(bytes(data[:_WRITE_BYTES]))
        else:
            self._active_at = monotonic()
            self._task.wake()

    def stopProducing(self) -> None:
        """connectionLost follows."""

    def readConnectionLost(self) -> None:
        """The client may still be reading, as `nc -N` is, so the replies in hand are delivered."""
        self._input_ended = True
        self.session.abandon()
        self.interrupt()
        self._task.wake()
        if self._over and not self.congested:
            self.transport.loseConnection()

    def writeConnectionLost(self) -> None:
        """The client's own close, or the grace timer, ends the connection."""

    def connectionLost(self, reason: Failure) -> None:
        self.gone = self._input_ended = True
        self.owner.poller.unwatch(self._descriptor)
        self.owner.poller.connections -= 1
        self._is_buffering_too_much()
        self._unsent.clear()
        self._cancel_timer()
        self.owner.closed(self)
        self.session.abandon()
        self.interrupt()
        self._task.wake()

    # Inside

    def _meet(self) -> tuple[str, str]:
        """The peer's address, and its host."""
        if self.owner.is_owners_only:
            return "local", ""
        self.transport.setTcpNoDelay(True)
        self.transport.setTcpKeepAlive(True)
        address = self.transport.getPeer()
        return join_address(address.host, address.port), address.host

    def _read_socket(self) -> None:
        try:
            data = self._recv(self._read_size)
        except BlockingIOError:
            return
        except OSError:
            data = b""
        tls, has_ended = self.tls, not data
        if tls and data:
            data = self._unseal(tls, data)
            has_ended = tls.is_over
        self._active_at = monotonic()
        if data and (self._reading or self._received or not self.intercept(data)):
            self._received.append(data)
            if not self._reading:
                self._add_to_backlog(len(data))
            self._task.wake()
        if has_ended:
            self.owner.poller.unwatch(self._descriptor)
            self.readConnectionLost()

    def _unseal(self, tls: Tls, sealed: bytes) -> bytes:
        data = tls.open(sealed)
        # The handshake's answers.
        self.write(b"")
        return data

    def _add_to_backlog(self, size: int) -> None:
        """Reading goes on behind a paused reply, for many clients send a whole pipeline before
        they read anything."""
        self._backlog += size
        is_large = self._backlog > _SMALL_INPUT
        if self._backlog > LIMITS.request_bytes or (is_large and self._is_buffering_too_much(2)):
            self._is_paused = True
            self.owner.poller.unwatch(self._descriptor)
            if not (self._reset_check and self._reset_check.active()):
                self._watch_for_reset()

    def _is_buffering_too_much(self, share: int = 1) -> bool:
        """Updates the common account, and says if it has passed 1/`share` of its limit."""
        poller, held = self.owner.poller, self.unanswered + self._backlog
        charge = held if held > _SMALL_INPUT and not self.gone else 0
        poller.buffered, self._charged = poller.buffered + charge - self._charged, charge
        return poller.buffered * share > poller.most_buffered

    async def _live(self) -> None:
        try:
            if self.owner.poller.connections > LIMITS.connections and not self.owner.is_owners_only:
                cause = f"Too many connections: --max-connections is {LIMITS.connections}"
                self.write(self.fatal_error_reply(UniformError(Code.TOO_MANY_CONNECTIONS, cause)))
            else:
                await self.serve()
        except Exception:
            self.owner.context.log.note(Level.CRIT, self.session.name, format_exc())
        if self.tls:
            self.tls.say_goodbye()
            self.write(b"")
        self._over = True
        self.session.mailbox.close()
        await self.drain()
        if self.gone:
            return
        self.owner.poller.unwatch(self._descriptor)
        self.transport.unregisterProducer()
        unread = self._received or sockets.has_input(self._descriptor)
        if self._input_ended or (self.finishing and not unread):
            self.transport.loseConnection()
            return
        # Closing on unread input resets the connection, which can destroy the last reply.
        self._received.clear()
        self.transport.resumeProducing()
        self.transport.loseWriteConnection()
        self.finish()

    def client_is_there(self) -> bool:
        """Asks the socket, since the reactor may not have seen a hangup yet."""
        if self._input_ended or sockets.peer_has_closed(self._descriptor):
            self.session.abandon()
            return False
        return not self.finishing

    def _watch_idleness(self) -> None:
        if self.finishing or self.gone or self.is_winding_down:
            return
        self._cancel_timer()
        # A reply on its way may hold popped rows, and a slow reader looks just like a stalled one.
        if not self._reading or sockets.has_unsent(self._descriptor):
            self._active_at = monotonic()
        if timeout := self.session.timeout_seconds:
            left = self._active_at + timeout - monotonic()
            if left > 0:
                self._set_timer(left, self._watch_idleness)
            else:
                self.finish()

    def _end_grace(self) -> None:
        # A long job may be popping rows for this very client.
        if not self._over and self.owner.context.quota.busy:
            self._set_timer(GRACE_SECONDS, self._end_grace)
        else:
            self.transport.abortConnection()

    def _watch_for_reset(self) -> None:
        """Nothing else would notice one while the socket is not being read."""
        if self._is_paused and not self.gone:
            if sockets.was_reset(self._descriptor):
                self.transport.abortConnection()
            else:
                self._reset_check = self._clock.callLater(1, self._watch_for_reset)

    def _set_timer(self, seconds: float, action: Callable[[], None]) -> None:
        self._cancel_timer()
        if not self.gone:
            self._timer = self._clock.callLater(seconds, action)

    def _cancel_timer(self) -> None:
        if self._timer and self._timer.active():
            self._timer.cancel()


# A decorator, or a base class from Twisted, would keep the class from being compiled.
classImplements(Connection, IHalfCloseableProtocol)
