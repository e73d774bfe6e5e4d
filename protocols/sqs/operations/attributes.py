"""GetQueueAttributes and SetQueueAttributes. Two attributes are options of the table itself."""

from collections.abc import Mapping
from functools import partial

from uniform.actors.messages.requests import TableStatus
from uniform.actors.shared.queue import Queue
from uniform.grammar.definitions import Kind
from uniform.grammar.errors import brief
from uniform.grammar.options import attributes as known
from uniform.grammar.sqs_faults import Fault, invalid, missing
from uniform.grammar.statements import Alter
from uniform.grammar.values import Fields, from_json, to_json, to_text
from uniform.protocols.sqs.call import SqsCall, name_in_arn
from uniform.protocols.sqs.shapes import GetQueueAttributes, SetQueueAttributes, SqsReply, present

_LONGEST_RETENTION_SECONDS = 1_209_600
_COUNTS = {
    "ApproximateNumberOfMessages": "Ready",
    "ApproximateNumberOfMessagesNotVisible": "Leased",
    "ApproximateNumberOfMessagesDelayed": "Delayed",
}


async def get(call: SqsCall, request: GetQueueAttributes) -> SqsReply:
    queue, names = call.queue(request), request.attribute_names
    found = _current(call, queue)
    possible = found | _COUNTS | known.names_for(queue.name) | {"RedrivePolicy": "", "All": ""}
    for name in names:
        if name not in possible:
            raise known.unknown(name, possible)
    if not {"All", *_COUNTS}.isdisjoint(names):
        status = await call.session.request(TableStatus(queue.name))
        depths = from_json(status.rows[0])
        found |= {name: str(depths[column]) for name, column in _COUNTS.items()}
    return present(Attributes={k: v for k, v in found.items() if k in names or "All" in names})


async def assign(call: SqsCall, request: SetQueueAttributes) -> None:
    queue = call.queue(request)
    if not request.attributes:
        raise missing("Attribute.Name")
    await call.manage(
        Alter(Kind.TABLE, queue.name, as_options(call, queue.name, request.attributes))
    )


def as_options(call: SqsCall, queue: str, attributes: Mapping[str, str]) -> Fields:
    rest: Fields = {**attributes}
    options: Fields = {"Attributes": rest}
    if (seconds := rest.pop("MessageRetentionPeriod", None)) is not None:
        reader = partial(known.whole, 60, _LONGEST_RETENTION_SECONDS)
        options["RetentionMs"] = 1000 * int(
            known.read("MessageRetentionPeriod", str(seconds), reader)
        )
    if (policy := rest.pop("RedrivePolicy", None)) is not None:
        target, count = _read_redrive(call, queue, str(policy)) if policy else ("", 0)
        options |= {"DeadLetterTable": target, "MaxAttempts": count}
    return options


def _current(call: SqsCall, queue: Queue) -> dict[str, str]:
    options = queue.options
    found = known.with_defaults(queue.name, options.attributes) | {
        "QueueArn": call.arn_of(queue.name),
        "CreatedTimestamp": str(int(queue.definition.created_at)),
        "LastModifiedTimestamp": str(int(queue.modified_at)),
        # SQS has no way to say for ever.
        "MessageRetentionPeriod": str(
            -(-options.retention_ms // 1000) or _LONGEST_RETENTION_SECONDS
        ),
    }
    if options.max_attempts:
        target = call.arn_of(options.dead_letter_table)
        policy = {"deadLetterTargetArn": target, "maxReceiveCount": options.max_attempts}
        found["RedrivePolicy"] = to_json(policy).decode()
    return found


def _read_redrive(call: SqsCall, queue: str, text: str) -> tuple[str, int]:
    def refusal(complaint: str) -> Fault:
        return invalid(f"the RedrivePolicy {complaint}")

    try:
        policy = known.json_object(text)
    except ValueError as wanted:
        raise refusal(f"must be {wanted}") from None
    if not policy.keys() <= {"deadLetterTargetArn", "maxReceiveCount"}:
        raise refusal("takes only deadLetterTargetArn and maxReceiveCount")
    try:
        count = int(known.whole(1, 1000, to_text(policy.get("maxReceiveCount", 10))))
    except ValueError as wanted:
        raise refusal(f"needs a maxReceiveCount that is {wanted}") from None
    if (arn := policy.get("deadLetterTargetArn")) is None:
        raise refusal("has no deadLetterTargetArn")
    target = call.queues.get(name_in_arn(arn) or "")
    if target is None or target.name == queue or not call.session.grant.sees(target.name):
        raise refusal(f"needs the ARN of another queue that exists, not {brief(to_text(arn))}")
    if target.settings.is_fifo != queue.endswith(known.FIFO_SUFFIX):
        raise refusal("must name a queue of the same type, FIFO or standard")
    if not _allows(target, queue):
        raise refusal(f"names {target.name}, whose RedriveAllowPolicy does not allow this queue")
    return target.name, count


def _allows(target: Queue, source: str) -> bool:
    policy = from_json(target.options.attributes.get("RedriveAllowPolicy", "{}"))
    if policy.get("redrivePermission", "allowAll") == "allowAll":
        return True
    return source in map(name_in_arn, policy.get("sourceQueueArns", ()))
