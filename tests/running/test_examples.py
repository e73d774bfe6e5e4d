"""Each playbook in playbooks/ does what its comments say. Some have test files of their own."""

import gzip
import json
import re
import subprocess
import sys
import time
from contextlib import closing
from http.client import HTTPConnection
from urllib.request import ProxyHandler, build_opener

import pytest
from standardwebhooks import Webhook

from tests.sqs.sdk import client_for
from tests.support.process import ROOT, Server, eventually
from tests.web.test_signatures import SECRET, by_stripe
from tests.workers.stand_ins import WebService
from uniform.protocols.sinks.registry import Streams
from uniform.server.dry_run import DryRun


@pytest.fixture(autouse=True)
def secrets(monkeypatch):
    for name in ("CARD_KEY", "STRIPE_SECRET", "APP_SECRET"):
        monkeypatch.setenv(name, SECRET)


@pytest.fixture
def example(request, tmp_path):
    """The playbook that the test is named after."""
    name = request.node.name.removeprefix("test_").replace("_", "-")
    server = Server.of_example(tmp_path, f"{name}.uniform")
    yield server
    assert server.stop() == 0


def post(server, path, body):
    url = f"http://127.0.0.1:{server.port_of('HTTP')}{path}"
    with build_opener(ProxyHandler({})).open(url, body, timeout=20) as response:
        return response.status, response.read()


def test_no_playbook_goes_untested():
    names = {path.stem.replace("-", "_") for path in ROOT.glob("playbooks/*.uniform")}
    assert {name for name in names if f"test_{name}" not in globals()} == {
        "job_queue",
        "php_collector",
        "php_puller",
    }


@pytest.mark.parametrize("path", sorted(ROOT.glob("playbooks/**/*.uniform")), ids=lambda p: p.stem)
def test_each_runs_in_the_order_written_and_so_can_be_piped(path):
    lines = [step.passage.line for step in DryRun(Streams(None, None)).load([path]).steps]
    assert lines == sorted(lines)


def test_quickstart(example):
    example.redis().rpush("jobs", '{"kind": "email"}')
    assert example.mysql().cursor().execute("SELECT * FROM jobs WHERE kind = 'email'") == 1


def test_job_service(tmp_path, keep):
    """With the statements of its page in the manual, and its times made short."""
    app, delivered = keep(WebService()), []

    def answer(request):
        if request.target == "/wrong":
            return 404, b""
        delivered.append(Webhook(SECRET).verify(request.body, dict(request.headers)))
        return 200, b""

    def send(event, kind="invoice.paid", secret=SECRET, path="/wrong"):
        body = json.dumps({"id": event, "type": kind})
        with closing(HTTPConnection("127.0.0.1", server.port_of("HTTP"))) as link:
            link.request("POST", path, body, by_stripe(secret, body, int(time.time())))
            return link.getresponse().status

    app.answer = answer
    changes = {"http://127.0.0.1:3000": app.url, '"BackoffMs": 10000': '"BackoffMs": 600000'}
    server = Server.of_example(tmp_path, "job-service.uniform", changes)
    page = (ROOT / "docs/jobs.md").read_text()
    resting, run_now, cancel, causes, mend, redrive = re.findall(r"(?m)^([A-Z]+ .*);$", page)
    assert [send("evt_1"), send("evt_1"), send("evt_2"), send("evt_3", "other")] == [202] * 4
    assert send("evt_4", secret="a forger's") == 401
    eventually(lambda: len(server.run(resting)) == 2)
    assert (server.run(cancel), server.status("hooks")["Ready"]) == (1, 1)
    for attempt in range(1, 5):
        [job] = eventually(lambda: server.run(resting))
        assert (job["id"], job["u_attempt"], "404" in job["u_last_error"]) == (
            "evt_1",
            attempt,
            True,
        )
        assert server.run(run_now) == 1
    assert "404" in eventually(lambda: server.run(causes))[0]["u_error"]
    assert (server.run(mend), server.run(redrive)) == (1, 1)
    server.run("ALTER WORKER nightly ({Cron: '* * * * * *', MaxRuns: 1})")
    eventually(lambda: len(delivered) > 1)
    assert {each.get("id") or each["kind"] for each in delivered} == {"evt_1", "reconcile"}
    assert server.stop() == 0


def test_webhooks(example):
    assert [post(example, path, b"{}")[0] for path in ("/stripe", "/other")] == [202, 202]
    assert example.run("SELECT u_body FROM payments") == [{"u_body": "e30="}]
    assert example.run("SELECT SCRIPT_NAME FROM hooks") == [{"SCRIPT_NAME": "/other"}]


def test_request_response(example):
    assert post(example, "/health", None) == (200, b"ok\n")
    command = [sys.executable, ROOT / "examples/responder.py", str(example.resp_port)]
    with subprocess.Popen(command) as responder:
        try:
            assert post(example, "/", b"hello") == (200, b"HELLO")
        finally:
            responder.kill()


def test_mirroring(example):
    example.run("INSERT INTO orders (total) VALUES (5), (5000)")
    example.run("RPOP orders")
    assert example.run("SELECT total, reason FROM review") == [{"total": 5000, "reason": "large"}]
    assert example.run("SELECT total FROM audit") == [{"total": 5}]


def test_overflow(example):
    client = example.redis()
    for n in range(150):
        client.rpush("jobs", n)
    assert [int(client.lpop("jobs")) for _ in range(150)] == list(range(150))


def test_encryption(example):
    shop, billing = example.redis(), example.mysql().cursor()
    shop.rpush("payments", *['{"card": "4242"}'] * 2)
    assert json.loads(shop.lpop("payments"))["card"] != "4242"
    billing.execute("SELECT card FROM payments")
    assert billing.fetchall() == (("4242",),)


def test_archive(example):
    example.push("events", {"kind": "visit"}, {"kind": "payment_failed", "customer": 7})
    assert example.run("SELECT customer FROM jobs WAIT 9000") == [{"customer": 7}]
    example.await_worker("archive", Delivered=2)
    [file] = (example.folder / "archive").iterdir()
    assert gzip.decompress(file.read_bytes()).count(b"\n") == 2


def test_webhook_relay(tmp_path):
    with closing(WebService()) as application:
        relay = Server.of_example(tmp_path, "webhook-relay.uniform", {"3000": application.port})
        assert [post(relay, "/stripe", body)[0] for body in (b"paid", b"poison")] == [202, 202]
        eventually(lambda: relay.status("undelivered")["Ready"])
        assert (application.accepted, application.requests[0].target) == ([b"paid"], "/stripe")
        assert relay.stop() == 0


def test_sqs(example):
    sqs = client_for(example.port_of("SQS"))
    for _ in range(2):
        sqs.send_message(QueueUrl="orders.fifo", MessageBody='{"total": 5}', MessageGroupId="ann")
    assert example.run("SELECT Body->>'$.total' AS total FROM orders.fifo") == [{"total": 5}]
    sqs.send_message(QueueUrl="jobs", MessageBody="hi")
    for _ in range(6):
        sqs.receive_message(QueueUrl="jobs", VisibilityTimeout=0)
    assert example.run("SELECT Body FROM failed_jobs") == [{"Body": "hi"}]
