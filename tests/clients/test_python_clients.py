"""redis-py, PyMySQL, Connector/Python and SQLAlchemy, as they come."""

import json
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime

import mysql.connector
import pytest
import redis
import sqlalchemy as sa

AWKWARD = "it's \"\\\n\0%\N{GRINNING FACE}"


@pytest.mark.parametrize("options", [{}, {"protocol": 2}, {"protocol": 3, "db": 1}], ids=str)
def test_redis_py(server, table, options):
    client = server.redis(**options)
    assert (client.ping(), client.info()["loading"]) == (True, 0)
    assert client.rpush(table, json.dumps({"s": AWKWARD}), b"\xff\r\n") == 2
    assert client.lpush(table, "last") == 3
    assert json.loads(client.rpop(table))["s"] == AWKWARD
    assert client.lpop(table, 5) == [b"\xff\r\n", b"last"]
    assert (client.lpop(table), client.brpop([table], 0.01)) == (None, None)
    with pytest.raises(redis.ResponseError, match="doesn't exist"):
        client.rpush("nowhere", "x")


@pytest.mark.parametrize("protocol", [2, 3])
@pytest.mark.parametrize("transaction", [True, False])
def test_redis_py_pipelines(server, table, transaction, protocol):
    other = server.table()
    with server.redis(protocol=protocol).pipeline(transaction) as pipeline:
        pipeline.rpush(table, "a").rpush(other, "b").ping().rpush(table, "c").lpop(table).llen(
            other
        )
        assert pipeline.execute() == [1, 1, True, 2, b"a", 1]


def test_redis_py_sends_a_whole_pipeline_before_it_reads(server, table):
    value = b"x" * 20_000
    with server.redis().pipeline(transaction=False) as pipeline:
        for _ in range(1500):
            pipeline.rpush(table, value).rpop(table)
        assert pipeline.execute() == [1, value] * 1500


def test_redis_py_blocks_on_several_tables(server, table):
    other = server.table()
    with ThreadPoolExecutor() as pool:
        popping = pool.submit(server.redis().blpop, [table, other], 0)
        server.await_waiters(other, 1)
        server.redis().rpush(other, "x")
        assert tuple(popping.result()) == (other.encode(), b"x")
    assert server.status(table)["Waiting"] == 0


def test_redis_py_runs_a_statement(server, table):
    client = server.redis()
    client.execute_command(f"INSERT INTO {table} (a) VALUES", "('x  y'), (2)")
    assert client.execute_command(f"SELECT a FROM {table} LIMIT 1") == [b'{"a":"x  y"}']


def test_pymysql(server, table):
    connection = server.mysql(password="any", database="app")
    rows = [(n, AWKWARD, n / 4) for n in range(30_000)]
    with connection.cursor() as cursor:
        assert (
            cursor.executemany(f"INSERT INTO {table} (n, s, f) VALUES (%s, %s, %s)", rows) == 30_000
        )
        connection.commit()
        connection.ping(reconnect=False)
        cursor.execute(f"SELECT n, s, f FROM {table} WHERE s = %s", [AWKWARD])
        assert list(cursor.fetchall()) == rows


@pytest.mark.parametrize("prepared", [True, False], ids=["prepared", "text"])
def test_connector_python(server, table, prepared):
    address = {"host": "127.0.0.1", "port": server.mysql_port}
    with mysql.connector.connect(**address, user="a", password="b") as connection:
        cursor = connection.cursor(prepared=prepared)
        insert = f"INSERT INTO {table} (n, s, f, at, raw) VALUES (%s, %s, %s, %s, %s)"
        cursor.execute(insert, (200, AWKWARD, 1.5, datetime(2024, 1, 2, 3, 4, 5), b"\xff'"))
        cursor.execute(f"INSERT INTO {table} (n) VALUES (%s)", (None,))
        popped = []
        for _ in range(3):
            cursor.execute(f"SELECT * FROM {table} LIMIT %s", (1,))
            popped += [row[:-2] for row in cursor.fetchall()]
        assert popped == [(200, AWKWARD, 1.5, "2024-01-02 03:04:05", b"\xff'"), (None,)]
        connection.reset_session()
        assert connection.is_connected()


def test_sqlalchemy_core(server, table):
    engine = sa.create_engine(f"mysql+pymysql://a:b@127.0.0.1:{server.mysql_port}/app")
    queue = sa.table(table, sa.column("id"), sa.column("kind"))
    with engine.begin() as connection:
        connection.execute(queue.insert(), [{"id": n, "kind": f"kind {n}"} for n in range(3)])
    reflected = sa.Table(table, sa.MetaData(), autoload_with=engine)
    assert reflected.c.keys() == ["id", "kind", "u_id", "u_created_at"]
    assert table in sa.inspect(engine).get_table_names()
    with engine.connect() as connection:
        assert connection.scalar(sa.select(sa.func.count()).select_from(queue)) == 3
        wanted = sa.select(queue).where(queue.c.id.in_([1, 2]), queue.c.kind.contains("d 2"))
        assert connection.execute(wanted).all() == [(2, "kind 2")]
        assert connection.execute(sa.select(reflected).limit(1)).one().id == 0
    engine.dispose()
