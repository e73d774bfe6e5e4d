"""The ADMIN server's requests."""

from base64 import b64decode
from collections.abc import Awaitable, Callable
from functools import cache
from importlib.resources import files
from typing import cast
from urllib.parse import parse_qsl

from msgspec import convert, json

from uniform.actors.session.alerts import why_offline
from uniform.actors.session.session import Session
from uniform.grammar.errors import Code, UniformError, brief
from uniform.grammar.options.servers import AdminOptions
from uniform.grammar.values import UNREADABLE_JSON, to_json
from uniform.protocols.admin import actions, browsing, metrics
from uniform.protocols.admin.selection import Asked
from uniform.protocols.admin.server import AdminServer
from uniform.protocols.admin.state import state
from uniform.protocols.http.channel import HttpChannel
from uniform.protocols.http.request import HttpRequest
from uniform.protocols.web.requests import host_name, is_an_address
from uniform.protocols.web.responses import Rejected, Response

_TYPES = {"html": "text/html", "css": "text/css", "js": "text/javascript"}
_LOOKS: dict[str, Callable[[Session, Asked], Awaitable[object]]] = {
    "rows": browsing.page_of_rows,
    "row": browsing.one_row,
    "preview": actions.preview,
}
_GUARDS = [
    ("Content-Security-Policy", "default-src 'self'; img-src data:; frame-ancestors 'none'"),
    ("X-Content-Type-Options", "nosniff"),
    ("Cache-Control", "no-store"),
]
_STATUSES = {
    Code.SYNTAX: 400,
    Code.BAD_VALUE: 400,
    Code.DENIED: 403,
    Code.NO_TABLE: 404,
    Code.INTERNAL: 500,
}


class AdminConnection(HttpChannel):
    async def respond(self, request: HttpRequest) -> Response:
        path, _, query = request.target.partition("?")
        if path in ("/healthz", "/leader"):
            trouble = self._why_not_leading() if path == "/leader" else ""
            trouble = trouble or await why_offline(self.session)
            return Response.of_text(503 if trouble else 200, f"{trouble or 'ok'}\n")
        self._check_host(request)
        self._log_in(request)
        action = path.removeprefix("/api/")
        changes = action in actions.NAMES
        if request.method not in (("POST",) if changes else ("GET", "HEAD")):
            raise Rejected(405, f"{brief(path)} does not take a {request.method}")
        if changes:
            self._check_origin(request)
        try:
            kind, body = await self._content(path, query, request.body)
        except UniformError as refusal:
            raise Rejected(_STATUSES.get(refusal.code, 409), refusal.cause) from None
        return Response(200, [("Content-Type", kind), *_GUARDS], body)

    async def _content(self, path: str, query: str, body: bytes) -> tuple[str, bytes]:
        session, name = self.session, path.removeprefix("/api/")
        if file := _files().get(path):
            return file
        if path == "/metrics":
            return metrics.CONTENT_TYPE, await metrics.metrics(session)
        answer: object
        if name == "state":
            history = cast(AdminServer, self.owner).history
            answer = await state(session, history, _asked_in(query, body))
        elif name in _LOOKS:
            answer = await _LOOKS[name](session, _asked_in(query, body))
        elif name in actions.NAMES:
            answer = await actions.perform(session, name, _asked_in(query, body))
        else:
            raise Rejected(404, "there is no such page")
        return "application/json", to_json(answer)

    def _why_not_leading(self) -> str:
        """It names no address, since /leader needs no login."""
        context = self.session.context
        if context.directory.refusal:
            return "standby"
        return "no recent commit" if context.cluster and not context.cluster.leader() else ""

    def _check_host(self, request: HttpRequest) -> None:
        """Guards against DNS rebinding, by which any web page could be of our origin."""
        host = request.named.get("host", "localhost")
        known = [each.lower() for each in cast(AdminOptions, self.owner.options).hosts]
        if not (is_an_address(host) or host_name(host) in known):
            raise Rejected(403, f"{brief(host_name(host))} is not among this server's Hosts")

    def _check_origin(self, request: HttpRequest) -> None:
        """Any browser names the origin of a POST, and other clients need not."""
        ours = [f"{scheme}://{request.named.get('host')}" for scheme in ("http", "https")]
        if request.named.get("origin", ours[0]) not in ours:
            raise Rejected(403, "a page of another origin may not change anything")

    def _log_in(self, request: HttpRequest) -> None:
        session = self.session
        session.user, session.grant = "", self.guest_for(request)
        if not session.context.users.known:
            if session.grant.is_locked:
                raise Rejected(403, session.grant.login_error().cause)
            return
        scheme, _, token = request.named.get("authorization", "").partition(" ")
        try:
            name, _, password = b64decode(token if scheme.lower() == "basic" else "").partition(
                b":"
            )
            session.log_in(name.decode(), password, str.encode)
        except (ValueError, UniformError):
            rejection = Rejected(401, "log in as one of Uniform's users")
            # A challenge would hang the page's request behind a dialog, so it could not say why.
            if not request.target.startswith("/api/"):
                challenge = 'Basic realm="Uniform", charset="UTF-8"'
                rejection.response.headers.append(("WWW-Authenticate", challenge))
            raise rejection from None


@cache
def _files() -> dict[str, tuple[str, bytes]]:
    """By path, the type and the content of each."""
    found = {
        f"/{file.name}": (f"{_TYPES[suffix]}; charset=utf-8", file.read_bytes())
        for file in files("uniform.protocols.admin").joinpath("static").iterdir()
        if (suffix := file.name.rpartition(".")[2]) in _TYPES
    }
    return found | {"/": found["/index.html"]}


def _asked_in(query: str, body: bytes) -> Asked:
    try:
        given = dict(parse_qsl(query, errors="strict")) | json.decode(body or b"{}", type=dict)
        return convert(given, Asked, strict=False)
    except UNREADABLE_JSON as failure:
        raise Rejected(400, brief(failure)) from None
