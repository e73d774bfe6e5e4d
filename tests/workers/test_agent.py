"""The HTTP client that sinks share: how it reads answers, and when it uses a connection again."""

import gzip
import json
import socket
from base64 import b64decode
from contextlib import suppress
from threading import Thread

import pytest
from twisted.internet.defer import Deferred
from twisted.internet.testing import MemoryReactorClock, StringTransport

from tests.workers.test_web_sinks import ship, slack, web  # noqa: F401
from uniform.grammar.limits import LIMITS
from uniform.grammar.options.addresses import split_url
from uniform.protocols.http.requester import NotHttp, ResponseReader, header_lines, request
from uniform.protocols.sinks.agent import Agent
from uniform.protocols.sinks.trust import Authorities

# ruff: noqa: F811

OK = b"HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nok"
CHUNKED = b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n"
# The status, the body, and whether the connection can be used again.
ANSWERS = {
    "plain": (OK, 200, b"ok", True),
    "interim": (b"HTTP/1.1 100 Go\r\n\r\nHTTP/1.1 103 Hint\r\nA: b\r\n\r\n" + OK, 200, b"ok", True),
    "chunks": (CHUNKED + b"1;x=y\r\no\r\n1\r\nk\r\n0\r\nTrailer: t\r\n\r\n", 200, b"ok", True),
    "bare line feeds": (b"HTTP/1.1 201\nContent-Length: 2\n\nok", 201, b"ok", True),
    "no content": (b"HTTP/1.1 204 No Content\r\n\r\n", 204, b"", True),
    "close": (OK.replace(b"OK", b"OK\r\nConnection: close"), 200, b"ok", False),
    "1.0": (OK.replace(b"1.1", b"1.0"), 200, b"ok", False),
    "until closed": (b"HTTP/1.1 200 OK\r\n\r\nok", 200, b"ok", False),
    "cut in the body": (OK[:-1], 200, None, False),
    "cut in the head": (OK[:25], 200, None, False),
    "cut in the status": (OK[:12], 0, None, False),
    "cut in the chunks": (CHUNKED + b"2\r\nok\r\n", 200, None, False),
    "bad chunk": (CHUNKED + b"zz\r\n", 200, None, False),
    "coded": (CHUNKED.replace(b"ch", b"gzip, ch") + b"1\r\nx\r\n0\r\n\r\n", 200, None, True),
}


def read(data, step, reader=None):
    reader = reader or ResponseReader()
    for at in range(0, len(data), step):
        if not reader.is_over:
            reader.feed(data[at : at + step])
    if not reader.is_over:
        reader.feed_end(is_orderly=True)
    return reader.status, reader.body, reader.keeps_alive


@pytest.mark.parametrize("step", [1, 7, 1000])
@pytest.mark.parametrize("name", ANSWERS)
def test_an_answer_reads_the_same_in_any_pieces(name, step):
    data, *expected = ANSWERS[name]
    assert list(read(data, step)) == expected


@pytest.mark.parametrize("extra", [OK, b"x"])
def test_what_follows_an_answer_spoils_only_its_connection(extra):
    assert read(OK + extra, 1000) == (200, b"ok", False)


def test_the_answer_to_a_head_has_no_body_and_the_next_has():
    (reader := ResponseReader()).expect(is_for_head=True)
    assert read(OK[:-2], 1000, reader) == (200, b"", True)
    reader.expect(is_for_head=False)
    assert read(OK, 1000, reader) == (200, b"ok", True)


@pytest.mark.parametrize(
    "data", [b"220 mail\r\n", b"HTTP/1.1 2000 OK\r\n\r\n", b"HTTP/1.1 100 Go\r\n\r\n" * 10_000]
)
def test_an_answer_without_a_status_is_not_waited_out(data):
    with pytest.raises(NotHttp):
        ResponseReader().feed(data)


@pytest.mark.parametrize("opening", [OK[:17] + b"A: ", CHUNKED + b"0\r\nA: ", CHUNKED + b"1;"])
def test_no_part_of_an_answer_can_go_on_for_ever(opening):
    (reader := ResponseReader()).feed(opening)
    for _ in range(LIMITS.header_bytes // 1000 + 1):
        if not reader.is_over:
            reader.feed(b"x" * 1000)
    assert (reader.is_over, reader.status, reader.body) == (True, 200, None)


def test_no_text_can_add_a_line_to_a_request():
    assert header_lines([("x-a", "b\r\nC: d\ne")]) == "X-A: b C: d e\r\n"
    with pytest.raises(ValueError, match="token"):
        header_lines([("A: b\r\nC", "d")])
    for method, target in (("GET /", "/"), ("GET", "/ HTTP/1.1\r\nA: b")):
        with pytest.raises(ValueError, match="forbidden"):
            request(method, target, "", b"")


class Script:
    """A server that gives each request the next of these answers. None is to hang up."""

    def __init__(self, *answers):
        self.seen, self._answers = [], list(answers)
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.url = f"http://127.0.0.1:{self._listener.getsockname()[1]}"
        Thread(target=self._serve, daemon=True).start()

    def close(self):
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()

    def _serve(self):
        with suppress(OSError):
            for number in range(100):
                with self._listener.accept()[0] as link, suppress(ConnectionError):
                    while data := link.recv(65536):
                        self.seen.append((number, data.split()[0].decode()))
                        if (answer := self._answers.pop(0)) is None:
                            break
                        link.sendall(answer)


@pytest.mark.parametrize(("method", "retried"), [("GET", 0), ("POST", 1)])
def test_only_a_safe_request_is_repeated_unasked_if_an_old_connection_ends(
    ship, keep, method, retried
):
    script = keep(Script(OK, None, OK))
    shown = ship("HTTP", *[{"REQUEST_METHOD": method}] * 2, Url=script.url)
    assert (shown["Delivered"], shown["Retried"]) == (2, retried)
    assert script.seen == [(0, method), (0, method), (1, method)]


def test_a_second_answer_is_not_taken_for_that_of_the_next_row(server, ship, keep):
    script = keep(Script(OK + OK.replace(b"ok", b"no"), OK))
    ship("HTTP", {}, {}, Url=script.url, ReplyTable=(replies := server.table()))
    bodies = [b64decode(row["u_body"]) for row in server.run(f"SELECT * FROM {replies}")]
    assert (bodies, script.seen) == ([b"ok", b"ok"], [(0, "POST"), (1, "POST")])


def test_rows_too_large_for_one_write_arrive_whole_and_in_order(ship, web):
    rows = [{"text": letter * size} for letter, size in zip("abc", (1, 8_000_000, 1))]
    for row in rows:
        row["u_id"] = row["text"][0]
    ship("HTTP", *rows, Url=web.url)
    assert [json.loads(each.body)["text"] for each in web.requests] == [r["text"] for r in rows]


def test_an_apis_answer_that_gunzips_past_the_limit_is_not_read(ship, slack):
    body = gzip.compress(b'{"ok": true}' + b" " * LIMITS.body_bytes, compresslevel=1)
    slack.answer = lambda _: (200, body, ("Content-Encoding", "gzip"))
    assert "nothing readable" in ship("SLACK", {}, Retries=0, **slack.options)["LastError"]


def test_a_connection_that_is_left_idle_is_closed():
    class Transport(StringTransport):
        def setTcpNoDelay(self, is_on):
            pass

    reactor, transport = MemoryReactorClock(), Transport()
    agent = Agent(reactor, split_url("http://127.0.0.1:1", "Url"), Authorities(""))
    Deferred.fromCoroutine(agent.ask("GET", "/", "", b""))
    protocol = reactor.tcpClients[0][2].buildProtocol(None)
    protocol.makeConnection(transport)
    for _ in range(5):
        protocol.dataReceived(OK)
        reactor.advance(100)
        Deferred.fromCoroutine(agent.ask("GET", "/", "", b""))
    protocol.dataReceived(OK)
    assert (len(reactor.tcpClients), transport.disconnecting) == (1, False)
    reactor.pump([120, 120])
    assert (transport.disconnecting, reactor.getDelayedCalls()) == (True, [])
