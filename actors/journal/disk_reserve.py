"""Disk that is set aside in a file, for when the rest is full.

A change is made in memory before it is written, and cannot be taken back. So when the disk fills,
the reserve is given up to record what is in hand, and rows are refused until it can be had again.
"""

import errno
import os
from collections.abc import Callable
from contextlib import suppress

from uniform.actors.journal.writer import Writer
from uniform.grammar.errors import Code, UniformError
from uniform.grammar.limits import MIB

# The reserve has this much for each row that is held, so that a full disk can be drained. It is
# enough for a lease and an ACK, each in a record of its own.
_BYTES_TO_DRAIN_A_ROW = 160
# What a record adds to a row's payload, at most.
_BYTES_TO_ADD_A_ROW = 64
# And this much beyond what rows have claimed.
_SPARE_BYTES = MIB
_LEAST_FOR_POPS = 64 * 1024


class DiskReserve:
    def __init__(self, writer: Writer, count_rows: Callable[[], int]) -> None:
        self._writer, self._count_rows = writer, count_rows
        # Bytes that have been claimed since the last write.
        self._claimed = 0
        # No less than it would take to drain the tables. Counting rows at each claim would be slow.
        self._owed = 0
        # Some was given to a snapshot, and none is taken back until that has ended.
        self.has_lent = False

    @property
    def size(self) -> int:
        return self._writer.reserved

    @property
    def is_used_up(self) -> bool:
        return self.size < _LEAST_FOR_POPS

    def claim(self, size: int, rows: int, may_use_reserve: bool) -> None:
        claimed = self._claimed + size + _BYTES_TO_ADD_A_ROW * rows
        more = _BYTES_TO_DRAIN_A_ROW * rows
        if _SPARE_BYTES + self._owed + more + claimed > self.size:
            self._owed = _BYTES_TO_DRAIN_A_ROW * self._count_rows()
            wanted = _SPARE_BYTES + self._owed + more + claimed
            cause = self._grow_to(wanted) if wanted > self.size else ""
            if cause and not (may_use_reserve and claimed + _LEAST_FOR_POPS < self.size):
                raise disk_full(cause)
        self._claimed, self._owed = claimed, self._owed + more

    def note_written(self) -> None:
        self._claimed = 0

    def least(self) -> int:
        owed = _BYTES_TO_DRAIN_A_ROW * self._count_rows()
        self._owed = max(self._owed, owed)
        return _SPARE_BYTES + owed

    def is_right_size(self) -> bool:
        return 0 <= self.size - self.least() <= 3 * _SPARE_BYTES

    def resize(self) -> None:
        if self._grow_to(self.least()) and not self.has_lent:
            with suppress(OSError):
                self._writer.reserve(max(self.size, 2 * _LEAST_FOR_POPS))

    def lend(self, size: int) -> None:
        self._writer.reserve(self.size - size)
        self.has_lent = True

    def _grow_to(self, least: int) -> str:
        """Some more if it can be had. Gives the cause, if not even the least can."""
        cause = os.strerror(errno.ENOSPC)
        if self.has_lent:
            return cause
        for size in (least + _SPARE_BYTES, least):
            try:
                self._writer.reserve(size)
            except OSError as failure:
                cause = failure.strerror or cause
            else:
                return ""
        return cause


def disk_full(cause: str) -> UniformError:
    return UniformError(Code.NO_ROOM, f"Disk full: the journal has no room ({cause})")
