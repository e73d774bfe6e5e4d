"""The running journal, and the commit rule.

Nothing leaves the process until every change that it could reflect is committed. Actors do not wait
for that. They append their changes, and get the number of the record that these will be in. Each
reply carries such a number, and whoever would send the reply out holds it until that is committed.

All that the actors change before they fall idle is one record.
"""

from collections.abc import Callable
from typing import Final

from uniform.actors.journal.changes import Changes, Record
from uniform.actors.journal.log import Log
from uniform.actors.runtime.clock import Clock
from uniform.grammar.errors import UniformError

# Room is claimed from the log so much at a time.
_BYTES_AHEAD: Final = 256 * 1024
_ROWS_AHEAD: Final = 1024

Callback = Callable[[], None]


class Journal:
    """Without a log it keeps nothing, and no reply waits."""

    def __init__(
        self,
        clock: Clock,
        log: Log | None = None,
        when_idle: Callable[[Callback], None] = lambda callback: None,
    ) -> None:
        self.log, self._clock, self._when_idle = log, clock, when_idle
        # While this is set, tables refuse every change but TRUNCATE and DROP, which make room.
        self.refusal: UniformError | None = None
        # The open record would have been sealed, but for a transaction.
        self.is_overdue = False
        # For a log that another node could take over: see `note_standing`.
        self.is_shared = self.is_behind = False
        self._sure_until = 0.0
        # Another node has, or may have. Nothing more will be committed.
        self.is_lost = False
        # The size of the last claim, if the log refused it.
        self._refused_bytes: int | None = None
        # Since when a record has waited to be committed, with no commit meanwhile.
        self._waiting_since = 0
        self._open: list[tuple[int, Changes]] = []
        self._transactions = self._bytes_claimed = self._rows_claimed = 0
        self._waiting: list[tuple[int, Callback]] = []
        self._followers: list[Callable[[Record], None]] = []
        # Whether anyone wants the tables' changes: a log, or a follower.
        self.is_recording = log is not None
        self.committed = self.sealed = log.open(self) if log else 0
        self._skew = self.empty_record().skew

    def append(self, table: int, changes: Changes) -> int:
        """The number of the record that they will be in."""
        if not self.is_recording:
            return 0
        if not self._open:
            self._when_idle(self.seal)
        self._open.append((table, changes))
        return 0 if self.log is None else self.sealed + 1

    @property
    def latest(self) -> int:
        """The number of the record that has, or will have, the last change so far."""
        return self.sealed + 1 if self._open else self.sealed

    def follow(self, follower: Callable[[Record], None]) -> None:
        """It is given each record that is sealed from now on, which may not be committed yet."""
        self._followers = [*self._followers, follower]
        self.is_recording = True

    def unfollow(self, follower: Callable[[Record], None]) -> None:
        self._followers = [each for each in self._followers if each != follower]
        self.is_recording = self.log is not None or len(self._followers) > 0

    def seal(self) -> None:
        self.is_overdue = self._transactions > 0 and len(self._open) > 0
        if self._open and not self.is_overdue:
            changes, self._open = self._open, []
            self._append_record(changes)

    def begin_transaction(self) -> None:
        """Until its end, all changes go in one record. Begin none while that `is_overdue`."""
        self._transactions += 1

    def end_transaction(self) -> None:
        self._transactions -= 1
        if self.is_overdue and not self._transactions:
            self._when_idle(self.seal)

    def when_committed(self, number: int, callback: Callback) -> None:
        """For a record that is not committed yet."""
        self._waiting.append((number, callback))

    def record_to_confirm(self) -> int:
        """What an answer must wait for, even if it changes nothing, lest it come from a node that
        has been replaced without knowing."""
        return 0 if self._clock.seconds() < self._sure_until else self.append(0, [])

    def lose(self) -> None:
        self.is_lost = True
        waiting, self._waiting = self._waiting, []
        for each in waiting:
            each[1]()

    def claim(self, size: int, rows: int, may_use_reserve: bool) -> None:
        """Raises UniformError unless the log will have room for these rows to come and go."""
        if self.log is None:
            return
        if size > self._bytes_claimed or rows > self._rows_claimed:
            if self.refusal:
                raise UniformError(self.refusal.code, self.refusal.cause)
            self._bytes_claimed = self._rows_claimed = 0
            self._refused_bytes = size
            self.log.claim(size + _BYTES_AHEAD, rows + _ROWS_AHEAD, may_use_reserve)
            self._refused_bytes = None
            self._bytes_claimed, self._rows_claimed = size + _BYTES_AHEAD, rows + _ROWS_AHEAD
        self._bytes_claimed -= size
        self._rows_claimed -= rows

    def refusal_of_rows(self) -> UniformError | None:
        """What the last push would get now. It claims nothing unless that was refused."""
        try:
            if self._refused_bytes is not None:
                self.claim(self._refused_bytes, 1, False)
        except UniformError as refusal:
            return refusal
        return self.refusal

    def stalled_ms(self) -> int:
        return self._clock.ms() - self._waiting_since if self.committed < self.sealed else 0

    def record_clock_step(self) -> None:
        """Or a restart would take a step of the wall clock for time that has passed."""
        if self.empty_record().skew != self._skew:
            self.append(0, [])

    def void_claims(self) -> None:
        self._bytes_claimed = self._rows_claimed = 0

    def empty_record(self) -> Record:
        """One with the present time, and the number of the last that was sealed."""
        now = self._clock.ms()
        return Record(self.sealed, 0, now, self._clock.wall_at(now) - now, 0, [])

    def close(self) -> None:
        """If a transaction is cut short, its whole record stays out of the log."""
        if self.log:
            self.seal()
            # It has the time of the stop, and damage to the record before it is then no torn write.
            self._append_record([])
            self.log.close()

    def _append_record(self, changes: list[tuple[int, Changes]]) -> None:
        self.sealed += 1
        record = self.empty_record()
        record.changes, self._skew = changes, record.skew
        if self.committed == self.sealed - 1:
            self._waiting_since = record.time
        for follower in self._followers:
            follower(record)
        if self.log is None:
            self.note_committed(record.number)
        else:
            self.log.append(record)

    # For the log

    def note_committed(self, number: int) -> None:
        if self.committed < number < self.sealed:
            self._waiting_since = self._clock.ms()
        self.committed = number
        waiting, self._waiting = self._waiting, []
        for each in waiting:
            if each[0] <= number:
                each[1]()
            else:
                self._waiting.append(each)

    def note_standing(self, sure_until: float, is_behind: bool) -> None:
        self.is_shared, self._sure_until, self.is_behind = True, sure_until, is_behind

    def note_room(self, refusal: UniformError | None) -> None:
        self.refusal = refusal
        self.void_claims()
