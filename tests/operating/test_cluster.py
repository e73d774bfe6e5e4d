"""The playbooks of playbooks/cluster/ behind deploy/haproxy.cfg, moved to free ports."""

import json
import re
import signal
import socket
import subprocess
import time
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from itertools import count
from threading import Event

import pytest
import redis

from tests.support.process import ROOT, Server, eventually, free_port, is_listening
from tests.support.programs import program
from uniform.grammar.errors import UniformError


class Cluster:
    def __init__(self, folder, stack):
        self._folder, self._stack, self._ports = folder, stack, defaultdict(free_port)
        self.standby = self._start("standby", "standby")
        self.nodes = [self._start(f"node-{n}", f"node-{n}", "node") for n in (1, 2, 3)]
        (folder / "haproxy.cfg").write_text(self._moved("deploy/haproxy.cfg"))
        command = [program("haproxy"), "-db", "-f", folder / "haproxy.cfg"]
        stack.callback(stack.enter_context(subprocess.Popen(command)).kill)
        self.port = self._ports["6379"]
        eventually(lambda: is_listening(self.port))

    def _moved(self, name):
        text = (ROOT / name).read_text()
        return re.sub(r"\b(6379|7[0-2]0\d)\b", lambda port: str(self._ports[port[0]]), text)

    def _start(self, name, *playbooks):
        text = "".join(self._moved(f"playbooks/cluster/{each}.uniform") for each in playbooks)
        lacking = "REDIS" if name == "standby" else "MYSQL"
        (self._folder / name).mkdir()
        server = Server(
            self._folder / name, f"{text}CREATE SERVER {lacking} x ({{Bind: '127.0.0.1:0'}})"
        )
        self._stack.callback(server.kill)
        return server


@pytest.fixture
def cluster(tmp_path):
    with ExitStack() as stack:
        yield Cluster(tmp_path, stack)


def numbers_in(server, table):
    return [row["n"] for row in server.run(f"SELECT n FROM {table}")]


def test_draining_and_killing_nodes_under_load_loses_no_acknowledged_row(cluster):
    numbers, acknowledged, enough = count(), [], Event()

    def produce():
        while not enough.is_set():
            # It connects afresh now and then, so that a node that is back gets its share.
            with suppress(redis.ConnectionError), redis.Redis("127.0.0.1", cluster.port) as client:
                for _, n in zip(range(50), numbers):
                    client.rpush("jobs", json.dumps({"n": n}))
                    acknowledged.append(n)

    def await_traffic(node):
        before = node.status("jobs")["Inserted"]
        eventually(lambda: node.status("jobs")["Inserted"] > before + 100)

    def producers_at(node):
        return node.run("SHOW SERVERS LIKE 'redis'")[0]["Accepted"]

    def is_left_alone(node):
        before, wanted = producers_at(node), len(acknowledged) + 1000
        eventually(lambda: len(acknowledged) > wanted)
        return producers_at(node) == before

    drained, killed, _ = cluster.nodes
    with ThreadPoolExecutor() as pool:
        producers = [pool.submit(produce) for _ in range(4)]
        try:
            await_traffic(drained)
            drained.run("ALTER PROC drain ({Enabled: true})")
            eventually(lambda: is_left_alone(drained))
            assert drained.stop() == 0
            drained.start()
            drained.run("ALTER PROC drain ({Enabled: false})")
            await_traffic(drained)
            await_traffic(killed)
            killed.crash_and_restart()
            await_traffic(killed)
        finally:
            enough.set()
    for producer in producers:
        producer.result()

    for node in cluster.nodes:
        eventually(lambda node=node: not sum(map(node.status("outbox").get, ("Ready", "Leased"))))
    held = {n for node in cluster.nodes for n in numbers_in(node, "jobs")}
    assert held >= set(acknowledged)
    assert set(numbers_in(cluster.standby, "copies")) >= set(acknowledged)


def test_a_node_whose_outbox_is_full_refuses_jobs_unless_told_otherwise(db):
    playbook = (ROOT / "playbooks/cluster/node.uniform").read_text()
    playbook = re.sub(r"(TABLE outbox \D+)\d+", r"\g<1>1", playbook)
    db.run(*re.findall(r"^CREATE .*;", playbook, re.MULTILINE))
    db.push("jobs", {"n": 0})
    with pytest.raises(UniformError, match="outbox"):
        db.push("jobs", {"n": 1})
    db.run(re.search(r"ALTER PROC copy .*", playbook)[0])
    db.push("jobs", {"n": 2})
    assert (db.column("PEEK n FROM jobs"), db.column("PEEK n FROM outbox")) == ([0, 2], [0])


def test_a_brief_stall_does_not_cut_a_nodes_producers(cluster):
    with socket.create_connection(("127.0.0.1", cluster.port), timeout=20) as producer:
        producer.sendall(b"RPUSH jobs before\r\n")
        assert producer.recv(99) == b":1\r\n"
        [node] = [node for node in cluster.nodes if node.status("jobs")["Ready"]]
        node.process.send_signal(signal.SIGSTOP)
        time.sleep(3)
        node.process.send_signal(signal.SIGCONT)
        producer.sendall(b"RPUSH jobs after\r\n")
        assert producer.recv(99) == b":2\r\n"
