"""Changing a table's sizes and a worker's options, and what a change leaves alone."""

import pytest
from twisted.internet.task import deferLater

from tests.journal.test_folder import open_db
from uniform.actors.worker.pipeline import Sink
from uniform.grammar.errors import UniformError


def test_a_full_table_grows_and_a_shrunk_one_keeps_its_rows(db):
    db.run("ALTER TABLE t ({Size: 1})", "RPUSH t 'a'")
    with pytest.raises(UniformError, match="Table full"):
        db.push("t", {})
    db.run("ALTER TABLE t ({Size: 3})", "RPUSH t 'b' 'c'", "ALTER TABLE t ({Size: 1})")
    assert db.run("LLEN t") == 3


def test_stuck_dead_letters_move_once_their_table_has_grown(db):
    db.run("CREATE TABLE d ({Size: 1})", "RPUSH d 'a'", "RPUSH t 'b'")
    db.run("ALTER TABLE t ({MaxAttempts: 1, DeadLetterTable: 'd'})", "SELECT * FROM t LEASE 1")
    db.advance(10)
    assert db.status("t")["Stuck"] == 1
    assert db.run("ALTER TABLE d ({Size: 2})", "LLEN d") == 2


def test_a_buffer_is_added_and_resized_but_removed_only_when_idle(db):
    db.run(
        "ALTER TABLE t ({BufferSize: 1})", "CREATE PROC BUFFER_CATCH c ({Src: 't'})", "RPUSH t 'a'"
    )
    db.run("ALTER TABLE t ({BufferSize: 2})", "RPUSH t 'b'")
    for statement, cause in [("PING", "in use by proc c"), ("DROP PROC c", "still has 2 rows")]:
        with pytest.raises(UniformError, match=cause):
            db.run(statement, "ALTER TABLE t ({BufferSize: 0})")
    assert len(db.run("SELECT * FROM @t")) == 2
    with pytest.raises(UniformError, match="doesn't exist"):
        db.run("ALTER TABLE t ({BufferSize: 0})", "LLEN @t")


def test_more_clients_may_wait_once_the_limit_is_raised(db):
    db.run("ALTER TABLE t ({LongPollMaxClients: 1})")
    first, second = (db.blocking_pop("RPOP t") for _ in range(2))
    db.run("ALTER TABLE t ({LongPollMaxClients: 2})")
    assert [job.done for job in (first, second, db.blocking_pop("RPOP t"))] == [False, True, False]


class SlowSink(Sink):
    def __init__(self, clock, seconds):
        self.clock, self.seconds, self.rows = clock, seconds, []

    async def send(self, row):
        self.rows.append(row.fields()["n"])
        await deferLater(self.clock, self.seconds)


def test_an_altered_worker_finishes_its_delivery_and_then_hands_over(db):
    db.sinks["w"] = old = SlowSink(db.clock, 20)
    db.push("t", {"n": 1}, {"n": 2}, {"n": 3})
    db.start_worker("PUSH_TO_STDOUT", FrequencyMs=0, Burst=3, MaxRuns=2)
    db.sinks["w"] = new = SlowSink(db.clock, 0)
    db.run("ALTER WORKER w ({Burst: 1})")
    db.advance(19_000)
    assert (db.worker()["State"], new.rows) == ("changing", [])
    db.advance(2000)
    assert (old.rows, new.rows, db.column("SELECT n FROM t")) == ([1], [2], [3])
    assert [db.worker()[name] for name in ("State", "Delivered", "Burst")] == ["finished", 2, 1]


def test_a_worker_that_is_dropped_while_it_hands_over_has_no_successor(db):
    db.sinks["w"] = sink = SlowSink(db.clock, 20)
    db.push("t", {"n": 1})
    db.start_worker("PUSH_TO_STDOUT", FrequencyMs=0)
    db.run("ALTER WORKER w ({Burst: 2})")
    drop = db.start("DROP WORKER w")
    db.advance(6000)
    assert (drop.done, sink.rows, db.run("LLEN t"), db.run("SHOW WORKERS")) == (True, [1], 1, [])


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ("Table: 'no'", "doesn't exist"),
        ("Query: 'SELEC'", "SELEC"),
        ("Brust: 1", "did you mean Burst"),
    ],
)
def test_a_bad_alter_leaves_the_worker_running(db, changes, cause):
    db.sinks["w"] = sink = SlowSink(db.clock, 0)
    db.start_worker("PUSH_TO_STDOUT", FrequencyMs=0)
    with pytest.raises(UniformError, match=cause):
        db.run(f"ALTER WORKER w ({{{changes}}})")
    db.push("t", {"n": 1})
    assert sink.rows == [1]


@pytest.mark.parametrize(
    "change",
    [
        "CREATE PROC READ_ONLY p ({Src: 't'})",
        "CREATE TABLE new",
        "CREATE USER b ({Password: 'b', Role: 'read'})",
        "CREATE INDEX i ({Table: 't', Key: 'n'})",
    ],
)
def test_a_change_sends_no_message_to_other_tables_procs_or_waiters(db, change):
    db.run("CREATE USER a ({Password: 'a', Role: 'admin'})")
    for n in range(30):
        db.run(
            f"CREATE TABLE u{n}", f"CREATE PROC READ_REDUCE p{n} ({{Src: 'u{n}', ReduceKey: 'n'}})"
        )
        db.blocking_pop(f"RPOP u{n}")
    before = db.messages_handled
    db.run(change)
    assert db.messages_handled - before < 10


@pytest.mark.parametrize("messages", range(12))
def test_a_worker_that_is_stopped_just_as_rows_come_leaves_none_leased(tmp_path, messages):
    (db := open_db(tmp_path)).run("CREATE TABLE t")
    db.sinks["w"] = sink = SlowSink(db.clock, 0)
    db.start_worker("PUSH_TO_STDOUT", FrequencyMs=0)
    db.begin("INSERT INTO t (n) VALUES (1)", db.new_session())
    # Nothing is committed meanwhile, as with a slow disk.
    db.context.journal.begin_transaction()
    db.deliver(messages)
    db.start("DROP WORKER w")
    db.context.journal.end_transaction()
    db.advance()
    assert (db.status("t")["Leased"], db.run("LLEN t") + len(sink.rows)) == (0, 1)
