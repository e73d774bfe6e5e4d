"""LMOVE and its kin: the first row of one table is pushed to another, in one record."""

from functools import partial

from msgspec.structs import replace

from uniform.actors.messages import requests as msg
from uniform.actors.messages.results import Reserved
from uniform.actors.rows.documents import split_label, without_delay
from uniform.actors.rows.intake import admit, placement_when_moved
from uniform.actors.rows.row import Row
from uniform.actors.session.commit import apply_together
from uniform.actors.session.deferring import check_writable
from uniform.actors.session.moves import Refusals, move, refusal_in
from uniform.actors.session.on_demand import with_key
from uniform.actors.session.open_transaction import Removal, Write
from uniform.actors.session.session import Session
from uniform.grammar import statements as st
from uniform.grammar.errors import UniformError
from uniform.grammar.formats.receipts import LeaseKind
from uniform.grammar.limits import MAX_DURATION_MS


async def move_first(session: Session, source: str, dest: str, seconds: float) -> bytes | None:
    """Gives the value as a pop would, or None if there was none within the time."""
    pop = st.Select(source, limit=1, as_pushed=True)
    session.check_even_if_missing(st.Insert(dest, []))
    if _moves_as_stored(session, source):
        try:
            value = await _move_stored(session, source, pop, dest)
        except UniformError as refusal:
            if not (session.takes_for_empty(refusal) and refusal.about == source):
                raise
        else:
            if value is not None or not (seconds and session.may_wait):
                return value
    lease = replace(pop, lease_ms=MAX_DURATION_MS, lease_kind=LeaseKind.WORKER)
    for row in (await session.wait_for_rows([lease], seconds))[1].rows:
        receipt, value = split_label(row)
        removal = Removal(source, [receipt], msg.Fate.POPPED)
        try:
            if _moves_as_stored(session, source):
                return await _move_stored(session, source, [receipt], dest)
            await with_key(session, dest, False, partial(_push, session, dest, value, removal))
        except UniformError:
            session.undo([removal])
            raise
        return value
    return None


def _moves_as_stored(session: Session, source: str) -> bool:
    route = session.directory.routes.get(source)
    return route is not None and not (route.has_read_procs or route.read_sources or route.is_stream)


async def _move_stored(
    session: Session, source: str, wanted: st.Select | list[bytes], dest: str
) -> bytes | None:
    is_exact = session.is_exact(source)

    async def append(row: Row) -> Refusals:
        check_writable(session, dest)
        appended = await session.request(msg.Append(dest, [[_due_now(session, row, dest)]]))
        if refusal := refusal_in(appended.outcomes[0]):
            raise refusal
        return [None]

    async def deliver(reserved: Reserved) -> Refusals:
        return await with_key(session, dest, False, partial(append, reserved.rows[0]))

    reserved, _ = await move(session, source, wanted, deliver, msg.Fate.POPPED)
    return reserved.rows[0].as_pushed(is_exact) if reserved.rows else None


async def _push(session: Session, dest: str, value: bytes, removal: Removal) -> None:
    check_writable(session, dest)
    [row] = admit([value], session.context.uuids, session.context.clock.wall_ms())
    write = Write(dest, [_due_now(session, row, dest)], session.metadata, False)
    await apply_together(session, [write], [removal])


def _due_now(session: Session, row: Row, dest: str) -> Row:
    """It has served any delay. Procs that change a row read its columns again."""
    if not session.is_plain(dest) and row.payload.find(b"u_delay_ms") >= 0:
        row = row.changed_to(without_delay(row.document()))
    row.placement = placement_when_moved(row)
    return row
