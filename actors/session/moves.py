"""Moves rows between tables: reserve them at their source, deliver them, and finish at the source.

The table that stores a row also has the journal remove it from its source, in the same record.
"""

from collections.abc import Awaitable, Callable, Iterator
from functools import partial
from itertools import compress, islice
from typing import TypeAlias

from uniform.actors.messages import requests as msg
from uniform.actors.messages.requests import Fate
from uniform.actors.messages.results import Affected, Partly, Reserved, Stored, Written
from uniform.actors.rows.documents import with_columns, without_columns, without_delay
from uniform.actors.rows.row import Row
from uniform.actors.runtime.memory import draining
from uniform.actors.session.session import Session
from uniform.grammar import statements as st
from uniform.grammar.errors import Code, UniformError, internal_error
from uniform.grammar.formats.buffers import names_a_buffer, table_in
from uniform.grammar.limits import MAX_DELIVERY_BYTES
from uniform.grammar.options.procs import Transforming
from uniform.grammar.values import Fields

# For each row, why it stays where it is, or None if it has moved.
Refusals: TypeAlias = list[UniformError | None]
Deliver: TypeAlias = Callable[[Reserved], Awaitable[Refusals]]

_REDRIVEN_AT_ONCE = 2000


async def redrive(session: Session, statement: st.Redrive) -> Affected:
    if statement.sleep_ms:
        await session.mailbox.sleep(statement.sleep_ms / 1000)
    refusals = await redrive_rows(session, statement)
    if refusal := next(filter(None, refusals), None):
        tally = f"{refusals.count(None)} of {len(refusals)} rows were moved, and the rest stay"
        raise UniformError(refusal.code, f"{refusal.cause}; {tally}", refusal.about)
    return Affected(len(refusals))


async def redrive_rows(session: Session, statement: st.Redrive) -> Refusals:
    if statement.to is not None:
        session.check(msg.MoveIn(statement.to, []))
        session.directory.route(statement.to)
    deliver = partial(_to_their_sources, session, statement)
    return (await move(session, statement.table, statement, deliver, Fate.REDRIVEN))[1]


async def divert(
    session: Session, table: str, receipts: list[bytes], to: str, marks: list[Fields]
) -> Refusals:
    """A worker's leased rows go to another table as they are stored, each with its marks added.
    They pass its procs, but for transforms of a kind that they have had already."""

    async def deliver(reserved: Reserved) -> Refusals:
        marked = [
            row.changed_to(with_columns(without_delay(row.document()), marks[at]))
            for at, row in zip(reserved.positions, reserved.rows)
        ]
        dest = session.directory.routes.get(to)
        if dest is None or dest.writes is dest.table:
            return await _move_in(session, to, marked)
        kinds = _transforms_of(session, table)
        refusals: Refusals = []
        for some in _deliveries(marked):
            append = msg.Append(to, [[row] for row in some], transformed_by=kinds)
            try:
                refusals += map(_refusal_in, (await session.request(append)).outcomes)
            except UniformError as refusal:
                refusals += [refusal] * len(some)
        return refusals

    return await _move_leased(session, table, receipts, deliver)


def _transforms_of(session: Session, table: str) -> tuple[str, ...]:
    routes = session.directory.read_from(table_in(table)).values()
    procs = [proc for route in routes for proc in route.procs]
    return tuple({proc.kind for proc in procs if isinstance(proc.options, Transforming)})


def _refusal_in(written: Written) -> UniformError | None:
    if isinstance(written, Stored):
        return None
    return written.refusal if isinstance(written, Partly) else written


async def unbuffer(session: Session, buffer: str, receipt: bytes, document: bytes) -> None:
    """A leased row goes on into its table, through the procs that follow BUFFER_CATCH."""
    table = table_in(buffer)

    async def deliver(reserved: Reserved) -> Refusals:
        stored = reserved.rows[0]
        row = stored.changed_to(document)
        if msg.SEALED.encode() in stored.payload and (sealed := stored.fields().get(msg.SEALED)):
            if not any(p.kind == "ENCRYPT_WRITE" for p in session.directory.route(table).procs):
                cause = "the row was encrypted in the buffer, and its ENCRYPT_WRITE is gone"
                return [UniformError(Code.BAD_VALUE, cause)]
            # The worker's Query may have left the mark out.
            row = stored.changed_to(with_columns(document, {msg.SEALED: sealed}))
        append = msg.Append(table, [[row]], is_from_buffer=True)
        return list(map(_refusal_in, (await session.request(append)).outcomes))

    if refusal := (await _move_leased(session, buffer, [receipt], deliver))[0]:
        raise refusal


async def move(
    session: Session, table: str, wanted: st.Query | list[bytes], deliver: Deliver, fate: Fate
) -> tuple[Reserved, Refusals]:
    key = session.mailbox.number, table
    reserved = await session.request(msg.Reserve(table, wanted, key))
    refusals: Refusals = []
    try:
        refusals = await deliver(reserved) if reserved.rows else []
    finally:
        fates = [fate] * len(refusals)
        for at in compress(range(len(refusals)), refusals):
            fates[at] = Fate.RETURNED
        await session.request(msg.Finish(table, key, fates))
    return reserved, refusals


async def _move_leased(
    session: Session, table: str, receipts: list[bytes], deliver: Deliver
) -> Refusals:
    refusals: Refusals = [UniformError(Code.BAD_VALUE, "its lease has ended")] * len(receipts)
    for source in session.directory.read_from(table):
        reserved, answers = await move(session, source, receipts, deliver, Fate.ACKED)
        for at, refusal in zip(reserved.positions, answers):
            refusals[at] = refusal
    return refusals


async def _to_their_sources(
    session: Session, statement: st.Redrive, reserved: Reserved
) -> Refusals:
    """A few thousand at a time, each freed once it has moved, so that no step is long."""
    refusals: Refusals = []
    left = draining(reserved.rows)
    while some := list(islice(left, _REDRIVEN_AT_ONCE)):
        refusals += await _redrive_some(session, statement, some)
    return refusals


async def _redrive_some(session: Session, statement: st.Redrive, some: list[Row]) -> Refusals:
    by_table: dict[str, list[int]] = {}
    rows: list[Row] = []
    for at, row in enumerate(some):
        await session.mailbox.step()
        table = statement.to or row.fields(False).get("u_source")
        by_table.setdefault(table if isinstance(table, str) else "", []).append(at)
        marks = "u_error", "u_source", "u_receives", msg.SEALED
        rows.append(row.changed_to(without_columns(row.document(), *marks)))
    refusals: Refusals = [internal_error()] * len(rows)
    for table, positions in by_table.items():
        if not table or table == statement.table or names_a_buffer(table):
            cause = "a row's u_source names no other table; say where it should go with TO"
            answers: Refusals = [UniformError(Code.BAD_VALUE, cause)] * len(positions)
        else:
            answers = await _move_in(session, table, [rows[at] for at in positions])
        for at, refusal in zip(positions, answers):
            refusals[at] = refusal
    return refusals


async def _move_in(session: Session, table: str, rows: list[Row]) -> Refusals:
    refusals: Refusals = []
    for some in _deliveries(rows):
        try:
            refusals += (await session.request(msg.MoveIn(table, some))).refusals
        except UniformError as refusal:
            return refusals + [refusal] * (len(rows) - len(refusals))
    return refusals


def _deliveries(rows: list[Row]) -> Iterator[list[Row]]:
    """Each batch is one record of the journal, and a large one would hold up every client."""
    start = size = 0
    for at, row in enumerate(rows):
        if size > MAX_DELIVERY_BYTES:
            yield rows[start:at]
            start, size = at, 0
        size += len(row.payload)
    yield rows[start:]
