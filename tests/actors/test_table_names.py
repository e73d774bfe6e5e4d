"""Dotted names, and hints for misspelt ones."""

from difflib import SequenceMatcher
from unittest.mock import patch

import pytest

from uniform.grammar.errors import UniformError, hint


def tables(db):
    return sorted(db.column("SHOW TABLES", "Name"))


@pytest.mark.parametrize(
    ("typed", "made"),
    [
        *((name, name) for name in ("invoices.paid", "a.b.c", "app.fifo", "sys.events")),
        ("app.jobs", "jobs"),
        ("`uniform`.`jobs`", "jobs"),
        ("app.jobs.fifo", "jobs.fifo"),
        ("`app.jobs`", "app.jobs"),
        ("app.`@t`", "app.@t"),
    ],
)
def test_what_create_makes(db, typed, made):
    db.run("USE app", f"CREATE TABLE {typed}")
    assert tables(db) == sorted([made, "t"])


@pytest.mark.parametrize(
    "text",
    [
        *("INSERT INTO {} (n) VALUES (1)", "RPUSH {} 'x'", "SELECT * FROM {}", "RPOP {}"),
        *("PEEK * FROM {} WAIT 0", "LLEN {}", "DELETE FROM {}", "TRUNCATE {}", "DESCRIBE {}"),
        *("EXPLAIN RPOP {}", "SHOW CREATE TABLE {}", "SHOW COLUMNS FROM {}", "SHOW LANES FROM {}"),
        *("SHOW INDEXES FROM {}", "REDRIVE {} TO u", "REDRIVE u TO {}", "INSPECT ACTOR {}"),
        *("ALTER TABLE {} ({{Silent: true}})", "DROP TABLE {}", "/* METADATA ({{}}) */ LLEN {}"),
    ],
)
def test_only_the_connections_database_is_dropped(db, text):
    db.run("CREATE TABLE u")
    with pytest.raises(UniformError, match=r"'app\.t' doesn't exist"):
        db.run(text.format("app.t"))
    db.run("USE app", text.format("app.t"))


def test_a_table_of_the_whole_name_comes_first(db):
    db.run("RPUSH uniform.t 'a'", "CREATE TABLE `uniform.t`", "RPUSH uniform.t 'b' 'c'")
    assert (db.run("LLEN t"), db.run("LLEN `uniform.t`")) == (1, 2)


def test_a_look_at_mysqls_own_tables_pops_nothing(db):
    with pytest.raises(UniformError, match="doesn't exist"):
        db.run("USE information_schema", "SELECT * FROM information_schema.t")


def test_digits_after_a_dot_are_not_pushed_as_a_number(db):
    with pytest.raises(UniformError, match="expected a name"):
        db.run("RPUSH t.2024 'x'")


def test_procs_and_workers_name_tables_alike(db):
    db.run("CREATE TABLE a.t ({BufferSize: 1})", "CREATE TABLE u")
    assert db.run("LLEN @a.t") == 0
    with pytest.raises(UniformError, match=r"it reads 'a\.t'"):
        db.start_worker("EXEC_QUERY", Query="SELECT * FROM a.t", ExecQuery="PING")
    db.start_worker("EXEC_QUERY", Query="SELECT * FROM uniform.t", ExecQuery="RPUSH uniform.u 'x'")
    db.run("CREATE PROC WRITE_OFFLINE p ({Src: 'a.t', CaseQuery: 'SELECT * FROM uniform.u'})")
    db.run("RPUSH t 'x'", "RPUSH a.t 'x'")
    db.advance(2000)
    with pytest.raises(UniformError, match="offline"):
        db.run("RPUSH a.t 'x'")


def test_on_the_wire(server, table):
    cursor = server.mysql(database="app").cursor()
    cursor.execute(f"INSERT INTO app.{table} (n) VALUES (1)")
    for transaction in (False, True):
        pipeline = server.redis().pipeline(transaction)
        pipeline.execute_command("/**/", f"PEEK n FROM uniform.{table}")
        pipeline.execute_command("/**/", f"PEEK n FROM `uniform.{table}`")
        found, refusal = pipeline.execute(raise_on_error=False)
        assert found == [b'{"n":1}']
        assert "doesn't exist" in str(refusal)


def test_a_playbook_does_not_seed_a_restored_table_again(launch):
    server = launch("CREATE TABLE uniform.t; RPUSH uniform.t 'x'; CREATE TABLE a.b;")
    server.crash_and_restart()
    assert [server.run_words("LLEN", name) for name in ("t", "a.b")] == [1, 0]


@pytest.mark.parametrize(("count", "advice"), [(400, "; did you mean jobs_123?"), (2000, "")])
def test_a_hint_looks_at_only_so_many_names(count, advice):
    names = (f"jobs_{n}" for n in range(count))
    with patch.object(SequenceMatcher, "ratio", autospec=True) as ratio:
        ratio.return_value = 0
        hint("jbos_124", names)
    assert ratio.call_count <= 5
    assert len(list(names)) >= count - 501
    assert hint("jbos_123", (f"jobs_{n}" for n in range(count))) == advice
