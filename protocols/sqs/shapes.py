"""What the operations are given, with the names and types of AWS's service model."""

import re
from collections.abc import Callable
from typing import Any, TypeAlias, TypeVar

import msgspec
from msgspec import Struct, field

from uniform.grammar.sqs_faults import invalid, missing

# What an operation answers with. Members that are empty are left out, for some SDKs trip on them.
SqsReply: TypeAlias = dict[str, Any]
Read = TypeVar("Read")


class SqsShape(Struct, kw_only=True, rename="pascal", omit_defaults=True):
    pass


class AttributeValue(SqsShape, kw_only=True):
    data_type: str = ""
    string_value: str | None = None
    binary_value: bytes | None = None
    string_list_values: list[str] = []
    binary_list_values: list[bytes] = []


class OnQueue(SqsShape, kw_only=True):
    # Without it, the request's own path names the queue.
    queue_url: str = ""


class CreateQueue(SqsShape, kw_only=True):
    queue_name: str
    attributes: dict[str, str] = {}
    tags: dict[str, str] = field(default_factory=dict, name="tags")


class GetQueueUrl(SqsShape, kw_only=True):
    queue_name: str
    owner: str = field(default="", name="QueueOwnerAWSAccountId")


class ListPage(OnQueue, kw_only=True):
    queue_name_prefix: str = ""
    max_results: int | None = None
    next_token: str = ""


class GetQueueAttributes(OnQueue, kw_only=True):
    attribute_names: list[str] = []


class SetQueueAttributes(OnQueue, kw_only=True):
    attributes: dict[str, str] = {}


class TagQueue(OnQueue, kw_only=True):
    tags: dict[str, str] = {}


class UntagQueue(OnQueue, kw_only=True):
    tag_keys: list[str] = []


class Permission(OnQueue, kw_only=True):
    label: str
    accounts: list[str] = field(default_factory=list, name="AWSAccountIds")
    actions: list[str] = []


class Message(OnQueue, kw_only=True):
    """A SendMessage, or with an id an entry of a batch."""

    id: str = ""
    message_body: str = ""
    delay_seconds: int | None = None
    message_attributes: dict[str, AttributeValue] = {}
    message_system_attributes: dict[str, AttributeValue] = {}
    message_group_id: str | None = None
    message_deduplication_id: str | None = None


class SendMessageBatch(OnQueue, kw_only=True):
    entries: list[Message] = []


class ReceiveMessage(OnQueue, kw_only=True):
    attribute_names: list[str] = []
    message_system_attribute_names: list[str] = []
    message_attribute_names: list[str] = []
    max_number_of_messages: int = 1
    visibility_timeout: int | None = None
    wait_time_seconds: int | None = None
    receive_request_attempt_id: str | None = None


class Handle(OnQueue, kw_only=True):
    """A delete or a change of visibility, or with an id an entry of a batch of those."""

    id: str = ""
    receipt_handle: str = ""
    visibility_timeout: int | None = None


class HandleBatch(OnQueue, kw_only=True):
    entries: list[Handle] = []


class MoveTasks(SqsShape, kw_only=True):
    source_arn: str
    destination_arn: str = ""
    max_number_of_messages_per_second: int | None = None
    max_results: int = 1


class CancelMoveTask(SqsShape, kw_only=True):
    task_handle: str


def checked(read: Callable[[Any], Read], given: object) -> Read:
    try:
        return read(given)
    except msgspec.ValidationError as mismatch:
        if absent := re.match(r"Object missing required field `(\w+)`", str(mismatch)):
            raise missing(absent[1]) from None
        raise invalid(f"a parameter has the wrong type: {mismatch}") from None


def within(value: int, parameter: str, least: int, most: int) -> int:
    if not least <= value <= most:
        raise invalid(f"{parameter} must be from {least} to {most}, not {str(value)[:30]}")
    return value


def present(**members: object) -> SqsReply:
    return {name: value for name, value in members.items() if value}
