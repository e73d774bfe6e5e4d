"""ACK, NACK and EXTEND, which count the receipts that were live; and their like for SQS."""

from uniform.actors.journal.changes import Held
from uniform.actors.messages.requests import Bounds, Retime
from uniform.actors.messages.results import HONOURED, Affected, Retimed, Standing
from uniform.actors.rows.entries import KEY_SIZE
from uniform.actors.rows.records import Hold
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
    ended = list(filter(None, [table.store.holds.end_lease(each, now) for each in nack.receipts]))
    for hold in ended:
        hold.attempts -= nack.is_untried
        table.store.note(Held(hold.entry[:KEY_SIZE], hold.attempts, b"", 0))
        table.store.release(hold, now + nack.delay_ms, now)
    return Affected(len(ended))


def extend(table: Table, extend: st.Extend, bounds: Bounds, now: int) -> Affected:
    store, count = table.store, 0
    for receipt in dict.fromkeys(extend.receipts):
        if hold := store.holds.end_lease(receipt, now):
            store.hold(Hold(hold.entry, hold.attempts, receipt), now + extend.ms)
            count += 1
    return Affected(count)


def retime(table: Table, retime: Retime, bounds: Bounds, now: int) -> Retimed:
    store = table.store
    if retime.is_repeat and not all(
        receipt in store.holds.leases or receipt in store.lapsed for receipt, _ in retime.changes
    ):
        return Retimed([Standing.UNKNOWN] * len(retime.changes))
    standings = []
    for receipt, ms in retime.changes:
        hold = store.holds.end_lease(receipt, 0)
        if hold is None and receipt in store.lapsed and (retime.is_repeat or not table.fifo):
            hold = store.withdraw(store.lapsed[receipt])
        if hold is None and ms is None and not table.fifo:
            hold = store.end_wait_for_dead_letters(receipt)
        if hold is None:
            standings.append(Standing.TOO_LATE if receipt in store.lapsed else Standing.UNKNOWN)
            continue
        if ms is None:
            store.forget(hold.entry)
            table.counters.acked += 1
        else:
            store.hold(Hold(hold.entry, hold.attempts, receipt), now + ms)
        standings.append(HONOURED)
    return Retimed(standings)
