"""What the dashboard asks for every second."""

from uniform.actors.session.alerts import Record
from uniform.actors.session.execute import records
from uniform.actors.session.session import Session
from uniform.grammar.formats.buffers import buffer_of
from uniform.grammar.statements import Show
from uniform.grammar.version import VERSION
from uniform.protocols.admin import actions
from uniform.protocols.admin.history import History
from uniform.protocols.admin.selection import Asked
from uniform.protocols.admin.survey import STATES, survey

# All that the page shows of a table that is not open. There may be thousands.
_BRIEF = (
    *("Name", *STATES, "Stuck", "Buffered", "Waiting", "OldestMs", "Inserted", "Refused"),
    *("Size", "DeadLetterTable", "GroupOf"),
)


async def state(session: Session, history: History, asked: Asked) -> object:
    context, seen = session.context, await survey(session)
    tables = seen["tables"]
    opened = [table for table in tables if table["Name"] == asked.table]
    plotted = [table["Name"] for table in (opened if asked.table else tables)]
    return seen | {
        "tables": [{column: table[column] for column in _BRIEF} for table in tables],
        "workers": [
            worker | {"mayPause": actions.may_pause(session, worker["Name"])}
            for worker in seen["workers"]
        ],
        "groups": await records(session, Show("GROUPS")),
        "table": _opened(session, opened[0]) if opened else None,
        "history": history.of(plotted) if asked.history else [],
        "status": context.status(),
        "now": context.clock.wall_seconds(),
        "version": VERSION,
        "role": context.log.role,
        "user": session.user,
        "seesAll": session.grant.is_admin,
        "isStandby": context.directory.refusal is not None,
    }


def _opened(session: Session, table: Record) -> object:
    name = table["Name"]
    route = session.directory.routes.get(name)
    return {
        "figures": table,
        "may": actions.allowed_on(session, name),
        "mayInBuffer": actions.allowed_on(session, buffer_of(name)),
        "readsGoOn": [
            {"table": session.grant.shown(dest), "ifEmpty": proc.kind != "DEFLECT_READ"}
            for proc in (route.procs if route else ())
            if proc.kind.startswith("DEFLECT_READ") and (dest := proc.options.destination())
        ],
    }
