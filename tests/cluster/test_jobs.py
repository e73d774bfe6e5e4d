"""Transactions, cron, edits, errors and deduplication through a change of leader."""

import pytest

from tests.journal.test_crashes import are_consecutive
from tests.journal.test_restarts import numbers
from tests.support.process import eventually

PLAYBOOK = """
    CREATE TABLE t ({DedupKey: 'n', BackoffMs: 600000}); CREATE TABLE u; CREATE TABLE ticks;
    START WORKER CRON c ({Table: 'ticks', Cron: '* * * * * *', FrequencyMs: 0});
"""


@pytest.mark.parametrize("how", ["fail_over", "step_down"])
def test_they_carry_over(new_cluster, how):
    cluster = new_cluster(PLAYBOOK).start(2)
    (old := cluster.leader()).push("t", {"n": 1}, {"n": 2}, {"n": 3})
    [failed] = old.run("SELECT * FROM t LIMIT 1 LEASE 600000")
    old.run(f"NACK t '{failed['u_receipt']}' ERROR 'why'")
    old.run("UPDATE t SET v = 1 WHERE u_state = 'delayed'")
    (link := old.mysql()).begin()
    for is_committed in (True, False):
        with link.cursor() as cursor:
            cursor.execute("SELECT n FROM t LIMIT 1")
            cursor.execute("INSERT INTO u (n) VALUES (%s)", cursor.fetchone())
        if is_committed:
            link.begin()
    before = eventually(lambda: old.status("ticks")["Ready"])
    (new := getattr(cluster, how)()).push("t", {"n": 2})
    assert (numbers(new, "PEEK t"), numbers(new, "PEEK u")) == ([3], [2])
    [shown] = new.run("PEEK v, u_last_error FROM t WHERE u_state = 'delayed'")
    assert shown == {"v": 1, "u_last_error": "why"}
    eventually(lambda: new.status("ticks")["Ready"] > before + 1 and new.worker("c")["Delivered"])
    assert are_consecutive(new.run("PEEK u_tick_at FROM ticks"))
