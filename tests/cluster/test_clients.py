"""Unmodified clients find the leader, by Sentinel's commands or through the shipped HAProxy."""

import json
import re
import shutil
import signal
import subprocess
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from itertools import count
from pathlib import Path
from threading import Event
from urllib.error import HTTPError
from urllib.request import ProxyHandler, build_opener

import botocore.exceptions
import pymysql
import pytest
import redis
from redis.sentinel import Sentinel

from tests.cluster.local import EtcdServer
from tests.sqs.sdk import client_for
from tests.support.process import ROOT, UNIFORM, eventually, free_port, is_listening
from tests.support.programs import missing, output_of, program

_PORT = re.compile(r"\b(63[78]\d|6400|6480|9324|7[0-5][01][1-3])\b")
SQS_ERRORS = botocore.exceptions.ClientError, botocore.exceptions.BotoCoreError
SHARED = (ROOT / "playbooks/cluster/shared.uniform").read_text()


class Shipped:
    """The files of deploy/ and playbooks/cluster/, moved to free ports."""

    def __init__(self, folder):
        self.ports, self._folder, self._started = defaultdict(free_port), folder, []

    def moved(self, text):
        return _PORT.sub(lambda port: str(self.ports[int(port[0])]), text)

    def add_nodes(self, cluster, count, shift=0):
        for n in range(1, count + 1):
            own = (ROOT / f"playbooks/cluster/node-{n}.uniform").read_text()
            own = _PORT.sub(lambda port: str(int(port[0]) + shift), own)
            cluster.add(SHARED + self.moved(own), has_own_servers=True)
        cluster.settle()

    def haproxy(self, name):
        (path := self._folder / name).write_text(self.moved((ROOT / "deploy" / name).read_text()))
        self._started.append(subprocess.Popen([program("haproxy"), "-db", "-q", "-f", path]))
        eventually(lambda: is_listening(self.ports[6379]))

    def close(self):
        for process in self._started:
            process.kill()
            process.wait()


@pytest.fixture
def shipped(tmp_path, keep):
    return keep(Shipped(tmp_path))


def fetch(port, path):
    try:
        with build_opener(ProxyHandler({})).open(
            f"http://127.0.0.1:{port}{path}", timeout=20
        ) as page:
            return page.status, page.read().decode()
    except HTTPError as error:
        with error:
            return error.status, error.read().decode()


def test_clients_carry_on_through_a_kill_and_a_rolling_restart(new_cluster, shipped):
    def by_sentinel(body):
        master.rpush("jobs", json.dumps({"Body": body}))

    def by_pymysql(body):
        try:
            if not mysql.open:
                mysql.connect()
            mysql.cursor().execute("INSERT INTO jobs (Body) VALUES (%s)", (body,))
        except pymysql.OperationalError:
            with suppress(pymysql.Error):
                mysql.close()
            raise

    def by_boto3(body):
        sqs.send_message(QueueUrl="jobs", MessageBody=body)

    def produce(send):
        while not enough.wait(0.01):
            with suppress(
                redis.ConnectionError, redis.TimeoutError, pymysql.OperationalError, *SQS_ERRORS
            ):
                send(body := f"row {next(numbers)}")
                acknowledged[send].append(body)

    def await_traffic():
        before = {send: len(bodies) for send, bodies in acknowledged.items()}
        eventually(lambda: all(len(acknowledged[send]) > n + 2 for send, n in before.items()), 60)

    shipped.add_nodes(cluster := new_cluster(), 3)
    shipped.haproxy("haproxy.cfg")
    sentinels = [("127.0.0.1", node.resp_port) for node in cluster.nodes]
    master = Sentinel(sentinels, sentinel_kwargs={"retry": None}).master_for(cluster.name)
    mysql = pymysql.connect(host="127.0.0.1", port=shipped.ports[6400], defer_connect=True)
    sqs = client_for(shipped.ports[9324], retries={"total_max_attempts": 3, "mode": "standard"})
    numbers, enough = count(), Event()
    acknowledged = {send: [] for send in (by_sentinel, by_pymysql, by_boto3)}
    with ThreadPoolExecutor() as pool:
        producers = [pool.submit(produce, send) for send in acknowledged]
        try:
            await_traffic()
            (killed := cluster.leader()).kill()
            await_traffic()
            killed.start()
            for node in cluster.nodes:
                cluster.settle()
                if node is cluster.leader():
                    cluster.step_down()
                assert node.stop() == 0
                node.start()
                await_traffic()
        finally:
            enough.set()
            for producer in producers:
                producer.result()
    stored = {row["Body"] for row in cluster.leader().run("SELECT Body FROM jobs")}
    assert {body for bodies in acknowledged.values() for body in bodies} <= stored


def test_each_node_says_who_leads(new_cluster, shipped):
    shipped.add_nodes(cluster := new_cluster(timeout_ms=60_000), 2)
    leader, standby = cluster.nodes
    address, name = [b"127.0.0.1", b"%d" % leader.resp_port], cluster.name
    for node in cluster.nodes:
        eventually(
            lambda node=node: (
                [row["Role"] for row in node.run("SHOW NODES")] == ["leader", "standby"]
            )
        )
        assert node.run_words("SENTINEL", "get-master-addr-by-name", name) == address
        assert node.run_words("SENTINEL", "get-master-addr-by-name", "other") is None
        for protocol in (2, 3):
            client = node.redis(protocol=protocol)
            assert client.sentinel_master(name)["port"] == leader.resp_port
            assert (len(client.sentinel_sentinels(name)), client.sentinel_slaves(name)) == (1, [])
        page = fetch(node.port_of("ADMIN"), "/metrics")[1]
        assert 'uniform_node_role{node="n1",role="standby"} 1.0' in page
        assert 'uniform_node_lag_records{node="n1"}' in page
    assert standby.run_words("ROLE")[:4] == [b"slave", b"127.0.0.1", leader.resp_port, b"connected"]
    assert [node.redis().info()["role"] for node in cluster.nodes] == ["master", "slave"]
    assert [node.run("SELECT @@read_only AS r")[0]["r"] for node in cluster.nodes] == [0, 1]
    checks = [
        [fetch(node.port_of("ADMIN"), path)[0] for path in ("/leader", "/healthz")]
        for node in cluster.nodes
    ]
    assert checks == [[200, 200], [503, 200]]
    with pytest.raises(redis.ResponseError, match="No such master"):
        leader.redis().sentinel_master("other")
    script = ROOT / "tests/clients/scripts/sentinel.js"
    if not (script.parents[1] / "node_modules/ioredis").exists():
        missing("the npm package ioredis (make node-clients)")
    assert output_of(program("node"), script, standby.resp_port, name).strip() == "1"


def test_a_leader_without_a_recent_commit_fails_its_check(new_cluster, shipped, tmp_path, keep):
    etcd = keep(EtcdServer(tmp_path))
    shipped.add_nodes(cluster := new_cluster(etcd=etcd), 1)
    port = cluster.leader().port_of("ADMIN")
    eventually(lambda: fetch(port, "/leader")[0] == 200)
    etcd.close()
    eventually(lambda: fetch(port, "/leader") == (503, "no recent commit\n"))
    assert [fetch(port, path)[0] for path in ("/healthz", "/metrics")] == [200, 200]


def test_a_service_that_is_in_no_cluster_is_its_own_leader(launch):
    server = launch("CREATE SERVER ADMIN a ({Bind: '127.0.0.1:0'})")
    assert (fetch(server.port_of("ADMIN"), "/leader")[0], server.run_words("ROLE")[0]) == (
        200,
        b"master",
    )
    for words in (["SENTINEL", "MASTERS"], ["STEP", "DOWN"]):
        with pytest.raises(redis.ResponseError, match="not in a cluster"):
            server.run_words(*words)


def test_producers_are_spread_over_the_leaders_of_two_clusters(new_cluster, shipped, keep):
    def push(port):
        with suppress(redis.RedisError):
            return keep(redis.Redis("127.0.0.1", shipped.ports[port], retry=None)).rpush(
                "jobs", "a"
            )
        return 0

    clusters = [new_cluster(timeout_ms=60_000) for _ in range(2)]
    for at, cluster in enumerate(clusters):
        shipped.add_nodes(cluster, 1, 10 * at)
    shipped.haproxy("haproxy-shards.cfg")
    leaders = [cluster.leader() for cluster in clusters]
    eventually(lambda: push(6379) and all(each.run_words("LLEN", "jobs") for each in leaders))
    for port, leader in zip((6381, 6382), leaders):
        leader.run("TRUNCATE jobs")
        assert eventually(lambda port=port: push(port)) == leader.run_words("LLEN", "jobs")


def test_the_script_of_make_cluster_serves_and_then_stops_all_that_it_started(shipped, tmp_path):
    def push():
        with (
            suppress(redis.RedisError),
            closing(redis.Redis("127.0.0.1", shipped.ports[6379])) as client,
        ):
            return client.rpush("jobs", "a")
        return 0

    for name in ("etcd", "haproxy"):
        program(name)
    for folder in ("deploy", "playbooks/cluster"):
        for path in shutil.copytree(ROOT / folder, tmp_path / folder).iterdir():
            path.write_text(shipped.moved(path.read_text()))
    command = [tmp_path / "deploy/local-cluster", UNIFORM, tmp_path / "run"]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as script:
        try:
            eventually(push, 90)
            pids = [path.read_text().strip() for path in (tmp_path / "run").glob("*.pid")]
        finally:
            script.send_signal(signal.SIGINT)
    assert (len(pids), [pid for pid in pids if Path("/proc", pid).exists()]) == (7, [])
