"""Priorities and ageing."""

import pytest


def lane(db, priority=2):
    row = db.run("SHOW LANES FROM t")[priority - 1]
    return row["NextSeq"], row["ClaimSeq"], row["Available"], row["Ready"]


def test_rows_leave_by_priority_and_then_by_age(db):
    db.push("t", *({"n": n, "u_priority": p} for n, p in enumerate([4, None, "1", 3, 2, 1])))
    assert db.column("PEEK * FROM t LIMIT 1, 3") == [5, 1, 4]
    assert [db.column("RPOP t")[0] for _ in range(6)] == [2, 5, 1, 4, 3, 0]


@pytest.mark.parametrize(("aging_ms", "served_at"), [(1000, 3000), (0, None)])
def test_under_a_flood_of_priority_1_a_priority_4_row_is_served_after_three_intervals(
    db, aging_ms, served_at
):
    db.run(f'ALTER TABLE t ({{"AgingMs": {aging_ms}}})')
    db.push("t", {"u_priority": 4})
    served = {}
    for ms in range(0, 5000, 50):
        db.push("t", {"u_priority": 1}, {"u_priority": 1})
        served[db.column("RPOP t", "u_priority")[0]] = ms
        db.advance(50)
    assert served.get(4) == served_at


def test_available_is_0_after_the_tail_is_deleted_and_the_head_taken(db):
    db.push("t", {"n": 0}, {"n": 1})
    db.run("DELETE FROM t WHERE n = 1")
    assert lane(db) == (2, 0, 2, 1)
    db.run("RPOP t")
    assert lane(db) == (2, 2, 0, 0)


def test_a_returned_lease_is_available_again(db):
    db.push("t", {}, {})
    db.run("SELECT * FROM t LIMIT 1 LEASE 10", "RPOP t")
    assert lane(db) == (2, 2, 0, 0)
    db.advance(10)
    assert lane(db) == (2, 0, 2, 1)
