"""Finds what a cluster must never do in a history, at whose end every table was emptied.

It knows nothing of Uniform's code. A call that was not answered may or may not have had its effect.
A plain pop asks for one row, and each row's number is pushed to its table once.
"""

from bisect import bisect_right
from collections import Counter, defaultdict
from itertools import accumulate, combinations

from tests.cluster.faults.history import ANSWERED, NEVER, REFUSED, UNANSWERED

PLAIN, LEASED, FIFO = "plain", "leased", "q.fifo"
# Rows that are pushed to the first get to the second: by a mirror, and by a worker.
MIRRORED, COPIES = "mirrored", "copies"
SHIPPED, ARRIVED = "shipped", "arrived"
# A FIFO row's group is its number modulo this.
GROUPS = 3
# Nodes round their time, and overlook small steps of the wall clock.
_CLOCK_SECONDS = 0.1


class Row:
    def __init__(self):
        self.push, self.deliveries, self.acks = None, [], []

    @property
    def removals(self):
        """The answered calls after which it must be gone."""
        pops = [call for call in self.deliveries if call.kind == "pop"]
        return pops + [call for call in self.acks if call.outcome == ANSWERED]

    @property
    def is_acknowledged(self):
        return self.push is not None and self.push.outcome == ANSWERED


def findings(history):
    """Each is a line, which starts with its kind and a colon."""
    tables = _rows_by_table(history.calls)
    found = [f"mishap: {text}" for text in history.mishaps]
    found += [*two_leaders(history.calls), *_not_recovered(history)]
    for table, rows in tables.items():
        for n, row in rows.items():
            found += [f"{kind}: row {n} of {table} {why}" for kind, why in _faults_of(table, row)]
    found += [*_plain_pops(tables[PLAIN], history.calls), *_fifo_order(tables[FIFO])]
    mirrored, copies = (
        {n for n, row in tables[table].items() if row.deliveries} for table in (MIRRORED, COPIES)
    )
    return found + [f"apart: row {n} or its copy is alone" for n in sorted(mirrored ^ copies)]


def totals(history):
    calls = Counter(f"{call.kind} {call.outcome}" for call in history.calls)
    plain = _rows_by_table(history.calls)[PLAIN].values()
    return {
        "faults": len(history.faults),
        "kinds": dict(sorted(Counter(fault.kind for fault in history.faults).items())),
        "on time": dict(Counter(fault.kind for fault in history.faults if fault.is_on_time)),
        "epochs": len({call.epoch for call in history.calls if call.epoch}),
        "calls": dict(sorted(calls.items())),
        "taken by unanswered pops": sum(r.is_acknowledged and not r.deliveries for r in plain),
    }


def two_leaders(calls):
    """Once an epoch has answered, no earlier one may answer what is asked from then on."""
    answered = [call for call in calls if call.outcome == ANSWERED and call.epoch is not None]
    leaders, first_answers = {}, defaultdict(lambda: NEVER)
    for call in answered:
        first_answers[call.epoch] = min(first_answers[call.epoch], call.end)
    ended = {
        epoch: min((at for later, at in first_answers.items() if later > epoch), default=NEVER)
        for epoch in first_answers
    }
    for call in answered:
        if not call.epoch:
            yield f"two leaders: a standby answered {call}"
        elif leaders.setdefault(call.epoch, call.node) != call.node:
            yield f"two leaders: {leaders[call.epoch]} has the epoch of {call}"
        elif call.start > ended[call.epoch]:
            yield f"two leaders: a later epoch had answered before {call}"


def _not_recovered(history):
    pushes = [c.start for c in history.calls if (c.kind, c.outcome) == ("push", ANSWERED)]
    untils = [fault.start for fault in history.faults[1:]] + [NEVER]
    for fault, until in zip(history.faults, untils):
        if fault.settled == NEVER or not any(fault.healed < at < until for at in pushes):
            yield f"not recovered: {fault}"


def _rows_by_table(calls):
    tables = defaultdict(lambda: defaultdict(Row))
    for call in calls:
        for n in call.rows:
            if call.kind == "push":
                tables[ARRIVED if call.table == SHIPPED else call.table][n].push = call
            elif call.kind == "ack" and call.outcome != REFUSED:
                tables[call.table][n].acks.append(call)
            elif call.kind in ("pop", "lease"):
                tables[call.table][n].deliveries.append(call)
    for n, copy in tables[COPIES].items():
        copy.push = tables[MIRRORED][n].push
    return tables


def _faults_of(table, row):
    deliveries, removals = row.deliveries, row.removals
    if deliveries and (row.push is None or row.push.outcome == REFUSED):
        yield "unexpected", f"was never accepted, yet came to {deliveries[0]}"
    if (row.is_acknowledged or deliveries) and not (removals or row.acks) and table != PLAIN:
        yield "lost", f"was stored by {row.push}"
    # A worker delivers at least once.
    if table != ARRIVED:
        gone = min((call.end for call in removals), default=NEVER)
        again = [call for call in deliveries if call.start > gone]
        # SQS also answers the delete of a message that is gone.
        once = [call for call in removals if table != FIFO or call.kind == "pop"]
        if again or len(once) > 1:
            yield "returned", f"was removed by {removals}, and came to {deliveries}"
    for one, other in combinations(deliveries, 2):
        if "lease" in (one.kind, other.kind) and not (
            _may_follow(one, other) or _may_follow(other, one)
        ):
            yield "lease cut short", f"came to both {one} and {other}"


def _may_follow(later, earlier):
    """A reply may be late, so the order of two is not that of their effects."""
    return later.end >= earlier.start + earlier.lease_seconds - _CLOCK_SECONDS


def _overtaken_at(rows):
    """For each acknowledged row, by when one that was pushed after it had been delivered."""
    delivered = sorted(
        (row.push.start, min(call.end for call in row.deliveries))
        for row in rows.values()
        if row.push and row.deliveries
    )
    starts = [start for start, _ in delivered]
    earliest = [*accumulate((end for _, end in reversed(delivered)), min, initial=NEVER)][::-1]
    return {
        n: earliest[bisect_right(starts, row.push.end)]
        for n, row in rows.items()
        if row.is_acknowledged
    }


def _fifo_order(rows):
    for group in range(GROUPS):
        for n, at in _overtaken_at({n: r for n, r in rows.items() if n % GROUPS == group}).items():
            row = rows[n]
            may_be_gone = any(call.start < at for call in row.acks + row.removals)
            if (at < NEVER and not may_be_gone) or any(c.start > at for c in row.deliveries):
                yield f"out of order: row {n} of {FIFO} was overtaken at {at}"


def _plain_pops(rows, calls):
    """A row that is missing, or came late, needs an unanswered pop of its own, which was under way
    while that row was the first. A late one was put back when that pop's connection ended."""
    pops = [c for c in calls if (c.kind, c.table, c.outcome) == ("pop", PLAIN, UNANSWERED)]
    overtaken_at = _overtaken_at(rows)
    taken = {n: rows[n].deliveries[0].start for n in overtaken_at if rows[n].deliveries}

    def may_have_taken(pop, n):
        pushed = rows[n].push.start
        if pop.end < pushed or pop.start > overtaken_at[n]:
            return False
        ahead = sum(at > pop.end and rows[k].push.end < pushed for k, at in taken.items())
        # Each of the others may have held one of those just then.
        return ahead <= sum(o is not pop and o.start < pop.end and pop.start < o.end for o in pops)

    def explain(n, tried):
        """Finds it a pop, if need be by finding another for the row that has that."""
        for index, pop in enumerate(pops):
            if index not in tried and may_have_taken(pop, n):
                tried.add(index)
                if index not in explained or explain(explained[index], tried):
                    explained[index] = n
                    return True
        return False

    explained = {}
    for n, at in overtaken_at.items():
        if n not in taken and not explain(n, set()):
            yield f"lost: row {n} of {PLAIN} was stored by {rows[n].push}"
        elif n in taken and taken[n] > at and not explain(n, set()):
            yield f"out of order: row {n} of {PLAIN} was overtaken at {at}"
