"""Answers that are unusual: what counts as a delivery, what is tried again, and what is shown."""

import gzip
import json
import os
import time
from base64 import b64decode
from email.utils import formatdate

import pytest

from tests.support.process import eventually
from tests.workers import stand_ins
from tests.workers.test_web_sinks import ship, slack, web  # noqa: F401

# ruff: noqa: F811

WHOLE = {
    "cookie beyond ASCII": b"Set-Cookie: n=Jos\xc3\xa9\r\n",
    "cookie that is not UTF-8": b"Set-Cookie: n=Jos\xe9; Expires=never\r\n",
    "20 KB": b"Content-Security-Policy: " + b"x" * 20_000 + b"\r\n",
    "many": b"X-A: b\r\n" * 500,
    "folded": b"X-A: b\r\n c\r\n",
}
BROKEN = {
    "1 MB": b"X-A: " + b"x" * 1_000_000 + b"\r\n",
    "1 MB in many": b"X-A: b\r\n" * 125_000,
    "no colon": b"Warning from a script\r\n",
    "two lengths": b"Content-Length: 7\r\n",
    "unknown coding": b"Transfer-Encoding: odd\r\n",
}


@pytest.fixture
def answering(keep):
    def answering(status, headers):
        gate = keep(stand_ins.Gate(0))
        gate.mode = b"HTTP/1.1 %d X\r\n%bContent-Length: 2\r\n\r\nok" % (status, headers)
        gate.url = f"http://127.0.0.1:{gate.port}"
        return gate

    return answering


@pytest.mark.parametrize("oddity", [*WHOLE, *BROKEN])
def test_a_200_is_a_delivery_whatever_its_headers(ship, answering, oddity):
    gate = answering(200, (WHOLE | BROKEN)[oddity])
    shown = ship("HTTP", {}, Url=gate.url)
    assert (shown["Delivered"], shown["LastError"], gate.visits) == (1, "", 1)


@pytest.mark.parametrize("oddity", [*WHOLE, *BROKEN])
def test_only_broken_headers_make_the_reply_a_502(server, ship, answering, oddity):
    gate = answering(200, (WHOLE | BROKEN)[oddity])
    ship("HTTP", {}, Url=gate.url, ReplyTable=(replies := server.table()))
    [reply] = server.run(f"SELECT * FROM {replies}")
    is_whole = (reply["Status"], b64decode(reply["u_body"])) == ("200 X", b"ok")
    assert is_whole if oddity in WHOLE else reply["Status"] == 502


def test_a_refusal_with_broken_headers_is_still_a_refusal(ship, answering):
    shown = ship("HTTP", {}, Url=answering(503, BROKEN["no colon"]).url)
    assert (shown["Delivered"], shown["Retried"]) == (0, 2)
    assert "answered 503" in shown["LastError"]


@pytest.mark.parametrize("form", [lambda at: time.asctime(time.gmtime(at)), formatdate])
def test_a_retry_after_date_is_in_utc_wherever_we_run(launch, web, form):
    server, arrivals = launch("CREATE TABLE t", env=os.environ | {"TZ": "JST-9"}), []
    due = int(time.time()) + 3

    def answer(request):
        arrivals.append(time.time())
        return (200, b"") if arrivals[1:] else (503, b"", ("Retry-After", form(due)))

    web.answer = answer
    server.push("t", {})
    server.start_worker("PUSH_TO_HTTP", "t", Url=web.url)
    server.await_worker("t", Delivered=1)
    assert arrivals[1] > due - 0.1


def test_any_refusal_that_says_when_to_retry_is_retried(ship, web):
    web.answer = lambda _: (200, b"") if web.requests[1:] else (403, b"", ("Retry-After", 1))
    assert ship("HTTP", {}, Url=web.url)["Delivered"] == 1


@pytest.mark.parametrize("error", ["team_added_to_org", "org_login_required", "token_expired"])
def test_slack_errors_that_pass_are_retried(ship, slack, error):
    slack.answer = lambda _: (200, {"ok": len(slack.requests) > 1, "error": error})
    assert ship("SLACK", {}, **slack.options)["Delivered"] == 1


@pytest.fixture
def duty(keep):
    duty = keep(stand_ins.PagerDuty())
    duty.options = {"ApiUrl": duty.url, "RoutingKey": duty.KEY}
    return duty


def test_pagerdutys_rate_limit_is_waited_out_for_sixty_retry_delays(ship, duty):
    duty.answer = lambda _: (202 if duty.requests[1:] else 429, b"")
    assert ship("PAGERDUTY", {}, RetryDelayMs=20, **duty.options)["Delivered"] == 1
    assert duty.requests[1].time - duty.requests[0].time >= 1.19


def test_pagerdutys_plain_text_cause_is_shown(ship, duty):
    duty.answer = lambda _: (400, b"Invalid routing key")
    assert ship("PAGERDUTY", {}, **duty.options)["LastError"].endswith(": Invalid routing key")


def test_a_field_that_starts_a_pagerduty_link_is_its_url(ship, duty):
    urls = "https://example.com/a%20b?c=é&d=1 2", "javascript:alert(1)", ""
    rows = ({"url": url, "id": "x/y"} for url in urls)
    assert ship("PAGERDUTY", *rows, Link="${url}#${id}", **duty.options)["Failed"] == 2
    [event] = duty.accepted
    assert event["links"][0]["href"] == "https://example.com/a%20b?c=%C3%A9&d=1%202#x%2Fy"


@pytest.fixture
def run_php(ship, fpm_port, tmp_path):
    def run_php(code, **options):
        (script := tmp_path / "a.php").write_text(f"<?php {code}")
        return ship(
            "FASTCGI", {"v": "private"}, Port=fpm_port, ScriptFilename=str(script), **options
        )

    return run_php


def test_phps_fatal_error_is_shown_without_its_stack_trace(run_php):
    settings = "ini_set('log_errors', 1); ini_set('zend.exception_ignore_args', 0);"
    code = "function f($v) { missing(); } f(json_decode(file_get_contents('php://input'))->v);"
    shown = run_php(f"{settings} error_log('earlier'); {code}")
    assert "500 Internal Server Error: PHP Fatal error" in shown["LastError"]
    assert "undefined function missing()" in shown["LastError"]
    assert "private" not in json.dumps(shown)


def test_a_script_that_sends_too_many_headers_has_still_run(server, table, run_php):
    code = "for ($n = 0; $n < 100; $n++) header(\"X-$n: \" . str_repeat('x', 1000));"
    run_php(code, ReplyTable=(replies := server.table()))
    assert [row["Status"] for row in server.run(f"SELECT * FROM {replies}")] == [502]
    eventually(lambda: server.status(table)["Acked"] == 1)


def test_an_api_may_answer_in_gzip_and_gets_no_cookie_back(server, table, keep):
    web = keep(stand_ins.WebService())
    headers = ("Content-Encoding", "gzip"), ("Set-Cookie", "a=1"), ("Set-Cookie", "n=Jos\xe9")
    web.answer = lambda _: (200, gzip.compress(b'{"ok": true}'), *headers)
    options = {"ApiUrl": web.url, "Token": "dummy", "Channel": "c", "Concurrency": 1}
    server.push(table, {}, {})
    server.start_worker("PUSH_TO_SLACK", table, **options)
    server.await_worker(table, Delivered=2)
    assert [each.headers["Cookie"] for each in web.requests] == [None, None]
