"""What a table says about itself. Nothing here changes it."""

from uniform.actors.messages.limits import QueryLimits, least
from uniform.actors.messages.requests import IndexStatus
from uniform.actors.messages.results import Rows, report
from uniform.actors.rows.documents import is_a_dead_letter
from uniform.actors.rows.ids import PRIORITIES, ready_since
from uniform.actors.rows.row import Row
from uniform.actors.rows.states import DELAYED, EXHAUSTED, LEASED, RESERVED
from uniform.actors.store.any_state import path_for
from uniform.actors.store.planner import Lookup, choose_path
from uniform.actors.table.table import Table
from uniform.grammar import statements as st
from uniform.grammar.row_states import names_state
from uniform.grammar.values import Fields


def table_status(table: Table, waiting: int, now: int) -> Rows:
    counts, buffer = table.lanes.counts, table.store.buffer
    heads = [lane.first() for lane in table.lanes.by_number if lane.ready]
    depth: Fields = {
        "Name": table.name,
        "Ready": table.lanes.ready,
        "Leased": counts[LEASED] + counts[RESERVED],
        "Delayed": counts[DELAYED] + counts[EXHAUSTED],
        "Stuck": counts[EXHAUSTED],
        "Buffered": buffer.lanes.held if buffer else 0,
        "Waiting": waiting,
        "OldestMs": now - min([now, *map(ready_since, heads)]),
        "UnreadMs": now - table.taken_at,
        "HasDeadLetters": any(_has_failed(table.lanes.row(each)) for each in heads),
        "Refusing": table.last_refusal.standing(table.counters.inserted, table.lanes.held, now),
    }
    return report([depth | table.counters.shown() | table.options.shown()])


def _has_failed(row: Row) -> bool:
    return b"u_source" in row.payload and is_a_dead_letter(row.fields(False))


def show_lanes(table: Table, show: st.ShowLanes, limits: QueryLimits, now: int) -> Rows:
    return report(
        {
            "Priority": priority,
            "NextSeq": lane.next_seq,
            "ClaimSeq": lane.claim_seq,
            "Available": max(lane.next_seq - lane.claim_seq, 0),
            "Ready": lane.ready,
        }
        for priority, lane in zip(PRIORITIES, table.lanes.by_number)
    )


def show_partitions(table: Table, show: st.ShowPartitions, limits: QueryLimits, now: int) -> Rows:
    columns = ("Partition", "OpenGroups", "Sent", "Received", "Deleted")
    partitions = table.store.fifo.partitions if table.store.fifo else ()
    figures = ((p.number, p.open_count, p.sent, p.received, p.deleted) for p in partitions)
    return report((dict(zip(columns, each)) for each in figures), columns)


def index_status(table: Table, status: IndexStatus, limits: QueryLimits, now: int) -> Rows:
    indexes = table.store.indexes.every
    return report({"Name": i.name, **i.options.shown(), "Entries": len(i)} for i in indexes)


def explain(table: Table, explain: st.Explain, limits: QueryLimits, now: int) -> Rows:
    query, limits = explain.query, table.limits_with(limits)
    assert isinstance(query, st.Query)
    forced = limits if isinstance(query, st.Select) else QueryLimits()
    in_any_state = names_state(query.where)
    by_group = table.store.fifo is not None and isinstance(query, st.Select) and not in_any_state
    choose = path_for if in_any_state else choose_path
    path = None if by_group else choose(query.where, table.store.indexes.every)
    rows = table.lanes.held if in_any_state else table.lanes.ready
    action = type(query).__name__.lower()
    if isinstance(query, st.Select):
        action = "peek" if query.peek else "lease" if query.lease_ms else "pop"
    access = "groups" if by_group else "head" if query.where is None else "scan"
    if path:
        access = "index lookup" if isinstance(path, Lookup) else "index range"
    plan: Fields = {
        "Table": table.name,
        "Action": action,
        "Access": access,
        "Index": path.index.name if path else None,
        "Candidates": path.estimate() if path else rows,
        "Offset": max(query.offset, forced.offset),
        "Limit": least(query.limit, forced.limit),
    }
    return report([plan])
