"""Which function runs each statement that a table is sent."""

from collections.abc import Awaitable, Callable
from typing import Any, Final

from uniform.actors.messages import requests as msg
from uniform.actors.messages import streams
from uniform.actors.messages.adds import Adds
from uniform.actors.messages.limits import QueryLimits
from uniform.actors.messages.lists import DeleteKey, FindValue, KeyType, RemoveValue
from uniform.actors.messages.results import Result
from uniform.actors.messages.runs import Acks, Batchable, Pops, Pushes
from uniform.actors.table import (
    acks,
    entries,
    imports,
    lists,
    reads,
    replies,
    reports,
    reserving,
    schema,
    staging,
    updates,
    writes,
)
from uniform.actors.table.table import Table
from uniform.grammar import statements as st

# A handler that returns None leaves the statement to the one in LONG_HANDLERS.
_HANDLERS: Final[dict[type, Callable[[Table, Any, QueryLimits, int], Result | None]]] = {
    st.Insert: writes.insert,
    msg.Append: writes.append,
    msg.Stage: staging.stage,
    msg.Commit: staging.commit,
    msg.ExpectColumns: writes.expect_columns,
    msg.Expect: replies.expect,
    msg.Leave: replies.leave,
    st.Select: reads.select_head,
    st.Ack: acks.ack,
    Acks: acks.acks,
    st.Nack: acks.nack,
    st.Extend: acks.extend,
    msg.ChangeVisibility: acks.change_visibility,
    st.Explain: reports.explain,
    st.Describe: schema.describe,
    st.ShowCreateTable: schema.show_create_table,
    st.ShowLanes: reports.show_lanes,
    st.ShowPartitions: reports.show_partitions,
    msg.IndexStatus: reports.index_status,
    msg.RecordChanges: writes.record_changes,
    msg.CountReserved: reserving.count_reserved,
    KeyType: lists.key_type,
    streams.AckEntries: entries.ack,
    streams.CopyEntries: entries.copy,
    streams.DescribeGroup: entries.describe,
    streams.AddConsumer: entries.add_consumer,
    **dict.fromkeys([Adds, *streams.StreamRequest.__subclasses__()], entries.refuse),
}

# For what may visit every row.
LONG_HANDLERS: Final[dict[type, Callable[[Table, Any, QueryLimits, int], Awaitable[Result]]]] = {
    st.Select: reads.select,
    st.Count: reads.count,
    st.Range: reads.positions,
    st.Delete: reads.delete,
    msg.Edit: updates.update,
    st.Truncate: reads.truncate,
    msg.Retract: reads.retract,
    msg.Expect: replies.expect_first,
    msg.Leave: replies.leave_replies,
    msg.PutBack: reads.put_back,
    msg.MoveIn: writes.move_in,
    msg.Import: imports.import_lines,
    msg.Lock: staging.lock,
    msg.Read: reserving.read,
    msg.Reserve: reserving.reserve,
    msg.Finish: reserving.finish,
    FindValue: lists.find,
    RemoveValue: lists.remove,
    DeleteKey: lists.delete_key,
    streams.AckEntries: entries.ack_many,
    streams.RemoveEntries: entries.remove,
    streams.ListPending: entries.list_pending,
    streams.ClaimEntries: entries.claim,
    streams.RemoveConsumer: entries.remove_consumer,
    streams.SkipTo: entries.skip_to,
}

_CHANGING: Final = (
    *(st.Delete, st.Ack, st.Nack, st.Extend, msg.ChangeVisibility, msg.Reserve),
    *(st.Insert, Pushes, Acks, msg.Import, msg.Edit, RemoveValue, DeleteKey),
    *(streams.AckEntries, streams.RemoveEntries, streams.ClaimEntries, streams.SkipTo),
    *(streams.AddConsumer, streams.RemoveConsumer),
)


def run_at_once(table: Table, statement: Batchable, limits: QueryLimits, now: int) -> Result | None:
    """None if it may be a long job."""
    if isinstance(statement, Pushes):
        return writes.pushes(table, statement, limits, now)
    if isinstance(statement, Pops):
        return reads.pops(table, statement, now)
    handler = _HANDLERS.get(type(statement))
    return None if handler is None else handler(table, statement, limits, now)


def changes_rows(statement: Batchable) -> bool:
    """Whether it begins a change, and so must be refused while the journal takes none. Finish only
    ends one, and TRUNCATE makes room."""
    if isinstance(statement, Pops):
        return changes_rows(statement.select)
    if isinstance(statement, st.Select):
        return not statement.peek
    return statement.takes if isinstance(statement, msg.Read) else isinstance(statement, _CHANGING)
