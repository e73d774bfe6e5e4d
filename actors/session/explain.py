"""EXPLAIN: the procs that a statement would pass, and then the table's own plan."""

from msgspec.structs import replace

from uniform.actors.messages.results import Result, Rows, report
from uniform.actors.session.session import Session
from uniform.actors.shared.access import Grant
from uniform.grammar import statements as st
from uniform.grammar.options.procs import READ_KINDS, WRITE_KINDS, ProcSpec
from uniform.grammar.values import Fields, Value, from_json

_REDIRECTS = ("DEFLECT_WRITE", "BUFFER_CATCH", "DEFLECT_READ")


async def explain(session: Session, statement: st.Explain) -> Result:
    query, table = statement.query, statement.table
    passed: list[Value] = []
    visited = set()
    while table not in visited and session.grant.sees(table):
        visited.add(table)
        procs = session.context.directory.route(table).procs
        for proc in (proc for kind in _stages(query) for proc in procs if proc.kind == kind):
            passed.append(_describe(proc, session.grant))
            if proc.kind in _REDIRECTS and not _is_conditional(proc):
                table = proc.options.destination()
                break
    plan: Fields = {"Table": session.grant.shown(table), "Action": "insert"}
    if not session.grant.sees(table):
        plan["Action"] = "deflect"
    elif isinstance(query, st.Query):
        found = await session.run(replace(statement, table=table))
        plan = from_json(found.rows[0]) if isinstance(found, Rows) else plan
    return report([plan | {"Procs": passed}])


def _stages(query: st.Query | st.Insert) -> list[str]:
    if isinstance(query, st.Select):
        only_for_pops = ("LONG_POLL", "MIRROR_ON_READ") if query.peek else ()
        return [kind for kind in READ_KINDS if kind not in only_for_pops]
    if isinstance(query, st.Count):
        return ["DEFLECT_READ", "READ_OFFLINE"]
    return list(WRITE_KINDS) if isinstance(query, st.Insert) else []


def _is_conditional(proc: ProcSpec) -> bool:
    return bool(proc.options.case_query.strip() or proc.options.window())


def _describe(proc: ProcSpec, grant: Grant) -> str:
    dest = grant.shown(proc.options.destination())
    return (
        f"{proc.kind} {proc.name}{dest and f' -> {dest}'}{' (conditional)' * _is_conditional(proc)}"
    )
