"""Rows that are reserved: hidden, but still here, until whoever has them says what became of each.

Every row that goes to another table goes this way. It is reserved, delivered, and then finished.
"""

from uniform.actors.messages.requests import Fate, ReservationKey
from uniform.actors.rows.holds import Hold
from uniform.actors.rows.ids import RowId
from uniform.actors.rows.states import EXHAUSTED, GONE, LEASED, RESERVED, RowState
from uniform.actors.runtime.memory import untracked
from uniform.actors.store.leases import Leases
from uniform.actors.store.store import Store


class ReservedRows:
    def __init__(self, former_state: RowState) -> None:
        self.former_state = former_state
        self.row_ids: list[RowId] = untracked([])
        # If the rows are to be leased, what each will have.
        self.leases: list[Hold] = untracked([])


class Reservations:
    def __init__(self, store: Store, leases: Leases) -> None:
        self.by_key: dict[ReservationKey, ReservedRows] = {}
        self._store, self._leases = store, leases

    def reserve(self, key: ReservationKey, row_id: RowId) -> None:
        """The rows under one key must all be in the same state."""
        if key not in self.by_key:
            self.by_key[key] = ReservedRows(self._store.lanes.state_of(row_id))
        self._store.set_state(row_id, RESERVED)
        self.by_key[key].row_ids.append(row_id)

    def finish(self, reserved: ReservedRows, at: int, fate: Fate, lease_due: int) -> None:
        """One row of a reservation that has been taken out of `by_key`."""
        row_id = reserved.row_ids[at]
        if fate is Fate.LEASED:
            self._leases.grant(reserved.leases[at], lease_due)
        elif fate is not Fate.RETURNED:
            self._store.set_state(row_id, GONE)
        elif reserved.former_state is EXHAUSTED:
            self._store.set_state(row_id, EXHAUSTED)
        elif reserved.former_state is LEASED:
            lease = self._leases.last_hold(row_id)
            self._leases.grant(lease, lease.due)
        else:
            self._leases.make_ready(self._leases.last_hold(row_id))
