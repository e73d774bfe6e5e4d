"""A hold: until when a row is hidden, and how it has been delivered so far.

A row keeps its last hold when it is ready again. There may be millions, so each is one bytes
object, which the garbage collector ignores. They sort by deadline, and then by age.
"""

from struct import Struct
from typing import Final, TypeAlias

from mypy_extensions import mypyc_attr

from uniform.actors.rows.ids import RowId
from uniform.grammar.formats.receipts import LeaseKind

PackedHold: TypeAlias = bytes

NEVER: Final = 2**60

_HEAD: Final = Struct(">QIQIB")
_HEAD_SIZE: Final = 25
_pack: Final = _HEAD.pack
_unpack: Final = _HEAD.unpack_from
_KINDS: Final = list(LeaseKind)


@mypyc_attr(acyclic=True)
class Hold:
    """`receipt` is that of the last delivery, unless that was NACKed."""

    def __init__(
        self,
        row_id: RowId,
        attempts: int = 0,
        due: int = 0,
        receipt: bytes = b"",
        kind: LeaseKind = LeaseKind.CLIENT,
    ) -> None:
        self.row_id, self.attempts, self.due = row_id, attempts, due
        self.receipt, self.kind = receipt, kind

    def packed(self, order: int = 0) -> PackedHold:
        head: bytes = _pack(self.due, order & 0xFFFFFFFF, self.row_id, self.attempts, self.kind)
        return head + self.receipt


def unpacked(hold: PackedHold) -> Hold:
    due, _, row_id, attempts, kind = _unpack(hold)
    return Hold(row_id, attempts, due, hold[_HEAD_SIZE:], _KINDS[kind])
