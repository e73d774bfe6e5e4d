"""Rows that a pop has removed, kept until the reply that has them has reached the socket.

If it never does, the client cannot have received them, and they are put back in their places.
"""

from collections.abc import Callable
from typing import Final

from mypy_extensions import mypyc_attr

from uniform.actors.rows.extent import Extent
from uniform.actors.rows.holds import PackedHold

NOT_WRITTEN: Final = -1


@mypyc_attr(acyclic=True)
class Taken:
    def __init__(self, table: str, table_number: int) -> None:
        self.table, self.table_number = table, table_number
        # In the order of the reply.
        self.extents: list[Extent] = []
        # Of the rows that had been delivered before, so that they keep their count of attempts.
        self.holds: list[PackedHold] | None = None
        # Where the reply ends in all that its connection has written.
        self.end = NOT_WRITTEN
        # If a client can use each row as it arrives: how many are whole, given such an offset.
        self.count_before: Callable[[int], int] | None = None
        # Unless it is negative, it stands for just the row at this position.
        self._only = -1

    def __getnewargs__(self) -> tuple[object, ...]:
        return self.table, self.table_number

    def keep_hold(self, hold: PackedHold) -> None:
        if self.holds is None:
            self.holds = []
        self.holds.append(hold)

    def only(self, position: int) -> "Taken":
        """For one of its rows, which is to have a reply of its own."""
        part = Taken(self.table, self.table_number)
        part.extents, part.holds, part._only = self.extents, self.holds, position
        return part

    def not_within(self, sent: int) -> list[Extent]:
        """The rows that are not whole within the first `sent` bytes of the connection."""
        if 0 <= self.end <= sent:
            return []
        whole = self.count_before(sent) if self.count_before else 0
        if self._only < 0:
            return self._after(whole)
        return [] if whole else [self._after(self._only)[0].part(0, 1)]

    def _after(self, count: int) -> list[Extent]:
        for at, extent in enumerate(self.extents):
            size = len(extent.payloads)
            if count < size:
                return [extent.part(count, size), *self.extents[at + 1 :]]
            count -= size
        return []
