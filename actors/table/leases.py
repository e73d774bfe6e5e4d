"""ACK, NACK and EXTEND, which count the receipts that were live; and their like for SQS."""

from uniform.actors.journal.changes import Held
from uniform.actors.messages.requests import ChangeVisibility, QueryLimits
from uniform.actors.messages.results import ACCEPTED, Affected, ReceiptStatus, ReceiptStatuses
from uniform.actors.rows.entries import KEY_SIZE
from uniform.actors.rows.records import Hold
from uniform.actors.table.table import Table
from uniform.grammar import statements as st


def ack(table: Table, ack: st.Ack, limits: QueryLimits, now: int) -> Affected:
    store, count = table.store, 0
    for receipt in ack.receipts:
        if hold := store.holds.end_lease(receipt, now):
            store.forget(hold.entry)
            count += 1
    table.counters.acked += count
    return Affected(count)


def nack(table: Table, nack: st.Nack, limits: QueryLimits, now: int) -> Affected:
    ended = list(filter(None, [table.store.holds.end_lease(each, now) for each in nack.receipts]))
    for hold in ended:
        hold.attempts -= nack.is_untried
        table.store.note(Held(hold.entry[:KEY_SIZE], hold.attempts, b"", 0))
        table.store.release(hold, now + nack.delay_ms, now)
    return Affected(len(ended))


def extend(table: Table, extend: st.Extend, limits: QueryLimits, now: int) -> Affected:
    store, count = table.store, 0
    for receipt in dict.fromkeys(extend.receipts):
        if hold := store.holds.end_lease(receipt, now):
            store.hold(Hold(hold.entry, hold.attempts, receipt), now + extend.ms)
            count += 1
    return Affected(count)


def change_visibility(
    table: Table, change_visibility: ChangeVisibility, limits: QueryLimits, now: int
) -> ReceiptStatuses:
    store = table.store
    if change_visibility.is_repeat and not all(
        receipt in store.holds.leases or receipt in store.expired_receipts
        for receipt, _ in change_visibility.changes
    ):
        return ReceiptStatuses([ReceiptStatus.UNKNOWN] * len(change_visibility.changes))
    statuses = []
    for receipt, ms in change_visibility.changes:
        hold = store.holds.end_lease(receipt, 0)
        if (
            hold is None
            and receipt in store.expired_receipts
            and (change_visibility.is_repeat or not table.fifo)
        ):
            hold = store.withdraw(store.expired_receipts[receipt])
        if hold is None and ms is None and not table.fifo:
            hold = store.end_wait_for_dead_letters(receipt)
        if hold is None:
            statuses.append(
                ReceiptStatus.TOO_LATE
                if receipt in store.expired_receipts
                else ReceiptStatus.UNKNOWN
            )
            continue
        if ms is None:
            store.forget(hold.entry)
            table.counters.acked += 1
        else:
            store.hold(Hold(hold.entry, hold.attempts, receipt), now + ms)
        statuses.append(ACCEPTED)
    return ReceiptStatuses(statuses)
