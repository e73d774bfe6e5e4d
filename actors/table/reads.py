"""The statements that look at rows, or take them out.

One that may visit many rows is a coroutine, and pauses now and then. Nothing else happens to the
table meanwhile.
"""

from uniform.actors.messages.requests import NO_LIMITS, QueryLimits, Retract, least
from uniform.actors.messages.results import Affected, Rows, Scalar
from uniform.actors.rows.documents import as_leased, project
from uniform.actors.rows.entries import Entry, row_of
from uniform.actors.rows.records import Hold
from uniform.actors.runtime.task import WAKEUP
from uniform.actors.runtime.time_slice import draining
from uniform.actors.store.search import gather, matches, takeable, tally
from uniform.actors.store.sorted_list import CHUNK, untracked
from uniform.actors.table.table import Table
from uniform.grammar import statements as st
from uniform.grammar.errors import hung_up
from uniform.grammar.expressions import Column, Compare, Constant
from uniform.grammar.formats.receipts import RECEIVE_PREFIX, new_receipt
from uniform.grammar.limits import MAX_IN_FLIGHT
from uniform.grammar.sqs_faults import Fault


async def retract(table: Table, retract: Retract, limits: QueryLimits, now: int) -> Affected:
    await table.ensure_index("u_id")
    its_own = Compare("=", Column("u_id"), Constant(retract.request_id))
    return await delete(table, st.Delete(table.name, its_own, limit=1), limits, now)


async def drop_late_replies(table: Table, entries: list[Entry]) -> None:
    late = list(filter(table.store.is_ready, dict.fromkeys(entries)))
    table.counters.late_replies += len(late)
    await table.store.remove(late)


async def select(table: Table, select: st.Select, limits: QueryLimits, now: int) -> Rows:
    found = await search(table, select, limits, now)
    if table.time_slice.is_cancelled and not select.peek:
        raise hung_up()
    return await take(table, select, found, now)


def take_head(table: Table, select: st.Select, limits: QueryLimits, now: int) -> Rows | None:
    """A short way through the commonest SELECT, for the first row as it is. Else None."""
    store = table.store
    plain = select.where is None and not (select.offset or select.columns or select.peek)
    is_head = plain and select.limit == 1 and limits is NO_LIMITS and table.own_limits is NO_LIMITS
    if store.groups or store.over_max_receives or not (is_head and store.ready):
        return None
    if not select.lease_ms:
        table.counters.popped += 1
        return Rows([store.pop_first(now)])
    if _is_over_limit(table, select):
        return Rows([])
    hold = store.withdraw_first(now)
    hold.receipt = new_receipt(select.receipt_prefix, next(table.uuids), hold.receipt, now)
    hold.attempts += 1
    store.hold(hold, now + select.lease_ms)
    return Rows([as_leased(row_of(hold.entry), hold.receipt, hold.attempts)])


async def search(table: Table, query: st.Query, limits: QueryLimits, now: int) -> list[Entry]:
    """The rows that a query is after, still in the table."""
    store = table.store
    if not store.ready:
        return []
    limits = table.limits_with(limits)
    if type(query) is not st.Select:
        find = takeable if type(query) is st.Redrive else matches
        found = find(store, query, query.offset, now)
        return await gather(found, query.limit, limits.scan_ms, table.time_slice)
    if not query.peek:
        if limits.hung_up:
            raise hung_up()
        if store.over_max_receives:
            store.exhaust_over_max_receives()
    if _is_over_limit(table, query):
        return []
    found = takeable(store, query, max(query.offset, limits.offset), now)
    return await gather(found, least(query.limit, limits.limit), limits.scan_ms, table.time_slice)


def _is_over_limit(table: Table, select: st.Select) -> bool:
    if len(table.store.holds.leases) < MAX_IN_FLIGHT or select.receipt_prefix != RECEIVE_PREFIX:
        return False
    if table.fifo or select.wait_ms:
        table.is_withholding = True
        return True
    raise Fault("OverLimit", f"{MAX_IN_FLIGHT} messages are in flight already")


async def take(table: Table, select: st.Select, found: list[Entry], now: int) -> Rows:
    """A pop empties `found`."""
    store, time_slice = table.store, table.time_slice
    rows: list[bytes] = []
    leases: list[Hold] = []
    if len(found) > CHUNK:
        for large in (found, rows, leases):
            untracked(large)
    for entry in found:
        if rows and time_slice.is_over():
            await WAKEUP
        row = row_of(entry)
        if select.lease_ms:
            leases.append(lease := _lease_on(table, entry, select, now))
            row = as_leased(row, lease.receipt, lease.attempts)
        rows.append(project(row, select.columns) if select.columns else row)
    for lease in draining(leases) if leases else ():
        store.withdraw(lease.entry)
        store.hold(lease, now + select.lease_ms)
        if time_slice.is_over():
            await WAKEUP
    if not (select.peek or select.lease_ms):
        await store.remove(found)
        table.counters.popped += len(rows)
    return Rows(rows, tuple([label for label, _ in select.columns]))


def _lease_on(table: Table, entry: Entry, select: st.Select, now: int) -> Hold:
    past = table.store.past_of(entry)
    receipt = new_receipt(select.receipt_prefix, next(table.uuids), past.receipt, now)
    return Hold(entry, past.attempts + 1, receipt)


async def delete(table: Table, delete: st.Delete, limits: QueryLimits, now: int) -> Affected:
    found = await search(table, delete, limits, now)
    count = len(found)
    await table.store.remove(found)
    table.counters.deleted += count
    return Affected(count)


async def truncate(table: Table, truncate: st.Truncate, limits: QueryLimits, now: int) -> Affected:
    before = table.store.held
    await table.store.clear()
    table.admission.seen.clear()
    table.counters.deleted += before - table.store.held
    return Affected(before - table.store.held)


async def count(table: Table, count: st.Count, limits: QueryLimits, now: int) -> Scalar | Rows:
    # As in SQL, LIMIT applies to the one row of the answer.
    if count.limit == 0 or count.offset:
        return Rows([], (count.label,))
    if count.where is None:
        return Scalar(count.label, table.store.ready)
    found, scan_ms = matches(table.store, count, 0, now), table.limits_with(limits).scan_ms
    return Scalar(count.label, await tally(found, scan_ms, table.time_slice))


async def positions(table: Table, wanted: st.Range, limits: QueryLimits, now: int) -> Rows:
    ready = table.store.ready
    first, last = [at + ready if at < 0 else at for at in (wanted.first, wanted.last)]
    first = max(first, 0)
    entries, most = table.store.candidates(None, first, now), max(last + 1 - first, 0)
    return await look_at(table, await gather(entries, most, None, table.time_slice), now)


async def look_at(table: Table, found: list[Entry], now: int) -> Rows:
    return await take(table, st.Select(table.name, peek=True), found, now)
