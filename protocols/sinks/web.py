"""The HTTP client that sinks share: one agent, and treq on top of it for calls to APIs."""

from base64 import b64encode
from collections.abc import Iterable
from http.cookiejar import CookieJar
from typing import Any
from urllib.parse import SplitResult, unquote

from hyperlink import EncodedURL
from treq.client import HTTPClient
from twisted.internet.defer import CancelledError, Deferred, succeed
from twisted.internet.endpoints import wrapClientTLS
from twisted.internet.error import ConnectError, ConnectingCancelledError, DNSLookupError
from twisted.internet.interfaces import IStreamClientEndpoint
from twisted.internet.protocol import Factory, Protocol, connectionDone
from twisted.python import failure as twisted
from twisted.web import client
from twisted.web._newclient import HTTP11ClientProtocol
from twisted.web.http import PotentialDataLoss
from twisted.web.http_headers import Headers as TwistedHeaders
from twisted.web.iweb import IAgentEndpointFactory, IBodyProducer
from zope.interface import implementer

from uniform.actors.worker.pipeline import TransientError
from uniform.grammar.limits import LIMITS
from uniform.grammar.options.addresses import split_host
from uniform.protocols.sinks.answers import HttpAnswer
from uniform.protocols.sinks.endpoints import tcp_endpoint
from uniform.protocols.sinks.trust import Authorities, TlsClient
from uniform.protocols.web.requests import Headers

JSON = {"Content-Type": "application/json; charset=utf-8"}


def basic_auth(user: str, password: str) -> dict[str, str]:
    return {"Authorization": f"Basic {b64encode(f'{user}:{password}'.encode()).decode()}"}


def origin_and_auth(url: SplitResult) -> tuple[str, dict[str, str]]:
    """The scheme and host, and the header that stands for any user and password before them."""
    origin = f"{url.scheme}://{url.netloc.rpartition('@')[2]}"
    if url.username is None:
        return origin, {}
    return origin, basic_auth(unquote(url.username), unquote(url.password or ""))


class Web:
    """Connections are kept open. Redirects are not followed, and cookies are not kept."""

    def __init__(self, reactor: Any, ca_file: str, connections: int) -> None:
        self._pool = client.HTTPConnectionPool(reactor)
        self._pool._factory = _ConnectionFactory  # type: ignore[assignment]
        self._pool.maxPersistentPerHost = connections
        endpoints = _Endpoints(reactor, Authorities(ca_file))
        self._agent = client.Agent.usingEndpointFactory(reactor, endpoints, self._pool)
        cookies: Any = _NoCookies()
        self._reactor, self._client = reactor, HTTPClient(self._agent, cookies)

    async def call(self, method: str, url: str, headers: dict[str, str], body: bytes) -> HttpAnswer:
        """A call to a service's API, whose answer we read. treq asks for gzip, and decodes it."""
        asking = self._client.request(
            method,
            _Uri.from_text(url),
            headers=_twisted_headers(_own_headers(headers)),
            data=_Body(body),
            allow_redirects=False,
            unbuffered=True,
            reactor=self._reactor,
        )
        return await _answer(asking)

    async def post(self, url: str, headers: dict[str, str], body: bytes) -> HttpAnswer:
        """A row for a backend. Its answer may be passed on, so it is kept as it came."""
        return await self._send("POST", url, _own_headers(headers), body)

    async def replay(self, method: str, url: str, headers: Headers, body: bytes) -> HttpAnswer:
        """A captured request, whose headers are bytes read as Latin-1."""
        raw = ((name, value.encode("latin-1")) for name, value in headers)
        return await self._send(method, url, raw, body)

    def close(self) -> None:
        self._pool.closeCachedConnections()

    async def _send(
        self, method: str, url: str, headers: Iterable[tuple[str, bytes]], body: bytes
    ) -> HttpAnswer:
        sent, producer = _twisted_headers(headers), _Body(body) if body else None
        return await _answer(self._agent.request(method.encode(), url.encode(), sent, producer))


def _twisted_headers(headers: Iterable[tuple[str, bytes]]) -> TwistedHeaders:
    made = TwistedHeaders()
    for name, value in headers:
        made.addRawHeader(name, value)
    return made


def _own_headers(headers: dict[str, str]) -> Iterable[tuple[str, bytes]]:
    named = {name.lower(): value.encode() for name, value in headers.items()}
    return ({"user-agent": b"Uniform"} | named).items()


class _Uri(EncodedURL):
    """A URL that is ASCII already. treq would put its host through IDNA, which refuses names that
    DNS has, such as order_api."""

    def to_uri(self) -> "_Uri":
        return self


class _NoCookies(CookieJar):
    """Cookies are not even read, since one that is not ASCII would fail a good answer."""

    def extract_cookies(self, response: Any, request: Any) -> None:
        pass


@implementer(IAgentEndpointFactory)
class _Endpoints:
    def __init__(self, reactor: Any, authorities: Authorities) -> None:
        self._reactor, self._authorities = reactor, authorities

    def endpointForURI(self, uri: Any) -> IStreamClientEndpoint:
        is_secure = uri.scheme == b"https"
        host, port = split_host(uri.netloc.decode(), 443 if is_secure else 80, "Url")
        endpoint = tcp_endpoint(self._reactor, host, port)
        if is_secure:
            endpoint = wrapClientTLS(TlsClient(self._authorities, host), endpoint)
        return endpoint


class _BrokenHeaders(Exception):
    """A status came, and then headers that were malformed, too large or cut short."""

    def __init__(self, status: int) -> None:
        self.status = status


class _Connection(HTTP11ClientProtocol):
    """Twisted's parser gives up on a header of 16 KB, and then does not give the status."""

    transport: Any
    _parser: Any

    def __init__(self, on_idle: Any) -> None:
        HTTP11ClientProtocol.__init__(self, on_idle)
        self._head_bytes = 0

    def request(self, request: Any) -> Deferred[Any]:
        def keep_status(failure: twisted.Failure) -> twisted.Failure:
            response = getattr(parser, "response", None)
            if response and response.code >= 200 and not _was_cancelled(failure.value):
                raise _BrokenHeaders(response.code)
            return failure

        asking = super().request(request)
        if parser := self._parser:
            parser.MAX_LENGTH, self._head_bytes = LIMITS.header_bytes, 0
        return asking.addErrback(keep_status)

    def dataReceived(self, data: bytes) -> None:
        parser = self._parser
        HTTP11ClientProtocol.dataReceived(self, data)
        # Twisted limits each header line, but not how many there are.
        if parser and parser is self._parser and parser.line_mode:
            self._head_bytes += len(data)
            if self._head_bytes > LIMITS.header_bytes:
                self.transport.abortConnection()


class _ConnectionFactory(Factory):
    noisy = False

    def __init__(self, on_idle: Any, description: str) -> None:
        self._on_idle = on_idle

    def buildProtocol(self, addr: object) -> _Connection:
        return _Connection(self._on_idle)


def _was_cancelled(error: BaseException | None) -> bool:
    reasons = getattr(error, "reasons", ())
    is_cancel = isinstance(error, (CancelledError, ConnectingCancelledError))
    return is_cancel or any(reason.check(CancelledError) for reason in reasons)


async def _answer(asking: Deferred[Any]) -> HttpAnswer:
    try:
        response = await asking
        response.deliverBody(reader := _Reader())
        body = await reader.finished
    except _BrokenHeaders as broken:
        # The status says what became of the row. To send it again could deliver it twice.
        return HttpAnswer(broken.status, "", [], None)
    except Exception as failure:
        raise CancelledError() if _was_cancelled(failure) else _no_answer(failure) from None
    headers = [
        (name.decode("latin-1"), value.decode("latin-1"))
        for name, values in response.headers.getAllRawHeaders()
        for value in values
    ]
    return HttpAnswer(response.code, response.phrase.decode("latin-1"), headers, body)


def _no_answer(failure: Exception) -> TransientError:
    if isinstance(failure, (ConnectError, DNSLookupError)):
        return TransientError(f"cannot connect: {failure}")
    if isinstance(failure, (client.ResponseFailed, client.RequestTransmissionFailed)):
        return TransientError(f"the connection failed: {failure.reasons[0].getErrorMessage()}")
    # Twisted has a dozen more ways to say that a connection went wrong.
    return TransientError(f"the connection failed: {type(failure).__name__}")


@implementer(IBodyProducer)
class _Body:
    """Written along with the headers. Sent later, it would wait on the peer's delayed ACK."""

    def __init__(self, data: bytes) -> None:
        self._data, self.length = data, len(data)

    def startProducing(self, consumer: Any) -> Deferred[None]:
        consumer.write(self._data)
        return succeed(None)

    def pauseProducing(self) -> None:
        """There is nothing left to produce."""

    resumeProducing = stopProducing = pauseProducing


class _Reader(Protocol):
    """Collects a body. It hangs up at the size limit, and when it is cancelled."""

    transport: Any

    def __init__(self) -> None:
        self.finished: Deferred[bytes | None] = Deferred(lambda _: self.transport.loseConnection())
        self._body = bytearray()

    def dataReceived(self, data: bytes) -> None:
        self._body += data
        if len(self._body) > LIMITS.body_bytes and not self.finished.called:
            self.transport.loseConnection()
            self.finished.callback(None)

    def connectionLost(self, reason: twisted.Failure = connectionDone) -> None:
        if self.finished.called:
            return
        is_whole = reason.check(client.ResponseDone, PotentialDataLoss)
        self.finished.callback(bytes(self._body) if is_whole else None)
