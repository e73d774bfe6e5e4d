"""SendMessage and SendMessageBatch."""

from hashlib import sha256

from uniform.actors.messages.requests import Append
from uniform.actors.messages.results import Stored, Written
from uniform.actors.rows.fifo_ids import is_identifier
from uniform.actors.rows.row import USUAL, Row
from uniform.actors.rows.stamps import OBJECT
from uniform.actors.shared.queue import Queue
from uniform.grammar.errors import UniformError, internal_error
from uniform.grammar.options.attributes import MAX_MESSAGE_BYTES
from uniform.grammar.sqs_faults import Fault, invalid, missing
from uniform.grammar.values import to_json
from uniform.protocols.sqs import contents
from uniform.protocols.sqs.call import SqsCall
from uniform.protocols.sqs.operations import batches
from uniform.protocols.sqs.shapes import Message, SendMessageBatch, SqsReply, within


async def send(call: SqsCall, message: Message) -> SqsReply:
    queue = call.queue(message)
    if queue.settings.is_fifo:
        if message.message_group_id is None:
            raise missing("MessageGroupId")
        _check_fifo(queue, message)
    reply: SqsReply = {}
    row = _RowMaker(call, queue).row_for(message, reply)
    if queue.throttle.buckets:
        queue.throttle.charge("Send", 1, call.now())
    appended = await call.session.request(Append(queue.name, [[row]]))
    if isinstance(outcome := _outcome(appended.outcomes[0], reply), UniformError):
        raise outcome
    return outcome


async def send_batch(call: SqsCall, batch: SendMessageBatch) -> SqsReply:
    queue, entries = call.queue(batch), batch.entries
    batches.check_entries(entries)
    size = sum([contents.size_of(e.message_body.encode(), e.message_attributes) for e in entries])
    if size > MAX_MESSAGE_BYTES:
        raise Fault(
            "BatchRequestTooLong", f"a batch may have {MAX_MESSAGE_BYTES} bytes, not {size}"
        )
    for entry in entries if queue.settings.is_fifo else ():
        _check_fifo(queue, entry)
    queue.throttle.charge("Send", len(entries), call.now())
    maker = _RowMaker(call, queue)
    pushes: list[list[Row]] = []
    outcomes: list[SqsReply | UniformError] = []
    for entry in entries:
        try:
            reply: SqsReply = {"Id": entry.id}
            pushes.append([maker.row_for(entry, reply)])
            outcomes.append(reply)
        except UniformError as refusal:
            outcomes.append(refusal)
    if pushes:
        _settle(outcomes, (await call.session.request(Append(queue.name, pushes))).outcomes)
    return batches.report(entries, outcomes)


def _settle(outcomes: list[SqsReply | UniformError], written: list[Written]) -> None:
    """`written` has an outcome for each entry that was not refused already."""
    count = 0
    for at, reply in enumerate(outcomes):
        if isinstance(reply, dict):
            outcomes[at], count = _outcome(written[count], reply), count + 1


def _check_fifo(queue: Queue, message: Message) -> None:
    if message.message_group_id is None:
        raise invalid("each message for a FIFO queue needs a MessageGroupId")
    if message.message_deduplication_id is None and not queue.settings.dedups_by_content:
        raise invalid(
            "the queue needs ContentBasedDeduplication, or the message a deduplication id"
        )


class _RowMaker:
    """For the messages of one request."""

    def __init__(self, call: SqsCall, queue: Queue) -> None:
        context, settings = call.session.context, queue.settings
        self._uuids, self._wall = context.spelt_uuids, context.clock.wall_ms()
        self._most_bytes, self._is_fifo = settings.largest_message, settings.is_fifo
        self._delays, self._trace = settings.delay_seconds > 0, call.trace

    def row_for(self, message: Message, reply: SqsReply) -> Row:
        """Adds to `reply` what is to be said if the row is stored."""
        if not (body := message.message_body):
            raise missing("MessageBody")
        data, attributes = body.encode(), message.message_attributes
        if contents.size_of(data, attributes) > self._most_bytes:
            raise invalid(
                f"a message must be no longer than {self._most_bytes} bytes, with its attributes"
            )
        contents.check_body(body)
        uuid, message_id = next(self._uuids)
        row: dict[str, object] = {"Body": body}
        reply["MessageId"], reply["MD5OfMessageBody"] = message_id, contents.digest(data)
        if attributes:
            contents.check_attributes(attributes)
            row["MessageAttributes"] = attributes
            reply["MD5OfMessageAttributes"] = contents.digest_of_attributes(attributes)
        if system := message.message_system_attributes:
            contents.check_system_attributes(system)
            row[contents.TRACE_HEADER] = system[contents.TRACE_HEADER].string_value
            reply["MD5OfMessageSystemAttributes"] = contents.digest_of_attributes(system)
        elif self._trace:
            row[contents.TRACE_HEADER] = self._trace
        if (group := message.message_group_id) is not None:
            row["MessageGroupId"] = identifier(group, "MessageGroupId")
        if (dedup_id := message.message_deduplication_id) is not None:
            if not self._is_fifo:
                raise invalid("MessageDeduplicationId is only for FIFO queues")
            row["MessageDeduplicationId"] = identifier(dedup_id, "MessageDeduplicationId")
        elif self._is_fifo:
            # Worked out here, since procs may encrypt the body before the table sees it.
            row["MessageDeduplicationId"] = sha256(data).hexdigest()
        if (delay := message.delay_seconds) is not None:
            if delay and self._is_fifo:
                raise invalid(
                    "a message for a FIFO queue cannot have DelaySeconds; set the queue's"
                )
            within(delay, "DelaySeconds", 0, 900)
            if delay or (self._delays and not self._is_fifo):
                row["u_delay_ms"] = 1000 * delay
        is_placed = group is not None or delay is not None
        return Row(to_json(row), OBJECT, uuid, self._wall, None if is_placed else USUAL)


def identifier(text: str, parameter: str) -> str:
    if not is_identifier(text):
        raise invalid(f"{parameter} has 1 to 128 ASCII letters, digits and punctuation marks")
    return text


def _outcome(written: Written, reply: SqsReply) -> SqsReply | UniformError:
    if type(written) is not Stored:
        return written if isinstance(written, UniformError) else internal_error()
    if written.marks and (mark := written.marks[0]):
        reply["MessageId"] = mark.u_id
        if mark.number:
            reply["SequenceNumber"] = str(mark.number)
    return reply
