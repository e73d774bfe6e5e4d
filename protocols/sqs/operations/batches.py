"""What the three batch operations share."""

import re
from typing import Any, Final

from uniform.grammar.errors import UniformError, brief
from uniform.grammar.sqs_faults import Fault
from uniform.protocols.sqs.errors import SqsError
from uniform.protocols.sqs.shapes import SqsReply, present

LARGEST_BATCH = 10

is_label: Final = re.compile(r"[A-Za-z0-9_-]{1,80}").fullmatch


def check_entries(entries: list[Any]) -> None:
    if not entries:
        raise Fault("EmptyBatchRequest", "a batch needs at least one entry")
    if len(entries) > LARGEST_BATCH:
        cause = f"a batch may have {LARGEST_BATCH} entries, not {len(entries)}"
        raise Fault("TooManyEntriesInBatchRequest", cause)
    labels: list[str] = [entry.id for entry in entries]
    for label in labels:
        if not ((len(label) <= 80 and label.isascii() and label.isalnum()) or is_label(label)):
            cause = f"an Id has 1 to 80 letters, digits, - and _, unlike '{brief(label)}'"
            raise Fault("InvalidBatchEntryId", cause)
    if len(set(labels)) < len(entries):
        raise Fault("BatchEntryIdsNotDistinct", "two entries have the same Id")


def report(entries: list[Any], outcomes: list[SqsReply | UniformError]) -> SqsReply:
    """Each reply has its entry's Id already."""
    successful: list[SqsReply] = []
    failed: list[SqsReply] = []
    for entry, outcome in zip(entries, outcomes):
        if isinstance(outcome, dict):
            successful.append(outcome)
        else:
            error = SqsError.of(outcome)
            why = {"SenderFault": error.blames == "Sender", "Code": error.code}
            failed.append({"Id": entry.id, **why, "Message": error.message})
    return present(Successful=successful, Failed=failed) if failed else {"Successful": successful}
