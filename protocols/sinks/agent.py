"""The HTTP client that all sinks share. It keeps connections open, and follows no redirects."""

from collections.abc import Callable
from typing import Any
from urllib.parse import SplitResult

from twisted.internet import tcp
from twisted.internet.defer import CancelledError, Deferred
from twisted.internet.endpoints import wrapClientTLS
from twisted.internet.error import (
    ConnectError,
    ConnectingCancelledError,
    ConnectionDone,
    DNSLookupError,
)
from twisted.internet.interfaces import IDelayedCall
from twisted.internet.protocol import Protocol, connectionDone
from twisted.python.failure import Failure

from uniform.actors.worker.pipeline import TransientError
from uniform.grammar.options.addresses import split_host
from uniform.protocols.http.requester import NotHttp, ResponseReader, request
from uniform.protocols.sinks.answers import HttpAnswer
from uniform.protocols.sinks.endpoints import connect, tcp_endpoint
from uniform.protocols.sinks.trust import Authorities, TlsClient

# A connection is closed after one to two of these without a request. Routers forget idle ones.
_IDLE_SECONDS = 120
_SAFE_TO_REPEAT = ("GET", "HEAD", "OPTIONS", "DELETE", "TRACE")


class _NoAnswer(TransientError):
    """The connection ended before the first byte of one."""


class Agent:
    """For one scheme, host and port. It opens a connection whenever none is idle."""

    def __init__(self, reactor: Any, url: SplitResult, authorities: Authorities) -> None:
        usual_port = 443 if url.scheme == "https" else 80
        authority = url.netloc.rpartition("@")[2]
        self.host_header = authority.removesuffix(f":{usual_port}")
        self._host, self._port = split_host(authority, usual_port, "Url")
        self._tls = TlsClient(authorities, self._host) if url.scheme == "https" else None
        self._reactor = reactor
        # The last is the one that was used last.
        self._idle: list[_Connection] = []
        self._sweep: IDelayedCall | None = None

    async def ask(self, method: str, target: str, lines: str, body: bytes) -> HttpAnswer:
        """`lines` are the headers, with Host and without Content-Length."""
        data, is_head = request(method, target, lines, body), method == "HEAD"
        if self._idle:
            try:
                return await self._idle.pop().ask(data, is_head)
            except _NoAnswer:
                # The server may have been closing an idle connection just as this was sent.
                if body or method not in _SAFE_TO_REPEAT:
                    raise
        return await (await self._connect()).ask(data, is_head)

    def close(self) -> None:
        if self._sweep:
            self._sweep.cancel()
        self._sweep = None
        while self._idle:
            self._idle.pop().transport.loseConnection()

    async def _connect(self) -> "_Connection":
        endpoint = tcp_endpoint(self._reactor, self._host, self._port)
        endpoint = wrapClientTLS(self._tls, endpoint) if self._tls else endpoint
        connection = _Connection(self._keep, self._forget)
        try:
            await connect(endpoint, connection)
        except ConnectingCancelledError:
            raise CancelledError from None
        except (ConnectError, DNSLookupError) as failure:
            raise TransientError(f"cannot connect: {failure}") from None
        return connection

    def _keep(self, connection: "_Connection") -> None:
        connection.is_stale = False
        self._idle.append(connection)
        if self._sweep is None:
            self._sweep = self._reactor.callLater(_IDLE_SECONDS, self._close_stale)

    def _forget(self, connection: "_Connection") -> None:
        if connection in self._idle:
            self._idle.remove(connection)

    def _close_stale(self) -> None:
        idle, self._idle, self._sweep = self._idle, [], None
        for connection in idle:
            if connection.is_stale:
                connection.transport.loseConnection()
            else:
                self._keep(connection)
                connection.is_stale = True


class _Connection(Protocol):
    transport: Any

    def __init__(
        self, keep: Callable[["_Connection"], None], forget: Callable[["_Connection"], None]
    ) -> None:
        self.is_stale = False
        self._keep, self._forget = keep, forget
        self._reader = ResponseReader()
        self._answer: Deferred[HttpAnswer] | None = None

    def connectionMade(self) -> None:
        self.transport.setTcpNoDelay(True)
        # The transport's own `write` waits for the reactor's next round, which costs as much again
        # as the request. But once it has been given anything, the rest must queue behind that.
        self._writes_at_once = isinstance(self.transport, tcp.Connection)

    def ask(self, data: bytes, is_head: bool) -> Deferred[HttpAnswer]:
        self._reader.expect(is_head)
        self._answer = Deferred(self._abort)
        if self._writes_at_once and isinstance(sent := self.transport.writeSomeData(data), int):
            data = data[sent:]
        if data:
            self._writes_at_once = False
            self.transport.write(data)
        return self._answer

    def dataReceived(self, data: bytes) -> None:
        answer, reader = self._answer, self._reader
        if answer is None:
            # It is no answer to anything, and must not be taken for that of the next request.
            self._abort()
            return
        try:
            reader.feed(data)
        except NotHttp:
            self._abort()
            answer.errback(TransientError("the connection failed: the answer is not HTTP"))
            return
        if not reader.is_over:
            return
        self._answer = None
        if reader.keeps_alive:
            self._keep(self)
        elif reader.body is None:
            self._abort()
        else:
            self.transport.loseConnection()
        answer.callback(HttpAnswer(reader.status, reader.reason, reader.headers, reader.body))

    def connectionLost(self, reason: Failure = connectionDone) -> None:
        answer, reader, self._answer = self._answer, self._reader, None
        self._forget(self)
        if answer is None:
            return
        reader.feed_end(isinstance(reason.value, ConnectionDone))
        if reader.status:
            answer.callback(HttpAnswer(reader.status, reader.reason, reader.headers, reader.body))
        else:
            kind = TransientError if reader.has_begun else _NoAnswer
            answer.errback(kind(f"the connection failed: {reason.getErrorMessage()}"))

    def _abort(self, _cancelled: object = None) -> None:
        self._answer = None
        self._forget(self)
        self.transport.abortConnection()
