"""What a chain does with each kind of statement that reaches it."""

from collections.abc import Awaitable
from functools import partial
from typing import cast

from msgspec.structs import replace

from uniform.actors.chain.buffered import opened_from_buffer
from uniform.actors.chain.job import Job, Push
from uniform.actors.chain.read_copies import finish_read, stage_copies
from uniform.actors.chain.reads import probing, read
from uniform.actors.chain.writes import offline, unless_refused, write
from uniform.actors.messages import requests as msg
from uniform.actors.messages.results import Appended, Done, Outcome, Paired, Partly, Written
from uniform.actors.messages.runs import Batchable, Pushes, first_command
from uniform.actors.messages.streams import ClaimEntries
from uniform.actors.rows.malformed import check_opaque
from uniform.grammar import statements as st
from uniform.grammar.errors import Code, UniformError

_BEFORE_THE_BUFFER = {"VERIFY_SIGNATURE", "DEFLECT_WRITE", "BUFFER_CATCH"}


def are_pushes(statements: list[Batchable]) -> bool:
    return isinstance(statements[0], (Pushes, st.Insert))


async def serve(job: Job, statements: list[Batchable]) -> list[Outcome]:
    """A batch is any number of pushes, or any one statement."""
    if not are_pushes(statements):
        return [await _serve_one(job, first_command(statements[0]))]
    pushed: list[list[bytes]] = []
    for statement in cast("list[st.Insert | Pushes]", statements):
        if isinstance(statement, Pushes):
            pushed += [[value] for value in statement.values]
        else:
            pushed.append(statement.values)
    outcomes = await unless_refused(pushed, job.admit, partial(_write_all, job))
    return list(map(_as_told, outcomes, pushed))


def _write_all(job: Job, pushes: list[Push]) -> Awaitable[list[Written]]:
    onward = partial(_write_each, job) if job.setup.one_at_a_time else partial(write, job, 0)
    if reader := job.setup.column_reader:
        return unless_refused(pushes, partial(check_opaque, reader=reader), onward)
    return onward(pushes)


async def _write_each(job: Job, pushes: list[Push]) -> list[Written]:
    return [(await write(job, 0, [push]))[0] for push in pushes]


def _opened(job: Job, buffered: Push) -> Push:
    return [opened_from_buffer(row, job.setup.encryptions) for row in buffered]


def _as_told(outcome: Written, values: list[bytes]) -> Outcome:
    if type(outcome) is not Partly:
        return cast(Outcome, outcome)
    tally = f"the first {outcome.count} of {len(values)} rows were stored"
    return UniformError(outcome.refusal.code, f"{outcome.refusal.cause}; {tally}")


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
