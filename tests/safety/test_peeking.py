"""A read-only connection sees rows, and nothing that it sends changes them."""

import json

import pymysql
import pytest
import redis

from tests.safety.test_grants import logged_in
from tests.sqs.sdk import client_for
from uniform.grammar.errors import UniformError
from uniform.grammar.options.servers import MysqlOptions

RECEIPT = f"'r-{'0' * 36}'"
LOOKS = [
    "SELECT * FROM t",
    "SELECT n FROM t WHERE n > 0 LIMIT 1",
    "SELECT n FROM uniform.t WAIT 5",
    "RPOP t",
    '/* METADATA ({"a": 1}); */ SELECT n FROM t',
]
CHANGES = [
    "SELECT * FROM t LEASE 1000",
    "INSERT INTO t (n) VALUES (1)",
    "INSERT IGNORE INTO t (n) VALUES (1)",
    "UPDATE t SET u_delay_ms = 1000",
    "DELETE FROM t",
    "TRUNCATE t",
    "REDRIVE t TO other",
    f"ACK t {RECEIPT}",
    f"NACK t {RECEIPT}",
    f"EXTEND t {RECEIPT} 5",
    "DROP TABLE t",
    "ALTER TABLE t ({RetentionMs: 1})",
    "START WORKER EXEC_QUERY w ({Table: 't', ExecQuery: 'PING'})",
    "SET LOG_DEST 't'",
    "SHUTDOWN",
]
PROCS = [
    "",
    "MIRROR_ON_READ p ({Src: 't', Dest: 'other'})",
    "DEFLECT_READ p ({Src: 't', Dest: 'other'})",
    "READ_REDUCE p ({Src: 't', ReduceKey: 'n'})",
    "LONG_POLL p ({Src: 't', WaitMs: 5})",
]


@pytest.fixture(params=["role", "server", "session"])
def peeker(request, db):
    db.run("CREATE TABLE other")
    for table in ("t", "other"):
        db.push(table, {"n": 1}, {"n": 1})
    if request.param == "role":
        db.run("CREATE USER a ({Password: 'pw', Role: 'peek'})")
        return logged_in(db, "a")
    session = db.new_session()
    if request.param == "server":
        session.configure(MysqlOptions(peek_only=True))
    else:
        assert db.start("SET SESSION TRANSACTION READ ONLY", session).value is None
    return session


def depths(db):
    return [(row["Ready"], row["Leased"], row["Delayed"]) for row in db.run("SHOW TABLES")]


@pytest.mark.parametrize("opening", ["PING", "BEGIN"])
@pytest.mark.parametrize("proc", PROCS)
def test_a_select_only_peeks(db, peeker, proc, opening):
    db.run(proc and f"CREATE PROC {proc}")
    db.start(opening, peeker)
    for text in LOOKS:
        assert db.start(text, peeker).value[0]["n"] == 1
        assert depths(db) == [(2, 0, 0)] * 2
    assert db.start("COMMIT", peeker).value is None
    assert depths(db) == [(2, 0, 0)] * 2
    assert db.start("SELECT @@transaction_read_only AS r", peeker).value == [{"r": 1}]


def test_all_that_would_change_something_is_refused(db, peeker):
    for text in CHANGES:
        with pytest.raises(UniformError, match="may only look at rows"):
            _ = db.start(text, peeker).value
    assert depths(db) == [(2, 0, 0)] * 2


def test_a_select_that_waits_leaves_the_row_that_wakes_it(db, peeker):
    waiting = db.start("SELECT n FROM t WHERE n = 2 WAIT 1000", peeker)
    db.push("t", {"n": 2})
    assert (waiting.value, db.run("LLEN t")) == ([{"n": 2}], 3)


def test_a_peek_only_server_gives_no_right_to_read(db):
    db.run("CREATE USER a ({Password: 'pw', Role: 'write'})")
    (session := logged_in(db, "a")).configure(MysqlOptions(peek_only=True))
    with pytest.raises(UniformError, match="user a may not read"):
        _ = db.start("SELECT * FROM t", session).value


def test_a_client_cannot_lift_the_option_but_an_admin_elsewhere_can(launch):
    server = launch("CREATE TABLE t; INSERT INTO t (n) VALUES (1), (2), (3)")
    cursor = server.mysql(client_flag=pymysql.constants.CLIENT.MULTI_STATEMENTS).cursor()
    assert cursor.execute("SELECT * FROM t LIMIT 1") == 1
    server.run("ALTER SERVER m ({PeekOnly: true})")
    cursor.execute("SET SESSION TRANSACTION READ WRITE; SELECT * FROM t LIMIT 1; RPOP t; RPOP t")
    with pytest.raises(pymysql.Error, match="may only look"):
        cursor.execute("ALTER SERVER m ({PeekOnly: false})")
    assert (cursor.execute("SHOW SERVERS"), server.status("t")["Ready"]) == (3, 2)
    server.run("ALTER SERVER m ({PeekOnly: false})")
    assert (cursor.execute("SELECT * FROM t"), server.status("t")["Ready"]) == (2, 0)


def test_the_role_holds_on_every_protocol(launch):
    users = "CREATE USER a ({Password: 'pw', Role: 'peek'})"
    server = launch(f"CREATE TABLE t; INSERT INTO t (n) VALUES (1), (2); {users}")
    assert server.mysql(user="a", password="pw").cursor().execute("SELECT * FROM t") == 2
    client = server.redis(username="a", password="pw")
    pops = [("RPOP", "t"), ("LPOP", "t", 2), ("BLPOP", "t", 1), ("RPUSH", "t", "x")]
    for transaction in (False, True):
        pipeline = client.pipeline(transaction)
        for words in [*pops, *pops[:1] * 3, *[("SELECT * FROM t LIMIT 1",)] * 3]:
            pipeline.execute_command(*words)
        *refused, first, second, third = pipeline.execute(raise_on_error=False)
        assert all(isinstance(each, redis.ResponseError) for each in refused)
        assert [json.loads(rows[0])["n"] for rows in (first, second, third)] == [1, 1, 1]
    sqs = client_for(server.port_of("SQS"), "a", "pw")
    url = sqs.get_queue_url(QueueName="t")["QueueUrl"]
    for operation in (sqs.receive_message, sqs.purge_queue, sqs.delete_queue):
        with pytest.raises(sqs.exceptions.ClientError, match="may only look"):
            operation(QueueUrl=url)
    assert (len(client.lrange("t", 0, -1)), client.llen("t")) == (2, 2)


def test_a_peek_only_redis_server_changes_no_list_or_stream(launch):
    server = launch()
    server.run("ALTER SERVER r ({AutoCreate: true})")
    client = server.redis()
    for words in ("RPUSH a x", "XADD s 1 f v", "XADD s 2 f v", "XGROUP CREATE s g 0"):
        client.execute_command(*words.split())
    client.xreadgroup("g", "c", {"s": ">"}, count=1)
    server.run("ALTER SERVER r ({PeekOnly: true})")

    def state():
        tables = [(row["Name"], row["Ready"], row["Leased"]) for row in server.run("SHOW TABLES")]
        pending = client.xpending_range("s", "g", "-", "+", 9)
        return tables, [(each["consumer"], each["times_delivered"]) for each in pending]

    before = state()
    for words in [
        *("LMOVE a a LEFT RIGHT", "BLMOVE a b LEFT RIGHT 1", "LMPOP 1 a LEFT", "LREM a 0 x"),
        *("DEL a", "RPUSH b x", "XADD s * f v", "XACK s g 1", "XDEL s 2", "XTRIM s MAXLEN 0"),
        *("XREADGROUP GROUP g c STREAMS s >", "XREADGROUP GROUP g c NOACK STREAMS s >"),
        *("XREADGROUP GROUP g c STREAMS s 0", "XCLAIM s g d 0 1", "XAUTOCLAIM s g d 0 0"),
        *("XGROUP DESTROY s g", "XGROUP DELCONSUMER s g c", "XGROUP CREATE s h 0"),
    ]:
        with pytest.raises(redis.ResponseError, match="may only look"):
            client.execute_command(*words.split())
    assert (state(), client.lrange("a", 0, -1), len(client.xrange("s"))) == (before, [b"x"], 2)
