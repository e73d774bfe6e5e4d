"""Gives rows new documents. Each keeps its id, and so its place, its state and its receipt."""

from uniform.actors.journal.changes import Returned
from uniform.actors.journal.encoding import added, held
from uniform.actors.rows.extent import Extent
from uniform.actors.rows.holds import unpacked
from uniform.actors.rows.ids import RowId
from uniform.actors.rows.row import Row
from uniform.actors.rows.states import READY
from uniform.actors.store.store import Store, extent_of


def replace_rows(store: Store, edited: list[tuple[RowId, Row]]) -> None:
    """Their unique keys must be free, and their groups unchanged. A segment cannot be edited, so it
    is rebuilt: give many rows at a time."""
    lanes = store.lanes
    before = [(row_id, lanes.state_of(row_id), lanes.hold_of(row_id)) for row_id, _ in edited]
    extents = [_take_out(store, row_id, row) for row_id, row in edited]
    lanes.insert(extents)
    store.note(Returned([added(each, each.payloads) for each in extents if not each.is_transient]))
    for row_id, state, hold in before:
        if lanes.state_of(row_id) is not state:
            lanes.set_state(row_id, state)
        if hold:
            # The very same object, by which its deadline is known not to be stale.
            lanes.set_hold(row_id, hold)
            store.note(held(unpacked(hold)))
        if state is READY:
            store.conditions.note_return(row_id)
        if state is READY and store.is_watched:
            store.arrivals.append(row_id)


def _take_out(store: Store, row_id: RowId, row: Row) -> Extent:
    """Gives what is to go in its place, under which it is filed already."""
    lanes, old = store.lanes, store.lanes.extent_of(row_id)
    if store.indexes.every:
        old_fields, fields = old.row(0).fields(), row.fields()
        indexes = store.indexes if lanes.state_of(row_id) is READY else store.hidden_indexes
        indexes.remove(old_fields, row_id)
        indexes.add(fields, row_id)
        store.indexes.release_keys(old_fields)
        store.indexes.hold_keys(fields)
    lanes.remove(row_id, 1)
    new = extent_of(row)
    new.first_id, new.first_seq, new.is_transient = row_id, old.first_seq, old.is_transient
    return new
