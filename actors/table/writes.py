"""The statements that store rows.

Each does everything that can fail before it changes anything, so an error leaves the table whole.
"""

from functools import partial

from uniform.actors.messages.limits import QueryLimits
from uniform.actors.messages.requests import Append, ExpectColumns, MoveIn, RecordChanges
from uniform.actors.messages.results import (
    Appended,
    DedupOutcome,
    Done,
    Moved,
    Stored,
    Written,
)
from uniform.actors.messages.runs import Counts, Pushes
from uniform.actors.rows.dedup_entries import DedupEntry
from uniform.actors.rows.extent import Extent
from uniform.actors.rows.ids import MISS
from uniform.actors.rows.intake import admit, common_form, placement_of, placement_when_moved
from uniform.actors.rows.malformed import check_opaque
from uniform.actors.rows.row import USUAL, Placement, Row
from uniform.actors.rows.stamps import IRREGULAR, WHOLE
from uniform.actors.runtime.task import WAKEUP
from uniform.actors.shared.quota import ROW_OVERHEAD
from uniform.actors.table.table import Table
from uniform.grammar.errors import Code, UniformError, no_such
from uniform.grammar.predicates import STAMP_COLUMNS
from uniform.grammar.statements import Insert


def insert(table: Table, insert: Insert, limits: QueryLimits, now: int) -> Stored:
    values = insert.values
    try:
        claim_room(table, values, False)
        if _push_as_they_are(table, values, now):
            return Stored(len(values), table.lanes.ready, table.name)
        return _add(table, admit(values, table.uuids, table.clock.wall_at(now)), now, False)
    except UniformError as refusal:
        table.counters.refused += len(values)
        table.note_refusal(refusal, now)
        raise


def pushes(table: Table, run: Pushes, limits: QueryLimits, now: int) -> Counts:
    """While clients are waiting it takes only the first, so that they get their turn."""
    values = run.values[:1] if table.store.is_watched else run.values
    if (lengths := push_all(table, values, now)) is not None:
        return lengths
    counts: list[int | UniformError] = []
    for value in values:
        try:
            counts.append(max(insert(table, Insert(table.name, [value]), limits, now).length, 1))
        except UniformError as refusal:
            counts.append(refusal.with_traceback(None))
            if run.stops_at_refusal:
                break
    return Counts(counts, may_refuse=True)


def push_all(table: Table, values: list[bytes], now: int) -> Counts | None:
    """As one extent. None if each needs an outcome of its own, and nothing has then changed."""
    try:
        claim_room(table, values, False)
        if not _push_as_they_are(table, values, now):
            return None
    except UniformError:
        return None
    counts: list[int | UniformError] = []
    for length in range(table.lanes.ready - len(values), table.lanes.ready):
        counts.append(length + 1)
    return Counts(counts)


def append(table: Table, append: Append, limits: QueryLimits, now: int) -> Appended:
    outcomes: list[Written] = []
    is_transient = append.is_transient and not table.is_buffer
    if len(append.pushes) > 1 and not is_transient and _append_as_one(table, append.pushes, now):
        ready = table.lanes.ready
        for length in range(ready - len(append.pushes), ready):
            outcomes.append(Stored(1, length + 1, table.name))
        return Appended(outcomes)
    for rows in append.pushes:
        former = lend_former_keys(table, rows)
        try:
            claim_room(table, [row.payload for row in rows], rows[0].origin is not None)
            outcomes.append(_add(table, rows, now, is_transient))
        except UniformError as refusal:
            table.counters.refused += len(rows)
            table.note_refusal(refusal, now)
            outcomes.append(refusal.with_traceback(None))
        finally:
            return_former_keys(table, former)
    return Appended(outcomes)


def _append_as_one(table: Table, pushes: list[list[Row]], now: int) -> bool:
    """As one extent, if they are new rows that are all alike, and all fit. Says whether it did."""
    if table.drops_duplicates or table.delay_ms or any([len(each) != 1 for each in pushes]):
        return False
    rows = [each[0] for each in pushes]
    try:
        if not _are_alike(rows, placements := placements_of(table, rows)):
            return False
        claim_room(table, [row.payload for row in rows], False)
        place(table, rows, placements, now, False)
    except UniformError:
        return False
    table.counters.inserted += len(rows)
    return True


def lend_former_keys(table: Table, rows: list[Row]) -> Row | None:
    """For a row out of the table's own buffer. Gives its former self, which must get them back."""
    origin, buffer = rows[0].origin, table.store.buffer
    if buffer is None or origin is None or origin.table != -table.number:
        return None
    former = buffer.lanes.row(origin.row_id)
    table.store.lend_keys(former, True)
    return former


def return_former_keys(table: Table, former: Row | None) -> None:
    if former is not None:
        table.store.lend_keys(former, False)


def expect_columns(table: Table, expect: ExpectColumns, limits: QueryLimits, now: int) -> Done:
    table.column_reader = expect.reader
    return Done()


def record_changes(table: Table, request: RecordChanges, limits: QueryLimits, now: int) -> Done:
    table.store.is_journalled = table.journal.is_recording
    return Done()


async def move_in(table: Table, move: MoveIn, limits: QueryLimits, now: int) -> Moved:
    """Row by row, so that one duplicate key does not hold back the others."""
    refusals: list[UniformError | None] = []
    for row in move.rows:
        if table.lanes.held >= table.size:
            return Moved(refusals + [full(table, 1)] * (len(move.rows) - len(refusals)))
        try:
            claim_room(table, [row.payload], True)
            if table.admission:
                table.admission.move_in(row, now)
            else:
                table.store.add([row], [placement_when_moved(row)], [now], now)
            table.counters.inserted += 1
            refusals.append(None)
        except UniformError as refusal:
            refusals.append(refusal.with_traceback(None))
        if table.time_slice.is_over():
            await WAKEUP
    return Moved(refusals)


def claim_room(table: Table, payloads: list[bytes], is_a_move: bool) -> None:
    """A row that moves between tables needs no more memory."""
    count, size, is_starting = len(payloads), 0, table.activity.is_starting
    # Duplicates are dropped first, and need no room.
    if not table.drops_duplicates:
        _check_size(table, count)
    for payload in payloads:
        size += len(payload)
    if not (is_a_move or is_starting):
        table.quota.claim(size + count * ROW_OVERHEAD)
    table.journal.claim(size, count, is_starting)


def _push_as_they_are(table: Table, values: list[bytes], now: int) -> bool:
    """As one extent, if none of the values needs a look of its own. Says whether it did."""
    form = IRREGULAR if table.drops_duplicates or table.delay_ms else common_form(values)
    if form == IRREGULAR:
        return False
    uuids = table.uuids.take(len(values))
    table.store.push(Extent(MISS, 0, table.clock.wall_at(now), form, uuids, values), now)
    table.counters.inserted += len(values)
    return True


def placements_of(table: Table, rows: list[Row]) -> list[Placement]:
    """Raises UniformError for a row whose columns the table cannot use."""
    reader = "option DedupKey" if table.dedup.column else table.column_reader
    for index in table.store.key_owner.indexes.every:
        if index.column not in STAMP_COLUMNS:
            reader = "index " + index.name
    if reader:
        check_opaque(rows, reader)
    # A buffer keeps the order of arrival; priorities and delays are for its table.
    return [USUAL if table.is_buffer else placement_of(row) for row in rows]


def place(
    table: Table, rows: list[Row], placements: list[Placement], now: int, is_transient: bool
) -> None:
    if len(rows) > 1 and not (is_transient or table.delay_ms) and _are_alike(rows, placements):
        uuids, payloads = b"".join([row.uuid for row in rows]), [row.payload for row in rows]
        table.store.push(Extent(MISS, 0, rows[0].created_at, rows[0].form, uuids, payloads), now)
        return
    wall = table.clock.wall_at(now)
    dues = [placement.due(now, wall, table.delay_ms) for placement in placements]
    table.store.add(rows, placements, dues, now, is_transient)


def _are_alike(rows: list[Row], placements: list[Placement]) -> bool:
    """Whether they can be one extent. A document has yet to be taken apart."""
    form, created_at = rows[0].form, rows[0].created_at
    for row, placement in zip(rows, placements):
        if placement is not USUAL or row.origin or row.form != form or row.created_at != created_at:
            return False
    return form != WHOLE


def without_duplicates(
    table: Table, rows: list[Row], placements: list[Placement], now: int, is_transient: bool
) -> tuple[list[DedupOutcome] | None, list[Row], list[Placement], dict[bytes, DedupEntry]]:
    """By the DedupKey. A transient row is lost in a crash, so its key must not be remembered."""
    if is_transient:
        return None, rows, placements, {}
    outcomes, fresh = table.dedup.examine(rows, now, table.staged.dedup_entries)
    kept = [at for at, outcome in enumerate(outcomes) if not outcome.is_duplicate]
    return outcomes, [rows[at] for at in kept], [placements[at] for at in kept], fresh


def _add(table: Table, rows: list[Row], now: int, is_transient: bool) -> Stored:
    placements, held = placements_of(table, rows), table.lanes.held
    outcomes: list[DedupOutcome] | None = None
    if table.admission:
        wall = table.clock.wall_at(now)
        outcomes = table.admission.add(rows, placements, now, wall, partial(_check_size, table))
    elif table.drops_duplicates:
        outcomes, new, placements, fresh = without_duplicates(
            table, rows, placements, now, is_transient
        )
        _check_size(table, len(new))
        place(table, new, placements, now, is_transient)
        table.dedup.remember(fresh.values())
    else:
        place(table, rows, placements, now, is_transient)
    table.counters.inserted += table.lanes.held - held
    table.counters.deduplicated += len(rows) - (table.lanes.held - held)
    return Stored(len(rows), table.lanes.ready, table.name, outcomes)


def _check_size(table: Table, count: int) -> None:
    if count and table.lanes.held + count > table.size:
        raise full(table, count)


def full(table: Table, wanted: int) -> UniformError:
    if table.is_retired:
        return no_such("Table", table.name, ())
    held, size = table.lanes.held + table.staged.rows, table.size
    cause = f"Table full: '{table.name}' holds {held} of {size} rows and cannot take {wanted} more"
    return UniformError(Code.TABLE_FULL, cause)
