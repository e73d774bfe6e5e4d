"""The leader's log. A record is committed once a majority of etcd's members has synced it.

One thread appends, with one request in flight, and takes whatever has been sealed meanwhile. Each
request holds only while this node is still the owner. Memory has changed already, so a request
whose outcome is unknown is never given up: it is sent again until the term ends.
"""

from collections import deque
from collections.abc import Callable
from threading import Event

from msgspec import Struct, json

from uniform.actors.cluster.etcd import (
    Etcd,
    EtcdError,
    Operation,
    get,
    is_there,
    last_written_at,
    put,
)
from uniform.actors.cluster.layout import KEY_BYTES, Ending, Piece, Pulse, cut_piece
from uniform.actors.cluster.room import Room
from uniform.actors.cluster.standby import Member, Term
from uniform.actors.journal import frames
from uniform.actors.journal.changes import Record
from uniform.actors.journal.log import LogListener
from uniform.grammar.limits import MIB
from uniform.grammar.values import Fields

_PULSES_PER_TIMEOUT = 8
# The part of the standbys' timeout for which reads are answered without asking etcd.
_SURE_PART = 0.75
_SECONDS_WITHOUT_COMMIT = 10
# A process whose reactor hangs must not stay the leader.
_SECONDS_WITHOUT_TURN = 30
# Past this, clients whose replies are waiting are not read from.
_MOST_UNCOMMITTED_BYTES = 8 * MIB


class TermEnded(Exception):
    """Its text says why."""


class Position(Struct, frozen=True):
    """A place between two frames of the log."""

    last_entry: int
    # How much this term has written up to there.
    written: int


class EtcdLog:
    def __init__(
        self, term: Term, member: Member, room: Room, call_in_reactor: Callable[..., None]
    ) -> None:
        self.epoch, self.room = term.epoch, room
        self.fence = last_written_at(member.keys.owner, term.epoch)
        self.position = Position(term.last_entry, 0)
        # The last record that is committed, as the reactor knows it and as the thread does.
        self.committed = self._last_record = term.replay.last_record
        self.compactions = 0
        self.has_ended = False
        self._member, self._clock, self._call_in_reactor = member, term.clock, call_in_reactor
        self._timeout = member.owner.timeout_ms / 1000
        self.sure_until = term.claimed_at + _SURE_PART * self._timeout
        self._last_entry, self._written, self._earlier_bytes = term.last_entry, 0, term.stored_bytes
        self._pending: deque[memoryview] = deque()
        self._has_work, self._is_resigning = Event(), False
        self._appended_bytes = self._committed_bytes = 0
        self._skew = round((self._clock.wall_seconds() - self._clock.seconds()) * 1000)
        self._listener: LogListener | None = None
        # None until the tables have been built, which may take long.
        self._pulses_since_turn: int | None = None

    # The log interface

    def open(self, listener: LogListener) -> int:
        self._listener = listener
        listener.note_standing(self.sure_until, is_behind=False)
        return self.committed

    def append(self, record: Record) -> None:
        if self._is_resigning or self.has_ended:
            return
        record.epoch, self._skew = self.epoch, record.skew
        self._pending.append(frame := memoryview(frames.frame(record)))
        self._appended_bytes += len(frame)
        self.room.note_growth(len(frame) + KEY_BYTES)
        self._has_work.set()
        self._tell_standing()

    def claim(self, size: int, rows: int, may_use_reserve: bool) -> None:
        if not may_use_reserve:
            self.room.claim(size)

    def shortage(self) -> str:
        return self.room.shortage()

    def status(self) -> Fields:
        return {
            "Journal_bytes": self.stored_bytes,
            "Journal_compactions": self.compactions,
            "Etcd_used_bytes": self.room.usage.in_use,
            "Etcd_quota_bytes": self.room.usage.quota,
        }

    def close(self) -> None:
        """What has been appended is still committed. Then another node may take over at once."""
        self._is_resigning = True
        self._has_work.set()

    # For the reactor

    @property
    def stored_bytes(self) -> int:
        return self._earlier_bytes + self._written

    @property
    def is_sure(self) -> bool:
        """Whether no standby can have taken over."""
        return self._clock.seconds() < self.sure_until and not (
            self.has_ended or self._is_resigning
        )

    def note_turn(self) -> None:
        self._pulses_since_turn = 0

    def note_snapshot(self, size: int, start: Position) -> None:
        self._earlier_bytes = size - start.written
        self.compactions += 1

    def _note_commit(self, record: int, size: int, sent_at: float) -> None:
        self._committed_bytes += size
        self.sure_until = max(self.sure_until, sent_at + _SURE_PART * self._timeout)
        self._tell_standing()
        if self._listener and record > self.committed:
            self.committed = record
            self._listener.note_committed(record)

    def _tell_standing(self) -> None:
        if self._listener:
            is_behind = self._appended_bytes - self._committed_bytes > _MOST_UNCOMMITTED_BYTES
            self._listener.note_standing(self.sure_until, is_behind)

    # In its thread

    def run(self, etcd: Etcd) -> str:
        """Until the term ends. Says why it has."""
        interval, next_pulse = self._timeout / _PULSES_PER_TIMEOUT, 0.0
        try:
            while True:
                self._has_work.clear()
                if self._is_resigning and not self._pending:
                    self._write(etcd, [self._pulse(has_resigned=True)], None)
                    return "it has stepped down"
                wait = next_pulse - self._clock.seconds()
                if wait > 0 and not self._pending:
                    self._has_work.wait(wait)
                    continue
                pulses = []
                if wait <= 0:
                    pulses, next_pulse = [self._pulse()], self._clock.seconds() + interval
                    self._check_reactor(interval)
                self._write(etcd, pulses, cut_piece(self._pending) if self._pending else None)
        except TermEnded as reason:
            return str(reason)
        finally:
            self.has_ended = True

    def _pulse(self, has_resigned: bool = False) -> Operation:
        node, now = self._member.describe(), self._clock.ms()
        pulse = Pulse(node, now, self._skew, self._last_record, self.stored_bytes, has_resigned)
        return put(self._member.keys.pulse, json.encode(pulse))

    def _check_reactor(self, interval: float) -> None:
        """By count, since a process that was suspended as a whole has not hung."""
        if (count := self._pulses_since_turn) is not None:
            self._pulses_since_turn = count + 1
            if count * interval > _SECONDS_WITHOUT_TURN:
                raise TermEnded(f"it has served nobody for {_SECONDS_WITHOUT_TURN} s")

    def _write(self, etcd: Etcd, pulses: list[Operation], piece: Piece | None) -> None:
        keys, conditions, writes = self._member.keys, [self.fence], pulses
        entry = keys.entry(self._last_entry + 1)
        if piece:
            # So a request that was given up on, and arrives late, changes nothing.
            conditions += [last_written_at(entry, 0), is_there(keys.entry(self._last_entry))]
            writes = [*pulses, put(entry, piece.packed())]
        sent_at = self._send(etcd, conditions, writes, entry)
        if piece:
            self._last_entry += 1
            self._written += len(piece.data) + KEY_BYTES
            self._last_record += piece.frames
            if piece.ending is Ending.WHOLE:
                self.position = Position(self._last_entry, self._written)
        size = len(piece.data) if piece else 0
        self._call_in_reactor(self._note_commit, self._last_record, size, sent_at if pulses else 0)

    def _send(
        self, etcd: Etcd, conditions: list[Operation], writes: list[Operation], entry: bytes
    ) -> float:
        """Gives a time no later than that at which it took effect."""
        began, failing_since = self._clock.seconds(), None
        while True:
            sent_at = self._clock.seconds()
            try:
                is_written = etcd.txn(conditions, writes).succeeded
                # Not in the same request, since each operation there costs etcd's gateway dearly.
                looks = [get(key, keys_only=True) for key in (self._member.keys.owner, entry)]
                ranges = [] if is_written else etcd.txn([], looks).ranges
            except EtcdError as failure:
                self._member.note_etcd(failure)
                failing_since = failing_since or self._clock.seconds()
                if self._clock.seconds() > failing_since + _SECONDS_WITHOUT_COMMIT:
                    cause = f"etcd has committed nothing for {_SECONDS_WITHOUT_COMMIT} s"
                    raise TermEnded(cause) from None
                continue
            self._member.note_etcd(None)
            if is_written:
                return sent_at
            owner, found = ranges
            if not (owner and owner[0].mod_revision == self.epoch and found):
                raise TermEnded("another node has taken over")
            # An earlier try got through, though its answer was lost.
            return began
