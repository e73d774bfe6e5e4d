"""Finding rows in every state, for a query whose WHERE names u_state."""

from collections.abc import Iterable, Iterator
from itertools import chain

from uniform.actors.rows.documents import with_columns
from uniform.actors.rows.holds import Hold, unpacked
from uniform.actors.rows.ids import MISS, RowId
from uniform.actors.rows.lanes import Lanes
from uniform.actors.rows.states import DELAYED, LEASED, READY, RESERVED, STATES, RowState
from uniform.actors.runtime.task import WAKEUP
from uniform.actors.runtime.time_slice import TimeSlice
from uniform.actors.store.indexes import Index
from uniform.actors.store.planner import Path, choose_path, conjuncts
from uniform.actors.store.search import whole_condition
from uniform.actors.store.store import Store
from uniform.grammar import expressions as ex
from uniform.grammar import row_states as names
from uniform.grammar import statements as st
from uniform.grammar.formats.times import format_timestamp
from uniform.grammar.predicates import compile_condition
from uniform.grammar.values import Fields


def state_columns(lanes: Lanes, row_id: RowId, skew: int) -> Fields:
    """`skew` is how far the wall clock is ahead of the steady one."""
    state, packed = lanes.state_of(row_id), lanes.hold_of(row_id)
    hold = unpacked(packed) if packed else Hold(row_id)
    return {
        names.STATE: names.STATE_NAMES[state],
        names.ATTEMPT: hold.attempts,
        names.DUE_AT: format_timestamp(hold.due + skew) if state in (DELAYED, LEASED) else None,
        names.LAST_ERROR: hold.error.decode() or None,
    }


def document_with_state(lanes: Lanes, row_id: RowId, skew: int) -> bytes:
    return with_columns(lanes.row(row_id).document(), state_columns(lanes, row_id, skew))


def path_for(where: ex.Condition | None, indexes: list[Index]) -> Path | None:
    """An index has what a row stores under a state column's name, which is not what is meant."""
    return choose_path(where, [each for each in indexes if each.column not in names.STATE_COLUMNS])


async def matches_in_any_state(
    store: Store, query: st.Query, offset: int, now: int, wall: int, time_slice: TimeSlice
) -> Iterable[RowId]:
    """The ready rows in the order of leaving, and then the others, lane by lane."""
    where, lanes = query.where, store.lanes
    assert where is not None
    states = _states_allowed_by(where, wall)
    if isinstance(query, (st.Delete, st.Update)):
        # Another table, or a reader, may have a reserved row already.
        states.discard(RESERVED)
    path = None if offset else path_for(where, store.indexes.every)
    ready: Iterable[RowId] = ()
    if READY in states:
        is_usable = path is not None and not _shadow_an_index(store)
        ready = store.candidates(where if is_usable else None, 0, now)
    hidden: Iterable[RowId] = ()
    if states - {READY} and path is None:
        hidden = lanes.hidden_ids()
    elif states - {READY} and path is not None:
        twin_path = path_for(where, [await _twin_of(path.index, store, time_slice)])
        assert twin_path is not None
        hidden = twin_path.in_every_lane()
    return _tested(lanes, chain(ready, hidden), states, query, offset, wall - now, wall)


def _shadow_an_index(store: Store) -> bool:
    return any(index.column in names.STATE_COLUMNS for index in store.indexes.every)


def _states_allowed_by(where: ex.Condition, wall: int) -> set[RowState]:
    about_state = [term for term in conjuncts(where) if _is_only_about_state(term)]
    holds = compile_condition(ex.And(tuple(about_state)), wall)
    named = zip(STATES, names.STATE_NAMES)
    return {state for state, name in named if not about_state or holds({names.STATE: name})}


def _is_only_about_state(term: ex.Condition) -> bool:
    its_own = ex.Column(names.STATE)
    return all(
        (isinstance(test, ex.In) and test.left == its_own)
        or (
            isinstance(test, ex.Compare)
            and test.left == its_own
            and isinstance(test.right, ex.Constant)
        )
        for test in ex.leaves(term)
    )


async def _twin_of(index: Index, store: Store, time_slice: TimeSlice) -> Index:
    if index.name not in store.hidden_indexes.by_name:
        twin = Index(index.name, index.options)
        for row_id in store.lanes.hidden_ids():
            if row_id != MISS:
                twin.add(store.lanes.row(row_id).fields().get(twin.column), row_id)
            if time_slice.is_over():
                await WAKEUP
        store.hidden_indexes.put(twin)
    return store.hidden_indexes.by_name[index.name]


def _tested(
    lanes: Lanes,
    row_ids: Iterable[RowId],
    states: set[RowState],
    query: st.Query,
    to_skip: int,
    skew: int,
    wall: int,
) -> Iterator[RowId]:
    condition = whole_condition(query)
    assert condition is not None
    holds = compile_condition(condition, wall)
    is_settled = all(map(_is_only_about_state, conjuncts(condition)))
    for row_id in row_ids:
        if row_id == MISS or lanes.state_of(row_id) not in states:
            yield MISS
            continue
        to_skip -= 1
        is_found = to_skip < 0 and (
            is_settled or holds(lanes.row(row_id).fields() | state_columns(lanes, row_id, skew))
        )
        yield row_id if is_found else MISS
