"""What a database knows of the cluster that its node is in. See uniform/server/node.py."""

from typing import Protocol

from uniform.actors.cluster.layout import NodeInfo
from uniform.actors.cluster.roster import NodeStatus


class Cluster(Protocol):
    name: str

    def own_status(self) -> NodeStatus: ...

    def nodes(self) -> list[NodeStatus]:
        """This one among them, by name."""

    def leader(self) -> NodeInfo | None:
        """None unless one has been heard from lately. It is this node only after a recent
        commit."""

    def step_down(self) -> None:
        """Begins to. Raises UniformError if no standby could take over."""
