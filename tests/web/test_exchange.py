"""Requests and responses, both directly over HTTP and through nginx to FastCGI."""

import random
import socket
from base64 import b64decode

import pytest

from tests.support.process import eventually, read_to_end
from tests.web.conftest import finish


def test_a_request_becomes_a_row_and_is_answered_202(site):
    body = random.Random(1).randbytes(300_000)
    headers = {"content_type": "a/b", "USER_AGENT": "caf\xe9"}
    response, row = site.fetch("POST", "/a%20b?c=1", body, **headers), site.take()
    assert (response.status, response.headers["u-reply-id"]) == (202, row["u_id"])
    assert b64decode(row["u_body"]) == body
    expected = {
        "REQUEST_METHOD": "POST",
        "REQUEST_URI": "/a%20b?c=1",
        "QUERY_STRING": "c=1",
        "REMOTE_ADDR": "127.0.0.1",
        "CONTENT_TYPE": "a/b",
        "CONTENT_LENGTH": "300000",
        "Content_Type": "a/b",
        "User_Agent": "caf\xe9",
    }
    assert row.items() >= expected.items()


def test_no_header_forges_a_variable_or_a_reserved_column(site):
    connection = site.server.socket(site.port)
    forged = [
        "REMOTE_ADDR",
        "REMOTE-ADDR",
        "u_id",
        "u-id",
        "U-Reply-Id",
        "u-priority",
        "Status",
        "X_Real_Ip",
    ]
    lines = "".join(f"{name}: forged\r\n" for name in forged)
    connection.sendall(f"GET / HTTP/1.1\r\nHost: x\r\n{lines}\r\n".encode())
    taken = {name for name, value in site.take().items() if value == "forged"}
    assert taken == {"Remote_Addr", "U_Id", "U_Reply_Id", "U_Priority"}


@pytest.mark.parametrize("trouble", ["full", "offline"])
def test_a_table_that_cannot_take_it_gives_503(site, trouble):
    if trouble == "full":
        site.server.redis().rpush(site.requests, *["x"] * 600)
    else:
        site.proc("WRITE_OFFLINE")
    response = site.fetch()
    assert (response.status, response.headers["Retry-After"]) == (503, "1")


def test_a_body_past_the_limit_gives_413_and_queues_nothing(site):
    assert site.fetch("POST", "/", bytes(12_000_001)).status == 413
    assert site.depths() == [0, 0]
    assert site.fetch("POST", "/", bytes(12_000_000)).status == 202


def test_500_clients_each_get_their_own_reply_and_one_more_is_turned_away(site):
    site.mix()
    chance = random.Random(2)
    bodies = [chance.randbytes(chance.randrange(1, 3000)) for _ in range(500)]
    clients = [site.send("POST", "/", body) for body in bodies]
    site.server.await_waiters(site.replies, 500)
    assert (site.fetch().status, site.depths()) == (503, [500, 0])
    requests = site.server.run(f"SELECT * FROM {site.requests}")
    chance.shuffle(requests)
    for request in requests:
        site.reply(request, b64decode(request["u_body"])[::-1])
    assert [finish(client).body[::-1] for client in clients] == bodies
    assert site.depths() == [0, 0]


@pytest.mark.parametrize("ending", ["timeout", "hangup"])
def test_clients_that_go_leave_both_tables_empty(site, ending):
    site.mix(wait_ms=1000 if ending == "timeout" else 60_000)
    clients = [site.send() for _ in range(20)]
    taken = [site.take() for _ in range(5)]
    if ending == "timeout":
        assert {finish(client).status for client in clients} == {504}
    else:
        site.server.await_waiters(site.replies, 20)
        for client in clients:
            client.close()
        site.server.await_waiters(site.replies, 0)
    for request in taken:
        site.reply(request)
    eventually(lambda: site.depths() == [0, 0])
    assert site.server.status(site.replies)["LateReplies"] == 5


def test_a_second_reply_is_dropped_but_a_row_that_answers_no_waiting_client_is_kept(direct):
    direct.mix()
    client, request = direct.send(), direct.take()
    direct.reply(request, b"first")
    assert finish(client).body == b"first"
    direct.reply(request, b"second")
    direct.reply({"u_id": "someone else's"})
    assert direct.depths() == [0, 1]


def test_a_deflected_request_is_withdrawn_from_where_it_landed(direct):
    elsewhere = direct.server.table()
    direct.mix(wait_ms=20)
    direct.proc("DEFLECT_WRITE", Dest=elsewhere)
    assert direct.fetch().status == 504
    assert direct.server.status(elsewhere).items() >= {"Inserted": 1, "Ready": 0}.items()


def test_only_requests_that_match_the_case_wait_for_a_reply(direct):
    direct.proc("FRONTEND_IO_MIX", Dest=direct.replies, CaseQuery="REQUEST_METHOD = 'GET'")
    direct.proc("AUTO_REPLY", Dest=direct.replies, ReplyStatus="418 Short", ReplyBody="b2s=")
    response = direct.fetch()
    assert (response.status, response.reason, response.body) == (418, "Short", b"ok")
    assert direct.fetch("POST").status == 202


def test_a_reply_sets_status_and_headers_but_not_the_framing(site):
    site.mix()
    columns = {
        "Status": "404 Not Found",
        "Set_Cookie": ["a=1", "b=2"],
        "X_Count": 3,
        "X_None": None,
        "Content_Length": 1,
        "Transfer_Encoding": "chunked",
        "REQUEST_URI": "/echoed",
    }
    response = site.answered_with(columns | {"body": b"\0" * 200_000})
    assert (response.status, response.body) == (404, b"\0" * 200_000)
    assert response.headers.get_all("Set-Cookie") == ["a=1", "b=2"]
    assert response.headers["X-Count"] == "3"
    assert not {"x-none", "request-uri", "u-id", "u-body"} & set(map(str.lower, response.headers))


@pytest.mark.parametrize(
    "columns",
    [
        {"X": "a\r\nSplit: yes"},
        {"X": ["fine", "a\nSplit: yes"]},
        {"X: a\r\nSplit": "yes"},
        {"X": "\u010d\u010aSplit: yes"},
        {"Status": "200 OK\r\nSplit: yes"},
        {"Status": 101},
    ],
    ids=ascii,
)
def test_no_row_can_split_a_response(site, columns):
    site.mix()
    response = site.answered_with(columns)
    assert (response.status, response.headers["Split"]) == (502, None)


def test_neither_a_reply_nor_a_withdrawal_scans_a_backlog(direct):
    """With MaxScanTimeMs, a scan would give up long before the row."""
    server = direct.server
    backlog, replies = (server.table(Size=99_999, MaxScanTimeMs=1) for _ in range(2))
    for table in (backlog, replies):
        server.redis().rpush(table, *['{"u_reply_id": "other"}'] * 30_000)
    direct.replies = replies
    direct.mix(wait_ms=300)
    direct.proc("DEFLECT_WRITE", Dest=backlog, CaseQuery="SCRIPT_NAME = '/lost'")
    assert direct.answered_with({}).status == 200
    assert (direct.fetch("GET", "/lost").status, server.status(backlog)["Ready"]) == (504, 30_000)


@pytest.mark.parametrize(("taken", "status"), [(False, 503), (True, 502)])
def test_a_client_is_told_to_retry_only_if_no_consumer_has_its_request(direct, taken, status):
    direct.mix()
    client = direct.send()
    direct.server.await_waiters(direct.replies, 1)
    if taken:
        direct.take()
    direct.proc("READ_OFFLINE", Src=direct.replies)
    assert (finish(client).status, direct.depths()) == (status, [0, 0])


def test_requests_pipelined_by_a_client_that_has_gone_are_not_queued(direct):
    direct.mix()
    connection = direct.server.socket(direct.port)
    connection.sendall(b"GET / HTTP/1.1\r\nHost: x\r\n\r\n" * 5)
    direct.take()
    connection.shutdown(socket.SHUT_WR)
    read_to_end(connection)
    assert direct.server.status(direct.requests)["Inserted"] == 1
