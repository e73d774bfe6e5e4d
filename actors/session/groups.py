"""Finds, makes, moves and destroys a stream's consumer groups."""

from collections.abc import AsyncIterator
from functools import partial
from itertools import groupby
from typing import Any, TypeVar

from uniform.actors.messages import requests
from uniform.actors.messages import streams as msg
from uniform.actors.messages.results import GroupStatus, Rows, report
from uniform.actors.runtime.time_slice import ROWS_PER_SLICE
from uniform.actors.session import entries, on_demand
from uniform.actors.session.session import Session
from uniform.actors.shared.stream import Stream
from uniform.grammar import statements as st
from uniform.grammar.definitions import Key, Kind
from uniform.grammar.errors import Code, UniformError, brief, no_such
from uniform.grammar.formats.entries import GREATEST_ID, EntryId, group_in, group_table, id_in

T = TypeVar("T")

_COLUMNS = ("Stream", "Group", "Table", "Consumers", "Pending", "Lag")


async def stream_named(session: Session, needed: st.TableStatement) -> Stream:
    """The one that the statement names, which the session must be allowed to run."""
    session.depend_on_definitions()
    session.check(needed)
    while needed.table not in session.directory.streams:
        # Only the table can say whether it is a list, or is empty and so no key at all.
        await session.request(msg.CountEntries(needed.table))
    return session.directory.streams[needed.table]


def table_of(session: Session, stream: Stream, group: str) -> str:
    queue = session.directory.queues.get(table := group_table(stream.name, group))
    if queue is None or queue.options.group_of != stream.name:
        raise no_such("Group", table, ())
    return table


async def describe(session: Session, stream: Stream) -> dict[str, GroupStatus]:
    """By table."""
    found = {}
    for table in stream.groups:
        if route := session.directory.routes.get(table):
            found[table] = await session.ask(route.table, msg.DescribeGroup(table, stream.name))
    return found


async def show_groups(session: Session) -> Rows:
    shown: list[dict[str, Any]] = []
    for name, stream in sorted(session.directory.streams.items()):
        for table, status in (await describe(session, stream)).items():
            figures = group_in(table, name), table, len(status.consumers), status.pending
            if session.grant.sees(name):
                shown.append(dict(zip(_COLUMNS, (name, *figures, status.ready))))
    return report(shown, _COLUMNS)


# XGROUP. With None for `after`, a group gets only the entries that are yet to come.


async def create(session: Session, stream: Stream, group: str, after: EntryId | None) -> bool:
    """False if there is such a group. It has the options of its stream."""
    table = group_table(stream.name, group)

    async def work() -> bool:
        if table in stream.groups:
            return False
        _check_nothing_is_encrypted(session, stream)
        given = session.context.specs.live[Key(Kind.TABLE, stream.name)].block
        block = {name: value for name, value in given.items() if name != "Stream"}
        if not await on_demand.create(session, table, block | {"GroupOf": stream.name}):
            raise UniformError(Code.EXISTS, f"the group needs the name of table '{brief(table)}'")
        try:
            await _start_after(session, stream, table, after)
        except UniformError:
            if not stream.rows.get(table):
                await session.mailbox.ask_catalog(st.Drop(Kind.TABLE, table))
            raise
        return True

    return await entries.changing_tables(session, stream, work)


def _check_nothing_is_encrypted(session: Session, stream: Stream) -> None:
    for table in stream.groups:
        for proc in session.directory.routes[table].procs:
            if proc.kind.startswith("ENCRYPT_"):
                cause = f"a new group would have in the clear what proc {proc.name} encrypts"
                raise UniformError(Code.DENIED, f"{cause}; an admin can make it with CREATE TABLE")


async def set_id(session: Session, stream: Stream, table: str, after: EntryId | None) -> None:
    work = partial(_start_after, session, stream, table, after)
    await entries.changing_tables(session, stream, work)


async def destroy(session: Session, stream: Stream, group: str) -> bool:
    """The last group hands the entries that it has not acknowledged back to the stream."""
    drop = st.Drop(Kind.TABLE, table := group_table(stream.name, group))

    async def work() -> bool:
        if table not in stream.groups:
            return False
        if not session.directory.queues[table].definition.is_on_demand:
            session.check(drop)
        copied: list[EntryId] = []
        try:
            if stream.groups == [table]:
                async for source, ids in _lacking(session, stream, stream.name, b""):
                    await _copy(session, stream, source, stream.name, ids, copied)
            await session.mailbox.ask_catalog(drop)
        except UniformError:
            await _remove(session, stream, stream.name, copied)
            raise
        return True

    return await entries.changing_tables(session, stream, work)


async def _start_after(session: Session, stream: Stream, table: str, after: EntryId | None) -> None:
    """Entries that wait for a group leave as they are copied, so a full server can do this too."""
    wanted = stream.ids.size - stream.ids.count_before((after or GREATEST_ID) + b"\0")
    session.directory.route(table)
    if wanted > (size := session.directory.queues[table].options.size):
        cause = f"Table full: '{table}' has room for {size} of the {wanted} entries"
        raise UniformError(Code.TABLE_FULL, cause)
    copied: list[EntryId] = []
    moved: list[EntryId] = []
    try:
        async for source, ids in _lacking(session, stream, table, after or GREATEST_ID):
            await _copy(session, stream, source, table, ids, copied)
            if source == stream.name:
                await _remove(session, stream, source, ids)
                moved += ids
    except UniformError:
        for start in range(0, len(moved), ROWS_PER_SLICE):
            ids = moved[start : start + ROWS_PER_SLICE]
            await _copy(session, stream, table, stream.name, ids, [])
            await _remove(session, stream, table, ids)
        await _remove(session, stream, table, copied)
        raise
    await _ask(session, msg.SkipTo(table, stream.name, after or stream.last_id))


async def _lacking(
    session: Session, stream: Stream, dest: str, after: EntryId
) -> AsyncIterator[tuple[str, list[EntryId]]]:
    """In order and a few at a time, the later entries that `dest` lacks, and where they are."""
    routes = session.directory.routes

    def source_of(entry: EntryId) -> str:
        holders = [table for table in stream.holders_of(entry) if table in routes]
        return (
            "" if dest in holders else min(holders, key=lambda t: len(routes[t].procs), default="")
        )

    while ids := stream.between(after + b"\0", GREATEST_ID, ROWS_PER_SLICE, False):
        after = ids[-1]
        for source, run in [(source, list(run)) for source, run in groupby(ids, source_of)]:
            if source:
                yield source, run
        await session.mailbox.calls.yield_turn(session.mailbox.task)


async def _copy(
    session: Session,
    stream: Stream,
    source: str,
    dest: str,
    ids: list[EntryId],
    done: list[EntryId],
) -> None:
    """Adds to `done` even if it then raises. A copy passes no proc, so must not get round one."""
    for table in source, dest:
        if session.directory.route(table).procs:
            cause = f"entries cannot be copied to or from '{table}', which has procs"
            raise UniformError(Code.UNSUPPORTED, cause)
    is_a_move = stream.name in (source, dest)
    rows = (await _ask(session, msg.CopyEntries(source, stream.name, ids, is_a_move))).rows
    if not is_a_move:
        session.context.quota.claim(sum(len(row.payload) for row in rows))
    done += [id_in(row.payload, stream.mark) for row in rows]
    for refusal in (await _ask(session, requests.MoveIn(dest, rows))).refusals:
        if refusal:
            raise refusal


async def _remove(session: Session, stream: Stream, table: str, ids: list[EntryId]) -> None:
    await _ask(session, msg.RemoveEntries(table, stream.name, ids))


async def _ask(session: Session, request: requests.TableRequest[T]) -> T:
    return await session.ask(session.directory.route(request.table).table, request)
