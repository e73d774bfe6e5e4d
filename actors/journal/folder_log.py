"""The log in a data folder: it writes records, syncs them, and outlives a disk that fails."""

import os
from collections.abc import Callable
from functools import partial

from msgspec import Struct
from twisted.internet.defer import Deferred
from twisted.internet.interfaces import IReactorTime
from twisted.python.failure import Failure

from uniform.actors.journal import frames
from uniform.actors.journal.changes import Record
from uniform.actors.journal.disk_reserve import DiskReserve, disk_full
from uniform.actors.journal.folder import Folder, FolderError, gone
from uniform.actors.journal.log import LogListener
from uniform.actors.journal.replay import Replay
from uniform.actors.journal.secret_store import SecretStore
from uniform.actors.journal.writer import NO_SPACE, Writer, sync_and_close
from uniform.actors.runtime.files import sync_folder
from uniform.actors.runtime.threads import Threads
from uniform.grammar.errors import Code, UniformError
from uniform.grammar.limits import MIB
from uniform.grammar.values import Fields

_SPARE_BYTES = 256 * MIB
_BYTES_PER_TURN = MIB // 2


class Storage(Struct, frozen=True):
    """A data folder that is locked, and what was read from it."""

    folder: Folder
    replay: Replay
    secrets: SecretStore
    writer: Writer
    syncs_always: bool

    @classmethod
    def open(cls, folder: Folder, syncs_always: bool = False) -> "Storage":
        """Raises FolderError."""
        try:
            replay = folder.load()
            folder.tidy()
            return cls(folder, replay, folder.secrets(), Writer(folder), syncs_always)
        except OSError as failure:
            raise FolderError(f"{failure.filename or folder.path}: {failure.strerror}") from None


class FolderLog:
    """A record is committed once it is written or, with `syncs_always`, once it is synced."""

    def __init__(
        self,
        storage: Storage,
        timers: IReactorTime,
        count_rows: Callable[[], int],
        report: Callable[[str], None],
    ) -> None:
        self.folder, self.writer = storage.folder, storage.writer
        self.reserve = DiskReserve(self.writer, count_rows)
        self.compactions = 0
        # Set when what is on disk cannot be trusted, until a snapshot has replaced it.
        self.needs_snapshot = False
        # While a playbook starts, no client is waiting, and none may meet it half run.
        self.may_block = True
        self._timers, self._report, self._syncs_always = timers, report, storage.syncs_always
        self._syncs = Threads(timers)
        self._tick_watchers: list[Callable[[], None]] = []
        self._unwritten: list[bytes] = []
        # The first of those, in place of which it has b"", if that is being written in slices.
        self._large: list[memoryview] = []
        self._pieces_written = 0
        # The numbers of the last record that was appended, written, being synced, and synced.
        self._appended = self._written = self._syncing = self._synced = storage.replay.last_record
        # How many of the unwritten records the snapshot under way stands for.
        self._covered = 0
        # The files whose snapshot was last tried, and whose sync last failed.
        self._tried = self._unsound = 0
        self._is_in_new_file, self._is_closed, self._is_compacting = True, False, False
        self._failure = ""
        self._refusal: UniformError | None = None
        self._measure()

    # The log interface

    def open(self, listener: LogListener) -> int:
        self._listener = listener
        self._ticker = self._timers.callLater(0, self._tick)
        return self._appended

    def append(self, record: Record) -> None:
        record.unsynced, self._appended = record.number - self._synced, record.number
        if frames.is_large(record) and not (self._unwritten or self.may_block):
            self._large, self._pieces_written = frames.frame_in_pieces(record), 0
            self._unwritten.append(b"")
            self._timers.callLater(0, self._write_in_turns, self._large)
            return
        self._unwritten.append(frames.frame(record))
        if not self._large:
            self._write()

    def claim(self, size: int, rows: int, may_use_reserve: bool) -> None:
        self.reserve.claim(size, rows, may_use_reserve)

    def shortage(self) -> str:
        """A compaction needs room for a second copy of the rows."""
        disk = os.fstatvfs(self.writer.descriptor)
        free = disk.f_bavail * disk.f_frsize
        if free >= self.disk_bytes + min(_SPARE_BYTES, disk.f_blocks * disk.f_frsize // 10):
            return ""
        return (
            f"the disk has {free // MIB} MiB free, and the journal is {self.disk_bytes // MIB} MiB"
        )

    def status(self) -> Fields:
        return {"Journal_bytes": self.disk_bytes, "Journal_compactions": self.compactions}

    def close(self) -> None:
        self._covered, self._is_closed = 0, True
        self._write()
        if self._ticker.active():
            self._ticker.cancel()
        try:
            self._flush(self.writer.descriptor, True)
        except OSError as failure:
            self._note_failure(f"cannot be closed: {failure.strerror}")

    def check_files(self) -> bool:
        """Whether the rows in memory wait for a snapshot to save them. They do if an earlier file
        has gone, as when something clears out old files."""
        try:
            if not self.writer.is_in_folder():
                return False
            missing = [path.name for path in self._earlier if not path.exists()]
        except OSError:
            # The next write meets whatever is wrong with the folder, and reports it.
            return False
        # A compaction removes them itself, before it ends.
        if missing and not (self._is_compacting or self.needs_snapshot):
            self.needs_snapshot = True
            self._note_failure(f"cannot be restored, as {missing[0]} is missing")
        return self.needs_snapshot or len(missing) > 0

    # For the compactor

    @property
    def disk_bytes(self) -> int:
        return self._earlier_bytes + self.writer.size

    def backs_snapshot(self) -> bool:
        """Whether every record is in the current file, or else in the snapshot itself. While
        writes fail, changes are refused, so no row has moved between two tables' snapshots."""
        if self._large:
            self._write()
        return not self._unwritten or self._covered > 0

    def watch_ticks(self, watcher: Callable[[], None]) -> None:
        """It is called a second after anything has changed."""
        self._tick_watchers.append(watcher)

    def lend_reserve(self, size: int) -> None:
        self.reserve.lend(size)
        self._review()

    def begin_snapshot(self) -> int:
        """Gives the snapshot's number, which is that of the file that is current from now on.

        Records that cannot be written will be in the snapshot, which then stands for them. Until
        it does, none is written, or a crash could leave later changes without earlier ones."""
        self._write()
        writer = self.writer
        is_retry = self._tried == writer.number and not (self.needs_snapshot or self._unwritten)
        if (writer.size and not is_retry) or not writer.is_in_folder():
            number, old, self._is_in_new_file = writer.number, writer.begin_next(), True
            closing = self._syncs.call(partial(sync_and_close, old))
            closing.addErrback(partial(self._note_sync_failure, number))
        self._tried, self._unsound, self._covered = writer.number, 0, len(self._unwritten)
        self._is_compacting = True
        self._measure()
        return writer.number

    def sync_for_snapshot(self) -> Deferred[None]:
        def note(failure: Failure) -> Failure:
            self._note_sync_failure(self.writer.number, failure)
            return failure

        return self._syncs.call(partial(os.fdatasync, self.writer.descriptor)).addErrback(note)

    def end_snapshot(self, is_adopted: bool) -> None:
        covered, self._covered, self.reserve.has_lent = self._covered, 0, False
        self._is_compacting = False
        if is_adopted:
            self._tried = 0
            self.compactions += 1
            if self._unsound != self.writer.number:
                self.needs_snapshot, self._failure = False, ""
            del self._unwritten[:covered]
            self._note_written()
        self.reserve.resize()
        self._review()
        self._write()
        self._sync()
        self._tick_soon()
        self._measure()

    # Writing and syncing

    def _write_in_turns(self, large: list[memoryview]) -> None:
        """Clients that wait for no record are served between the slices."""
        if large is not self._large:
            return
        self._write_slice()
        if self._large:
            self._timers.callLater(0, self._write_in_turns, large)
        else:
            self._write()

    def _write_slice(self) -> None:
        large, start, size = self._large, self._pieces_written, 0
        stop = start
        while stop < len(large) and size < _BYTES_PER_TURN:
            stop, size = stop + 1, size + len(large[stop])
        try:
            self.writer.write_ahead(b"".join(large[start:stop]), stop == len(large))
        except OSError:
            # It is tried again as any other record is, which may draw on the reserve.
            self._unwritten[0], stop = b"".join(large), len(large)
        self._large, self._pieces_written = large if stop < len(large) else [], stop

    def _write(self) -> None:
        while self._large:
            self._write_slice()
        if not self._unwritten or self._covered:
            return
        reserved = self.reserve.size
        if self._written == self._syncing:
            self._tick_soon()
        try:
            self.writer.append(b"".join(self._unwritten))
        except OSError as failure:
            # A fresh file may well work, unless the disk is simply full.
            self.needs_snapshot |= failure.errno not in NO_SPACE
            self._note_failure(f"cannot be written: {failure.strerror}")
            return
        self._unwritten.clear()
        self.reserve.note_written()
        if self.reserve.size < reserved or self._refusal:
            self._failure = self._failure if self.needs_snapshot else ""
            self._review()
        self._note_written()

    def _note_written(self) -> None:
        self._written = self._appended - len(self._unwritten)
        if self._syncs_always:
            self._sync()
        else:
            self._listener.note_committed(self._written)

    def _sync(self) -> None:
        is_under_way = self._syncing > self._synced
        if is_under_way or self.needs_snapshot or self._written == self._synced:
            return
        job = partial(self._flush, self.writer.descriptor, self._is_in_new_file)
        self._syncing, self._is_in_new_file = self._written, False
        after = partial(self._after_sync, self.writer.number)
        if self.may_block:
            after(_outcome_of(job))
        else:
            self._syncs.call(job).addBoth(after)

    def _flush(self, descriptor: int, with_folder: bool) -> None:
        os.fdatasync(descriptor)
        if with_folder:
            sync_folder(self.folder.path)

    def _after_sync(self, file_number: int, failure: Failure | None) -> None:
        if failure:
            self._note_sync_failure(file_number, failure)
        if self.needs_snapshot:
            self._syncing = self._synced
            return
        self._synced = self._syncing
        if self._syncs_always:
            self._listener.note_committed(self._synced)
            self._sync()

    def _tick(self) -> None:
        """A second after anything has changed. An idle log sets no timer."""
        if not self._large:
            self._write()
        if self._refusal or not self.reserve.is_right_size():
            self.reserve.resize()
            self._review()
        self._sync()
        self.check_files()
        for watcher in self._tick_watchers:
            watcher()
        is_short = self.reserve.size < self.reserve.least()
        if self._refusal or self._written > self._syncing or is_short:
            self._tick_soon()

    def _tick_soon(self) -> None:
        if not (self._ticker.active() or self._is_closed):
            self._ticker = self._timers.callLater(1, self._tick)

    def _measure(self) -> None:
        self._earlier = self.folder.live_files()[:-1] if self.folder.path.is_dir() else []
        self._earlier_bytes = sum(path.stat().st_size for path in self._earlier if path.exists())

    # Failures

    def _note_sync_failure(self, file_number: int, failure: Failure) -> None:
        # The kernel may have dropped the pages, and a second fsync would not say so.
        self.needs_snapshot, self._unsound = True, max(file_number, self._unsound)
        # A folder that has gone is the cause of whatever then fails, and its error has the remedy.
        error = failure.value if self.writer.is_in_folder() else gone()
        self._note_failure(f"cannot be synced: {getattr(error, 'strerror', '')}")

    def _note_failure(self, cause: str) -> None:
        if cause != self._failure:
            self._report(f"{self.folder.path} {cause}; changes are refused until it can")
        self._failure = cause
        self._tick_soon()
        self._review()

    def _review(self) -> None:
        was_refusing, self._refusal = self._refusal, None
        if self.needs_snapshot or (self._failure and self._unwritten):
            self._refusal = UniformError(Code.NO_ROOM, f"the journal {self._failure}")
        elif self.reserve.is_used_up:
            self._refusal = disk_full("No space left on device")
        elif was_refusing:
            self._report(f"{self.folder.path} takes changes again")
        self._listener.note_room(self._refusal)


def _outcome_of(job: Callable[[], None]) -> Failure | None:
    try:
        job()
    except OSError:
        return Failure()
    return None
