"""The running journal. An actor hands it changes along with the reply that tells of them, and the
reply is sent on once they are written. All that one round of messages changed is one write."""

import errno
import os
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import TypeAlias

from msgspec import Raw
from thespian.actors import ActorAddress
from twisted.internet.defer import Deferred
from twisted.python.failure import Failure

from uniform.actors.journal import frames
from uniform.actors.journal.changes import Change
from uniform.actors.journal.folder import Folder, sync_folder
from uniform.actors.journal.writer import NO_SPACE, Writer
from uniform.actors.runtime.notes import Level
from uniform.actors.runtime.system import ReactorBase
from uniform.actors.runtime.threads import Threads
from uniform.grammar.errors import Code, UniformError
from uniform.grammar.limits import MIB

# To whom, what, and from whom.
PendingReply: TypeAlias = tuple[ActorAddress, object, ActorAddress]

# The reserve has this much for each row that is held, so that a full disk can be drained. It is
# enough for a lease and an ACK, each in a record of its own.
_BYTES_TO_DRAIN_A_ROW = 160
# And this much beyond what rows have claimed.
_SPARE_BYTES = MIB
_LEAST_FOR_POPS = 64 * 1024
_COMMIT = "commit"


class Journal:
    def __init__(
        self,
        folder: Folder,
        writer: Writer,
        base: ReactorBase,
        log: Callable[[Level, str], None],
        syncs_always: bool,
    ) -> None:
        self.folder, self.writer = folder, writer
        # While this is set, tables refuse every change but TRUNCATE and DROP, which make room.
        self.refusal: UniformError | None = None
        # Set when what is on disk cannot be trusted, until a snapshot has replaced it.
        self.needs_snapshot = False
        self.syncs = Threads(base.clock)
        # Called when the reserve has shrunk, so that nothing more is taken on without asking.
        self.when_short: Callable[[], None] = lambda: None
        self.after_tick: Callable[[], None] = lambda: None
        self.count_rows: Callable[[], int] = lambda: 0
        # While a playbook starts, no client is waiting, and none may meet it half run.
        self.may_block = True
        self._base, self._log, self._syncs_always = base, log, syncs_always
        self._cell = base.endpoint(lambda message, sender: self.commit())
        base.set_name(self._cell.address, "journal")
        self._changes: list[tuple[int, list[Change] | Raw]] = []
        self._unwritten: list[PendingReply] = []
        self._unsynced: list[PendingReply] = []
        self._claimed = 0
        # No less than it would take to drain the tables. Counting rows at each claim would be slow.
        self._owed = 0
        # How many of the changes and letters in hand the snapshot under way stands for.
        self._covered: tuple[int, int] | None = None
        # The files whose snapshot was last tried, and whose sync last failed.
        self._tried = self._unsound = 0
        self._has_lent = self._is_closed = False
        self._is_dirty, self._is_syncing, self._is_in_new_file = False, False, True
        self._failure = ""
        self.compactions = self._earlier_bytes = 0
        self._ticker = base.clock.callLater(0, self._tick)

    @property
    def disk_bytes(self) -> int:
        return self._earlier_bytes + self.writer.size

    def measure(self) -> None:
        self._earlier_bytes = sum(path.stat().st_size for path in self.folder.live_files()[:-1])

    @property
    def backs_snapshot(self) -> bool:
        """Whether a row that moved between two tables' portraits is sure to be in this file.

        While writes are held back, so are the replies that would let any row move."""
        return not self._changes or self._covered is not None

    def record(
        self, table: int, changes: list[Change] | Raw, letter: PendingReply | None = None
    ) -> None:
        if not self._changes:
            self._cell.actor_send(self._cell.address, _COMMIT)
        self._changes.append((table, changes))
        if letter:
            self._unwritten.append(letter)

    def claim(self, size: int, may_use_reserve: bool) -> None:
        """Makes sure that there will be room for rows of this size, or raises."""
        if self.refusal:
            raise UniformError(self.refusal.code, self.refusal.cause)
        claimed = (self._claimed if self._changes else 0) + size
        # The size counts as much for each row as draining it takes, but not for one that moves.
        more = size + _BYTES_TO_DRAIN_A_ROW
        if _SPARE_BYTES + self._owed + more + claimed > self.writer.reserved:
            self._owed = _BYTES_TO_DRAIN_A_ROW * self.count_rows()
            wanted = _SPARE_BYTES + self._owed + more + claimed
            cause = self._reserve(wanted) if wanted > self.writer.reserved else ""
            if cause and not (may_use_reserve and claimed + _LEAST_FOR_POPS < self.writer.reserved):
                raise _no_room(cause)
        self._claimed, self._owed = claimed, self._owed + more

    def _least_reserve(self) -> int:
        owed = _BYTES_TO_DRAIN_A_ROW * self.count_rows()
        self._owed = max(self._owed, owed)
        return _SPARE_BYTES + owed

    def _reserve(self, least: int) -> str:
        """Some more if it can be had. Gives the cause, if not even the least can."""
        cause = os.strerror(errno.ENOSPC)
        for size in () if self._has_lent else (least + _SPARE_BYTES, least):
            try:
                self.writer.reserve(size)
            except OSError as failure:
                cause = failure.strerror or cause
            else:
                return ""
        return cause

    def commit(self) -> None:
        if not self._changes or self._covered:
            return
        reserved = self.writer.reserved
        if not self._is_dirty:
            self._tick_soon()
        try:
            self.writer.append(frames.frame(self._changes))
        except OSError as failure:
            # A fresh file may well work, unless the disk is simply full.
            self.needs_snapshot |= failure.errno not in NO_SPACE
            self._note_failure(f"cannot be written: {failure.strerror}")
            return
        letters, self._changes, self._unwritten, self._is_dirty = self._unwritten, [], [], True
        if self.writer.reserved < reserved or self.refusal:
            self._failure = self._failure if self.needs_snapshot else ""
            self._review()
        self._release(letters)

    def _release(self, letters: list[PendingReply]) -> None:
        if self._syncs_always:
            self._unsynced += letters
            self.sync()
        else:
            self._base.post_all(letters)

    def _tick(self) -> None:
        """A second after anything has changed. An idle journal sets no timer."""
        self.commit()
        least = self._least_reserve()
        if self.refusal or not least <= self.writer.reserved <= least + 3 * _SPARE_BYTES:
            self._replenish()
        self.sync()
        self.after_tick()
        if self.refusal or self._is_dirty or self.writer.reserved < least:
            self._tick_soon()

    def _tick_soon(self) -> None:
        if not (self._ticker.active() or self._is_closed):
            self._ticker = self._base.clock.callLater(1, self._tick)

    def sync(self) -> None:
        if self._is_syncing or self.needs_snapshot or not (self._is_dirty or self._unsynced):
            return
        letters, self._unsynced = self._unsynced, []
        self._is_syncing, self._is_dirty = True, False
        job = partial(self._flush, self.writer.descriptor, self._is_in_new_file)
        self._is_in_new_file = False
        after = partial(self._after_sync, self.writer.number, letters)
        if self.may_block:
            after(_outcome_of(job))
        else:
            self.syncs.call(job).addBoth(after)

    def reserve(self, size: int) -> None:
        """Gives some of the reserve to a snapshot, and takes none back until that has ended."""
        self.writer.reserve(self.writer.reserved - size)
        self._has_lent = True
        self._review()

    def begin_snapshot(self) -> None:
        """The snapshot is to have the number of the file that is current after this.

        Changes that cannot be written will be in the snapshot, which then stands for them. Until
        it does, none is written, or a crash could leave later changes without earlier ones."""
        self.commit()
        is_retry = self._tried == self.writer.number and not (self.needs_snapshot or self._changes)
        if self.writer.size and not is_retry:
            number, old, self._is_in_new_file = self.writer.number, self.writer.begin_next(), True
            closing = self.syncs.call(partial(_close, old))
            closing.addErrback(partial(self._note_sync_failure, number))
        self._tried, self._unsound = self.writer.number, 0
        if self._changes:
            self._covered = len(self._changes), len(self._unwritten)

    def sync_for_snapshot(self) -> Deferred[None]:
        def note(failure: Failure) -> Failure:
            self._note_sync_failure(self.writer.number, failure)
            return failure

        return self.syncs.call(partial(os.fdatasync, self.writer.descriptor)).addErrback(note)

    def end_snapshot(self, is_adopted: bool) -> None:
        covered, self._covered, self._has_lent = self._covered, None, False
        if is_adopted:
            self._tried = 0
            if self._unsound != self.writer.number:
                self.needs_snapshot, self._failure = False, ""
            if covered:
                changes, letters = covered
                answered, self._unwritten = self._unwritten[:letters], self._unwritten[letters:]
                del self._changes[:changes]
                self._release(answered)
        self._replenish()
        self.commit()
        self.sync()
        self._tick_soon()

    def _replenish(self) -> None:
        if self._reserve(self._least_reserve()) and not self._has_lent:
            with suppress(OSError):
                self.writer.reserve(max(self.writer.reserved, 2 * _LEAST_FOR_POPS))
        self._review()

    def close(self) -> None:
        """The empty frame means that damage to the last real one is not taken for a torn write."""
        self._covered, self._is_closed = None, True
        self.commit()
        if self._ticker.active():
            self._ticker.cancel()
        try:
            self.writer.append(frames.frame([]))
            self._flush(self.writer.descriptor, True)
        except OSError as failure:
            self._note_failure(f"cannot be closed: {failure.strerror}")

    def _flush(self, descriptor: int, with_folder: bool) -> None:
        os.fdatasync(descriptor)
        if with_folder:
            sync_folder(self.folder.path)

    def _after_sync(
        self, number: int, letters: list[PendingReply], failure: Failure | None
    ) -> None:
        self._is_syncing = False
        if failure:
            self._unsynced[:0] = letters
            self._note_sync_failure(number, failure)
        else:
            self._base.post_all(letters)
            if self._unsynced:
                self.sync()

    def _note_sync_failure(self, number: int, failure: Failure) -> None:
        # The kernel may have dropped the pages, and a second fsync would not say so.
        self.needs_snapshot, self._unsound = True, max(number, self._unsound)
        self._note_failure(f"cannot be synced: {getattr(failure.value, 'strerror', '')}")

    def _note_failure(self, cause: str) -> None:
        if cause != self._failure:
            self._log(Level.CRIT, f"{self.folder.path} {cause}; changes are refused until it can")
        self._failure = cause
        self._tick_soon()
        self._review()

    def _review(self) -> None:
        was_refusing, self.refusal = self.refusal, None
        if self.needs_snapshot or (self._failure and self._changes):
            self.refusal = UniformError(Code.NO_ROOM, f"the journal {self._failure}")
        elif self.writer.reserved < _LEAST_FOR_POPS:
            self.refusal = _no_room("No space left on device")
        elif was_refusing:
            self._log(Level.CRIT, f"{self.folder.path} takes changes again")
        self.when_short()


def _no_room(cause: str | None) -> UniformError:
    return UniformError(Code.NO_ROOM, f"Disk full: the journal has no room ({cause})")


def _close(descriptor: int) -> None:
    try:
        os.fdatasync(descriptor)
    finally:
        os.close(descriptor)


def _outcome_of(job: Callable[[], None]) -> Failure | None:
    try:
        job()
    except OSError:
        return Failure()
    return None
