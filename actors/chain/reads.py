"""The read stages.

They work on a reservation: the table has hidden the rows but still owns them. The session finishes
it, once it has them in their final form and its client is still there.
"""

from msgspec.structs import replace

from uniform.actors.chain.envelope import key_is_missing
from uniform.actors.chain.job import Job
from uniform.actors.chain.proc import Proc
from uniform.actors.chain.read_copies import note_copies
from uniform.actors.chain.writes import offline
from uniform.actors.messages import requests as msg
from uniform.actors.messages.limits import least
from uniform.actors.messages.results import Item, Outcome, Reservation
from uniform.actors.rows.documents import with_columns
from uniform.actors.rows.keys import identity_of
from uniform.actors.rows.row import Row
from uniform.grammar.errors import Code, UniformError, brief
from uniform.grammar.expressions import columns_in
from uniform.grammar.limits import LIMITS
from uniform.grammar.options.procs import EncryptOptions, LongPollOptions, ReduceOptions, is_among
from uniform.grammar.statements import Count, Query, TableStatement
from uniform.grammar.values import Fields

_TRANSFORMS = ("GUNZIP_ON_READ", "GZIP_ON_READ", "DECRYPT_ON_READ", "ENCRYPT_ON_READ")
_LAST_STAGES = (*_TRANSFORMS, "MIRROR_ON_READ")


async def read(job: Job, request: msg.Read) -> Outcome:
    found = await _find(job, request)
    if isinstance(found, Reservation):
        found.recheck_ms = least(found.recheck_ms, job.setup.recheck_ms)
    return found


async def _find(job: Job, request: msg.Read) -> Outcome:
    """Each stage is looked for before it is awaited, as a coroutine costs far more than a look."""
    if job.has("DEFLECT_READ") and (deflect := await job.first("DEFLECT_READ")):
        return await _patched(job, deflect, await job.read_from(deflect.dest, request))
    if job.has("READ_OFFLINE") and (proc := await job.first("READ_OFFLINE")):
        return offline(job.table, "reads", proc)
    if job.has("ENCRYPT_ON_READ") and (refusal := await probing(job, request.query)):
        return refusal
    if job.setup.keyless_reader and not isinstance(request.query, Count):
        return key_is_missing(job.setup.keyless_reader)
    is_pop = request.takes
    read_only = await job.first("READ_ONLY") if job.has("READ_ONLY") else None
    if read_only:
        request = replace(request, takes=False)
    found = await job.ask_table(request)
    if not isinstance(found, Reservation):
        return found
    if job.has("READ_REDUCE"):
        await _reduce(job, found)
    if not found.items:
        fallen_back = await _fall_back(job, request, found)
        if not isinstance(fallen_back, Reservation):
            return fallen_back
        found = fallen_back
    for each in (await job.active("LONG_POLL"))[:1] if is_pop and job.has("LONG_POLL") else ():
        assert isinstance(each.proc.options, LongPollOptions)
        found.poll_ms = each.proc.options.wait_ms
        job.fired(each.proc, int(not found.items))
        await _patched(job, each.proc, found)
    if read_only:
        await _patched(job, read_only, found)
    if found.items and not job.setup.procs.keys().isdisjoint(_LAST_STAGES):
        # The mirror gets the rows as they are here, but only those that turn out to be delivered.
        before = {item.position: item.row for item in found.items}
        await _transform(job, found, before, _error_columns(request))
        if found.reserved_in and job.has("MIRROR_ON_READ"):
            await note_copies(
                job, found, {item.position: before[item.position] for item in found.items}
            )
    return found


async def probing(job: Job, query: TableStatement) -> UniformError | None:
    """A WHERE sees rows as stored, so with a few guesses it could spell out an encrypted column."""
    if not isinstance(query, Query) or "ENCRYPT_ON_READ" not in job.setup.procs:
        return None
    tested = sorted(columns_in(query.where))
    for each in await job.active("ENCRYPT_ON_READ") if tested else ():
        assert isinstance(each.proc.options, EncryptOptions)
        for column in tested:
            if is_among(column, each.proc.options.columns()):
                cause = f"WHERE cannot test {brief(column)}, which proc {each.proc.name} encrypts"
                return UniformError(Code.UNSUPPORTED, cause, column)
    return None


async def _patched(job: Job, proc: Proc | None, found: Outcome) -> Outcome:
    if proc and isinstance(found, Reservation):
        for item in found.items:
            await job.step()
            item.row = proc.changed(item.row)
    return found


async def _reduce(job: Job, found: Reservation) -> None:
    """The duplicates that READ_REDUCE leaves out of the result are still consumed."""
    for each in await job.active("READ_REDUCE"):
        options = each.proc.options
        assert isinstance(options, ReduceOptions)
        kept: dict[object, Item] = {}
        for item in found.items:
            await job.step()
            value = item.row.fields().get(options.reduce_key) if each.matches(item.row) else None
            if value is None:
                kept[item.position] = item
            elif options.reduce_to_latest or identity_of(value) not in kept:
                kept[identity_of(value)] = replace(item, row=each.proc.changed(item.row))
        dropped = len(found.items) - len(kept)
        found.items = sorted(kept.values(), key=lambda item: item.position)
        job.fired(each.proc, dropped)


async def _fall_back(job: Job, request: msg.Read, empty: Reservation) -> Outcome:
    # Two tables may fall back on each other, and being empty is then no error.
    been_empty = (*request.been_empty, job.table)
    if job.table in request.been_empty:
        return empty
    if (proc := await job.first("DEFLECT_READ_ON_EMPTY_RESPONSE")) is None:
        return empty
    found = await _patched(
        job, proc, await job.read_from(proc.dest, replace(request, been_empty=been_empty))
    )
    if isinstance(found, Reservation):
        found.sources = empty.sources | found.sources
    return found


def _error_columns(request: msg.Read) -> tuple[str, ...]:
    return ("u_error", msg.UNREADABLE) if request.marks_unreadable else ("u_error",)


async def _transform(
    job: Job, found: Reservation, before: dict[int, Row], error_columns: tuple[str, ...]
) -> None:
    """A row that cannot be decoded is delivered as stored. Every ENCRYPT_ON_READ then applies to
    it, for its case may rest on the very columns that could not be decoded."""
    spoilt: set[int] = set()
    room = LIMITS.gunzip_bytes
    for kind in _TRANSFORMS:
        for each in await job.active(kind) if job.has(kind) else ():
            matched = 0
            for at, item in enumerate(found.items):
                await job.step()
                if room < 0 and at > 0 and kind == "GUNZIP_ON_READ":
                    found.unread += [later.position for later in found.items[at:]]
                    found.items = found.items[:at]
                    break
                is_spoilt = item.position in spoilt
                if kind == "ENCRYPT_ON_READ" if is_spoilt else each.matches(item.row):
                    matched, size = matched + 1, len(item.row.payload)
                    if not _change(job, each.proc, item, before[item.position], error_columns):
                        spoilt.add(item.position)
                    room -= len(item.row.payload) - size
            job.fired(each.proc, matched)


def _change(
    job: Job, proc: Proc, item: Item, as_stored: Row, error_columns: tuple[str, ...]
) -> bool:
    try:
        item.row = proc.changed(item.row)
    except UniformError as refusal:
        job.report(proc, refusal, 1)
        # As JSON, also for a bare value, or a Redis client would not see the error.
        marks: Fields = dict.fromkeys(error_columns, f"proc {proc.name}: {refusal.cause}")
        item.row = Row(with_columns(as_stored.document().lstrip(), marks))
        return False
    return True
