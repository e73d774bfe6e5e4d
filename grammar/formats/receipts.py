"""A receipt names one delivery of a leased row. It is `r-` and a random UUID, so that it cannot be
guessed, met again after a restart, or taken for a row's u_id.
"""

import re
from typing import Final

from uniform.grammar.errors import Code, UniformError, brief

RECEIPT_PREFIX: Final = b"r-"
# A worker's lease ends with the process.
WORKER_PREFIX: Final = b"w-"
# An SQS receive's also has the times of the row's first receive and of this one. Groups take turns
# for it, and it stays good after it has lapsed.
RECEIVE_PREFIX: Final = b"q-"

_is_receipt = re.compile(RECEIPT_PREFIX + rb"[0-9a-f-]{36}").fullmatch


def checked_receipt(text: bytes) -> bytes:
    if not _is_receipt(text):
        shown = brief(text[:100].decode(errors="replace"))
        cause = f"'{shown}' is not a receipt; use the u_receipt of a leased row"
        raise UniformError(Code.BAD_VALUE, cause, shown)
    return text


def new_receipt(prefix: bytes, uuid: bytes, previous: bytes, now: int) -> bytes:
    if prefix != RECEIVE_PREFIX:
        return prefix + uuid
    first = times_in(previous)[0] if previous.startswith(RECEIVE_PREFIX) else now
    return b"%b%d-%d-%b" % (RECEIVE_PREFIX, first, now, uuid)


def times_in(receipt: bytes) -> tuple[int, int]:
    _, first, latest, _ = receipt.split(b"-", 3)
    return int(first), int(latest)
