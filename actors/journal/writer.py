"""Appends to the current journal file, and draws on the reserve file if the disk is full."""

import errno
import os
from contextlib import suppress

from uniform.actors.journal import frames
from uniform.actors.journal.folder import Folder, gone, is_at, name_of

_BLOCK = 4096
# No large record may take the last of the reserve, which is for a TRUNCATE and the snapshot after.
_LAST_RESORT = 48 * 1024
NO_SPACE = (errno.ENOSPC, errno.EDQUOT)


class Writer:
    def __init__(self, folder: Folder) -> None:
        self._folder = folder
        # How much of an unfinished record lies beyond `size`.
        self._ahead = 0
        self._reserve = folder.open("reserve")
        self.reserved = os.fstat(self._reserve).st_size
        self._open(max(folder.numbers("journal"), default=1))
        with (folder.path / name_of(self.number, "journal")).open("rb") as file:
            is_of_older_format = file.read(len(frames.OPENING)) not in (b"", frames.OPENING)
        if is_of_older_format:
            sync_and_close(self.begin_next())

    def append(self, data: bytes) -> None:
        """All of it or, if this raises OSError, none."""
        if not self.is_in_folder():
            raise gone()
        data = data if self.size else frames.OPENING + data
        try:
            self._write(data, 0)
        except OSError as failure:
            left = self.reserved - len(data) - _BLOCK
            if failure.errno not in NO_SPACE or left < (_LAST_RESORT if len(data) > _BLOCK else 0):
                raise
            self.reserve(left)
            self._write(data, 0)
        self.size += len(data)

    def write_ahead(self, data: bytes, is_last: bool) -> None:
        """A part of a record, which counts only once its last part is written. Nothing else may be
        appended meanwhile. If this raises OSError, all its parts are gone."""
        data = data if self.size or self._ahead else frames.OPENING + data
        ahead, self._ahead = self._ahead, 0
        self._write(data, ahead)
        if is_last:
            self.size += ahead + len(data)
        else:
            self._ahead = ahead + len(data)

    def reserve(self, size: int) -> None:
        """Raises OSError, and then has as much as it had."""
        try:
            if size > self.reserved:
                os.posix_fallocate(self._reserve, self.reserved, size - self.reserved)
            self.reserved = size
        finally:
            os.ftruncate(self._reserve, self.reserved)

    def begin_next(self) -> int:
        """Gives the old file's descriptor, for the caller to sync and close."""
        old = self.descriptor
        self._folder.regain(self.is_in_folder())
        if not is_at(os.fstat(self._reserve), str(self._folder.path / "reserve")):
            lost, self._reserve, self.reserved = self._reserve, self._folder.open("reserve"), 0
            os.close(lost)
        self._open(self.number + 1)
        return old

    def is_in_folder(self) -> bool:
        """Writes to a file that has been deleted succeed, and are lost."""
        return is_at(self._file, self._path)

    def _open(self, number: int) -> None:
        self.descriptor = self._folder.open(name_of(number, "journal"))
        self._file = os.fstat(self.descriptor)
        self._path = str(self._folder.path / name_of(number, "journal"))
        self.number, self.size = number, self._file.st_size

    def _write(self, data: bytes, ahead: int) -> None:
        at = self.size + ahead
        try:
            done = os.pwrite(self.descriptor, data, at)
            while done < len(data):
                done += os.pwrite(self.descriptor, memoryview(data)[done:], at + done)
        except OSError:
            with suppress(OSError):
                os.ftruncate(self.descriptor, self.size)
            raise


def sync_and_close(descriptor: int) -> None:
    try:
        os.fdatasync(descriptor)
    finally:
        os.close(descriptor)
