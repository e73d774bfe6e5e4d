"""SHOW ACTORS, INSPECT, TRACE, PAUSE and RESUME."""

import json

import pytest

from tests.support.process import eventually
from uniform.grammar.errors import UniformError


def test_actors_come_under_their_supervisors(db):
    db.run("CREATE TABLE u", "CREATE PROC MIRROR_WRITE p ({Src: 't', Dest: 'u'})")
    db.start_worker("PUSH_TO_FILE", FilePath="unused")
    db.run("PAUSE WORKER w")
    db.push("u", {"n": 1})
    actors = {(a["Kind"], a["Name"]): a for a in db.run("SHOW ACTORS")}
    for key in (("table", "t"), ("table", "u"), ("chain", "t"), ("worker", "w")):
        assert actors[key]["Supervisor"] == "catalog"
    assert actors["table", "u"]["Handled"] > 0
    table, chain = db.run("INSPECT ACTOR t")
    assert (table["Ready"], [proc["Name"] for proc in chain["Procs"]]) == (0, ["p"])
    with pytest.raises(UniformError, match="Actor"):
        db.run("INSPECT ACTOR nobody")


def test_a_mailbox_counts_what_waits(db):
    for _ in range(3):
        db.begin("LLEN t", db.new_session())
    [shown] = db.start("SHOW ACTORS LIKE 't'").value
    assert shown["Mailbox"] == 3


def test_a_trace_has_no_rows_in_it_and_leaves_nothing_behind(db):
    [cell] = (each for each in db.context.base.cells.values() if each.name == "t")
    plain = cell.receive
    trace = db.start("TRACE ACTOR t 500")
    db.push("t", {"card": "4111-1111"})
    db.advance(500)
    assert [event["Actor"] for event in trace.value] == ["table t"]
    assert "4111" not in json.dumps(trace.value)
    db.advance(5000)
    assert cell.receive == plain


def test_a_paused_worker_takes_nothing_until_it_is_resumed(server, table, tmp_path):
    server.start_worker("PUSH_TO_FILE", table, FilePath=str(tmp_path))
    server.await_waiters(table, 1)
    server.run(f"PAUSE WORKER {table}")
    server.await_waiters(table, 0)
    server.push(table, {"n": 1}, {"n": 2})
    assert (server.worker(table)["State"], server.status(table)["Ready"]) == ("paused", 2)
    server.run(f"RESUME WORKER {table}")
    eventually(lambda: server.worker(table)["Delivered"] == 2)


def test_the_oldest_age_is_that_of_the_longest_ready_row(db):
    db.push("t", {"n": 1})
    db.advance(700)
    db.push("t", {"n": 2, "u_priority": 1})
    assert db.status("t")["OldestMs"] == 700
    db.run("SELECT * FROM t")
    assert db.status("t")["OldestMs"] == 0
