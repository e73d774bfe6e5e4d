"""PUSH_TO_FASTCGI: a request for each row, on a connection of its own, as nginx makes them."""

import posixpath
import re
from typing import Any

from twisted.internet.defer import CancelledError, Deferred
from twisted.internet.endpoints import UNIXClientEndpoint
from twisted.internet.error import ConnectError, ConnectingCancelledError, DNSLookupError
from twisted.internet.protocol import Factory, Protocol, connectionDone
from twisted.python import failure as twisted

from uniform.actors.worker.context import WorkerContext
from uniform.actors.worker.pipeline import DeliveryError, LeasedRow, PermanentError, TransientError
from uniform.grammar.errors import UniformError, brief
from uniform.grammar.formats.statuses import read_status
from uniform.grammar.limits import LIMITS
from uniform.grammar.options.addresses import split_host
from uniform.grammar.options.worker_classes import FastcgiPushOptions
from uniform.protocols.fastcgi import requester
from uniform.protocols.fastcgi.codec import Ending, NotFastcgi
from uniform.protocols.sinks.answers import HttpAnswer
from uniform.protocols.sinks.backends import Backend, CapturedRequest
from uniform.protocols.sinks.endpoints import tcp_endpoint

# With these, php-fpm changes its settings or runs a script other than SCRIPT_FILENAME.
_is_withheld = re.compile(r"(?:PHP|ORIG|FCGI)_.*|PATH_TRANSLATED|REDIRECT_URL|HTTP_PROXY").fullmatch
_FATAL_ERROR = re.compile(r"PHP (?:Fatal|Parse) error:.*")
_DEFAULTS = {
    "GATEWAY_INTERFACE": "CGI/1.1",
    "SERVER_PROTOCOL": "HTTP/1.1",
    "REQUEST_METHOD": "POST",
    "REQUEST_URI": "/",
    "QUERY_STRING": "",
}


class FastcgiBackend(Backend):
    # A script that redirects has run.
    refuses_from = 400

    def __init__(self, worker: WorkerContext[FastcgiPushOptions]) -> None:
        self._options = options = worker.options
        self._reactor: Any = worker.clock
        self._factory = Factory.forProtocol(_Conversation)
        self._factory.noisy = False
        self._address = options.socket_path() or split_host(options.host, options.port, "Host")

    async def ask(self, row: LeasedRow) -> HttpAnswer:
        if {"REQUEST_METHOD", "u_body"}.isdisjoint(fields := row.fields()):
            request = CapturedRequest({}, [("Content-Type", "application/json")], row.data)
        else:
            request = CapturedRequest.of(fields)
        try:
            data = requester.request(self._params(request).items(), request.body)
        except ValueError as name:
            raise PermanentError(f"{brief(name)} is too long for a FastCGI parameter") from None
        conversation = await self._connect()
        conversation.transport.write(data)
        return _read_answer(await conversation.finished, conversation.logged())

    async def _connect(self) -> Any:
        endpoint: Any
        if isinstance(self._address, str):
            endpoint = UNIXClientEndpoint(self._reactor, self._address)
        else:
            endpoint = tcp_endpoint(self._reactor, *self._address)
        try:
            return await endpoint.connect(self._factory)
        except ConnectingCancelledError:
            raise CancelledError from None
        except (ConnectError, DNSLookupError) as failure:
            raise TransientError(f"cannot connect: {failure}") from None

    def _params(self, request: CapturedRequest) -> dict[str, str]:
        headers: dict[str, str] = {}
        for name, value in request.headers:
            name = f"HTTP_{name.upper().replace('-', '_')}"
            headers[name] = f"{headers[name]}, {value}" if name in headers else value
        content_type = {"CONTENT_TYPE": headers.get("HTTP_CONTENT_TYPE", "")}
        params = _DEFAULTS | content_type | request.variables | headers
        if request.body or params.get("CONTENT_LENGTH"):
            params["CONTENT_LENGTH"] = str(len(request.body))
        params |= self._script(params)
        return {name: value for name, value in params.items() if not _is_withheld(name)}

    def _script(self, params: dict[str, str]) -> dict[str, str]:
        root, script = (
            text.encode().decode("latin-1")
            for text in (self._options.document_root, self._options.script_filename)
        )
        inside = script or posixpath.normpath(f"/{params.get('SCRIPT_NAME', '')}").lstrip("/")
        path = posixpath.join(root, inside)
        return {"SCRIPT_FILENAME": path, "DOCUMENT_ROOT": root or posixpath.dirname(path)}


class _Conversation(Protocol):
    transport: Any

    def __init__(self) -> None:
        self._reader = requester.OutputReader()
        self.finished: Deferred[bytes] = Deferred(lambda _: self.transport.abortConnection())

    def dataReceived(self, data: bytes) -> None:
        reader = self._reader
        try:
            reader.feed(data)
        except NotFastcgi:
            self._end(TransientError("the backend does not speak FastCGI"))
        if reader.ending == Ending.COMPLETE or reader.is_too_large:
            self._end(bytes(reader.output))
        elif reader.ending is not None:
            self._end(TransientError("the backend is overloaded, or is not a responder"))

    def connectionLost(self, reason: twisted.Failure = connectionDone) -> None:
        cause = "the backend closed the connection before it had answered"
        self._end(TransientError(f"{cause}: {logged}" if (logged := self.logged()) else cause))

    def logged(self) -> str:
        """PHP's fatal error, or else the first line. A stack trace would show a row's values."""
        text = self._reader.stderr.decode(errors="replace").strip()
        return fatal[0] if (fatal := _FATAL_ERROR.search(text)) else text.partition("\n")[0]

    def _end(self, outcome: bytes | DeliveryError) -> None:
        if self.finished.called:
            return
        # An orderly close would wait for ever to send a body that the backend never read.
        self.transport.abortConnection()
        if isinstance(outcome, DeliveryError):
            self.finished.errback(outcome)
        else:
            self.finished.callback(outcome)


def _read_answer(output: bytes, logged: str) -> HttpAnswer:
    gap = re.search(rb"(?:\A|\n)\r?\n", output)
    head_bytes, body = (gap.start(), output[gap.end() :]) if gap else (len(output), b"")
    if gap is None and head_bytes <= LIMITS.header_bytes:
        raise PermanentError(f"the backend's answer has no headers{': ' * bool(logged)}{logged}")
    # Headers past the limit are not read, but the script has run, and must not be run again.
    lines = output[: min(head_bytes, LIMITS.header_bytes)].decode("latin-1").split("\n")
    pairs = (line.partition(":") for line in lines)
    headers = [(name, value.strip(" \t\r")) for name, colon, value in pairs if colon]
    named = {name.lower(): value for name, value in headers}
    try:
        status, reason = read_status(named.get("status", 302 if "location" in named else 200))
    except UniformError:
        raise PermanentError("the backend's answer has a Status that cannot be read") from None
    is_usable = head_bytes <= LIMITS.header_bytes and len(body) <= LIMITS.body_bytes
    return HttpAnswer(status, reason, headers, body if is_usable else None, logged)
