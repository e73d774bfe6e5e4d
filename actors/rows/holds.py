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
_MOST_ERROR_CHARS: Final = 1000
_KINDS: Final = list(LeaseKind)
# Flags beside the kind. With the first, the receipt is followed by a line break and the error.
_HAS_ERROR: Final = 16
_IS_BACKING_OFF: Final = 32


@mypyc_attr(acyclic=True)
class Hold:
    """`receipt` is that of the last delivery, unless that was NACKed. With `is_backing_off`, its
    lease has lapsed, and `due` is the end of the row's rest."""

    def __init__(
        self,
        row_id: RowId,
        attempts: int = 0,
        due: int = 0,
        receipt: bytes = b"",
        kind: LeaseKind = LeaseKind.CLIENT,
        error: bytes = b"",
        is_backing_off: bool = False,
    ) -> None:
        self.row_id, self.attempts, self.due = row_id, attempts, due
        self.receipt, self.kind = receipt, kind
        self.error, self.is_backing_off = error, is_backing_off

    def packed(self, order: int = 0) -> PackedHold:
        packed = BytesWriter()
        write_i64_be(packed, self.due)
        write_i32_be(packed, order & 0x7FFFFFFF)
        write_i64_be(packed, self.row_id)
        write_i32_be(packed, self.attempts)
        if not (self.error or self.is_backing_off):
            packed.append(self.kind)
            packed.write(self.receipt)
        else:
            packed.append(self.kind + _HAS_ERROR + (_IS_BACKING_OFF if self.is_backing_off else 0))
            packed.write(self.receipt + b"\n" + self.error)
        return packed.getvalue()


def unpacked(hold: PackedHold) -> Hold:
    due, row_id, attempts = read_i64_be(hold, 0), read_i64_be(hold, 12), read_i32_be(hold, 20)
    flags = hold[24]
    if flags < _HAS_ERROR:
        return Hold(row_id, attempts, due, hold[_HEAD_SIZE:], _KINDS[flags])
    receipt, _, error = hold[_HEAD_SIZE:].partition(b"\n")
    kind, is_backing_off = _KINDS[flags % _HAS_ERROR], flags >= _IS_BACKING_OFF
    return Hold(row_id, attempts, due, receipt, kind, error, is_backing_off)


def kept_error(text: str) -> bytes:
    """A long one is cut, as to refuse it would leave the row leased."""
    return text[:_MOST_ERROR_CHARS].encode(errors="replace")
