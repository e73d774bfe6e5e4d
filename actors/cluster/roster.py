"""Tells the other nodes about this one, and learns about them and about etcd's room. It all blocks.

Nothing that is safe rests on it: it serves SHOW NODES, Sentinel's replies and the refusal of
pushes.
"""

import time
from collections.abc import Callable
from contextlib import suppress

from msgspec import Struct, json

from uniform.actors.cluster.etcd import Etcd, EtcdError, Operation, Value, delete, end_of, get, put
from uniform.actors.cluster.layout import SIZES, NodeInfo, decoded
from uniform.actors.cluster.room import Usage
from uniform.actors.cluster.standby import Member

_SECONDS_BETWEEN_REPORTS = 0.5
_SECONDS_BETWEEN_QUOTAS = 60
_SECONDS_UNTIL_UNREACHABLE = 3
_SECONDS_UNTIL_FORGOTTEN = 120

LEADER, STANDBY, JOINING, UNREACHABLE = ROLES = "leader", "standby", "joining", "unreachable"


class NodeStatus(Struct, frozen=True):
    node: NodeInfo
    role: str
    epoch: int
    # The last record that it has, and how many the leader had committed beyond that.
    record: int
    lag: int = 0
    # How long ago it last had them all.
    lag_ms: int = 0
    # What a leader's rows come to.
    held_bytes: int = 0


class Roster:
    def __init__(
        self,
        etcd: Etcd,
        member: Member,
        status: Callable[[], NodeStatus],
        on_usage: Callable[[Usage], None],
    ) -> None:
        self._etcd, self._member, self._status, self._on_usage = etcd, member, status, on_usage
        self._key = member.keys.nodes + member.describe().id.encode()
        # Each other node's last report, with its revision and when that was first seen.
        self._others: dict[bytes, tuple[NodeStatus, int, float]] = {}
        self._quota, self._quota_due = Usage().quota, 0.0

    def others(self) -> list[tuple[NodeStatus, bool]]:
        """Each with whether it has reported lately. Any thread may ask."""
        since = time.monotonic() - _SECONDS_UNTIL_UNREACHABLE
        return [(status, seen_at > since) for status, _, seen_at in self._others.values()]

    def run(self) -> None:
        while not self._member.stopping.is_set():
            with suppress(EtcdError):
                self._report()
                self._member.stopping.wait(_SECONDS_BETWEEN_REPORTS)
        with suppress(EtcdError):
            self._etcd.txn([], [delete(self._key)])

    def _report(self) -> None:
        keys, status, now = self._member.keys, self._status(), time.monotonic()
        writes: list[Operation] = [put(self._key, json.encode(status))]
        if status.role == LEADER:
            writes.append(put(keys.size, b"%d" % status.held_bytes))
            forgotten = [
                k for k, (*_, at) in self._others.items() if now > at + _SECONDS_UNTIL_FORGOTTEN
            ]
            writes += map(delete, forgotten[:10])
        reads = [get(keys.nodes, end_of(keys.nodes)), get(SIZES, end_of(SIZES))]
        nodes, sizes = self._etcd.txn([], writes + reads).ranges
        self._others = {each.key: self._seen(each) for each in nodes if each.key != self._key}
        others = sum(int(each.value) for each in sizes if each.key != keys.size)
        if now > self._quota_due:
            self._quota_due = now + _SECONDS_BETWEEN_QUOTAS
            self._quota = self._etcd.quota() or self._quota
        self._on_usage(Usage(self._quota, self._etcd.bytes_in_use(), others))

    def _seen(self, report: Value) -> tuple[NodeStatus, int, float]:
        known, status = self._others.get(report.key), decoded([report], NodeStatus)
        assert status
        return (
            known
            if known and known[1] == report.mod_revision
            else (status, report.mod_revision, time.monotonic())
        )
