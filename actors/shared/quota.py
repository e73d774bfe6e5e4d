"""Whether there is room, in memory and on disk, for more rows. All tables share one."""

import os
import resource
from collections.abc import Callable
from contextlib import suppress
from ctypes import CDLL
from pathlib import Path
from typing import Final, Protocol

from uniform.actors.journal.journal import Journal
from uniform.grammar.errors import Code, UniformError

# How many bytes of rows are let in between one look at memory and disk and the next.
_STEP: Final = 256 * 1024
# What stamping and storing add to a row, roughly.
ROW_OVERHEAD: Final = 160
_PAGE: Final = resource.getpagesize()
# glibc keeps the gaps that large requests leave between rows, unless it is asked not to.
_trim_heap: Callable[[int], object] = getattr(CDLL(None), "malloc_trim", bool)


class Usage(Protocol):
    """What one table holds."""

    @property
    def row_count(self) -> int: ...

    @property
    def weight(self) -> int:
        """About how many bytes it comes to in a snapshot."""


class Quota:
    def __init__(self, max_memory: int | None = None) -> None:
        self.tables: set[Usage] = set()
        self.journal: Journal | None = None
        self.max_memory = max_memory
        # A playbook must get through, or there would be no way to take a backlog that is too large.
        self.is_starting = False
        # The tables that are in the middle of a long job.
        self.busy: set[str] = set()
        self._left = 0
        # How much the tables held when memory ran out.
        self._ceiling: int | None = None
        self._trimmed_to = 0
        # Kept open, as it will be needed when there are no descriptors to be had.
        self._statm = os.open("/proc/self/statm", os.O_RDONLY) if max_memory else -1

    def claim(self, size: int, is_a_move: bool = False) -> None:
        """Raises if there is no room. A row that moves between tables needs no more memory."""
        self._left -= size
        if self._left < 0:
            self._left = 0
            if self.max_memory and not (is_a_move or self.is_starting):
                self._check_memory(size, self.max_memory)
            if self.journal:
                self.journal.claim(size if is_a_move else size + _STEP, self.is_starting)
            self._left = 0 if is_a_move else _STEP

    def look_again(self) -> None:
        self._left = 0

    def live_bytes(self) -> int:
        """About the size of a snapshot."""
        return sum(table.weight for table in self.tables)

    def count_rows(self) -> int:
        return sum(table.row_count for table in self.tables)

    def resident_bytes(self) -> int:
        return int(os.pread(self._statm, 100, 0).split()[1]) * _PAGE if self.max_memory else 0

    def _check_memory(self, size: int, most: int) -> None:
        resident = self.resident_bytes()
        if resident + size > most and resident > self._trimmed_to + _STEP:
            _trim_heap(0)
            resident = self._trimmed_to = self.resident_bytes()
        if resident + size <= most:
            self._trimmed_to = 0
            self._ceiling = None
            return
        # A process seldom gives memory back, but does reuse it. So rows that leave make room.
        held = sum(table.weight + ROW_OVERHEAD * table.row_count for table in self.tables)
        self._ceiling = self._ceiling or max(held, most // 8)
        if held + size > self._ceiling:
            cause = f"Out of memory: --max-memory is {most} bytes; writes resume as rows are taken"
            raise UniformError(Code.NO_ROOM, cause)


def available_memory() -> int:
    """The least of what the machine has, and what any container or ulimit allows."""
    sizes = [os.sysconf("SC_PHYS_PAGES") * _PAGE, resource.getrlimit(resource.RLIMIT_AS)[0]]
    files = [Path("/sys/fs/cgroup/memory/memory.limit_in_bytes")]
    with suppress(OSError):
        ours = Path(Path("/proc/self/cgroup").read_text().rpartition("0::/")[2].strip())
        files += [Path("/sys/fs/cgroup", each, "memory.max") for each in (ours, *ours.parents)]
    for file in files:
        with suppress(OSError, ValueError):
            sizes.append(int(file.read_text()))
    return min(size for size in sizes if size > 0)
