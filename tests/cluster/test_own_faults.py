"""Nodes that are patched, to go wrong or to tell of their insides. Nothing patched is compiled."""

import signal
import sys
from base64 import b64encode

from tests.cluster.local import Node
from tests.support.process import SERVERS, eventually
from uniform.actors.cluster.layout import Keys


def patched_node(cluster, folder, patch, playbook=""):
    program = f"{patch}\nfrom uniform.cli import main\nmain()"
    return Node(folder, SERVERS + playbook, (sys.executable, "-P", "-c", program, *cluster.flags))


def test_a_node_that_fails_in_its_promotion_makes_way(new_cluster, tmp_path):
    cluster = new_cluster("CREATE TABLE t", timeout_ms=600_000).start(1)
    patch = "import uniform.server.node as node; node.EtcdCompactor = None"
    broken = patched_node(cluster, tmp_path, patch, "CREATE TABLE t")
    try:
        cluster.leader().stop()
        assert (broken.process.wait(40), "TypeError" in broken.stderr) == (1, True)
    finally:
        broken.process.kill()
    assert cluster.add() is cluster.leader()


def test_a_snapshot_that_counts_is_not_written_over(new_cluster, tmp_path):
    def pieces():
        start, end = (b64encode(prefix + each).decode() for each in (b"", b"~"))
        return cluster.etcd.call("kv/range", key=start, range_end=end).get("kvs", [])

    cluster = new_cluster()
    prefix = Keys(cluster.name).snapshots
    # A snapshot is then always due, and the log is idle.
    patch = """
from uniform.actors.background import etcd_compactor
from uniform.actors.cluster.room import Room
Room.slack, etcd_compactor._SECONDS_OF_TAIL = -10**9, 0
look = etcd_compactor.EtcdCompactor._compact_if_due
async def _compact_if_due(self):
    await look(self)
    print("looked", flush=True)
etcd_compactor.EtcdCompactor._compact_if_due = _compact_if_due
"""
    node = patched_node(cluster, tmp_path, patch)
    try:
        eventually(lambda: node.stdout.count("looked") > 3)
        assert {piece["version"] for piece in pieces()} == {"1"}
    finally:
        node.kill()


def test_a_node_that_has_led_keeps_none_of_its_tables(new_cluster, tmp_path):
    def has_let_go():
        node.process.send_signal(signal.SIGUSR2)
        return node.stdout.endswith("False\n")

    patch = """
import gc, os, signal
def tell(*_):
    os.write(1, b"%r\\n" % any(type(each).__name__ == "EtcdLog" for each in gc.get_objects()))
signal.signal(signal.SIGUSR2, tell)
"""
    playbook = "CREATE TABLE t; START WORKER EXEC_QUERY w ({Table: 't', ExecQuery: 'PING'})"
    cluster = new_cluster(playbook)
    cluster.flags.append("--election-timeout=600000")
    node = patched_node(cluster, tmp_path, patch, playbook)
    cluster.nodes.append(node)
    cluster.leader().push("t", {"u_delay_ms": 10**7})
    node.socket().sendall(b"BLPOP t 9000\r\n")
    node.process.send_signal(signal.SIGUSR2)
    assert eventually(lambda: node.stdout) == "True\n"
    cluster.add()
    cluster.step_down()
    eventually(has_let_go)
