"""UPDATE. Every check comes before the first change, so it edits all of its rows or none."""

from itertools import islice

from uniform.actors.messages.limits import QueryLimits
from uniform.actors.messages.requests import Edit
from uniform.actors.messages.results import Affected
from uniform.actors.rows.documents import with_columns, without_columns
from uniform.actors.rows.ids import RowId
from uniform.actors.rows.intake import admit, placement_of, placement_when_moved
from uniform.actors.rows.row import Row
from uniform.actors.rows.segment import SEGMENT_ROWS
from uniform.actors.rows.states import DELAYED, GONE, LEASED
from uniform.actors.runtime.memory import draining, untracked
from uniform.actors.runtime.task import WAKEUP
from uniform.actors.store.edits import replace_rows
from uniform.actors.store.indexes import Index
from uniform.actors.table import reads
from uniform.actors.table.table import Table
from uniform.grammar.errors import Code, UniformError, brief
from uniform.grammar.formats.times import format_timestamp
from uniform.grammar.limits import LIMITS
from uniform.grammar.options.procs import is_among
from uniform.grammar.values import Fields, Value, to_json

_TIMING = {"u_run_at", "u_delay_ms"}
_SCHEDULE = {*_TIMING, "u_priority"}


async def update(table: Table, edit: Edit, limits: QueryLimits, now: int) -> Affected:
    wall = table.clock.wall_at(now)
    changes: Fields = dict(edit.update.changes)
    changes |= dict.fromkeys(edit.update.to_now, format_timestamp(wall))
    [given] = admit([to_json(changes)], table.uuids, wall)
    reschedules, is_timed = not _SCHEDULE.isdisjoint(changes), not _TIMING.isdisjoint(changes)
    if reschedules and table.admission:
        raise UniformError(Code.BAD_VALUE, "a row in a FIFO table cannot be rescheduled")
    _check_transforms(edit, table.name, changes)
    if "u_source" in changes:
        _check_transforms(edit, str(changes["u_source"]), changes)
    edited: list[tuple[RowId, Row]] = untracked([])
    size = 0
    for row_id in await reads.search(table, edit.update, limits, now):
        if reschedules and table.lanes.state_of(row_id) is LEASED:
            cause = "a leased row cannot be rescheduled; add u_state != 'leased'"
            raise UniformError(Code.BAD_VALUE, cause)
        row = _edited(table.lanes.row(row_id), edit, changes, is_timed)
        table.quota.claim(len(row.payload))
        size += len(row.payload)
        edited.append((row_id, row))
        if table.time_slice.is_over():
            await WAKEUP
    _check_keys(table, edited, changes)
    if reschedules:
        await _check_kept_keys(table, edited, changes)
    table.journal.claim(size, len(edited), False)
    due = placement_of(given).due(now, wall) if is_timed else None
    count, left = len(edited), draining(edited)
    while some := list(islice(left, SEGMENT_ROWS)):
        if reschedules:
            for row_id, row in some:
                _reschedule(table, row_id, row, due, now)
        else:
            replace_rows(table.store, some)
        if table.time_slice.is_over():
            await WAKEUP
    return Affected(count)


def _edited(row: Row, edit: Edit, changes: Fields, is_timed: bool) -> Row:
    # A dead letter is redriven as it is stored, past the procs of the table that it came from.
    if edit.transformed and b"u_source" in row.payload:
        _check_dead_letter(edit, row.fields(), changes)
    document = with_columns(row.document(), changes)
    if is_timed:
        document = without_columns(document, *_TIMING.difference(changes))
    if len(document) > LIMITS.stored_bytes:
        raise UniformError(Code.TOO_LARGE, f"a row would pass {LIMITS.stored_bytes} bytes")
    return Row(document)


def _check_dead_letter(edit: Edit, fields: Fields, changes: Fields) -> None:
    source = str(fields.get("u_source"))
    _check_transforms(edit, source, changes)
    if changes.get("u_source", source) == source:
        return
    # Without its source, nothing would say which of its columns a later UPDATE must leave alone.
    for proc, name in _transformed_among(edit, source, fields):
        cause = f"UPDATE cannot set u_source, as proc {proc} encrypts or compresses {brief(name)}"
        raise UniformError(Code.UNSUPPORTED, f"{cause}; use REDRIVE ... TO", "u_source")


def _check_transforms(edit: Edit, table: str, changes: Fields) -> None:
    for proc, name in _transformed_among(edit, table, changes):
        cause = f"UPDATE cannot set {brief(name)}, which proc {proc} encrypts or compresses"
        raise UniformError(Code.UNSUPPORTED, cause, name)


def _transformed_among(edit: Edit, table: str, fields: Fields) -> list[tuple[str, str]]:
    """Each column that one of the table's procs encrypts or compresses, after that proc's name."""
    procs = edit.transformed.get(table, {})
    return [(proc, name) for proc in procs for name in fields if is_among(name, procs[proc])]


def _check_keys(table: Table, edited: list[tuple[RowId, Row]], changes: Fields) -> None:
    """Every row gets the same value, so two of them tell as much as all."""
    for index in [each for each in table.store.indexes.unique if each.column in changes]:
        old = [table.lanes.row(row_id).fields().get(index.column) for row_id, _ in edited[:2]]
        _check_free_of(index, old, [changes[index.column]] * len(old))


async def _check_kept_keys(table: Table, edited: list[tuple[RowId, Row]], changes: Fields) -> None:
    """A pop that was put back may repeat a key. Such a row, once out, could not be added again."""
    for index in [each for each in table.store.indexes.unique if each.column not in changes]:
        for row_id, row in edited:
            old = table.lanes.row(row_id).fields().get(index.column)
            _check_free_of(index, [old], [row.fields().get(index.column)])
            if table.time_slice.is_over():
                await WAKEUP


def _check_free_of(index: Index, old: list[Value], new: list[Value]) -> None:
    for value in old:
        index.release_key(value)
    try:
        index.check_free(new)
    finally:
        for value in old:
            index.hold_key(value)


def _reschedule(table: Table, row_id: RowId, row: Row, due: int | None, now: int) -> None:
    """It goes to the end of its lane, with its attempts and its last error."""
    lanes, last = table.lanes, table.leases.last_hold(row_id)
    if due is None:
        due = last.due if lanes.state_of(row_id) is DELAYED else now
    is_transient, placement = lanes.extent_of(row_id).is_transient, placement_when_moved(row)
    has_been_tried = last.attempts > 0 or last.error != b""
    table.store.set_state(row_id, GONE)
    table.store.add([row], [placement], [now if has_been_tried else due], now, is_transient)
    if has_been_tried:
        table.leases.carry_over(last, lanes.by_number[placement.priority - 1].last_id, due, now)
