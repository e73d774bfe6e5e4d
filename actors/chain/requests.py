"""What a chain does with each kind of statement that reaches it."""

from collections.abc import Awaitable
from functools import partial
from typing import TypeVar, cast

from msgspec.structs import replace

from uniform.actors.chain.buffered import opened_from_buffer
from uniform.actors.chain.job import Job, Push
from uniform.actors.chain.read_copies import finish_read, stage_copies
from uniform.actors.chain.reads import probing, read
from uniform.actors.chain.writes import offline, unless_refused, write
from uniform.actors.messages import requests as msg
from uniform.actors.messages.results import Appended, Done, Outcome, Paired, Partly, Stored, Written
from uniform.actors.messages.runs import Batchable, Counts, Pushes, commands_in, first_command
from uniform.actors.messages.streams import ClaimEntries
from uniform.actors.rows.malformed import check_opaque
from uniform.actors.rows.stamps import OBJECT
from uniform.grammar import statements as st
from uniform.grammar.errors import Code, UniformError

T = TypeVar("T")

_BEFORE_THE_BUFFER = {"VERIFY_SIGNATURE", "DEFLECT_WRITE", "BUFFER_CATCH"}


def are_pushes(statements: list[Batchable]) -> bool:
    return isinstance(statements[0], (Pushes, st.Insert))


async def serve(job: Job, statements: list[Batchable]) -> list[Outcome]:
    """A batch is any number of pushes, or any one statement. Gives an outcome for each."""
    if not are_pushes(statements):
        return [await _serve_one(job, first_command(statements[0]))]
    values: list[bytes] = []
    sizes: list[int] = []
    for statement in statements:
        if isinstance(statement, Pushes):
            values += statement.values
            sizes += [1] * statement.size
        else:
            values += cast(st.Insert, statement).values
            sizes.append(len(cast(st.Insert, statement).values))
    if rows := job.admit_as_they_are(values):
        written = await _write_all(job, _cut_up(rows, sizes))
    else:
        written = await unless_refused(_cut_up(values, sizes), job.admit, partial(_write_all, job))
    outcomes: list[Outcome] = []
    at = 0
    for statement in statements:
        if isinstance(statement, Pushes):
            counts = [_as_count(each) for each in written[at : at + statement.size]]
            outcomes.append(Counts(counts, may_refuse=True))
        else:
            outcomes.append(_as_told(written[at], sizes[at]))
        at += commands_in(statement)
    return outcomes


def _cut_up(items: list[T], sizes: list[int]) -> list[list[T]]:
    parts, at = [], 0
    for size in sizes:
        parts.append([items[at]] if size == 1 else items[at : at + size])
        at += size
    return parts


def _write_all(job: Job, pushes: list[Push]) -> Awaitable[list[Written]]:
    onward = partial(_write_each, job) if job.setup.one_at_a_time else partial(write, job, 0)
    if (reader := job.setup.column_reader) and not _are_objects(pushes):
        return unless_refused(pushes, partial(check_opaque, reader=reader), onward)
    return onward(pushes)


def _are_objects(pushes: list[Push]) -> bool:
    for push in pushes:
        for row in push:
            if row.form != OBJECT:
                return False
    return True


async def _write_each(job: Job, pushes: list[Push]) -> list[Written]:
    return [(await write(job, 0, [push]))[0] for push in pushes]


def _opened(job: Job, buffered: Push) -> Push:
    return [opened_from_buffer(row, job.setup.encryptions) for row in buffered]


def _as_told(outcome: Written, size: int) -> Stored | UniformError:
    if not isinstance(outcome, Partly):
        return outcome
    tally = f"the first {outcome.count} of {size} rows were stored"
    return UniformError(outcome.refusal.code, f"{outcome.refusal.cause}; {tally}")


def _as_count(outcome: Written) -> int | UniformError:
    """A row that is not yet ready still counts as one, as in a table's own answer to a run."""
    told = outcome if type(outcome) is Stored else _as_told(outcome, 1)
    return max(told.length, 1) if isinstance(told, Stored) else told


async def _serve_one(job: Job, statement: st.TableStatement) -> Outcome:
    match statement:
        case msg.Append(_, pushes, is_from_buffer=True):
            passed = _BEFORE_THE_BUFFER.intersection(job.setup.write_stages)
            onward = partial(write, job, len(passed))
            return Appended(await unless_refused(pushes, partial(_opened, job), onward))
        case msg.Append(_, pushes, is_transient):
            if kinds := statement.transformed_by:
                job.request_context = replace(job.request_context, transformed_by=kinds)
            # An automatic reply tells its client that the request is safe.
            job.is_transient = is_transient and "AUTO_REPLY" not in job.setup.procs
            return Appended(await _write_all(job, pushes))
        case msg.Read():
            return await read(job, statement)
        case msg.FinishRead():
            return await finish_read(job, statement)
        case msg.MirrorRead():
            return cast(Outcome, await stage_copies(job, statement))
        case msg.Pair(_, row):
            for each in await job.active("FRONTEND_IO_MIX"):
                if each.matches(row):
                    job.fired(each.proc, 1)
                    return Paired(each.proc.dest, each.proc.changed(row))
            return Done()
        case msg.CheckPing():
            proc = await job.first("PING_OFFLINE")
            return UniformError(Code.OFFLINE, f"offline (proc {proc.name})") if proc else Done()
        case st.Delete() if refusal := await probing(job, statement):
            return refusal
        case msg.Edit(_, update) if refusal := await probing(job, update):
            return refusal
        # A move takes rows as they are stored, so it passes no stage; nor may it get round one.
        case msg.Reserve():
            for kind in ("READ_OFFLINE", "READ_ONLY", "ENCRYPT_ON_READ"):
                for each in await job.active(kind):
                    return offline(job.table, "REDRIVE", each.proc)
        case ClaimEntries():
            for kind in ("READ_OFFLINE", "READ_ONLY"):
                for each in await job.active(kind):
                    return offline(job.table, "claims", each.proc)
        case msg.MoveIn(_, rows):
            for each in await job.active("WRITE_OFFLINE"):
                if any(map(each.matches, rows)):
                    return offline(job.table, "writes", each.proc)
    return await job.ask_table(statement)
