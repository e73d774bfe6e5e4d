"""Deliveries share calls, timers and messages, and yet each row has its own outcome."""

from types import SimpleNamespace

import pytest
from twisted.internet.defer import CancelledError, Deferred

from tests.workers.test_worker import start
from uniform.actors.worker.merger import Merger

COPY = "INSERT INTO out (n) VALUES (${n})"


def test_deliveries_that_end_together_share_an_ack(db):
    sink = start(db, 50, seconds=1, Burst=50, Concurrency=50, MaxRuns=1)
    table = db.context.base.cells[db.context.directory.routes["t"].table.addressDetails]
    before = table.handled
    db.advance(1001)
    assert (len(sink.got), table.handled - before, db.status("t")["Acked"]) == (50, 1, 50)


def test_each_delivery_times_out_by_its_own_start(db):
    sink = start(db, seconds=10**6, FrequencyMs=0, Concurrency=3, Retries=0, TimeoutMs=1000)
    for n in range(3):
        db.push("t", {"n": n})
        db.advance(300)
    busy = []
    for ms in (99, 2, 298, 2, 298, 2):
        db.advance(ms)
        busy.append(sink.busy)
    assert busy == [3, 2, 2, 1, 1, 0]


@pytest.mark.parametrize("concurrency", [1, 4])
def test_a_burst_of_inserts_takes_few_messages_and_fails_row_by_row(db, concurrency):
    db.run("CREATE TABLE out", "CREATE TABLE dead")
    db.run("CREATE INDEX i ({Table: 'out', Key: 'n', Unique: true})")
    db.push(
        "t", {"m": 0}, *({"n": n, "pad": "x" * 20 * n} for n in range(100)), {"n": 7}, {"n": 100}
    )
    before = db.messages_handled
    db.start_worker(
        "EXEC_QUERY", ExecQuery=COPY, Burst=200, DestTable="dead", Concurrency=concurrency
    )
    assert db.messages_handled - before < 50
    assert db.column("SELECT * FROM out") == list(range(101))
    lacking, repeated = db.column("SELECT * FROM dead", "u_error")
    assert (lacking, repeated[:13]) == ("the row has no field n", "Duplicate key")


def test_the_pauses_of_a_tables_procs_do_not_add_up_to_a_timeout(db):
    db.run("CREATE TABLE out", "CREATE TABLE copies")
    db.run("CREATE PROC MIRROR_WRITE m ({Src: 'out', Dest: 'copies', PostWaitMs: 400})")
    db.push("t", *({"n": n} for n in range(9)))
    db.start_worker("EXEC_QUERY", ExecQuery=COPY, Burst=9, Concurrency=3, TimeoutMs=1000)
    db.advance(5000)
    assert (db.column("SELECT * FROM out"), db.worker()["LastError"]) == (list(range(9)), "")


def test_a_path_or_a_dotted_name_is_read_from_a_large_row(db):
    db.run("CREATE TABLE out")
    db.push("t", {"a": {"b": 1}, "c.d": 2, "pad": "x" * 5000})
    db.start_worker("EXEC_QUERY", ExecQuery="""RPUSH out '{"n": [${a.b}, "${c.d}"]}'""")
    assert db.column("SELECT * FROM out") == [[1, "2"]]


def test_a_merged_call_is_cancelled_only_with_its_last_caller():
    soon, calls, outcomes = [], [], []
    merger = Merger(soon.append, lambda items: calls.append((items, Deferred())) or calls[-1][1])

    def ask(*items):
        return Deferred.fromCoroutine(merger.ask_for_each([*items])).addBoth(outcomes.append)

    first, _, _ = ask("a"), ask("b", "c"), ask("d")
    soon.pop()()
    first.cancel()
    calls[0][1].callback({0: "A", 2: "C"})
    assert (calls[0][0], outcomes[1:]) == (list("abcd"), [{1: "C"}, {}])
    assert outcomes[0].check(CancelledError)
    both = ask("e"), ask("f")
    soon.pop()()
    assert [each.cancel() or calls[1][1].called for each in both] == [False, True]


def test_only_a_worker_that_acts_outside_waits_for_the_journal(db):
    db.run("CREATE TABLE out", "CREATE TABLE sent")
    for table in ("t", "sent"):
        db.push(table, *({"n": n} for n in range(5)))
    db.start_worker("EXEC_QUERY", "copy", ExecQuery=COPY, FrequencyMs=0, Paused=True)
    sink = start(db, Table="sent", FrequencyMs=0, Paused=True)
    journal, records = db.context.journal, []
    journal.log = SimpleNamespace(append=records.append, claim=lambda *wanted: None)
    journal.is_recording = True
    for table in ("t", "out", "sent"):
        db.actor_of(table).table.store.is_journalled = True
    for name in ("copy", "w"):
        db.start(f"RESUME WORKER {name}")
    held = [db.actor_of(table).table.lanes.held for table in ("t", "out")]
    assert (held, sink.got, len(records) > 0) == ([0, 5], [], True)
