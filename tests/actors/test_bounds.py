"""Costs that must not grow with the rows or the waiters, counted in calls and not in time."""

import gc
import json
import sys
from itertools import count
from random import Random

import pytest

from tests.support.local import Local
from tests.support.process import replaces_a_function
from uniform.actors.runtime.time_slice import SLICE_SECONDS
from uniform.grammar.errors import UniformError
from uniform.grammar.parsing.parser import parse
from uniform.grammar.predicates import compile_condition
from uniform.grammar.values import from_json


def calls_in(work):
    """Of Python's functions and of built-in ones."""
    calls = count()
    # A collection would run the finalisers of earlier tests.
    gc.disable()
    sys.setprofile(lambda frame, event, argument: event.endswith("call") and next(calls))
    try:
        work()
    finally:
        sys.setprofile(None)
        gc.enable()
    return next(calls)


def table_of(size, more=""):
    db = Local()
    db.run("CREATE TABLE t ({Size: 100000, LongPollMaxClients: 5000})")
    db.actor_of("t").table.time_slice.stopwatch = lambda: 1.0
    for start in range(0, size, 500):
        values = " ".join(f"""'{{"n":{n}{more}}}'""" for n in range(start, min(start + 500, size)))
        db.run(f"RPUSH t {values}")
    return db


def growth(cost, size):
    # The first run in a process also compiles the lexer's patterns.
    cost(size)
    return cost(10 * size) / cost(size)


def tick_by_calls(db):
    """By the table's stopwatch, a slice lasts for four looks at it."""
    ticks = count()
    db.actor_of("t").table.time_slice.stopwatch = lambda: next(ticks) * SLICE_SECONDS / 3.5


def turn(db):
    """One round of the reactor."""
    for call in [each for each in db.clock.calls if each.getTime() <= db.clock.seconds()]:
        db.clock.calls.remove(call)
        call.called = 1
        call.func(*call.args)
    db.context.base.drain()


@replaces_a_function
@pytest.mark.parametrize(
    "where",
    [
        "",
        "WHERE user = 7",
        "WHERE user > 5",
        "WHERE user = {}",
        "WHERE user = '{}'",
        "WHERE kind = 'mail' AND user = {}",
        "WHERE user IN ({}, -5) AND kind != 'sms'",
    ],
)
def test_a_push_costs_the_same_however_many_wait(where):
    def cost(waiters):
        db = table_of(0)
        jobs = [
            db.blocking_pop(f"SELECT * FROM t {where.format(n)} LIMIT 1") for n in range(waiters)
        ]
        calls = calls_in(lambda: [db.push("t", {"kind": "mail", "user": n}) for n in (-1, 7)])
        assert sum(job.done for job in jobs) == (1 if where else 2)
        return calls

    assert growth(cost, 20) < 1.2


@replaces_a_function
def test_a_waiter_gets_its_row_without_a_scan_of_those_before_it():
    def cost(size):
        db = table_of(size)
        jobs = [db.blocking_pop(f"SELECT n FROM t WHERE n = -{n} LIMIT 1") for n in range(1, 50)]
        calls = calls_in(lambda: db.push("t", {"n": -1}))
        assert jobs[0].value == ("t", [{"n": -1}])
        return calls

    assert growth(cost, 50) < 1.2


@replaces_a_function
@pytest.mark.parametrize("symbol", [">=", ">"])
def test_the_first_row_of_an_indexed_range_is_found_without_visiting_the_range(symbol):
    def cost(size):
        db = table_of(size)
        db.run("CREATE INDEX i ({Table: 't', Key: 'n'})")
        db.run("PEEK t WHERE n >= 9 LIMIT 1")
        first = size // 2 + (symbol == ">")
        text, found = f"SELECT n FROM t WHERE n {symbol} {size // 2} LIMIT 1", []
        calls = calls_in(lambda: found.extend(db.column(text)))
        assert found == [first]
        return calls

    assert growth(cost, 2000) < 1.5


@replaces_a_function
@pytest.mark.parametrize("index", ["LLEN t", "CREATE INDEX i ({Table: 't', Key: 'k'})"])
def test_a_poll_looks_only_at_rows_that_are_new_or_back(index):
    def cost(size):
        db, poll = table_of(size, ',"k":1'), "SELECT * FROM t WHERE k = 1 AND n < 0"
        [leased] = db.run(index, "SELECT * FROM t LIMIT 1 LEASE 1000")
        db.run(poll, f"NACK t '{leased['u_receipt']}'")
        db.push("t", {"k": 1, "n": 5})
        return calls_in(lambda: db.run(poll))

    assert growth(cost, 200) < 1.2


@replaces_a_function
@pytest.mark.parametrize("more", ["", " AND n >= 0", " AND n < 0"])
@pytest.mark.parametrize("own_id", ["", ',"u_id":"x"'])
def test_a_wait_for_an_age_does_not_visit_the_rows(more, own_id):
    def cost(size):
        db = table_of(size, own_id)
        text = f"SELECT n FROM t WHERE RECORD_AGE_REL_MS() > 500{more} LIMIT 1"
        db.start(f"{text} WAIT 600", db.session)
        db.session.mailbox.interrupt()
        db.advance()
        jobs = []
        calls = calls_in(lambda: jobs.append(db.start(f"{text} WAIT 600")))
        db.advance(500)
        assert not jobs[0].done
        db.advance(1)
        assert [job.value for job in jobs if job.done] == ([] if "<" in more else [[{"n": 0}]])
        return calls

    assert growth(cost, 600) < 1.5


POLLS = {
    "SELECT n FROM t WHERE n = -{}": [],
    "SELECT COUNT(*) FROM t WHERE n = -{}": 0,
    "DELETE FROM t WHERE n = -{}": 0,
    "UPDATE t SET m = 1 WHERE n = -{}": 0,
}


@pytest.mark.parametrize("proc", ["LLEN t", "CREATE PROC READ_ONLY p ({Src: 't'})"])
@pytest.mark.parametrize("size", [3000, 30_000])
def test_a_push_waits_only_one_slice_for_each_search_that_finds_nothing(size, proc):
    db = table_of(size)
    db.run(proc)
    tick_by_calls(db)
    texts = [text.format(n + 1) for n, text in enumerate(POLLS)][: 2 if "PROC" in proc else 4]
    polls = [db.begin(text, db.new_session()) for text in texts]
    db.context.base.drain()
    push = db.begin("INSERT INTO t (n) VALUES (-1)", db.new_session())
    for _ in range(2 * len(polls) + 1):
        turn(db)
    assert push.done
    assert not any(poll.done for poll in polls)
    db.advance()
    assert [poll.value for poll in polls] == [[{"n": -1}], 0, 0, 0][: len(polls)]


def test_a_search_that_gives_way_ends_although_rows_keep_coming():
    db = table_of(2000)
    tick_by_calls(db)
    poll = db.begin("SELECT * FROM t WHERE n < 0", db.new_session())
    for _ in range(60):
        db.begin("RPUSH t" + " '{}'" * 1000, db.new_session())
        turn(db)
    assert poll.value == []


def test_a_search_that_has_given_way_is_answered_if_its_table_is_dropped():
    db = table_of(5000)
    tick_by_calls(db)
    poll = db.begin("SELECT * FROM t WHERE n < 0", db.new_session())
    turn(db)
    db.run("DROP TABLE t")
    with pytest.raises(UniformError, match="doesn't exist"):
        _ = poll.value


VALUES = [1, "1", "01", 1.0, 2, 0, True, "true", False, "a", "é", "", None, [1], {"a": 1}]
WHERES = [
    *("v = 1", "v = '1'", "v = TRUE", "v = 'true'", "v = 'a'", "v = 1.0", "v = ''", "é = 1"),
    *("v > 1", "v >= 1", "v < '1'", "v > 0 AND v < 2", "v IN (2, 'a')", "v IN (0, 2)"),
    *("v = 2 OR v = 'é'", "v = 1 AND é = 0", "v IS NULL", "v->>'$.a' = 1", "u_body != ''"),
]


def matching(db, where):
    holds = compile_condition(parse(f"PEEK t WHERE {where}").where, 0)
    rows = db.session.context.plans.parse("PEEK t LIMIT 9999")
    return [row["u_id"] for row in db.execute(rows) if holds(exactly(row))]


def exactly(row):
    return from_json(json.dumps(row))


@pytest.mark.parametrize("seed", range(6))
def test_what_was_ruled_out_never_changes_a_result(seed):
    db, dice = table_of(0), Random(seed)
    if seed % 2:
        db.run("CREATE INDEX i ({Table: 't', Key: 'v'})")

    def push(size):
        priority = {"u_priority": dice.randint(1, 3)} if seed > 3 else {}
        rows = ({"v": dice.choice(VALUES), "é": dice.randrange(2)} | priority for _ in range(size))
        db.push("t", *rows)

    for _ in range(50):
        where, step = dice.choice(WHERES), dice.randrange(6)
        if step == 0:
            push(dice.choice([1, 5, 20]))
        elif step == 1:
            db.run(f"SELECT * FROM t WHERE {where} LEASE {dice.randint(1, 20)}")
        elif step == 2:
            db.run(f"UPDATE t SET v = {dice.choice([0, 1, 2])} WHERE {where} LIMIT 2")
        elif step == 3:
            db.run(f"DELETE FROM t WHERE {where} LIMIT 3")
        db.advance(dice.randrange(8))
        for where in dice.sample(WHERES, 6):
            assert db.column(f"PEEK t WHERE {where} LIMIT 9999", "u_id") == matching(db, where), (
                where
            )
    db.audit()


def test_more_rows_may_return_than_are_remembered():
    db, poll = table_of(3000), "PEEK t WHERE n IN (3, 2999)"
    assert db.run("SELECT n FROM t LEASE 10", poll) == []
    db.push("t", {})
    assert db.run(poll) == []
    db.advance(10)
    assert db.column(poll) == [3, 2999]


def test_a_text_is_found_however_json_spells_it():
    db = table_of(0)
    for spelling in (b'{"v":"sm\\u0073"}', b'{"\\u0076":"sms"}', b'{"w":"sms"}', b"sms"):
        db.run(f"RPUSH t 0x{spelling.hex()}" + " '{}'" * 600)
    assert db.run("SELECT COUNT(*) FROM t WHERE v = 'sms'") == 2


@pytest.mark.parametrize("value", VALUES, ids=repr)
def test_a_waiter_is_woken_by_just_the_rows_that_a_search_would_find(value):
    db = table_of(0)
    jobs = {where: db.blocking_pop(f"PEEK t WHERE {where}") for where in WHERES}
    db.push("t", {"v": value, "é": 0})
    woken = [where for where, job in jobs.items() if job.done]
    assert woken == [where for where in WHERES if matching(db, where)]


def test_ranges_come_in_queue_order_from_an_index_of_many_chunks():
    db, dice, rows = table_of(0), Random(0), []
    db.run("CREATE INDEX i ({Table: 't', Key: 'n'})")
    for _ in range(4):
        new = [{"n": dice.randrange(300), "u_priority": dice.randint(1, 2)} for _ in range(1500)]
        db.push("t", *new)
        rows = sorted(rows + new, key=lambda row: row["u_priority"])
        for _ in range(10):
            low, high = sorted(dice.sample(range(300), 2))
            wanted = [row for row in rows if low < row["n"] <= high][:40]
            text = f"SELECT n, u_priority FROM t WHERE n > {low} AND n <= {high} LIMIT 40"
            assert db.run(text) == wanted
            taken = set(map(id, wanted))
            rows = [row for row in rows if id(row) not in taken]
