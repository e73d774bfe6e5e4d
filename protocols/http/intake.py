"""The HTTP server: each request becomes a row."""

import gzip
import posixpath
import re
from contextlib import suppress
from typing import cast
from urllib.parse import unquote

from uniform.actors.session.exchange import may_store_together
from uniform.grammar.options.servers import HttpOptions, ServerOptions
from uniform.grammar.values import Fields
from uniform.protocols.http.channel import HttpChannel
from uniform.protocols.http.request import HttpRequest
from uniform.protocols.net.transport import Transport
from uniform.protocols.web.forwarded import items_of
from uniform.protocols.web.relay import relay, relay_together
from uniform.protocols.web.requests import request_row
from uniform.protocols.web.responses import Rejected, Response

_HOST = re.compile(r"(\[[0-9A-Fa-f:.]+\]|[A-Za-z0-9._-]*)(?::[0-9]{0,5})?")
_ABSOLUTE_TARGET = re.compile(r"https?://([^/?#]*)(.*)", re.IGNORECASE)
_ACCEPTS_GZIP = re.compile(
    r"(?:^|,)\s*+gzip\s*+(?:,|$|;\s*+q=(?!0\.?0*+\s*+(?:,|$)))", re.IGNORECASE
)
_SMALLEST_WORTH_ZIPPING = 256
# Each of these describes the body's bytes as they are.
_RULE_OUT_GZIP = {
    "content-encoding",
    "content-range",
    "content-md5",
    "digest",
    "content-digest",
    "repr-digest",
}


class HttpConnection(HttpChannel):
    def open(self, transport: Transport) -> None:
        ours, theirs = transport.own_address(), transport.peer
        self._addresses = {
            "REMOTE_ADDR": theirs[0],
            "REMOTE_PORT": str(theirs[1]),
            "SERVER_ADDR": ours[0],
            "SERVER_PORT": str(ours[1]),
        }
        self._addresses["REQUEST_SCHEME"] = "https" if self.owner.tls else "http"
        self._addresses |= {"HTTPS": "on"} if self.owner.tls else {}
        super().open(transport)

    def configure(self, options: ServerOptions) -> None:
        self._options = cast(HttpOptions, options)
        # A client mostly asks for the same thing again, so the last request's variables are kept.
        self._asked: tuple[str | None, ...] = ()
        super().configure(options)

    async def respond(self, request: HttpRequest) -> Response:
        options, row = self._options, self._row_for(request)
        if isinstance(row, Response):
            return row
        response = await relay(self.session, options.table, row)
        if options.gzip:
            _compress(response, request)
        return response

    async def respond_together(self, requests: list[HttpRequest]) -> list[Response]:
        # A proc may have each request wait for its own reply.
        if not may_store_together(self.session, self._options.table):
            return []
        options, rows = self._options, list[Fields]()
        with suppress(Rejected):
            for request in requests:
                row = self._row_for(request)
                if isinstance(row, Response):
                    break
                rows.append(row)
        responses = await relay_together(self.session, options.table, rows)
        if options.gzip:
            for response, request in zip(responses, requests):
                _compress(response, request)
        return responses

    def _row_for(self, request: HttpRequest) -> Fields | Response:
        """Or its response, if it is not to be stored. May raise Rejected."""
        options, named = self._options, request.named
        if options.https_redirect and _wants_https(request, options):
            return _redirect(request)
        asked = request.method, request.target, request.version, named.get("host")
        if asked != self._asked:
            self._variables, self._asked = self._variables_for(request), asked
        variables = self._variables
        is_for_robots = options.robots and variables["DOCUMENT_URI"] == "/robots.txt"
        if is_for_robots and request.method in ("GET", "HEAD"):
            return Response.of_text(200, options.robots)
        variables["CONTENT_TYPE"] = named.get("content-type", "")
        variables["CONTENT_LENGTH"] = named.get("content-length", "")
        return request_row(variables, request.headers, request.body)

    def _variables_for(self, request: HttpRequest) -> dict[str, str]:
        host, uri = _host_and_uri(request)
        raw_path, _, query = uri.partition("?")
        path = _normalised(raw_path)
        variables = {
            "GATEWAY_INTERFACE": "CGI/1.1",
            "SERVER_PROTOCOL": f"HTTP/{request.version}",
            "REQUEST_METHOD": request.method,
            "REQUEST_URI": uri,
            "QUERY_STRING": query,
            "SCRIPT_NAME": path,
            "DOCUMENT_URI": path,
            "CONTENT_TYPE": "",
            "CONTENT_LENGTH": "",
            "SERVER_NAME": host[1],
            **self._addresses,
        }
        if self._options.document_root or self._options.script_filename:
            variables |= _script_variables(self._options, path)
        if host[0]:
            variables["Host"] = host[0]
        return variables


def _redirect(request: HttpRequest) -> Response:
    host, uri = _host_and_uri(request)
    if not host[1]:
        raise Rejected(400, "there is no host to redirect to")
    # Only 308 makes a client send its body again.
    status = 301 if request.method in ("GET", "HEAD") else 308
    return Response(status, [("Location", f"https://{host[0]}{uri}")])


def _host_and_uri(request: HttpRequest) -> tuple[re.Match[str], str]:
    named, uri = request.named.get("host", ""), request.target
    if "#" in uri:
        raise Rejected(400, "the request's target has a fragment")
    if not uri.startswith("/"):
        absolute = _ABSOLUTE_TARGET.fullmatch(uri)
        if absolute is None:
            raise Rejected(400, "the request's target must be a path or an http URL")
        named, uri = absolute[1], "/" + absolute[2].removeprefix("/")
    if (host := _HOST.fullmatch(named)) is None:
        raise Rejected(400, "the host is not a name or an address")
    return host, uri


def _normalised(raw_path: str) -> str:
    """Decoded first, so that no spelling of `..` survives."""
    path = unquote(raw_path, "latin-1")
    if "\0" in path:
        raise Rejected(400, "the path has a zero byte")
    if "/." not in path and "//" not in path:
        return path
    inside = posixpath.normpath(path.lstrip("/"))
    if inside == ".." or inside.startswith("../"):
        raise Rejected(400, "the path leads above the root")
    return "/" if inside == "." else f"/{inside}{'/' * path.endswith(('/', '/.', '/..'))}"


def _script_variables(options: HttpOptions, path: str) -> dict[str, str]:
    root = options.document_root
    script = posixpath.join(root, options.script_filename or path.lstrip("/"))
    variables = {"SCRIPT_FILENAME": script}
    return variables | {"DOCUMENT_ROOT": root} if root else variables


def _wants_https(request: HttpRequest, options: HttpOptions) -> bool:
    """Of the schemes that a chain of proxies lists, the first is the client's."""
    schemes = items_of(request.headers, options.https_redirect_header.lower().replace("_", "-"))
    return bool(schemes) and schemes[0].lower() == options.https_redirect_on.lower()


def _compress(response: Response, request: HttpRequest) -> None:
    if len(response.body) < _SMALLEST_WORTH_ZIPPING or response.status in (204, 205):
        return
    if any(name.lower() in _RULE_OUT_GZIP for name, _ in response.headers):
        return
    if "no-transform" in map(
        str.lower, items_of(response.headers + request.headers, "cache-control")
    ):
        return
    response.headers.append(("Vary", "Accept-Encoding"))
    if _ACCEPTS_GZIP.search(request.named.get("accept-encoding", "")):
        response.body = gzip.compress(response.body, compresslevel=1, mtime=0)
        # A strong ETag promises the very same bytes, and ranges would be of the uncompressed ones.
        response.headers = [
            (name, f"W/{value.removeprefix('W/')}" if name.lower() == "etag" else value)
            for name, value in response.headers
            if name.lower() != "accept-ranges"
        ]
        response.headers.append(("Content-Encoding", "gzip"))
