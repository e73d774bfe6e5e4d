"""MaxAttempts, the dead-letter table and REDRIVE."""

from itertools import permutations

import pytest

from tests.support.local import Job
from uniform.actors.session.execute import execute
from uniform.grammar.errors import UniformError
from uniform.grammar.parsing.parser import parse


@pytest.fixture(autouse=True)
def dead_table(db):
    db.run('CREATE TABLE dead ({"Size": 2})')
    db.run('ALTER TABLE t ({"MaxAttempts": 1, "DeadLetterTable": "dead"})')


def fail_all(db, table="t"):
    delivered = db.run(f"SELECT * FROM {table} LEASE 10")
    db.advance(10)
    return len(delivered)


def test_a_row_gets_exactly_max_attempts_deliveries_and_then_moves(db):
    db.run('ALTER TABLE t ({"Key": "MaxAttempts", "Value": "3"})')
    db.push("t", {"n": 1})
    [original], waiter = db.run("PEEK * FROM t"), db.start("SELECT * FROM dead WAIT 1000")
    assert [fail_all(db) for _ in range(5)] == [1, 1, 1, 0, 0]
    added = {"u_error": "not acknowledged after 3 deliveries", "u_source": "t"}
    assert waiter.value == [original | added]


def test_rows_stay_put_while_the_other_table_is_full_and_follow_without_polling(db):
    db.push("t", *({"n": n} for n in range(5)))
    fail_all(db)
    assert db.status("t").items() >= {"Ready": 0, "Delayed": 3, "Stuck": 3}.items()
    assert db.clock.getDelayedCalls() == []
    assert "Table full" in db.notes[0].text
    assert [db.column("RPOP dead") for _ in range(6)] == [[0], [1], [2], [3], [4], []]


def test_a_duplicate_key_there_holds_back_only_its_own_row(db):
    db.run('CREATE INDEX i ({"Table": "dead", "Key": "n", "Unique": true})')
    db.push("t", {"n": 1}, {"n": 1}, {"n": 2})
    fail_all(db)
    assert [db.column("SELECT * FROM dead") for _ in range(3)] == [[1, 2], [1], []]


def test_stuck_rows_follow_a_change_of_options(db):
    db.push("t", *({"n": n} for n in range(4)))
    fail_all(db)
    db.run('CREATE TABLE other ({"Size": 1})', 'ALTER TABLE t ({"DeadLetterTable": "other"})')
    db.run('ALTER TABLE t ({"MaxAttempts": 0, "DeadLetterTable": ""})')
    assert [db.column(f"SELECT * FROM {name}") for name in ("dead", "other", "t")] == [
        [0, 1],
        [2],
        [3],
    ]


def test_a_dead_letter_table_cannot_be_dropped(db):
    with pytest.raises(UniformError, match="in use as the DeadLetterTable of 't'"):
        db.run("DROP TABLE dead")


def test_redrive_returns_each_row_to_its_source_as_it_first_was(db):
    db.run('CREATE TABLE u ({"MaxAttempts": 1, "DeadLetterTable": "dead"})')
    db.push("t", {"u_priority": 4, "u_delay_ms": 5})
    db.run("RPUSH u 'not JSON'")
    db.advance(5)
    originals = [db.run(f"PEEK * FROM {name}") for name in "tu"]
    assert (fail_all(db, "t"), fail_all(db, "u"), db.run("REDRIVE dead")) == (1, 1, 2)
    assert [db.run(f"PEEK * FROM {name}") for name in "tu"] == originals
    assert db.run("SHOW LANES FROM t")[3]["Ready"] == 1
    assert db.column("SELECT * FROM t LEASE 5", "u_attempt") == [1]


def test_redrive_takes_to_where_and_limit(db):
    db.run("CREATE TABLE u")
    db.push("t", *({"n": n} for n in range(5)))
    assert db.run("REDRIVE t TO u WHERE n > 1 LIMIT 2") == 2
    assert (db.column("SELECT * FROM u"), db.column("SELECT * FROM t")) == ([2, 3], [0, 1, 4])


@pytest.mark.parametrize(
    ("text", "cause", "left"),
    [
        ("REDRIVE t TO dead", "Table full.*2 of 3 rows were moved", [2]),
        ("REDRIVE t TO nowhere", "doesn't exist", [0, 1, 2]),
        ("REDRIVE t", "doesn't exist.*1 of 3 rows were moved", [0, 2]),
        ("REDRIVE t WHERE n = 2", "say where it should go with TO", [0, 1, 2]),
        ("REDRIVE t TO t", "another table", [0, 1, 2]),
    ],
)
def test_rows_that_cannot_be_redriven_keep_their_places(db, text, cause, left):
    db.push("t", {"n": 0, "u_source": "gone"}, {"n": 1, "u_source": "dead"}, {"n": 2})
    with pytest.raises(UniformError, match=cause):
        db.run(text)
    assert db.column("SELECT * FROM t") == left


RACERS = ["REDRIVE dead", "TRUNCATE dead", "NACK t '{}'", 'ALTER TABLE t ({{"MaxAttempts": 2}})']


@pytest.mark.parametrize("texts", list(permutations(RACERS)))
def test_a_row_in_transit_is_counted_once_whatever_races_it(db, texts):
    db.push("t", {}, {}, {})
    fail_all(db)
    db.push("t", {})
    [leased] = db.run("SELECT * FROM t LEASE 1000")
    statements = [parse(text.format(leased["u_receipt"])) for text in texts]
    sessions = [db.new_session() for _ in texts]
    jobs = [Job(session, execute(session, each)) for session, each in zip(sessions, statements)]
    db.advance()
    truncated = jobs[texts.index("TRUNCATE dead")].value
    tables = db.run("SHOW TABLES")
    assert all(job.done for job in jobs)
    assert truncated + sum(table["Ready"] + table["Delayed"] for table in tables) == 4
    assert [table["Leased"] for table in tables] == [0, 0]


UNIQUE = 'CREATE INDEX %s ({"Table": "%s", "Key": "n", "Unique": true})'


def jam(db):
    """Leaves 1 and 2 in dead, a second 1 clashing, and 3 waiting for room."""
    db.run(UNIQUE % ("i", "dead"))
    db.push("t", {"n": 1}, {"n": 1}, {"n": 2}, {"n": 3})
    fail_all(db)


def test_truncate_discards_stuck_rows_too(db):
    jam(db)
    assert (db.run("TRUNCATE t"), db.run("TRUNCATE dead"), db.run("LLEN dead")) == (2, 2, 0)


def test_stuck_rows_hold_their_keys_in_a_new_index(db):
    jam(db)
    db.run(UNIQUE % ("j", "t"))
    for n in (1, 3):
        with pytest.raises(UniformError, match="Duplicate key"):
            db.push("t", {"n": n})


def test_dropping_the_index_lets_a_clashing_row_through(db):
    db.run(UNIQUE % ("i", "dead"))
    db.push("t", {"n": 1}, {"n": 1})
    fail_all(db)
    assert db.run("DROP INDEX i", "LLEN dead") == 2


def test_many_clashing_rows_are_not_all_retried_at_every_pop(db):
    db.run(UNIQUE % ("i", "dead"))
    db.push("t", *[{"n": 1}] * 500)
    fail_all(db)
    assert [len(db.run("SELECT * FROM dead")) for _ in range(4)] == [1, 0, 0, 0]
    db.advance(50)
    assert db.run("LLEN dead") == 1


def test_a_long_queue_of_stuck_rows_keeps_its_order(db):
    db.push("t", *({"n": n} for n in range(300)))
    fail_all(db)
    assert [db.column("RPOP dead")[0] for _ in range(300)] == list(range(300))


def test_more_attempts_reach_a_row_that_was_in_transit_at_the_time(db):
    db.push("dead", {}, {})
    db.push("t", {})
    [leased] = db.run("SELECT * FROM t LEASE 1000")
    for text in ('ALTER TABLE t ({"MaxAttempts": 2})', f"NACK t '{leased['u_receipt']}'"):
        session = db.new_session() if text.startswith("ALTER") else db.session
        Job(session, execute(session, parse(text)))
    db.advance()
    assert db.run("LLEN t") == 1


def test_a_refused_redrive_keeps_a_rows_attempts(db):
    db.push("dead", {"u_source": "gone"})
    fail_all(db, "dead")
    with pytest.raises(UniformError):
        db.run("REDRIVE dead")
    assert db.column("SELECT * FROM dead LEASE 5", "u_attempt") == [2]


def test_dead_letters_that_never_reach_their_table_stay(db):
    db.run("CREATE TABLE q ({MaxAttempts: 1, DeadLetterTable: 'dead'})")
    db.push("q", {"n": 1})
    db.run("SELECT * FROM q LEASE 5")
    base = db.context.base
    base.retire(base.cells[db.context.directory.routes["dead"].table.addressDetails])
    db.advance(5)
    db.run("ALTER TABLE q ({MaxAttempts: 2})")
    assert db.column("SELECT * FROM q") == [1]
