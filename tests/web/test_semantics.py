"""What RFC 9110 asks of a server that stands between a client and a backend."""

import gzip

import pytest

from tests.support.process import read_to_end
from tests.workers import stand_ins

BODY = b"a" * 1000


@pytest.fixture
def zipping(direct):
    direct.mix()
    direct.alter(Gzip=True)
    return lambda columns, **headers: direct.answered_with(
        {"body": BODY} | columns, Accept_Encoding="gzip", **headers
    )


@pytest.mark.parametrize("tag", ['"v1"', 'W/"v1"'])
def test_gzip_weakens_an_etag(zipping, tag):
    response = zipping({"ETag": tag, "Accept_Ranges": "bytes"})
    assert (response.getheader("ETag"), response.getheader("Accept-Ranges")) == ('W/"v1"', None)
    assert gzip.decompress(response.body) == BODY


def test_gzip_leaves_alone_what_must_not_be_transformed(zipping):
    for response in (
        zipping({"ETag": '"v1"', "Cache_Control": "public, No-Transform"}),
        zipping({"ETag": '"v1"'}, Cache_Control="no-transform"),
        zipping({"ETag": '"v1"', "Content_Digest": "sha-256=:YQ==:"}),
    ):
        assert (response.body, response.getheader("ETag")) == (BODY, '"v1"')


def test_a_205_has_no_body(zipping):
    response = zipping({"Status": 205})
    assert (response.body, response.getheader("Content-Length")) == (b"", "0")
    assert response.getheader("Content-Encoding") is None


def test_options_for_the_whole_server_is_answered_and_not_queued(direct):
    response = direct.fetch("OPTIONS", "*")
    assert (response.status, response.body, direct.depths()) == (200, b"", [0, 0])
    assert direct.fetch("GET", "*").status == 400


def relayed(site, keep, lines):
    client = site.server.socket(site.port)
    client.sendall(f"GET / HTTP/1.0\r\nHost: x\r\n{lines}\r\n".encode())
    read_to_end(client)
    web = keep(stand_ins.WebService())
    site.server.start_worker("PUSH_TO_HTTP", site.requests, Url=web.url)
    site.server.await_worker(site.requests, Delivered=1)
    site.server.drop_workers()
    return web.requests[0].headers


def test_a_relay_keeps_odd_names_unless_they_shadow_a_header(direct, keep):
    odd = "api_key: 1\r\nX.Sig: 2\r\nStatus: 3\r\n"
    shadows = "X-Real-Ip: real\r\nX_Real_Ip: no\r\nx_forwarded_for: no\r\nContent_Length: 9\r\n"
    seen = relayed(direct, keep, odd + shadows)
    assert [seen[name] for name in ("api_key", "X.Sig", "Status")] == ["1", "2", "3"]
    assert [name for name in seen if "_" in name] == ["Api_key"]


@pytest.mark.parametrize(
    ("lines", "scheme"), [("", "http"), ("Forwarded: proto=https\r\n", "https")]
)
def test_a_relay_passes_on_the_clients_scheme(direct, keep, lines, scheme):
    assert relayed(direct, keep, lines).get_all("X-Forwarded-Proto") == [scheme]


def test_a_redirect_goes_by_the_first_of_several_proxies(direct):
    direct.alter(HttpsRedirect=True)
    assert direct.fetch(X_Forwarded_Proto="http, https").status == 301
    assert direct.fetch(X_Forwarded_Proto="https, http").status == 202
