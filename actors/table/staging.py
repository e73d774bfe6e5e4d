"""The requests by which a chain stores rows in several tables together: Lock, Stage and Commit.

Stage makes every check that can refuse a push. The table serves nobody else until Commit, which
therefore cannot fail.
"""

from uniform.actors.messages.limits import QueryLimits
from uniform.actors.messages.requests import Commit, Lock, Stage
from uniform.actors.messages.results import Appended, DedupOutcome, Done, Stored, Written
from uniform.actors.rows.dedup_entries import DedupEntry
from uniform.actors.rows.row import USUAL, Row
from uniform.actors.table import writes
from uniform.actors.table.staged import Staged, StagedPush
from uniform.actors.table.table import Table
from uniform.grammar.errors import UniformError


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
            table.note_refusal(refusal, now)
            outcomes.append(refusal.with_traceback(None))
    return Appended(outcomes)


def _stage(table: Table, rows: list[Row], now: int, is_transient: bool) -> Stored:
    staged, count = table.staged, len(rows)
    placements = writes.placements_of(table, rows)
    marks: list[DedupOutcome] | None = None
    fresh: dict[bytes, DedupEntry] | None = None
    if table.admission:
        wall = table.clock.wall_at(now)
        marks, rows, fresh = table.admission.examine(
            rows, placements, now, wall, staged.dedup_entries
        )
    elif table.drops_duplicates:
        marks, rows, placements, fresh = writes.without_duplicates(
            table, rows, placements, now, is_transient
        )
    if rows and table.lanes.held + staged.rows + len(rows) > table.size:
        raise writes.full(table, len(rows))
    is_a_move = len(rows) > 0 and rows[0].origin is not None
    writes.claim_room(table, [row.payload for row in rows], is_a_move)
    former = writes.lend_former_keys(table, rows) if is_a_move else None
    try:
        table.store.hold_keys(rows)
    finally:
        writes.return_former_keys(table, former)
    staged.rows += len(rows)
    if fresh:
        staged.dedup_entries.update(fresh)
    entries = [*fresh.values()] if fresh else []
    staged.pushes.append(StagedPush(rows, count, placements, entries, is_transient))
    is_plain = marks is None and not table.delay_ms and all(p is USUAL for p in placements)
    return Stored(
        count, count if is_plain else 0, table.name, marks, [(table.name, len(staged.pushes) - 1)]
    )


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
        former = writes.lend_former_keys(table, push.rows) if push.rows else None
        try:
            writes.place(table, push.rows, push.placements, now, push.is_transient)
        finally:
            writes.return_former_keys(table, former)
        table.dedup.remember(push.dedup_entries)
    table.counters.inserted += len(push.rows)
    table.counters.deduplicated += push.count - len(push.rows)
    return Stored(push.count, table.lanes.ready, table.name)
