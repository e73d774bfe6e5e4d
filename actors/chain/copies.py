"""Mirror copies and automatic replies: rows that a proc adds, whose fate fails no one."""

from uniform.actors.chain.job import Job, Parcel
from uniform.actors.chain.proc import Live, Proc
from uniform.actors.results import Partly, Written
from uniform.grammar.errors import Code, UniformError
from uniform.grammar.limits import MAX_COPIES


def not_yet_fired(job: Job, procs: list[Live]) -> list[Live]:
    """A proc does not act again on what came of its own work, which ends every cycle."""
    fired = job.trip.fired
    return [each for each in procs if each.proc.name not in fired] if fired else procs


async def mirror(job: Job, mirrors: list[Live], rows: list[bytes], branches: int) -> None:
    for each in mirrors:
        matching = rows if each.test is None else list(filter(each.matches, rows))
        if matching:
            # One by one, so that a copy that is refused does not take the others with it.
            parcels = [[row] for row in each.proc.changed_all(matching)]
            await send_on(job, each.proc, parcels, branches)


async def send_on(job: Job, proc: Proc, parcels: list[Parcel], branches: int) -> list[Written]:
    """Write new rows to a proc's destination, and count and log those that it refuses."""
    # Branches share the allowance, so that no graph can double a row at every table.
    allowance, fired = job.trip.allowance // branches, (*job.trip.fired, proc.name)
    outcomes: list[Written]
    if allowance:
        outcomes = await job.write_to(proc.dest, parcels, allowance, fired)
    else:
        cause = f"this row's mirrors branch more than {MAX_COPIES} ways"
        outcomes = [UniformError(Code.LOOP, cause)] * len(parcels)
    for parcel, outcome in zip(parcels, outcomes):
        if type(outcome) is UniformError:
            job.report(proc, outcome, len(parcel))
        elif type(outcome) is Partly:
            job.report(proc, outcome.refusal, len(parcel) - outcome.count)
    await job.fired(proc, sum(map(len, parcels)))
    return outcomes
