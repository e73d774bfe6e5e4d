"""The HTTP channel and the HTTP server's options."""

import gzip
import re
import select
from base64 import b64decode

import pytest
import redis

from tests.support.process import read_to_end
from tests.support.wire import expect
from tests.web.test_head_cache import facts_of
from uniform.protocols.http.codec import HttpParser

POST = b"POST /x HTTP/1.1\r\nHost: h\r\n"
H2C = b"Connection: Upgrade, HTTP2-Settings\r\nUpgrade: h2c\r\nHTTP2-Settings: AAMA\r\n"
CHUNKED = b"Transfer-Encoding: chunked\r\n\r\n2;x=y\r\nbo\r\n2\r\ndy\r\n0\r\nLate: 1\r\n\r\n"
GOOD = {
    "a length": POST + b"Content-Length: 4\r\n\r\nbody",
    "chunked": POST + CHUNKED,
    "h2c with a length": POST + H2C + b"Content-Length: 4\r\n\r\nbody",
    "h2c, chunked": POST + H2C + CHUNKED,
}
BAD = {
    "garbage": (b"\x16\x03\x01\x02\0", 400),
    "no Host": (b"GET / HTTP/1.1\r\n\r\n", 400),
    "two Hosts": (POST + b"Host: i\r\n\r\n", 400),
    "two lengths": (POST + b"Content-Length: 1\r\nContent-Length: 2\r\n\r\nab", 400),
    "a length and chunks": (POST + b"Content-Length: 4\r\n" + CHUNKED, 400),
    "another coding": (POST + b"Transfer-Encoding: gzip, chunked\r\n\r\n0\r\n\r\n", 400),
    "a bad chunk": (POST + b"Transfer-Encoding: chunked\r\n\r\nzz\r\n", 400),
    "a folded header": (POST + b"A: b\r\n c\r\n\r\n", 400),
    "CONNECT": (b"CONNECT h:1 HTTP/1.1\r\nHost: h\r\n\r\n", 400),
    "a vast length": (POST + b"Content-Length: 99999999999\r\n\r\n", 413),
    "a long header": (POST + b"A: " + b"a" * 70_000 + b"\r\n\r\n", 431),
    "an endless header": (POST + b"A: " + b"a" * 200_000, 431),
    "many headers": (POST + b"A: a\r\n" * 20_000 + b"\r\n", 431),
    "a long target": (b"GET /" + b"a" * 70_000, 431),
}


def parsed(data, size):
    parser = HttpParser()
    events = [e for at in range(0, len(data), size) for e in parser.feed(data[at : at + size])]
    return events, parser.failure and parser.failure.response.status


@pytest.mark.parametrize("data", GOOD.values(), ids=GOOD)
def test_whole_byte_by_byte_and_with_trailing_bytes(data):
    events, failure = parsed(data * 2, 9999)
    assert [(e.target, e.body, "late" in e.named) for e in events] == [("/x", b"body", False)] * 2
    assert failure is None
    for again in (data * 2, data * 2 + b"GET / HT"):
        same, failure = parsed(again, 1)
        assert (list(map(facts_of, same)), failure) == (list(map(facts_of, events)), None)


@pytest.mark.parametrize(("data", "status"), BAD.values(), ids=BAD)
def test_a_bad_request_is_refused_however_it_arrives_and_queues_nothing(direct, data, status):
    assert parsed(data, 1) == ([], status)
    connection = direct.server.socket(direct.port)
    connection.sendall(data)
    assert read_to_end(connection).startswith(b"HTTP/1.1 %d " % status)
    assert direct.depths() == [0, 0]


def test_an_endless_chunked_body_is_cut_off():
    chunk = b"10000\r\n%b\r\n" % bytes(65_536)
    assert parsed(POST + b"Transfer-Encoding: chunked\r\n\r\n" + chunk * 200, 65_535) == ([], 413)


def test_pipelined_requests_are_answered_in_order_until_one_says_close(direct):
    direct.mix()
    connection = direct.server.socket(direct.port)
    closing = b"HEAD /x HTTP/1.1\r\nHost: h\r\nConnection: close\r\n\r\n"
    connection.sendall(b"".join(GOOD.values()) + closing + GOOD["chunked"])
    for n in range(5):
        request = direct.take()
        assert b64decode(request["u_body"]) == (b"body" if n < 4 else b"")
        direct.reply(request, b"<%d>" % n)
    answers = read_to_end(connection)
    assert re.findall(rb"<(\d)>", answers) == [b"0", b"1", b"2", b"3"]
    assert (answers.count(b"Content-Length: 3\r\n"), direct.depths()) == (5, [0, 0])


@pytest.mark.parametrize(("header", "answers"), [(b"", 1), (b"Connection: keep-alive\r\n", 2)])
def test_http_1_0(direct, header, answers):
    connection = direct.server.socket(direct.port)
    connection.sendall(b"GET / HTTP/1.0\r\n%b\r\nGET / HTTP/1.0\r\n\r\n" % header)
    assert read_to_end(connection).count(b" 202 ") == answers


def test_100_continue(direct):
    connection = direct.server.socket(direct.port)
    connection.sendall(POST + b"Expect: 100-continue\r\nContent-Length: 2\r\n\r\n")
    expect(connection, b"HTTP/1.1 100 Continue\r\n\r\n")
    connection.sendall(b"ok")
    expect(connection, b"HTTP/1.1 202 ")


@pytest.mark.parametrize(
    ("opening", "drip"),
    [
        (POST, b""),
        (POST, b"A: a\r\n"),
        (b"", b"\r\n"),
        (POST + b"Content-Length: 99\r\n\r\n", b"x"),
    ],
    ids=["a stall", "headers", "empty lines", "a body"],
)
def test_a_client_that_drips_its_request_is_timed_out(direct, opening, drip):
    direct.alter(TimeoutMs=300)
    connection = direct.server.socket(direct.port)
    connection.sendall(opening)
    while not select.select([connection], [], [], 0.05)[0]:
        connection.sendall(drip)
    expect(connection, b"HTTP/1.1 408 ")


@pytest.mark.parametrize(
    ("path", "script"),
    [
        ("/a/../b.php?x=../..", "/srv/b.php"),
        ("//etc/passwd", "/srv/etc/passwd"),
        ("/a/%2e%2e/.hidden/", "/srv/.hidden/"),
        ("http://other//etc/passwd", "/srv/etc/passwd"),
        ("/../etc/passwd", None),
        ("/a/%2e%2e%2f%2E%2E/etc/passwd", None),
        ("/a#/../b", None),
        ("/a.php%00.png", None),
    ],
)
def test_no_path_leads_out_of_the_document_root(direct, path, script):
    direct.alter(DocumentRoot="/srv")
    assert direct.fetch("GET", path).status == (202 if script else 400)
    rows = direct.server.run(
        f"SELECT SCRIPT_FILENAME AS s, DOCUMENT_ROOT AS r FROM {direct.requests}"
    )
    assert rows == ([{"s": script, "r": "/srv"}] if script else [])


@pytest.mark.parametrize(
    ("given", "script"), [("app.php", "/srv/app.php"), ("/app.php", "/app.php")]
)
def test_script_filename_fixes_the_script(direct, given, script):
    direct.alter(DocumentRoot="/srv", ScriptFilename=given)
    direct.fetch("GET", "/other.php")
    assert direct.take()["SCRIPT_FILENAME"] == script


def test_robots(direct):
    direct.alter(Robots="Disallow: /")
    assert (direct.fetch("GET", "/robots.txt").body, direct.depths()) == (b"Disallow: /", [0, 0])


def test_https_redirect(direct):
    direct.alter(HttpsRedirect=True, HttpsRedirectHeader="X-Scheme", HttpsRedirectOn="plain")
    response = direct.fetch("POST", "/a?b", Host="example.com", X_Scheme="plain")
    assert (response.status, response.headers["Location"]) == (308, "https://example.com/a?b")
    assert direct.fetch(Host="example.com@evil", X_Scheme="plain").status == 400
    assert (direct.fetch(X_Scheme="tls").status, direct.depths()) == (202, [1, 0])


@pytest.mark.parametrize(("accepted", "zipped"), [("br, gzip;q=0.5", True), ("gzip;q=0", False)])
def test_gzip(direct, accepted, zipped):
    direct.mix()
    direct.alter(Gzip=True)
    response = direct.answered_with({"body": b"x" * 1000}, Accept_Encoding=accepted)
    assert (gzip.decompress(response.body) if zipped else response.body) == b"x" * 1000
    assert response.headers["Vary"] == "Accept-Encoding"


def test_a_servers_table_cannot_be_dropped(direct):
    with pytest.raises(redis.ResponseError, match="in use by server"):
        direct.server.run(f"DROP TABLE {direct.requests}")
