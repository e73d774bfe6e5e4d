"""The columns of a leased row that a message is made of."""

from typing import Any

from msgspec import Struct, field

from uniform.actors.messages.requests import UNREADABLE
from uniform.protocols.sqs.shapes import AttributeValue

# What its MessageAttributes must be.
ATTRIBUTES: Any = dict[str, AttributeValue]


class LeasedRow(Struct, gc=False):
    u_receipt: str
    u_attempt: int
    u_id: Any = None
    u_created_at: Any = None
    u_receives: Any = None
    u_source: Any = None
    Body: Any = None
    MessageAttributes: Any = None
    MessageGroupId: Any = None
    MessageDeduplicationId: Any = None
    SequenceNumber: Any = None
    AWSTraceHeader: Any = None
    unreadable: Any = field(default=None, name=UNREADABLE)
