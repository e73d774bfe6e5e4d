"""Stores the lines of an export: each row as it was stored, and in the state that it had."""

import re
from typing import Final

from uniform.actors.messages.limits import QueryLimits
from uniform.actors.messages.requests import Import
from uniform.actors.messages.results import Rows, report
from uniform.actors.rows.documents import BARE
from uniform.actors.rows.exported import document_in, read_line
from uniform.actors.rows.extent import Extent
from uniform.actors.rows.holds import kept_error
from uniform.actors.rows.ids import MISS, USUAL_PRIORITY, RowId
from uniform.actors.rows.intake import check_stored
from uniform.actors.rows.reserved import read_reserved
from uniform.actors.rows.row import USUAL, Placement, Row
from uniform.actors.rows.stamps import form_of, unstamped
from uniform.actors.runtime.ids import read_uuid
from uniform.actors.runtime.task import WAKEUP
from uniform.actors.table.table import Table
from uniform.actors.table.writes import claim_room, full
from uniform.grammar.errors import Code, UniformError
from uniform.grammar.formats.receipts import LeaseKind
from uniform.grammar.formats.times import parse_timestamp

_LINES_TOGETHER: Final = 128
_is_uuid: Final = re.compile(rb"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}").fullmatch
# For a row that has a u_id of its own.
_ANY_UUID: Final = b"\xff" * 16


class _Arrival:
    """A line that has been checked. Making one raises UniformError."""

    def __init__(self, text: bytes) -> None:
        line = read_line(text)
        document = document_in(line)
        has_group = check_stored(document, line.opaque)
        payload, form, uuid, created_at = unstamped(BARE + document if line.opaque else document)
        if line.pushed:
            pushed = _as_pushed(line.pushed.encode(), document)
            payload, form, uuid, created_at = (
                pushed.payload,
                pushed.form,
                pushed.uuid,
                pushed.created_at,
            )
        priority: int = line.priority
        is_usual = priority == USUAL_PRIORITY and not has_group
        self.placement = USUAL if is_usual else Placement(priority, 0, None, has_group)
        self.row = Row(payload, form, uuid, created_at, self.placement)
        self.state: str = line.state
        self.attempts: int = line.attempts
        self.error = kept_error(line.error)
        self.until = _time_in(line.until, "until")
        self.first_received_at = _time_in(line.first_received_at, "first_received_at")
        self.has_hold = self.attempts > 0 or self.until >= 0 or self.first_received_at >= 0

    def may_share_an_extent_with(self, other: "_Arrival") -> bool:
        is_like = self.row.form == other.row.form and self.row.created_at == other.row.created_at
        return is_like and self.placement is USUAL and not self.has_hold


def _as_pushed(payload: bytes, document: bytes) -> Row:
    """The row that has this payload and this document."""
    check_stored(payload.strip(), False)
    form, stamp = form_of(payload), read_reserved(document)
    spelt = str(stamp.u_id).encode()
    uuid = read_uuid(spelt) if _is_uuid(spelt) else _ANY_UUID
    created_at = parse_timestamp(stamp.u_created_at, "u_created_at")
    row = Row(payload, form, uuid, created_at if 0 <= created_at < 2**42 else 0)
    if row.document() != document:
        raise UniformError(Code.BAD_VALUE, "`pushed` and `row` differ; edit both, or drop `pushed`")
    return row


def _time_in(text: str | None, what: str) -> int:
    """Negative if there is none."""
    return -1 if text is None else max(parse_timestamp(text, what), 0)


async def import_lines(table: Table, request: Import, limits: QueryLimits, now: int) -> Rows:
    """Up to the first that is refused, so that what goes in has no gaps."""
    before, cause = table.counters.inserted, ""
    for start in range(0, len(request.lines), _LINES_TOGETHER):
        if cause := _import(table, request.lines[start : start + _LINES_TOGETHER], now):
            table.counters.refused += 1
            break
        if table.time_slice.is_over():
            await WAKEUP
    return report([{"Rows": table.counters.inserted - before, "Error": cause}])


def _import(table: Table, lines: list[bytes], now: int) -> str:
    """Says why, if not all went in."""
    arrivals, cause = list[_Arrival](), ""
    try:
        for line in lines:
            arrivals.append(_Arrival(line))
    except UniformError as refusal:
        cause = refusal.cause
    try:
        while arrivals:
            del arrivals[: _add_first(table, arrivals, now)]
    except UniformError as refusal:
        cause = refusal.cause
    return cause


def _add_first(table: Table, arrivals: list[_Arrival], now: int) -> int:
    """One row, or as many as can be one extent. Says how many."""
    first, count, room = arrivals[0], 0, table.size - table.lanes.held
    if room <= 0:
        raise full(table, 1)
    if table.admission is None and not table.store.key_owner.indexes.unique:
        while count < min(room, len(arrivals)) and arrivals[count].may_share_an_extent_with(first):
            count += 1
    rows = [each.row for each in arrivals[: max(count, 1)]]
    payloads = [row.payload for row in rows]
    claim_room(table, payloads, False)
    if count:
        uuids = b"".join([row.uuid for row in rows])
        table.store.push(
            Extent(MISS, 0, first.row.created_at, first.row.form, uuids, payloads), now
        )
    else:
        _add_one(table, first, now)
    table.counters.inserted += len(rows)
    return len(rows)


def _add_one(table: Table, arrival: _Arrival, now: int) -> None:
    priority, is_delayed = arrival.placement.priority, arrival.state == "delayed"
    if priority != USUAL_PRIORITY and (table.admission or table.is_buffer):
        cause = f"every row in a FIFO table or a buffer has priority {USUAL_PRIORITY}"
        raise UniformError(Code.BAD_VALUE, cause)
    due = max(now + arrival.until - table.clock.wall_at(now), now)
    joins_at = due if is_delayed else now
    if table.admission:
        table.admission.add_exported(arrival.row, joins_at if is_delayed else 0, now)
    else:
        placement = USUAL if table.is_buffer else arrival.placement
        table.store.add([arrival.row], [placement], [joins_at], now)
    if arrival.has_hold and not is_delayed:
        _hold(table, table.lanes.by_number[priority - 1].last_id, arrival, due, now)


def _hold(table: Table, row_id: RowId, arrival: _Arrival, due: int, now: int) -> None:
    """Repeats the row's last delivery, under a receipt that nobody has."""
    is_by_sqs = arrival.first_received_at >= 0
    kind = LeaseKind.RECEIVE if is_by_sqs else LeaseKind.CLIENT
    lease = table.leases.mint([row_id], kind, now, arrival.first_received_at)[0]
    lease.attempts, lease.error = arrival.attempts, arrival.error
    table.leases.grant(lease, due)
    if arrival.state == "retrying" or not (arrival.state == "leased" or is_by_sqs):
        table.leases.nack(lease, False, due, now)
