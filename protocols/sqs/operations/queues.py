"""Creating, finding, tagging, emptying and deleting queues."""

import re
from base64 import urlsafe_b64decode, urlsafe_b64encode
from collections.abc import Iterable

from uniform.actors.session.execute import execute
from uniform.actors.shared.directory import COOLDOWN_SECONDS
from uniform.actors.shared.queue import Queue
from uniform.grammar import statements as st
from uniform.grammar.definitions import Kind, Spec
from uniform.grammar.formats.buffers import buffer_of
from uniform.grammar.options.attributes import FIFO_SUFFIX, spelt, with_defaults
from uniform.grammar.options.tables import TableOptions
from uniform.grammar.sqs_faults import Fault, invalid, missing
from uniform.grammar.values import Fields
from uniform.protocols.sqs import shapes
from uniform.protocols.sqs.call import SqsCall, no_queue
from uniform.protocols.sqs.contents import NOT_XML
from uniform.protocols.sqs.operations.attributes import as_options
from uniform.protocols.sqs.shapes import SqsReply, present, within

_is_name = re.compile(r"(?=.{1,80}\Z)[A-Za-z0-9_-]+(?:\.fifo)?").fullmatch
_LARGEST_PAGE = 1000
_AS_ON_AWS: Fields = {"RetentionMs": 345_600_000, "LongPollMaxClients": 10_000}
_SQS_NAMES = {
    "RetentionMs": "MessageRetentionPeriod",
    "DeadLetterTable": "RedrivePolicy",
    "MaxAttempts": "RedrivePolicy",
    "Tags": "tags",
}


async def create(call: SqsCall, request: shapes.CreateQueue) -> SqsReply:
    name = request.queue_name
    if not _is_name(name):
        raise invalid(f"a queue's name has 1 to 80 letters, digits, - and _, and {FIFO_SUFFIX}")
    if name.endswith(FIFO_SUFFIX) != (request.attributes.get("FifoQueue", "").lower() == "true"):
        raise invalid(f"FifoQueue must be true exactly when the name ends in {FIFO_SUFFIX}")
    given = as_options(call, name, request.attributes)
    given |= {"Tags": {**_checked(request.tags)}} if request.tags else {}
    block = TableOptions.checked(_AS_ON_AWS | {"Size": call.options.queue_size} | given)
    if name not in call.queues and _is_cooling(
        call, call.session.context.directory.dropped_at.get(name)
    ):
        cause = f"a queue's name is free again {COOLDOWN_SECONDS} seconds after it was deleted"
        raise Fault("QueueDeletedRecently", cause)
    await call.manage(st.Create(Kind.TABLE, name, Spec("", block, is_made_by_sqs=True), True))
    if differing := _differences(call.queue_named(name), given, TableOptions.of(block)):
        cause = f"queue {name} exists, with a different value for {', '.join(differing)}"
        raise Fault("QueueNameExists", cause)
    return {"QueueUrl": call.url_of(name)}


def _differences(queue: Queue, given: Fields, wanted: TableOptions) -> list[str]:
    """By their names in SQS. Only what was given is compared."""
    has, asks = queue.options.shown(), wanted.shown()
    names = {_SQS_NAMES[each] for each in given if each != "Attributes" and has[each] != asks[each]}
    ours = {"PartitionCount": "1"} | with_defaults(queue.name, queue.options.attributes)
    theirs = spelt(queue.name, wanted.attributes)
    return sorted(names | {name for name in theirs if ours.get(name, "0") != (theirs[name] or "0")})


async def delete(call: SqsCall, request: shapes.OnQueue) -> None:
    await call.manage(st.Drop(Kind.TABLE, call.queue(request).name, frees_sources=True))


async def purge(call: SqsCall, request: shapes.OnQueue) -> None:
    queue = call.queue(request)
    if _is_cooling(call, queue.purged_at):
        raise Fault("PurgeQueueInProgress", f"a queue can be purged once in {COOLDOWN_SECONDS} s")
    queue.purged_at = call.now()
    for table in [buffer_of(queue.name)] * bool(queue.options.buffer_size) + [queue.name]:
        await execute(call.session, st.Truncate(table))


def _is_cooling(call: SqsCall, since: float | None) -> bool:
    return (
        call.options.aws_cooldowns and since is not None and call.now() < since + COOLDOWN_SECONDS
    )


async def get_url(call: SqsCall, request: shapes.GetQueueUrl) -> SqsReply:
    if request.owner not in ("", call.options.account_id):
        raise no_queue(request.queue_name)
    return {"QueueUrl": call.url_of(call.queue_named(request.queue_name).name)}


async def list_all(call: SqsCall, request: shapes.ListPage) -> SqsReply:
    names = (name for name in call.queues if name.startswith(request.queue_name_prefix))
    urls, token = _page(call, request, names)
    return present(QueueUrls=urls, NextToken=token)


async def list_sources(call: SqsCall, request: shapes.ListPage) -> SqsReply:
    urls, token = _page(call, request, sources_of(call, call.queue(request)))
    return present(queueUrls=urls, NextToken=token)


def sources_of(call: SqsCall, target: Queue) -> list[str]:
    return [name for name, q in call.queues.items() if q.options.dead_letter_table == target.name]


def _page(call: SqsCall, request: shapes.ListPage, names: Iterable[str]) -> tuple[list[str], str]:
    """A token is the last name given, so it stays good while queues come and go."""
    size = _LARGEST_PAGE if request.max_results is None else request.max_results
    within(size, "MaxResults", 1, _LARGEST_PAGE)
    try:
        mark, colon, after = urlsafe_b64decode(request.next_token).decode().partition(":")
    except ValueError:
        mark = colon = after = ""
    if request.next_token and mark + colon != "after:":
        raise invalid("the NextToken is not one that this server gave")
    rest = sorted(name for name in names if name > after and call.session.grant.sees(name))
    has_more = request.max_results is not None and len(rest) > size
    token = urlsafe_b64encode(f"after:{rest[size - 1]}".encode()).decode() if has_more else ""
    return list(map(call.url_of, rest[:size])), token


async def tag(call: SqsCall, request: shapes.TagQueue) -> None:
    name = call.queue(request).name
    if not (tags := _checked(request.tags)):
        raise missing("Tags")
    await call.manage(st.Revise(Kind.TABLE, name, lambda old: {"Tags": {**old.tags, **tags}}))


async def untag(call: SqsCall, request: shapes.UntagQueue) -> None:
    name, gone = call.queue(request).name, set(request.tag_keys)
    if not gone:
        raise missing("TagKeys")

    def without(old: TableOptions) -> Fields:
        return {"Tags": {key: value for key, value in old.tags.items() if key not in gone}}

    await call.manage(st.Revise(Kind.TABLE, name, without))


async def list_tags(call: SqsCall, request: shapes.OnQueue) -> SqsReply:
    return present(Tags=call.queue(request).options.tags)


def _checked(tags: dict[str, str]) -> dict[str, str]:
    if NOT_XML.search("".join([*tags, *tags.values()])):
        raise invalid("a tag has a character that it cannot hold")
    return tags
