"""Calls to services' APIs, by treq on top of the agent. It asks for gzip, and decodes it."""

from base64 import b64encode
from contextlib import suppress
from http.cookiejar import CookieJar
from typing import Any
from urllib.parse import SplitResult, unquote, urlsplit

from hyperlink import EncodedURL
from treq.client import HTTPClient
from twisted.internet.defer import Deferred, succeed
from twisted.internet.protocol import Protocol, connectionDone
from twisted.python.failure import Failure
from twisted.web.client import ResponseFailed
from twisted.web.http_headers import Headers as TwistedHeaders
from twisted.web.iweb import IAgent, IBodyProducer, IResponse
from zope.interface import implementer

from uniform.grammar.limits import LIMITS
from uniform.protocols.http.requester import header_lines
from uniform.protocols.sinks.agent import Agent
from uniform.protocols.sinks.answers import HttpAnswer
from uniform.protocols.sinks.trust import Authorities

JSON = {"Content-Type": "application/json; charset=utf-8"}
USER_AGENT = {"user-agent": "Uniform"}
# Gzip can grow a thousandfold, so the limit on a body is checked after each piece of this size.
_PIECE_BYTES = 16 * 1024


def basic_auth(user: str, password: str) -> dict[str, str]:
    return {"Authorization": f"Basic {b64encode(f'{user}:{password}'.encode()).decode()}"}


def origin_and_auth(url: SplitResult) -> tuple[str, dict[str, str]]:
    """The scheme and host, and the header that stands for any user and password before them."""
    origin = f"{url.scheme}://{url.netloc.rpartition('@')[2]}"
    if url.username is None:
        return origin, {}
    return origin, basic_auth(unquote(url.username), unquote(url.password or ""))


class Web:
    """Redirects are not followed, and cookies are not kept."""

    def __init__(self, reactor: Any, ca_file: str) -> None:
        self._reactor, self._agents = reactor, _Agents(reactor, Authorities(ca_file))
        cookies: Any = _NoCookies()
        self._client = HTTPClient(self._agents, cookies)

    async def call(self, method: str, url: str, headers: dict[str, str], body: bytes) -> HttpAnswer:
        named = USER_AGENT | {name.lower(): value for name, value in headers.items()}
        response: Any = await self._client.request(
            method,
            _Uri.from_text(url),
            headers=TwistedHeaders({name: [value] for name, value in named.items()}),
            data=_Body(body),
            allow_redirects=False,
            unbuffered=True,
            reactor=self._reactor,
        )
        response.deliverBody(reader := _Reader())
        return HttpAnswer(
            response.code, response.phrase.decode("latin-1"), _pairs(response.headers), reader.body
        )

    def close(self) -> None:
        self._agents.close()


def _pairs(headers: TwistedHeaders) -> list[tuple[str, str]]:
    return [
        (name.decode("latin-1"), value.decode("latin-1"))
        for name, values in headers.getAllRawHeaders()
        for value in values
    ]


class _Uri(EncodedURL):
    """A URL that is ASCII already. treq would put its host through IDNA, which refuses names that
    DNS has, such as order_api."""

    def to_uri(self) -> "_Uri":
        return self


class _NoCookies(CookieJar):
    """Cookies are not even read, since one that is not ASCII would fail a good answer."""

    def extract_cookies(self, response: Any, request: Any) -> None:
        pass

    def add_cookie_header(self, request: Any) -> None:
        pass


@implementer(IAgent)
class _Agents:
    """What treq takes for Twisted's agent. Slack may name another host for an upload."""

    def __init__(self, reactor: Any, authorities: Authorities) -> None:
        self._reactor, self._authorities = reactor, authorities
        self._by_origin: dict[tuple[str, str], Agent] = {}

    def request(
        self, method: bytes, uri: bytes, headers: Any = None, bodyProducer: Any = None
    ) -> Deferred[Any]:
        return Deferred.fromCoroutine(
            self._ask(method.decode(), urlsplit(uri.decode()), headers, bodyProducer.data)
        )

    def close(self) -> None:
        for agent in self._by_origin.values():
            agent.close()

    async def _ask(
        self, method: str, url: SplitResult, headers: TwistedHeaders, body: bytes
    ) -> "_Response":
        if (agent := self._by_origin.get(origin := (url.scheme, url.netloc))) is None:
            agent = self._by_origin[origin] = Agent(self._reactor, url, self._authorities)
        host = [] if headers.hasHeader(b"host") else [("Host", agent.host_header)]
        target = f"{url.path or '/'}{'?' * bool(url.query)}{url.query}"
        return _Response(
            await agent.ask(method, target, header_lines(host + _pairs(headers)), body)
        )


@implementer(IResponse)
class _Response:
    """It has all come already, so its body is delivered at once."""

    version: Any = (b"HTTP", 1, 1)
    request: Any = None
    previousResponse: Any = None

    def __init__(self, answer: HttpAnswer) -> None:
        self.code, self.phrase = answer.status, answer.reason.encode("latin-1")
        self.headers, self.length = TwistedHeaders(), len(answer.body or b"")
        for name, value in answer.headers:
            self.headers.addRawHeader(name, value.encode("latin-1"))
        self._body = answer.body

    def deliverBody(self, protocol: Any) -> None:
        """Unless the body is whole and within the limit, the protocol is told of no end to it."""
        if self._body is None:
            return
        with suppress(ResponseFailed, _TooLarge):
            for at in range(0, len(self._body), _PIECE_BYTES):
                protocol.dataReceived(self._body[at : at + _PIECE_BYTES])
            protocol.connectionLost(connectionDone)

    def setPreviousResponse(self, response: Any) -> None:
        self.previousResponse = response


@implementer(IBodyProducer)
class _Body:
    """treq would otherwise wrap the bytes in a file, to be read in pieces on timers."""

    def __init__(self, data: bytes) -> None:
        self.data, self.length = data, len(data)

    def startProducing(self, consumer: Any) -> Deferred[None]:
        consumer.write(self.data)
        return succeed(None)

    def pauseProducing(self) -> None:
        """There is nothing left to produce."""

    resumeProducing = stopProducing = pauseProducing


class _TooLarge(Exception):
    pass


class _Reader(Protocol):
    def __init__(self) -> None:
        self.body: bytes | None = None
        self._read = bytearray()

    def dataReceived(self, data: bytes) -> None:
        self._read += data
        if len(self._read) > LIMITS.body_bytes:
            raise _TooLarge

    def connectionLost(self, reason: Failure = connectionDone) -> None:
        self.body = bytes(self._read)
