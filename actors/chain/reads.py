"""The read stages.

They work on a loan: the table has hidden the rows but still owns them, and it is the session that
settles, once it has them in their final form and its client is still there.
"""

from msgspec.structs import replace

from uniform.actors import messages as msg
from uniform.actors.chain.copies import mirror
from uniform.actors.chain.job import Job
from uniform.actors.chain.proc import Proc
from uniform.actors.chain.writes import offline
from uniform.actors.results import Item, Loan, Outcome
from uniform.actors.table.indexes import identity_of
from uniform.actors.table.rows import with_columns, without_columns
from uniform.grammar.errors import UniformError
from uniform.grammar.procs import LongPollOptions, ReduceOptions
from uniform.grammar.values import from_json

_TRANSFORMS = ("GUNZIP_ON_READ", "GZIP_ON_READ", "DECRYPT_ON_READ", "ENCRYPT_ON_READ")


async def read(job: Job, request: msg.Read) -> Outcome:
    found = await _find(job, request)
    if isinstance(found, Loan):
        found.is_timed |= any(proc.window for kind in job.setup.procs.values() for proc in kind)
    return found


async def _find(job: Job, request: msg.Read) -> Outcome:
    if deflect := await job.first("DEFLECT_READ"):
        return _patched(deflect, await job.read_from(deflect.dest, request))
    if proc := await job.first("READ_OFFLINE"):
        return offline(job.table, "reads", proc)
    if read_only := await job.first("READ_ONLY"):
        request = replace(request, takes=False)
    found = await job.ask_table(request)
    if not isinstance(found, Loan):
        return found
    await _reduce(job, found)
    if not found.items and request.falls_back:
        fallen_back = await _fall_back(job, request, found)
        if not isinstance(fallen_back, Loan):
            return fallen_back
        found = fallen_back
    for each in (await job.live("LONG_POLL"))[:1]:
        assert isinstance(each.proc.options, LongPollOptions)
        found.poll_ms = each.proc.options.wait_ms
        await job.fired(each.proc, int(not found.items))
        _patched(each.proc, found)
    _patched(read_only, found)
    if found.items:
        await _mirror(job, found)
        await _transform(job, found.items)
    return found


def _patched(proc: Proc | None, found: Outcome) -> Outcome:
    if proc and isinstance(found, Loan):
        for item in found.items:
            item.row = proc.changed(item.row)
    return found


async def _reduce(job: Job, found: Loan) -> None:
    """What is left out of the items is consumed all the same."""
    for each in await job.live("READ_REDUCE"):
        options = each.proc.options
        assert isinstance(options, ReduceOptions)
        kept: dict[object, Item] = {}
        for item in found.items:
            value = from_json(item.row).get(options.reduce_key) if each.matches(item.row) else None
            if value is None:
                kept[item.position] = item
            elif options.reduce_to_latest or identity_of(value) not in kept:
                kept[identity_of(value)] = replace(item, row=each.proc.changed(item.row))
        dropped = len(found.items) - len(kept)
        found.items = sorted(kept.values(), key=lambda item: item.position)
        await job.fired(each.proc, dropped)


async def _fall_back(job: Job, request: msg.Read, empty: Loan) -> Outcome:
    # Two tables may fall back on each other, and being empty is then no error.
    been_empty = (*request.been_empty, job.table)
    procs = await job.live("DEFLECT_READ_ON_EMPTY_RESPONSE")
    if not procs or job.table in request.been_empty:
        return empty
    proc = procs[0].proc
    await job.fired(proc, 1)
    found = _patched(proc, await job.read_from(proc.dest, replace(request, been_empty=been_empty)))
    if isinstance(found, Loan):
        found.sources = empty.sources | found.sources
    return found


async def _mirror(job: Job, found: Loan) -> None:
    if found.lender and (mirrors := await job.live("MIRROR_ON_READ")):
        # The row has served its delay, and its copy need not serve it again.
        rows = [item.row for item in found.items]
        rows = [without_columns(r, "u_delay_ms") if b"u_delay_ms" in r else r for r in rows]
        await mirror(job, mirrors, rows, len(mirrors))


async def _transform(job: Job, items: list[Item]) -> None:
    """A row that cannot be decoded is delivered as stored, yet still encrypted if that is asked."""
    before = {item.position: item.row for item in items}
    spoilt: set[int] = set()
    for kind in _TRANSFORMS:
        for each in await job.live(kind):
            eligible = (i for i in items if kind == "ENCRYPT_ON_READ" or i.position not in spoilt)
            matching = [item for item in eligible if each.matches(item.row)]
            for item in matching:
                try:
                    item.row = each.proc.changed(item.row)
                except UniformError as refusal:
                    job.report(each.proc, refusal, 1)
                    cause = f"proc {each.proc.name}: {refusal.cause}"
                    # As JSON, also for a bare value, or a Redis client would not see the error.
                    item.row = with_columns(before[item.position].lstrip(), {"u_error": cause})
                    spoilt.add(item.position)
            await job.fired(each.proc, len(matching))
