"""The ADMIN server, without a browser."""

import http.client
import json
import socket
from base64 import b64encode
from contextlib import closing
from urllib.parse import urlsplit

import boto3
import pytest
from prometheus_client.parser import text_string_to_metric_families

from tests.support.process import eventually
from uniform.testing import Refused, serve


@pytest.fixture
def uniform_playbook():
    return """
        CREATE TABLE dead; CREATE TABLE copies ({Size: 4});
        CREATE TABLE jobs ({MaxAttempts: 1, DeadLetterTable: "dead"});
        CREATE PROC MIRROR_WRITE copy ({Src: "jobs", Dest: "copies", BestEffort: true});
        CREATE PROC PING_OFFLINE drain ({Enabled: false});
    """


def ask(server, target, method="GET", user=None, **headers):
    if user:
        headers["Authorization"] = "Basic " + b64encode(user.encode()).decode()
    with closing(http.client.HTTPConnection(urlsplit(server.admin_url).netloc)) as connection:
        connection.request(method, target, headers=headers)
        response = connection.getresponse()
        return response.status, response.read().decode()


def scrape(server):
    """Gives a function that sums a metric's samples with the given labels."""
    families = text_string_to_metric_families(ask(server, "/metrics")[1])
    samples = [sample for family in families for sample in family.samples]

    def total(name, **labels):
        found = [s for s in samples if s.name == f"uniform_{name}"]
        values = [s.value for s in found if labels.items() <= s.labels.items()]
        assert values, (name, labels)
        return sum(values)

    return total


def bury_one(server):
    [row] = server.run("SELECT * FROM jobs LIMIT 1 LEASE 60000")
    server.run(f"NACK jobs '{row['u_receipt']}'")
    eventually(lambda: server.run("PEEK * FROM dead"))


def test_health_follows_ping_offline(uniform_server):
    assert ask(uniform_server, "/healthz") == (200, "ok\n")
    uniform_server.run("ALTER PROC drain ({Enabled: true})")
    assert ask(uniform_server, "/healthz")[0] == 503


def test_health_fails_while_a_shutdown_waits_for_a_web_request(uniform_server):
    uniform_server.run("CREATE SERVER HTTP web ({Bind: '127.0.0.1:0', Table: 'jobs'})")
    with socket.create_connection(("127.0.0.1", uniform_server.port_of("web"))) as upload:
        upload.sendall(
            b"POST / HTTP/1.1\r\nHost: a\r\nExpect: 100-continue\r\nContent-Length: 2\r\n\r\n"
        )
        upload.recv(99)
        uniform_server.run("SHUTDOWN")
        eventually(lambda: ask(uniform_server, "/healthz") == (503, "shutting down\n"))


def test_a_long_page_of_metrics_is_whole():
    playbook = "".join(f"CREATE TABLE t{n}; RPUSH t{n} 'a';" for n in range(200))
    playbook += "START WORKER EXEC_QUERY w ({Table: 't0', ExecQuery: 'RPUSH t1 ${u_id}'})"
    with serve(playbook) as server:
        eventually(lambda: scrape(server)("worker_delivered_total", worker="w"))
        eventually(lambda: scrape(server)("table_rows") == 200)
        assert ask(server, "/metrics")[1].count("# TYPE uniform_table_rows ") == 1


def test_the_counters_reconcile_and_watching_pops_nothing(uniform_server):
    run, awkward = uniform_server.run, 'a "b" \\n {c}'
    run(f"CREATE TABLE `{awkward}` ({{RetentionMs: 1}})")
    run(f"INSERT INTO `{awkward}` (n) VALUES (1)")
    for n in range(10):
        run(f"INSERT INTO jobs (n) VALUES ({n})")
    run("INSERT INTO jobs (u_delay_ms) VALUES (600000)")
    bury_one(uniform_server)
    run("REDRIVE dead")
    run("RPOP jobs 2")
    run("DELETE FROM jobs WHERE n = 5")
    first, _ = run("SELECT * FROM jobs LIMIT 2 LEASE 60000")
    run(f"ACK jobs '{first['u_receipt']}'")
    run("TRUNCATE copies")
    eventually(lambda: not run(f"PEEK * FROM `{awkward}`"))
    for target in ("/", "/metrics", "/api/state", "/api/rows?table=jobs"):
        assert ask(uniform_server, target)[0] == 200

    total = scrape(uniform_server)
    for table, held in {"jobs": 7, "dead": 0, "copies": 0, awkward: 0}.items():
        came, went = (total(f"table_rows_{way}_total", table=table) for way in ("in", "out"))
        assert came > 0
        assert came - went == total("table_rows", table=table) == held
    states = [total("table_rows", table="jobs", state=s) for s in ("ready", "leased", "delayed")]
    assert states == [5, 1, 1]
    assert total("table_rows_refused_total", table="copies") > 0
    assert total("proc_matched_total", proc="copy") > 0
    assert total("server_latency_seconds_count", server="test_ADMIN") == 4


def test_sqs_throttling_and_partitions_are_measured(uniform_server):
    dummy = {"aws_access_key_id": "x", "aws_secret_access_key": "x", "region_name": "us-east-1"}
    with closing(boto3.client("sqs", endpoint_url=uniform_server.sqs_url, **dummy)) as sqs:
        attributes = {
            "FifoQueue": "true",
            "ThrottleSendRefillPerSecond": "1",
            "ThrottleSendCapacity": "50",
        }
        url = sqs.create_queue(QueueName="q.fifo", Attributes=attributes)["QueueUrl"]
        sqs.send_message(
            QueueUrl=url, MessageBody="b", MessageGroupId="g", MessageDeduplicationId="d"
        )
    total = scrape(uniform_server)
    assert total("sqs_partition_messages_total", queue="q.fifo", action="send") == 1
    assert 49 <= total("sqs_throttle_tokens_remaining", queue="q.fifo", action="send") <= 50
    assert total("sqs_throttled_requests_total", queue="q.fifo") == 0


def test_other_origins_and_unknown_hosts_are_refused(uniform_server):
    uniform_server.run("INSERT INTO jobs (n) VALUES (1)")
    bury_one(uniform_server)
    redrive = "/api/redrive?table=dead"
    assert ask(uniform_server, redrive)[0] == 405
    for origin in ("http://elsewhere.example", "null", "http://127.0.0.1:1"):
        assert ask(uniform_server, redrive, "POST", Origin=origin)[0] == 403
    assert ask(uniform_server, "/api/rows?table=dead", Host="queue.example")[0] == 403
    uniform_server.run("ALTER SERVER test_ADMIN ({Hosts: ['Queue.example']})")
    ours = {"Host": "queue.example:81", "Origin": "http://queue.example:81"}
    assert ask(uniform_server, redrive, "POST", **ours) == (200, "1")


def test_users_see_and_do_only_what_their_roles_allow(uniform_server):
    uniform_server.run("INSERT INTO jobs (n) VALUES (1)")
    bury_one(uniform_server)
    uniform_server.run("CREATE USER root ({Password: 'p', Role: 'admin'})")
    uniform_server.run("CREATE USER ann ({Password: 'a', Role: 'read', Tables: 'dead'})")
    assert ask(uniform_server, "/healthz")[0] == 200
    for target in ("/", "/metrics", "/api/state", "/api/rows?table=dead"):
        assert [ask(uniform_server, target, user=u)[0] for u in (None, "ann:p")] == [401, 401]
    state = json.loads(ask(uniform_server, "/api/state", user="ann:a")[1])
    assert [table["Name"] for table in state["tables"]] == ["dead"]
    assert state["procs"] == state["servers"] == []
    assert "copies" not in ask(uniform_server, "/metrics", user="ann:a")[1]
    assert ask(uniform_server, "/api/rows?table=copies", user="ann:a")[0] == 403
    assert ask(uniform_server, "/api/redrive?table=dead", "POST", user="ann:a")[0] == 403
    assert ask(uniform_server, "/api/redrive?table=dead", "POST", user="root:p") == (200, "1")


def test_a_test_server_is_given_once_its_playbook_has_run():
    with serve("SLEEP 300; CREATE TABLE late") as server:
        assert server.run("PEEK * FROM late") == []


def test_a_test_server_reports_faults(uniform_server):
    with pytest.raises(Refused, match="nowhere"):
        uniform_server.run("LLEN nowhere")
    with pytest.raises(RuntimeError, match="Sise"), serve("CREATE TABLE t ({Sise: 1})"):
        pass
