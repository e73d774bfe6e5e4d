"""PUSH_TO_HTTP: replays a captured request, and posts any other row as JSON."""

import re
from functools import partial
from urllib.parse import quote, unquote

from uniform.actors.shared.secrets import renewed
from uniform.actors.worker.context import WorkerContext
from uniform.actors.worker.pipeline import LeasedRow, PermanentError
from uniform.grammar.formats.signatures import standard_headers, standard_key
from uniform.grammar.formats.templates import Template
from uniform.grammar.options.addresses import split_url
from uniform.grammar.options.base import bad_option
from uniform.grammar.options.worker_classes import HttpPushOptions
from uniform.protocols.sinks.answers import HttpAnswer
from uniform.protocols.sinks.backends import Backend, CapturedRequest, other_headers
from uniform.protocols.sinks.web import JSON, Web, origin_and_auth
from uniform.protocols.web import forwarded
from uniform.protocols.web.requests import Headers
from uniform.protocols.web.responses import FRAMING, is_token

_NOT_REPLAYED = {*FRAMING, "content-length", "expect", "host", "proxy", "proxy-authorization"}
_PRINTABLE = "".join(map(chr, range(0x21, 0x7F))).replace("#", "")


class HttpBackend(Backend):
    def __init__(self, worker: WorkerContext[HttpPushOptions]) -> None:
        options = worker.options
        self._origin, self._auth = origin_and_auth(url := split_url(options.url, "Url"))
        self._path, self._query = Template(url.path, "Url"), Template(url.query, "Url")
        self._given_headers = _checked(options.headers)
        self._signing_secrets, self._now = options.signing_secrets(), worker.now
        self._web = Web(worker.clock, options.ca_file, options.concurrency)

    async def ask(self, row: LeasedRow) -> HttpAnswer:
        fields, escape = row.fields(), partial(quote, safe="")
        path, query = self._path.render(fields, escape), self._query.render(fields, escape)
        if self._path.fields and _has_dot_segment(path):
            raise PermanentError("a field would make . or .. a part of the URL's path")
        if "REQUEST_METHOD" not in fields:
            url = f"{self._origin}{path or '/'}{'?' * bool(query)}{query}"
            body = row.data.lstrip()
            return await self._web.post(url, JSON | self._headers(row, body), body)
        request = CapturedRequest.of(fields)
        method = request.variables.get("REQUEST_METHOD", "")
        if not is_token(method) or method.upper() == "CONNECT":
            raise PermanentError("REQUEST_METHOD is not a method that can be replayed")
        url = self._origin + _target(path.rstrip("/"), query, request)
        headers = self._replayed(request, row)
        return await self._web.replay(
            method, url, headers + _distinct(other_headers(fields), headers), request.body
        )

    def close(self) -> None:
        self._web.close()

    def _headers(self, row: LeasedRow, body: bytes) -> dict[str, str]:
        given = {name: renewed(value) for name, value in self._given_headers.items()}
        return self._auth | _checked(given) | self._signature(row, body)

    def _signature(self, row: LeasedRow, body: bytes) -> dict[str, str]:
        keys = [standard_key(renewed(each), "SigningSecret") for each in self._signing_secrets]
        if not keys:
            return {}
        # A dot would blur where the id ends, in what is signed.
        message_id = quote(row.column("u_id"), safe="").replace(".", "%2E")
        return standard_headers(keys, message_id, int(self._now()), body)

    def _replayed(self, request: CapturedRequest, row: LeasedRow) -> list[tuple[str, str]]:
        """The request's headers, as a reverse proxy would send them."""
        named = {name.lower(): value for name, value in request.headers}
        ours = {"u-id": quote(row.column("u_id"), safe="")}
        if "host" in named:
            ours["x-forwarded-host"] = named["host"]
        if scheme := forwarded.scheme_in(
            request.headers, request.variables.get("REQUEST_SCHEME", "")
        ):
            ours["x-forwarded-proto"] = quote(scheme, safe="")
        if client := quote(request.variables.get("REMOTE_ADDR", ""), safe=":"):
            earlier = named.get("x-forwarded-for")
            ours["x-forwarded-for"] = f"{earlier}, {client}" if earlier else client
        ours |= {name.lower(): value for name, value in self._headers(row, request.body).items()}
        left_out = {
            *_NOT_REPLAYED,
            *ours,
            *re.split(r"\s*,\s*", named.get("connection", "").lower()),
        }
        return [
            *(pair for pair in request.headers if pair[0].lower() not in left_out),
            *ours.items(),
        ]


def _distinct(others: Headers, sent: Headers) -> Headers:
    """Many backends read X_Real_Ip as X-Real-Ip, so none may shadow a header that a proxy sets."""
    taken = {*_NOT_REPLAYED, *(_as_cgi_reads(name) for name, _ in sent)}
    return [pair for pair in others if _as_cgi_reads(pair[0]) not in taken]


def _as_cgi_reads(name: str) -> str:
    return re.sub("[^a-z0-9]", "-", name.lower())


def _checked(headers: dict[str, str]) -> dict[str, str]:
    for name, value in headers.items():
        if not (is_token(name) and value.isascii() and value.isprintable()):
            raise bad_option("Headers", "must have header names, each with one line of ASCII")
        if name.lower() in (*FRAMING, "content-length"):
            raise bad_option("Headers", f"cannot set {name}")
    return headers


def _target(prefix: str, our_query: str, request: CapturedRequest) -> str:
    uri = request.variables.get("REQUEST_URI", "/")
    if not uri.startswith("/"):
        raise PermanentError("REQUEST_URI does not start with /")
    uri = quote(uri, safe=_PRINTABLE, encoding="latin-1")
    if prefix and _has_dot_segment(unquote(uri.partition("?")[0])):
        raise PermanentError(
            "REQUEST_URI has . or .. in it, which could lead out of the Url's path"
        )
    return prefix + uri + (f"{'&' if '?' in uri else '?'}{our_query}" if our_query else "")


def _has_dot_segment(path: str) -> bool:
    return not {".", ".."}.isdisjoint(re.split(r"[/\\;]", path))
