"""ACK, NACK and EXTEND. Each counts the receipts that were live; any other does nothing."""

from uniform.actors.messages import Bounds
from uniform.actors.results import Affected
from uniform.actors.table.holds import Hold
from uniform.actors.table.table import Table
from uniform.grammar import statements as st


def ack(table: Table, ack: st.Ack, bounds: Bounds, now: int) -> Affected:
    store, count = table.store, 0
    for receipt in ack.receipts:
        if hold := store.holds.end_lease(receipt, now):
            store.forget(hold.entry)
            count += 1
    table.counters.acked += count
    return Affected(count)


def nack(table: Table, nack: st.Nack, bounds: Bounds, now: int) -> Affected:
    ended = list(filter(None, (table.store.holds.end_lease(each, now) for each in nack.receipts)))
    for hold in ended:
        table.store.release(hold, now + nack.delay_ms, now)
    return Affected(len(ended))


def extend(table: Table, extend: st.Extend, bounds: Bounds, now: int) -> Affected:
    store, count = table.store, 0
    for receipt in dict.fromkeys(extend.receipts):
        if hold := store.holds.end_lease(receipt, now):
            store.hold(Hold(hold.entry, hold.attempts, receipt), now + extend.ms)
            count += 1
    return Affected(count)
