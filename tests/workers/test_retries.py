"""A row that waits to be retried holds up nothing but its own FIFO group."""

import pytest

from tests.workers.test_worker import start
from uniform.actors.worker import actor
from uniform.actors.worker.pipeline import TransientError


def down(times=99):
    return [TransientError("500")] * times


def test_rows_that_wait_for_a_retry_leave_their_slots_to_others(db):
    faults = {n: down() for n in range(4)}
    sink = start(db, 5, faults=faults, FrequencyMs=0, Concurrency=4, Retries=8)
    assert (sink.got, db.worker()["InHand"]) == ([4], 4)


def test_retries_too_keep_within_concurrency(db):
    faults = {n: down(2) for n in range(12)}
    sink = start(db, 12, seconds=0.4, faults=faults, FrequencyMs=0, Concurrency=3)
    db.advance(20_000)
    assert (sorted(sink.got), sink.busiest, len(sink.tries)) == (list(range(12)), 3, 36)


@pytest.mark.parametrize("burst", [1, 6])
def test_a_retry_holds_up_its_own_fifo_group_and_no_other(db, burst):
    db.run("CREATE TABLE q.fifo")
    rows = [{"n": n, "MessageGroupId": "ab"[n % 2], "MessageDeduplicationId": n} for n in range(6)]
    db.push("q.fifo", *rows)
    sink = start(db, faults={0: down(2)}, Table="q.fifo", FrequencyMs=0, Burst=burst)
    assert sink.got == [1, 3, 5]
    db.advance(3000)
    assert sink.got == [1, 3, 5, 0, 2, 4]


def test_a_destination_that_is_down_does_not_get_the_whole_table_leased(db, monkeypatch):
    monkeypatch.setattr(actor, "_MOST_RETRIES_WAITING", 5)
    sink = start(db, 20, faults={n: down(1) for n in range(20)}, FrequencyMs=0)
    assert db.worker()["InHand"] == 5
    db.advance(20_000)
    assert sorted(sink.got) == list(range(20))


def test_a_long_line_of_retries_follows_one_slow_delivery(db):
    sink = start(db, 600, faults={n: down(1) for n in range(600)}, FrequencyMs=0, Burst=600)
    sink.seconds = 2
    db.push("t", {"n": 600})
    sink.seconds = 0
    db.advance(5000)
    assert (sorted(sink.got), db.worker()["Failed"]) == (list(range(601)), 0)
