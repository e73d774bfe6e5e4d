"""A blocking client of etcd's JSON gateway. Each thread has its own."""

import re
import ssl
import time
from http import HTTPStatus
from typing import Any, TypeAlias, TypeVar

import msgspec
from msgspec import Struct, field

from uniform.actors.cluster.http_link import HttpLink

T = TypeVar("T")
Operation: TypeAlias = dict[str, Any]

# After so long, the same request goes to the next member. It doubles once all have failed.
_FIRST_TIMEOUT_SECONDS = 0.5
_LONGEST_TIMEOUT_SECONDS = 2
# Hashing a password takes etcd a while.
_LOGIN_SECONDS = 5
_PAUSE_SECONDS = 0.05
_INVALID_ARGUMENT, _UNAUTHENTICATED = 3, 16
_QUOTA = re.compile(rb"^etcd_server_quota_backend_bytes (\S+)$", re.MULTILINE)


class EtcdSettings(Struct, frozen=True):
    urls: list[str]
    tls: ssl.SSLContext | None = None
    user: str = ""
    password: str = ""


class EtcdError(Exception):
    """The request may or may not have taken effect. `code` is gRPC's, if a member gave one."""

    def __init__(self, cause: str, code: int = 0) -> None:
        super().__init__(cause)
        self.code = code


class Value(Struct):
    key: bytes
    mod_revision: int
    value: bytes = b""


class _Range(Struct):
    kvs: list[Value] = []


class _Response(Struct):
    response_range: _Range | None = None


class _Header(Struct):
    revision: int


class Answer(Struct):
    header: _Header
    succeeded: bool = False
    responses: list[_Response] = []

    @property
    def ranges(self) -> list[list[Value]]:
        """What each `get` found, in order."""
        return [each.response_range.kvs for each in self.responses if each.response_range]


class _Status(Struct):
    in_use: int = field(name="dbSizeInUse")


class _Token(Struct):
    token: str


class _Refusal(Struct):
    message: str
    code: int = 0


def put(key: bytes, value: bytes) -> Operation:
    return {"request_put": {"key": key, "value": value}}


def get(key: bytes, end: bytes = b"", keys_only: bool = False, limit: int = 0) -> Operation:
    return {"request_range": {"key": key, "range_end": end, "keys_only": keys_only, "limit": limit}}


def delete(key: bytes, end: bytes = b"") -> Operation:
    return {"request_delete_range": {"key": key, "range_end": end}}


def only_if(conditions: list[Operation], then: list[Operation]) -> Operation:
    return {"request_txn": {"compare": conditions, "success": then}}


def revision_of(found: list[Value]) -> int:
    return found[0].mod_revision if found else 0


def last_written_at(key: bytes, revision: int) -> Operation:
    """The revision is 0 for a key that is not there."""
    return {"key": key, "target": "MOD", "result": "EQUAL", "mod_revision": revision}


def is_there(key: bytes) -> Operation:
    return {"key": key, "target": "MOD", "result": "GREATER", "mod_revision": 0}


def end_of(prefix: bytes) -> bytes:
    """The first key past all that start with it."""
    return prefix[:-1] + bytes([prefix[-1] + 1])


class Etcd:
    """Each method tries one member, and raises EtcdError. The next call then goes to another."""

    def __init__(self, settings: EtcdSettings) -> None:
        # This machine's address, as etcd sees it.
        self.local_host = ""
        self._settings = settings
        self._member = self._failures = 0
        self._link: HttpLink | None = None
        self._token = ""

    def txn(
        self,
        conditions: list[Operation],
        then: list[Operation],
        otherwise: list[Operation] | None = None,
    ) -> Answer:
        request = {"compare": conditions, "success": then}
        request |= {"failure": otherwise} if otherwise else {}
        return self._call("kv/txn", request, Answer)

    def compact(self, revision: int) -> None:
        self._call("kv/compaction", {"revision": revision}, object)

    def bytes_in_use(self) -> int:
        return self._call("maintenance/status", {}, _Status).in_use

    def quota(self) -> int | None:
        """Only its metrics tell."""
        found = _QUOTA.search(self._exchange("GET", "/metrics", b"", _LONGEST_TIMEOUT_SECONDS))
        return int(float(found[1])) if found else None

    def close(self) -> None:
        if self._link:
            self._link.close()
        self._link = None

    def _call(self, path: str, request: object, kind: type[T]) -> T:
        if self._settings.user and not self._token:
            login = {"name": self._settings.user, "password": self._settings.password}
            self._token = self._post("auth/authenticate", login, _Token, _LOGIN_SECONDS).token
        doublings = min(self._failures // len(self._settings.urls), 8)
        seconds = min(_FIRST_TIMEOUT_SECONDS * 2**doublings, _LONGEST_TIMEOUT_SECONDS)
        return self._post(path, request, kind, seconds)

    def _post(self, path: str, request: object, kind: type[T], seconds: float) -> T:
        body = self._exchange("POST", f"/v3/{path}", msgspec.json.encode(request), seconds)
        try:
            # The gateway sends numbers as strings.
            return msgspec.json.decode(body, type=kind, strict=False)
        except msgspec.MsgspecError:
            raise self._failed("its answer is not etcd's") from None

    def _exchange(self, method: str, path: str, body: bytes, seconds: float) -> bytes:
        try:
            if self._link is None:
                self._link = HttpLink(
                    self._settings.urls[self._member], self._settings.tls, seconds
                )
                self.local_host = self._link.local_host
            reply = self._link.exchange(method, path, self._token, body, seconds)
        except OSError as failure:
            raise self._failed(failure.strerror or str(failure)) from None
        if not reply.keeps_alive:
            self.close()
        if reply.status != HTTPStatus.OK:
            raise self._refused(reply.status, bytes(reply.body))
        self._failures = 0
        return bytes(reply.body)

    def _refused(self, status: int, data: bytes) -> EtcdError:
        try:
            refusal = msgspec.json.decode(data, type=_Refusal)
        except msgspec.MsgspecError:
            refusal = _Refusal(f"HTTP {status}: {data[:200].decode(errors='replace').strip()!r}")
        if refusal.code in (_INVALID_ARGUMENT, _UNAUTHENTICATED):
            self._token = ""
        return self._failed(refusal.message, refusal.code)

    def _failed(self, cause: str, code: int = 0) -> EtcdError:
        urls, failed = self._settings.urls, self._settings.urls[self._member]
        self.close()
        self._member, self._failures = (self._member + 1) % len(urls), self._failures + 1
        if self._failures >= len(urls):
            time.sleep(_PAUSE_SECONDS)
        return EtcdError(f"{failed}: {cause}", code)
