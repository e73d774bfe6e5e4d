"""The write stages.

A stage takes the parcels of one or more statements, hands some or all of them `onward`, and gives
an outcome for each. Whatever is stored of a parcel is its first rows, never a scattering.
"""

from collections.abc import Awaitable, Callable
from functools import partial
from itertools import groupby
from typing import TypeAlias, TypeVar

from msgspec.structs import replace

from uniform.actors.chain.copies import mirror, not_yet_fired, send_on
from uniform.actors.chain.job import Job, Live, Parcel
from uniform.actors.chain.proc import Proc
from uniform.actors.messages import Trip
from uniform.actors.results import Partly, Stored, Written
from uniform.grammar.errors import Code, UniformError
from uniform.grammar.limits import MAX_REQUEST_BYTES, MAX_STORED_BYTES
from uniform.grammar.procs import WRITE_KINDS, AutoReplyOptions
from uniform.grammar.values import from_json, to_json

Onward: TypeAlias = Callable[[list[Parcel]], Awaitable[list[Written]]]
Divert: TypeAlias = Callable[[Proc, list[Parcel]], Awaitable[list[Written]]]
Stage: TypeAlias = Callable[[Job, list[Live], list[Parcel], Onward], Awaitable[list[Written]]]
Given = TypeVar("Given")


async def write(job: Job, parcels: list[Parcel], stage: int = 0) -> list[Written]:
    for at in range(stage, len(_ORDER)):
        if _ORDER[at] in job.setup.procs and (procs := await job.live(_ORDER[at])):
            return await STAGES[_ORDER[at]](job, procs, parcels, partial(write, job, stage=at + 1))
    return await job.store(parcels)


async def unless_refused(
    given: list[Given], prepare: Callable[[Given], Parcel], onward: Onward
) -> list[Written]:
    """Hand on the parcels for which `prepare` does not raise."""
    parcels, refusals = [], []
    for at, each in enumerate(given):
        try:
            parcels.append(prepare(each))
        except UniformError as refusal:
            refusals.append((at, refusal.with_traceback(None)))
    outcomes = await onward(parcels) if parcels else []
    for at, each_refusal in refusals:
        outcomes.insert(at, each_refusal)
    return outcomes


# Stages that send rows elsewhere


async def _deflect(
    job: Job, procs: list[Live], parcels: list[Parcel], onward: Onward
) -> list[Written]:
    return await _fork(procs, parcels, partial(_move, job, job.trip), onward)


async def _overflow(
    job: Job, procs: list[Live], parcels: list[Parcel], onward: Onward
) -> list[Written]:
    outcomes = await onward(parcels)
    for at, outcome in enumerate(outcomes):
        if isinstance(outcome, UniformError) and outcome.code is Code.TABLE_FULL:
            trip = replace(job.trip, allowance=job.trip.allowance // job.setup.branches)
            # Rows that no proc takes get another try, as without the others they may now fit.
            [outcomes[at]] = await _fork(procs, [parcels[at]], partial(_move, job, trip), onward)
    return outcomes


async def _move(job: Job, trip: Trip, proc: Proc, parcels: list[Parcel]) -> list[Written]:
    outcomes = await job.write_to(proc.dest, list(map(proc.changed_all, parcels)), trip)
    for parcel, outcome in zip(parcels, outcomes):
        if type(outcome) is not Stored:
            proc.tally.failed += len(parcel) - _stored_count(outcome)
    await job.fired(proc, sum(map(len, parcels)))
    return outcomes


async def _fork(
    procs: list[Live], parcels: list[Parcel], divert: Divert, onward: Onward
) -> list[Written]:
    """Each row goes to the first proc that it matches, or onward, strictly in the order given."""

    def way_of(row: bytes) -> Proc | None:
        for each in procs:
            if each.matches(row):
                return each.proc
        return None

    def send(way: Proc | None, some: list[Parcel]) -> Awaitable[list[Written]]:
        return onward(some) if way is None else divert(way, some)

    outcomes: list[Written] = []
    together: list[Parcel] = []
    their_way = None
    for parcel in parcels:
        ways = list(map(way_of, parcel))
        whole = ways.count(ways[0]) == len(ways)
        if together and not (whole and ways[0] is their_way):
            outcomes += await send(their_way, together)
            together = []
        if whole:
            together.append(parcel)
            their_way = ways[0]
        else:
            outcomes.append(await _in_pieces(parcel, ways, send))
    return outcomes + await send(their_way, together) if together else outcomes


async def _in_pieces(
    parcel: Parcel,
    ways: list[Proc | None],
    send: Callable[[Proc | None, list[Parcel]], Awaitable[list[Written]]],
) -> Written:
    stored = 0
    for way, run in groupby(ways):
        [outcome] = await send(way, [parcel[stored : stored + len(list(run))]])
        stored += _stored_count(outcome)
        if not isinstance(outcome, Stored):
            refusal = outcome.refusal if isinstance(outcome, Partly) else outcome
            return Partly(stored, refusal) if stored else refusal
        last = outcome
    return Stored(stored, last.length, last.table)


def _stored_count(outcome: Written) -> int:
    return 0 if isinstance(outcome, UniformError) else outcome.count


# Stages that refuse or change rows


async def _offline(
    job: Job, procs: list[Live], parcels: list[Parcel], onward: Onward
) -> list[Written]:
    fired: list[Proc] = []

    def check(parcel: Parcel) -> Parcel:
        for each in procs:
            if any(map(each.matches, parcel)):
                fired.append(each.proc)
                raise offline(job.table, "writes", each.proc)
        return parcel

    outcomes = await unless_refused(parcels, check, onward)
    for proc in fired:
        await job.fired(proc, 1)
    return outcomes


def offline(table: str, what: str, proc: Proc) -> UniformError:
    return UniformError(Code.OFFLINE, f"Table '{table}' is offline for {what} (proc {proc.name})")


async def _transform(
    job: Job, procs: list[Live], parcels: list[Parcel], onward: Onward
) -> list[Written]:
    counts = dict.fromkeys((each.proc for each in procs), 0)

    def change(parcel: Parcel) -> Parcel:
        rows, size = [], 0
        for row in parcel:
            for each in procs:
                if each.matches(row):
                    counts[each.proc] += 1
                    row = _changed_for_storing(job, each.proc, row)
            rows.append(row)
            if (size := size + len(row)) > 2 * MAX_REQUEST_BYTES:
                raise UniformError(Code.TOO_LARGE, "these rows grow too large; send fewer at once")
        return rows

    outcomes = await unless_refused(parcels, change, onward)
    for proc, count in counts.items():
        await job.fired(proc, count)
    return outcomes


def _changed_for_storing(job: Job, proc: Proc, row: bytes) -> bytes:
    try:
        if len(changed := proc.changed(row)) > MAX_STORED_BYTES:
            raise UniformError(Code.TOO_LARGE, f"the row would pass {MAX_STORED_BYTES} bytes")
    except UniformError as refusal:
        job.report(proc, refusal, 1)
        raise UniformError(refusal.code, f"proc {proc.name}: {refusal.cause}") from None
    return changed


# Stages that add rows. They take a row as it is here, but send only once it has been stored, so a
# write that is refused and tried again leaves no trace of its first try.


async def _mirror(
    job: Job, procs: list[Live], parcels: list[Parcel], onward: Onward
) -> list[Written]:
    outcomes = await onward(parcels)
    await mirror(
        job, not_yet_fired(job, procs), _stored_rows(parcels, outcomes), job.setup.branches
    )
    return outcomes


async def _auto_reply(
    job: Job, procs: list[Live], parcels: list[Parcel], onward: Onward
) -> list[Written]:
    async def answer(proc: Proc, requests: list[Parcel]) -> list[Written]:
        options = proc.options
        assert isinstance(options, AutoReplyOptions)

        def reply_to(request: bytes) -> bytes:
            reply = {"u_reply_id": from_json(request)["u_id"], "Status": options.reply_status}
            [row] = job.admit([to_json(reply | {"u_body": options.reply_body})])
            return proc.changed(row)

        if not options.store:
            outcomes = await send_on(
                job, proc, [list(map(reply_to, p)) for p in requests], job.setup.branches
            )
            return [Stored(o.count, 0) if isinstance(o, Stored) else o for o in outcomes]
        outcomes = await onward(requests)
        if stored := _stored_rows(requests, outcomes):
            await send_on(job, proc, [[reply_to(row)] for row in stored], job.setup.branches)
        return outcomes

    return await _fork(not_yet_fired(job, procs), parcels, answer, onward)


def _stored_rows(parcels: list[Parcel], outcomes: list[Written]) -> list[bytes]:
    rows: list[bytes] = []
    for parcel, outcome in zip(parcels, outcomes):
        rows += parcel if type(outcome) is Stored else parcel[: _stored_count(outcome)]
    return rows


STAGES: dict[str, Stage] = {
    "DEFLECT_WRITE": _deflect,
    "BUFFER_CATCH": _deflect,
    "WRITE_OFFLINE": _offline,
    "MIRROR_WRITE": _mirror,
    "GUNZIP_WRITE": _transform,
    "GZIP_WRITE": _transform,
    "DECRYPT_WRITE": _transform,
    "ENCRYPT_WRITE": _transform,
    "AUTO_REPLY": _auto_reply,
    "DEFLECT_WRITE_ON_FULL_TABLE": _overflow,
}
_ORDER = tuple(WRITE_KINDS)
