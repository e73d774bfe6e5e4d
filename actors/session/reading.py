"""Reads that wait, or that pass through procs."""

from typing import cast

from msgspec.structs import replace

from uniform.actors.messages import requests as msg
from uniform.actors.messages.envelopes import Batch, Wait
from uniform.actors.messages.limits import least
from uniform.actors.messages.requests import Fate
from uniform.actors.messages.results import Finished, Reservation, Result, Rows
from uniform.actors.rows.documents import as_leased, labelled, project
from uniform.actors.rows.taken import Taken
from uniform.actors.runtime.memory import draining
from uniform.actors.session.mirrored_reads import finish_with_copies
from uniform.actors.session.named_columns import ColumnCheck
from uniform.actors.session.state import SessionState
from uniform.grammar import statements as st
from uniform.grammar.errors import Code, UniformError, hung_up, internal_error, wrong_type
from uniform.grammar.formats.receipts import LeaseKind

# A worker fails a row that read procs cannot decode, and SQS must not pass its Body off as sound.
_MARKED_LEASES = (LeaseKind.WORKER, LeaseKind.RECEIVE)


async def take(
    session: SessionState, selects: list[st.Select], seconds: float | None, otherwise: float = 0
) -> tuple[str, Rows]:
    """Rows from the first of the tables that has some, now or within the time, and its name.

    With None for the time, it is what LONG_POLL says, or else `otherwise`.
    """
    mailbox, context = session.mailbox, session.context
    deadline = None
    checks = {select.table: ColumnCheck(select, context.directory) for select in selects}
    while True:
        version, recheck_ms = context.directory.version, None
        waits: dict[str, tuple[st.Select, Wait]] = {}
        for select in selects:
            try:
                session.check(select)
                rows, reservation = await _attempt(session, select, checks[select.table])
            except UniformError as refusal:
                _raise_unless_empty(session, select, refusal)
                rows, reservation = Rows([]), Reservation([], {})
                await mailbox.calls.yield_turn(mailbox.task)
            if rows.rows:
                return select.table, rows
            recheck_ms = least(recheck_ms, reservation.recheck_ms)
            for table, takes in reservation.sources.items():
                wait = _wait_at(session, table, takes, select, checks[select.table])
                waits.setdefault(table, (select, wait))
        if deadline is None:
            if seconds is None:
                seconds = otherwise if reservation.poll_ms is None else reservation.poll_ms / 1000
            deadline = context.clock.seconds() + seconds
        left = deadline - context.clock.seconds()
        if left <= 0 or not session.may_wait or select.limit == 0:
            return "", rows
        if version != context.directory.version:
            continue
        # In step with the clock, since time windows open and close on the minute.
        period = (recheck_ms or 0) / 1000
        patience = min(left, period - context.clock.wall_seconds() % period) if period else left
        topics: list[object] = [session.grant, *checks]
        try:
            woken = await mailbox.wait_for_rows([w for _, w in waits.values()], patience, topics)
        except UniformError as refusal:
            _raise_unless_empty(session, selects[0], refusal)
            continue
        if woken:
            select, wait = waits[woken[0]]
            if wait.select is select:
                rows = replace(woken[1], passed_over=rows.passed_over)
            else:
                rows = await _collect(session, select, checks[select.table], wait)
            if rows.rows:
                return select.table, rows


def _raise_unless_empty(session: SessionState, select: st.Select, refusal: UniformError) -> None:
    is_of_a_list = select.as_pushed and select.entries is None
    if not (is_of_a_list and session.takes_for_empty(refusal)):
        raise refusal


async def look(session: SessionState, query: st.Count | st.Range) -> Result:
    request = msg.Read(query.table, query, _reservation_key(session, query), takes=False)
    found = await session.ask(session.context.directory.route(query.table).reads, request)
    if isinstance(found, Reservation):
        is_exact = session.is_exact(query.table)
        return Rows([item.row.as_pushed(is_exact) for item in found.items])
    return found


def _reservation_key(session: SessionState, query: st.TableStatement) -> msg.ReservationKey:
    return session.mailbox.number, query.table


def _wait_at(
    session: SessionState, table: str, takes: bool, select: st.Select, check: ColumnCheck
) -> Wait:
    """Behind procs, the table only reserves the rows; the read then runs again and finds them."""
    number, limits = session.mailbox.number, session.limits
    route = session.context.directory.routes.get(select.table)
    if table == select.table and not (route and route.has_read_procs):
        return Wait(number, select, limits)
    watch = replace(check.for_table(), table=table, columns=(), lease_ms=0, peek=not takes)
    return Wait(number, watch, limits, _reservation_key(session, select) if takes else None)


async def _collect(
    session: SessionState, select: st.Select, check: ColumnCheck, wait: Wait
) -> Rows:
    reserved_in = ""
    try:
        rows, reservation = await _attempt(session, select, check, through_procs=True)
        reserved_in = reservation.reserved_in
    finally:
        # If procs led this read elsewhere, the rows reserved during the wait go back.
        if wait.reservation_key and reserved_in != wait.select.table:
            await finish(session, msg.Finish(wait.select.table, wait.reservation_key, []))
    return rows


async def _attempt(
    session: SessionState, select: st.Select, check: ColumnCheck, through_procs: bool = False
) -> tuple[Rows, Reservation]:
    route = session.context.directory.route(select.table)
    if route.is_stream and select.as_pushed and select.entries is None:
        raise wrong_type()
    if not (route.has_read_procs or through_procs):
        rows = cast(Rows, await session.run_at(route.table, select))
        return rows, Reservation([], {select.table: not select.peek}, poll_ms=route.poll_ms or None)
    while True:
        left_before = len(check.left_ids)
        rows, reservation = await _read_through_procs(session, select, check)
        if rows.rows or len(check.left_ids) == left_before:
            return rows, reservation
        check.note_retry()


async def _read_through_procs(
    session: SessionState, select: st.Select, check: ColumnCheck
) -> tuple[Rows, Reservation]:
    route = session.context.directory.route(select.table)
    reservation_key = _reservation_key(session, select)
    # With whole_rows, the client is a transfer that pulls from here.
    marks = select.lease_ms > 0 and (session.whole_rows or select.lease_kind in _MARKED_LEASES)
    marks &= not select.as_pushed
    read = msg.Read(
        select.table, check.for_table(), reservation_key, not select.peek, marks_unreadable=marks
    )
    try:
        reservation = await session.ask(route.reads, read)
        if not isinstance(reservation, Reservation):
            raise internal_error()
    except UniformError as refusal:
        # A proc that broke down may have had rows in hand.
        for table in (select.table, *route.read_sources) if refusal.code is Code.INTERNAL else ():
            await finish(session, msg.Finish(table, reservation_key, []))
        raise
    request = msg.Finish(reservation.reserved_in, reservation_key, [])
    try:
        rows, fates, popped = await _final_form(session, select, check, reservation)
        if reservation.reserved_in and session.limits.hung_up:
            raise hung_up()
        finishing = replace(request, fates=fates, lease_ms=select.lease_ms, replied=popped)
        if reservation.to_mirror:
            rows.taken = await finish_with_copies(session, finishing, reservation.to_mirror)
            if Fate.LEASED in fates:
                # The table told the chain of these leases, and the chain's reply does not.
                calls, due = session.mailbox.calls, session.context.clock.ms() + select.lease_ms
                calls.leased_until = max(calls.leased_until, due)
        request = finishing
    finally:
        taken = await finish(session, request) if reservation.reserved_in else None
    rows.taken = rows.taken or taken
    return rows, reservation


async def _final_form(
    session: SessionState, select: st.Select, check: ColumnCheck, reservation: Reservation
) -> tuple[Rows, list[Fate], list[int]]:
    """Also the fate of each reserved row, and the positions of those that the reply pops."""
    rows, fates, popped = [], [Fate.POPPED] * reservation.size, []
    for position in reservation.unread:
        fates[position] = Fate.RETURNED
    source, is_exact = reservation.reserved_in or select.table, session.is_exact(select.table)
    for item in draining(reservation.items):
        if reservation.items:
            await session.mailbox.step()
        row = item.row.document()
        if not check.accepts(row, source):
            if reservation.reserved_in:
                fates[item.position] = Fate.RETURNED
            continue
        if reservation.reserved_in and select.lease_ms:
            fates[item.position] = Fate.LEASED
        elif reservation.reserved_in:
            popped.append(item.position)
        if select.as_pushed:
            row = item.row.as_pushed(is_exact)
            row = labelled(item.receipt, row) if item.receipt else row
        elif select.lease_ms:
            row = as_leased(row, item.receipt, item.attempt)
        rows.append(project(row, select.columns) if select.columns else row)
    labels = tuple(label for label, _ in select.columns)
    passed_over = reservation.passed_over + len(check.left_ids)
    return Rows(rows, labels, passed_over), fates, popped


async def finish(session: SessionState, request: msg.Finish) -> Taken | None:
    """If the table has just been dropped, there is nothing to finish and the rows are ours."""
    if route := session.context.directory.routes.get(request.table):
        [outcome] = await session.mailbox.apply(route.table, Batch([request]))
        return outcome.taken if isinstance(outcome, Finished) else None
    return None
