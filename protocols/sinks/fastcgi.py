"""PUSH_TO_FASTCGI: a request for each row, on a connection of its own, as nginx makes them."""

import posixpath
import re
from typing import Any

from twisted.internet.abstract import isIPAddress
from twisted.internet.defer import CancelledError, Deferred
from twisted.internet.error import ConnectError, ConnectingCancelledError, DNSLookupError
from twisted.internet.protocol import Protocol, connectionDone
from twisted.python import failure as twisted

from uniform.actors.worker.context import WorkerContext
from uniform.actors.worker.pipeline import LeasedRow, PermanentError, TransientError
from uniform.grammar.errors import UniformError, brief
from uniform.grammar.formats.statuses import read_status
from uniform.grammar.limits import LIMITS
from uniform.grammar.options.addresses import split_host
from uniform.grammar.options.worker_classes import FastcgiPushOptions
from uniform.protocols.fastcgi import requester
from uniform.protocols.fastcgi.codec import Ending, NotFastcgi
from uniform.protocols.sinks.answers import HttpAnswer
from uniform.protocols.sinks.backends import Backend
from uniform.protocols.sinks.captured import CapturedRequest
from uniform.protocols.sinks.endpoints import connect, tcp_endpoint
from uniform.protocols.sinks.single_use import SingleUseTransport

# With these, php-fpm changes its settings or runs a script other than SCRIPT_FILENAME.
_WITHHELD = {"PATH_TRANSLATED", "REDIRECT_URL", "HTTP_PROXY"}
_WITHHELD_PREFIXES = ("PHP_", "ORIG_", "FCGI_")
_end_of_head = re.compile(rb"(?:\A|\n)\r?\n").search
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
        options = worker.options
        self._root = options.document_root.encode().decode("latin-1")
        self._script_filename = options.script_filename.encode().decode("latin-1")
        self._reactor: Any = worker.clock
        self._address = options.socket_path() or split_host(options.host, options.port, "Host")
        self._is_ip_address = isIPAddress(self._address[0])

    async def ask(self, row: LeasedRow) -> HttpAnswer:
        may_be_captured = row.may_have(b"REQUEST_METHOD") or row.may_have(b"u_body")
        if not may_be_captured or {"REQUEST_METHOD", "u_body"}.isdisjoint(fields := row.fields()):
            request = CapturedRequest({}, [("Content-Type", "application/json")], row.data)
        else:
            request = CapturedRequest.of(fields)
        try:
            data = requester.request(self._params(request), request.body)
        except ValueError as name:
            raise PermanentError(f"{brief(name)} is too long for a FastCGI parameter") from None
        conversation = _Conversation()
        try:
            if isinstance(self._address, str) or self._is_ip_address:
                SingleUseTransport(self._reactor, self._address, conversation, data)
            else:
                await connect(tcp_endpoint(self._reactor, *self._address), conversation)
                conversation.transport.write(data)
            output = await conversation.finished
        except ConnectingCancelledError:
            raise CancelledError from None
        except (ConnectError, DNSLookupError) as failure:
            raise TransientError(f"cannot connect: {failure}") from None
        return _read_answer(output, conversation.logged())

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
        return {
            name: value
            for name, value in params.items()
            if not (name in _WITHHELD or name.startswith(_WITHHELD_PREFIXES))
        }

    def _script(self, params: dict[str, str]) -> dict[str, str]:
        root, script = self._root, self._script_filename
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
        if isinstance(reason.value, ConnectError):
            self._end(reason.value)
        cause = "the backend closed the connection before it had answered"
        self._end(TransientError(f"{cause}: {logged}" if (logged := self.logged()) else cause))

    def logged(self) -> str:
        """PHP's fatal error, or else the first line. A stack trace would show a row's values."""
        text = self._reader.stderr.decode(errors="replace").strip()
        return fatal[0] if (fatal := _FATAL_ERROR.search(text)) else text.partition("\n")[0]

    def _end(self, outcome: bytes | Exception) -> None:
        if self.finished.called:
            return
        # An orderly close would wait for ever to send a body that the backend never read.
        self.transport.abortConnection()
        if isinstance(outcome, Exception):
            self.finished.errback(outcome)
        else:
            self.finished.callback(outcome)


def _read_answer(output: bytes, logged: str) -> HttpAnswer:
    gap = _end_of_head(output)
    head_bytes, body = (gap.start(), output[gap.end() :]) if gap else (len(output), b"")
    if gap is None and head_bytes <= LIMITS.header_bytes:
        raise PermanentError(f"the backend's answer has no headers{': ' * bool(logged)}{logged}")
    # Headers past the limit are not read, but the script has run, and must not be run again.
    lines = output[: min(head_bytes, LIMITS.header_bytes)].decode("latin-1").split("\n")
    pairs = [line.partition(":") for line in lines]
    headers = [(name, value.strip(" \t\r")) for name, colon, value in pairs if colon]
    named = {name.lower(): value for name, value in headers}
    try:
        status, reason = read_status(named.get("status", 302 if "location" in named else 200))
    except UniformError:
        raise PermanentError("the backend's answer has a Status that cannot be read") from None
    is_usable = head_bytes <= LIMITS.header_bytes and len(body) <= LIMITS.body_bytes
    return HttpAnswer(status, reason, headers, body if is_usable else None, logged)
