"""A data folder: its lock, and its numbered files. Everything here blocks.

`N.snapshot` has the tables as they were at some time after `N.journal` was begun, so it and the
journals from N on are all that count.
"""

import errno
import fcntl
import os
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from msgspec.structs import replace

from uniform.actors.journal import frames
from uniform.actors.journal.changes import Record
from uniform.actors.journal.reader import Reader
from uniform.actors.journal.replay import Replay
from uniform.actors.journal.secret_store import SECRETS_NAME, SecretStore
from uniform.actors.journal.snapshots import SnapshotTables
from uniform.actors.journal.unsynced import is_unsynced_end
from uniform.actors.runtime.files import make_folder, sync_folder

_NUMBERED = re.compile(r"([0-9]{8,})\.(journal|snapshot|unfinished)")
# It is there from before a backup's first byte until after its last.
UNFINISHED_BACKUP = "unfinished-backup"
PLAYBOOK_NOTE = "owner"
_OTHERS = ("lock", "reserve", "admin.sock", PLAYBOOK_NOTE, SECRETS_NAME)


class FolderError(Exception):
    """Its text is the one line to show the user."""


class Folder:
    def __init__(self, path: Path) -> None:
        self.path = path
        # What was dropped from the end of the last journal, if anything was.
        self.torn = ""
        self.has_old_files = False
        self._lock: int | None = None

    def lock(self) -> None:
        """For as long as this process, or the daemon that it forks, lives."""
        try:
            make_folder(self.path)
            self._take_lock()
        except BlockingIOError:
            raise FolderError(f"{self.path}: another Uniform is using this data folder") from None
        except OSError as failure:
            raise FolderError(f"{self.path}: {failure.strerror}") from None

    def _take_lock(self) -> None:
        # A folder that has other things in it, or another owner, is not ours to close to others.
        if all(
            _NUMBERED.fullmatch(p.name) or p.name.removesuffix(".new") in _OTHERS
            for p in self.path.iterdir()
        ):
            with suppress(PermissionError):
                self.path.chmod(0o700)
        descriptor = self.open("lock")
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError:
            os.close(descriptor)
            raise
        self._lock = descriptor

    def regain(self, has_our_journal: bool) -> None:
        """Raises OSError unless the path is still this folder, or is an empty one in its place."""
        if self._lock is None or is_at(os.fstat(self._lock), str(self.path / "lock")):
            return
        if not has_our_journal and (not self.path.is_dir() or self.live_files()):
            raise gone()
        self._take_lock()

    def open(self, name: str) -> int:
        return os.open(self.path / name, os.O_WRONLY | os.O_CREAT, 0o600)

    def numbers(self, kind: str) -> list[int]:
        found = filter(None, map(_NUMBERED.fullmatch, os.listdir(self.path)))  # noqa: PTH208
        return sorted(int(name[1]) for name in found if name[2] == kind)

    def live_files(self) -> list[Path]:
        """In the order in which to read them, whether or not they are all there."""
        snapshots, journals = self.numbers("snapshot"), self.numbers("journal")
        first = max(snapshots, default=1)
        last = max(journals + snapshots, default=0)
        names = [name_of(first, "snapshot")] * bool(snapshots)
        names += [name_of(number, "journal") for number in range(first, last + 1)]
        return [self.path / name for name in names]

    def load(self) -> Replay:
        """Raises FolderError, and has then changed nothing."""
        if (self.path / UNFINISHED_BACKUP).exists():
            raise FolderError(f"{self.path}: this backup was cut short; take another")
        reader, files, unused = Reader(), self.live_files(), []
        # A file that was begun and never written to says nothing of how the one before it ended.
        while len(files) > 1 and files[-2].suffix == ".journal" and _is_unused(files[-1]):
            unused.append(files.pop())
        for path in files:
            try:
                _read(path, reader)
            except frames.NewerFormat as newer:
                raise FolderError(f"{path}: {newer}; upgrade Uniform") from None
            except FileNotFoundError:
                raise self._damaged(f"{path}: this file is missing") from None
            except OSError as failure:
                raise FolderError(f"{path}: {failure.strerror}") from None
            except frames.Damage as damage:
                rest, offset = files[files.index(path) :], damage.offset
                if damage.is_torn and path is files[-1]:
                    cause = f"{path}: an unfinished record at offset {offset} was dropped"
                    self.torn = cause if offset else ""
                elif is_unsynced_end(rest, offset, reader.replay().last_record):
                    self.torn = (
                        f"{path}: what was not yet synced, from offset {offset}, was dropped"
                    )
                else:
                    raise self._damaged(f"{path}: at offset {offset}, {damage}") from None
                # Last first, so that a crash meanwhile leaves no gap between files.
                for later in [*unused, *reversed(rest[1:])]:
                    later.unlink()
                os.truncate(path, offset)
                unused = []
                break
        for path in unused:
            path.unlink()
        self.has_old_files, replay = reader.has_old_files, reader.replay()
        for table in replay.definitions():
            replay.specs.complete_with(table)
        return replay

    def secrets(self) -> SecretStore:
        path = self.path / SECRETS_NAME
        try:
            return SecretStore(self.path, path.read_bytes() if path.exists() else None)
        except ValueError:
            advice = "restore it, or delete it and give its secrets again"
            raise FolderError(f"{path}: this file is damaged; {advice}") from None

    def _damaged(self, cause: str) -> FolderError:
        return FolderError(f"{cause}; to salvage the rest: uniform repair {self.path} NEW_FOLDER")

    def write_snapshot(self, number: int, last: Record, tables: SnapshotTables) -> None:
        """`last` has no changes. It has the time, and the number of the last record before it."""
        unfinished = self.path / name_of(number, "unfinished")
        try:
            with os.fdopen(self.open(unfinished.name), "wb") as file:
                file.truncate()
                file.writelines(snapshot_file(last, tables))
                file.flush()
                os.fsync(file.fileno())
        except OSError:
            self.discard_snapshot(number)
            raise

    def discard_snapshot(self, number: int) -> None:
        (self.path / name_of(number, "unfinished")).unlink(missing_ok=True)

    def adopt_snapshot(self, number: int) -> None:
        """Its journal must be on disk, with all that happened before the snapshot."""
        unfinished = self.path / name_of(number, "unfinished")
        unfinished.rename(unfinished.with_suffix(".snapshot"))
        sync_folder(self.path)
        self.tidy()
        self.has_old_files = False

    def tidy(self) -> None:
        live = self.live_files()
        for path in list(self.path.iterdir()):
            if _NUMBERED.fullmatch(path.name) and path not in live:
                path.unlink()


def snapshot_file(last: Record, tables: SnapshotTables) -> Iterator[bytes]:
    """Its opening line, and then each frame."""
    yield frames.OPENING
    for table, lists in tables:
        for changes in lists:
            yield frames.frame(replace(last, changes=[(table, changes)]))
    yield frames.frame(last)


def is_at(file: os.stat_result, path: str) -> bool:
    try:
        return os.path.samestat(file, os.stat(path))  # noqa: PTH116 (it is called for each commit)
    except FileNotFoundError:
        return False


def gone() -> OSError:
    advice = "the tables will be saved again once there is an empty folder in its place"
    return OSError(errno.ENOENT, f"it has been deleted or moved, and {advice}")


def name_of(number: int, kind: str) -> str:
    return f"{number:08}.{kind}"


def _is_unused(path: Path) -> bool:
    try:
        with path.open("rb") as file:
            return frames.has_no_records(file)
    except OSError:
        return False


def _read(path: Path, reader: Reader) -> None:
    is_snapshot, size = path.suffix == ".snapshot", path.stat().st_size
    with path.open("rb") as file:
        frames.read_opening(file)
        is_complete = reader.read(file, size, may_skip=is_snapshot)
    if is_snapshot and not is_complete:
        raise frames.Damage(size, "the snapshot ends too soon")
