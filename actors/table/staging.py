"""The requests by which a chain stores rows in several tables together: Lock, Stage and Commit.

Stage makes every check that can refuse a push. The table serves nobody else until Commit, which
therefore cannot fail.
"""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext

from uniform.actors.messages.limits import QueryLimits
from uniform.actors.messages.requests import Commit, Lock, Stage
from uniform.actors.messages.results import Appended, Done, FifoOutcome, Stored, Written
from uniform.actors.rows.dedup_entries import DedupEntry
from uniform.actors.rows.row import Row
from uniform.actors.table import writes
from uniform.actors.table.staged import Staged, StagedPush
from uniform.actors.table.table import Table
from uniform.grammar.errors import UniformError

_NOTHING_LENT = nullcontext()


async def lock(table: Table, lock: Lock, limits: QueryLimits, now: int) -> Done:
    """A long handler, as only after one of those does the backlog look whether it is idle."""
    table.is_locked = True
    return Done()


def stage(table: Table, stage: Stage, limits: QueryLimits, now: int) -> Appended:
    outcomes: list[Written] = []
    for rows in stage.pushes:
        try:
            outcomes.append(_stage(table, rows, now, stage.is_transient and not table.is_buffer))
        except UniformError as refusal:
            table.staged.refused += len(rows)
            outcomes.append(refusal.with_traceback(None))
    return Appended(outcomes)


def _stage(table: Table, rows: list[Row], now: int, is_transient: bool) -> Stored:
    staged, count = table.staged, len(rows)
    placements = writes.placements_of(table, rows)
    marks: list[FifoOutcome] | None = None
    fresh: dict[bytes, DedupEntry] = {}
    if table.admission:
        wall = table.clock.wall_at(now)
        marks, rows, fresh = table.admission.examine(
            rows, placements, now, wall, staged.dedup_entries
        )
    if rows and table.lanes.held + staged.rows + len(rows) > table.size:
        raise writes.full(table, len(rows))
    writes.claim_room(table, [row.payload for row in rows], any(row.origin for row in rows[:1]))
    with _former_keys_lent(table, rows):
        table.store.hold_keys(rows)
    staged.rows += len(rows)
    staged.dedup_entries.update(fresh)
    staged.pushes.append(StagedPush(rows, count, placements, [*fresh.values()], is_transient))
    return Stored(count, 0, table.name, marks, [(table.name, len(staged.pushes) - 1)])


def commit(table: Table, commit: Commit, limits: QueryLimits, now: int) -> Appended:
    """Answers for the pushes that are kept."""
    staged, table.staged, table.is_locked = table.staged, Staged(), False
    for push in staged.pushes:
        table.store.release_keys(push.rows)
    kept = [staged.pushes[at] for at in commit.kept]
    if commit.is_final:
        dropped = sum(push.count for push in staged.pushes) - sum(push.count for push in kept)
        table.counters.refused += staged.refused + dropped
    return Appended([_store(table, push, now) for push in kept])


def _store(table: Table, push: StagedPush, now: int) -> Stored:
    if table.admission:
        table.admission.accept(push.rows, push.dedup_entries, now)
    else:
        with _former_keys_lent(table, push.rows):
            writes.place(table, push.rows, push.placements, now, push.is_transient)
    table.counters.inserted += len(push.rows)
    table.counters.deduplicated += push.count - len(push.rows)
    return Stored(push.count, table.lanes.ready, table.name)


def _former_keys_lent(table: Table, rows: list[Row]) -> AbstractContextManager[None]:
    """Only a row that comes out of the table's buffer has a former self that holds its keys."""
    return _lending(table, rows) if rows and rows[0].origin else _NOTHING_LENT


@contextmanager
def _lending(table: Table, rows: list[Row]) -> Iterator[None]:
    former = writes.lend_former_keys(table, rows)
    try:
        yield
    finally:
        if former:
            table.store.lend_keys(former, False)
