"""REDRIVE: the session carries rows from a dead-letter table back to where they belong."""

from uniform.actors.messages import requests as msg
from uniform.actors.messages.results import Affected, Moved, Rows
from uniform.actors.rows.documents import without_columns
from uniform.actors.session.session import Session
from uniform.grammar import statements as st
from uniform.grammar.errors import Code, UniformError, internal_error
from uniform.grammar.values import from_json


async def redrive(session: Session, statement: st.Redrive) -> Affected:
    if statement.sleep_ms:
        await session.mailbox.sleep(statement.sleep_ms / 1000)
    refusals = await move_rows(session, statement)
    if refusal := next(filter(None, refusals), None):
        tally = f"{refusals.count(None)} of {len(refusals)} rows were moved, and the rest stay"
        raise UniformError(refusal.code, f"{refusal.cause}; {tally}", refusal.about)
    return Affected(len(refusals))


async def move_rows(session: Session, statement: st.Redrive) -> list[UniformError | None]:
    """For each row that matched, why it stays, or None."""
    if statement.to is not None:
        session.check(msg.MoveIn(statement.to, []))
        session.context.directory.route(statement.to)
    reservation_key = session.mailbox.number, statement.table
    lent = await session.run(msg.Reserve(statement.table, statement, reservation_key))
    rows = lent.rows if isinstance(lent, Rows) else []
    refusals: list[UniformError | None] = [internal_error()] * len(rows)
    try:
        for table, positions in (await _by_destination(session, rows, statement)).items():
            answers = await _deliver(session, statement, table, [rows[at] for at in positions])
            for at, refusal in zip(positions, answers):
                refusals[at] = refusal
    finally:
        moved = [refusal is None for refusal in refusals]
        await session.run(msg.Finish(statement.table, reservation_key, [*moved], redriven=True))
    return refusals


async def _by_destination(
    session: Session, rows: list[bytes], statement: st.Redrive
) -> dict[str | None, list[int]]:
    positions: dict[str | None, list[int]] = {}
    for at, row in enumerate(rows):
        await session.mailbox.step()
        table = statement.to or from_json(row).get("u_source")
        positions.setdefault(table if isinstance(table, str) else None, []).append(at)
    return positions


async def _deliver(
    session: Session, statement: st.Redrive, table: str | None, rows: list[bytes]
) -> list[UniformError | None]:
    try:
        if table is None or table == statement.table or table.startswith("@"):
            cause = "a row's u_source names no other table; say where it should go with TO"
            raise UniformError(Code.BAD_VALUE, cause)
        cleaned = []
        for row in rows:
            await session.mailbox.step()
            cleaned.append(without_columns(row, "u_error", "u_source", "u_receives"))
        answer = await session.run(msg.MoveIn(table, cleaned))
        if not isinstance(answer, Moved):
            raise internal_error()
    except UniformError as refusal:
        return [refusal] * len(rows)
    return answer.refusals
