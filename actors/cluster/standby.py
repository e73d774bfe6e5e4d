"""Follows the leader, and takes over once that has resigned or gone silent. It all blocks.

The takeover is one transaction, which holds only if this node has every entry of the log. As it
rewrites the owner, it also makes every later append of the old leader fail.
"""

import time
from collections.abc import Callable
from threading import Event
from typing import Protocol
from uuid import uuid4

from msgspec import Struct, json
from msgspec.structs import replace

from uniform.actors.cluster.etcd import (
    Etcd,
    EtcdError,
    Value,
    get,
    is_there,
    last_written_at,
    put,
    revision_of,
)
from uniform.actors.cluster.layout import (
    ClusterError,
    Ending,
    Keys,
    NodeInfo,
    Owner,
    Piece,
    Pulse,
    decoded,
)
from uniform.actors.cluster.replica import Replica
from uniform.actors.journal.definitions import StoredDefinitions
from uniform.actors.journal.replay import Replay
from uniform.actors.runtime.clock import Clock

_SECONDS_BETWEEN_LOOKS = 0.05
_SECONDS_BETWEEN_SWEEPS = 5


class Member(Protocol):
    """The node, as its thread for etcd sees it. Any thread may use these."""

    keys: Keys
    # What it would write as the owner, but for the claim.
    owner: Owner
    stopping: Event

    def describe(self) -> NodeInfo: ...

    def note_etcd(self, failure: EtcdError | None) -> None:
        """Whether etcd has just answered."""

    def note(self, text: str) -> None: ...


class Term(Struct):
    """A leadership that has just been won."""

    epoch: int
    last_entry: int
    replay: Replay
    clock: Clock
    stored_bytes: int
    # The steady time at which the claim was sent.
    claimed_at: float


class Standby:
    def __init__(
        self, etcd: Etcd, member: Member, on_definitions: Callable[[StoredDefinitions], None]
    ) -> None:
        # For other threads to read. Times are monotonic.
        self.epoch = self.record = 0
        self.pulse: Pulse | None = None
        self.heard_at = time.monotonic()
        self.caught_up_at: float | None = None
        self._etcd, self._member, self._keys = etcd, member, member.keys
        self._on_definitions, self._told = on_definitions, (0, -1)
        self._replica = Replica(etcd, member.keys)
        self._timeout = member.owner.timeout_ms / 1000
        self._pulse_revision: int | None = None
        # The pulse was seen to change, so its time is known to be that of `heard_at`.
        self._is_pulse_timely = False
        self._silent_since = self._swept_at = self.heard_at

    @property
    def leader(self) -> NodeInfo | None:
        pulse, is_recent = self.pulse, time.monotonic() - self.heard_at < self._timeout
        is_another = pulse is not None and pulse.node.id != self._member.describe().id
        return pulse.node if pulse and is_another and is_recent and not pulse.has_resigned else None

    def follow(self) -> Term | None:
        """Until this node leads, or is stopping. Raises ClusterError."""
        while not self._member.stopping.is_set():
            try:
                is_caught_up = self._read_on()
            except EtcdError as failure:
                # A leader that cannot reach etcd either is not to blame.
                self._silent_since = time.monotonic()
                self._member.note_etcd(failure)
                continue
            self._member.note_etcd(None)
            if is_caught_up:
                if self._is_due() and (term := self._claim()):
                    return term
                self._member.stopping.wait(_SECONDS_BETWEEN_LOOKS)
        return None

    def _read_on(self) -> bool:
        keys, replica = self._keys, self._replica
        if (last := replica.last_entry) is None:
            replica.load_more()
            return False
        reads = [get(keys.owner), get(keys.pulse), get(keys.entry(last), keys_only=True)]
        reads += [get(keys.manifest, keys_only=True), get(*replica.wanted())]
        owner, pulse, anchor, manifest, entries = self._etcd.txn([], reads).ranges
        self._note_leader(owner, pulse)
        is_next = bool(entries) and entries[0].key == keys.entry(last + 1)
        # A cluster that was empty when this node began may have been seeded since.
        has_missed_seed = last == 0 and manifest and not replica.has_snapshot
        if has_missed_seed or not (is_next or anchor or (last == 0 and not owner)):
            self._member.note("the log has been trimmed past this node, which reads it all again")
            self._member.stopping.wait(_SECONDS_BETWEEN_LOOKS)
            replica.forget()
            return False
        is_caught_up, replay, now = replica.take(entries), replica.replay, time.monotonic()
        self.record = replay.last_record
        if now > self._swept_at + _SECONDS_BETWEEN_SWEEPS:
            self._swept_at = now
            replay.forget_expired()
        if is_caught_up:
            self.caught_up_at = now
            if self._told != (told := (id(replay.specs), replay.specs.version)):
                self._told = told
                self._on_definitions(replay.specs.copy())
        return is_caught_up

    def _note_leader(self, owners: list[Value], pulses: list[Value]) -> None:
        owner, epoch = decoded(owners, Owner), revision_of(owners)
        if owner and owner.key_check not in ("", self._member.owner.key_check):
            raise ClusterError("this node lacks the cluster key that the other nodes have")
        if epoch < self.epoch:
            self._member.note(
                "etcd has been emptied or restored; the cluster goes on from what it has"
            )
            self._replica.forget()
            self.epoch = 0
            raise EtcdError("its revisions have gone back")
        self.epoch, self._timeout = epoch, (owner or self._member.owner).timeout_ms / 1000
        if revision_of(pulses) != self._pulse_revision:
            self._is_pulse_timely = self._pulse_revision is not None
            self._pulse_revision, self.pulse = revision_of(pulses), decoded(pulses, Pulse)
            self.heard_at = self._silent_since = time.monotonic()

    def _is_due(self) -> bool:
        pulse = self.pulse
        # A node that has stepped down leaves the others to go first.
        is_vacant = pulse is None or (
            pulse.has_resigned and pulse.node.id != self._member.describe().id
        )
        return is_vacant or time.monotonic() - self._silent_since >= self._timeout

    def _claim(self) -> Term | None:
        keys, last, replay = self._keys, self._replica.last_entry, self._replica.replay
        assert last is not None
        clock, stored = self._clock_after(replay), self.pulse.stored_bytes if self.pulse else 0
        owner, now = replace(self._member.owner, claim=uuid4().hex), clock.ms()
        pulse = Pulse(
            self._member.describe(), now, clock.wall_at(now) - now, replay.last_record, stored
        )
        conditions = [
            last_written_at(keys.owner, self.epoch),
            last_written_at(keys.pulse, self._pulse_revision or 0),
            last_written_at(keys.entry(last + 1), 0),
            *([is_there(keys.entry(last))] if last else []),
        ]
        writes = [
            put(keys.owner, json.encode(owner)),
            put(keys.pulse, json.encode(pulse)),
            put(keys.entry(last + 1), Piece(Ending.OPENING).packed()),
        ]
        while not self._member.stopping.is_set():
            try:
                answer = self._etcd.txn(conditions, writes, [get(keys.owner)])
            except EtcdError as failure:
                self._member.note_etcd(failure)
                continue
            # An earlier try may have won, though its answer was lost.
            if not answer.succeeded and decoded(answer.ranges[0], Owner) != owner:
                break
            epoch = answer.header.revision if answer.succeeded else revision_of(answer.ranges[0])
            self._replica.forget()
            return Term(epoch, last + 1, replay, clock, stored, now / 1000)
        return None

    def _clock_after(self, replay: Replay) -> Clock:
        """It goes on from the last leader's, or one that is ahead would end leases early. Only if
        no leader was seen alive does the wall clock say how long ago that was."""
        clock, pulse = Clock(), self.pulse
        if pulse:
            latest = max(pulse.time, replay.time)
            if self._is_pulse_timely:
                latest = max(latest, pulse.time + int((time.monotonic() - self.heard_at) * 1000))
            clock.resume(latest, clock.ms() - latest if self._is_pulse_timely else pulse.skew)
        return clock
