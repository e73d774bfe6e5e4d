"""Moving rows between tables, for dead letters and REDRIVE.

The source keeps a row, hidden, until the destination has accepted it, so it always has an owner.
"""

from uniform.actors import messages as msg
from uniform.actors.results import Done, Moved, Rows
from uniform.actors.table.entries import row_of
from uniform.actors.table.rows import readmit
from uniform.actors.table.table import Table
from uniform.grammar.errors import UniformError


def lend(table: Table, lend: msg.Lend, bounds: msg.Bounds, now: int) -> Rows:
    found = table.search(lend.query, bounds, now)
    table.store.in_transit[lend.mover] = list(map(table.store.withdraw, found))
    return Rows(list(map(row_of, found)))


def settle(table: Table, settle: msg.Settle, bounds: msg.Bounds, now: int) -> Done:
    for hold, moved in zip(table.store.in_transit.pop(settle.mover, ()), settle.moved):
        if moved:
            table.store.forget(hold.entry)
            table.counters.redriven += 1
        else:
            table.store.restore(hold)
    return Done()


def move_in(table: Table, move: msg.MoveIn, bounds: msg.Bounds, now: int) -> Moved:
    return accept(table, move.rows, now)


def accept(table: Table, rows: list[bytes], now: int) -> Moved:
    """Row by row, so that one duplicate key does not hold back the others."""
    refusals: list[UniformError | None] = []
    for row in rows:
        if table.store.held >= table.options.size:
            return Moved(refusals + [table.full(1)] * (len(rows) - len(refusals)))
        try:
            table.store.add([readmit(row)], now)
            table.counters.inserted += 1
            refusals.append(None)
        except UniformError as refusal:
            refusals.append(refusal.with_traceback(None))
    return Moved(refusals)
