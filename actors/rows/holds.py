"""A hold: until when a row is hidden, and how it has been delivered so far.

A row keeps its last hold when it is ready again. There may be millions, so each is one bytes
object, which the garbage collector ignores. They sort by deadline, and then by age.
"""

from typing import Final, TypeAlias

from librt.strings import BytesWriter, read_i32_be, read_i64_be, write_i32_be, write_i64_be
from mypy_extensions import mypyc_attr

from uniform.actors.rows.ids import RowId
from uniform.grammar.formats.receipts import LeaseKind

PackedHold: TypeAlias = bytes

NEVER: Final = 2**60

# The deadline, a number that breaks ties, the row's id, the attempts and the kind, all big-endian.
_HEAD_SIZE: Final = 25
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
        packed = BytesWriter()
        write_i64_be(packed, self.due)
        write_i32_be(packed, order & 0x7FFFFFFF)
        write_i64_be(packed, self.row_id)
        write_i32_be(packed, self.attempts)
        packed.append(self.kind)
        packed.write(self.receipt)
        return packed.getvalue()


def unpacked(hold: PackedHold) -> Hold:
    due, row_id, attempts = read_i64_be(hold, 0), read_i64_be(hold, 12), read_i32_be(hold, 20)
    return Hold(row_id, attempts, due, hold[_HEAD_SIZE:], _KINDS[hold[24]])
