"""A statement that visits many rows pauses for other tables, and still runs as one step."""

from collections import Counter
from functools import partial
from itertools import count
from random import Random
from unittest.mock import ANY

import pytest
from thespian.actors import ActorExitRequest, PoisonMessage

from tests.support.local import Job
from uniform.actors.messages.correlator import bounced
from uniform.actors.messages.envelopes import Batch, Reply, Request
from uniform.actors.runtime import time_slice as time_slice
from uniform.actors.session.transactions import run_together
from uniform.grammar.errors import UniformError

ROWS = 60
JOBS = {
    "SELECT n FROM t WHERE n < 1": [{"n": 0}],
    "SELECT COUNT(*) FROM t WHERE n >= 10": ROWS - 10,
    "SELECT n FROM t": [{"n": n} for n in range(ROWS)],
    "SELECT n FROM t LEASE 500": [{"n": n, "u_attempt": 1, "u_receipt": ANY} for n in range(ROWS)],
    "SELECT n FROM t WHERE n < 1 WAIT 1": [{"n": 0}],
    "DELETE FROM t WHERE n >= 10": ROWS - 10,
    "REDRIVE t TO u": ROWS,
    "CREATE INDEX i ({Table: 't', Key: 'n', Unique: true})": None,
}


@pytest.fixture
def slow(db):
    db.run("CREATE TABLE u")
    # A scan looks at the clock only after some kilobytes.
    db.push("t", *({"n": n, "filler": "x" * 4096} for n in range(ROWS)))
    return db


def pause_often(db, table="t"):
    """By the table's own stopwatch, each row takes half of a slice."""
    ticks = count()
    db.actor_of(table).table.time_slice.stopwatch = lambda: (
        next(ticks) * time_slice.SLICE_SECONDS / 2
    )


def begin(db, text):
    """Runs until every actor is idle or paused."""
    job = db.begin(text, db.new_session())
    db.context.base.drain()
    return job


@pytest.mark.parametrize(("statement", "result"), JOBS.items())
def test_other_tables_are_served_meanwhile_and_its_own_waits(slow, statement, result):
    pause_often(slow)
    job, behind = begin(slow, statement), begin(slow, "RPUSH t '{\"n\": 99}'")
    assert begin(slow, "LLEN u").value == 0
    assert not job.done
    assert not behind.done
    slow.advance(1000)
    assert job.value == result
    assert behind.done
    assert slow.run("SELECT COUNT(*) FROM t WHERE n = 99") == 1


@pytest.mark.parametrize("statement", [*list(JOBS)[:-1], "SELECT * FROM t WHERE n = 100 WAIT 5"])
@pytest.mark.parametrize("slices", [0, 25, 45])
def test_a_table_dropped_in_the_middle_answers_each_request_once(slow, statement, slices):
    pause_often(slow)
    sessions, replies = [slow.new_session(), slow.new_session()], Counter()
    for session in sessions:
        session.mailbox._cell.watch(partial(count_reply, replies))
    jobs = [slow.begin(statement, sessions[0]), slow.begin("LLEN t", sessions[1])]
    slow.context.base.drain()
    for _ in range(slices):
        run_one_timer(slow)
    slow.context.base.tell(slow.context.directory.routes["t"].table, ActorExitRequest())
    slow.advance(10_000)
    for job in jobs:
        assert job.done
        assert max(replies.values()) == 1
        assert "internal" not in str(job.outcomes)


def count_reply(replies, cell, message, sender, began):
    if isinstance(answered := bounced(message) or message, (Reply, Request)):
        replies[cell.number, answered.tag] += 1


def run_one_timer(db):
    calls = [call for call in db.clock.calls if call.getTime() <= db.clock.seconds()]
    for call in calls[:1]:
        db.clock.calls.remove(call)
        call.called = 1
        call.func(*call.args)
    db.context.base.drain()


def test_a_refused_index_leaves_no_trace(slow):
    slow.push("t", {"n": 3})
    pause_often(slow)
    with pytest.raises(UniformError, match="Duplicate key '3'"):
        slow.run("CREATE INDEX i ({Table: 't', Key: 'n', Unique: true})")
    assert slow.push("t", {"n": 3}) == 1
    assert slow.run("SHOW INDEXES") == []


def test_no_row_is_seen_after_it_expires_however_many_do(db):
    db.run("CREATE TABLE e ({Size: 9000, RetentionMs: 50})")
    db.push("e", *[{}] * 5000)
    pause_often(db, "e")
    db.advance(49)
    db.push("e", {"n": 1})
    db.advance(1)
    assert db.column("SELECT * FROM e") == [1]
    assert db.status("e")["Expired"] == 5000


@pytest.mark.parametrize("seed", range(8))
def test_pops_are_exactly_once_among_paused_jobs(slow, seed):
    chance, takers, pushed = Random(seed), [], ROWS
    pause_often(slow)
    for step in range(150):
        match chance.randrange(6):
            case 0:
                takers.append(begin(slow, f"SELECT n FROM t WHERE n > {chance.randrange(pushed)}"))
            case 1:
                takers.append(begin(slow, f"SELECT n FROM t LIMIT {chance.randrange(9)} WAIT 1"))
            case 2:
                begin(slow, f"CREATE INDEX i{step} ({{Table: 't', Key: 'n'}})")
            case 3:
                values = ", ".join(f"({n})" for n in range(pushed, pushed + 9))
                pushed += 9
                begin(slow, f"INSERT INTO t (n) VALUES {values}")
        for _ in range(chance.randrange(4)):
            run_one_timer(slow)
    slow.advance(2000)
    taken = [row["n"] for job in takers for row in job.value]
    assert sorted(taken + slow.column("SELECT n FROM t")) == list(range(pushed))


def test_a_wide_range_comes_in_queue_order(db):
    db.run("CREATE TABLE w ({Size: 9000})", "CREATE INDEX i ({Table: 'w', Key: 'k'})")
    keys = [-1] * 1000 + Random(1).sample(range(5000), 5000)
    db.push("w", *({"n": n, "k": k, "u_priority": 1 + n % 2} for n, k in enumerate(keys)))
    assert db.run("EXPLAIN SELECT * FROM w WHERE k >= 0")[0]["Access"] == "index range"
    expected = [*range(1000, 6000, 2), *range(1001, 6000, 2)]
    assert db.column("SELECT n FROM w WHERE k >= 0") == expected


@pytest.mark.parametrize("lease", ["", "LEASE 500"])
def test_a_long_read_through_procs_lets_other_messages_by(db, lease):
    db.run("CREATE TABLE u", "CREATE TABLE w ({Size: 9000})")
    db.run("CREATE PROC READ_REDUCE r ({Src: 'w', ReduceKey: 'n'})")
    db.push("w", *({"n": n // 2} for n in range(8 * time_slice.ROWS_PER_SLICE)))
    db.actor_of("w").table.time_slice.stopwatch = lambda: 1.0
    job, served = db.begin(f"SELECT n FROM w {lease}", db.new_session()), 0
    while not job.done:
        other = db.begin("LLEN u", db.new_session())
        while not (other.done or job.done):
            db.deliver(2)
        served += 1
    assert served >= 6
    assert [row["n"] for row in job.value] == list(range(4 * time_slice.ROWS_PER_SLICE))
    assert db.run("LLEN w") == 0


@pytest.mark.parametrize(
    "pop", ["RPOP t", "SELECT * FROM t LIMIT 1 WAIT 500", "SELECT * FROM t LIMIT 1 LEASE 500"]
)
def test_a_client_that_hangs_up_behind_a_long_job_takes_nothing(slow, pop):
    pause_often(slow)
    begin(slow, "SELECT COUNT(*) FROM t WHERE n > 0")
    gone, patient = begin(slow, pop), begin(slow, "SELECT n FROM t LIMIT 1")
    gone.session.abandon()
    slow.advance()
    assert isinstance(gone.outcomes[0], UniformError)
    assert (patient.value, slow.run("LLEN t")) == ([{"n": 0}], ROWS - 1)


def test_a_client_that_hangs_up_during_its_own_scan_takes_nothing(slow):
    slow.push("t", *[{"filler": "x" * 4096}] * 400)
    pause_often(slow)
    gone, patient = begin(slow, "SELECT * FROM t WHERE n > 9"), begin(slow, "RPOP t")
    for _ in range(120):
        run_one_timer(slow)
    gone.session.abandon()
    slow.advance()
    assert (len(patient.value), slow.run("LLEN t")) == (1, ROWS + 399)


def test_a_row_from_one_table_does_not_wait_for_another_that_is_busy(slow):
    selects = "SELECT n FROM u LIMIT 1", "SELECT n FROM t WHERE n = 99 LIMIT 1"
    first = slow.blocking_pop(*selects)
    pause_often(slow)
    job = begin(slow, "SELECT COUNT(*) FROM t WHERE n > 0")
    begin(slow, "INSERT INTO t (n) VALUES (99)")
    begin(slow, "INSERT INTO u (n) VALUES (1)")
    assert (first.value, job.done) == (("u", [{"n": 1}]), False)
    # The busy table finds its row for a wait that is over.
    assert slow.blocking_pop(*selects, session=first.session).value == ("t", [{"n": 99}])
    assert slow.start("LLEN t", first.session).value == ROWS


def test_a_transaction_on_two_tables_changes_neither_while_one_is_busy(slow):
    pause_often(slow)
    begin(slow, "SELECT COUNT(*) FROM t WHERE n > 0")
    session = slow.new_session()
    statements = list(map(slow.context.plans.parse, ("RPUSH u 'a'", "DELETE FROM t")))
    job = Job(session, run_together(session, statements))
    while not job.done:
        assert slow.actor_of("u").table.lanes.held == 0
        run_one_timer(slow)
    assert [each.count for each in job.outcomes[0]] == [1, ROWS]


def test_a_transaction_that_meets_a_job_just_begun_is_still_one_step(slow):
    pause_often(slow)
    count = slow.begin("SELECT COUNT(*) FROM t WHERE n > 0", slow.new_session())
    session = slow.new_session()
    statements = list(map(slow.context.plans.parse, ("RPUSH u 'a'", "DELETE FROM t")))
    job = Job(session, run_together(session, statements))
    slow.context.base.drain()
    assert (count.value, [each.count for each in job.outcomes[0]]) == (ROWS - 1, [1, ROWS])


def test_a_dropped_table_lets_go_of_its_rows_at_once(slow):
    lanes = slow.actor_of("t").table.lanes
    slow.run("DROP TABLE t")
    assert lanes.segments() == []


def test_a_large_indexed_table_is_truncated_whole(db):
    db.run("CREATE TABLE w ({Size: 9000})", "CREATE INDEX i ({Table: 'w', Key: 'n', Unique: true})")
    db.push("w", *({"n": n} for n in range(5000)))
    pause_often(db, "w")
    assert db.run("TRUNCATE w") == 5000
    db.push("w", {"n": 4999}, {"n": 1})
    assert db.column("SELECT * FROM w WHERE n > 0") == [4999, 1]


@pytest.mark.parametrize("age", ["BETWEEN 300 AND 900", "IN (300, 900)"])
def test_a_waiter_for_an_age_is_woken_after_a_long_look_at_every_row(slow, age):
    pause_often(slow)
    job = slow.start(f"SELECT n FROM t WHERE RECORD_AGE_REL_MS() {age} LIMIT 1 WAIT 5000")
    slow.advance(299)
    assert not job.done
    slow.advance(1)
    assert job.value == [{"n": 0}]


@pytest.mark.parametrize("where", ["", "WHERE n >= 0"])
def test_the_leases_of_waiters_that_are_served_after_a_pause_begin_then(db, where):
    db.run("ALTER TABLE t ({LongPollMaxClients: 200})")
    waiters = [db.blocking_pop(f"SELECT * FROM t {where} LIMIT 1 LEASE 1000") for _ in range(200)]
    pause_often(db)
    begin(db, "INSERT INTO t (n) VALUES " + ", ".join(f"({n})" for n in range(200)))
    served_early = sum(job.done for job in waiters)
    db.clock.rightNow += 0.6
    db.advance(1500)
    # One may have been in the middle of being served.
    assert served_early <= db.run("LLEN t") <= served_early + 1 < 200


def test_a_held_message_that_breaks_its_handler_is_answered_and_so_are_the_rest(slow):
    pause_often(slow)
    job, answers = begin(slow, "SELECT COUNT(*) FROM t WHERE n > 0"), []
    outsider = slow.context.base.endpoint(lambda message, _: answers.append(type(message)))
    outsider.actor_send(slow.context.directory.routes["t"].table, Batch([]))
    behind = begin(slow, "LLEN t")
    slow.advance()
    assert (job.value, answers, behind.value) == (ROWS - 1, [PoisonMessage], ROWS)
