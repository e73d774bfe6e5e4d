"""BEGIN and COMMIT. The lease model, the crash test and the failover test have more."""

import json

import mysql.connector
import pymysql
import pytest
import sqlalchemy

from tests.definitions.service import Service
from tests.support.process import eventually
from uniform.grammar.errors import UniformError
from uniform.grammar.limits import LIMITS
from uniform.server.playbooks import PlaybookError

STEP = "BEGIN", "SELECT n FROM t LIMIT 1", "INSERT INTO u (n) VALUES (9)"


@pytest.fixture
def db(service):
    service.push("t", {"n": 1}, {"n": 2})
    return service


def contents(db):
    """As another client sees them."""
    return [[row["n"] for row in db.start(f"PEEK {table}").value] for table in "tu"]


def test_nothing_shows_before_the_commit_which_is_one_record(db):
    db.run(*STEP)
    assert contents(db) == [[2], []]
    before = db.context.journal.sealed
    db.run("COMMIT")
    assert (contents(db), db.context.journal.sealed) == ([[2], [9]], before + 1)
    assert contents(db.restarted_after()) == [[2], [9]]


@pytest.mark.parametrize("ending", ["ROLLBACK", "crash", "timeout"])
def test_the_rows_return(db, ending):
    db.run(*STEP)
    if ending == "crash":
        db = db.restarted_after()
    elif ending == "timeout":
        db.advance(60_000)
        with pytest.raises(UniformError, match=r"rolled back.*TransactionTimeoutMs"):
            db.run("COMMIT")
    else:
        assert db.run("ROLLBACK", "SHOW WARNINGS") == []
    assert contents(db) == [[1, 2], []]
    assert db.column("SELECT * FROM t LIMIT 1 LEASE 5", "u_attempt") == [1 + (ending == "timeout")]


def test_an_ack_whose_lease_has_lapsed_fails_the_commit(db):
    [job] = db.run("SELECT * FROM t LIMIT 1 LEASE 10")
    db.run(*STEP, f"ACK t '{job['u_receipt']}'")
    db.advance(10)
    with pytest.raises(UniformError, match="a lease that it acknowledged has ended"):
        db.run("COMMIT")
    assert contents(db) == [[1, 2], []]


@pytest.mark.parametrize("refuses", [False, True])
def test_procs_take_part(db, refuses):
    db.run(
        "CREATE TABLE front",
        f"CREATE TABLE copies ({{Size: {2 - refuses}}})",
        "INSERT INTO copies (n) VALUES (0)",
        "CREATE PROC MIRROR_WRITE m ({Src: 'u', Dest: 'copies'})",
        "CREATE PROC DEFLECT_READ d ({Src: 'front', Dest: 't'})",
    )
    assert db.run("BEGIN", "SELECT n FROM front LIMIT 1") == [{"n": 1}]
    db.run(STEP[-1])
    if refuses:
        with pytest.raises(UniformError, match="rolled back: Table full"):
            db.run("COMMIT")
    else:
        db.run("COMMIT")
    assert contents(db) == ([[1, 2], []] if refuses else [[2], [9]])
    assert db.column("PEEK copies") == ([0] if refuses else [0, 9])
    db.audit()


def test_a_read_only_table_keeps_its_rows(db):
    db.run("CREATE PROC READ_ONLY r ({Src: 't'})", *STEP, "COMMIT")
    assert contents(db) == [[1, 2], [9]]


def test_a_table_that_is_dropped_meanwhile_fails_the_commit(db):
    db.run(*STEP)
    assert db.start("DROP TABLE u").value is None
    with pytest.raises(UniformError, match="rolled back: Table 'u' doesn't exist"):
        db.run("COMMIT")
    assert db.column("PEEK t") == [1, 2]


def test_savepoints(db):
    db.run(*STEP, "SAVEPOINT a", *STEP[1:], "ROLLBACK TO SAVEPOINT a")
    with pytest.raises(UniformError, match="Savepoint 'b' doesn't exist"):
        db.run("ROLLBACK TO b")
    db.run("RELEASE SAVEPOINT a", "COMMIT")
    assert contents(db) == [[2], [9]]


def test_a_released_savepoint_no_longer_counts_towards_the_limit(db, monkeypatch):
    monkeypatch.setattr(LIMITS, "request_bytes", 2000)
    db.run("BEGIN", *(f"{verb}SAVEPOINT s{n}" for n in range(20) for verb in ("", "RELEASE ")))
    with pytest.raises(UniformError, match="may hold 2000 bytes"):
        db.run(*(f"SAVEPOINT s{n}" for n in range(20)))


def test_what_takes_effect_at_once_is_warned_of(db):
    db.run("BEGIN", "UPDATE t SET n = 5 LIMIT 1", "ROLLBACK")
    assert (db.column("SHOW WARNINGS", "Code"), contents(db)) == ([1196], [[5, 2], []])


def test_a_transaction_has_a_size_limit_and_checks_rights_at_once(db):
    db.run("CREATE USER a ({Password: 'pw', Role: 'read'})")
    (reader := db.new_session()).log_in("a", b"pw", str.encode)
    jobs = [db.start(text, reader) for text in (*STEP, "COMMIT")]
    assert [isinstance(job.outcomes[0], UniformError) for job in jobs] == [
        False,
        False,
        True,
        False,
    ]
    with pytest.raises(UniformError, match="a transaction may hold"):
        db.run("BEGIN", *[f"RPUSH u '{'x' * 900_000}'"] * 100)


def test_a_playbook_must_commit(tmp_path):
    with pytest.raises(PlaybookError, match=r":2:1: this transaction is never committed"):
        Service(tmp_path, "CREATE TABLE t;\nBEGIN; INSERT INTO t (n) VALUES (1)")


def test_a_lost_connection_returns_the_rows(server, table):
    server.push(table, {"n": 1})
    (link := server.mysql()).begin()
    with link.cursor() as cursor:
        assert cursor.execute(f"SELECT n FROM {table}") == 1
        cursor.execute(f"INSERT INTO {table} (n) VALUES (2)")
    link.close()
    assert eventually(lambda: server.run(f"SELECT n FROM {table}")) == [{"n": 1}]


def test_redis_commands_take_part(server, table):
    client, other = server.redis(single_connection_client=True), server.table()
    client.rpush(table, "a", "b", json.dumps({"n": 1}))
    for ending, lengths in (("ROLLBACK", [3, 0]), ("COMMIT", [1, 2])):
        client.execute_command("BEGIN")
        assert (client.lpop(table), client.blpop(table, 1)[1]) == (b"a", b"b")
        client.rpush(other, "c", "d")
        assert server.status(other)["Ready"] == 0
        client.execute_command(ending)
        assert [server.status(each)["Ready"] for each in (table, other)] == lengths


def test_autocommit_off_begins_one_only_if_the_server_says_so(own_server):
    table = own_server.table()
    insert = f"INSERT INTO {table} (n) VALUES (1)"
    (link := own_server.mysql()).cursor().execute(insert)
    link.rollback()
    assert own_server.status(table)["Ready"] == 1
    own_server.run("ALTER SERVER m ({ImplicitTransactions: true})")
    engine = sqlalchemy.create_engine("mysql+pymysql://", creator=own_server.mysql)
    for ending, length in (("rollback", 1), ("commit", 2), ("rollback", 2)):
        with engine.connect() as connection:
            connection.exec_driver_sql(f"SELECT n FROM {table} LIMIT 1").all()
            for _ in range(2):
                connection.exec_driver_sql(insert)
            getattr(connection, ending)()
        assert own_server.status(table)["Ready"] == length
    link.cursor().execute(insert)
    link.autocommit(True)
    assert own_server.status(table)["Ready"] == 3


def test_the_time_limit_is_the_servers(own_server):
    own_server.run("ALTER SERVER m ({TransactionTimeoutMs: 50})")
    own_server.push(table := own_server.table(), {"n": 1})
    (link := own_server.mysql()).begin()
    link.cursor().execute(f"SELECT n FROM {table}")
    assert own_server.run(f"SELECT n FROM {table} WAIT 20000") == [{"n": 1}]
    with pytest.raises(pymysql.Error, match="rolled back"):
        link.commit()


def test_prepared_statements(server, table):
    link = server.keep(mysql.connector.connect(host="127.0.0.1", port=server.mysql_port, user="a"))
    link.start_transaction()
    with link.cursor(prepared=True) as cursor:
        cursor.execute(f"INSERT IGNORE INTO {table} (n, u_delay_ms) VALUES (?, ?)", (1, 10**7))
        link.commit()
        cursor.execute(
            f"UPDATE {table} SET n = ?, u_delay_ms = ? WHERE u_state = ?", (2, 0, "delayed")
        )
        cursor.execute(f"SELECT n FROM {table} LEASE ?", (60_000,))
        [(n, receipt, _)] = cursor.fetchall()
        cursor.execute(f"NACK {table} ? ERROR ?", (receipt, "why"))
    [row] = server.run(f"PEEK {table} WHERE u_state = 'ready'")
    assert (n, row["u_last_error"]) == (2, "why")
