"""What SHOW ALERTS says of replication."""

from contextlib import closing

from tests.cluster.local import EtcdServer
from tests.support.process import eventually


def alerts(node):
    return [(row["Alert"], row["Name"]) for row in node.run("SHOW ALERTS")]


def test_alerts_follow_the_standbys_and_etcd(new_cluster, tmp_path):
    with closing(EtcdServer(tmp_path)) as etcd:
        cluster = new_cluster(etcd=etcd).start(1)
        eventually(lambda: alerts(cluster.leader()) == [("no_standby", "")])
        cluster.add()
        cluster.settle()
        eventually(lambda: not any(map(alerts, cluster.nodes)))
        leader, [standby] = cluster.leader(), cluster.standbys()
        name = f"n{cluster.nodes.index(standby)}"
        with standby.stopped():
            eventually(lambda: alerts(leader) == [("no_standby", ""), ("node_unreachable", name)])
        eventually(lambda: not alerts(leader))
    eventually(lambda: {("no_leader", ""), ("node_lagging", name)} <= set(alerts(standby)))
