"""A row and its copies are stored together, or the statement is refused."""

import json
import random
from collections import Counter
from types import SimpleNamespace

import pytest
import redis

from tests.procs.test_encrypted_columns import proc
from tests.support.local import Job, Local
from tests.support.process import replaces_a_function
from uniform.actors.messages.runs import Pushes
from uniform.grammar.errors import Code, UniformError


def unique(table, key="n"):
    return f"CREATE INDEX {table}_{key} ({{Table: '{table}', Key: '{key}', Unique: true}})"


def held(db, *tables):
    return [db.column(f"PEEK * FROM {table}") for table in tables]


def begin_run(db, table, rows):
    """As a client's pipeline sends them. Each outcome is a length or the code of a refusal."""
    session, values = db.new_session(), [json.dumps(row).encode() for row in rows]

    async def run():
        [counted] = await session.run_batch([Pushes(table, values)])
        return [each.code if isinstance(each, UniformError) else each for each in counted.counts]

    return Job(session, run())


def run_of(db, table, *rows):
    job = begin_run(db, table, rows)
    db.advance()
    return job.outcomes[0]


@pytest.mark.parametrize(("best_effort", "accepted"), [(False, 1000), (True, 1500)])
def test_pushes_beyond_the_size_of_a_mirror_are_refused(g, best_effort, accepted):
    source, copies = g.server.table(Size=2000), g.server.table(Size=1000)
    options = {"BestEffort": True} if best_effort else {}
    name = g.proc("MIRROR_WRITE", Src=source, Dest=copies, **options)
    pipeline = g.client.pipeline(transaction=False)
    for n in range(1500):
        pipeline.rpush(source, json.dumps({"n": n}))
    replies = pipeline.execute(raise_on_error=False)
    assert replies[:accepted] == list(range(1, accepted + 1))
    assert all(f"Table full: '{copies}'" in str(each) for each in replies[accepted:])
    assert (g.client.llen(source), g.client.llen(copies)) == (accepted, 1000)
    assert g.status(name).items() >= {"Matched": 1500, "Failed": 500}.items()


def test_a_read_whose_copies_do_not_fit_is_refused_and_its_rows_stay(g):
    g.proc("MIRROR_ON_READ", Dest=(small := g.server.table(Size=2)))
    g.push(*({"n": n} for n in range(3)))
    with pytest.raises(redis.ResponseError, match="Table full"):
        g.client.rpop(g.a, 3)
    assert (len(g.held(g.a)), g.held(small)) == (3, [])
    assert [json.loads(row)["n"] for row in g.client.rpop(g.a, 2)] == [0, 1]
    assert (g.held(g.a), g.held(small)) == ([{"n": 2}], [{"n": 0}, {"n": 1}])


# Each makes c refuse a row whose n is 2.
OBSTACLES = {
    "Table full": ["INSERT INTO c (n) VALUES (7), (8)"],
    "Duplicate key": [unique("c"), "INSERT INTO c (n) VALUES (2)"],
    "offline": [proc("WRITE_OFFLINE", "off", "c", CaseQuery="n = 2")],
    "cannot gunzip": [proc("GUNZIP_WRITE", "z", "c", GunzipFields="n", CaseQuery="n = 2")],
}


@pytest.mark.parametrize("cause", OBSTACLES)
@pytest.mark.parametrize("onward", ["MIRROR_WRITE", "DEFLECT_WRITE"])
@pytest.mark.parametrize("kind", ["MIRROR_WRITE", "MIRROR_ON_READ"])
def test_any_refusal_behind_the_destinations_procs_undoes_everything(db, kind, onward, cause):
    db.run("CREATE TABLE a", "CREATE TABLE b", "CREATE TABLE c ({Size: 3})", *OBSTACLES[cause])
    db.run(proc(kind, "ta", "t", Dest="a"), proc(kind, "tb", "t", Dest="b"))
    db.run(proc(onward, "bc", "b", Dest="c"))
    statement = "INSERT INTO t (n) VALUES (1), (2)"
    if kind == "MIRROR_ON_READ":
        db.run(statement)
        statement = "SELECT * FROM t LEASE 1000"
    before = held(db, *"tabc")
    waiters = [db.start(f"SELECT * FROM {table} WAIT 1000") for table in "ab"]
    with pytest.raises(UniformError, match=f"{cause}.*proc tb"):
        db.run(statement)
    assert (held(db, *"tabc"), any(each.done for each in waiters)) == (before, False)
    db.run("ALTER PROC tb ({BestEffort: true})", statement)
    assert [row["n"] for row in waiters[0].value] == [1, 2]
    db.audit()


@replaces_a_function
def test_a_copy_that_there_is_no_memory_for_refuses_the_write(db, monkeypatch):
    def claim(size):
        if size > 1000:
            raise UniformError(Code.NO_ROOM, "Out of memory")

    db.run("CREATE TABLE b", proc("MIRROR_WRITE", "m", "t", Dest="b", Patch={"x": "x" * 1000}))
    monkeypatch.setattr(db.actor_of("b").table, "quota", SimpleNamespace(claim=claim))
    assert (run_of(db, "t", {"n": 1}), held(db, "t", "b")) == ([Code.NO_ROOM], [[], []])


def test_a_request_whose_automatic_reply_is_refused_is_not_kept(db):
    db.run("CREATE TABLE b ({Size: 1})", proc("AUTO_REPLY", "r", "t", Dest="b"))
    assert run_of(db, "t", {"n": 1}, {"n": 2}) == [1, Code.TABLE_FULL]
    db.run("ALTER PROC r ({BestEffort: true})")
    assert (run_of(db, "t", {"n": 3}), held(db, "t")) == ([2], [[1, 3]])


def test_a_refused_push_takes_no_room_key_or_place_from_the_next_in_its_run(db):
    db.run("CREATE TABLE a ({Size: 2})", unique("a"), proc("MIRROR_WRITE", "m", "a", Dest="t"))
    db.run(proc("WRITE_OFFLINE", "off", "t", CaseQuery="bad = 1"))
    rows = {"n": 1, "bad": 1}, {"n": 1}, {"n": 1}, {"n": 2}
    assert run_of(db, "a", *rows) == [Code.OFFLINE, 1, Code.DUPLICATE_KEY, 2]
    assert (db.run("SHOW PROCS LIKE 'm'")[0]["Failed"], db.status("a")["Refused"]) == (1, 2)


def test_a_refused_fifo_row_is_no_duplicate_when_it_comes_again(db):
    db.run("CREATE TABLE q.fifo", proc("MIRROR_WRITE", "m", "q.fifo", Dest="t"))
    db.run(proc("WRITE_OFFLINE", "off", "t", CaseQuery="n = 1"))
    rows = [{"n": n, "MessageGroupId": "g", "MessageDeduplicationId": "d"} for n in (1, 2, 3)]
    assert run_of(db, "q.fifo", *rows) == [Code.OFFLINE, 1, 1]
    assert held(db, "q.fifo", "t") == [[2], [2]]


def test_a_destinations_condition_on_a_table_sees_the_earlier_pushes_of_a_run(db):
    db.run("CREATE TABLE b", proc("MIRROR_WRITE", "m", "t", Dest="b"))
    db.run(proc("WRITE_OFFLINE", "off", "b", CaseQuery="SELECT * FROM uniform.b LIMIT 1, 1"))
    assert run_of(db, "t", {}, {}, {}) == [1, 2, Code.OFFLINE]


def test_copies_reach_a_buffer_and_leave_one(db):
    db.run("CREATE TABLE b ({BufferSize: 1})", "CREATE TABLE c", unique("b"))
    db.run(proc("MIRROR_WRITE", "tb", "t", Dest="b"), proc("BUFFER_CATCH", "hold", "b"))
    db.run(proc("MIRROR_WRITE", "bc", "b", Dest="c"))
    assert run_of(db, "t", {"n": 1}, {"n": 2}) == [1, Code.TABLE_FULL]
    db.start_worker("BUFFER_APPL", Table="b")
    assert held(db, "t", "@b", "b", "c") == [[1], [], [1], [1]]
    assert run_of(db, "t", {"n": 1}) == [Code.DUPLICATE_KEY]
    db.audit()


def test_a_read_that_fails_later_leaves_no_copy(db):
    db.run("CREATE TABLE a", "CREATE TABLE b", "CREATE TABLE c ({Size: 1})")
    db.run(proc("DEFLECT_READ_ON_EMPTY_RESPONSE", "back", "a", Dest="t"))
    db.run(proc("MIRROR_ON_READ", "tb", "t", Dest="b"), proc("MIRROR_ON_READ", "ac", "a", Dest="c"))
    db.push("t", {"n": 1}, {"n": 2})
    with pytest.raises(UniformError, match="Table full"):
        db.run("SELECT * FROM a")
    assert held(db, "t", "b", "c") == [[1, 2], [], []]
    db.run("RPOP a")
    assert held(db, "t", "b", "c") == [[2], [1], [1]]


def test_a_run_costs_no_more_messages_than_one_push(db):
    db.run("CREATE TABLE b ({Size: 300})", proc("MIRROR_WRITE", "m", "t", Dest="b"))
    costs = []
    for size in (1, 1, 200, 300):
        job, before = begin_run(db, "t", [{}] * size), db.messages_handled
        db.advance()
        costs.append(db.messages_handled - before)
    assert (costs[2], job.outcomes[0].count(Code.TABLE_FULL)) == (costs[1], 202)
    # One that does not fit is tried twice, and the proc and the full table each log a note.
    assert costs[3] <= 2 * costs[1] + 2


@pytest.mark.parametrize("kind", ["MIRROR_WRITE", "MIRROR_ON_READ"])
def test_a_row_and_its_copy_are_in_one_record_wherever_a_turn_ends(db, kind):
    db.run("CREATE TABLE b", "INSERT INTO t (n) VALUES (1)", proc(kind, "m", "t", Dest="b"))
    journal, log = db.context.journal, []
    journal.log = SimpleNamespace(append=log.append, claim=lambda *wanted: None)
    journal.is_recording = True
    for table in "tb":
        db.actor_of(table).table.store.is_journalled = True
    db.begin("RPOP t" if kind == "MIRROR_ON_READ" else "RPUSH t 'x'", db.new_session())
    for _ in range(60):
        db.deliver(2)
        journal.seal()
    assert [len({table for table, _ in record.changes}) for record in log] == [2]


@pytest.mark.parametrize("seed", range(20))
def test_racing_clients_get_exactly_the_rows_and_copies_of_accepted_pushes(seed):
    """Two tables mirror into each other and into a third, a few messages at a time."""
    dice, db, pushes, pops = random.Random(seed), Local(), [], []
    db.run(*(f"CREATE TABLE {table} ({{Size: {dice.randint(3, 9)}}})" for table in "abc"))
    for source, dest in ("ab", "ba", "ac", "bc"):
        copy = {"Dest": dest, "CaseQuery": "copy IS NULL", "Patch": {"copy": 1}}
        db.run(proc("MIRROR_WRITE", source + dest, source, **copy))
    for step in range(120):
        table = dice.choice("abc")
        if dice.random() < 0.4:
            table = dice.choice("ab")
            numbers = range(10 * step, 10 * step + dice.randint(1, 4))
            pushes.append((table, numbers, begin_run(db, table, [{"n": n} for n in numbers])))
        elif dice.random() < 0.9:
            pop = f"SELECT * FROM {table} LIMIT 2 WAIT {dice.randint(0, 1)}"
            pops.append((table, db.begin(pop, db.new_session())))
        else:
            db.begin(f"ALTER PROC ac ({{Patch: {{copy: {step}}}}})", db.new_session())
        db.deliver(dice.randint(0, 25))
    db.advance(1000)
    expected = Counter(
        (where, n)
        for table, numbers, job in pushes
        for n, outcome in zip(numbers, job.outcomes[0])
        if outcome is not Code.TABLE_FULL
        for where in "abc"
    )
    found = Counter((table, row["n"]) for table, job in pops for row in job.value)
    found += Counter((table, n) for table in "abc" for n in held(db, table)[0])
    assert found == expected
    db.audit()


def test_clients_whose_pushes_share_a_commit_each_get_their_own_outcome(db):
    db.run("CREATE TABLE c ({Size: 3})", "CREATE PROC MIRROR_WRITE m ({Src: 't', Dest: 'c'})")
    texts = ["(1), (2)", "(3), (4)", "(5)", "(6)"]
    jobs = [db.begin(f"INSERT INTO t (n) VALUES {text}", db.new_session()) for text in texts]
    db.advance()
    told = [getattr(job.outcomes[0], "count", "refused") for job in jobs]
    assert told == [2, "refused", 1, "refused"]
    assert db.column("SELECT * FROM t") == db.column("SELECT * FROM c") == [1, 2, 5]
