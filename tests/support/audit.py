"""Checks every invariant of a store, by working its figures out again from its rows."""

from collections import Counter

from uniform.actors.rows.fifo_ids import group_of
from uniform.actors.rows.ids import MISS, RowId, has_joined_its_lane, lane_of
from uniform.actors.rows.lanes import Lanes
from uniform.actors.rows.states import DELAYED, EXHAUSTED, GONE, LEASED, READY, RESERVED, RowState
from uniform.actors.runtime.invariants import require
from uniform.actors.store.entries import Entries
from uniform.actors.store.leases import Leases
from uniform.actors.store.reservations import Reservations
from uniform.actors.store.store import Store
from uniform.grammar.formats.entries import LEAST_ID
from uniform.grammar.formats.receipts import is_a_consumers


def audit(store: Store, leases: Leases, reservations: Reservations) -> None:
    """Raises BrokenInvariant."""
    lanes = store.lanes
    states = {row_id: lanes.state_of(row_id) for row_id in lanes.ids()}
    _audit_lanes(lanes, states)
    ready = [row_id for row_id, state in states.items() if state is READY]
    reserved = [row_id for each in reservations.by_key.values() for row_id in each.row_ids]
    expected = [row_id for row_id, state in states.items() if state is RESERVED]
    require(sorted(reserved) == expected, "each reserved row is in one reservation")
    for row_id, state in states.items():
        hold = leases.last_hold(row_id)
        require(has_joined_its_lane(row_id) or state is DELAYED, "a row outside a queue is delayed")
        require(
            state is not LEASED or leases.find(hold.receipt, LEASED) is not None,
            "a lease is found by its receipt",
        )
        require(state is not EXHAUSTED or hold.attempts > 0, "an exhausted row has had attempts")
        if state is DELAYED or state is LEASED:
            require(store.due <= hold.due >= store.deadlines.next_due, "a hold has a deadline")
    hidden = [row_id for row_id, state in states.items() if state is not READY]
    for index in (*store.indexes.every, *store.hidden_indexes.every):
        own = ready if index in store.indexes.every else hidden
        values = [(lanes.row(row_id).fields().get(index.column), row_id) for row_id in own]
        for family, pairs in enumerate(index.families):
            filed = [
                (k, row_id) for v, row_id in values for f, k in index.keys_of(v) if f == family
            ]
            require(list(pairs) == sorted(filed), "an index has exactly its rows")
    if store.entries:
        _audit_entries(store.entries, leases, states)
    if store.fifo:
        blocked, free = set[str](), list[RowId]()
        for row_id, state in states.items():
            if state is READY and group_of(lanes.row(row_id)) not in blocked:
                free.append(row_id)
            elif has_joined_its_lane(row_id) and state is not EXHAUSTED:
                blocked.add(group_of(lanes.row(row_id)))
        takeable = sorted(set(store.fifo.takeable(bool)) - {MISS})
        require(bool(reserved) or takeable == free, "only the ready heads of groups can leave")


def _audit_entries(entries: Entries, leases: Leases, states: dict[RowId, RowState]) -> None:
    require(entries.rows == {entries.id_of(each): each for each in states}, "rows have entry ids")
    require(len(entries.rows) == len(states), "no two rows have one entry id")
    held = {entry for rows in entries.stream.rows.values() for entry in rows}
    require(list(entries.stream.ids) == sorted(held), "a stream has its tables' entries")
    leased = [each for each, state in states.items() if state is LEASED]
    pending = [entries.id_of(r) for r in leased if is_a_consumers(leases.last_hold(r).receipt)]
    require(list(entries.pending_from(LEAST_ID, None)) == sorted(pending), "consumers have leases")


def _audit_lanes(lanes: Lanes, states: dict[RowId, RowState]) -> None:
    counts = Counter(states.values())
    require(list(lanes.ids()) == sorted(states) and not counts[GONE], "ids rise along the lanes")
    require(lanes.held == len(states), "the rows are counted")
    require([*lanes.counts] == [counts[state] for state in RowState], "each state is counted")
    size = sum(len(lanes.row(row_id).payload) for row_id in states)
    require(lanes.payload_bytes == size, "the payloads are measured")
    for number, lane in enumerate(lanes.by_number):
        ready = [each for each in states if lane_of(each) == number and states[each] is READY]
        require(list(lane.onward_from(MISS)) == ready, "a lane lists its ready rows")
        require([lane.at(at) for at in range(lane.ready)] == ready, "a lane numbers its ready rows")
