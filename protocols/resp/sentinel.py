"""The commands by which Redis clients find a cluster's leader. Every node answers as a Sentinel
would, for a master that has the cluster's name."""

from collections.abc import Iterable

from uniform.actors.cluster.layout import NodeInfo
from uniform.actors.cluster.roster import STANDBY, UNREACHABLE
from uniform.actors.shared.cluster import Cluster
from uniform.actors.shared.context import Context
from uniform.grammar.errors import Code, UniformError, brief
from uniform.protocols.resp import codec
from uniform.protocols.resp.parser import Words
from uniform.protocols.resp.steps import Peer, Step

_WITH_A_NAME = (b"GET-MASTER-ADDR-BY-NAME", b"MASTER", b"SENTINELS", b"REPLICAS", b"SLAVES")


def role_in(context: Context) -> str:
    return "slave" if context.directory.refusal else "master"


def role(words: Words) -> Step:
    def tell(peer: Peer) -> bytes:
        context = peer.session.context
        cluster, name = context.cluster, codec.bulk(role_in(context).encode())
        record = codec.integer(cluster.own_status().record if cluster else 0)
        if not (cluster and context.directory.refusal):
            return codec.array([name, record, codec.array([])])
        host, port = _address_of(cluster.leader()) or ("?", "0")
        state = codec.bulk(b"connected" if cluster.leader() else b"connect")
        return codec.array(
            [name, codec.bulk(host.encode()), codec.integer(int(port)), state, record]
        )

    return tell


def sentinel(words: Words) -> Step:
    subcommand, names = words[1].upper(), words[2:]
    if subcommand != b"MASTERS" and subcommand not in _WITH_A_NAME:
        typed = brief(words[1].decode(errors="replace"))
        raise UniformError(Code.UNSUPPORTED, f"unknown subcommand '{typed}' of SENTINEL")
    if len(names) != (subcommand in _WITH_A_NAME):
        cause = f"wrong number of arguments for 'sentinel|{subcommand.decode().lower()}' command"
        raise UniformError(Code.SYNTAX, cause)

    def tell(peer: Peer) -> bytes:
        if (cluster := peer.session.context.cluster) is None:
            raise UniformError(Code.UNSUPPORTED, "this service is not in a cluster")
        is_ours = names in ([], [cluster.name.encode()])
        if subcommand == b"GET-MASTER-ADDR-BY-NAME":
            address = _address_of(cluster.leader()) if is_ours else None
            return _texts(address) if address else codec.null_array(peer.version)
        if not is_ours:
            raise UniformError(Code.NOT_FOUND, "No such master with that name")
        if subcommand == b"MASTER":
            return _master(cluster, peer.version)
        if subcommand == b"MASTERS":
            return codec.array([_master(cluster, peer.version)])
        # A standby serves no reads, so there are no replicas to offer.
        others = _others(cluster) if subcommand == b"SENTINELS" else []
        return codec.array([_state(each.name, each, "sentinel", peer.version) for each in others])

    return tell


def _master(cluster: Cluster, version: int) -> bytes:
    leader = cluster.leader()
    flags = "master" if _address_of(leader) else "master,s_down,o_down,disconnected"
    figures = {
        "config-epoch": cluster.own_status().epoch,
        "num-slaves": sum(each.role == STANDBY for each in cluster.nodes()),
        "num-other-sentinels": len(_others(cluster)),
        "quorum": 1,
    }
    return _state(cluster.name, leader, flags, version, figures)


def _others(cluster: Cluster) -> list[NodeInfo]:
    own = cluster.own_status().node.id
    nodes = [each.node for each in cluster.nodes() if each.role != UNREACHABLE]
    return [node for node in nodes if node.id != own and _address_of(node)]


def _state(
    name: str,
    node: NodeInfo | None,
    flags: str,
    version: int,
    figures: dict[str, int] | None = None,
) -> bytes:
    host, port = _address_of(node) or ("?", "0")
    facts = {
        "name": name,
        "ip": host,
        "port": port,
        "runid": node.id if node else "",
        "flags": flags,
    }
    pairs = (facts | (figures or {})).items()
    return codec.mapping({key.encode(): codec.bulk(str(v).encode()) for key, v in pairs}, version)


def _address_of(node: NodeInfo | None) -> tuple[str, str] | None:
    host, _, port = (node.addresses.get("REDIS", "") if node else "").rpartition(":")
    return (host.strip("[]"), port) if port else None


def _texts(texts: Iterable[str]) -> bytes:
    return codec.array([codec.bulk(text.encode()) for text in texts])
