"""Rows that are lent: to a session that is moving them, or running them through read procs.

The table keeps a lent row, hidden, until it is told its fate, so the row always has an owner.
"""

from uniform.actors.messages import requests as msg
from uniform.actors.messages.results import Done, Item, Moved, Reservation, Result, Rows
from uniform.actors.rows.documents import readmit
from uniform.actors.rows.entries import Entry, row_of
from uniform.actors.rows.records import Hold
from uniform.actors.runtime.task import WAKEUP
from uniform.actors.runtime.time_slice import draining
from uniform.actors.table import reads
from uniform.actors.table.table import Table
from uniform.grammar import statements as st
from uniform.grammar.errors import UniformError


async def set_aside(table: Table, reservation_key: msg.ReservationKey, found: list[Entry]) -> Rows:
    holds, rows = [], []
    for entry in found:
        holds.append(table.store.withdraw(entry))
        rows.append(row_of(entry))
        if table.time_slice.is_over():
            await WAKEUP
    if holds:
        table.store.in_transit[reservation_key] = holds
    return Rows(rows)


async def reserve(table: Table, reserve: msg.Reserve, limits: msg.QueryLimits, now: int) -> Rows:
    return await set_aside(
        table, reserve.reservation_key, await reads.search(table, reserve.query, limits, now)
    )


async def read(table: Table, read: msg.Read, limits: msg.QueryLimits, now: int) -> Result:
    query, in_transit, sources = read.query, table.store.in_transit, {table.name: read.takes}
    if isinstance(query, st.Count):
        return await reads.count(table, query, limits, now)
    if isinstance(query, st.Range):
        seen = await reads.positions(table, query, limits, now)
    elif not read.takes:
        seen = await reads.look_at(table, await reads.search(table, query, limits, now), now)
    else:
        # Rows are set aside already if the session has been waiting for them.
        if read.reservation_key not in in_transit:
            await set_aside(
                table, read.reservation_key, await reads.search(table, query, limits, now)
            )
        holds = in_transit.get(read.reservation_key, [])
        return Reservation(
            await _items_of(table, holds), sources, table.name if holds else "", len(holds)
        )
    return Reservation([Item(at, row) for at, row in enumerate(seen.rows)], sources)


async def _items_of(table: Table, holds: list[Hold]) -> list[Item]:
    items = []
    for at, hold in enumerate(holds):
        items.append(Item(at, row_of(hold.entry), hold.attempts, hold.receipt))
        if table.time_slice.is_over():
            await WAKEUP
    return items


async def settle(table: Table, settle: msg.Finish, limits: msg.QueryLimits, now: int) -> Done:
    store, gone = table.store, 0
    for at, hold in enumerate(draining(store.in_transit.pop(settle.reservation_key, []))):
        fate = settle.fates[at] if at < len(settle.fates) else False
        if isinstance(fate, bytes):
            store.hold(Hold(hold.entry, hold.attempts + 1, fate), now + settle.lease_ms)
        elif fate:
            store.forget(hold.entry)
            gone += 1
        else:
            store.restore(hold)
        if table.time_slice.is_over():
            await WAKEUP
    if settle.redriven:
        table.counters.redriven += gone
    else:
        table.counters.popped += gone
    return Done()


async def move_in(table: Table, move: msg.MoveIn, limits: msg.QueryLimits, now: int) -> Moved:
    return await accept(table, move.rows, now)


async def accept(table: Table, rows: list[bytes], now: int) -> Moved:
    """Row by row, so that one duplicate key does not hold back the others."""
    refusals: list[UniformError | None] = []
    for row in rows:
        if table.store.held >= table.options.size:
            return Moved(refusals + [table.full(1)] * (len(rows) - len(refusals)))
        try:
            table.quota.claim(len(row), is_a_move=True)
            if table.fifo:
                table.admission.move_in(row, now)
            else:
                table.store.add([readmit(row)], now)
            table.counters.inserted += 1
            refusals.append(None)
        except UniformError as refusal:
            refusals.append(refusal.with_traceback(None))
        if table.time_slice.is_over():
            await WAKEUP
    return Moved(refusals)
