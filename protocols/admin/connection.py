"""The ADMIN server's requests."""

from base64 import b64decode
from functools import cache
from importlib.resources import files
from typing import cast
from urllib.parse import parse_qsl

from uniform.actors.messages.results import Affected, Rows
from uniform.actors.session.alerts import why_offline
from uniform.actors.session.execute import execute
from uniform.grammar import statements as st
from uniform.grammar.errors import Code, UniformError, brief
from uniform.grammar.options.servers import AdminOptions
from uniform.grammar.values import to_json
from uniform.grammar.version import VERSION
from uniform.protocols.admin import metrics
from uniform.protocols.admin.server import AdminServer
from uniform.protocols.admin.survey import survey
from uniform.protocols.http.channel import HttpChannel
from uniform.protocols.http.request import HttpRequest
from uniform.protocols.web.requests import host_name, is_an_address
from uniform.protocols.web.responses import Rejected, Response

_ROWS_PEEKED, _LONGEST_PEEK = 20, 4000
_FILES = {
    "/": ("index.html", "text/html"),
    "/style.css": ("style.css", "text/css"),
    **{
        f"/{name}.js": (f"{name}.js", "text/javascript")
        for name in ("app", "chart", "dom", "graph")
    },
}
_GUARDS = [
    ("Content-Security-Policy", "default-src 'self'; img-src data:; frame-ancestors 'none'"),
    ("X-Content-Type-Options", "nosniff"),
    ("Cache-Control", "no-store"),
]
_STATUSES = {Code.DENIED: 403, Code.NO_TABLE: 404, Code.INTERNAL: 500}


class AdminConnection(HttpChannel):
    async def respond(self, request: HttpRequest) -> Response:
        path, _, query = request.target.partition("?")
        if path in ("/healthz", "/leader"):
            trouble = (path == "/leader" and self._why_not_leading()) or await self._trouble()
            return Response.of_text(503 if trouble else 200, f"{trouble or 'ok'}\n")
        self._check_host(request)
        self._log_in(request)
        if request.method not in (("POST",) if path == "/api/redrive" else ("GET", "HEAD")):
            raise Rejected(405, f"{brief(path)} does not take a {request.method}")
        try:
            kind, body = await self._content(request, path, dict(parse_qsl(query)).get("table", ""))
        except UniformError as refusal:
            raise Rejected(_STATUSES.get(refusal.code, 409), refusal.cause) from None
        return Response(200, [("Content-Type", kind), *_GUARDS], body)

    async def _content(self, request: HttpRequest, path: str, table: str) -> tuple[str, bytes]:
        if path in _FILES:
            return f"{_FILES[path][1]}; charset=utf-8", _file(_FILES[path][0])
        if path == "/metrics":
            return metrics.CONTENT_TYPE, await metrics.metrics(self.session)
        answer: object
        if path == "/api/state":
            answer = await self._state(table)
        elif path == "/api/rows":
            found = await execute(self.session, st.Select(table, limit=_ROWS_PEEKED, peek=True))
            answer = list(map(_cut, found.rows)) if isinstance(found, Rows) else []
        elif path == "/api/redrive":
            self._check_origin(request)
            moved = await execute(self.session, st.Redrive(table))
            answer = moved.count if isinstance(moved, Affected) else 0
        else:
            raise Rejected(404, "there is no such page")
        return "application/json", to_json(answer)

    async def _state(self, plotted: str) -> object:
        session, seen = self.session, await survey(self.session)
        tables = [each["Name"] for each in seen["tables"] if plotted in ("", each["Name"])]
        return seen | {
            "history": cast(AdminServer, self.owner).history.of(tables),
            "status": session.context.status(),
            "now": session.context.clock.wall_seconds(),
            "trouble": self._why_not_leading() or await self._trouble(),
            "version": VERSION,
            "role": session.context.log.role,
            "user": session.user,
        }

    def _why_not_leading(self) -> str:
        """It names no address, since /leader needs no login."""
        context = self.session.context
        if context.directory.refusal:
            return "standby"
        return "no recent commit" if context.cluster and not context.cluster.leader() else ""

    async def _trouble(self) -> str:
        return await why_offline(self.session)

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
            rejection.response.headers.append(
                ("WWW-Authenticate", 'Basic realm="Uniform", charset="UTF-8"')
            )
            raise rejection from None


@cache
def _file(name: str) -> bytes:
    return files(__package__).joinpath("static", name).read_bytes()


def _cut(row: bytes) -> str:
    """As text, since a browser would round a row's large numbers."""
    text = row[:_LONGEST_PEEK].lstrip().decode(errors="ignore")
    return text if len(row) <= _LONGEST_PEEK else f"{text}… ({len(row)} bytes in all)"
