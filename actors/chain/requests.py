"""What a chain does with each kind of statement that reaches it."""

from collections.abc import Awaitable
from functools import partial
from typing import cast

from uniform.actors.chain.job import Job, Push
from uniform.actors.chain.reads import read
from uniform.actors.chain.writes import offline, unless_refused, write
from uniform.actors.messages import requests as msg
from uniform.actors.messages.results import Appended, Done, Outcome, Paired, Partly, Written
from uniform.grammar import statements as st
from uniform.grammar.errors import Code, UniformError


async def serve(job: Job, statements: list[st.TableStatement]) -> list[Outcome]:
    """A batch is a run of pushes, or any one statement."""
    if type(statements[0]) is st.Insert:
        inserts = cast("list[st.Insert]", statements)
        outcomes = await unless_refused(
            inserts, lambda insert: job.admit(insert.values), partial(_write_all, job)
        )
        if Partly in map(type, outcomes):
            return list(map(_as_told, outcomes, inserts))
        return cast("list[Outcome]", outcomes)
    return [await _serve_one(job, statements[0])]


def _write_all(job: Job, pushes: list[Push]) -> Awaitable[list[Written]]:
    return _write_each(job, pushes) if job.setup.one_at_a_time else write(job, 0, pushes)


async def _write_each(job: Job, pushes: list[Push]) -> list[Written]:
    return [(await write(job, 0, [push]))[0] for push in pushes]


def _as_told(outcome: Written, insert: st.Insert) -> Outcome:
    if type(outcome) is not Partly:
        return cast(Outcome, outcome)
    tally = f"the first {outcome.count} of {len(insert.values)} rows were stored"
    return UniformError(outcome.refusal.code, f"{outcome.refusal.cause}; {tally}")


async def _serve_one(job: Job, statement: st.TableStatement) -> Outcome:
    match statement:
        case msg.Append(_, pushes, is_transient):
            # An automatic reply tells its client that the request is safe.
            job.is_transient = is_transient and "AUTO_REPLY" not in job.setup.procs
            return Appended(await _write_all(job, pushes))
        case msg.Unbuffer(_, row, receipt):
            job.buffer_receipt = receipt
            passed = {"DEFLECT_WRITE", "BUFFER_CATCH"}.intersection(job.setup.write_stages)
            [written] = await write(job, len(passed), [[row]])
            return written.refusal if isinstance(written, Partly) else written
        case msg.Read():
            return await read(job, statement)
        case msg.Pair(_, row):
            for each in await job.live("FRONTEND_IO_MIX"):
                if each.matches(row):
                    job.fired(each.proc, 1)
                    return Paired(each.proc.dest, each.proc.changed(row))
            return Done()
        case msg.CheckPing():
            proc = await job.first("PING_OFFLINE")
            return UniformError(Code.OFFLINE, f"offline (proc {proc.name})") if proc else Done()
        # REDRIVE moves rows as they are stored, so it passes no stage; nor may it get round one.
        case msg.Reserve():
            for kind in ("READ_OFFLINE", "READ_ONLY", "ENCRYPT_ON_READ"):
                for each in await job.live(kind):
                    return offline(job.table, "REDRIVE", each.proc)
        case msg.MoveIn(_, rows):
            for each in await job.live("WRITE_OFFLINE"):
                if any(map(each.matches, rows)):
                    return offline(job.table, "writes", each.proc)
    return await job.ask_table(statement)
