"""Each operation by name: what it is given, what runs it, and what it needs on a queue."""

from collections.abc import Awaitable, Callable
from typing import Any, Final

from uniform.actors.shared.access import Right
from uniform.protocols.sqs import shapes
from uniform.protocols.sqs.call import SqsCall
from uniform.protocols.sqs.operations import (
    attributes,
    moves,
    permissions,
    queues,
    receiving,
    sending,
)


class Operation:
    def __init__(
        self,
        shape: type[shapes.SqsShape],
        run: Callable[[SqsCall, Any], Awaitable[shapes.SqsReply | None]],
        needs: Right,
    ) -> None:
        self.shape, self.run, self.needs = shape, run, needs


OPERATIONS: Final = {
    "CreateQueue": Operation(shapes.CreateQueue, queues.create, Right.BOTH),
    "DeleteQueue": Operation(shapes.OnQueue, queues.delete, Right.BOTH),
    "GetQueueUrl": Operation(shapes.GetQueueUrl, queues.get_url, Right.SEE),
    "ListQueues": Operation(shapes.ListPage, queues.list_all, Right.SEE),
    "ListDeadLetterSourceQueues": Operation(shapes.ListPage, queues.list_sources, Right.SEE),
    "PurgeQueue": Operation(shapes.OnQueue, queues.purge, Right.BOTH),
    "TagQueue": Operation(shapes.TagQueue, queues.tag, Right.BOTH),
    "UntagQueue": Operation(shapes.UntagQueue, queues.untag, Right.BOTH),
    "ListQueueTags": Operation(shapes.OnQueue, queues.list_tags, Right.SEE),
    "GetQueueAttributes": Operation(shapes.GetQueueAttributes, attributes.get, Right.SEE),
    "SetQueueAttributes": Operation(shapes.SetQueueAttributes, attributes.assign, Right.BOTH),
    "AddPermission": Operation(shapes.Permission, permissions.add, Right.BOTH),
    "RemovePermission": Operation(shapes.Permission, permissions.remove, Right.BOTH),
    "SendMessage": Operation(shapes.Message, sending.send, Right.WRITE),
    "SendMessageBatch": Operation(shapes.SendMessageBatch, sending.send_batch, Right.WRITE),
    "ReceiveMessage": Operation(shapes.ReceiveMessage, receiving.receive, Right.READ),
    "DeleteMessage": Operation(shapes.Handle, receiving.delete, Right.READ),
    "DeleteMessageBatch": Operation(shapes.HandleBatch, receiving.delete_batch, Right.READ),
    "ChangeMessageVisibility": Operation(shapes.Handle, receiving.change, Right.READ),
    "ChangeMessageVisibilityBatch": Operation(
        shapes.HandleBatch, receiving.change_batch, Right.READ
    ),
    "StartMessageMoveTask": Operation(shapes.MoveTasks, moves.start, Right.BOTH),
    "ListMessageMoveTasks": Operation(shapes.MoveTasks, moves.list_tasks, Right.BOTH),
    "CancelMessageMoveTask": Operation(shapes.CancelMoveTask, moves.cancel, Right.BOTH),
}
