"""A receipt handle: a lease's receipt, with a checksum that ties it to its queue. So one that was
made up can be told from one that is merely spent."""

import re
from typing import Final

from librt.strings import BytesWriter
from mypy_extensions import i64
from zlib_ng.zlib_ng import crc32

from uniform.grammar.errors import brief
from uniform.grammar.sqs_faults import Fault, missing

_DIGITS: Final = b"0123456789abcdef"
_crc32: Final = crc32
_is_of_a_receive: Final = re.compile(r"q-[0-9]{1,15}+-[0-9]{1,15}+-[0-9a-f-]{36}+").fullmatch


def handle_for(queue: str, receipt: str) -> str:
    return receipt + _ending(queue, receipt)


def _ending(queue: str, receipt: str) -> str:
    checksum: i64 = _crc32(f"{queue} {receipt}".encode())
    ending = BytesWriter()
    ending.append(ord("-"))
    shift: i64 = 28
    while shift >= 0:
        ending.append(_DIGITS[checksum >> shift & 15])
        shift -= 4
    return ending.getvalue().decode()


def receipt_in(queue: str, handle: str) -> bytes:
    if not handle:
        raise missing("ReceiptHandle")
    receipt = handle[:-9]
    if not (_is_of_a_receive(receipt) and handle.endswith(_ending(queue, receipt))):
        raise Fault(
            "ReceiptHandleIsInvalid", f"'{brief(handle)}' is no receipt handle of this queue"
        )
    return receipt.encode()
