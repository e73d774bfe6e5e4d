"""The requests about a stream's entries that one of its tables runs."""

from collections.abc import Iterator
from itertools import islice, takewhile
from typing import Final

from uniform.actors.messages import streams as msg
from uniform.actors.messages.limits import QueryLimits
from uniform.actors.messages.results import (
    Affected,
    Claimed,
    ConsumerStatus,
    GroupStatus,
    PendingEntries,
    PendingEntry,
    Reserved,
)
from uniform.actors.rows.ids import MISS, RowId
from uniform.actors.rows.intake import admit
from uniform.actors.rows.row import Row
from uniform.actors.rows.states import GONE, LEASED, READY, RESERVED
from uniform.actors.runtime.task import WAKEUP
from uniform.actors.runtime.time_slice import ROWS_PER_SLICE
from uniform.actors.store.entries import Consumer, Entries
from uniform.actors.table.table import Table
from uniform.grammar.errors import no_such, wrong_type
from uniform.grammar.formats.entries import (
    GREATEST_ID,
    LEAST_ID,
    EntryId,
    fields_in,
    id_in,
    payload_for,
    spell_id,
)
from uniform.grammar.formats.receipts import LeaseKind, consumer_in

# As in Redis, XAUTOCLAIM looks at so many entries for each that it may claim.
_LOOKS_PER_CLAIM: Final = 10


def refuse(table: Table, request: object, limits: QueryLimits, now: int) -> None:
    """A session answers requests about a whole stream, so one that reaches a table has named a
    list. As in Redis, an empty list is no key at all."""
    raise wrong_type() if table.lanes.held else no_such("Stream", table.name, ())


def ack(table: Table, request: msg.AckEntries, limits: QueryLimits, now: int) -> Affected | None:
    """None if it is a long job."""
    if len(request.ids) > ROWS_PER_SLICE:
        return None
    return Affected(_ack(table, table.entries(request.stream), request.ids))


async def ack_many(
    table: Table, request: msg.AckEntries, limits: QueryLimits, now: int
) -> Affected:
    entries, count = table.entries(request.stream), 0
    for start in range(0, len(request.ids), ROWS_PER_SLICE):
        count += _ack(table, entries, request.ids[start : start + ROWS_PER_SLICE])
        if table.time_slice.is_over():
            await WAKEUP
    return Affected(count)


def _ack(table: Table, entries: Entries, ids: list[EntryId]) -> int:
    count = 0
    for entry in ids:
        row_id = entries.rows.get(entry, MISS)
        if entries.owner_of(row_id) is not None:
            table.store.set_state(row_id, GONE)
            count += 1
    table.counters.acked += count
    return count


async def remove(
    table: Table, request: msg.RemoveEntries, limits: QueryLimits, now: int
) -> Affected:
    rows, before = table.entries(request.stream).rows, table.lanes.held
    for entry in request.ids:
        # Another table, or a reader, may have a reserved row already.
        if entry in rows and table.lanes.state_of(rows[entry]) is not RESERVED:
            table.store.set_state(rows[entry], GONE)
        if table.time_slice.is_over():
            await WAKEUP
    table.counters.deleted += before - table.lanes.held
    return Affected(before - table.lanes.held)


def copy(table: Table, request: msg.CopyEntries, limits: QueryLimits, now: int) -> Reserved:
    entries, rows = table.entries(request.stream), list[Row]()
    for entry in filter(entries.rows.__contains__, request.ids):
        row = table.lanes.row(entries.rows[entry])
        if id_in(row.payload, entries.stream.mark) == entry:
            rows.append(row)
        elif request.is_a_move:
            payload = payload_for(request.stream, spell_id(entry), fields_in(row.as_pushed(True)))
            rows += admit([payload], table.uuids, table.clock.wall_at(now))
    return Reserved(rows, [])


async def skip_to(table: Table, request: msg.SkipTo, limits: QueryLimits, now: int) -> Affected:
    entries, skipped = table.entries(request.stream), list[RowId]()
    for row_id in table.lanes.ready_ids():
        if entries.id_of(row_id) <= request.entry:
            skipped.append(row_id)
        if table.time_slice.is_over():
            await WAKEUP
    count = len(skipped)
    await table.store.remove_all(skipped)
    table.counters.deleted += count
    entries.move_cursor(request.entry)
    return Affected(count)


def _pending_among(entries: Entries, among: msg.PendingRange) -> Iterator[EntryId]:
    return takewhile(among.last.__ge__, entries.pending_from(among.first, among.consumer))


def _pending_entry(table: Table, entry: EntryId, row_id: RowId, now: int) -> PendingEntry:
    lease = table.leases.last_hold(row_id)
    consumer, delivered_at = consumer_in(lease.receipt)
    return PendingEntry(entry, consumer, now - delivered_at, lease.attempts)


async def list_pending(
    table: Table, request: msg.ListPending, limits: QueryLimits, now: int
) -> PendingEntries:
    entries, found = table.entries(request.stream), list[PendingEntry]()
    for entry in _pending_among(entries, request.among):
        if len(found) >= request.among.most:
            break
        pending = _pending_entry(table, entry, entries.rows[entry], now)
        if pending.idle_ms >= request.least_idle_ms:
            found.append(pending)
        if table.time_slice.is_over():
            await WAKEUP
    return PendingEntries(found)


async def claim(table: Table, request: msg.ClaimEntries, limits: QueryLimits, now: int) -> Claimed:
    entries, wanted = table.entries(request.stream), request.wanted
    entries.make_room_for(request.consumer)
    if isinstance(wanted, list):
        ids, most, looks = wanted, len(wanted), len(wanted)
    else:
        most = min(wanted.most, table.lanes.held)
        # A consumer takes an empty history to mean that it has nothing pending.
        ids, looks = [], _LOOKS_PER_CLAIM * most
        if wanted.consumer is not None and table.options.max_attempts:
            looks = table.lanes.held
        for entry in islice(_pending_among(entries, wanted), looks + 1):
            ids.append(entry)
            if table.time_slice.is_over():
                await WAKEUP
        if wanted.consumer is not None:
            entries.consumer_named(request.consumer, now)
    claimed = Claimed([], [], LEAST_ID)
    for at, entry in enumerate(ids):
        if at == looks or len(claimed.ids) == most:
            claimed.next_id = entry
            break
        _claim_one(table, entries, entry, request, claimed, now)
        if table.time_slice.is_over():
            await WAKEUP
    return claimed


def _claim_one(
    table: Table,
    entries: Entries,
    entry: EntryId,
    request: msg.ClaimEntries,
    claimed: Claimed,
    now: int,
) -> None:
    row_id, leases = entries.rows.get(entry, MISS), table.leases
    if entries.owner_of(row_id) is None:
        if not (request.takes_ready and table.lanes.state_of(row_id) is READY):
            return
    elif _pending_entry(table, entry, row_id, now).idle_ms < request.least_idle_ms:
        return
    last = leases.last_hold(row_id)
    is_spent = request.is_an_attempt and leases.is_out_of_attempts(last)
    if is_spent and table.lanes.state_of(row_id) is LEASED:
        leases.nack(last, False, now, now)
        claimed.dead_letters.append(entry)
        return
    wall, idle_ms = table.clock.wall_at(now), request.idle_ms
    if request.delivered_at is not None:
        idle_ms = wall - request.delivered_at
    since = now - idle_ms if 0 <= idle_ms <= min(now, wall) else now
    [lease] = leases.mint_for(request.consumer, [row_id], LeaseKind.GROUP, since)
    lease.attempts = lease.attempts if request.is_an_attempt else max(last.attempts, 1)
    lease.attempts = lease.attempts if request.attempts is None else request.attempts
    leases.grant(lease, now + table.options.pending_ms())
    entries.consumer_named(request.consumer, now)
    claimed.ids.append(entry)


def describe(
    table: Table, request: msg.DescribeGroup, limits: QueryLimits, now: int
) -> GroupStatus:
    entries = table.entries(request.stream)
    consumers = [_status_of(entries.consumers[name], now) for name in sorted(entries.consumers)]
    return GroupStatus(entries.last_delivered, table.lanes.ready, consumers)


def _status_of(consumer: Consumer, now: int) -> ConsumerStatus:
    pending = consumer.pending
    first = next(pending.onward_from(LEAST_ID), GREATEST_ID)
    last = next(pending.backward_from(GREATEST_ID), LEAST_ID)
    return ConsumerStatus(consumer.name, now - consumer.seen_at, pending.size, first, last)


def add_consumer(table: Table, request: msg.AddConsumer, limits: QueryLimits, now: int) -> Affected:
    entries = table.entries(request.stream)
    if request.consumer in entries.consumers:
        return Affected(0)
    entries.make_room_for(request.consumer)
    entries.consumer_named(request.consumer, now)
    return Affected(1)


async def remove_consumer(
    table: Table, request: msg.RemoveConsumer, limits: QueryLimits, now: int
) -> Affected:
    entries = table.entries(request.stream)
    pending = list(entries.pending_from(LEAST_ID, request.consumer))
    for entry in pending:
        table.leases.nack(table.leases.last_hold(entries.rows[entry]), False, now, now)
        if table.time_slice.is_over():
            await WAKEUP
    if request.consumer in entries.consumers:
        entries.forget(request.consumer)
    return Affected(len(pending))
