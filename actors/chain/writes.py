"""The write stages.

A stage takes the pushes of one or more statements, hands some or all of them `onward`, and gives
an outcome for each. Whatever is stored of a push is its first rows, never a scattering.
"""

from collections.abc import Awaitable, Callable, Iterator
from functools import partial
from itertools import groupby, islice
from typing import TypeAlias, TypeVar

from uniform.actors.chain.buffered import sealed_for_buffer
from uniform.actors.chain.copies import Owned, add_rows, mirror, not_yet_fired, send_on
from uniform.actors.chain.envelope import key_is_missing
from uniform.actors.chain.job import Job, Push
from uniform.actors.chain.proc import ActiveProc, Proc
from uniform.actors.chain.together import together
from uniform.actors.messages.results import DedupOutcome, Partly, Stored, Written
from uniform.actors.rows.fifo_ids import with_content_id
from uniform.actors.rows.row import Row
from uniform.grammar.errors import Code, UniformError
from uniform.grammar.limits import LIMITS
from uniform.grammar.options.attributes import FIFO_SUFFIX
from uniform.grammar.options.procs import AutoReplyOptions

Onward: TypeAlias = Callable[[list[Push]], Awaitable[list[Written]]]
Divert: TypeAlias = Callable[[Proc, list[Push]], Awaitable[list[Written]]]
Stage: TypeAlias = Callable[[Job, list[ActiveProc], list[Push], Onward], Awaitable[list[Written]]]
Given = TypeVar("Given")


def write(job: Job, stage: int, pushes: list[Push]) -> Awaitable[list[Written]]:
    """From this stage on. A stage that has nothing to do afterwards returns what the next one
    gave it, unawaited, since every coroutine between a job and its answer costs time."""
    stages = job.setup.write_stages
    if stage == len(stages):
        return job.store(pushes)
    kind, onward = stages[stage], partial(write, job, stage + 1)
    if kind in job.request_context.transformed_by:
        return onward(pushes)
    if procs := job.setup.steady.get(kind):
        return STAGES[kind](job, procs, pushes, onward)
    return _if_any_are_active(job, kind, pushes, onward)


async def _if_any_are_active(
    job: Job, kind: str, pushes: list[Push], onward: Onward
) -> list[Written]:
    procs = await job.active(kind)
    return await (STAGES[kind](job, procs, pushes, onward) if procs else onward(pushes))


def unless_refused(
    given: list[Given], prepare: Callable[[Given], Push], onward: Onward
) -> Awaitable[list[Written]]:
    """Hand on the pushes for which `prepare` does not raise."""
    pushes, refusals = [], []
    for at, each in enumerate(given):
        try:
            pushes.append(prepare(each))
        except UniformError as refusal:
            refusals.append((at, refusal.with_traceback(None)))
    return _among_refusals(pushes, refusals, onward) if refusals else onward(pushes)


async def _among_refusals(
    pushes: list[Push], refusals: list[tuple[int, UniformError]], onward: Onward
) -> list[Written]:
    outcomes = await onward(pushes) if pushes else []
    for at, refusal in refusals:
        outcomes.insert(at, refusal)
    return outcomes


# Stages that send rows elsewhere


def _deflect(
    job: Job, procs: list[ActiveProc], pushes: list[Push], onward: Onward
) -> Awaitable[list[Written]]:
    return _fork(procs, pushes, partial(_move, job, job.request_context.branches), onward)


def _catch(
    job: Job, procs: list[ActiveProc], pushes: list[Push], onward: Onward
) -> Awaitable[list[Written]]:
    def to_buffer(proc: Proc, caught: list[Push]) -> Awaitable[list[Written]]:
        def seal(push: Push) -> Push:
            return [sealed_for_buffer(row, job.setup.encryptions) for row in proc.changed_all(push)]

        return unless_refused(caught, seal, partial(_send, job, job.request_context.branches, proc))

    return _fork(procs, pushes, to_buffer, onward)


async def _overflow(
    job: Job, procs: list[ActiveProc], pushes: list[Push], onward: Onward
) -> list[Written]:
    outcomes = await onward(pushes)
    for at, outcome in enumerate(outcomes):
        if isinstance(outcome, UniformError) and outcome.code is Code.TABLE_FULL:
            divert = partial(
                _move,
                job,
                job.request_context.branches // (1 + _has(job, "MIRROR_WRITE", "AUTO_REPLY")),
            )
            # Rows that no proc takes get another try, as without the others they may now fit.
            [outcomes[at]] = await _fork(procs, [pushes[at]], divert, onward)
            # Tables that overflow into each other: to the client, they are simply full.
            if isinstance(last := outcomes[at], UniformError) and last.code is Code.LOOP:
                outcomes[at] = UniformError(Code.TABLE_FULL, f"Table full: {last.cause}")
    return outcomes


def _has(job: Job, *kinds: str) -> bool:
    return not job.setup.procs.keys().isdisjoint(kinds)


def _move(job: Job, branches: int, proc: Proc, pushes: list[Push]) -> Awaitable[list[Written]]:
    return _send(job, branches, proc, list(map(proc.changed_all, pushes)))


async def _send(job: Job, branches: int, proc: Proc, pushes: list[Push]) -> list[Written]:
    outcomes = await job.write_to(proc.dest, pushes, branches, job.request_context.fired)
    for push, outcome in zip(pushes, outcomes):
        if not isinstance(outcome, Stored):
            refusal = outcome.refusal if isinstance(outcome, Partly) else outcome
            job.report(proc, refusal, len(push) - _stored_count(outcome))
    job.fired(proc, sum(map(len, pushes)))
    return outcomes


def _fork(
    procs: list[ActiveProc], pushes: list[Push], divert: Divert, onward: Onward
) -> Awaitable[list[Written]]:
    """Each row goes to the first proc that it matches, or onward, strictly in the order given."""
    ways: list[Proc | None] = []
    for push in pushes:
        for row in push:
            for each in procs:
                if each.matches(row):
                    ways.append(each.proc)
                    break
            else:
                ways.append(None)
    return _each_its_way(pushes, iter(ways), divert, onward) if any(ways) else onward(pushes)


async def _each_its_way(
    pushes: list[Push], row_ways: Iterator[Proc | None], divert: Divert, onward: Onward
) -> list[Written]:
    def send(way: Proc | None, some: list[Push]) -> Awaitable[list[Written]]:
        return onward(some) if way is None else divert(way, some)

    outcomes: list[Written] = []
    run: list[Push] = []
    their_way = None
    for push in pushes:
        ways = list(islice(row_ways, len(push)))
        whole = ways.count(ways[0]) == len(ways)
        if run and not (whole and ways[0] is their_way):
            outcomes += await send(their_way, run)
            run = []
        if whole:
            run.append(push)
            their_way = ways[0]
        else:
            outcomes.append(await _in_pieces(push, ways, send))
    return outcomes + await send(their_way, run) if run else outcomes


async def _in_pieces(
    push: Push,
    ways: list[Proc | None],
    send: Callable[[Proc | None, list[Push]], Awaitable[list[Written]]],
) -> Written:
    stored, marks, staged = 0, list[DedupOutcome | None](), list[tuple[str, int]]()
    for way, run in groupby(ways):
        [outcome] = await send(way, [push[stored : stored + len(list(run))]])
        stored += _stored_count(outcome)
        if not isinstance(outcome, Stored):
            refusal = outcome.refusal if isinstance(outcome, Partly) else outcome
            # What is only staged will be dropped.
            return Partly(stored, refusal) if stored and not staged else refusal
        last = outcome
        marks += outcome.marks or [None] * outcome.count
        staged += outcome.staged or ()
    if last.staged:
        staged.insert(0, last.staged[0])
    return Stored(stored, last.length, last.table, marks, staged or None)


def _stored_count(outcome: Written) -> int:
    return 0 if isinstance(outcome, UniformError) else outcome.count


# Stages that refuse or change rows


def _verify(
    job: Job, procs: list[ActiveProc], pushes: list[Push], onward: Onward
) -> Awaitable[list[Written]]:
    def check(push: Push) -> Push:
        for row in push:
            for proc in [each.proc for each in procs if each.matches(row)]:
                if proc.verifier is None:
                    raise key_is_missing(proc.name)
                try:
                    proc.verifier.check(row.fields(False), job.wall_ms())
                except UniformError as refusal:
                    reported = _reported(job, proc, refusal)
                    job.fired(proc, 0)
                    raise reported from None
                job.fired(proc, 1)
        return push

    return unless_refused(pushes, check, onward)


def _offline(
    job: Job, procs: list[ActiveProc], pushes: list[Push], onward: Onward
) -> Awaitable[list[Written]]:
    def check(push: Push) -> Push:
        for each in procs:
            if any(map(each.matches, push)):
                job.fired(each.proc, 1)
                raise offline(job.table, "writes", each.proc)
        return push

    return unless_refused(pushes, check, onward)


def offline(table: str, what: str, proc: Proc) -> UniformError:
    return UniformError(Code.OFFLINE, f"Table '{table}' is offline for {what} (proc {proc.name})")


async def _transform(
    job: Job, procs: list[ActiveProc], pushes: list[Push], onward: Onward
) -> list[Written]:
    counts = {each.proc: 0 for each in procs}

    def change(push: Push) -> Push:
        rows, size = [], 0
        for row in push:
            for each in procs:
                if each.matches(row):
                    counts[each.proc] += 1
                    row = _changed_for_storing(job, each.proc, row)
            rows.append(row)
            if (size := size + len(row.payload)) > 2 * LIMITS.request_bytes:
                raise UniformError(Code.TOO_LARGE, "these rows grow too large; send fewer at once")
        return rows

    outcomes = await unless_refused(pushes, change, onward)
    for proc, count in counts.items():
        job.fired(proc, count)
    return outcomes


def _changed_for_storing(job: Job, proc: Proc, row: Row) -> Row:
    if job.table.endswith(FIFO_SUFFIX):
        row = row.changed_to(with_content_id(row.document()))
    try:
        if len((changed := proc.changed(row)).payload) > LIMITS.stored_bytes:
            raise UniformError(Code.TOO_LARGE, f"the row would pass {LIMITS.stored_bytes} bytes")
    except UniformError as refusal:
        raise _reported(job, proc, refusal) from None
    return changed


def _reported(job: Job, proc: Proc, refusal: UniformError) -> UniformError:
    job.report(proc, refusal, 1)
    return UniformError(refusal.code, f"proc {proc.name}: {refusal.cause}")


# Stages that add rows. They take a row as it is here, but add to it only once the later stages have
# accepted it, so a write that is refused and tried again leaves no trace of its first try.


def _mirror(
    job: Job, procs: list[ActiveProc], pushes: list[Push], onward: Onward
) -> Awaitable[list[Written]]:
    mirrors = not_yet_fired(job, procs)

    async def write_and_copy(some: list[Push]) -> list[Written]:
        outcomes = await onward(some)
        other_ways = int("AUTO_REPLY" in job.setup.procs)
        if "DEFLECT_WRITE_ON_FULL_TABLE" in job.setup.procs:
            other_ways += any(type(o) is not Stored or o.table != job.table for o in outcomes)
        await mirror(job, mirrors, _stored_rows(some, outcomes), outcomes, other_ways)
        return outcomes

    binding = [each for each in mirrors if not each.proc.is_best_effort]
    for push in pushes:
        for row in push:
            for each in binding:
                if each.matches(row):
                    return together(job, pushes, write_and_copy, (), _may_merge(job, pushes))
    return write_and_copy(pushes)


def _may_merge(job: Job, pushes: list[Push]) -> bool:
    """A row that moves here from another table is claimed room for in a way of its own."""
    are_new = len(pushes) > 1 and all(push[0].origin is None for push in pushes)
    return are_new and job.setup.may_merge()


async def _auto_reply(
    job: Job, procs: list[ActiveProc], pushes: list[Push], onward: Onward
) -> list[Written]:
    return await _fork(not_yet_fired(job, procs), pushes, partial(_answer, job, onward), onward)


def _answer(job: Job, onward: Onward, proc: Proc, pushes: list[Push]) -> Awaitable[list[Written]]:
    options, replier = proc.options, proc.replier
    assert replier
    assert isinstance(options, AutoReplyOptions)
    ways = 1 + _has(job, "MIRROR_WRITE", "DEFLECT_WRITE_ON_FULL_TABLE")

    def reply_to(request: Row) -> Row:
        try:
            return job.admit([replier.reply_to(request.fields())])[0]
        except UniformError as refusal:
            raise _reported(job, proc, refusal) from None

    def if_answerable(push: Push) -> Push:
        for request in push:
            reply_to(request)
        return push

    async def write_and_reply(some: list[Push]) -> list[Written]:
        outcomes = await onward(some)
        accepted = _stored_rows(some, outcomes, with_duplicates=True)
        replies = [(owner, reply_to(row)) for owner, row in accepted]
        await add_rows(job, proc, replies, outcomes, ways)
        return outcomes

    async def answer(requests: list[Push]) -> list[Written]:
        if not options.store:
            replies = [proc.changed_all(list(map(reply_to, push))) for push in requests]
            return [
                Stored(each.count, 0, staged=each.staged) if isinstance(each, Stored) else each
                for each in await send_on(job, proc, replies, ways)
            ]
        if options.best_effort:
            return await write_and_reply(requests)
        return await together(job, requests, write_and_reply)

    # A request that lacks a field must be refused before it is stored.
    return unless_refused(pushes, if_answerable, answer) if replier.template else answer(pushes)


def _stored_rows(
    pushes: list[Push], outcomes: list[Written], with_duplicates: bool = False
) -> list[Owned]:
    rows: list[Owned] = []
    for at, (push, outcome) in enumerate(zip(pushes, outcomes)):
        if type(outcome) is not Stored:
            push = push[: _stored_count(outcome)]
        elif outcome.marks is not None and not with_duplicates:
            push = [row for row, m in zip(push, outcome.marks) if not (m and m.is_duplicate)]
        for row in push:
            rows.append((at, row))
    return rows


STAGES: dict[str, Stage] = {
    "VERIFY_SIGNATURE": _verify,
    "DEFLECT_WRITE": _deflect,
    "BUFFER_CATCH": _catch,
    "WRITE_OFFLINE": _offline,
    "MIRROR_WRITE": _mirror,
    "GUNZIP_WRITE": _transform,
    "GZIP_WRITE": _transform,
    "DECRYPT_WRITE": _transform,
    "ENCRYPT_WRITE": _transform,
    "AUTO_REPLY": _auto_reply,
    "DEFLECT_WRITE_ON_FULL_TABLE": _overflow,
}
