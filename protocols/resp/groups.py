"""XGROUP and XINFO."""

from collections.abc import Awaitable, Callable
from typing import Final

from uniform.actors.messages import streams as msg
from uniform.actors.messages.results import GroupStatus, PendingEntry
from uniform.actors.session import entries, groups
from uniform.actors.session.deferring import refuse_in_transaction
from uniform.actors.session.on_demand import with_key
from uniform.actors.session.session import Session
from uniform.actors.shared.stream import Stream
from uniform.grammar.errors import Code, UniformError, brief
from uniform.grammar.formats.entries import GREATEST_ID, LEAST_ID, EntryId, group_in, read_id
from uniform.grammar.limits import MAX_NUMBER
from uniform.grammar.statements import TableStatement
from uniform.protocols.resp import codec, streams
from uniform.protocols.resp.arguments import bad, integer, text_of, unknown_subcommand, wrong_count
from uniform.protocols.resp.consumers import bulk_id, consumer_named, entries_in
from uniform.protocols.resp.parser import Words
from uniform.protocols.resp.steps import Call, Peer, Step

_NO_KEY: Final = (
    "The XGROUP subcommand requires the key to exist. Note that for CREATE you may want to use the "
    "MKSTREAM option to create an empty stream automatically."
)
# The fewest and the most words of each subcommand.
_XGROUP: Final = {
    **dict.fromkeys((b"CREATE", b"SETID"), (5, MAX_NUMBER)),
    **dict.fromkeys((b"CREATECONSUMER", b"DELCONSUMER"), (5, 5)),
    b"DESTROY": (4, 4),
}
_XINFO: Final = {b"STREAM": (3, MAX_NUMBER), b"GROUPS": (3, 3), b"CONSUMERS": (4, 4)}


def _refusal_of(words: Words, known: dict[bytes, tuple[int, int]]) -> UniformError | None:
    if (counts := known.get(words[1].upper())) is None:
        return unknown_subcommand(words)
    return None if counts[0] <= len(words) <= counts[1] else wrong_count(b"|".join(words[:2]))


def _on_stream(
    words: Words,
    needed: TableStatement,
    run: Callable[[Peer, Stream], Awaitable[bytes]],
    makes_stream: bool = False,
) -> Step:
    is_xgroup = words[0].upper() == b"XGROUP"

    async def call(peer: Peer) -> bytes:
        session, name = peer.session, needed.table
        if is_xgroup:
            refuse_in_transaction(session)
        try:
            if makes_stream:
                await with_key(session, name, True, lambda: groups.stream_named(session, needed))
            return await run(peer, await groups.stream_named(session, needed))
        except UniformError as refusal:
            if refusal.code is not Code.NO_TABLE:
                raise
            if name in session.directory.streams and words[3:]:
                names = f"'{brief(text_of(words[3]))}' for key name '{brief(name)}'"
                return codec.error(f"No such consumer group {names}", "NOGROUP")
            if makes_stream:
                raise bad(f"{refusal.cause}, and MKSTREAM needs the option AutoCreate") from None
            raise bad(_NO_KEY if is_xgroup else "no such key") from None

    return Call(call, gives_rows=not is_xgroup)


def xgroup(words: Words) -> Step:
    if refusal := _refusal_of(words, _XGROUP):
        return refusal
    action, name, group = words[1].upper(), text_of(words[2]), text_of(words[3])
    if action.endswith(b"CONSUMER"):
        return _membership(words, msg.AddConsumer if action[:1] == b"C" else msg.RemoveConsumer)
    options = {word.upper() for word in words[5:]}
    if b"ENTRIESREAD" in options:
        raise UniformError(Code.UNSUPPORTED, "ENTRIESREAD is not needed: a group's lag is counted")
    if not options <= ({b"MKSTREAM"} if action == b"CREATE" else set()):
        raise bad()
    after: EntryId | None = None
    if words[4:] and words[4] != b"$":
        after = read_id(words[4]) if action == b"CREATE" else streams.loose_id(words[4])

    async def run(peer: Peer, stream: Stream) -> bytes:
        session = peer.session
        if action == b"SETID":
            await groups.set_id(session, stream, groups.table_of(session, stream, group), after)
        elif action == b"DESTROY":
            return codec.integer(await groups.destroy(session, stream, group))
        elif not await groups.create(session, stream, group, after):
            return codec.error("Consumer Group name already exists", "BUSYGROUP")
        return codec.OK

    return _on_stream(words, msg.DeleteEntries(name, []), run, bool(options))


def _membership(words: Words, kind: type[msg.AddConsumer] | type[msg.RemoveConsumer]) -> Step:
    name, consumer = text_of(words[2]), consumer_named(words[4])

    async def run(peer: Peer, stream: Stream) -> bytes:
        table = groups.table_of(peer.session, stream, text_of(words[3]))
        return codec.integer((await peer.session.request(kind(table, name, consumer))).count)

    return _on_stream(words, kind(name, name, consumer), run)


def xinfo(words: Words) -> Step:
    if refusal := _refusal_of(words, _XINFO):
        return refusal
    topic, name = words[1].upper(), text_of(words[2])
    most = _count_in(words[3:]) if topic == b"STREAM" else 0

    async def run(peer: Peer, stream: Stream) -> bytes:
        session, version = peer.session, peer.version
        if topic == b"STREAM":
            facts = await (_in_full(peer, stream, most) if most else _in_brief(peer, stream))
            return codec.mapping(facts, version)
        if topic == b"GROUPS":
            found = (await groups.describe(session, stream)).items()
            return codec.array([codec.mapping(_group(stream, *each), version) for each in found])
        table = groups.table_of(session, stream, text_of(words[3]))
        consumers = [
            {
                b"name": codec.bulk(each.name),
                b"pending": codec.integer(each.pending),
                b"idle": codec.integer(each.idle_ms),
            }
            for each in (await session.request(msg.DescribeGroup(table, name))).consumers
        ]
        return codec.array([codec.mapping(each, version) for each in consumers])

    return _on_stream(words, msg.DescribeGroup(name, name), run)


def _count_in(options: Words) -> int:
    """How many entries FULL is to list, or 0 without it."""
    match [word.upper() for word in options]:
        case []:
            return 0
        case [b"FULL"]:
            return 10
        case [b"FULL", b"COUNT", count]:
            return 10 if integer(count) < 0 else integer(count) or MAX_NUMBER
    raise bad("unknown subcommand or wrong number of arguments for 'STREAM'. Try XINFO HELP.")


def _group(stream: Stream, table: str, status: GroupStatus) -> dict[bytes, bytes]:
    return {
        b"name": codec.bulk(group_in(table, stream.name).encode()),
        b"consumers": codec.integer(len(status.consumers)),
        b"pending": codec.integer(status.pending),
        b"last-delivered-id": bulk_id(status.last_delivered),
        b"entries-read": codec.integer(max(stream.added - status.ready, 0)),
        b"lag": codec.integer(status.ready),
    }


def _figures(stream: Stream) -> dict[bytes, bytes]:
    first = stream.between(LEAST_ID, GREATEST_ID, 1, False)
    return {
        b"length": codec.integer(stream.ids.size),
        **dict.fromkeys((b"radix-tree-keys", b"radix-tree-nodes"), codec.integer(0)),
        b"last-generated-id": bulk_id(stream.last_id),
        b"max-deleted-entry-id": bulk_id(stream.last_deleted),
        b"entries-added": codec.integer(stream.added),
        b"recorded-first-entry-id": bulk_id(first[0] if first else LEAST_ID),
    }


async def _read(session: Session, stream: Stream, most: int, is_reversed: bool) -> list[bytes]:
    wanted = msg.ReadRange(stream.name, LEAST_ID, GREATEST_ID, most, is_reversed)
    return (await entries.read_range(session, stream, wanted)).rows


async def _in_brief(peer: Peer, stream: Stream) -> dict[bytes, bytes]:
    facts = _figures(stream) | {b"groups": codec.integer(len(stream.groups))}
    for label, is_last in (b"first-entry", False), (b"last-entry", True):
        rows = await _read(peer.session, stream, 1, is_last)
        facts[label] = streams.entry(rows[0]) if rows else codec.null_bulk(peer.version)
    return facts


async def _in_full(peer: Peer, stream: Stream, most: int) -> dict[bytes, bytes]:
    facts = _figures(stream)
    facts[b"entries"] = await entries_in(
        peer.session, await _read(peer.session, stream, most, False)
    )
    found = (await groups.describe(peer.session, stream)).items()
    facts[b"groups"] = codec.array([await _group_in_full(peer, stream, most, *g) for g in found])
    return facts


async def _group_in_full(
    peer: Peer, stream: Stream, most: int, table: str, status: GroupStatus
) -> bytes:
    wall = peer.session.context.clock.wall_ms()

    def spelt(each: PendingEntry, with_consumer: bool) -> bytes:
        names = [bulk_id(each.entry)] + [codec.bulk(each.consumer)] * with_consumer
        return codec.array([*names, *map(codec.integer, (wall - each.idle_ms, each.attempts))])

    async def pending_of(consumer: bytes | None) -> bytes:
        among = msg.PendingRange(LEAST_ID, GREATEST_ID, most, consumer)
        found = await peer.session.request(msg.ListPending(table, stream.name, among))
        return codec.array([spelt(each, consumer is None) for each in found.entries])

    consumers = [
        {
            b"name": codec.bulk(each.name),
            b"seen-time": codec.integer(wall - each.idle_ms),
            b"pel-count": codec.integer(each.pending),
            b"pending": await pending_of(each.name),
        }
        for each in status.consumers
    ]
    facts = _group(stream, table, status)
    del facts[b"consumers"]
    facts[b"pel-count"] = facts.pop(b"pending")
    facts[b"pending"] = await pending_of(None)
    facts[b"consumers"] = codec.array([codec.mapping(each, peer.version) for each in consumers])
    return codec.mapping(facts, peer.version)
