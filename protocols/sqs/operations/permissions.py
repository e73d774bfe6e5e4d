"""AddPermission and RemovePermission. They edit the Policy, which is stored but not enforced."""

import re
from collections.abc import Callable
from typing import Any

from uniform.grammar.definitions import Kind
from uniform.grammar.errors import brief
from uniform.grammar.options.tables import TableOptions
from uniform.grammar.sqs_faults import Fault, invalid, missing
from uniform.grammar.statements import Revise
from uniform.grammar.values import Fields, from_json, to_json
from uniform.protocols.sqs.call import SqsCall
from uniform.protocols.sqs.operations.batches import is_label
from uniform.protocols.sqs.shapes import Permission

_MOST_ACTIONS = 7
_SHAREABLE = (
    *("*", "SendMessage", "ReceiveMessage", "DeleteMessage", "ChangeMessageVisibility"),
    *("GetQueueAttributes", "GetQueueUrl", "ListDeadLetterSourceQueues", "PurgeQueue"),
)


async def add(call: SqsCall, request: Permission) -> None:
    queue = call.queue(request).name
    _check(request)
    statement = {
        "Sid": request.label,
        "Effect": "Allow",
        "Principal": {"AWS": _one_or_all([f"arn:aws:iam::{a}:root" for a in request.accounts])},
        "Action": _one_or_all([f"SQS:{action}" for action in request.actions]),
        "Resource": call.arn_of(queue),
    }

    def with_it(statements: list[Any]) -> list[Any]:
        if request.label in map(_label_of, statements):
            raise invalid(f"the Label {request.label} already exists")
        return [*statements, statement]

    await _revise(call, queue, with_it)


async def remove(call: SqsCall, request: Permission) -> None:
    def without_it(statements: list[Any]) -> list[Any]:
        if request.label not in map(_label_of, statements):
            raise invalid(f"the policy has no Label {brief(request.label)}")
        return [each for each in statements if _label_of(each) != request.label]

    await _revise(call, call.queue(request).name, without_it)


async def _revise(call: SqsCall, queue: str, edit: Callable[[list[Any]], list[Any]]) -> None:
    def changes_for(old: TableOptions) -> Fields:
        blank = {"Version": "2008-10-17", "Id": f"{call.arn_of(queue)}/SQSDefaultPolicy"}
        policy = from_json(old.attributes["Policy"]) if "Policy" in old.attributes else blank
        before: Any = policy.get("Statement", [])
        after = edit(before if isinstance(before, list) else [before])
        text = to_json({**policy, "Statement": after}).decode() if after else ""
        return {"Attributes": {"Policy": text}}

    await call.manage(Revise(Kind.TABLE, queue, changes_for))


def _check(request: Permission) -> None:
    if not is_label(request.label):
        raise invalid("a Label has 1 to 80 letters, digits, - and _")
    if not (request.accounts and request.actions):
        raise missing("Actions" if request.accounts else "AWSAccountIds")
    if not all(re.fullmatch("[0-9]{12}", account) for account in request.accounts):
        raise invalid("an AWSAccountId has 12 digits")
    if len(request.actions) > _MOST_ACTIONS:
        raise Fault("OverLimit", f"a statement may have {_MOST_ACTIONS} actions")
    for action in request.actions:
        if action not in _SHAREABLE:
            raise invalid(f"{brief(action)} is not an action that an owner can share")


def _label_of(statement: Any) -> object:
    return statement.get("Sid") if isinstance(statement, dict) else None


def _one_or_all(texts: list[str]) -> str | list[str]:
    return texts[0] if len(texts) == 1 else texts
