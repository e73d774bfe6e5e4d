"""A queue's attributes. They are kept as SQS sends them, as text, and only those that were set."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from decimal import Decimal
from functools import partial
from typing import TypeAlias

from msgspec import Struct

from uniform.grammar.errors import brief, hint
from uniform.grammar.sqs_faults import Fault, invalid
from uniform.grammar.values import UNREADABLE_JSON, Fields, Value, from_json, to_number, to_text

Attributes: TypeAlias = dict[str, str]
# Gives a value in its usual spelling, or raises ValueError with what it must be.
_Reader: TypeAlias = Callable[[str], str]

FIFO_SUFFIX = ".fifo"
BUCKETS = ("Send", "Recv", "Default")
MAX_VISIBILITY_SECONDS = 43_200
MAX_MESSAGE_BYTES = 1_048_576
_LONGEST_POLICY = 64 * 1024
_MOST_TOKENS = 100_000
_LARGEST_BATCH = 10


def whole(least: int, most: int, text: str) -> str:
    if not (text.isascii() and text.isdigit() and len(text) < 19 and least <= int(text) <= most):
        raise ValueError(f"a whole number from {least} to {most}")
    return str(int(text))


def _choice(choices: tuple[str, ...], text: str) -> str:
    if text not in choices:
        raise ValueError(f"one of {', '.join(choices)}")
    return text


def _flag(text: str) -> str:
    return _choice(("true", "false"), text.lower())


def _rate(text: str) -> str:
    number = to_number(text)
    if number is None or not 0 <= number <= _MOST_TOKENS:
        raise ValueError(f"a number from 0 to {_MOST_TOKENS}")
    return f"{Decimal(repr(abs(float(number)))).normalize():f}"


def _partitions(text: str) -> str:
    return _choice(("1", "2", "4", "8", "16", "32"), "1" if text == "0" else text)


def _key_id(text: str) -> str:
    if len(text) > 2048 or not text.isprintable():
        raise ValueError("the id of a key")
    return text


def json_object(text: str) -> Fields:
    with suppress(*UNREADABLE_JSON):
        if len(text) <= _LONGEST_POLICY and isinstance(fields := from_json(text), dict):
            return fields
    raise ValueError(f"a JSON object of up to {_LONGEST_POLICY} characters")


def _policy(text: str) -> str:
    json_object(text)
    return text


def _allow_policy(text: str) -> str:
    match json_object(text):
        case {"redrivePermission": "allowAll" | "denyAll", **rest} if not rest:
            return text
        case {"redrivePermission": "byQueue", "sourceQueueArns": [*arns], **rest} if not rest:
            if 1 <= len(arns) <= 10 and all(isinstance(arn, str) for arn in arns):
                return text
    raise ValueError("a redrivePermission of allowAll, denyAll, or byQueue with 1 to 10 ARNs")


_READERS: dict[str, _Reader] = {
    "DelaySeconds": partial(whole, 0, 900),
    "MaximumMessageSize": partial(whole, 1024, MAX_MESSAGE_BYTES),
    "ReceiveMessageWaitTimeSeconds": partial(whole, 0, 20),
    "VisibilityTimeout": partial(whole, 0, MAX_VISIBILITY_SECONDS),
    "RedriveAllowPolicy": _allow_policy,
    "Policy": _policy,
    "KmsMasterKeyId": _key_id,
    "KmsDataKeyReusePeriodSeconds": partial(whole, 60, 86_400),
    "SqsManagedSseEnabled": _flag,
    "PartitionCount": _partitions,
    **{f"Throttle{b}{part}": _rate for b in BUCKETS for part in ("Capacity", "RefillPerSecond")},
}
_FIFO_READERS: dict[str, _Reader] = {
    "FifoQueue": _flag,
    "ContentBasedDeduplication": _flag,
    "DeduplicationScope": partial(_choice, ("queue", "messageGroup")),
    "FifoThroughputLimit": partial(_choice, ("perQueue", "perMessageGroupId")),
}
_CLEARED_BY_EMPTY_TEXT = ("Policy", "KmsMasterKeyId", "RedriveAllowPolicy")
# A table has these as options of its own.
_AS_OPTIONS = {
    "MessageRetentionPeriod": "RetentionMs",
    "RedrivePolicy": "MaxAttempts and DeadLetterTable",
}


class Settings(Struct, frozen=True):
    """The attributes that change what a queue does."""

    is_fifo: bool = False
    delay_seconds: int = 0
    largest_message: int = MAX_MESSAGE_BYTES
    wait_seconds: int = 0
    visibility_seconds: int = 30
    dedups_by_content: bool = False
    dedups_by_group: bool = False
    partitions: int = 1
    spreads_groups: bool = False

    @classmethod
    def of(cls, table: str, attributes: Attributes) -> "Settings":
        full = with_defaults(table, attributes)
        return cls(
            table.endswith(FIFO_SUFFIX),
            int(full["DelaySeconds"]),
            int(full["MaximumMessageSize"]),
            int(full["ReceiveMessageWaitTimeSeconds"]),
            int(full["VisibilityTimeout"]),
            full.get("ContentBasedDeduplication") == "true",
            full.get("DeduplicationScope") == "messageGroup",
            int(full.get("PartitionCount", 1)),
            full.get("FifoThroughputLimit") == "perMessageGroupId",
        )


def names_for(table: str) -> dict[str, _Reader]:
    return _READERS | _FIFO_READERS if table.endswith(FIFO_SUFFIX) else _READERS


def with_defaults(table: str, attributes: Attributes) -> Attributes:
    has_key, is_split = "KmsMasterKeyId" in attributes, attributes.get("PartitionCount", "1") != "1"
    defaults = {
        "DelaySeconds": "0",
        "MaximumMessageSize": str(MAX_MESSAGE_BYTES),
        "ReceiveMessageWaitTimeSeconds": "0",
        "VisibilityTimeout": "30",
        "SqsManagedSseEnabled": "false" if has_key else "true",
    }
    if has_key:
        defaults["KmsDataKeyReusePeriodSeconds"] = "300"
    if table.endswith(FIFO_SUFFIX):
        defaults |= {
            "FifoQueue": "true",
            "ContentBasedDeduplication": "false",
            "DeduplicationScope": "messageGroup" if is_split else "queue",
            "FifoThroughputLimit": "perMessageGroupId" if is_split else "perQueue",
        }
    return defaults | attributes


def bucket_in(attributes: Attributes, bucket: str) -> tuple[float, float]:
    """The bucket's capacity and its refill, both 0 if it is off."""
    capacity = attributes.get(f"Throttle{bucket}Capacity", 0)
    return float(capacity), float(attributes.get(f"Throttle{bucket}RefillPerSecond", 0))


def spelt(table: str, changes: Mapping[str, Value]) -> dict[str, str | None]:
    """Each changed attribute in its usual spelling, or None if it is to be cleared."""
    readers, texts = names_for(table), dict[str, str | None]()
    for name, value in changes.items():
        if name not in readers:
            raise unknown(name, readers)
        is_cleared = value is None or (value == "" and name in _CLEARED_BY_EMPTY_TEXT)
        texts[name] = None if is_cleared else read(name, to_text(value), readers[name])
    return texts


def changed(table: str, old: Attributes | None, changes: Mapping[str, Value]) -> Attributes:
    """The attributes after these changes, checked. `old` is None for a new queue."""
    given = {**(old or {}), **spelt(table, changes)}
    new = {name: text for name, text in given.items() if text is not None}
    # Each of the two kinds of encryption displaces the other.
    if changes.get("KmsMasterKeyId") and "SqsManagedSseEnabled" not in changes:
        new.pop("SqsManagedSseEnabled", None)
    elif new.get("SqsManagedSseEnabled") == "true" and "KmsMasterKeyId" not in changes:
        new.pop("KmsMasterKeyId", None)
    # As on AWS, a key takes its reuse period with it, and SQS's own encryption does not come back.
    if old and "KmsMasterKeyId" in old and "KmsMasterKeyId" not in new:
        new.pop("KmsDataKeyReusePeriodSeconds", None)
        new.setdefault("SqsManagedSseEnabled", "false")
    full = with_defaults(table, new)
    if old is not None:
        _check_fixed(with_defaults(table, old), full)
    _check_together(table, full)
    return new


def read(name: str, text: str, reader: _Reader) -> str:
    try:
        return reader(text)
    except ValueError as wanted:
        raise bad_value(name, f"must be {wanted}, not {brief(text)}") from None


def unknown(name: str, known: Mapping[str, object]) -> Fault:
    advice = hint(name, known)
    if name in _FIFO_READERS:
        advice = f"; it is for queues whose names end in {FIFO_SUFFIX}"
    elif name in _AS_OPTIONS:
        advice = f"; on a table, set {_AS_OPTIONS[name]}"
    return Fault("InvalidAttributeName", f"Unknown Attribute {brief(name)}{advice}", name)


def bad_value(name: str, complaint: str) -> Fault:
    return Fault("InvalidAttributeValue", f"attribute {name} {complaint}", name)


def _check_fixed(old: Attributes, new: Attributes) -> None:
    fixed = ["PartitionCount"]
    if old.get("PartitionCount", "1") != "1":
        fixed += ["DeduplicationScope", "FifoThroughputLimit"]
    for name in fixed:
        if old.get(name, "1") != new.get(name, "1"):
            raise bad_value(name, "cannot be changed after creation")


def _check_together(table: str, full: Attributes) -> None:
    if full.get("FifoQueue") == "false":
        raise bad_value("FifoQueue", f"cannot be false where the name ends in {FIFO_SUFFIX}")
    if full["SqsManagedSseEnabled"] == "true" and "KmsMasterKeyId" in full:
        cause = "attribute SqsManagedSseEnabled cannot be true along with a KmsMasterKeyId"
        raise Fault("InvalidAttributeName", cause, "SqsManagedSseEnabled")
    if full.get("PartitionCount", "1") != "1":
        if not table.endswith(FIFO_SUFFIX):
            raise bad_value("PartitionCount", "can be above 1 only in a FIFO queue")
        if full["DeduplicationScope"] == "queue":
            raise invalid("a queue with partitions cannot have a DeduplicationScope of queue")
    by_group = full.get("FifoThroughputLimit") == "perMessageGroupId"
    if by_group and full["DeduplicationScope"] != "messageGroup":
        raise bad_value("FifoThroughputLimit", "needs a DeduplicationScope of messageGroup")
    for bucket in BUCKETS:
        capacity, refill = bucket_in(full, bucket)
        name = f"Throttle{bucket}Capacity"
        if bool(capacity) != bool(refill):
            raise bad_value(name, "and its RefillPerSecond must both be 0, or both be above it")
        if capacity and capacity < max(refill, _LARGEST_BATCH):
            raise bad_value(name, f"must be at least {_LARGEST_BATCH}, and at least the refill")
