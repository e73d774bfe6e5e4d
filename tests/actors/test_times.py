"""Uniform's own time columns, and the session's time zone."""

import mysql.connector
import pytest

from uniform.grammar.errors import UniformError

# 08:00, 20:00 and 21:00 in UTC, which as text sort the other way round.
TIMES = ["2020-05-04T22:00:00+14:00", "2020-05-04T20:00:00.000Z", "2020-05-04 21:00:00"]


@pytest.mark.parametrize("is_indexed", [False, True])
@pytest.mark.parametrize("column", ["u_created_at", "u_run_at"])
@pytest.mark.parametrize(
    ("condition", "expected"),
    [
        ("{} > '2020-05-04 20:00:00'", [2]),
        ("'2020-05-04 20:00:00' >= {}", [0, 1]),
        ("{} = '2020-05-04 08:00'", [0]),
        ("{} != '20200504T2000Z'", [0, 2]),
        ("{} >= '2020-05-04 20:00:00.0005'", [2]),
        ("{} BETWEEN '2020-05-04' AND '2020-05-04 22:00+02:00'", [0, 1]),
        ("{} NOT BETWEEN '2020-05-04 09:00' AND noon", [0, 1, 2]),
        ("'2020-05-04 09:00' BETWEEN {} AND noon", [0]),
        ("{} IN ('2020-05-04t21:00z', '2020-05-04 10:00+02:00', NULL)", [0, 2]),
        ("{0} = '2020-05-04 08:00' OR {0} = '2020-05-04 20:00'", [0, 1]),
        ("noon > {}", [0]),
        ("{} != n", []),
    ],
)
def test_they_compare_as_times(db, is_indexed, column, condition, expected):
    if is_indexed:
        db.run(f"CREATE INDEX i ({{Table: 't', Key: '{column}'}})")
    for n, time in enumerate(TIMES):
        db.push("t", {"n": n, column: time, "noon": "2020-05-04 12:00"})
    assert db.column(f"SELECT * FROM t WHERE {condition.format(column)}") == expected
    db.audit()


def test_an_index_serves_them_and_knows_one_instant_in_two_spellings(db):
    db.run("CREATE INDEX i ({Table: 't', Key: 'u_created_at', Unique: true})")
    db.push("t", *[{"u_created_at": time} for time in TIMES])
    [plan] = db.run("EXPLAIN DELETE FROM t WHERE u_created_at > '2020-05-04 20:30'")
    assert (plan["Index"], plan["Candidates"]) == ("i", 1)
    with pytest.raises(UniformError, match="Duplicate key"):
        db.push("t", {"u_created_at": "2020-05-04 08:00"})


@pytest.mark.parametrize(
    "condition",
    [
        *("u_created_at > 'noon'", "5 < u_run_at", "u_run_at IN ('2020-05-04', '')"),
        *("u_created_at BETWEEN '2020' AND '2021'", "u_run_at < RAND(1, 2)"),
    ],
)
def test_what_is_not_a_time_is_refused(db, condition):
    case = f'CREATE PROC WRITE_OFFLINE p ({{Src: "t", CaseQuery: "{condition}"}})'
    for text in (f"DELETE FROM t WHERE {condition}", case):
        with pytest.raises(UniformError, match="a time"):
            db.run(text)


def test_a_waiter_and_a_case_compare_them_as_times(db):
    case = "u_created_at > '2020-05-04 20:00:00'"
    db.run(f'CREATE PROC WRITE_OFFLINE p ({{Src: "t", CaseQuery: "{case}"}})')
    waiter = db.start("SELECT n FROM t WHERE u_created_at = '2020-05-04 08:00' WAIT 100")
    db.push("t", {"n": 0, "u_created_at": TIMES[0]})
    assert waiter.value == [{"n": 0}]


@pytest.mark.parametrize("zone", ["-05:00", "America/New_York"])
@pytest.mark.parametrize(
    "push", ["INSERT INTO t (u_run_at) VALUES ('{}')", """RPUSH t ' {{"u\\u005frun_at": "{}"}}'"""]
)
def test_a_job_due_in_an_hour_runs_in_an_hour(db, zone, push):
    db.run(f"SET time_zone = '{zone}'")
    assert db.column("SELECT NOW() AS n") == ["2023-11-14T17:13:20.000-05:00"]
    assert db.column("SELECT UTC_TIMESTAMP() AS n") == ["2023-11-14T22:13:20.000Z"]
    db.run(push.format("2023-11-14 18:13:20"))
    db.advance(3_599_000)
    assert db.run("LLEN t") == 0
    db.advance(2000)
    assert db.start("LLEN t").value == 1
    assert db.start("DELETE FROM t WHERE u_run_at = '2023-11-14 23:13:20'").value == 1


def test_one_text_means_each_sessions_own_time(db):
    db.push("t", *[{"n": n, "u_created_at": time} for n, time in enumerate(TIMES)])
    peek = "PEEK * FROM t WHERE NOT (n < 0 OR u_created_at NOT IN ('2020-05-04 21:00'))"
    for zone, expected in [("'+13:00'", [0]), ("'Europe/London'", [1]), ("DEFAULT", [2])]:
        db.run(f"SET time_zone = {zone}")
        assert db.column(peek) == db.column(f"{peek} WAIT 5") == expected


@pytest.mark.parametrize("zone", ["'Mars/Olympus'", "'+15:00'", "''", "NULL", "'../x'", "'Europe'"])
def test_a_bad_zone_is_refused(db, zone):
    with pytest.raises(UniformError, match="time_zone must be"):
        db.run(f"SET time_zone = {zone}")


def test_a_prepared_statement_follows_the_zone_as_it_is_now(server, table, keep):
    connection = mysql.connector.connect(host="127.0.0.1", port=server.mysql_port, user="test")
    plain, prepared = keep(connection).cursor(), connection.cursor(prepared=True)
    insert = f"INSERT INTO {table} (u_created_at) VALUES (?)"
    for zone in ("+02:00", "SYSTEM"):
        plain.execute(f"SET time_zone = '{zone}'")
        prepared.execute(insert, ["2020-05-04 10:00:00"])
    stored = [row["u_created_at"] for row in server.run(f"PEEK * FROM {table}")]
    assert stored == ["2020-05-04T10:00:00+02:00", "2020-05-04 10:00:00"]


@pytest.mark.parametrize("transaction", [False, True])
def test_redis_pushes_are_in_the_zone_too(server, table, transaction):
    pipeline = server.redis().pipeline(transaction)
    pipeline.execute_command("SET time_zone = '+02:00'")
    for value in ('{"u_created_at":"2020-05-04 10:00"}', '{"u_created_at":"2020-05-04 08:00Z"}'):
        pipeline.rpush(table, value)
    pipeline.rpush(table, b"\xff").execute()
    assert server.run(f"DELETE FROM {table} WHERE u_created_at = '2020-05-04 08:00'") == 2
    assert server.run_words("RPOP", table) == b"\xff"
