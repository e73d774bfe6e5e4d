"""Mirror copies and automatic replies: rows that a proc adds on account of others."""

from itertools import groupby
from typing import TypeAlias

from uniform.actors.chain.job import Job, Push
from uniform.actors.chain.proc import ActiveProc, Proc
from uniform.actors.messages.results import Partly, Stored, Written
from uniform.actors.rows.row import Row
from uniform.actors.shared.logger import unquoted
from uniform.grammar.errors import Code, UniformError
from uniform.grammar.limits import MAX_COPIES

# A row, after the position of the outcome that depends on it.
Owned: TypeAlias = tuple[int, Row]


def not_yet_fired(job: Job, procs: list[ActiveProc]) -> list[ActiveProc]:
    """A proc does not act on rows that came of its own copies, so a cycle of mirrors ends."""
    fired = job.request_context.fired
    return [each for each in procs if each.proc.name not in fired] if fired else procs


async def mirror(
    job: Job, mirrors: list[ActiveProc], rows: list[Owned], outcomes: list[Written], other_ways: int
) -> None:
    """Each destination gets its copies in the order of the rows. Changes `outcomes`."""
    if any(row.origin for _, row in rows):
        rows = [(owner, row.copy()) for owner, row in rows]
    if len(mirrors) == 1 and mirrors[0].test is None:
        await add_rows(job, mirrors[0].proc, rows, outcomes, 1 + other_ways)
        return
    by_dest: dict[str, list[tuple[Proc, int, Owned]]] = {}
    for owned in rows:
        procs = [each.proc for each in mirrors if each.matches(owned[1])]
        for proc in procs:
            by_dest.setdefault(proc.dest, []).append((proc, len(procs) + other_ways, owned))
    for copies in by_dest.values():
        for (proc, ways), run in groupby(copies, lambda copy: copy[:2]):
            await add_rows(job, proc, [owned for _, _, owned in run], outcomes, ways)


async def add_rows(
    job: Job, proc: Proc, rows: list[Owned], outcomes: list[Written], ways: int
) -> None:
    """Patches and sends each row as a push of its own. Unless the proc is BestEffort, a refusal
    becomes the outcome that depends on the row."""
    if any(type(outcome) is UniformError for outcome in outcomes):
        rows = [each for each in rows if type(outcomes[each[0]]) is not UniformError]
    changed, transaction = (
        proc.changed_all([row for _, row in rows]),
        job.request_context.transaction,
    )
    pushes = [changed] if transaction and transaction.is_merged else [[row] for row in changed]
    for (owner, _), added in zip(rows, await send_on(job, proc, pushes, ways) if rows else ()):
        if type(outcome := outcomes[owner]) is not Stored or outcome.staged is None:
            continue
        if type(added) is Stored:
            outcome.staged += added.staged or ()
        elif isinstance(added, UniformError) and not proc.is_best_effort:
            # Only the first proc on the way is named, as there may be dozens.
            named = "" if job.request_context.fired else f" (proc {proc.name})"
            # A reader may not be meant to see a row's values as they are stored.
            cause = unquoted(added) if proc.kind == "MIRROR_ON_READ" else added.cause
            outcomes[owner] = UniformError(added.code, cause + named, added.about)


async def send_on(job: Job, proc: Proc, pushes: list[Push], ways: int) -> list[Written]:
    """Write new rows to a proc's destination, and count and log those that it refuses."""
    # A row's limit on copies is split among its mirrors, so no graph can double it at every table.
    branches, fired = job.request_context.branches // ways, (*job.request_context.fired, proc.name)
    outcomes: list[Written]
    if branches:
        outcomes = await job.write_to(proc.dest, pushes, branches, fired)
    else:
        cause = f"this row's mirrors branch more than {MAX_COPIES} ways"
        outcomes = [UniformError(Code.LOOP, cause)] * len(pushes)
    for push, outcome in zip(pushes, outcomes):
        if isinstance(outcome, UniformError):
            job.report(proc, outcome, len(push))
        elif type(outcome) is Partly:
            job.report(proc, outcome.refusal, len(push) - outcome.count)
    job.fired(proc, sum(map(len, pushes)))
    return outcomes
