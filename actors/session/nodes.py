"""SHOW NODES."""

from uniform.actors.cluster.roster import NodeStatus
from uniform.actors.messages.results import Rows, report
from uniform.actors.shared.cluster import Cluster
from uniform.grammar.values import Fields, Value

_COLUMNS = ("Name", "Role", "Epoch", "Record", "Lag", "LagMs", "Self", "Addresses")


def show_nodes(cluster: Cluster | None) -> Rows:
    if cluster is None:
        return report([], _COLUMNS)
    own = cluster.own_status().node.id
    return report((_row(each, each.node.id == own) for each in cluster.nodes()), _COLUMNS)


def _row(status: NodeStatus, is_self: bool) -> Fields:
    figures = status.role, status.epoch, status.record, status.lag, status.lag_ms, is_self
    cells: list[Value] = [status.node.name, *figures, {**status.node.addresses}]
    return dict(zip(_COLUMNS, cells))
