"""The HTTP client that sinks share, and what a status means for a delivery."""

from base64 import b64encode
from collections.abc import Mapping
from contextlib import suppress
from email.utils import parsedate_to_datetime
from time import time
from typing import Any
from urllib.parse import SplitResult, unquote

from msgspec import Struct
from treq.client import HTTPClient
from twisted.internet.defer import CancelledError, Deferred, succeed
from twisted.internet.error import ConnectError, ConnectingCancelledError, DNSLookupError
from twisted.internet.protocol import Protocol, connectionDone
from twisted.python import failure as twisted
from twisted.web import client
from twisted.web.http import PotentialDataLoss
from twisted.web.http_headers import Headers as TwistedHeaders
from twisted.web.iweb import IBodyProducer
from zope.interface import implementer

from uniform.actors.worker.pipeline import DeliveryError, PermanentError, TransientError
from uniform.grammar.formats.statuses import REASONS
from uniform.grammar.limits import LIMITS
from uniform.grammar.values import UNREADABLE_JSON, Fields, from_json
from uniform.protocols.sinks.trust import https_policy
from uniform.protocols.web.requests import Headers

JSON = {"Content-Type": "application/json; charset=utf-8"}


class Answer(Struct):
    status: int
    reason: str
    headers: Headers
    # None if it was cut short, or too large to keep.
    body: bytes | None

    def json(self) -> Fields:
        """Empty unless the body is a JSON object."""
        with suppress(*UNREADABLE_JSON):
            if isinstance(fields := from_json(self.body or b""), dict):
                return fields
        return {}

    def refusal(self, detail: object = "") -> DeliveryError:
        return refusal_for(self.status, detail, self._retry_after())

    def _retry_after(self) -> float:
        text = next((v.strip() for name, v in self.headers if name.lower() == "retry-after"), "")
        try:
            return (
                float(text)
                if text.isdecimal()
                else parsedate_to_datetime(text).timestamp() - time()
            )
        except (ValueError, OverflowError):
            return 0


def refusal_for(status: int, detail: object = "", retry_after: float = 0) -> DeliveryError:
    cause = f"the destination answered {status} {REASONS.get(status, '')}".rstrip()
    cause += f": {detail}" if detail else ""
    is_transient = status >= 500 or status in (408, 429)
    return TransientError(cause, retry_after) if is_transient else PermanentError(cause)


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
        self._pool.maxPersistentPerHost = connections
        self._pool._factory.noisy = False
        self._agent = client.Agent(reactor, https_policy(ca_file), pool=self._pool)

    async def call(self, method: str, url: str, headers: Mapping[str, str], body: bytes) -> Answer:
        asking = HTTPClient(self._agent).request(
            method,
            url,
            headers=TwistedHeaders(
                {k: [v] for k, v in {"User-Agent": "Uniform", **headers}.items()}
            ),
            data=_Body(body),
            allow_redirects=False,
            unbuffered=True,
        )
        return await _answer(asking)

    async def replay(self, method: str, url: str, headers: Headers, body: bytes) -> Answer:
        """Beneath treq, which would spell the URL its own way and negotiate its own encoding."""
        sent = TwistedHeaders()
        for name, value in headers:
            sent.addRawHeader(name, value.encode("latin-1"))
        producer = _Body(body) if body else None
        return await _answer(self._agent.request(method.encode(), url.encode(), sent, producer))

    def close(self) -> None:
        self._pool.closeCachedConnections()


async def _answer(asking: Deferred[Any]) -> Answer:
    try:
        response = await asking
        response.deliverBody(reader := _Reader())
        body = await reader.finished
    except (CancelledError, ConnectingCancelledError):
        raise CancelledError from None
    except (ConnectError, DNSLookupError) as failure:
        raise TransientError(f"cannot connect: {failure}") from None
    except (client.ResponseFailed, client.RequestTransmissionFailed) as failure:
        if any(reason.check(CancelledError) for reason in failure.reasons):
            raise CancelledError from None
        raise TransientError(
            f"the connection failed: {failure.reasons[0].getErrorMessage()}"
        ) from None
    except Exception as failure:
        # Twisted has a dozen more ways to say that a connection went wrong.
        raise TransientError(f"the connection failed: {type(failure).__name__}") from None
    headers = [
        (name.decode("latin-1"), value.decode("latin-1"))
        for name, values in response.headers.getAllRawHeaders()
        for value in values
    ]
    return Answer(response.code, response.phrase.decode("latin-1"), headers, body)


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
    """Unlike treq's, it stops at a limit and hangs up when it is cancelled."""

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
