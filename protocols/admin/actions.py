"""What the dashboard can change. Each action is one statement, run under the user's grant."""

from base64 import b64encode

from msgspec.structs import replace

from uniform.actors.messages import requests as msg
from uniform.actors.messages.results import Affected, Stored
from uniform.actors.session.execute import execute
from uniform.actors.session.session import Session
from uniform.grammar import expressions as ex
from uniform.grammar import statements as st
from uniform.grammar.errors import Code, UniformError, brief
from uniform.grammar.formats.buffers import names_a_buffer
from uniform.grammar.options.attributes import FIFO_SUFFIX
from uniform.grammar.parsing.rules import definitions, queries
from uniform.grammar.row_states import STATE_COLUMNS
from uniform.grammar.values import Fields, to_json
from uniform.protocols.admin import selection
from uniform.protocols.admin.selection import Asked

_AT_REST = ("ready", "delayed", "leased", "exhausted")
# For each action on rows, the states of those that it can apply to.
ON_ROWS = {
    "redrive": ("ready",),
    "run": ("delayed", "exhausted"),
    "edit": _AT_REST,
    "delete": _AT_REST,
}
NAMES = (*ON_ROWS, "push", "pause", "resume")


def allows(session: Session, statement: st.Statement) -> bool:
    """By the check that the statement itself would meet."""
    try:
        session.check(statement)
    except UniformError:
        return False
    return True


def allowed_on(session: Session, table: str) -> list[str]:
    samples: dict[str, st.Statement] = {
        "peek": st.Select(table, peek=True),
        "delete": st.Delete(table),
    }
    if not names_a_buffer(table):
        samples |= {"redrive": st.Redrive(table), "edit": st.Update(table)}
        samples |= {"push": st.Insert(table, [])} if _takes_rows(session, table) else {}
        samples |= {} if table.endswith(FIFO_SUFFIX) else {"run": st.Update(table)}
    return [name for name, sample in samples.items() if allows(session, sample)]


def may_move_to(session: Session, table: str) -> bool:
    return _takes_rows(session, table) and allows(session, msg.MoveIn(table, []))


def _takes_rows(session: Session, table: str) -> bool:
    """Only XADD writes to a stream's own table."""
    return table in session.directory.queues and table not in session.directory.streams


def may_pause(session: Session, worker: str) -> bool:
    return allows(session, definitions.pause_worker(worker))


async def preview(session: Session, asked: Asked) -> object:
    """For the confirmation: how many rows the action would touch, and where they could go."""
    if asked.action not in ON_ROWS:
        raise UniformError(Code.BAD_VALUE, f"there is no action called {brief(asked.action)}")
    now = session.context.clock.ms()
    # Rows can still arrive within this millisecond, and they must be counted too.
    await session.mailbox.sleep(0.001)
    count = await selection.count(session, asked.source, _where(asked, asked.action), now)
    if asked.id and count > 1:
        cause = f"{count:,} rows have this u_id and u_created_at"
        advice = "go back to the list, and give a condition that tells them apart"
        raise UniformError(Code.BAD_VALUE, f"{cause}; {advice}")
    others = sorted(session.directory.queues.keys() - {asked.table})
    is_a_move = asked.action == "redrive"
    tables = [table for table in others if is_a_move and may_move_to(session, table)]
    return {"count": count, "countedAt": now, "tables": tables}


async def perform(session: Session, action: str, asked: Asked) -> int:
    """Gives the number of rows."""
    if asked.count is not None and asked.count < 0:
        raise UniformError(Code.BAD_VALUE, "count cannot be negative")
    if asked.counted_at is not None and not 0 <= asked.counted_at <= session.context.clock.ms():
        raise UniformError(Code.BAD_VALUE, "counted_at is not a time that has passed")
    statement = _statement(action, asked)
    if isinstance(statement, st.CountingQuery):
        statement = replace(statement, arrived_by=asked.counted_at)
    done = await execute(session, statement)
    return done.count if isinstance(done, (Affected, Stored)) else 0


def _statement(action: str, asked: Asked) -> st.Statement:
    table, most = asked.source, asked.count
    match action:
        case "pause":
            return definitions.pause_worker(asked.worker)
        case "resume":
            return definitions.resume_worker(asked.worker)
        case "push":
            return st.Insert(table, [to_json(_object_in(asked.text))])
        case "delete":
            return st.Delete(table, _where(asked, action), most)
        case "run":
            return st.Update(table, _where(asked, action), most, to_now=("u_run_at",))
        case "edit":
            return replace(_edit(asked), where=_where(asked, action), limit=most)
    # REDRIVE names no state, as it takes only ready rows.
    where = ex.And(tuple(terms)) if (terms := _terms(asked, action)) else None
    return st.Redrive(table, where, most if "ready" in asked.states() else 0, to=asked.to or None)


def _where(asked: Asked, action: str) -> ex.Condition:
    states = tuple(state for state in asked.states() if state in ON_ROWS[action])
    return selection.in_states(states, _terms(asked, action))


def _terms(asked: Asked, action: str) -> list[ex.Condition]:
    terms = asked.terms()
    if action == "redrive":
        # The count would read these from a row's state, and REDRIVE from the row itself.
        for name in [n for term in terms for n in ex.columns_in(term) if n in STATE_COLUMNS]:
            cause = f"a redrive cannot choose rows by {name}; take it out of the condition"
            raise UniformError(Code.BAD_VALUE, cause)
    return terms


def _edit(asked: Asked) -> st.Update:
    """Only what the user changed is set. The rest may be encrypted, or changed by someone else."""
    before, after = _object_in(asked.original or "{}"), _object_in(asked.text)
    for name in before.keys() - after.keys():
        raise UniformError(Code.BAD_VALUE, f"{brief(name)} cannot be removed; set it to null")
    changes: Fields = {
        name: value
        for name, value in after.items()
        if name not in before or to_json(value) != to_json(before[name])
    }
    if asked.body is not None:
        changes["u_body"] = b64encode(asked.body.encode()).decode()
    if not changes:
        raise UniformError(Code.BAD_VALUE, "nothing was changed")
    items = [queries.change(ex.Column(name), "=", ex.Constant(changes[name])) for name in changes]
    return queries.update(asked.source, tuple(items), None, None)


def _object_in(text: str) -> Fields:
    value = selection.json_in(text, "this is not JSON")
    if not isinstance(value, dict):
        raise UniformError(Code.BAD_VALUE, 'give a JSON object, such as {"kind": "test"}')
    return value
