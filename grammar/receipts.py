"""A receipt names one delivery of a leased row. It is `r-` and a random UUID, so that it cannot be
guessed, met again after a restart, or taken for a row's u_id."""

import re

from uniform.grammar.errors import Code, UniformError, brief

RECEIPT_PREFIX = b"r-"

_is_receipt = re.compile(RECEIPT_PREFIX + rb"[0-9a-f-]{36}").fullmatch


def checked_receipt(text: bytes) -> bytes:
    if not _is_receipt(text):
        shown = brief(text[:100].decode(errors="replace"))
        cause = f"'{shown}' is not a receipt; use the u_receipt of a leased row"
        raise UniformError(Code.BAD_VALUE, cause, shown)
    return text
