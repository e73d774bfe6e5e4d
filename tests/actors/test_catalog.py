"""Creating, changing and dropping things, variables, and the log."""

import pytest

from uniform.actors.runtime.notes import Level
from uniform.grammar.errors import UniformError
from uniform.grammar.options.servers import ServerOptions


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("CREATE TABLE t", "Table 't' already exists"),
        ("RPUSH T 'x'", "Table 'T' doesn't exist; did you mean t?"),
        ("DROP TABLE u", "Table 'u' doesn't exist"),
        ("DROP INDEX i", "Index 'i' doesn't exist"),
        ("DROP SERVER s", "Server 's' doesn't exist"),
        ("DROP CONNECTION 127.0.0.1:1", "Connection 127.0.0.1:1 doesn't exist"),
        ('CREATE INDEX i ({"Table": "u", "Key": "a"})', "Table 'u' doesn't exist"),
        ('ALTER TABLE t ({"Size": 0})', "Size must be a whole number of 1 or more"),
        ('ALTER TABLE t ({"Key": "ForceLimit", "Value": "many"})', "must be a whole number"),
        ('ALTER TABLE t ({"ForceLimit": 1, "Silnt": true})', "did you mean Silent?"),
        ("SET LOG_LEVEL 'loud'", "must be debug, info, error or crit"),
        ("SET LOG_DEST 'u'", "doesn't exist"),
        ("SET LOG_LEVL 'debug'", "did you mean LOG_LEVEL?"),
        ("SET NAMES latin1", "must be utf8mb4"),
        ("SET character_set_results = ascii", "must be utf8mb4"),
        ("SET NAMES utf8 COLLATE latin1_bin", "must be utf8mb4"),
        ("SET collation_connection = latin1_bin", "must be utf8mb4"),
        ("SET tx_isolation = 'strong'", "must be read-uncommitted"),
        ("SET sql_mode = 'ORACLE'", "not supported"),
        ("SET sql_mode = 'HIGH_NOT_PRECEDENCE'", "not supported"),
        ('ALTER TABLE t ({"Key":"ForceLimit","Value":"99999999999999999999"})', "at most 92233"),
        ("CREATE TABLE u ({Size: 9223372036854775808})", "at most 92233"),
        ("CREATE SERVER REDIS r ({LatencyTargetMs: 1e999})", "at most 92233"),
        ("SET sql_mode = 'NO_BACKSLASH_ESCAPES'", "not supported"),
        ("SET sql_select_limit = 1, version = 2", "read-only"),
        ("SELECT @@nothing", "unknown variable"),
    ],
)
def test_a_refusal_changes_nothing(db, text, cause):
    before = db.run("SHOW TABLES"), db.run("SHOW VARIABLES")
    with pytest.raises(UniformError) as caught:
        db.run(text)
    assert cause in str(caught.value)
    assert (db.run("SHOW TABLES"), db.run("SHOW VARIABLES")) == before


def test_if_exists_and_if_not_exists(db):
    db.push("t", {})
    db.run('CREATE TABLE IF NOT EXISTS t ({"Size": 1})')
    db.run("DROP TABLE IF EXISTS u", "DROP INDEX IF EXISTS i", "DROP SERVER IF EXISTS s")
    assert db.status("t").items() >= {"Ready": 1, "Size": 1000}.items()


def test_alter_takes_a_pair_of_texts_or_a_map(db):
    db.run('ALTER TABLE t ({"Key": "forcelimit", "Value": "100"})')
    db.run('ALTER TABLE t ({"key": "Silent", "value": "true"})', "ALTER TABLE t ({ForceOffset: 2})")
    assert db.status("t").items() >= {"ForceLimit": 100, "Silent": True, "ForceOffset": 2}.items()


def test_a_table_made_again_starts_empty_and_without_indexes(db):
    db.run('CREATE INDEX i ({"Table": "t", "Key": "n"})', "RPUSH t '{\"n\": 1}'")
    assert db.run("SHOW INDEXES FROM t") == [
        {"Name": "i", "Table": "t", "Key": "n", "Unique": False, "Entries": 1}
    ]
    db.run("DROP TABLE t", "CREATE TABLE t")
    assert (db.run("LLEN t"), db.run("SHOW INDEXES")) == (0, [])


def test_a_unique_index_over_duplicates_is_not_made(db):
    db.push("t", {"n": 1}, {"n": 1})
    with pytest.raises(UniformError, match="Duplicate key"):
        db.run('CREATE INDEX i ({"Table": "t", "Key": "n", "Unique": true})')
    assert db.run("SHOW INDEXES") == []


def test_server_variables_are_shared_and_session_ones_are_not(db):
    db.run("SET ROLE 'primary'", 'SET SELECT_CACHE "off"', "SET sql_select_limit = 5")
    shown = {row["Variable_name"]: row["Value"] for row in db.start("SHOW VARIABLES").value}
    assert (shown["role"], shown["select_cache"]) == ("primary", "off")
    assert shown["sql_select_limit"] == 2**64 - 1
    assert db.run("SHOW STATUS LIKE 'plan_cache_size'")[0]["Value"] == 0


def test_metadata_alone_lasts_and_in_front_of_a_statement_does_not(db):
    db.run('/* METADATA ({"env": "live"}); */')
    assert db.run('/* METADATA ({"role": "admin"}); */ SHOW METADATA') == [{"role": "admin"}]
    assert db.run("SHOW METADATA") == [{"env": "live"}]


def overfill(db, table):
    with pytest.raises(UniformError, match="Table full"):
        db.push(table, {}, {})


def test_a_full_table_complains_now_and_then_unless_silent(db):
    db.run('CREATE TABLE u ({"Size": 1})', 'CREATE TABLE v ({"Size": 1, "Silent": true})')
    for table in "uuuv":
        overfill(db, table)
    assert [note.source for note in db.notes] == ["table u"]
    db.advance(10_000)
    overfill(db, "u")
    assert len(db.notes) == 2


def test_the_log_level_filters_and_debug_lines_hold_no_values(db):
    db.run('CREATE TABLE u ({"Size": 1})', "SET LOG_LEVEL 'crit'")
    overfill(db, "u")
    db.run("SET LOG_LEVEL 'debug'", "RPUSH t 'secret'")
    assert [(note.level, note.text) for note in db.notes] == [(Level.DEBUG, "INSERT on t")]


def test_errors_go_to_the_log_table_until_it_is_full(db):
    db.run(*(f'CREATE TABLE {name} ({{"Size": 1}})' for name in ("logs", "u", "v")))
    db.run("SET LOG_DEST 'logs'", "SET LOG_LEVEL 'debug'")
    overfill(db, "u")
    overfill(db, "v")
    assert db.run("SELECT level, source FROM logs") == [{"level": "error", "source": "table u"}]
    written = {note.source for note in db.notes if note.level is Level.ERROR}
    assert written == {"table v", "table logs"}
    with pytest.raises(UniformError, match="in use as LOG_DEST"):
        db.run("DROP TABLE logs")
    assert db.run("SET LOG_DEST ''", "DROP TABLE logs") is None


def test_a_statement_slower_than_the_latency_target_is_logged(db):
    db.session.configure(ServerOptions(latency_target_ms=60_000))
    db.run("LLEN t")
    db.session.configure(ServerOptions(latency_target_ms=0))
    db.run("RPOP t")
    [note] = db.notes
    assert note.text.startswith("SELECT on t took")
