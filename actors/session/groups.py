"""Makes, moves and destroys a stream's consumer groups, and reads from them."""

from functools import partial
from typing import Any, TypeVar

from uniform.actors.messages import requests
from uniform.actors.messages import streams as msg
from uniform.actors.messages.results import GroupStatus, Rows, report
from uniform.actors.rows.documents import split_label
from uniform.actors.runtime.time_slice import ROWS_PER_SLICE
from uniform.actors.session import entries, on_demand, reading
from uniform.actors.session.one_record import in_one_record
from uniform.actors.session.session import Session
from uniform.actors.shared.stream import Stream
from uniform.grammar import statements as st
from uniform.grammar.definitions import Key, Kind
from uniform.grammar.errors import Code, UniformError, brief, no_such
from uniform.grammar.formats.entries import GREATEST_ID, EntryId, group_in, group_table, id_in
from uniform.grammar.formats.receipts import LeaseKind
from uniform.grammar.limits import MAX_DURATION_MS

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
        given = session.context.specs.live[Key(Kind.TABLE, stream.name)].block
        block = {name: value for name, value in given.items() if name != "Stream"}
        if not await on_demand.create(session, table, block | {"GroupOf": stream.name}):
            raise UniformError(Code.EXISTS, f"the group needs the name of table '{brief(table)}'")
        try:
            await _start_after(session, stream, table, after)
        except UniformError:
            await session.mailbox.ask_catalog(st.Drop(Kind.TABLE, table))
            raise
        return True

    return await in_one_record(session, partial(entries.changing, session, stream, work))


async def set_id(session: Session, stream: Stream, table: str, after: EntryId | None) -> None:
    work = partial(_start_after, session, stream, table, after)
    await in_one_record(session, partial(entries.changing, session, stream, work))


async def destroy(session: Session, stream: Stream, group: str) -> bool:
    """The last group hands the entries that it has not acknowledged back to the stream."""
    drop = st.Drop(Kind.TABLE, table := group_table(stream.name, group))

    async def work() -> bool:
        if table not in stream.groups:
            return False
        if not session.directory.queues[table].definition.is_on_demand:
            session.check(drop)
        is_last = stream.groups == [table]
        copied = await _copy(session, stream, stream.name, b"") if is_last else []
        try:
            await session.mailbox.ask_catalog(drop)
        except UniformError:
            await _ask(session, msg.RemoveEntries(stream.name, stream.name, copied))
            raise
        return True

    return await in_one_record(session, partial(entries.changing, session, stream, work))


async def _start_after(session: Session, stream: Stream, table: str, after: EntryId | None) -> None:
    if after is not None:
        copied = await _copy(session, stream, table, after)
        await _ask(session, msg.RemoveEntries(stream.name, stream.name, copied))
    await _ask(session, msg.SkipTo(table, stream.name, after or stream.last_id))


async def _copy(session: Session, stream: Stream, dest: str, after: EntryId) -> list[EntryId]:
    """Gives `dest` every later entry that it lacks, or none. Says which those were."""
    copied: list[EntryId] = []
    try:
        while ids := stream.between(after + b"\0", GREATEST_ID, ROWS_PER_SLICE, False):
            await session.mailbox.calls.yield_turn(session.mailbox.task)
            after, held = ids[-1], stream.rows.get(dest, {})
            lacking = [entry for entry in ids if entry not in held]
            for source, some in _by_source(session, stream, dest, lacking):
                rows = (await _ask(session, msg.CopyEntries(source, stream.name, some))).rows
                copied += [id_in(row.payload) for row in rows]
                session.context.quota.claim(sum(len(row.payload) for row in rows))
                for refusal in (await _ask(session, requests.MoveIn(dest, rows))).refusals:
                    if refusal:
                        raise refusal
    except UniformError:
        await _ask(session, msg.RemoveEntries(dest, stream.name, copied))
        raise
    return copied


def _by_source(
    session: Session, stream: Stream, dest: str, ids: list[EntryId]
) -> list[tuple[str, list[EntryId]]]:
    """In order. A copy passes no proc, so it must not get round one."""
    routes, runs = session.directory.routes, list[tuple[str, list[EntryId]]]()
    for entry in ids:
        holders = [table for table in stream.holders_of(entry) if table in routes]
        source = min(holders, key=lambda table: len(routes[table].procs), default="")
        for table in (source, dest) if source else ():
            if session.directory.route(table).procs:
                cause = f"entries cannot be copied to or from '{table}', which has procs"
                raise UniformError(Code.UNSUPPORTED, cause)
        if runs and runs[-1][0] == source:
            runs[-1][1].append(entry)
        elif source:
            runs.append((source, [entry]))
    return runs


async def _ask(session: Session, request: requests.TableRequest[T]) -> T:
    return await session.ask(session.directory.route(request.table).table, request)


# XREADGROUP and XCLAIM


def lease_for(session: Session, table: str, consumer: bytes, most: int, is_pop: bool) -> st.Select:
    """A `most` of 0 is none. For a pop it is a lease that ends with the process."""
    return st.Select(
        table,
        limit=most or None,
        lease_ms=MAX_DURATION_MS
        if is_pop
        else session.directory.queues[table].options.pending_ms(),
        lease_kind=LeaseKind.WORKER if is_pop else LeaseKind.GROUP,
        as_pushed=True,
        entries=st.EntryRead(consumer),
    )


async def pop_leased(session: Session, table: str, leased: Rows) -> None:
    """For NOACK. Like any popped rows, they return if their reply is never sent."""
    key = session.mailbox.number, table
    receipts = [split_label(row)[0] for row in leased.rows]
    count = len((await _ask(session, requests.Reserve(table, receipts, key))).rows)
    fates = [requests.Fate.POPPED] * count
    await reading.finish(session, requests.Finish(table, key, fates, replied=range(count)))
