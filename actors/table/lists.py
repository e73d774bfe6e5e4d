"""Redis's commands that go by a row's value, and those about a table as a key."""

from uniform.actors.messages import lists as msg
from uniform.actors.messages.limits import NO_LIMITS, QueryLimits
from uniform.actors.messages.results import Affected, Positions, Scalar
from uniform.actors.rows.ids import MISS, RowId
from uniform.actors.runtime.task import WAKEUP
from uniform.actors.table import reads
from uniform.actors.table.table import Table
from uniform.grammar.statements import Delete


def key_type(table: Table, request: msg.KeyType, limits: QueryLimits, now: int) -> Scalar:
    return Scalar("type", "list" if table.lanes.ready else "none")


async def delete_key(
    table: Table, request: msg.DeleteKey, limits: QueryLimits, now: int
) -> Affected:
    """It spares the rows that are not ready, which an LRANGE just before it has not shown."""
    if table.lanes.ready == table.lanes.held and not table.drops_duplicates:
        return await reads.truncate(table, request, limits, now)
    return await reads.delete(table, Delete(table.name), NO_LIMITS, now)


async def find(table: Table, request: msg.FindValue, limits: QueryLimits, now: int) -> Positions:
    ready, skipped = table.lanes.ready, abs(request.rank) - 1
    compared = min(request.most_compared or ready, ready)
    stop = skipped + request.most if request.most else ready
    if request.rank > 0:
        found = await _matches(table, request.value, 0, compared, stop, now)
    else:
        found = (await _matches(table, request.value, ready - compared, ready, ready, now))[::-1]
    return Positions([position for position, _ in found[skipped:stop]])


async def remove(table: Table, request: msg.RemoveValue, limits: QueryLimits, now: int) -> Affected:
    ready, count = table.lanes.ready, request.count
    found = await _matches(table, request.value, 0, ready, count if count > 0 else ready, now)
    row_ids = [row_id for _, row_id in (found[count:] if count < 0 else found)]
    count = len(row_ids)
    await table.store.remove_all(row_ids)
    table.counters.deleted += count
    return Affected(count)


async def _matches(
    table: Table, value: bytes, start: int, stop: int, most: int, now: int
) -> list[tuple[int, RowId]]:
    """The position and id of each row that was pushed as this value, or would pop as it."""
    found: list[tuple[int, RowId]] = []
    lanes, position, may_have_stamp = table.lanes, start, value.find(b'"u_id"') >= 0
    for row_id in table.store.candidates(None, start, now):
        if position >= stop or len(found) >= most:
            break
        if row_id != MISS:
            row = lanes.row(row_id)
            if row.as_pushed(True) == value or (may_have_stamp and row.as_pushed(False) == value):
                found.append((position, row_id))
            position += 1
        if table.time_slice.is_over():
            await WAKEUP
    return found
