"""INFO: those of Redis's fields that mean something here. It waits for no table."""

import os
from typing import Final

from uniform.grammar.version import VERSION
from uniform.protocols.resp import codec
from uniform.protocols.resp.keys import visible_keys
from uniform.protocols.resp.parser import Words
from uniform.protocols.resp.sentinel import role_in
from uniform.protocols.resp.steps import Peer, Step

# Clients choose features by this; it is the oldest Redis whose replies ours match.
REDIS_VERSION: Final = "7.0.0"
_EVERY_SECTION: Final = {b"all", b"default", b"everything"}


def info(words: Words) -> Step:
    wanted = {word.lower() for word in words[1:]} or _EVERY_SECTION

    def inform(peer: Peer) -> bytes:
        sections = [
            "".join([f"# {title}\r\n", *(f"{name}:{value}\r\n" for name, value in fields.items())])
            for title, fields in _sections(peer).items()
            if title.lower().encode() in wanted or wanted & _EVERY_SECTION
        ]
        return codec.bulk("\r\n".join(sections).encode())

    return inform


def _sections(peer: Peer) -> dict[str, dict[str, object]]:
    context, keys = peer.session.context, len(visible_keys(peer.session))
    status, traffic, cpu = context.status(), peer.traffic(), os.times()
    return {
        "Server": {
            "redis_version": REDIS_VERSION,
            "uniform_version": VERSION,
            "redis_mode": "standalone",
            "uptime_in_seconds": status["Uptime"],
        },
        "Clients": {"connected_clients": traffic.clients, "blocked_clients": traffic.waiting},
        "Memory": {
            "used_memory": context.sizes.memory_bytes(),
            "used_memory_rss": status["Resident_bytes"],
            "maxmemory": status["Max_memory"] or 0,
            "maxmemory_policy": "noeviction",
        },
        "Persistence": {"loading": 0, "aof_enabled": int(context.journal.log is not None)},
        "Stats": {
            "total_connections_received": traffic.accepted,
            "total_commands_processed": traffic.commands,
        },
        "Replication": {"role": role_in(context)},
        "CPU": {"used_cpu_sys": cpu.system, "used_cpu_user": cpu.user},
        "Cluster": {"cluster_enabled": 0},
        "Keyspace": {"db0": f"keys={keys},expires=0,avg_ttl=0"} if keys else {},
    }
