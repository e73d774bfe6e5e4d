"""ACK, NACK and EXTEND, which count the receipts that were live; and SQS's deletes and changes
of visibility."""

from uniform.actors.messages.limits import QueryLimits
from uniform.actors.messages.requests import ChangeVisibility
from uniform.actors.messages.results import (
    ACCEPTED,
    Affected,
    ReceiptStatus,
    ReceiptStatuses,
)
from uniform.actors.messages.runs import Acks, Counts
from uniform.actors.rows.holds import Hold, kept_error
from uniform.actors.rows.states import DELAYED, EXHAUSTED, GONE, LEASED, READY
from uniform.actors.table.table import Table
from uniform.grammar import statements as st
from uniform.grammar.formats.receipts import LeaseKind


def ack(table: Table, ack: st.Ack, limits: QueryLimits, now: int) -> Affected:
    return Affected(sum([_ack_one(table, receipt, now) for receipt in ack.receipts]))


def acks(table: Table, run: Acks, limits: QueryLimits, now: int) -> Counts:
    return Counts([_ack_one(table, receipt, now) for receipt in run.receipts])


def _ack_one(table: Table, receipt: bytes, now: int) -> int:
    lease = table.leases.find_live(receipt, now)
    if lease is None:
        return 0
    _remove(table, lease)
    return 1


def _remove(table: Table, lease: Hold) -> None:
    table.store.set_state(lease.row_id, GONE)
    table.counters.acked += 1


def nack(table: Table, nack: st.Nack, limits: QueryLimits, now: int) -> Affected:
    count, error = 0, kept_error(nack.error)
    for receipt in nack.receipts:
        if lease := table.leases.find_live(receipt, now):
            lease.error = error or lease.error
            table.leases.nack(lease, nack.is_untried, now + _rest_ms(table, nack, lease), now)
            count += 1
    return Affected(count)


def _rest_ms(table: Table, nack: st.Nack, lease: Hold) -> int:
    """A client's DELAY stands in place of the table's back-off. A worker always names one."""
    if nack.is_untried:
        return 0
    if nack.delay_ms is not None and lease.kind is not LeaseKind.WORKER:
        return nack.delay_ms
    return max(nack.delay_ms or 0, table.leases.backoff_ms(lease))


def extend(table: Table, extend: st.Extend, limits: QueryLimits, now: int) -> Affected:
    count = 0
    for receipt in dict.fromkeys(extend.receipts):
        if lease := table.leases.find_live(receipt, now):
            table.leases.grant(lease, now + extend.ms)
            count += 1
    return Affected(count)


def change_visibility(
    table: Table, request: ChangeVisibility, limits: QueryLimits, now: int
) -> ReceiptStatuses:
    find, is_fifo = table.leases.find, table.admission is not None
    if request.is_repeat and not all(
        [find(receipt, LEASED) or find(receipt, READY) for receipt, _ in request.changes]
    ):
        return ReceiptStatuses([ReceiptStatus.UNKNOWN] * len(request.changes))
    statuses: list[ReceiptStatus] = []
    for given, ms in request.changes:
        if ms is None and (live := table.leases.find(given, LEASED)) is not None:
            _remove(table, live)
            statuses.append(ACCEPTED)
            continue
        # As on AWS, an earlier receive's handle stays good on a standard queue. Otherwise work that
        # outlasts the visibility timeout would be repeated for ever.
        receipt = table.leases.latest_receipt(given)
        if is_fifo and receipt != given:
            statuses.append(ReceiptStatus.TOO_LATE)
            continue
        lease = table.leases.find(receipt, LEASED)
        expired = None if lease else find(receipt, READY)
        if request.is_repeat or not is_fifo:
            lease = lease or expired
        if lease is None and ms is None and not is_fifo:
            lease = find(receipt, EXHAUSTED) or find(receipt, DELAYED)
        if lease is None:
            is_late = expired is not None or find(receipt, DELAYED) is not None
            statuses.append(ReceiptStatus.TOO_LATE if is_late else ReceiptStatus.UNKNOWN)
            continue
        if ms is None:
            _remove(table, lease)
        else:
            table.leases.grant(lease, now + ms)
        statuses.append(ACCEPTED)
    return ReceiptStatuses(statuses)
