"""The requests that reserve rows, for a move or for a read through procs, and that finish them."""

from uniform.actors.messages import requests as msg
from uniform.actors.messages.limits import QueryLimits
from uniform.actors.messages.requests import Fate, ReservationKey
from uniform.actors.messages.results import (
    Affected,
    Finished,
    Item,
    Reservation,
    Reserved,
    Rows,
    Scalar,
)
from uniform.actors.rows.holds import Hold
from uniform.actors.rows.ids import RowId
from uniform.actors.rows.row import Origin, Row
from uniform.actors.rows.states import RESERVED
from uniform.actors.rows.taken import Taken
from uniform.actors.runtime.memory import untracked
from uniform.actors.runtime.task import WAKEUP
from uniform.actors.runtime.time_slice import ROWS_PER_SLICE
from uniform.actors.store.any_state import document_with_state
from uniform.actors.store.search import Tally
from uniform.actors.table import reads
from uniform.actors.table.table import Table
from uniform.grammar import statements as st
from uniform.grammar.row_states import names_state


async def reserve_all(table: Table, key: ReservationKey, row_ids: list[RowId]) -> None:
    for row_id in row_ids:
        table.reservations.reserve(key, row_id)
        if table.time_slice.is_over():
            await WAKEUP


def moving_row(table: Table, row_id: RowId) -> Row:
    row = table.lanes.row(row_id)
    row.origin = Origin(table.number, row_id)
    return row


async def reserve(table: Table, request: msg.Reserve, limits: QueryLimits, now: int) -> Reserved:
    reserved = Reserved([], [])
    if isinstance(request.wanted, list):
        leases = [table.leases.find_live(receipt, now) for receipt in request.wanted]
        reserved.positions = [at for at, lease in enumerate(leases) if lease]
        found = [lease.row_id for lease in leases if lease]
    else:
        found = await reads.search(table, request.wanted, limits, now)
    await reserve_all(table, request.reservation_key, found)
    if len(found) > ROWS_PER_SLICE:
        untracked(reserved.rows)
    for row_id in found:
        reserved.rows.append(moving_row(table, row_id))
        if table.time_slice.is_over():
            await WAKEUP
    return reserved


def count_reserved(
    table: Table, request: msg.CountReserved, limits: QueryLimits, now: int
) -> Affected:
    return Affected([table.lanes.state_of(each) for each in request.row_ids].count(RESERVED))


async def read(
    table: Table, read: msg.Read, limits: QueryLimits, now: int
) -> Reservation | Scalar | Rows:
    query, key, by_key = read.query, read.reservation_key, table.reservations.by_key
    if isinstance(query, st.Count):
        return await reads.count(table, query, limits, now)
    reservation, leases = Reservation([], {table.name: read.takes}), list[Hold]()
    if isinstance(query, st.Range):
        found = await reads.in_range(table, query, now)
        await reads.fit_reply(table, query, found)
    elif read.takes and key in by_key:
        # The session has been waiting for them.
        found = by_key[key].row_ids
    else:
        tally = Tally()
        found = await reads.search(table, query, limits, now, tally)
        await reads.fit_reply(table, query, found)
        reservation.passed_over = tally.passed_over
        if read.takes:
            await reserve_all(table, key, found)
    if read.takes and found:
        reservation.reserved_in, reservation.size = table.name, len(found)
        by_key[key].leases = leases
    if len(found) > ROWS_PER_SLICE:
        untracked(reservation.items)
    shows_states = isinstance(query, st.Select) and names_state(query.where)
    skew = table.clock.wall_at(now) - now
    for at, row_id in enumerate(found):
        reservation.items.append(item := Item(at, table.lanes.row(row_id)))
        if shows_states:
            item.row = Row(document_with_state(table.lanes, row_id, skew))
        if isinstance(query, st.Select) and query.lease_ms:
            if at == len(leases):
                leases += reads.mint(table, found[at : at + ROWS_PER_SLICE], query, now)
            item.receipt, item.attempt = leases[at].receipt, leases[at].attempts
        elif isinstance(query, st.Select) and query.entries is not None:
            item.receipt = reads.id_of(table, row_id)
        if table.time_slice.is_over():
            await WAKEUP
    return reservation


async def finish(table: Table, finish: msg.Finish, limits: QueryLimits, now: int) -> Finished:
    reserved = table.reservations.by_key.pop(finish.reservation_key, None)
    taken = Taken(table.name, table.number)
    if reserved is None:
        return Finished(taken)
    replied, done = [reserved.row_ids[at] for at in finish.replied], 0
    while done < len(replied):
        table.store.keep_in(taken, extent := table.lanes.extent_from(replied, done))
        done += len(extent.payloads)
        if table.time_slice.is_over():
            await WAKEUP
    for at in range(len(reserved.row_ids)):
        fate = finish.fates[at] if at < len(finish.fates) else Fate.RETURNED
        table.reservations.finish(reserved, at, fate, now + finish.lease_ms)
        table.counters.count(fate)
        if fate is not Fate.RETURNED:
            table.taken_at = now
        if table.time_slice.is_over():
            await WAKEUP
    return Finished(taken)
