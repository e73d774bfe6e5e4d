"""PUSH_TO_HTTP: replays a captured request, and posts any other row as JSON."""

import re
from collections.abc import Awaitable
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
from uniform.grammar.values import Fields, decoder_of
from uniform.protocols.http.requester import header_lines
from uniform.protocols.sinks.agent import Agent
from uniform.protocols.sinks.answers import HttpAnswer
from uniform.protocols.sinks.backends import Backend
from uniform.protocols.sinks.captured import CapturedRequest, other_headers
from uniform.protocols.sinks.trust import Authorities
from uniform.protocols.sinks.web import JSON, USER_AGENT, origin_and_auth
from uniform.protocols.web import forwarded
from uniform.protocols.web.requests import OTHER_HEADERS, Headers
from uniform.protocols.web.responses import FRAMING, is_token

_NOT_REPLAYED = {*FRAMING, "content-length", "expect", "host", "proxy", "proxy-authorization"}
_PRINTABLE = "".join(map(chr, range(0x21, 0x7F))).replace("#", "")
_is_printable = re.compile(r'[!"$-~]*').fullmatch
_is_unreserved = re.compile(r"[A-Za-z0-9._~-]*").fullmatch


class HttpBackend(Backend):
    def __init__(self, worker: WorkerContext[HttpPushOptions]) -> None:
        options = worker.options
        _, self._auth = origin_and_auth(url := split_url(options.url, "Url"))
        self._path, self._query = Template(url.path, "Url"), Template(url.query, "Url")
        self._columns = tuple(self._path.columns | self._query.columns)
        self._given_headers = options.headers
        self._signing_secrets, self._now = options.signing_secrets(), worker.now
        self._agent = Agent(worker.clock, url, Authorities(options.ca_file))
        self._use_values(list(options.headers.values()))

    def ask(self, row: LeasedRow) -> Awaitable[HttpAnswer]:
        path, query = self._path_and_query(row)
        if (values := list(map(renewed, self._given_headers.values()))) != self._values:
            self._use_values(values)
        if row.may_have(b"REQUEST_METHOD") and "REQUEST_METHOD" in (fields := row.fields()):
            return self._replay(row, fields, path, query)
        body, lines = row.data.lstrip(), self._lines_for_json
        if self._signing_secrets:
            lines = header_lines((self._for_json | self._signature(row, body)).items())
        return self._agent.ask("POST", f"{path or '/'}{'?' * bool(query)}{query}", lines, body)

    def close(self) -> None:
        self._agent.close()

    def _use_values(self, values: list[str]) -> None:
        """Those of the Headers option, which change when a secret's file is renewed."""
        given = self._auth | _checked(dict(zip(self._given_headers, values)))
        self._values, self._own = values, _in_lower_case(given)
        host = {"host": self._agent.host_header}
        self._for_json = host | USER_AGENT | _in_lower_case(JSON) | self._own
        self._lines_for_json = header_lines(self._for_json.items())

    def _path_and_query(self, row: LeasedRow) -> tuple[str, str]:
        if not self._columns:
            return self._path.texts[0], self._query.texts[0]
        fields, escape = decoder_of(self._columns)(row.data), partial(quote, safe="")
        path, query = self._path.render(fields, escape), self._query.render(fields, escape)
        if self._path.fields and _has_dot_segment(path):
            raise PermanentError("a field would make . or .. a part of the URL's path")
        return path, query

    def _replay(
        self, row: LeasedRow, fields: Fields, path: str, query: str
    ) -> Awaitable[HttpAnswer]:
        request = CapturedRequest.of(fields)
        method = request.variables.get("REQUEST_METHOD", "")
        if not is_token(method) or method.upper() == "CONNECT":
            raise PermanentError("REQUEST_METHOD is not a method that can be replayed")
        target, headers = _target(path.rstrip("/"), query, request), self._replayed(request, row)
        if OTHER_HEADERS in fields:
            headers += _distinct(other_headers(fields), headers)
        return self._agent.ask(method, target, header_lines(headers), request.body)

    def _signature(self, row: LeasedRow, body: bytes) -> dict[str, str]:
        keys = [standard_key(renewed(each), "SigningSecret") for each in self._signing_secrets]
        # A dot would blur where the id ends, in what is signed.
        message_id = quote(row.column("u_id"), safe="").replace(".", "%2E")
        return standard_headers(keys, message_id, int(self._now()), body)

    def _replayed(self, request: CapturedRequest, row: LeasedRow) -> list[tuple[str, str]]:
        """The request's headers, as a reverse proxy would send them."""
        named = {name.lower(): value for name, value in request.headers}
        ours = {"host": self._agent.host_header, "u-id": _escaped(row.column("u_id"))}
        if "host" in named:
            ours["x-forwarded-host"] = named["host"]
        scheme = request.variables.get("REQUEST_SCHEME", "")
        if forwarded.is_forwarded(named):
            scheme = forwarded.scheme_in(request.headers, scheme)
        if scheme:
            ours["x-forwarded-proto"] = _escaped(scheme)
        if client := _escaped(request.variables.get("REMOTE_ADDR", ""), ":"):
            earlier = named.get("x-forwarded-for")
            ours["x-forwarded-for"] = f"{earlier}, {client}" if earlier else client
        ours |= self._own
        if self._signing_secrets:
            ours |= self._signature(row, request.body)
        left_out = _NOT_REPLAYED.union(ours)
        if "connection" in named:
            left_out.update(map(str.strip, named["connection"].lower().split(",")))
        return [
            *[pair for pair in request.headers if pair[0].lower() not in left_out],
            *ours.items(),
        ]


def _escaped(text: str, safe: str = "") -> str:
    return text if _is_unreserved(text) else quote(text, safe)


def _in_lower_case(headers: dict[str, str]) -> dict[str, str]:
    return {name.lower(): value for name, value in headers.items()}


def _distinct(others: Headers, sent: Headers) -> Headers:
    """Many backends read X_Real_Ip as X-Real-Ip, so none may shadow a header that a proxy sets."""
    taken = {*_NOT_REPLAYED, *[_as_cgi_reads(name) for name, _ in sent]}
    return [pair for pair in others if _as_cgi_reads(pair[0]) not in taken]


def _as_cgi_reads(name: str) -> str:
    return re.sub("[^a-z0-9]", "-", name.lower())


def _checked(headers: dict[str, str]) -> dict[str, str]:
    for name, value in headers.items():
        if not (is_token(name) and value.isascii() and value.isprintable()):
            raise bad_option("Headers", "must have header names, each with one line of ASCII")
        if name.lower() in FRAMING or name.lower() == "content-length":
            raise bad_option("Headers", f"cannot set {name}")
    return headers


def _target(prefix: str, our_query: str, request: CapturedRequest) -> str:
    uri = request.variables.get("REQUEST_URI", "/")
    if not uri.startswith("/"):
        raise PermanentError("REQUEST_URI does not start with /")
    if not _is_printable(uri):
        uri = quote(uri, safe=_PRINTABLE, encoding="latin-1")
    if prefix and _has_dot_segment(unquote(uri.partition("?")[0])):
        raise PermanentError(
            "REQUEST_URI has . or .. in it, which could lead out of the Url's path"
        )
    return prefix + uri + (f"{'&' if '?' in uri else '?'}{our_query}" if our_query else "")


def _has_dot_segment(path: str) -> bool:
    return not {".", ".."}.isdisjoint(re.split(r"[/\\;]", path))
