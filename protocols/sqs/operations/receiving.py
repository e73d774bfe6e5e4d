"""ReceiveMessage, and what can be done with its receipt handles."""

from uniform.actors.messages.requests import ChangeVisibility
from uniform.actors.messages.results import ACCEPTED, ReceiptStatus
from uniform.actors.rows.documents import split_lease
from uniform.actors.shared.queue import Queue
from uniform.grammar.errors import Code, UniformError
from uniform.grammar.formats.receipts import LeaseKind, times_in
from uniform.grammar.options.attributes import MAX_VISIBILITY_SECONDS
from uniform.grammar.sqs_faults import Fault, invalid, missing
from uniform.grammar.statements import Select
from uniform.protocols.sqs.call import SqsCall
from uniform.protocols.sqs.handles import receipt_in
from uniform.protocols.sqs.messages import messages_for
from uniform.protocols.sqs.operations import batches
from uniform.protocols.sqs.operations.sending import identifier
from uniform.protocols.sqs.shapes import Handle, HandleBatch, ReceiveMessage, SqsReply, within

_Change = tuple[bytes, int | None]
# With a timeout of 0, how long rows are leased for until they are let go again.
_BRIEF_LEASE_MS = 1000


async def receive(call: SqsCall, request: ReceiveMessage) -> SqsReply:
    queue = call.queue(request)
    most = within(request.max_number_of_messages, "MaxNumberOfMessages", 1, batches.LARGEST_BATCH)
    hidden, wait = request.visibility_timeout, request.wait_time_seconds
    hidden_ms = 1000 * (queue.settings.visibility_seconds if hidden is None else _timeout(hidden))
    # With None, a LONG_POLL proc decides.
    wait_ms = 1000 * queue.settings.wait_seconds or None
    if wait is not None:
        wait_ms = 1000 * within(wait, "WaitTimeSeconds", 0, 20)
    attempt = request.receive_request_attempt_id if queue.settings.is_fifo else None
    if attempt is not None:
        identifier(attempt, "ReceiveRequestAttemptId")
    if queue.throttle.buckets:
        queue.throttle.charge("Recv", 1, call.now())
    rows = await _repeat(call, queue, attempt, hidden_ms) if attempt else []
    if not rows:
        lease_ms = hidden_ms or _BRIEF_LEASE_MS
        select = Select(
            queue.name,
            limit=most,
            lease_ms=lease_ms,
            wait_ms=wait_ms,
            lease_kind=LeaseKind.RECEIVE,
        )
        if not (rows := await _lease(call, select)):
            return {}
        if not hidden_ms:
            await _change_visibility(
                call, ChangeVisibility(queue.name, [(split_lease(row)[1], 0) for row in rows])
            )
        if attempt:
            queue.attempts.remember(attempt, {split_lease(r)[1]: r for r in rows}, call.now())
    return {"Messages": messages_for(rows, queue.name, request, call)}


async def _lease(call: SqsCall, select: Select) -> list[bytes]:
    try:
        return (await call.session.select(select)).rows
    except UniformError as refusal:
        # A long poll that is cut short, as by a shutdown, has simply found nothing.
        if refusal.code is Code.INTERRUPTED:
            return []
        raise


async def _repeat(call: SqsCall, queue: Queue, name: str, hidden_ms: int) -> list[bytes]:
    if (attempt := queue.attempts.find(name, call.now())) is None:
        return []
    changes: list[_Change] = [(receipt, hidden_ms) for receipt in attempt.rows]
    statuses = await _change_visibility(call, ChangeVisibility(queue.name, changes, is_repeat=True))
    return list(attempt.rows.values()) if statuses[0] is ACCEPTED else []


async def delete(call: SqsCall, handle: Handle) -> None:
    answer = await call.session.request(_change_for_one(call, handle, deletes=True))
    if refusal := _refusal_for(answer.statuses[0], handle, deletes=True):
        raise refusal


async def change(call: SqsCall, handle: Handle) -> None:
    [status] = await _change_visibility(call, _change_for_one(call, handle, deletes=False))
    if refusal := _refusal_for(status, handle, deletes=False):
        raise refusal


async def delete_batch(call: SqsCall, batch: HandleBatch) -> SqsReply:
    return await _settle_batch(call, batch, deletes=True)


async def change_batch(call: SqsCall, batch: HandleBatch) -> SqsReply:
    return await _settle_batch(call, batch, deletes=False)


def _change_for_one(call: SqsCall, handle: Handle, deletes: bool) -> ChangeVisibility:
    queue = call.queue(handle)
    if queue.throttle.buckets:
        queue.throttle.charge("Recv", 1, call.now())
    return ChangeVisibility(queue.name, [_change_for(call, queue, handle, deletes)])


async def _settle_batch(call: SqsCall, batch: HandleBatch, deletes: bool) -> SqsReply:
    queue, handles = call.queue(batch), batch.entries
    batches.check_entries(handles)
    queue.throttle.charge("Recv", len(handles), call.now())
    changes: list[_Change] = []
    outcomes: list[SqsReply | UniformError] = []
    for handle in handles:
        try:
            changes.append(_change_for(call, queue, handle, deletes))
            outcomes.append({"Id": handle.id})
        except UniformError as refusal:
            outcomes.append(refusal)
    statuses = (await call.session.request(ChangeVisibility(queue.name, changes))).statuses
    if statuses.count(ACCEPTED) < len(statuses):
        asked = [at for at, outcome in enumerate(outcomes) if isinstance(outcome, dict)]
        for at, status in zip(asked, statuses):
            outcomes[at] = _refusal_for(status, handles[at], deletes, in_batch=True) or outcomes[at]
    return batches.report(handles, outcomes)


def _change_for(call: SqsCall, queue: Queue, handle: Handle, deletes: bool) -> _Change:
    receipt = receipt_in(queue.name, handle.receipt_handle)
    hidden_ms = None if deletes else _new_timeout_ms(call, handle, receipt)
    queue.attempts.note_used(receipt)
    return receipt, hidden_ms


def _refusal_for(
    status: ReceiptStatus, handle: Handle, deletes: bool, in_batch: bool = False
) -> UniformError | None:
    """The wording is AWS's, since clients tell these faults apart by it."""
    # To delete twice is no error.
    if status is ACCEPTED or (deletes and status is ReceiptStatus.UNKNOWN):
        return None
    opening = f"Value {handle.receipt_handle} for parameter ReceiptHandle is invalid. Reason: "
    if status is ReceiptStatus.TOO_LATE:
        return invalid(f"{opening}The receipt handle has expired.")
    cause = f"{opening}Message does not exist or is not available for visibility timeout change."
    return Fault("ReceiptHandleIsInvalid", cause) if in_batch else invalid(cause)


def _new_timeout_ms(call: SqsCall, handle: Handle, receipt: bytes) -> int:
    if handle.visibility_timeout is None:
        raise missing("VisibilityTimeout")
    so_far = int(call.now() - times_in(receipt)[1] / 1000)
    if so_far + _timeout(handle.visibility_timeout) > MAX_VISIBILITY_SECONDS:
        raise invalid(f"a receive can hide a message for {MAX_VISIBILITY_SECONDS} seconds in all")
    return 1000 * handle.visibility_timeout


def _timeout(seconds: int) -> int:
    return within(seconds, "VisibilityTimeout", 0, MAX_VISIBILITY_SECONDS)


async def _change_visibility(call: SqsCall, request: ChangeVisibility) -> list[ReceiptStatus]:
    return (await call.session.request(request)).statuses
