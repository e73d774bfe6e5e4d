"""A receipt names one delivery of a leased row.

It ends in 32 hexadecimal digits, spelt as a UUID is. The first half says which row it is for. The
second is random, so that it cannot be guessed. SQS receives of one row that follow each other share
these digits and differ in their time, so the last receipt is enough to know the earlier ones.
"""

import re
from binascii import hexlify, unhexlify
from enum import IntEnum
from typing import Final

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


_is_receipt: Final = re.compile(rb"r-[0-9a-f-]{36}").fullmatch


def checked_receipt(text: bytes) -> bytes:
    if not _is_receipt(text):
        shown = brief(text[:100].decode(errors="replace"))
        cause = f"'{shown}' is not a receipt; use the u_receipt of a leased row"
        raise UniformError(Code.BAD_VALUE, cause, shown)
    return text


def spell_receipt(kind: LeaseKind, digits: bytes, first_wall_ms: int, now: int) -> bytes:
    """An SQS receipt also has the wall time of the row's first receive, and the time now."""
    if kind is LeaseKind.RECEIVE:
        return b"q-%d-%d-%b" % (first_wall_ms, now, digits)
    return (b"r-" if kind is LeaseKind.CLIENT else b"w-") + digits


def spell_consumers_receipt(entry: bytes, consumer: bytes, now: int, digits: bytes) -> bytes:
    """It never reaches a client. `entry` is the spelt id, which `entry_in` gives back."""
    return b"%b %b %d %b" % (entry, hexlify(consumer), now, digits)


def is_a_consumers(receipt: bytes) -> bool:
    return receipt[:1].isdigit()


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
    return int(receipt[-36:-18].replace(b"-", b"") or b"0", 16)
