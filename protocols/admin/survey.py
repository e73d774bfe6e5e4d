"""What there is to see. It is all asked for with statements, so a user sees what SHOW gives it."""

from msgspec import to_builtins

from uniform.actors.session.alerts import TOPICS, Record, present_alerts
from uniform.actors.session.execute import records
from uniform.actors.session.session import Session
from uniform.grammar.statements import Show

WAYS_OUT = ("Popped", "Acked", "Deleted", "Expired", "DeadLettered", "Redriven", "LateReplies")
STATES = ("Ready", "Leased", "Delayed")


async def survey(session: Session) -> dict[str, list[Record]]:
    topics = (*TOPICS, "SERVERS", "NODES")
    seen = {topic.lower(): await records(session, Show(topic)) for topic in topics}
    # As SHOW ALERTS does, but without asking every table a second time.
    alerts = await present_alerts(session, *(seen[topic.lower()] for topic in TOPICS))
    return seen | {"alerts": to_builtins(alerts)}
