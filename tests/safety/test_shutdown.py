import http.client
import json
import signal
import time
from concurrent.futures import ThreadPoolExecutor
from threading import Event

import pytest

from tests.support.process import SERVERS, eventually, is_listening, read_to_end
from tests.workers.stand_ins import WebService
from uniform.grammar.limits import GRACE_SECONDS

SITE = """
    CREATE TABLE requests; CREATE TABLE replies; CREATE TABLE t;
    CREATE PROC FRONTEND_IO_MIX mix ({Src: 'requests', Dest: 'replies'});
    CREATE SERVER HTTP web ({Bind: '127.0.0.1:0', Table: 'requests'});
"""


def stop(server, how):
    if how == "SHUTDOWN":
        server.mysql().cursor().execute(how)
    else:
        server.process.send_signal(getattr(signal, how))


def browser(server):
    return server.keep(http.client.HTTPConnection("127.0.0.1", server.port_of("HTTP"), timeout=30))


@pytest.mark.parametrize("how", ["SIGTERM", "SIGINT", "SHUTDOWN"])
def test_web_requests_finish_first_and_then_waiters_are_released(launch, how):
    server = launch(SITE)
    (waiting := browser(server)).request("GET", "/")
    (uploading := server.socket(server.port_of("HTTP"))).sendall(
        b"POST / HTTP/1.1\r\nHost: a\r\nContent-Length: 2\r\n\r\n1"
    )
    (waiter := server.socket()).sendall(b"BLPOP t 0\r\n")
    server.await_waiters("t", 1)
    server.await_waiters("replies", 1)
    stop(server, how)
    eventually(lambda: not is_listening(server.port_of("HTTP")))
    uploading.sendall(b"2")
    consumer = server.redis()
    for _ in range(2):
        request = json.loads(consumer.blpop("requests", 4)[1])
        consumer.rpush("replies", json.dumps({"u_reply_id": request["u_id"], "Status": 201}))
    response = waiting.getresponse()
    assert (response.status, response.headers["Connection"]) == (201, "close")
    assert read_to_end(uploading).startswith(b"HTTP/1.1 201")
    uploading.close()
    assert read_to_end(waiter) == b""
    assert server.process.wait(20) == 0


@pytest.mark.parametrize(("seconds", "signals"), [(1, 1), (3600, 2)])
def test_a_request_is_given_up_at_the_deadline_or_a_second_signal(launch, seconds, signals):
    server = launch(SITE, "--shutdown-seconds", seconds)
    (waiting := browser(server)).request("GET", "/")
    server.await_waiters("replies", 1)
    for _ in range(signals):
        stop(server, "SIGTERM")
        eventually(lambda: not is_listening(server.port_of("HTTP")))
    assert (waiting.getresponse().status, server.process.wait(8)) == (503, 0)


def test_a_worker_finishes_its_delivery_and_leaves_the_rest(launch, keep):
    server, web, may_answer = launch(SITE), keep(WebService()), Event()
    web.answer = lambda request: may_answer.wait(20) and (200, b"")
    server.push("t", *({"n": n} for n in range(3)))
    server.start_worker("PUSH_TO_HTTP", "t", Url=web.url, Burst=3)
    eventually(lambda: web.requests)
    stop(server, "SIGTERM")
    eventually(lambda: not is_listening(server.resp_port))
    may_answer.set()
    assert server.process.wait(20) == 0
    assert "dropped" not in server.stderr
    server.crash_and_restart(f"{SERVERS}{SITE}; DROP WORKER IF EXISTS t")
    assert server.run("SELECT n FROM t") == [{"n": 1}, {"n": 2}]


def test_without_a_journal_it_says_how_many_rows_it_drops(launch):
    server = launch(SITE, "--memory")
    server.push("t", {}, {}, {"u_delay_ms": 10**6})
    assert server.stop() == 0
    assert "3 rows are dropped" in server.stderr


def test_a_long_pop_outlasts_the_grace_and_its_rows_reach_the_client(launch):
    server = launch("CREATE TABLE t ({Size: 20000});")
    server.push("t", *({"n": n} for n in range(20_000)))
    slow = " OR ".join(f"n = -{n}" for n in range(1, 700))
    statement = f"SELECT n FROM t WHERE {slow} OR n >= 0"
    with ThreadPoolExecutor() as pool:
        popping = pool.submit(server.redis(socket_timeout=150).execute_command, "/**/", statement)
        eventually(lambda: [c["State"] for c in server.run("SHOW CONNECTIONS")] == ["busy"] * 2)
        server.process.terminate()
        eventually(lambda: not is_listening(server.resp_port))
        with server.stopped():
            time.sleep(GRACE_SECONDS)
        assert len(popping.result()) == 20_000
    assert server.process.wait(20) == 0
