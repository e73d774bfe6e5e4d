"""Whether there is memory for more rows. All tables share one quota."""

import os
import resource
import sys
from collections.abc import Callable
from contextlib import suppress
from ctypes import CDLL
from functools import cache
from pathlib import Path
from typing import Final

from uniform.actors.shared.sizes import TableSizes
from uniform.grammar.errors import Code, UniformError
from uniform.grammar.limits import MAX_UNREAD_REPLY_BYTES

# What storing adds to a row's payload, roughly.
ROW_OVERHEAD: Final = 64

# How many bytes of rows are let in between one look at memory and the next.
_STEP: Final = 256 * 1024
_NEARLY_FULL: Final = 0.9
_PAGE: Final = resource.getpagesize()
# glibc keeps the gaps that large requests leave between rows, unless it is asked not to.
_trim_heap: Callable[[int], object] = getattr(CDLL(None), "malloc_trim", bool)


@cache
def _statm_of(pid: int) -> int:
    """Kept open, as it will be needed when there are no descriptors to be had. A node of a cluster
    has a new quota for each role, and they all share it."""
    return os.open("/proc/self/statm", os.O_RDONLY)


class Quota:
    def __init__(self, sizes: TableSizes, max_memory: int | None = None) -> None:
        self.max_memory, self._sizes = max_memory, sizes
        # The bytes of replies that wait for their clients to read them.
        self.unsent_bytes = 0
        self._left = 0
        # How much the tables held when memory ran out.
        self._ceiling: int | None = None
        self._trimmed_to = 0
        self._statm = _statm_of(os.getpid()) if max_memory else -1

    def claim(self, size: int) -> None:
        """Raises UniformError if there is no room."""
        self._left -= size
        if self._left < 0:
            self._left = 0
            if self.max_memory:
                self._check_memory(size, self.max_memory)
            self._left = _STEP

    def refusal(self) -> UniformError | None:
        """What pushes get, if they have run out of memory and would do so again."""
        try:
            if self.max_memory and self._ceiling is not None:
                self._check_memory(_STEP, self.max_memory)
        except UniformError as refusal:
            return refusal
        return None

    def is_low(self) -> bool:
        """Memory that rows have left stays resident, so that alone would not show a recovery."""
        if not self.max_memory or self.resident_bytes() < self.max_memory * _NEARLY_FULL:
            return False
        ceiling = self._ceiling or self.max_memory // 8
        return self._sizes.memory_bytes() >= ceiling * _NEARLY_FULL

    def room_for_reply(self) -> int:
        """A reply is made and then encoded, so it needs its size twice over. Even a full server has
        some room for replies, or it could not be emptied."""
        if not self.max_memory:
            return sys.maxsize
        spare = self.max_memory - self.resident_bytes()
        return max(spare // 2, self.max_memory // 16 - self.unsent_bytes)

    def refusal_of_more(self, reply_bytes: int) -> UniformError | None:
        """For a transaction, whose replies are all made before the client reads any."""
        if reply_bytes <= MAX_UNREAD_REPLY_BYTES or reply_bytes <= self.room_for_reply():
            return None
        cause = "Out of memory: there is no room for more rows in this transaction's reply"
        return UniformError(Code.NO_ROOM, cause)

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
        held = self._sizes.memory_bytes()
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
