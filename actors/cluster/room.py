"""Whether etcd has room for more rows.

At its quota etcd refuses every write, even a pop's or a takeover's. Rows take up to three times
their size there: a snapshot, the log since, and the next snapshot. So pushes are refused long
before.
"""

from collections.abc import Callable

from msgspec import Struct

from uniform.grammar.errors import Code, UniformError
from uniform.grammar.limits import MIB

_DEFAULT_QUOTA = 2048 * MIB
# The parts of the quota that the rows of all clusters may have, and that may be in use at all.
_ROWS_PART, _IN_USE_PART = 0.2, 0.6
_NEARLY_FULL = 0.8
_MOST_SLACK_BYTES = 8 * MIB


class Usage(Struct, frozen=True):
    quota: int = _DEFAULT_QUOTA
    in_use: int = 0
    # What the other clusters in this etcd hold.
    others: int = 0


class Room:
    def __init__(self) -> None:
        self.usage = Usage()
        # What this cluster's rows come to, and what they did when that was last asked.
        self.measure: Callable[[], int] = int
        self.held = 0
        self._growth = 0

    @property
    def slack(self) -> int:
        """So much of the log may be dead, besides as much as is held."""
        return min(self.usage.quota // 32, _MOST_SLACK_BYTES)

    @property
    def is_tight(self) -> bool:
        return self.usage.in_use + self._growth > self.usage.quota * _IN_USE_PART / 2

    def note_usage(self, usage: Usage) -> None:
        self.usage, self._growth = usage, 0

    def note_growth(self, size: int) -> None:
        self._growth += size

    def shortage(self) -> str:
        usage = self.usage
        rows = (self.measure() + usage.others) / (usage.quota * _ROWS_PART)
        share = max(rows, usage.in_use / (usage.quota * _IN_USE_PART))
        return f"etcd has {share:.0%} of what it may hold" if share >= _NEARLY_FULL else ""

    def claim(self, size: int) -> None:
        usage, self.held = self.usage, self.measure()
        if self.held + usage.others + size > usage.quota * _ROWS_PART:
            cause = f"rows may have a fifth of its quota of {usage.quota} bytes"
            raise UniformError(
                Code.NO_ROOM, f"etcd is full: {cause}; writes resume as rows are taken"
            )
        if usage.in_use + self._growth + size > usage.quota * _IN_USE_PART:
            cause = f"it is near its quota of {usage.quota} bytes"
            raise UniformError(
                Code.NO_ROOM, f"etcd is full: {cause}; writes resume once it is compacted"
            )
