"""A column list is honoured on every way in, or refused."""

import json
from datetime import datetime

import pytest
import redis

from tests.safety.test_grants import logged_in
from tests.support.process import Server
from uniform.grammar.errors import UniformError
from uniform.grammar.limits import MAX_VALUES

JOBS = """CREATE TABLE jobs (
    id INT AUTO_INCREMENT PRIMARY KEY, kind VARCHAR(4) NOT NULL DEFAULT 'mail', payload JSON
)"""


@pytest.mark.parametrize(
    ("elements", "reason"),
    [
        ("a INT, FOREIGN KEY (a) REFERENCES t (b)", "foreign keys are not"),
        ("a INT, CONSTRAINT c FOREIGN KEY (a) REFERENCES t (b)", "foreign keys are not"),
        ("a INT REFERENCES t (b)", "foreign keys are not"),
        ("a INT, b INT, PRIMARY KEY (a, b)", "a unique key has one column"),
        ("a INT, b INT, UNIQUE KEY k (a, b)", "a unique key has one column"),
        ("a INT PRIMARY KEY, b INT PRIMARY KEY", "one PRIMARY KEY"),
        ("a INT, KEY (b)", "not among the columns"),
        ("a INT CHECK (a >= 0)", "CHECK is not"),
        ("a INT UNSIGNED, CHECK (a >= 1)", "CHECK is not"),
        ("a TIMESTAMP DEFAULT CURRENT_TIMESTAMP ON UPDATE CURRENT_TIMESTAMP", "ON UPDATE is not"),
        ("a INT GENERATED ALWAYS AS (1)", "generated columns"),
        ("a TEXT COLLATE utf8mb4_general_ci", "compares as utf8mb4_bin"),
        ("a TEXT CHARACTER SET latin1", "always UTF-8"),
        ("a INT) ENGINE=BLACKHOLE ({}", "BLACKHOLE is not supported"),
        ("a GEOMETRY", "type geometry is not"),
        ("a VARCHAR", "not a valid column type"),
        ("a DECIMAL(66)", "not a valid column type"),
        ("a DATETIME(7)", "not a valid column type"),
        ("a INT DEFAULT 'x'", "does not fit"),
        ("a INT DEFAULT (b + 1)", "a default is a constant"),
        ("a INT DEFAULT NOW()", "cannot hold its default"),
        ("a BINARY(16) DEFAULT (UUID())", "cannot hold its default"),
        ("a CHAR(32) DEFAULT (UUID())", "cannot hold its default"),
        ("u_run_at INT AUTO_INCREMENT", "is a time"),
        ("a TEXT AUTO_INCREMENT", "must be an integer"),
        ("a INT AUTO_INCREMENT, b INT AUTO_INCREMENT", "second with AUTO_INCREMENT"),
        ("a INT) ({Exact: true}", "not for an Exact table"),
        ("a INT, a INT", "named twice"),
        ("{Columns: {a: 'int PRIMARY KEY'}}", "must be declared with a type"),
        ("a INT, b INT, KEY k (a), KEY k (b)", "already exists"),
    ],
)
def test_what_cannot_be_honoured_is_refused(db, elements, reason):
    with pytest.raises(UniformError, match=reason):
        db.run(f"CREATE TABLE jobs ({elements})")
    assert (db.column("SHOW TABLES", "Name"), db.run("SHOW INDEXES")) == (["t"], [])


@pytest.mark.parametrize(
    "way",
    [
        "INSERT INTO jobs (kind) VALUES (%s)",
        "INSERT IGNORE INTO jobs SET kind = %s",
        "INSERT INTO uniform.jobs VALUES (NULL, CONCAT(%s), DEFAULT)",
        "BEGIN; INSERT INTO jobs (kind) VALUES (%s); COMMIT",
        """RPUSH jobs '{"kind": %s}'""",
    ],
)
@pytest.mark.parametrize("proc", ["", "CREATE PROC MIRROR_WRITE m ({Src: 'jobs', Dest: 't'})"])
def test_every_way_in_is_checked(db, way, proc):
    db.run(JOBS, proc)
    with pytest.raises(UniformError, match="does not fit column kind"):
        db.run(*(way % '"longer"').split(";"))
    db.run("ROLLBACK", *(way % '"sms"').split(";"))
    for table in ("jobs", "t")[: 1 + bool(proc)]:
        assert db.run(f"SELECT id, kind FROM {table}") == [{"id": 1, "kind": "sms"}]


def test_a_statement_with_one_bad_row_stores_none(db):
    db.run(JOBS)
    with pytest.raises(UniformError, match="kind cannot be NULL"):
        db.run("INSERT INTO jobs (kind) VALUES ('a'), (NULL)")
    assert db.run("LLEN jobs") == 0


def test_an_update_is_checked(db):
    db.run("CREATE TABLE jobs (id INT AUTO_INCREMENT, n INT DEFAULT 5, at DATETIME, j JSON)")
    db.run("INSERT INTO jobs (n) VALUES (1)")
    with pytest.raises(UniformError, match="does not fit"):
        db.run("UPDATE jobs SET n = 'x'")
    db.run(
        "UPDATE jobs SET id = 3 * 3, n = DEFAULT, at = NOW(), j = '[1]'", "INSERT jobs VALUES ()"
    )
    assert db.run("SELECT id, n, at, j FROM jobs") == [
        {"id": 9, "n": 5, "at": "2023-11-14 22:13:20", "j": [1]},
        {"id": 10, "n": 5, "at": None, "j": None},
    ]


@pytest.mark.parametrize(
    ("where", "taken"),
    [
        ("t = '09:00'", [1]),
        ("t < '9:30:00'", [1]),
        ("t IN ('10:0:0')", [2]),
        ("at > ts", [1]),
        ("at = ts", [2]),
        ("d = at", [2]),
        ("at BETWEEN ts AND '2021-01-01T10:00'", [1, 2]),
        ("'2021-01-01 09:30' BETWEEN ts AND at", [1]),
    ],
)
def test_times_compare_as_times_however_they_are_spelt(db, where, taken):
    db.run("CREATE TABLE jobs (n INT, t TIME, d DATE, at DATETIME, ts TIMESTAMP)")
    db.run("INSERT jobs VALUES (1, '9:00', '2021-01-01', '2021-01-01 10:00', '2021-01-01 09:00')")
    db.run("INSERT jobs VALUES (2, '10:00', '2020-01-01', '2020-01-01', '2020-01-01')")
    assert db.column(f"SELECT n FROM jobs WHERE {where}", "n") == taken


@pytest.mark.parametrize("clock", ["NOW()", "CURRENT_TIMESTAMP", "CURRENT_DATE"])
def test_the_clock_is_not_taken_for_a_column(db, clock):
    db.push("t", {"current_date": "2020-01-01"})
    with pytest.raises(UniformError, match="cannot read the clock"):
        db.run(f"SELECT * FROM t WHERE current_date < {clock}")
    assert len(db.run("SELECT * FROM t WHERE current_date < '2021'")) == 1


def test_a_decimal_is_sent_without_an_exponent(own_server):
    own_server.run("CREATE TABLE prices (x DECIMAL(20, 10))")
    own_server.run("INSERT prices VALUES (0), (0.0000001), (NULL)")
    client = own_server.mysql()
    client.decoders = {}
    (cursor := client.cursor()).execute("SELECT x FROM prices")
    assert cursor.fetchall() == (("0.0000000000",), ("0.0000001000",), (None,))


def test_an_import_moves_the_counter_past_its_rows(launch):
    server: Server = launch(f"{JOBS} ({{BufferSize: 9}});")
    for table, number in (("jobs", 5000), ("@jobs", 9000)):
        state = {"u_export": 1, "table": table, "state": "ready", "priority": 2, "attempts": 0}
        rows = [{"id": number}, {"id": number - 9}, {"id": table}, {"id": number**3}, {}]
        rows = [row | {"u_id": "a", "u_created_at": "2024-01-01T00:00:00.000Z"} for row in rows]
        lines = "\n".join(json.dumps(state | {"row": row}) for row in rows)
        assert server.run_words("IMPORT", table, lines) == [b'{"Rows":5,"Error":""}']
        server.crash_and_restart()
        (cursor := server.mysql().cursor()).execute("INSERT jobs VALUES ()")
        assert number < cursor.lastrowid <= number + 1001


def test_numbers_run_out_and_zero_may_be_kept(db):
    db.run("CREATE TABLE jobs (id TINYINT AUTO_INCREMENT) AUTO_INCREMENT = 127")
    db.run("SET sql_mode = 'NO_AUTO_VALUE_ON_ZERO'", "INSERT jobs VALUES (NULL), (0)")
    with pytest.raises(UniformError, match="run out of numbers"):
        db.run("INSERT jobs VALUES ()")
    assert db.column("SELECT id FROM jobs", "id") == [127, 0]


def test_defaults_cannot_multiply_a_statement_without_bound(db):
    db.run(f"CREATE TABLE jobs ({', '.join(f'c{n} INT' for n in range(1024))})")
    with pytest.raises(UniformError, match=f"over {MAX_VALUES} values"):
        db.run(f"INSERT jobs (c0) VALUES {'(1),' * 1024}(1)")


def test_show_create_table_makes_the_same_table(db):
    db.run(
        JOBS + " AUTO_INCREMENT 7 ({BackoffJitter: 0.5})",
        "CREATE UNIQUE INDEX jobs_k ON jobs (kind)",
    )
    [first] = db.run("SHOW CREATE TABLE jobs")
    db.run("DROP TABLE jobs", first["Create Table"])
    assert (db.run("SHOW CREATE TABLE jobs"), db.status("jobs")["BackoffJitter"]) == ([first], 0.5)
    assert sorted(db.column("SHOW INDEX FROM jobs", "Key_name")) == ["PRIMARY", "jobs_k"]
    db.run("INSERT jobs VALUES ()")
    assert db.column("SELECT * FROM jobs", "id") == [7]


def test_a_reader_may_not_insert_or_use_up_numbers(db):
    db.run(JOBS, "CREATE USER a ({Password: 'pw', Role: 'read'})")
    for text in ("INSERT jobs VALUES ()", "INSERT jobs (id) VALUES (9)", JOBS):
        with pytest.raises(UniformError, match="user a may not"):
            _ = db.start(text, logged_in(db, "a")).value
    assert db.run("INSERT jobs VALUES ()", "SELECT LAST_INSERT_ID() n") == [{"n": 1}]


def test_each_pipelined_push_is_checked_on_its_own(own_server):
    own_server.run(JOBS)
    rows = ['{"payload": "1"}', "bare", '{"kind": "longer"}', '{"kind": "sms"}']
    for transaction in (False, True):
        pipeline = own_server.redis().pipeline(transaction)
        for row in rows:
            pipeline.rpush("jobs", row)
        answers = pipeline.lpop("jobs").lpop("jobs").execute(raise_on_error=False)
        assert [isinstance(each, redis.ResponseError) for each in answers[:4]] == [0, 1, 1, 0]
        popped = [(row["kind"], row["payload"]) for row in map(json.loads, answers[4:])]
        assert popped == [("mail", "1"), ("sms", None)]


def test_a_row_that_came_another_way_is_still_delivered(own_server):
    own_server.run("CREATE TABLE jobs (n INT, at DATETIME, u_created_at DATETIME(6))")
    own_server.run("CREATE TABLE t")
    own_server.run("CREATE PROC DEFLECT_WRITE d ({Src: 't', Dest: 'jobs'})")
    own_server.push("t", {"n": "x", "at": "noon", "u_created_at": "2024-01-01T00:00:00Z"})
    cursor = own_server.mysql().cursor()
    cursor.execute("SET time_zone = '+02:00'")
    cursor.execute("SELECT n, at, u_created_at FROM jobs")
    assert cursor.fetchall() == (("x", "noon", datetime(2024, 1, 1, 2)),)


def test_no_number_is_given_twice_though_the_server_crashes(launch):
    server: Server = launch(f"{JOBS}; INSERT jobs VALUES (DEFAULT, 'seed', NULL);")
    given = [row["id"] for row in server.run("SELECT id FROM jobs")]
    for opening in ("PING", "BEGIN", "ALTER TABLE jobs ({Size: 5})"):
        cursor = server.mysql().cursor()
        cursor.execute(opening)
        cursor.execute("INSERT jobs VALUES ()")
        given.append(cursor.lastrowid)
        server.crash_and_restart()
        server.run("TRUNCATE jobs")
    assert (given[:2], sorted(set(given))) == ([1, 2], given)
    with pytest.raises(redis.ResponseError, match="Duplicate key"):
        server.run("INSERT jobs (id) VALUES (1), (1)")
