"""The commands by which the consumers of a group read, acknowledge and claim entries."""

from collections.abc import Awaitable, Callable
from typing import Final

from msgspec.structs import replace

from uniform.actors.messages import streams as msg
from uniform.actors.messages.results import Affected, Claimed, GroupStatus, PendingEntry, Rows
from uniform.actors.runtime.time_slice import pieces_of
from uniform.actors.session import group_reads, groups
from uniform.actors.session.deferring import refuse_in_transaction
from uniform.actors.session.entries import fetch
from uniform.actors.session.session import Session
from uniform.grammar.errors import Code, UniformError, brief
from uniform.grammar.formats.entries import (
    GREATEST_ID,
    EntryId,
    group_table,
    id_beside,
    read_id,
    spell_id,
)
from uniform.grammar.limits import MAX_NAME_CHARS, MAX_NUMBER
from uniform.grammar.statements import Select, TableStatement
from uniform.protocols.resp import codec, steps
from uniform.protocols.resp.arguments import bad, integer, keys_in, seconds_to_wait, text_of
from uniform.protocols.resp.parser import Words
from uniform.protocols.resp.steps import Call, Execute, Peer, Step
from uniform.protocols.resp.streams import bound_of, each_entry, read_ids

_MOST_ATTEMPTS: Final = 2**30
_UNBALANCED: Final = (
    "Unbalanced XREAD list of streams: for each stream key an ID or '$' must be specified."
)
_NO_DOLLAR: Final = (
    "The $ ID is meaningless in the context of XREADGROUP: you want to read the history of this "
    "consumer by specifying a proper ID, or use the > ID to get new messages. The $ ID would just "
    "return an empty result set."
)


def consumer_named(word: bytes) -> bytes:
    if len(word) > MAX_NAME_CHARS:
        raise UniformError(Code.TOO_LARGE, f"a consumer's name has up to {MAX_NAME_CHARS} bytes")
    return word


def _no_group(stream: str, group: str, where: str = "") -> bytes:
    cause = f"No such key '{brief(stream)}' or consumer group '{brief(group)}'{where}"
    return codec.error(cause, "NOGROUP")


async def _table_of(session: Session, needed: TableStatement, group: str) -> str:
    return groups.table_of(session, await groups.stream_named(session, needed), group)


def _in_group(
    words: Words, needed: TableStatement, run: Callable[[Peer, str], Awaitable[bytes]]
) -> Step:
    """`run` is given the group's table."""

    async def call(peer: Peer) -> bytes:
        group = text_of(words[2])
        try:
            return await run(peer, await _table_of(peer.session, needed, group))
        except UniformError as refusal:
            if refusal.code is not Code.NO_TABLE:
                raise
        return _no_group(needed.table, group)

    return Call(call)


async def entries_in(session: Session, rows: list[bytes]) -> bytes:
    made = [b"*%d\r\n" % len(rows)]
    for piece in pieces_of(rows):
        if len(made) > 1:
            await session.mailbox.calls.yield_turn(session.mailbox.task)
        made.append(each_entry(piece))
    return b"".join(made)


def ack(words: Words) -> Step:
    stream, ids = text_of(words[1]), read_ids(words[3:])
    request = msg.AckEntries(group_table(stream, text_of(words[2])), stream, ids)
    return Execute(request, steps.affected, Affected(0))


class _Read:
    """An XREADGROUP."""

    def __init__(self, words: Words) -> None:
        self.seconds = 0.0
        self._names: Words = []
        self._most, self._is_pop = 0, False
        at = 1
        while words[at].upper() != b"STREAMS" or at + 1 == len(words):
            at += self._read_option(words[at : at + 3])
            if at == len(words):
                raise bad()
        count, is_odd = divmod(len(words) - at - 1, 2)
        if is_odd:
            raise bad(_UNBALANCED)
        if not self._names:
            raise bad("Missing GROUP option for XREADGROUP")
        self._group, self._consumer = text_of(self._names[0]), consumer_named(self._names[1])
        # Each stream, with the id after which its pending entries are wanted, or none for new ones.
        self._wanted: list[tuple[str, EntryId]] = []
        for key, word in zip(keys_in(words[at + 1 : at + 1 + count]), words[at + 1 + count :]):
            if word == b"$":
                raise bad(_NO_DOLLAR)
            self._wanted.append((key, b"" if word == b">" else read_id(word)))

    def _read_option(self, words: Words) -> int:
        option = words[0][:6].upper()
        if option == b"NOACK":
            self._is_pop = True
            return 1
        if option == b"GROUP" and len(words) == 3:
            self._names = words[1:]
            return 3
        if option == b"COUNT" and words[1:]:
            self._most = max(integer(words[1]), 0)
        elif option == b"BLOCK" and words[1:]:
            ms = integer(words[1], cause="timeout is not an integer or out of range")
            self.seconds = seconds_to_wait(ms / 1000)
        else:
            raise bad()
        return 2

    async def run(self, peer: Peer) -> bytes:
        refuse_in_transaction(peer.session)
        try:
            found = await self._find(peer.session)
        except UniformError as refusal:
            if refusal.code is not Code.NO_TABLE:
                raise
            streams = peer.session.directory.streams
            lacking = [
                name
                for name, _ in self._wanted
                if name not in streams or group_table(name, self._group) not in streams[name].groups
            ]
            name = (lacking or [self._wanted[0][0]])[0]
            return _no_group(name, self._group, " in XREADGROUP with GROUP option")
        if not found:
            return codec.null_array(peer.version)
        opening = b"*2\r\n" if peer.version == 2 else b""
        parts = [b"%b%d\r\n" % (b"*" if peer.version == 2 else b"%", len(found))]
        for name, rows in found:
            parts += [opening, codec.bulk(name.encode()), await entries_in(peer.session, rows)]
        return b"".join(parts)

    async def _find(self, session: Session) -> list[tuple[str, list[bytes]]]:
        leases: list[Select] = []
        for name, _ in self._wanted:
            table = await _table_of(session, Select(name), self._group)
            leases.append(
                group_reads.lease_for(session, table, self._consumer, self._most, self._is_pop)
            )
        found: list[tuple[str, list[bytes]]] = []
        # A wait looks first anyway, but stops at the first stream that has entries.
        if not self.seconds or len(leases) > 1 or self._wanted[0][1]:
            await self._take_what_is_there(session, leases, found)
        if self.seconds and not found:
            distinct = {lease.table: lease for lease in leases}
            table, leased = await session.wait_for_rows(list(distinct.values()), self.seconds)
            if leased.rows:
                name = self._wanted[leases.index(distinct[table])][0]
                found.append((name, await self._keep(session, table, leased)))
        return found

    async def _take_what_is_there(
        self, session: Session, leases: list[Select], found: list[tuple[str, list[bytes]]]
    ) -> None:
        for (name, after), lease in zip(self._wanted, leases):
            try:
                if after:
                    found.append((name, await self._history(session, name, lease.table, after)))
                elif (leased := await session.select(lease)).rows:
                    found.append((name, await self._keep(session, lease.table, leased)))
            except UniformError:
                # Entries that have been taken are delivered, and the next read meets the error.
                if not any([rows for _, rows in found]):
                    raise

    async def _keep(self, session: Session, table: str, leased: Rows) -> list[bytes]:
        if self._is_pop:
            await group_reads.pop_leased(session, table, leased)
        return leased.rows

    async def _history(
        self, session: Session, name: str, table: str, after: EntryId
    ) -> list[bytes]:
        if after == GREATEST_ID:
            return []
        most = self._most or MAX_NUMBER
        own = msg.PendingRange(id_beside(after, 1), GREATEST_ID, most, self._consumer)
        claimed = await session.request(msg.ClaimEntries(table, name, self._consumer, own))
        return await fetch(session, table, claimed.ids)


def read(words: Words) -> Step:
    command = _Read(words)
    return Call(command.run, may_wait=command.seconds > 0)


def pending(words: Words) -> Step:
    stream, rest, least_idle_ms = text_of(words[1]), words[3:], 0

    async def summarise(peer: Peer, table: str) -> bytes:
        return _summary(await peer.session.request(msg.DescribeGroup(table, stream)), peer.version)

    if not rest:
        return _in_group(words, msg.DescribeGroup(stream, stream), summarise)
    if not 3 <= len(rest) <= 6:
        raise bad()
    if rest[0].upper() == b"IDLE":
        least_idle_ms, rest = integer(rest[1]), rest[2:]
    if len(rest) not in (3, 4):
        raise bad()
    most, consumer = integer(rest[2]), rest[3] if rest[3:] else None
    among = msg.PendingRange(bound_of(rest[0], False), bound_of(rest[1], True), most, consumer)
    request = msg.ListPending(stream, stream, among, least_idle_ms)

    async def run(peer: Peer, table: str) -> bytes:
        found = await peer.session.request(replace(request, table=table))
        return codec.array([_pending_entry(each) for each in found.entries])

    return _in_group(words, request, run)


def bulk_id(entry_id: EntryId) -> bytes:
    return codec.bulk(spell_id(entry_id))


def _pending_entry(found: PendingEntry) -> bytes:
    names = bulk_id(found.entry), codec.bulk(found.consumer)
    return b"*4\r\n%b%b:%d\r\n:%d\r\n" % (names[0], names[1], found.idle_ms, found.attempts)


def _summary(status: GroupStatus, version: int) -> bytes:
    busy = [each for each in status.consumers if each.pending]
    if not busy:
        nulls = [codec.null_bulk(version)] * 2 + [codec.null_array(version)]
        return codec.array([codec.integer(0), *nulls])
    first, last = min([each.first for each in busy]), max([each.last for each in busy])
    counts = [b"*2\r\n" + codec.bulks([each.name, b"%d" % each.pending]) for each in busy]
    total = codec.integer(status.pending)
    return codec.array([total, bulk_id(first), bulk_id(last), codec.array(counts)])


def claim(words: Words) -> Step:
    stream, ids = text_of(words[1]), list[EntryId]()
    least_idle_ms = integer(words[4], cause="Invalid min-idle-time argument for XCLAIM")
    for word in words[5:]:
        try:
            ids.append(read_id(word))
        except UniformError:
            break
    request = msg.ClaimEntries(stream, stream, consumer_named(words[3]), ids, least_idle_ms)
    options = words[5 + len(ids) :][::-1]
    while options:
        request = _with_option(request, options)

    async def run(peer: Peer, table: str) -> bytes:
        return (await _claim(peer.session, table, request))[1]

    return _in_group(words, request, run)


def _with_option(request: msg.ClaimEntries, options: Words) -> msg.ClaimEntries:
    """Takes it off the end of the list."""
    word = options.pop()
    option = word[:11].upper()
    if option == b"FORCE":
        return replace(request, takes_ready=True)
    if option == b"JUSTID":
        return replace(request, is_an_attempt=False)
    if option == b"LASTID":
        raise UniformError(Code.UNSUPPORTED, "LASTID is for Redis's replicas; use XGROUP SETID")
    if not options or option not in (b"IDLE", b"TIME", b"RETRYCOUNT"):
        raise bad(f"Unrecognized XCLAIM option '{brief(text_of(word))}'")
    number = integer(options.pop(), cause=f"Invalid {option.decode()} option argument for XCLAIM")
    if option == b"RETRYCOUNT":
        return replace(request, attempts=min(number, _MOST_ATTEMPTS) if number >= 0 else None)
    if option == b"TIME":
        return replace(request, delivered_at=number)
    return replace(request, idle_ms=number, delivered_at=None)


def claim_any(words: Words) -> Step:
    stream, most, is_an_attempt = text_of(words[1]), 100, True
    least_idle_ms = integer(words[4], cause="Invalid min-idle-time argument for XAUTOCLAIM")
    first, options = bound_of(words[5], False), words[6:][::-1]
    while options:
        option = options.pop().upper()
        if option == b"COUNT" and options:
            most = integer(options.pop(), 1, "COUNT must be > 0")
        elif option == b"JUSTID":
            is_an_attempt = False
        else:
            raise bad()
    among, consumer = msg.PendingRange(first, GREATEST_ID, most), consumer_named(words[3])
    request = msg.ClaimEntries(stream, stream, consumer, among, least_idle_ms, is_an_attempt)

    async def run(peer: Peer, table: str) -> bytes:
        claimed, shown = await _claim(peer.session, table, request)
        gone = codec.array([bulk_id(each) for each in claimed.dead_letters])
        return codec.array([bulk_id(claimed.next_id), shown, gone])

    return _in_group(words, request, run)


async def _claim(session: Session, table: str, request: msg.ClaimEntries) -> tuple[Claimed, bytes]:
    """Also the entries as a reply, or with JUSTID their ids."""
    refuse_in_transaction(session)
    claimed = await session.request(replace(request, table=table))
    if request.is_an_attempt:
        return claimed, await entries_in(session, await fetch(session, table, claimed.ids))
    return claimed, codec.array([bulk_id(each) for each in claimed.ids])
