"""A receipt names one delivery of a leased row.

It ends in 32 hexadecimal digits, spelt as a UUID is. The first half says which row it is for. The
second is random, so that it cannot be guessed. SQS receives of one row that follow each other share
these digits and differ in their time, so the last receipt is enough to know the earlier ones.
"""

import os
from binascii import hexlify, unhexlify
from enum import IntEnum
from typing import Final

from librt.strings import BytesWriter
from mypy_extensions import i64

from uniform.grammar.errors import Code, UniformError, brief


class LeaseKind(IntEnum):
    # SELECT ... LEASE.
    CLIENT = 0
    # It ends with the process.
    WORKER = 1
    # An SQS receive. Message groups take turns for it, and its receipt outlasts its deadline.
    RECEIVE = 2
    # XREADGROUP. Its consumer acknowledges it by the id of the entry.
    GROUP = 3


_DIGITS: Final = b"0123456789abcdef"
_DIGITS_AND_DASH: Final = _DIGITS + b"-"
_DASH: Final = 45
_ZERO: Final = 48
_NINE: Final = 57
_BEYOND_ROW_IDS: Final = 2**62
# The random half is -xxxx-xxxxxxxxxxxx.
_HALF_CHARS: Final = 18
_HALVES_AT_ONCE: Final = 256


class DigitSupply:
    """Spells the digits of new receipts, in a third of the time that a UUID takes."""

    def __init__(self) -> None:
        self._halves, self._at = b"", 0
        # Neighbouring rows differ only in their last four digits.
        self._high, self._opening = -1, b""

    def for_row(self, row_id: int) -> bytes:
        if row_id >> 16 != self._high:
            self._high = row_id >> 16
            self._opening = b"%08x-%04x-" % (row_id >> 32, self._high & 0xFFFF)
        if self._at == len(self._halves):
            halves = bytearray(hexlify(os.urandom(_HALVES_AT_ONCE * _HALF_CHARS // 2)))
            halves[0::_HALF_CHARS] = halves[5::_HALF_CHARS] = b"-" * _HALVES_AT_ONCE
            self._halves, self._at = bytes(halves), 0
        digits = BytesWriter()
        digits.write(self._opening)
        for shift in range(12, -1, -4):
            digits.append(_DIGITS[row_id >> shift & 15])
        digits.write(self._halves[self._at : self._at + _HALF_CHARS])
        self._at += _HALF_CHARS
        return digits.getvalue()


def checked_receipt(text: bytes) -> bytes:
    if len(text) != 38 or text[1] != _DASH or text.rstrip(_DIGITS_AND_DASH) != b"r":
        shown = brief(text[:100].decode(errors="replace"))
        cause = f"'{shown}' is not a receipt; use the u_receipt of a leased row"
        raise UniformError(Code.BAD_VALUE, cause, shown)
    return text


def spell_receipt(kind: LeaseKind, digits: bytes, first_wall_ms: int, now: int) -> bytes:
    """An SQS receipt also has the wall time of the row's first receive, and the time now."""
    if kind is LeaseKind.RECEIVE:
        return b"q-%d-%d-%b" % (first_wall_ms, now, digits)
    return (b"r-" if kind is LeaseKind.CLIENT else b"w-") + digits


def spell_delivery(consumer: bytes, now: int) -> bytes:
    """The middle of a consumer's receipt, which the entries of one read share."""
    return b" %b %d " % (hexlify(consumer), now)


def spell_consumers_receipt(entry: bytes, delivery: bytes, digits: bytes) -> bytes:
    """It never reaches a client. `entry` is the spelt id, which `entry_in` gives back."""
    return b"%b%b%b" % (entry, delivery, digits)


def delivery_in(receipt: bytes) -> bytes:
    return receipt[receipt.find(b" ") : -36]


def has_delivery(receipt: bytes, delivery: bytes) -> bool:
    return receipt[:-36].endswith(delivery)


def is_a_consumers(receipt: bytes) -> bool:
    return len(receipt) > 0 and _ZERO <= receipt[0] <= _NINE


def entry_in(receipt: bytes) -> bytes:
    return receipt.partition(b" ")[0]


def consumer_in(receipt: bytes) -> tuple[bytes, int]:
    """Its name, and the steady time of the delivery."""
    parts = receipt.split(b" ")
    return unhexlify(parts[1]), int(parts[2])


def times_in(receipt: bytes) -> tuple[int, int]:
    """The wall time of a row's first receive, and the steady time of the one with this receipt."""
    _, first, latest, _ = receipt.split(b"-", 3)
    return int(first), int(latest)


def digits_in(receipt: bytes) -> bytes:
    return receipt[-36:]


def is_earlier_receive(receipt: bytes, latest: bytes) -> bool:
    """Both are receipts of SQS receives."""
    (first, when), (its_first, its_when) = times_in(receipt), times_in(latest)
    return digits_in(receipt) == digits_in(latest) and first == its_first and when < its_when


def row_named_in(receipt: bytes) -> int:
    row_id: i64 = 0
    at: i64 = max(len(receipt) - 2 * _HALF_CHARS, 0)
    while at < len(receipt) - _HALF_CHARS and row_id < _BEYOND_ROW_IDS >> 4:
        digit: i64 = receipt[at]
        if digit != _DASH:
            row_id = row_id << 4 | (digit & 15) + (9 if digit > _NINE else 0)
        at += 1
    return row_id if at == len(receipt) - _HALF_CHARS else 0
