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

    def __getnewargs__(self) -> tuple[object, ...]:
        return self.table, self.table_number

    def keep_hold(self, hold: PackedHold) -> None:
        if self.holds is None:
            self.holds = []
        self.holds.append(hold)

    def row_by_row(self) -> list["Taken"]:
        parts: list[Taken] = []
        for extent in self.extents:
            for at in range(len(extent.payloads)):
                part = Taken(self.table, self.table_number)
                part.extents, part.holds = [extent.part(at, at + 1)], self.holds
                parts.append(part)
        return parts

    def not_within(self, sent: int) -> list[Extent]:
        """The rows that are not whole within the first `sent` bytes of the connection."""
        if 0 <= self.end <= sent:
            return []
        whole = self.count_before(sent) if self.count_before else 0
        for at, extent in enumerate(self.extents):
            size = len(extent.payloads)
            if whole < size:
                return [extent.part(whole, size), *self.extents[at + 1 :]]
            whole -= size
        return []
