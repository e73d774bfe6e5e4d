"""Which rows a statement takes."""

import pytest

from tests.support.local import finished, lone_table
from uniform.actors.messages.limits import QueryLimits
from uniform.actors.runtime.time_slice import TimeSlice
from uniform.actors.table import reads, writes
from uniform.grammar.errors import UniformError
from uniform.grammar.options.servers import ServerOptions
from uniform.grammar.options.tables import TableOptions
from uniform.grammar.parsing.parser import parse

VALUES = [7, "7", "007", 7.5, "abc", "ABC", None, True, {"k": [1, {"x": "y"}]}, '{"k": [5]}', "a_c"]


def fill(db, count=10):
    db.push("t", *({"n": n} for n in range(count)))


@pytest.mark.parametrize("indexed", [False, True])
@pytest.mark.parametrize(
    ("where", "expected"),
    [
        ("v = 7", [0, 1, 2]),
        ("v = '7'", [0, 1]),
        ("7.0 = v", [0, 1, 2]),
        ('v = "abc"', [4]),
        ("v != 7", [3, 4, 5, 7, 8, 9, 10]),
        ("v <> 'abc' AND n < 6", [0, 1, 2, 3, 5]),
        ("v > 7", [3]),
        ("7 < v", [3]),
        ("NOT v > 7", [0, 1, 2, 7]),
        ("v >= 'a'", [4, 9, 10]),
        ("v = NULL", []),
        ("NOT (v = NULL)", []),
        ("v IS NULL", [6, 11]),
        ("v IS NOT NULL AND n > 9", [10]),
        ("v = TRUE", [7]),
        ("v = 'true'", [7]),
        ("v IS TRUE", [0, 1, 2, 3, 7]),
        ("v IN (7.5, 'ABC')", [3, 5]),
        ("v IN ('abc', NULL)", [4]),
        ("v NOT IN ('abc', NULL)", []),
        ("v BETWEEN 7 AND 8", [0, 1, 2, 3]),
        ("v NOT BETWEEN 2 AND 7", [3, 7]),
        ("v LIKE 'a_c'", [4, 10]),
        (r"v LIKE 'a\_c'", [10]),
        ("v LIKE CONCAT('a', '/_', '%') ESCAPE '/'", [10]),
        ("v LIKE '7%'", [0, 1, 3]),
        ("v->>'$.k[1].x' = 'y'", [8]),
        ("v->>'$.k[0]' >= 1", [8, 9]),
        ("v = 'abc' OR n = 0 AND v = 1", [4]),
        ("(v = 'abc' OR n = 0) AND v = 7", [0]),
        ("missing = 1 OR n = 2", [2]),
        ("t.`v` = n", []),
        ("V = 7", []),
        ("1 = 0", []),
    ],
)
def test_where(db, where, expected, indexed):
    if indexed:
        db.run('CREATE INDEX i ({"Table": "t", "Key": "v"})')
    db.push("t", *({"n": n, "v": value} for n, value in enumerate(VALUES)), {"n": 11})
    assert db.column(f"SELECT * FROM t WHERE {where}") == expected
    assert db.column("SELECT * FROM t") == [n for n in range(12) if n not in expected]


def test_an_offset_counts_rows_of_the_table_not_matches(db):
    fill(db)
    assert db.column("SELECT * FROM t WHERE n IN (1, 4, 6, 8) LIMIT 3, 2") == [4, 6]
    assert db.column("SELECT * FROM t LIMIT 2 OFFSET 4") == [5, 7]
    assert db.column("SELECT * FROM t LIMIT 99, 1") == []


def test_a_projection_consumes_the_whole_row(db):
    db.push("t", {"a": 1, "b": {"c": 2}, "d": 3})
    assert db.run("SELECT b->>'$.c' AS c, a, z FROM t") == [{"c": 2, "a": 1, "z": None}]
    assert db.run("LLEN t") == 0


@pytest.mark.parametrize(
    "text",
    [
        "PEEK * FROM t",
        "SELECT COUNT(*) FROM t",
        "SELECT count(1) FROM t WHERE n > 3",
        "EXPLAIN SELECT * FROM t",
        "EXPLAIN DELETE FROM t",
        "DESCRIBE t",
        "SHOW CREATE TABLE t",
        "SELECT * FROM t LIMIT 0",
        "DELETE FROM t LIMIT 0",
    ],
)
def test_it_never_pops(db, text):
    fill(db)
    db.run(text)
    assert db.run("LLEN t") == 10


def test_delete_and_truncate_count_what_they_discard(db):
    fill(db)
    assert db.run("DELETE FROM t WHERE n > 2 LIMIT 3") == 3
    assert db.run("SELECT COUNT(*) FROM t WHERE n > 2") == 4
    assert db.run("TRUNCATE t") == 7
    assert db.status("t").items() >= {"Ready": 0, "Inserted": 10, "Deleted": 10}.items()


@pytest.mark.parametrize(("table", "server"), [((2, 1), (3, 4)), ((3, 4), (2, 1))])
def test_the_stricter_of_table_and_server_applies(db, table, server):
    fill(db)
    db.run(f'ALTER TABLE t ({{"ForceLimit": {table[0]}, "ForceOffset": {table[1]}}})')
    db.session.configure(ServerOptions(force_limit=server[0], force_offset=server[1]))
    assert db.column("SELECT * FROM t") == [4, 5]
    assert db.column("RPOP t") == [6]
    assert db.column("SELECT * FROM t LIMIT 5, 1") == [8]


def test_max_scan_time_returns_what_matched_so_far_but_never_half_a_count():
    ticks = iter(range(1000))
    table = lone_table(TableOptions(max_scan_time_ms=9000), TimeSlice(ticks.__next__))
    writes.insert(table, parse("RPUSH t " + "'{\"a\": 1}' " * 20), QueryLimits(), 0)
    # Each row reads the stopwatch twice: for this limit, and to see whether to pause.
    matching = parse("SELECT * FROM t WHERE a = 1")
    assert len(finished(reads.select(table, matching, QueryLimits(), 0)).rows) == 5
    assert (
        len(
            finished(
                reads.select(table, parse("SELECT * FROM t"), QueryLimits(scan_ms=1000), 0)
            ).rows
        )
        == 1
    )
    with pytest.raises(UniformError, match="MaxScanTimeMs"):
        finished(reads.count(table, parse("SELECT COUNT(*) FROM t WHERE a = 1"), QueryLimits(), 0))


def test_rand_draws_for_each_row(db):
    fill(db, 1000)
    assert 100 < len(db.run("PEEK n FROM t WHERE RAND(1, 4) = 4")) < 400
    assert db.run("SELECT COUNT(*) FROM t WHERE RAND(1, 4) BETWEEN 1 AND 4") == 1000


def test_the_age_of_a_row(db):
    db.push("t", {"n": 0, "u_created_at": "2020-01-01T01:00:00+01:00"}, {"n": 1})
    db.advance(5000)
    db.push("t", {"n": 2})
    assert db.column("PEEK * FROM t WHERE RECORD_AGE_REL_MS() >= 5000") == [0, 1]
    assert db.column("PEEK * FROM t WHERE RECORD_AGE_REL_MS() > 5000") == [0]
    assert db.column("PEEK * FROM t WHERE RECORD_AGE_ABS() = '2020-01-01 00:00:00'") == [0]
    assert db.column("PEEK * FROM t WHERE '2020-01-01' < RECORD_AGE_ABS()") == [1, 2]


@pytest.mark.parametrize("text", ["SLEEP 50", "NSLEEP 50000000", "RPOP t", "SELECT SLEEP(50)"])
def test_a_pause_holds_only_its_own_session(db, text):
    session = db.new_session()
    session.configure(ServerOptions(force_select_sleep_ms=50))
    job = db.start(text, session)
    db.advance(49)
    assert (job.done, db.run("PING")) == (False, "PONG")
    db.advance(1)
    assert job.done


def test_sleep_in_where_delays_the_statement_once(db):
    fill(db)
    job = db.start("SELECT * FROM t WHERE SLEEP(50) > 0 AND n < 3")
    db.advance(49)
    assert db.run("LLEN t") == 10
    db.advance(1)
    assert len(job.value) == 3


@pytest.mark.parametrize(
    ("where", "access", "index", "candidates"),
    [
        ("n = 3 AND odd = 1", "index lookup", "by_n", 1),
        ("n IN (1, 2) OR n = 9", "index lookup", "by_n", 3),
        ("n BETWEEN 2 AND 4 AND odd = 1", "index range", "by_n", 3),
        ("n >= 1 AND odd = 1", "index lookup", "by_odd", 5),
        ("n != 3", "scan", None, 10),
        ("n = 3 OR odd = 1", "scan", None, 10),
    ],
)
def test_the_planner_takes_the_narrowest_path(db, where, access, index, candidates):
    db.push("t", *({"n": n, "odd": n % 2} for n in range(10)))
    for column in ("odd", "n"):
        db.run(f'CREATE INDEX by_{column} ({{"Table": "t", "Key": "{column}"}})')
    [plan] = db.run(f"EXPLAIN SELECT * FROM t WHERE {where}")
    assert (plan["Access"], plan["Index"], plan["Candidates"]) == (access, index, candidates)


def test_describe_reads_columns_off_the_rows(db):
    db.run('CREATE INDEX i ({"Table": "t", "Key": "id", "Unique": true})')
    db.push("t", {"id": 1, "x": 1, "tags": []}, {"id": 2, "x": 1.5})
    described = [(row["Field"], row["Type"], row["Key"]) for row in db.run("DESCRIBE t")]
    assert described[:3] == [("id", "bigint", "UNI"), ("x", "double", ""), ("tags", "json", "")]


def test_a_repeated_condition_follows_the_indexes_and_what_they_hold(db):
    pop, index = "SELECT m FROM t WHERE n = 7 LIMIT 1", "CREATE INDEX i ({Table: 't', Key: 'n'})"
    for change in (index, "TRUNCATE t", "DROP INDEX i", index):
        db.run(change)
        for m, n in enumerate((7, "7", "007")):
            assert db.run(pop) == []
            db.push("t", {"n": 8}, {"n": n, "m": m})
            assert db.run(pop) == [{"m": m}]
