"""The three operations on message move tasks."""

from base64 import b64decode, b64encode
from itertools import islice

from uniform.actors.background.moves import MoveTask
from uniform.actors.messages.results import Scalar
from uniform.actors.shared.queue import MoveStatus, Queue
from uniform.grammar.errors import brief
from uniform.grammar.sqs_faults import Fault, invalid
from uniform.grammar.statements import Count
from uniform.grammar.values import UNREADABLE_JSON, from_json, to_json
from uniform.protocols.sqs.call import SqsCall, name_in_arn
from uniform.protocols.sqs.operations.queues import sources_of
from uniform.protocols.sqs.shapes import CancelMoveTask, MoveTasks, SqsReply, present, within

_FASTEST = 500


async def start(call: SqsCall, request: MoveTasks) -> SqsReply:
    source, to = _queue_at(call, request.source_arn), None
    if not sources_of(call, source):
        raise invalid("the source must be the dead-letter queue of another")
    if request.destination_arn:
        destination = _queue_at(call, request.destination_arn)
        if destination is source or destination.settings.is_fifo != source.settings.is_fifo:
            raise invalid("the destination must be another queue of the same type")
        to = destination.name
    if (rate := request.max_number_of_messages_per_second) is not None:
        within(rate, "MaxNumberOfMessagesPerSecond", 1, _FASTEST)
    count = await call.session.run(Count(source.name))
    assert isinstance(count, Scalar)
    if source.moves and source.moves[0].is_active:
        raise invalid("a task is running already, and a source may have only one")
    task = MoveTask(call.session.context, source.name, to, rate, int(count.value))
    source.moves.appendleft(task)
    task.start(call.session)
    return {"TaskHandle": _handle_of(call, task)}


async def list_tasks(call: SqsCall, request: MoveTasks) -> SqsReply:
    source = _queue_at(call, request.source_arn)
    tasks = islice(source.moves, within(request.max_results, "MaxResults", 1, 10))
    return present(Results=[_described(call, task) for task in tasks])


async def cancel(call: SqsCall, request: CancelMoveTask) -> SqsReply:
    try:
        named = from_json(b64decode(request.task_handle))
        arn, task_id = str(named["sourceArn"]), named["taskId"]
    except (*UNREADABLE_JSON, LookupError, TypeError):
        raise invalid("the TaskHandle is not one that this server gave") from None
    for task in _queue_at(call, arn).moves:
        if task.id == task_id:
            if task.status != "RUNNING":
                raise Fault("UnsupportedOperation", f"the task is {task.status}, not RUNNING")
            task.cancel()
            return {"ApproximateNumberOfMessagesMoved": task.moved}
    raise Fault("ResourceNotFoundException", "the task does not exist")


def _queue_at(call: SqsCall, arn: str) -> Queue:
    if (name := name_in_arn(arn)) is None:
        raise invalid(f"{brief(arn)} is not the ARN of a queue")
    call.session.grant.require(call.needs, name)
    if name not in call.queues:
        raise Fault("ResourceNotFoundException", f"queue {brief(name)} does not exist")
    return call.queue_named(name)


def _handle_of(call: SqsCall, task: MoveStatus) -> str:
    return b64encode(to_json({"taskId": task.id, "sourceArn": call.arn_of(task.source)})).decode()


def _described(call: SqsCall, task: MoveStatus) -> SqsReply:
    always = {
        "Status": task.status,
        "SourceArn": call.arn_of(task.source),
        "ApproximateNumberOfMessagesMoved": task.moved,
        "ApproximateNumberOfMessagesToMove": task.total,
        "StartedTimestamp": int(task.started_at * 1000),
    }
    return always | present(
        TaskHandle=task.status == "RUNNING" and _handle_of(call, task),
        DestinationArn=task.to and call.arn_of(task.to),
        MaxNumberOfMessagesPerSecond=task.rate,
        FailureReason=task.failure,
    )
