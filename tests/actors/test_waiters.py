"""Clients that wait for rows."""

from itertools import permutations

import pytest

from tests.support.local import Job
from uniform.actors.messages.results import Affected
from uniform.actors.messages.runs import Pushes
from uniform.actors.session.execute import execute
from uniform.actors.session.transactions import run_together
from uniform.grammar.errors import UniformError
from uniform.grammar.parsing.parser import parse

ONE = "SELECT n FROM t LIMIT 1"


def test_the_oldest_waiter_is_served_first_and_only_with_its_own_rows(db):
    picky = db.blocking_pop("SELECT n FROM t WHERE n > 5")
    first, second, third = (db.blocking_pop(ONE) for _ in range(3))
    db.push("t", {"n": 1}, {"n": 2})
    assert (first.value, second.value) == (("t", [{"n": 1}]), ("t", [{"n": 2}]))
    db.push("t", {"n": 9})
    assert (picky.value, third.done) == (("t", [{"n": 9}]), False)


def test_a_wait_ends_empty_at_its_timeout(db):
    job = db.blocking_pop(ONE, seconds=1)
    db.advance(999)
    assert not job.done
    db.advance(1)
    assert (job.value[1], db.status("t")["Waiting"]) == ([], 0)


@pytest.mark.parametrize("seconds", [0.2, 1, 3])
def test_a_wait_keeps_its_own_timeout_after_one_that_ended_early(db, seconds):
    first = db.blocking_pop("RPOP t", seconds=1)
    db.advance(500)
    db.push("t", {"n": 1})
    job = db.blocking_pop("RPOP t", seconds=seconds, session=first.session)
    db.advance(int(1000 * seconds) - 1)
    assert (len(first.value[1]), job.done) == (1, False)
    db.advance(2)
    assert job.value[1] == []


def test_a_waiter_that_hung_up_unnoticed_takes_nothing(db):
    there = [True]
    db.blocking_pop(ONE, session=db.new_session(lambda: there[0]))
    behind = db.blocking_pop(ONE)
    there[0] = False
    db.push("t", {"n": 1}, {"n": 2})
    assert (behind.value[1], db.column("SELECT * FROM t")) == ([{"n": 1}], [2])


def test_a_client_that_gave_up_before_its_wait_was_read_takes_nothing(db):
    db.push("t", {"n": 1})
    db.blocking_pop(ONE, session=db.new_session(lambda: False))
    db.start(f"{ONE} WAIT 100", db.new_session(lambda: False))
    assert db.run("LLEN t") == 1


def test_rows_in_two_tables_at_once_serve_a_waiter_once_and_keep_their_order(db):
    db.run("CREATE TABLE u", "LLEN t", "LLEN u")
    both = db.blocking_pop(ONE, "SELECT n FROM u LIMIT 1")
    only_u = db.blocking_pop("SELECT n FROM u LIMIT 1")
    pushes = [parse("INSERT INTO t (n) VALUES (1)"), parse("INSERT INTO u (n) VALUES (2), (3)")]
    Job(db.session, run_together(db.session, pushes))
    db.advance()
    assert (both.value, only_u.value) == (("t", [{"n": 1}]), ("u", [{"n": 2}]))
    assert db.column("SELECT * FROM u") == [3]


def test_waiters_past_the_limit_are_refused(db):
    db.run('CREATE TABLE u ({"LongPollMaxClients": 1})')
    db.blocking_pop("RPOP u")
    with pytest.raises(UniformError, match="LongPollMaxClients"):
        _ = db.blocking_pop("RPOP t", "RPOP u").value
    assert db.status("t")["Waiting"] == 0


def test_a_waiter_sees_rows_that_a_lower_offset_uncovers(db):
    db.run('ALTER TABLE t ({"ForceOffset": 2})')
    first, second = db.blocking_pop(ONE), db.blocking_pop(ONE)
    db.push("t", {"n": 0}, {"n": 1}, {"n": 2})
    assert (first.value[1], second.done) == ([{"n": 2}], False)
    db.run('ALTER TABLE t ({"ForceOffset": -1})')
    assert second.value[1] == [{"n": 0}]


@pytest.mark.parametrize("texts", list(permutations(["DROP TABLE t", "RPUSH t 'x'", "LLEN t"])))
def test_every_request_is_answered_wherever_a_drop_falls(db, texts):
    waiters = [db.blocking_pop(ONE), db.blocking_pop(ONE)]
    sessions = [db.start("LLEN t").session for _ in texts]
    jobs = [Job(each, execute(each, parse(text))) for each, text in zip(sessions, texts)]
    db.advance()
    assert all(job.done for job in waiters + jobs)
    assert "doesn't exist" in str(waiters[1].outcomes[0])
    assert db.notes == []


@pytest.mark.parametrize("size", [1, 100])
def test_pushes_that_arrive_together_all_reach_waiters_however_small_the_table(db, size):
    async def push(session, n):
        [counted] = await session.run_batch([Pushes("t", [b'{"n":%d}' % n])])
        return Affected(counted.counts[0])

    db.run(f"ALTER TABLE t ({{Size: {size}}})")
    is_there = [True] * 6
    sessions = [db.new_session(lambda n=n: is_there[n]) for n in range(6)]
    waiters = [db.blocking_pop("SELECT * FROM t LIMIT 1", session=each) for each in sessions]
    is_there[1] = False
    pushes = [Job(session := db.new_session(), push(session, n)) for n in range(4)]
    db.advance()
    assert [job.value for job in pushes] == [1, 1, 1, 1]
    assert [waiters[at].value[1][0]["n"] for at in (0, 2, 3, 4)] == [0, 1, 2, 3]
    assert (waiters[5].done, db.run("LLEN t")) == (False, 0)
