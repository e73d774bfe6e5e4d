"""MIRROR_ON_READ. A read only notes what is to be copied. Once its session knows which rows it will
deliver, their copies are stored, and the rows taken, in one transaction."""

from uniform.actors.chain.copies import mirror
from uniform.actors.chain.job import Job, Push
from uniform.actors.chain.together import together
from uniform.actors.messages import requests as msg
from uniform.actors.messages.results import Done, Finished, Reservation, Stored, ToMirror, Written
from uniform.actors.rows.documents import without_delay
from uniform.actors.rows.row import Row
from uniform.grammar.errors import UniformError, internal_error


async def note_copies(job: Job, found: Reservation, rows: dict[int, Row]) -> None:
    """`rows` are by their positions in the reservation."""
    mirrors = [e for e in await job.active("MIRROR_ON_READ") if any(map(e.matches, rows.values()))]
    if mirrors:
        found.to_mirror.append(ToMirror(job.table, [each.proc.name for each in mirrors], rows))
        # The pause comes before the rows are taken, so a client that hangs up in it loses none.
        job.pause_ms += sum(each.proc.options.post_wait_ms for each in mirrors)


async def finish_read(job: Job, request: msg.FinishRead) -> Finished | Done | UniformError:
    async def attempt(_: list[Push]) -> list[Written]:
        staged: list[tuple[str, int]] = []
        if not job.has_locked(request.finish.table, request.source):
            return [internal_error()]
        for chain, copies in request.copies:
            outcome = await job.ask_chain(chain, copies)
            if not isinstance(outcome, Stored):
                return [outcome if isinstance(outcome, UniformError) else internal_error()]
            staged += outcome.staged or ()
        return [Stored(0, 0, staged=staged)]

    [outcome] = await together(job, [[]], attempt, [(request.source, request.finish)])
    if isinstance(outcome, UniformError):
        return outcome
    return job.finished or Done()


async def stage_copies(job: Job, request: msg.MirrorRead) -> Written:
    mirrors = job.named("MIRROR_ON_READ", request.procs)
    rows = [(0, Row(without_delay(row.document()))) for row in request.rows]
    outcomes: list[Written] = [Stored(len(rows), 0, staged=[])]
    await mirror(job, mirrors, rows, outcomes, other_ways=0)
    return outcomes[0]
