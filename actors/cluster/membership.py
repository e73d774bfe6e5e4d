"""A node's threads for etcd, and what they know. One follows and then leads, by turns, for as long
as the node runs. They are threads so that a leader stays one through a stall of its reactor."""

import time
from collections.abc import Callable
from functools import partial
from threading import Event, Thread
from traceback import format_exc
from typing import Protocol
from uuid import uuid4

from msgspec.structs import replace

from uniform.actors.cluster.etcd import Etcd, EtcdError, EtcdSettings
from uniform.actors.cluster.etcd_log import EtcdLog
from uniform.actors.cluster.layout import ClusterError, Keys, NodeInfo, Owner
from uniform.actors.cluster.room import Room
from uniform.actors.cluster.roster import JOINING, LEADER, STANDBY, UNREACHABLE, NodeStatus, Roster
from uniform.actors.cluster.standby import Standby, Term
from uniform.actors.journal.definitions import StoredDefinitions
from uniform.grammar.options.servers import join_address

_SECONDS_BEFORE_COMPLAINING, _SECONDS_BETWEEN_COMPLAINTS = 1, 30
_EVERY_ADDRESS = ("0.0.0.0", "[::]")


class Events(Protocol):
    """Each is called in the reactor's thread."""

    def note_definitions(self, specs: StoredDefinitions) -> None:
        """A standby has caught up, for the first time or with a change of these."""

    def promote(self, term: Term, log: EtcdLog) -> None: ...

    def demote(self, reason: str) -> None: ...

    def report(self, text: str) -> None: ...

    def fail(self, cause: str) -> None: ...


class Membership:
    def __init__(
        self,
        etcd: EtcdSettings,
        names: tuple[str, str],
        owner: Owner,
        events: Events,
        call_in_reactor: Callable[..., None],
    ) -> None:
        """`names` are the cluster's and the node's."""
        self.name, self._node_name = names
        self.keys, self.owner, self.stopping, self.room = Keys(self.name), owner, Event(), Room()
        # For each protocol, where its first server listens; and the host for one that is on all.
        self.addresses: dict[str, str] = {}
        self.advertised = ""
        self._id, self._events, self._call = uuid4().hex, events, call_in_reactor
        self._etcd = Etcd(etcd)
        self._log: EtcdLog | None = None
        self._standby = self._new_standby()
        on_usage = partial(call_in_reactor, self.room.note_usage)
        self._roster = Roster(Etcd(etcd), self, self.own_status, on_usage)
        self._threads = [
            Thread(target=self._guarded, args=[job], daemon=True)
            for job in (self._run, self._roster.run)
        ]
        self._failing_since: float | None = None
        self._complained_at: float | None = None

    def start(self) -> None:
        for thread in self._threads:
            thread.start()

    @property
    def has_stopped(self) -> bool:
        return not any(thread.is_alive() for thread in self._threads)

    # What is known. Any thread may ask.

    def describe(self) -> NodeInfo:
        host, addresses = self.advertised or self._etcd.local_host, {}
        for protocol, address in self.addresses.items():
            bound, _, port = address.rpartition(":")
            is_replaced = self.advertised or (host and bound in _EVERY_ADDRESS)
            addresses[protocol] = join_address(host, int(port)) if is_replaced else address
        return NodeInfo(self._node_name, self._id, addresses)

    def leader(self) -> NodeInfo | None:
        if log := self._log:
            return self.describe() if log.is_sure else None
        return self._standby.leader

    def own_status(self) -> NodeStatus:
        if log := self._log:
            return NodeStatus(
                self.describe(), LEADER, log.epoch, log.committed, held_bytes=self.room.held
            )
        standby = self._standby
        pulse, caught_up_at = standby.pulse, standby.caught_up_at
        lag = max(pulse.record - standby.record, 0) if pulse else 0
        role, lag_ms = JOINING, 0
        if caught_up_at is not None:
            role, lag_ms = STANDBY, int((time.monotonic() - caught_up_at) * 1000)
        return NodeStatus(self.describe(), role, standby.epoch, standby.record, lag, lag_ms)

    def nodes(self) -> list[NodeStatus]:
        own, others, leader = self.own_status(), self._roster.others(), self.leader()
        fresh = [own]
        for status in [status for status, is_fresh in others if is_fresh]:
            # A report may be older than the last change of leader.
            if leader and status.node.id == leader.id:
                status = replace(status, role=LEADER, epoch=own.epoch, lag=0, lag_ms=0)
            elif status.role == LEADER:
                status = replace(status, role=UNREACHABLE)
            fresh.append(status)
        # A node that has started again is not also shown as it last was.
        named = {status.node.name for status in fresh}
        gone = {s.node.name: s for s, _ in others if s.node.name not in named}
        everyone = fresh + [replace(status, role=UNREACHABLE) for status in gone.values()]
        return sorted(everyone, key=lambda status: status.node.name)

    # In the threads

    def note(self, text: str) -> None:
        self._call(self._events.report, text)

    def note_etcd(self, failure: EtcdError | None) -> None:
        now = time.monotonic()
        if failure is None:
            if self._complained_at is not None:
                self.note("etcd answers again")
            self._failing_since = self._complained_at = None
            return
        self._failing_since = self._failing_since or now
        is_due = (
            self._complained_at is None or now > self._complained_at + _SECONDS_BETWEEN_COMPLAINTS
        )
        if is_due and now > self._failing_since + _SECONDS_BEFORE_COMPLAINING:
            self._complained_at = now
            self.note(f"no member of etcd can be used; the last was {failure}")

    def _new_standby(self) -> Standby:
        return Standby(self._etcd, self, partial(self._call, self._events.note_definitions))

    def _run(self) -> None:
        while term := self._standby.follow():
            self._log = log = EtcdLog(term, self, self.room, self._call)
            # Or a node that could not build its tables would lead for ever, and serve nobody.
            self._call(self._guarded, partial(self._events.promote, term, log))
            del term
            reason = log.run(self._etcd)
            # It would keep the old tables in memory, beside the standby's.
            del log
            self._standby, self._log = self._new_standby(), None
            self._call(self._guarded, partial(self._events.demote, reason))
            # A node whose reactor hangs must not take over again.
            self._call((is_demoted := Event()).set)
            is_demoted.wait()

    def _guarded(self, job: Callable[[], None]) -> None:
        try:
            job()
        except ClusterError as failure:
            self._call(self._events.fail, str(failure))
        except Exception:
            self._call(self._events.fail, format_exc())
