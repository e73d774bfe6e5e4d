"""Reads a head by how it differs from the one before it on the same connection.

A client's next head is its last one with a new length, signature or target. So the last is kept as
a template, with a blank for each value that has been seen to change, and only those need checking.
This never refuses a request: whatever does not fit the template is left to httptools.
"""

import re
from typing import Final

from uniform.grammar.limits import LIMITS
from uniform.protocols.http.request import HttpRequest

# An idle connection keeps its last head, so a long one is not cached.
LONGEST_HEAD: Final = 4096

_NEEDS_PARSING: Final = frozenset(("transfer-encoding", "expect", "upgrade", "proxy-connection"))
# In place of a header's position.
_TARGET: Final = -1
_ONLY_PRINTABLE: Final = bytes([byte if 32 <= byte < 127 else 32 for byte in range(256)])
_SPACE: Final = 32
_is_path: Final = re.compile(rb"/[\w.~!$&'()*+,;=:@/?%-]*").fullmatch


class _Blank:
    def __init__(self, before: str, position: int, name: str, value: str) -> None:
        self.before = before.encode("latin-1")
        self.position, self.name, self.key = position, name, name.lower()
        self.value = value.encode("latin-1")


class HeadCache:
    """Begins as a head that passed every check, and is changed in place by each that it reads."""

    def __init__(self, request: HttpRequest, varying: set[int]) -> None:
        # An idle connection should not keep a body.
        self._request, self._varying = _with_body(request, b""), varying
        self.body_size = len(request.body)
        self._blanks: list[_Blank] = []
        text = f"{request.method} "
        if _TARGET in varying:
            self._blanks.append(_Blank(text, _TARGET, "", request.target))
            text = ""
        else:
            text += request.target
        text += f" HTTP/{request.version}"
        for position, (name, value) in enumerate(request.headers):
            text += f"\r\n{name}: "
            if position in varying and name.lower() != "connection":
                self._blanks.append(_Blank(text, position, name, value))
                text = ""
            else:
                text += value
        self._ending = f"{text}\r\n\r\n".encode("latin-1")

    def read(self, data: bytes) -> HttpRequest | None:
        """It is for the caller to hold the request's body to `body_size`."""
        at = 0
        for blank in self._blanks:
            start = at + len(blank.before)
            if data[at:start] != blank.before:
                return None
            at = data.find(b" " if blank.position == _TARGET else b"\r", start)
            if not start < at < LONGEST_HEAD:
                return None
            if (value := data[start:at]) != blank.value and not self._fill(blank, value):
                return None
        end = at + len(self._ending)
        if data[at:end] != self._ending or end > LIMITS.header_bytes:
            return None
        return _with_body(self._request, data[end:])

    def _fill(self, blank: _Blank, value: bytes) -> bool:
        if value.translate(_ONLY_PRINTABLE) != value or value[0] == _SPACE or value[-1] == _SPACE:
            return False
        if blank.key == "content-length":
            if not (value.isdigit() and len(value) < 10 and int(value) <= LIMITS.body_bytes):
                return False
            self.body_size = int(value)
        request, text = self._request, value.decode("ascii")
        if blank.position != _TARGET:
            request.headers[blank.position], request.named[blank.key] = (blank.name, text), text
        elif _is_path(value):
            request.target = text
        else:
            return False
        blank.value = value
        return True

    def varying_up_to(self, request: HttpRequest) -> set[int]:
        """The positions whose values have changed, if the request has the same header names."""
        last = self._request
        if [name for name, _ in last.headers] != [name for name, _ in request.headers]:
            return set()
        changed = {at for at, header in enumerate(request.headers) if header != last.headers[at]}
        return self._varying | changed | (set() if request.target == last.target else {_TARGET})


def cache_for(request: HttpRequest, earlier: HeadCache | None) -> HeadCache | None:
    has_repeats = len(request.named) < len(request.headers)
    if has_repeats or not (request.keep_alive and _NEEDS_PARSING.isdisjoint(request.named)):
        return None
    return HeadCache(request, earlier.varying_up_to(request) if earlier else set())


def _with_body(head: HttpRequest, body: bytes) -> HttpRequest:
    return HttpRequest(head.method, head.target, head.version, head.headers, head.named, True, body)
