"""information_schema lists what a user may see, and can do nothing else."""

import pytest

from tests.safety.test_grants import logged_in
from uniform.grammar import limits
from uniform.grammar.errors import UniformError

TABLES, COLUMNS = "information_schema.tables", "`INFORMATION_SCHEMA`.`COLUMNS`"


def test_tables_and_columns_are_listed_and_nothing_is_popped(db):
    db.run("CREATE TABLE `it's` (id INT PRIMARY KEY)", "INSERT INTO t (n) VALUES (1.5)", "USE app")
    text = f"SELECT table_name, table_rows n FROM {TABLES} WHERE table_schema = DATABASE() -- all"
    assert db.run(text) == [{"TABLE_NAME": "it's", "n": 0}, {"TABLE_NAME": "t", "n": 1}]
    for table, shown in (("it\\'s", ["int", "PRI"]), ("t", ["double", ""])):
        text = f"SELECT data_type, column_key FROM {COLUMNS} WHERE table_name = '{table}' LIMIT 1"
        assert [*db.run(text)[0].values()] == shown
    assert db.run("LLEN t") == 1


def test_a_stream_and_a_table_that_is_offline_are_listed_too(db):
    db.run("CREATE TABLE s ({Stream: true})", "CREATE PROC READ_OFFLINE p ({Src: 't'})")
    assert db.column(f"SELECT * FROM {TABLES}", "TABLE_NAME") == ["s", "t"]
    assert db.column(f"SELECT DISTINCT table_name n FROM {COLUMNS}") == ["s", "t"]


def test_a_user_sees_only_its_own(db):
    db.run("CREATE TABLE secret (id INT PRIMARY KEY)")
    for role, columns in (("peek", ["t", "t"]), ("write", [])):
        db.run(f"CREATE USER {role} ({{Password: 'pw', Role: '{role}', Tables: 't'}})")
        session = logged_in(db, role)
        for source, names in (("tables", ["t"]), ("columns", columns), ("statistics", [])):
            rows = db.start(f"SELECT * FROM information_schema.{source}", session).value
            assert [row["TABLE_NAME"] for row in rows] == names
        with pytest.raises(UniformError, match="may not see"):
            _ = db.start("SHOW INDEX FROM secret", session).value
    session.grant = db.context.users.guest(True, "")
    with pytest.raises(UniformError, match="Authentication required"):
        _ = db.start(f"SELECT * FROM {TABLES}", session).value


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        (f"SELECT * FROM {TABLES} JOIN t", "doesn't exist"),
        ("SELECT * FROM information_schema.tabels", "did you mean information_schema.TABLES"),
        (f"SELECT nothing_here FROM {TABLES}", "syntax error|no such column"),
        (f"SELECT * FROM {TABLES}, sqlite_master", "prohibited"),
        (f"SELECT * FROM {TABLES}, pragma_database_list", "prohibited|not authorized|vtable"),
        (f"SELECT zeroblob(1) FROM {TABLES}", "not authorized"),
        (f"SELECT * FROM {TABLES}; DROP TABLE t", "one statement"),
        (f"SELECT * FROM (SELECT * FROM {TABLES}) a", "a subquery may follow only"),
        (f"SELECT 1 FROM {TABLES} WHERE 1 IN (WITH a AS (VALUES (1)) SELECT 1)", "a subquery"),
        (f"SELECT {'CONCAT(' * 2}'a'{')' * 2} FROM {TABLES} WHERE 'a\\0' = ''", "null character"),
        (f"DELETE FROM {TABLES}", "doesn't exist"),
        (f"SELECT COUNT(*) FROM {COLUMNS}{', columns' * 40}", "may take"),
    ],
)
def test_it_is_refused(db, monkeypatch, text, reason):
    monkeypatch.setattr(limits, "MAX_SCHEMA_QUERY_SECONDS", 0.02)
    db.push("t", {"n": 1})
    with pytest.raises(UniformError, match=reason):
        db.run(text)
    assert db.run("LLEN t") == 1


def test_aliases_cannot_multiply_a_query_without_bound(db):
    test = "1"
    for depth in range(7, 0, -1):
        test = f"1 IN (SELECT {'+'.join([f'a{depth - 1}'] * 6)} a{depth} WHERE {test})"
    with pytest.raises(UniformError, match="bytes of memory"):
        db.run(f"SELECT table_name a0 FROM {TABLES} WHERE {test}")
    assert db.column(f"SELECT TRIM(REPLACE(table_name, 't', ' u')) n FROM {TABLES}") == ["u"]


@pytest.mark.parametrize("call", ["TRIM('a')", "REPLACE('a', 'b', 'c')", "table_name LIKE 'a'"])
def test_the_time_limit_holds_within_one_row(db, monkeypatch, call):
    monkeypatch.setattr(limits, "MAX_SCHEMA_QUERY_SECONDS", -1)
    with pytest.raises(UniformError, match="may take"):
        db.run(f"SELECT {call} FROM {TABLES}")


def test_text_that_only_mentions_it_is_an_ordinary_statement(db):
    db.push("t", {"s": "FROM information_schema.tables"})
    text = (
        "SELECT s FROM t /* FROM information_schema.x */ WHERE s = 'FROM information_schema.tables'"
    )
    assert (len(db.run(text)), db.run("LLEN t")) == (1, 0)
