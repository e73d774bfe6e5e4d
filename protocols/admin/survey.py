"""What there is to see. It is all asked for with statements, so a user sees what SHOW gives it."""

from typing import Any

from uniform.actors.messages.results import Rows
from uniform.actors.session.execute import execute
from uniform.actors.session.session import Session
from uniform.grammar import statements as st
from uniform.grammar.errors import Code, UniformError
from uniform.grammar.values import from_json

Record = dict[str, Any]

WAYS_OUT = ("Popped", "Acked", "Deleted", "Expired", "DeadLettered", "Redriven", "LateReplies")
STATES = ("Ready", "Leased", "Delayed")


async def records(session: Session, statement: st.Statement) -> list[Record]:
    """None if the user may not see them, if their table has just been dropped, or on a standby."""
    try:
        found = await execute(session, statement)
    except UniformError as refusal:
        if refusal.code in (Code.DENIED, Code.NO_TABLE, Code.NOT_LEADER):
            return []
        raise
    return list(map(from_json, found.rows)) if isinstance(found, Rows) else []


async def survey(session: Session) -> dict[str, list[Record]]:
    topics = ("TABLES", "PROCS", "WORKERS", "SERVERS")
    return {topic.lower(): await records(session, st.Show(topic)) for topic in topics}
