"""What a message may hold, how large it is, and its digests."""

import re
from collections.abc import Mapping
from decimal import Decimal
from hashlib import md5
from typing import Final

from uniform.grammar.errors import brief
from uniform.grammar.sqs_faults import Fault, invalid
from uniform.grammar.values import to_number
from uniform.protocols.sqs.shapes import AttributeValue

NOT_XML: Final = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")
TRACE_HEADER = "AWSTraceHeader"

# In UTF-8, every character that XML lacks has one of these.
_SUSPECT_BYTES: Final = bytes([*range(9), 11, 12, *range(14, 32), 0xED, 0xEF])
_SHORT_BODY: Final = 200
# To make one afresh, OpenSSL would look the algorithm up by name.
_new_md5: Final = md5(usedforsecurity=False).copy
_MOST_ATTRIBUTES = 10
_MOST_DIGITS = 38
_is_name = re.compile(r"(?!(?i:aws|amazon)\.)(?=.{1,256}\Z)[\w-]+(?:\.[\w-]+)*").fullmatch
_is_type = re.compile(r"(?=.{1,256}\Z)(?:String|Number|Binary)(?:\..+)?").fullmatch


def check_body(body: str) -> None:
    # These take a fraction of the time that the regular expression does.
    if len(body) <= _SHORT_BODY and body.isprintable():
        return
    data = body.encode(errors="surrogatepass")
    if len(data.translate(None, _SUSPECT_BYTES)) == len(data):
        return
    if found := NOT_XML.search(body):
        cause = f"a message cannot have the character U+{ord(found[0]):04X}"
        raise Fault("InvalidMessageContents", cause)


def check_attributes(attributes: Mapping[str, AttributeValue]) -> None:
    if len(attributes) > _MOST_ATTRIBUTES:
        raise invalid(f"a message may have {_MOST_ATTRIBUTES} attributes, not {len(attributes)}")
    for name, value in attributes.items():
        if not _is_name(name):
            rule = (
                "1 to 256 letters, digits, _, - and inner dots, and not start with AWS. or Amazon."
            )
            raise invalid(f"the name of message attribute '{brief(name)}' must be {rule}")
        if complaint := _fault_in(value):
            raise invalid(f"message attribute '{name}' {complaint}")


def check_system_attributes(attributes: Mapping[str, AttributeValue]) -> None:
    for name, value in attributes.items():
        if name != TRACE_HEADER or value.data_type != "String" or _fault_in(value):
            raise invalid(f"the one system attribute that can be set is {TRACE_HEADER}, a String")


def _fault_in(value: AttributeValue) -> str:
    if not _is_type(value.data_type) or NOT_XML.search(value.data_type):
        return "must have a DataType of String, Number or Binary, with an optional .label"
    if value.string_list_values or value.binary_list_values:
        return "cannot have a list of values"
    if value.data_type.startswith("Binary"):
        return "" if value.binary_value and not value.string_value else "needs a BinaryValue, alone"
    if not value.string_value or value.binary_value:
        return "needs a StringValue, alone"
    if NOT_XML.search(value.string_value):
        return "has a character that a message cannot"
    if value.data_type.startswith("Number") and not _is_number(value.string_value):
        return f"must be a number of up to {_MOST_DIGITS} digits, from 1e-128 to 1e126"
    return ""


def _is_number(text: str) -> bool:
    if (number := to_number(text)) is None:
        return False
    digits = bytes(Decimal(number).as_tuple().digits).rstrip(b"\0")
    return len(digits) <= _MOST_DIGITS and (not number or -128 <= Decimal(number).adjusted() <= 126)


def _data_of(value: AttributeValue) -> bytes:
    return value.binary_value or (value.string_value or "").encode()


def size_of(body: bytes, attributes: Mapping[str, AttributeValue]) -> int:
    size = len(body)
    if not attributes:
        return size
    for name, value in attributes.items():
        size += len(name.encode()) + len(value.data_type.encode()) + len(_data_of(value))
    return size


def digest(data: bytes) -> str:
    state = _new_md5()
    state.update(data)
    return state.hexdigest()


def digest_of_attributes(attributes: Mapping[str, AttributeValue]) -> str:
    def counted(data: bytes) -> bytes:
        return len(data).to_bytes(4) + data

    pieces = []
    for name, value in sorted(attributes.items()):
        transport = b"\2" if value.data_type.startswith("Binary") else b"\1"
        pieces += [counted(name.encode()), counted(value.data_type.encode())]
        pieces += [transport, counted(_data_of(value))]
    return digest(b"".join(pieces))
