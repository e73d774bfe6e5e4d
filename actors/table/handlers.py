"""Which function runs each statement that a table is sent."""

from collections.abc import Awaitable, Callable
from typing import Any, Final

from uniform.actors.messages import requests as msg
from uniform.actors.messages.results import Result
from uniform.actors.table import leases, reads, reports, transfers
from uniform.actors.table.table import Table
from uniform.grammar import statements as st

# One that gives None leaves the statement to its long handler.
HANDLERS: Final[dict[type, Callable[[Table, Any, msg.QueryLimits, int], Result | None]]] = {
    st.Insert: Table.insert,
    st.Select: reads.take_head,
    st.Ack: leases.ack,
    st.Nack: leases.nack,
    st.Extend: leases.extend,
    msg.ChangeVisibility: leases.change_visibility,
    st.Explain: reports.explain,
    st.Describe: reports.describe,
    st.ShowCreateTable: reports.show_create_table,
    st.ShowLanes: reports.show_lanes,
    st.ShowPartitions: reports.show_partitions,
    msg.IndexStatus: reports.index_status,
    msg.Append: Table.append,
    msg.Unbuffer: Table.unbuffer,
}

# For what may visit every row.
LONG_HANDLERS: Final[
    dict[type, Callable[[Table, Any, msg.QueryLimits, int], Awaitable[Result]]]
] = {
    st.Select: reads.select,
    st.Count: reads.count,
    st.Range: reads.positions,
    st.Delete: reads.delete,
    st.Truncate: reads.truncate,
    msg.Retract: reads.retract,
    msg.Read: transfers.read,
    msg.Reserve: transfers.reserve,
    msg.MoveIn: transfers.move_in,
    msg.Finish: transfers.settle,
}


def changes_rows(statement: st.TableStatement) -> bool:
    """Whether it begins a change. What only finishes one, as Settle does, must always run,
    and so must TRUNCATE, which makes room."""
    if isinstance(statement, (st.Select, msg.Read)):
        return statement.takes if isinstance(statement, msg.Read) else not statement.peek
    return isinstance(
        statement, (st.Delete, st.Ack, st.Nack, st.Extend, msg.ChangeVisibility, msg.Reserve)
    )
