"""Random graphs of procs, with cycles and full tables."""

import json
import re
from collections import Counter
from copy import deepcopy
from functools import partial

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from thespian.actors import ActorExitRequest

from tests.support.local import Job, Local
from uniform.actors.session.execute import execute
from uniform.actors.table.actor import TableActor
from uniform.grammar.errors import UniformError
from uniform.grammar.parsing.parser import parse

TABLES = "abcd"
tables = st.sampled_from(TABLES)
colours = st.integers(0, 2)


def procs_of(*kinds):
    return st.fixed_dictionaries(
        {
            "kind": st.sampled_from(kinds),
            "src": tables,
            "dest": tables,
            "only": st.none() | colours,
            "paint": st.none() | colours,
            "best_effort": st.booleans(),
            "pause": st.sampled_from([0, 0, 1]),
        }
    )


def create(name, proc):
    options = {"Src": proc["src"], "PostWaitMs": proc["pause"]}
    if "OFFLINE" not in proc["kind"]:
        options["Dest"] = proc["dest"]
        options["Patch"] = {} if proc["paint"] is None else {"colour": proc["paint"]}
    if proc["kind"] == "MIRROR_WRITE":
        options["BestEffort"] = proc["best_effort"]
    if proc["only"] is not None and "_READ" not in proc["kind"] and proc["kind"] != "READ_OFFLINE":
        options["CaseQuery"] = f"colour = {proc['only']}"
    return f"CREATE PROC {proc['kind']} {name} ({json.dumps(options)})"


class Model:
    """Where one row goes, said in the plainest way."""

    def __init__(self, procs, size):
        self.procs, self.size = list(enumerate(procs)), size
        self.rows = {table: [] for table in TABLES}
        self.visits = Counter()

    def depends_on_order(self, table, n, colour):
        """Nothing says which copy gets a table's last room, which matters if one may be dropped."""
        trial = deepcopy(self)
        trial.visits.clear()
        trial.write(table, n, colour)
        room = {name: self.size - len(rows) for name, rows in self.rows.items()}
        may_drop = any(p["kind"] == "MIRROR_WRITE" and p["best_effort"] for _, p in self.procs)
        return may_drop and any(0 < room[name] < count for name, count in trial.visits.items())

    def write(self, table, n, colour, hops=0, mirrored=()):
        before = {name: rows.copy() for name, rows in self.rows.items()}
        if not (is_stored := self._write(table, n, colour, hops, mirrored)):
            self.rows = before
        return is_stored

    def _write(self, table, n, colour, hops, mirrored):
        def matching(kind):
            own = [(i, p) for i, p in self.procs if (p["kind"], p["src"]) == (kind, table)]
            return [(i, p) for i, p in own if p["only"] in (None, colour)]

        def send(proc, mirrored):
            painted = colour if proc["paint"] is None else proc["paint"]
            return hops < 64 and self.write(proc["dest"], n, painted, hops + 1, mirrored)

        if deflects := matching("DEFLECT_WRITE"):
            return send(deflects[0][1], mirrored)
        if matching("WRITE_OFFLINE"):
            return False
        self.visits[table] += 1
        if len(self.rows[table]) < self.size:
            self.rows[table].append((n, colour))
        else:
            overflows = matching("DEFLECT_WRITE_ON_FULL_TABLE")
            if not (overflows and send(overflows[0][1], mirrored)):
                return False
        return all(
            number in mirrored or send(proc, (*mirrored, number)) or proc["best_effort"]
            for number, proc in matching("MIRROR_WRITE")
        )


WRITE_KINDS = (
    "DEFLECT_WRITE",
    "DEFLECT_WRITE_ON_FULL_TABLE",
    "WRITE_OFFLINE",
    *["MIRROR_WRITE"] * 2,
)


def database(size):
    db = Local()
    db.run(*(f"CREATE TABLE {table} ({{Size: {size}}})" for table in TABLES))
    return db


@settings(max_examples=150)
@given(
    st.lists(procs_of(*WRITE_KINDS), min_size=2, max_size=7),
    st.lists(st.tuples(tables, colours), min_size=4, max_size=14),
    st.integers(1, 6),
)
def test_every_accepted_row_is_in_exactly_the_places_that_the_graph_says(procs, writes, size):
    db, model = database(size), Model(procs, size)
    db.run(*(create(f"p{number}", proc) for number, proc in enumerate(procs)))
    for n, (table, colour) in enumerate(writes):
        if model.depends_on_order(table, n, colour):
            continue
        job = db.start(f"INSERT INTO {table} (n, colour) VALUES ({n}, {colour})")
        db.advance(100_000)
        [outcome] = job.outcomes
        assert isinstance(outcome, UniformError) != model.write(table, n, colour)
    for table in TABLES:
        held = db.run(f"SELECT * FROM {table}")
        # Rows keep their order, but one row's copies have none among themselves.
        assert [row["n"] for row in held] == [n for n, _ in model.rows[table]]
        assert sorted((row["n"], row["colour"]) for row in held) == sorted(model.rows[table])
    assert not any("Traceback" in note.text for note in db.notes)


MOVING_KINDS = (*WRITE_KINDS[:3], "DEFLECT_READ", "DEFLECT_READ_ON_EMPTY_RESPONSE", "READ_OFFLINE")
names = st.sampled_from(["p0", "p1", "p2", "p3"])
actions = st.one_of(
    st.tuples(st.just("push"), tables, st.lists(colours, min_size=1, max_size=3)),
    st.tuples(st.just("push"), tables, st.lists(colours, min_size=1, max_size=3)),
    st.builds("SELECT n FROM {} LIMIT 2 {}".format, tables, st.sampled_from(["", "WAIT 3"])),
    st.builds(create, names, procs_of(*MOVING_KINDS)),
    st.builds("ALTER PROC {} ({{Dest: '{}'}})".format, names, tables),
    st.builds("ALTER PROC {} ({{Enabled: {}}})".format, names, st.booleans()),
    st.builds("DROP PROC {}".format, names),
    st.sampled_from(["DROP TABLE d", "CREATE TABLE d", "tick"]),
)


@settings(max_examples=200)
@given(
    st.lists(procs_of(*MOVING_KINDS), min_size=4, max_size=4),
    st.lists(st.tuples(actions, st.integers(0, 4)), min_size=15, max_size=40),
)
def test_changes_under_traffic_answer_every_request_and_lose_no_row(procs, script):
    """Between actions only a few messages are delivered, so changes land in mid-request."""
    db, jobs, pushes = database(3), [], []
    db.run(*(create(f"p{number}", proc) for number, proc in enumerate(procs)))
    dropped_with_d = []
    spy_on_exits(db, dropped_with_d)
    for number, (action, messages) in enumerate(script):
        if action == "tick":
            db.advance(1)
            continue
        numbers = []
        if action[0] == "push":
            numbers = [10 * number + at for at in range(len(action[2]))]
            rows = ", ".join(map(str, zip(numbers, action[2])))
            action = f"INSERT INTO {action[1]} (n, colour) VALUES {rows}"
        session = db.new_session()
        jobs.append(job := Job(session, execute(session, parse(action))))
        pushes.append((job, numbers))
        db.deliver(messages)
    db.advance(100_000)

    assert all(len(job.outcomes) == 1 for job in jobs)
    accepted = [n for job, numbers in pushes for n in numbers[: stored_by(job, len(numbers))]]
    popped = [row["n"] for job in jobs if hasattr(job.outcomes[0], "rows") for row in job.value]
    db.run(
        *(f"DROP PROC IF EXISTS p{number}" for number in range(4)), "CREATE TABLE IF NOT EXISTS d"
    )
    left = [n for table in TABLES for n in db.column(f"SELECT * FROM {table}")]
    assert Counter(popped + left) | Counter(dropped_with_d) == Counter(accepted)
    assert not any("Traceback" in note.text for note in db.notes)


@pytest.mark.parametrize("messages", range(8))
def test_a_push_that_is_deflected_to_a_table_as_it_is_dropped_is_answered(messages):
    db = database(9)
    db.run("CREATE PROC DEFLECT_WRITE away ({Src: 'c', Dest: 'd', CaseQuery: 'n = 2'})")
    db.run("CREATE PROC WRITE_OFFLINE own ({Src: 'd', CaseQuery: 'n = 3'})")
    push = db.begin("INSERT INTO c (n) VALUES (1), (2)", db.new_session())
    db.deliver(messages)
    for statement in ("DROP PROC away", "DROP PROC own", "DROP TABLE d"):
        db.begin(statement, db.new_session())
    db.advance()
    assert push.done


@pytest.mark.parametrize("messages", range(6))
def test_a_push_is_answered_when_its_procs_change_as_it_waits_for_others(messages):
    db = database(9)
    db.run("CREATE PROC DEFLECT_WRITE away ({Src: 'c', Dest: 'd'})")
    db.begin("ALTER PROC away ({Dest: 'b'})", db.new_session())
    db.deliver(messages)
    push = db.begin("INSERT INTO c (n) VALUES (1)", db.new_session())
    db.advance()
    assert push.done
    assert db.column("SELECT * FROM b") + db.column("SELECT * FROM d") == [1]


def stored_by(job, sent):
    [outcome] = job.outcomes
    if not isinstance(outcome, UniformError):
        return sent
    partly = re.search(r"the first (\d+) of", outcome.cause)
    return int(partly[1]) if partly else 0


def spy_on_exits(db, dropped):
    """Notes the rows that DROP TABLE discards, which no statement can show afterwards."""
    cells = db.context.base.cells

    def receive(actor, message, sender):
        if isinstance(message, ActorExitRequest):
            lanes = actor.table.lanes
            dropped.extend(lanes.row(row_id).fields()["n"] for row_id in lanes.ids())
        actor.receiveMessage(message, sender)
        watch_new_tables()
        # On a busy machine a pop could be paused, and so have rows in hand when its table goes.
        actor.table.time_slice.stopwatch = lambda: 1.0

    def watch_new_tables(*_):
        for cell in cells.values():
            if isinstance(cell.actor, TableActor):
                cell.receive = partial(receive, cell.actor)

    watch_new_tables()
    cells[db.context.catalog.addressDetails].watch(watch_new_tables)
