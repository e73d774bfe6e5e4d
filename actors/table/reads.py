"""The statements that look at rows, or take them out.

One that may visit many rows is a coroutine, and pauses now and then. Nothing else happens to the
table meanwhile.
"""

from collections.abc import Iterable
from typing import Final

from uniform.actors.messages.limits import NO_LIMITS, QueryLimits, least
from uniform.actors.messages.requests import PutBack, Retract
from uniform.actors.messages.results import Affected, Done, Rows, Scalar
from uniform.actors.messages.runs import Popped, Pops, wants_head
from uniform.actors.rows.documents import as_leased, has_lease_columns, labelled, project
from uniform.actors.rows.extent import Extent
from uniform.actors.rows.holds import Hold, unpacked
from uniform.actors.rows.ids import RowId
from uniform.actors.rows.states import LEASED
from uniform.actors.rows.taken import Taken
from uniform.actors.runtime.memory import draining, untracked
from uniform.actors.runtime.task import WAKEUP
from uniform.actors.runtime.time_slice import ROWS_PER_SLICE
from uniform.actors.store.any_state import document_with_state, matches_in_any_state
from uniform.actors.store.search import (
    Tally,
    count_found,
    gather,
    matches,
    takeable,
    without_later_arrivals,
)
from uniform.actors.table.table import Table
from uniform.grammar import statements as st
from uniform.grammar.errors import Code, UniformError, hung_up
from uniform.grammar.expressions import Column, Compare, Constant
from uniform.grammar.formats.entries import spell_id
from uniform.grammar.formats.receipts import LeaseKind
from uniform.grammar.limits import MAX_IN_FLIGHT, MAX_UNREAD_REPLY_BYTES
from uniform.grammar.row_states import names_state
from uniform.grammar.sqs_faults import Fault

# Up to this many rows are taken from the head in one step, with no pause.
_MOST_AT_ONCE: Final = 512
_SMALL_REPLY_BYTES: Final = MAX_UNREAD_REPLY_BYTES
# What a row's stamp, and the objects that hold it on its way out, add to its payload.
_BYTES_ADDED: Final = 300
_NO_LIMITS: Final[object] = NO_LIMITS


def gives_head(table: Table, limits: QueryLimits) -> bool:
    """Whether a SELECT that `wants_head` can have it without a search."""
    is_unlimited = limits is _NO_LIMITS and table.own_limits is _NO_LIMITS
    return is_unlimited and table.store.groups is None and not table.leases.over_max_receives


def pops(table: Table, run: Pops, now: int) -> Popped:
    """For a table that `gives_head`. It may leave some of the run for later."""
    rows, taken = _take_head(table, run.select, min(run.size, _MOST_AT_ONCE), now)
    return Popped(rows, len(rows) if table.lanes.ready else run.size, taken)


def gives_at_once(table: Table, most: int | None, limits: QueryLimits) -> bool:
    """Whether a SELECT that `wants_head` needs neither a search nor a pause."""
    if most is None or most > _MOST_AT_ONCE:
        return False
    is_small = most <= 1 or _is_small_reply(table, most)
    return is_small and gives_head(table, limits)


def select_head(table: Table, select: st.Select, limits: QueryLimits, now: int) -> Rows | None:
    """None if it is a long job."""
    if not (wants_head(select) and gives_at_once(table, select.limit, limits)):
        return None
    if table.lanes.ready and _is_over_limit(table, select):
        return Rows([])
    return take_head(table, select, now)


def take_head(table: Table, select: st.Select, now: int) -> Rows:
    """For a table that `gives_at_once`."""
    rows, taken = _take_head(table, select, select.limit or 0, now)
    return Rows(rows, (), 0, taken)


def _take_head(
    table: Table, select: st.Select, most: int, now: int
) -> tuple[list[bytes], Taken | None]:
    store, lease_ms, most_bytes = table.store, select.lease_ms, MAX_UNREAD_REPLY_BYTES
    taken = None if lease_ms else Taken(table.name, table.number)
    rows: list[bytes] = []
    while table.lanes.ready and len(rows) < most and most_bytes >= 0:
        extent, table.taken_at = store.head(most - len(rows), most_bytes, now), now
        leases: list[Hold] = []
        made = _made(table, select, extent, leases, now)
        if taken is None:
            table.leases.grant_all(leases, now + lease_ms)
        else:
            store.keep_in(taken, extent)
            store.remove(extent)
            table.counters.popped += len(made)
        # A copy, since `made` may be the list of the extent that is kept to be put back.
        rows += made
        if len(rows) < most:
            for row in made:
                most_bytes -= len(row)
    return rows, taken


def _made(
    table: Table, select: st.Select, extent: Extent, leases: list[Hold], now: int
) -> list[bytes]:
    """The rows as the client wants them. Any leases are added to `leases`, yet to be granted."""
    rows = extent.as_pushed(table.is_exact) if select.as_pushed else extent.documents()
    if not select.lease_ms:
        if select.entries is None:
            return rows
        return [labelled(id_of(table, each), row) for each, row in zip(extent.ids(), rows)]
    first, count = extent.first_id, len(extent.payloads)
    minted = mint(table, [first + at for at in range(count)], select, now)
    leases += minted
    if select.as_pushed:
        return [labelled(each.receipt, row) for row, each in zip(rows, minted)]
    may_clash = has_lease_columns(b"".join(extent.payloads)) is not None
    return [
        as_leased(row, each.receipt, each.attempts, may_clash) for row, each in zip(rows, minted)
    ]


async def select(table: Table, select: st.Select, limits: QueryLimits, now: int) -> Rows:
    tally = Tally()
    found = await search(table, select, limits, now, tally)
    if table.time_slice.is_cancelled and not select.peek:
        raise hung_up()
    return await take(table, select, found, now, tally.passed_over)


async def search(
    table: Table,
    query: st.Query,
    limits: QueryLimits,
    now: int,
    tally: Tally | None = None,
    among: Iterable[RowId] | None = None,
) -> list[RowId]:
    """The rows that a query is after, still in the table. `among` has all those that match a
    SELECT, if they are known."""
    store, wall = table.store, table.clock.wall_at(now)
    limits = table.limits_with(limits)
    if isinstance(query, st.Select) and query.entries is not None and query.peek:
        rows = {} if store.entries is None else store.entries.rows
        return [rows[entry] for entry in query.entries.ids if entry in rows]
    if query.where is not None and names_state(query.where):
        forced = limits if type(query) is st.Select else NO_LIMITS
        offset, most = max(query.offset, forced.offset), least(query.limit, forced.limit)
        found = await matches_in_any_state(store, query, offset, now, wall, table.time_slice)
        return await gather(
            without_later_arrivals(found, query), most, limits.scan_ms, table.time_slice
        )
    if not table.lanes.ready:
        return []
    if type(query) is not st.Select:
        find = takeable if type(query) is st.Redrive else matches
        found = without_later_arrivals(find(store, query, query.offset, now, wall), query)
        return await gather(found, query.limit, limits.scan_ms, table.time_slice)
    if not query.peek:
        if limits.hung_up:
            raise hung_up()
        if table.leases.over_max_receives:
            table.leases.exhaust_over_max_receives()
    if _is_over_limit(table, query):
        return []
    offset = max(query.offset, limits.offset)
    found = takeable(store, query, offset, now, wall, tally) if among is None else among
    return await gather(found, least(query.limit, limits.limit), limits.scan_ms, table.time_slice)


def has_too_many_in_flight(table: Table) -> bool:
    return table.lanes.counts[LEASED] >= MAX_IN_FLIGHT


def _is_over_limit(table: Table, select: st.Select) -> bool:
    if select.lease_kind is not LeaseKind.RECEIVE or not has_too_many_in_flight(table):
        return False
    if table.admission or select.wait_ms:
        table.is_withholding = True
        return True
    raise Fault("OverLimit", f"{MAX_IN_FLIGHT} messages are in flight already")


async def take(
    table: Table, select: st.Select, found: list[RowId], now: int, passed_over: int = 0
) -> Rows:
    time_slice, taken = table.time_slice, Taken(table.name, table.number)
    is_pop = not (select.peek or select.lease_ms)
    shows_states, skew = select.peek and names_state(select.where), table.clock.wall_at(now) - now
    if not _is_small_reply(table, len(found)):
        await fit_reply(table, select, found)
    if found and not select.peek:
        table.taken_at = now
    rows: list[bytes] = []
    leases: list[Hold] = []
    if len(found) > ROWS_PER_SLICE:
        untracked(rows)
        untracked(leases)
        untracked(taken.extents)
    while len(rows) < len(found):
        if rows and time_slice.is_over():
            await WAKEUP
        extent = table.lanes.extent_from(found, len(rows))
        if shows_states:
            made = [document_with_state(table.lanes, each, skew) for each in extent.ids()]
        else:
            made = _made(table, select, extent, leases, now)
        rows += [project(row, select.columns) for row in made] if select.columns else made
        if is_pop:
            table.store.keep_in(taken, extent)
    for lease in draining(leases):
        table.leases.grant(lease, now + select.lease_ms)
        if time_slice.is_over():
            await WAKEUP
    for extent in taken.extents:
        table.store.remove(extent)
        table.counters.popped += len(extent.payloads)
        if len(rows) > 1 and time_slice.is_over():
            await WAKEUP
    return Rows(rows, tuple([label for label, _ in select.columns]), passed_over, taken)


def _is_small_reply(table: Table, count: int) -> bool:
    return count * (4 * table.lanes.largest_payload // 3 + _BYTES_ADDED) <= _SMALL_REPLY_BYTES


async def fit_reply(table: Table, query: st.Query | st.Range, found: list[RowId]) -> None:
    """Raises UniformError if there is no memory for these rows' reply. A lease takes fewer instead,
    and one row can always be taken, since that is how memory is freed."""
    takes = isinstance(query, st.Select) and not query.peek
    if _is_small_reply(table, len(found)) or (takes and len(found) == 1):
        return
    size, room = 0, max(table.quota.room_for_reply(), _SMALL_REPLY_BYTES)
    if len(found) * (table.lanes.largest_payload + _BYTES_ADDED) <= room:
        return
    for at, row_id in enumerate(found):
        size += table.lanes.payload_size(row_id) + _BYTES_ADDED
        if size > room and isinstance(query, st.Select) and query.lease_ms:
            del found[max(at, 1) :]
            return
        if size > room:
            cause = f"Out of memory: there is room for a reply of {at} of these {len(found)} rows"
            raise UniformError(Code.NO_ROOM, f"{cause}; ask for fewer at a time")
        if table.time_slice.is_over():
            await WAKEUP


def mint(table: Table, row_ids: list[RowId], select: st.Select, now: int) -> list[Hold]:
    if select.entries is None:
        return table.leases.mint(row_ids, select.lease_kind, now, table.clock.wall_at(now))
    table.entries().make_room_for(select.entries.consumer)
    return table.leases.mint_for(select.entries.consumer, row_ids, select.lease_kind, now)


def id_of(table: Table, row_id: RowId) -> bytes:
    return spell_id(table.entries().id_of(row_id))


async def put_back(table: Table, request: PutBack, limits: QueryLimits, now: int) -> Done:
    if request.table_number != table.number:
        return Done()
    holds = {unpacked(hold).row_id: hold for hold in request.holds}
    some: list[Extent] = []
    size = 0
    for extent in request.extents:
        some.append(extent)
        size += len(extent.payloads)
        if size >= ROWS_PER_SLICE or extent is request.extents[-1]:
            table.counters.popped -= table.store.put_back(some, holds)
            some, size = [], 0
        if table.time_slice.is_over():
            await WAKEUP
    return Done()


async def delete(table: Table, delete: st.Delete, limits: QueryLimits, now: int) -> Affected:
    found = await search(table, delete, limits, now)
    count = len(found)
    await table.store.remove_all(found)
    table.counters.deleted += count
    return Affected(count)


async def truncate(table: Table, request: object, limits: QueryLimits, now: int) -> Affected:
    before = table.lanes.held
    await table.clear()
    table.counters.deleted += before - table.lanes.held
    return Affected(before - table.lanes.held)


async def retract(table: Table, retract: Retract, limits: QueryLimits, now: int) -> Affected:
    await table.ensure_index("u_id")
    its_own = Compare("=", Column("u_id"), Constant(retract.request_id))
    withdrawal = st.Delete(table.name, its_own, limit=1)
    if table.dedup.column:
        for row_id in await search(table, withdrawal, limits, now):
            table.dedup.forget(table.lanes.row(row_id), now)
    return await delete(table, withdrawal, limits, now)


async def count(table: Table, count: st.Count, limits: QueryLimits, now: int) -> Scalar | Rows:
    # As in SQL, LIMIT applies to the one row of the answer.
    if count.limit == 0 or count.offset:
        return Rows([], (count.label,))
    if count.where is None and count.arrived_by is None:
        return Scalar(count.label, table.lanes.ready)
    wall = table.clock.wall_at(now)
    if names_state(count.where):
        found = await matches_in_any_state(table.store, count, 0, now, wall, table.time_slice)
    else:
        found = matches(table.store, count, 0, now, wall)
    found, scan_ms = without_later_arrivals(found, count), table.limits_with(limits).scan_ms
    return Scalar(count.label, await count_found(found, scan_ms, table.time_slice))


async def positions(table: Table, wanted: st.Range, limits: QueryLimits, now: int) -> Rows:
    look = st.Select(table.name, peek=True, as_pushed=True)
    return await take(table, look, await in_range(table, wanted, now), now)


async def in_range(table: Table, wanted: st.Range, now: int) -> list[RowId]:
    first, last = [at + table.lanes.ready if at < 0 else at for at in (wanted.first, wanted.last)]
    first = max(first, 0)
    row_ids, most = table.store.candidates(None, first, now), max(last + 1 - first, 0)
    return await gather(row_ids, most, None, table.time_slice)
