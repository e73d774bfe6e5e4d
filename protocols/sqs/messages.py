"""A leased row as a message. Any row can be one, however it came to be in its table."""

from collections.abc import Collection
from decimal import Decimal
from typing import Any, Final

import msgspec

from uniform.actors.messages.requests import UNREADABLE
from uniform.actors.rows.documents import split_lease, without_columns
from uniform.grammar.errors import UniformError
from uniform.grammar.formats.receipts import times_in
from uniform.grammar.formats.times import parse_timestamp
from uniform.grammar.values import UNREADABLE_JSON, from_json, to_text
from uniform.protocols.sqs import contents
from uniform.protocols.sqs.call import SqsCall
from uniform.protocols.sqs.handles import handle_for
from uniform.protocols.sqs.leased_row import ATTRIBUTES, LeasedRow
from uniform.protocols.sqs.shapes import AttributeValue, ReceiveMessage, SqsReply

_read: Final = msgspec.json.Decoder(LeasedRow, float_hook=Decimal).decode
_COPIED = ("MessageGroupId", "MessageDeduplicationId", "SequenceNumber", contents.TRACE_HEADER)


def messages_for(
    rows: list[bytes], queue: str, receive: ReceiveMessage, call: SqsCall
) -> list[SqsReply]:
    names = receive.attribute_names + receive.message_system_attribute_names
    return [_message_for(row, queue, names, receive.message_attribute_names, call) for row in rows]


def _message_for(
    row: bytes, queue: str, names: list[str], patterns: list[str], call: SqsCall
) -> SqsReply:
    leased = _read(row)
    body, attributes = _contents_of(leased, row)
    message: SqsReply = {
        "MessageId": to_text(leased.u_id),
        "ReceiptHandle": handle_for(queue, leased.u_receipt),
        "MD5OfBody": contents.digest(body.encode()),
        "Body": body,
    }
    if names:
        system = _system_attributes(leased, call)
        if asked := system if "All" in names else {k: v for k, v in system.items() if k in names}:
            message["Attributes"] = asked
    if attributes and (chosen := {k: v for k, v in attributes.items() if _is_asked(k, patterns)}):
        message["MD5OfMessageAttributes"] = contents.digest_of_attributes(chosen)
        message["MessageAttributes"] = chosen
    return message


def _contents_of(leased: LeasedRow, row: bytes) -> tuple[str, dict[str, AttributeValue]]:
    """A row whose Body or attributes SQS cannot carry goes whole, as JSON, so nothing is lost.
    So does one that a read proc could not decode, for its u_error to be seen."""
    if leased.unreadable:
        row = without_columns(row, UNREADABLE)
    elif leased.Body is not None and (body := to_text(leased.Body)):
        try:
            contents.check_body(body)
            return body, _attributes_in(leased.MessageAttributes)
        except (UniformError, *UNREADABLE_JSON):
            pass
    whole = split_lease(row)[0].lstrip().decode()
    return contents.NOT_XML.sub(lambda found: f"\\u{ord(found[0]):04x}", whole), {}


def _attributes_in(column: Any) -> dict[str, AttributeValue]:
    if column is None:
        return {}
    # An INSERT can only give it as text.
    given = from_json(column) if isinstance(column, str) else column
    attributes: dict[str, AttributeValue] = msgspec.convert(given, ATTRIBUTES)
    contents.check_attributes(attributes)
    return attributes


def _is_asked(name: str, patterns: Collection[str]) -> bool:
    return any(
        each in (name, "All", "*") or (each.endswith(".*") and name.startswith(each[:-2]))
        for each in patterns
    )


def _system_attributes(leased: LeasedRow, call: SqsCall) -> dict[str, str]:
    first, earlier = times_in(leased.u_receipt.encode())[0], leased.u_receives
    try:
        sent = parse_timestamp(leased.u_created_at, "u_created_at")
    except UniformError:
        sent = first
    found = {
        "SenderId": call.options.account_id,
        "SentTimestamp": str(sent),
        "ApproximateFirstReceiveTimestamp": str(first),
        "ApproximateReceiveCount": str(leased.u_attempt + (earlier if type(earlier) is int else 0)),
    }
    for name in _COPIED:
        if (value := getattr(leased, name)) is not None:
            found[name] = to_text(value)
    if isinstance(source := leased.u_source, str):
        found["DeadLetterQueueSourceArn"] = call.arn_of(source)
    return found
