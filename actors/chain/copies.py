"""Mirror copies and automatic replies: rows that a proc adds, whose fate fails no one."""

from itertools import groupby

from uniform.actors.chain.job import Job, Push
from uniform.actors.chain.proc import ActiveProc, Proc
from uniform.actors.messages.results import Partly, Written
from uniform.actors.rows.row import Row
from uniform.grammar.errors import Code, UniformError
from uniform.grammar.limits import MAX_COPIES


def not_yet_fired(job: Job, procs: list[ActiveProc]) -> list[ActiveProc]:
    """A proc does not act again on what came of its own work, which ends every cycle."""
    fired = job.request_context.fired
    return [each for each in procs if each.proc.name not in fired] if fired else procs


async def mirror(job: Job, mirrors: list[ActiveProc], rows: list[Row], other_ways: int) -> None:
    """Each destination gets its copies in the order of the rows. Each copy is a push of its own,
    so that one that is refused does not take the others with it."""
    rows = [row.copy() for row in rows]
    if len(mirrors) == 1 and mirrors[0].test is None and rows:
        proc = mirrors[0].proc
        await send_on(job, proc, [[row] for row in proc.changed_all(rows)], 1 + other_ways)
        return
    by_dest: dict[str, list[tuple[Proc, int, Row]]] = {}
    for row in rows:
        procs = [each.proc for each in mirrors if each.matches(row)]
        for proc in procs:
            by_dest.setdefault(proc.dest, []).append((proc, len(procs) + other_ways, row))
    for copies in by_dest.values():
        for (proc, ways), run in groupby(copies, lambda copy: copy[:2]):
            await send_on(job, proc, [[proc.changed(row)] for _, _, row in run], ways)


async def send_on(job: Job, proc: Proc, pushes: list[Push], ways: int) -> list[Written]:
    """Write new rows to a proc's destination, and count and log those that it refuses."""
    # The ways that a row takes share its allowance, so no graph can double it at every table.
    branches, fired = job.request_context.branches // ways, (*job.request_context.fired, proc.name)
    outcomes: list[Written]
    if branches:
        outcomes = await job.write_to(proc.dest, pushes, branches, fired)
    else:
        cause = f"this row's mirrors branch more than {MAX_COPIES} ways"
        outcomes = [UniformError(Code.LOOP, cause)] * len(pushes)
    for push, outcome in zip(pushes, outcomes):
        if type(outcome) is UniformError:
            job.report(proc, outcome, len(push))
        elif type(outcome) is Partly:
            job.report(proc, outcome.refusal, len(push) - outcome.count)
    job.fired(proc, sum(map(len, pushes)))
    return outcomes
