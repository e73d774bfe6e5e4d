"""Leases, and what becomes of a row whose delivery fails: it returns, or runs out of attempts."""

from collections import deque
from collections.abc import Iterator
from typing import Final

from uniform.actors.journal.encoding import held
from uniform.actors.rows.fifo_ids import group_of
from uniform.actors.rows.holds import Hold, unpacked
from uniform.actors.rows.ids import RowId, has_joined_its_lane
from uniform.actors.rows.states import DELAYED, EXHAUSTED, LEASED, READY, RowState
from uniform.actors.store.backoff import Backoff
from uniform.actors.store.store import MOST_DUE_AT_ONCE, Store
from uniform.grammar.formats.entries import spell_id
from uniform.grammar.formats.receipts import (
    DigitSupply,
    LeaseKind,
    digits_in,
    is_earlier_receive,
    row_named_in,
    spell_consumers_receipt,
    spell_delivery,
    spell_receipt,
    times_in,
)

_RECEIVE: Final = LeaseKind.RECEIVE
_NEVER_HELD: Final = Hold(0)


class Leases:
    def __init__(self, store: Store) -> None:
        self.max_attempts = 0
        self.backoff: Backoff | None = None
        # In the order in which they ran out of attempts. Some may have been deleted since.
        self.exhausted: deque[RowId] = deque()
        # Ready rows that SQS has delivered too often. As on AWS, each can be deleted until rows
        # are next taken, and only then is it exhausted. Some may have left since.
        self.over_max_receives: set[RowId] = set()
        self._store, self._lanes = store, store.lanes
        self._digits = DigitSupply()
        # By their digits: receipts from journal format 1, which do not say which row they are for.
        self._row_of_receipt: dict[bytes, RowId] = {}

    def restore(self, now: int) -> None:
        """Puts the rows that the journal had holds on in their states."""
        for segment in self._lanes.segments():
            for packed in segment.holds(are_ready=True):
                hold = unpacked(packed)
                if hold.receipt and row_named_in(hold.receipt) != hold.row_id:
                    self._row_of_receipt[digits_in(hold.receipt)] = hold.row_id
                if hold.receipt and hold.kind is LeaseKind.WORKER and not hold.is_backing_off:
                    hold = Hold(hold.row_id, hold.attempts - 1, error=hold.error)
                    self._lanes.set_hold(hold.row_id, hold.packed())
                self._store.set_state(hold.row_id, LEASED)
                if hold.due <= now:
                    self._end(hold, now)
                elif hold.is_backing_off or not hold.receipt:
                    self._store.set_state(hold.row_id, DELAYED)
        self._store.deadlines.rebuild()
        self._store.wake_at(now)

    def last_hold(self, row_id: RowId) -> Hold:
        packed = self._lanes.hold_of(row_id)
        return unpacked(packed) if packed else Hold(row_id)

    def find(self, receipt: bytes, state: RowState) -> Hold | None:
        """The hold of the row whose last delivery had this receipt, if the row is in this state."""
        row_id = self._row_for(receipt)
        if self._lanes.state_of(row_id) is not state:
            return None
        hold = self.last_hold(row_id)
        return hold if hold.receipt == receipt else None

    def latest_receipt(self, receipt: bytes) -> bytes:
        """If SQS has delivered the row again since it gave this receipt, the one that it gave last.
        Otherwise the same one."""
        last = self.last_hold(self._row_for(receipt))
        if last.receipt == receipt or last.kind is not _RECEIVE:
            return receipt
        return last.receipt if is_earlier_receive(receipt, last.receipt) else receipt

    def _row_for(self, receipt: bytes) -> RowId:
        row_id = row_named_in(receipt)
        if self._row_of_receipt:
            return self._row_of_receipt.get(digits_in(receipt), row_id)
        return row_id

    def find_live(self, receipt: bytes, now: int) -> Hold | None:
        hold = self.find(receipt, LEASED)
        return hold if hold is not None and hold.due > now else None

    def mint(self, row_ids: list[RowId], kind: LeaseKind, now: int, wall: int) -> list[Hold]:
        """The next lease of each row, which takes effect only at `grant`."""
        leases: list[Hold] = []
        for row_id in row_ids:
            packed = self._lanes.hold_of(row_id)
            last = unpacked(packed) if packed else _NEVER_HELD
            if kind is _RECEIVE and last.kind is _RECEIVE and last.receipt:
                first, before = times_in(last.receipt)
                # Two receives in one millisecond must still have different receipts.
                receipt = spell_receipt(kind, digits_in(last.receipt), first, max(now, before + 1))
            else:
                receipt = spell_receipt(kind, self._digits.for_row(row_id), wall, now)
            leases.append(Hold(row_id, last.attempts + 1, 0, receipt, kind, last.error))
        return leases

    def mint_for(
        self, consumer: bytes, row_ids: list[RowId], kind: LeaseKind, now: int
    ) -> list[Hold]:
        """Leases that make entries pending."""
        entries, leases = self._store.entries, self.mint(row_ids, kind, now, now)
        assert entries is not None
        delivery = spell_delivery(consumer, now)
        for lease in leases:
            entry, digits = spell_id(entries.id_of(lease.row_id)), digits_in(lease.receipt)
            lease.receipt = spell_consumers_receipt(entry, delivery, digits)
        return leases

    def grant(self, lease: Hold, due: int) -> None:
        """Starts a lease, or moves the deadline of one that has started."""
        lease.due, lease.is_backing_off = due, False
        self._store.hide(lease, LEASED)

    def grant_all(self, leases: list[Hold], due: int) -> None:
        if leases and self._store.entries is not None:
            self._store.entries.expect_lease(leases[-1])
        for lease in leases:
            self.grant(lease, due)

    def nack(self, lease: Hold, is_untried: bool, due: int, now: int) -> None:
        hold = Hold(lease.row_id, lease.attempts - 1 if is_untried else lease.attempts)
        hold.error = lease.error
        if due > now and not self.is_out_of_attempts(hold):
            hold.due = due
            self._store.hide(hold, DELAYED)
            return
        self._lanes.set_hold(hold.row_id, hold.packed())
        self._store.note(held(hold))
        self._release(hold)

    def backoff_ms(self, lease: Hold) -> int:
        return 0 if self.backoff is None else self.backoff.ms_after(lease.row_id, lease.attempts)

    def carry_over(self, last: Hold, row_id: RowId, due: int, now: int) -> None:
        """To a row that was rescheduled, and is now ready under a new id. It gets another try."""
        attempts = self.max_attempts - 1 if self.is_out_of_attempts(last) else last.attempts
        self._store.set_state(row_id, LEASED)
        self.nack(Hold(row_id, attempts, error=last.error), False, due, now)

    def shift_delays(self, ms: int) -> None:
        """Moves the deadlines of the rows that were pushed with a delay and are not yet due."""
        for hold in list(self._first_delays()):
            hold.due += ms
            self._store.hide(hold, DELAYED)

    def latest_delay(self) -> int:
        latest = 0
        for hold in self._first_delays():
            latest = max(latest, hold.due)
        return latest

    def _first_delays(self) -> Iterator[Hold]:
        for segment in self._lanes.segments():
            if not has_joined_its_lane(segment.first_id):
                yield from map(unpacked, segment.holds(are_ready=False))

    def advance(self, now: int) -> None:
        """Ends some of the leases and delays that are due."""
        deadlines = self._store.deadlines
        for _ in range(MOST_DUE_AT_ONCE):
            if deadlines.next_due > now:
                break
            hold = deadlines.pop()
            if hold is not None and has_joined_its_lane(hold.row_id):
                self._end(hold, now)
            elif hold is not None:
                self._store.join_lane(hold.row_id, hold.due)
        self._store.wake_at(deadlines.next_due)

    def make_ready(self, hold: Hold) -> None:
        """The row returns to its old place in its lane."""
        self._store.set_state(hold.row_id, READY)
        if hold.kind is _RECEIVE and self.is_out_of_attempts(hold):
            self.over_max_receives.add(hold.row_id)

    def exhaust_over_max_receives(self) -> None:
        """In a FIFO table, each must wait until the older rows of its group have gone."""
        lanes, fifo = self._lanes, self._store.fifo
        candidates, self.over_max_receives = sorted(self.over_max_receives), set()
        for row_id in candidates:
            hold = self.last_hold(row_id)
            if lanes.state_of(row_id) is not READY or hold.kind is not _RECEIVE:
                continue
            if fifo is None or fifo.is_first(group_of(lanes.row(row_id)), row_id):
                self._exhaust(row_id)
            else:
                self.over_max_receives.add(row_id)

    def reconsider_attempts(self) -> None:
        """Works out again which rows are out of attempts, after a change of MaxAttempts."""
        waiting = [each for each in self.exhausted if self._lanes.state_of(each) is EXHAUSTED]
        revived = {each for each in waiting if not self.is_out_of_attempts(self.last_hold(each))}
        self.exhausted = deque([each for each in waiting if each not in revived])
        for row_id in sorted(revived, reverse=True):
            self._store.set_state(row_id, READY)
        self.over_max_receives = set()
        for segment in self._lanes.segments():
            for packed in segment.holds(are_ready=True):
                hold = unpacked(packed)
                if hold.kind is _RECEIVE and self.is_out_of_attempts(hold):
                    self.over_max_receives.add(hold.row_id)

    def _end(self, hold: Hold, now: int) -> None:
        """A lease that has lapsed, or a delay that has been served."""
        if self.backoff is not None and hold.receipt and not hold.is_backing_off:
            due = hold.due + self.backoff_ms(hold)
            if due > now and not self.is_out_of_attempts(hold):
                hold.due, hold.is_backing_off = due, True
                self._store.hide(hold, DELAYED)
                return
        self._release(hold)

    def _release(self, hold: Hold) -> None:
        if self.is_out_of_attempts(hold) and hold.kind is not _RECEIVE:
            self._exhaust(hold.row_id)
        else:
            self.make_ready(hold)

    def _exhaust(self, row_id: RowId) -> None:
        self._store.set_state(row_id, EXHAUSTED)
        self.exhausted.append(row_id)

    def is_out_of_attempts(self, hold: Hold) -> bool:
        return 0 < self.max_attempts <= hold.attempts
