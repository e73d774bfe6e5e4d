"""A head that is read by its precedent must come out as httptools would have read it."""

import pytest

from uniform.protocols.http.codec import HttpParser
from uniform.protocols.http.head_cache import cache_for
from uniform.protocols.http.request import HttpRequest

FIRST = (
    b"POST /x HTTP/1.1\r\nHost: h\r\nConnection: keep-alive\r\nX-Sign: abc\r\n"
    b"Content-Length: 4\r\n\r\nbody"
)
# With it before FIRST, every value has been seen to change.
EARLIER = (
    b"POST /w HTTP/1.1\r\nHost: g\r\nConnection: Keep-Alive\r\nX-Sign: z\r\n"
    b"Content-Length: 0\r\n\r\n"
)
CHANGES = [
    (b"abc", b"abc"),
    *((b"abc", value) for value in (b"", b" a", b"a ", b"a\tb", b"a: b", b"a" * 70_000)),
    *((b"abc", b"a\r\n" + line) for line in (b" b", b"Host: i", b"Transfer-Encoding: chunked")),
    *((b": 4", b": " + size) for size in (b"0", b"3", b"5", b"04", b"+4", b"4, 4", b"99999999")),
    *((b"X-Sign: abc", line) for line in (b"Content-Length: 3", b"Expect: 100-continue")),
    *((b"/x", target) for target in (b"/y?a=%20", b"*", b"http://h/x", b"/" + b"a" * 70_000)),
    (b"keep-alive", b"close"),
    (b"POST", b"CONNECT"),
    (b"1.1", b"1.0"),
    (b"Host: h\r\n", b""),
    (b"body", b"body" + FIRST),
]


def facts_of(event):
    if not isinstance(event, HttpRequest):
        return event
    start = event.method, event.target, event.version
    return start, list(event.headers), dict(event.named), event.keep_alive, event.body


def outcome(*pieces):
    parser = HttpParser()
    events = [facts_of(event) for piece in pieces if piece for event in parser.feed(piece)]
    return events, parser.failure and parser.failure.response.status, parser.mid_request


def assert_read_alike(second):
    head, blank_line, body = second.partition(b"\r\n\r\n")
    expected = outcome(EARLIER + FIRST + second + FIRST)
    assert outcome(EARLIER, FIRST, second, FIRST) == expected
    assert outcome(EARLIER, FIRST, head + blank_line, body[:1], body[1:], FIRST) == expected
    assert outcome(EARLIER, FIRST, head + blank_line, body, FIRST) == expected


def test_values_that_have_changed_before_need_no_parser():
    [earlier], [first] = HttpParser().feed(EARLIER), HttpParser().feed(FIRST)
    third = FIRST.replace(b"abc", b"new value").replace(b"/x", b"/z?q")
    assert facts_of(cache_for(first, cache_for(earlier, None)).read(third)) == outcome(third)[0][0]


@pytest.mark.parametrize("change", CHANGES, ids=lambda change: repr(change[1][:30]))
def test_a_changed_head(change):
    assert_read_alike(FIRST.replace(*change))


def test_any_byte_anywhere():
    for at in range(len(FIRST)):
        for byte in range(256):
            assert_read_alike(FIRST[:at] + bytes([byte]) + FIRST[at + 1 :])


def test_a_head_that_awaits_its_body_is_a_request_in_progress():
    assert outcome(FIRST, FIRST.removesuffix(b"body")) == (outcome(FIRST)[0], None, True)
