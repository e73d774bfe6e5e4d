"""LMOVE and its kin: the first row of one table is pushed to another, in one record."""

from collections.abc import Awaitable
from functools import partial

from msgspec.structs import replace

from uniform.actors.messages import requests as msg
from uniform.actors.messages.results import Reserved
from uniform.actors.rows.documents import split_label, without_delay
from uniform.actors.rows.intake import admit, placement_when_moved
from uniform.actors.rows.row import Row
from uniform.actors.session.commit import apply_together
from uniform.actors.session.deferring import check_writable, were_only_read
from uniform.actors.session.moves import Refusals, move
from uniform.actors.session.on_demand import with_key
from uniform.actors.session.open_transaction import Removal, Write
from uniform.actors.session.session import Session
from uniform.grammar import statements as st
from uniform.grammar.errors import Code, UniformError
from uniform.grammar.formats.receipts import LeaseKind
from uniform.grammar.limits import MAX_DURATION_MS


async def move_first(session: Session, source: str, dest: str, seconds: float) -> bytes | None:
    """Gives the value as a pop would, or None if there was none within the time."""
    pop = st.Select(source, limit=1, as_pushed=True)
    session.check_even_if_missing(st.Insert(dest, []))
    if _passes_no_procs(session, source, dest):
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
            if _passes_no_procs(session, source, dest):
                return await _move_stored(session, source, [receipt], dest)
            if await were_only_read(session, removal):
                raise UniformError(Code.OFFLINE, f"no row can leave '{source}', which is READ_ONLY")
            await with_key(session, dest, False, partial(_push, session, dest, value, removal))
        except UniformError:
            session.undo([removal])
            raise
        return value
    return None


def _passes_no_procs(session: Session, source: str, dest: str) -> bool:
    route, into = session.directory.routes.get(source), session.directory.routes.get(dest)
    if route is None or route.has_read_procs or route.read_sources or route.is_stream:
        return False
    return into is None or into.writes is into.table


async def _move_stored(
    session: Session, source: str, wanted: st.Select | list[bytes], dest: str
) -> bytes | None:
    is_exact = session.is_exact(source)

    async def store(rows: list[Row]) -> Refusals:
        check_writable(session, dest)
        if refusal := (await session.request(msg.MoveIn(dest, rows))).refusals[0]:
            raise refusal
        return [None]

    def deliver(reserved: Reserved) -> Awaitable[Refusals]:
        return with_key(session, dest, False, partial(store, reserved.rows))

    reserved, _ = await move(session, source, wanted, deliver, msg.Fate.POPPED)
    return reserved.rows[0].as_pushed(is_exact) if reserved.rows else None


async def _push(session: Session, dest: str, value: bytes, removal: Removal) -> None:
    check_writable(session, dest)
    [row] = admit([value], session.context.uuids, session.context.clock.wall_ms())
    # It has served any delay, and procs that change a row read its columns again.
    if not session.is_plain(dest) and row.placement and row.placement.delay_ms is not None:
        row = row.changed_to(without_delay(row.document()))
    row.placement = placement_when_moved(row)
    await apply_together(session, [Write(dest, [row], session.metadata, False, True)], [removal])
