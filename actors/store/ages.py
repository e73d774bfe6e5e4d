"""A row can come to match `RECORD_AGE_REL_MS() > 5000` just by getting older. This says when."""

from uniform.actors.rows.holds import NEVER
from uniform.actors.rows.ids import MISS
from uniform.actors.runtime.task import WAKEUP
from uniform.actors.store.known_conditions import KnownCondition
from uniform.actors.store.scans import Scan
from uniform.actors.store.store import Store
from uniform.grammar.predicates import created_at
from uniform.grammar.values import Fields


def when_it_matches(known: KnownCondition, row: Fields, age: int, wall: int, before: int) -> int:
    """The wall time at which the row reaches this age, if it then passes the varying terms and that
    lies between `wall` and `before`. Otherwise `before`."""
    moment = created_at(row) + age
    return moment if wall < moment < before and known.varying_test(moment)(row) else before


async def when_any_matches(store: Store, known: KnownCondition, ages: set[int], wall: int) -> int:
    """The first wall time at which a ready row comes to match by reaching one of these ages."""
    soonest = NEVER
    for age in sorted([each for each in ages if known.least_age <= each <= known.most_age]):
        for lane in [each for each in store.lanes.by_number if each.ready]:
            scan = Scan(store, known)
            scan.oldest, scan.newest = wall - age + 1, soonest - age - 1
            for row_id in scan.onward(lane, lane.first()):
                if row_id > MISS:
                    row = store.lanes.row(row_id).fields()
                    soonest = when_it_matches(known, row, age, wall, soonest)
                    scan.newest = soonest - age - 1
                if store.time_slice.is_over():
                    await WAKEUP
    return soonest
