"""The requests by which a web client comes to wait for its reply, and leaves."""

from uniform.actors.journal.changes import ReplyKey
from uniform.actors.messages.limits import QueryLimits
from uniform.actors.messages.requests import Expect, Leave
from uniform.actors.messages.results import Done, Scalar
from uniform.actors.rows.ids import RowId
from uniform.actors.rows.states import READY
from uniform.actors.table.pending_replies import REPLY_ID, PendingReplies
from uniform.actors.table.table import Table


def expect(table: Table, request: Expect, limits: QueryLimits, now: int) -> Scalar | None:
    """None if the index has yet to be built."""
    return _expect(table, request) if table.has_index(REPLY_ID) else None


async def expect_first(table: Table, request: Expect, limits: QueryLimits, now: int) -> Scalar:
    await table.ensure_index(REPLY_ID)
    return _expect(table, request)


def _expect(table: Table, request: Expect) -> Scalar:
    table.hold_place(request.waiter)
    pending = table.pending_replies
    if pending is None:
        pending = table.pending_replies = PendingReplies(table.lanes)
        table.store.note(ReplyKey(pending.key))
        table.store.is_watched = True
    return Scalar("u_id", pending.open())


def leave(table: Table, request: Leave, limits: QueryLimits, now: int) -> Done | None:
    """None if there are replies to drop."""
    pending = table.pending_replies
    if pending is not None and pending.has_reply_for(request.request_id):
        return None
    _leave(table, request)
    return Done()


async def leave_replies(table: Table, request: Leave, limits: QueryLimits, now: int) -> Done:
    await drop_late(table, _leave(table, request))
    return Done()


def _leave(table: Table, request: Leave) -> list[RowId]:
    table.give_up_place(request.waiter)
    return [] if table.pending_replies is None else table.pending_replies.close(request.request_id)


async def drop_late(table: Table, row_ids: list[RowId]) -> None:
    late = [each for each in dict.fromkeys(row_ids) if table.lanes.state_of(each) is READY]
    table.counters.late_replies += len(late)
    await table.store.remove_all(late)
