"""MYSQL_DATA_TRANSFER, with MariaDB and with a second Uniform at the far end."""

import json
import random
from decimal import Decimal

import pytest

from tests.support.process import eventually
from tests.workers.conftest import AWKWARD
from tests.workers.stand_ins import Gate

ROWS = [{"n": n, "s": AWKWARD, "u_id": f"id{n}"} for n in range(3)]


@pytest.fixture
def transfer(server, table):
    def transfer(far, mode, remote, port=None, **options):
        options |= {"Mode": mode, "RemoteTable": remote, **far.options(port)}
        server.start_worker("MYSQL_DATA_TRANSFER", table, **options)

    return transfer


def like_ours(rows):
    return [{name: row[name] for name in ROWS[0]} for row in rows]


def numbers(rows):
    return [row["n"] for row in rows]


def peek(server, table):
    return server.run(f"PEEK * FROM {table}")


@pytest.mark.parametrize("burst", [1, 10])
def test_1_way_push(server, table, far, transfer, burst):
    server.push(table, *ROWS)
    transfer(far, "1_WAY_PUSH", remote := far.table(), Burst=burst)
    server.await_worker(table, Delivered=3)
    assert (like_ours(far.rows(remote)), server.status(table)["Acked"]) == (ROWS, 3)


@pytest.mark.parametrize("pace", [{"Burst": 1}, {"Burst": 10, "FrequencyMs": 20}])
def test_1_way_pull(server, table, far, transfer, pace):
    far.push(remote := far.table(), *ROWS[:2])
    transfer(far, "1_WAY_PULL", remote, **pace)
    server.await_worker(table, Delivered=2)
    far.push(remote, ROWS[2])
    eventually(lambda: far.held(remote) == 0)
    assert like_ours(peek(server, table)) == ROWS


def test_a_pull_can_choose_rows_and_run_a_statement_for_each(server, table, far, transfer):
    far.push(remote := far.table(), *ROWS)
    query = f"SELECT n FROM {remote} WHERE n != 1 AND s != 'LIMIT' -- not 1\n LIMIT 5"
    insert = f"INSERT INTO {table} (m) VALUES ('n${{n}}')"
    transfer(far, "1_WAY_PULL", remote, Query=query, ExecQuery=insert)
    eventually(lambda: far.held(remote) == 1)
    assert server.run(f"SELECT m FROM {table}") == [{"m": "n0"}, {"m": "n2"}]


def test_a_pull_leaves_a_row_that_has_none_of_its_columns(server, table, far_uniform, transfer):
    far_uniform.push(remote := far_uniform.table(), {"m": 1}, {"n": 2})
    query = f"SELECT n FROM {remote}"
    transfer(far_uniform, "1_WAY_PULL", remote, Query=query, Burst=2, RetryDelayMs=60_000)
    assert "none of the columns" in server.await_worker(table, Delivered=1, Failed=1)["LastError"]
    assert (numbers(peek(server, table)), far_uniform.held(remote)) == ([2], 1)


@pytest.mark.parametrize("where", ["n = 2", "n > 0 AND limit > 5"])
def test_a_pull_keeps_to_its_where_beside_a_column_called_limit(
    server, table, far_uniform, transfer, where
):
    far_uniform.push(remote := far_uniform.table(), {"n": 1, "limit": 1}, {"n": 2, "limit": 9})
    transfer(far_uniform, "1_WAY_PULL", remote, Query=f"SELECT limit FROM {remote} WHERE {where}")
    assert server.run(f"SELECT limit FROM {table} WAIT 10000") == [{"limit": 9}]


@pytest.mark.parametrize("frequency", [0, 20])
@pytest.mark.parametrize("mode", ["2_WAY_PUSH", "2_WAY_PULL"])
def test_2_way_modes_carry_any_reply(server, table, far, transfer, mode, frequency):
    remote, their_replies, our_replies = far.table(), far.table(), server.table()
    here, there = (server, table, our_replies), (far, remote, their_replies)
    (asker, requests, _), (answerer, _, replies) = (
        (here, there) if "PUSH" in mode else (there, here)
    )
    asker.push(requests, *ROWS)
    answerer.push(replies, {"n": 9, "u_reply_id": "nobody's"})
    tables = {"ReplyTable": our_replies, "RemoteReplyTable": their_replies}
    transfer(far, mode, remote, FrequencyMs=frequency, **tables)
    server.await_worker(table, Delivered=4)
    moved = [[0, 1, 2], [9]] if "PUSH" in mode else [[], []]
    eventually(lambda: [numbers(far.rows(remote)), numbers(peek(server, our_replies))] == moved)
    moved = [[], []] if "PUSH" in mode else [[0, 1, 2], [9]]
    eventually(lambda: [numbers(peek(server, table)), numbers(far.rows(their_replies))] == moved)


@pytest.fixture(params=["IO_MIX_PUSH", "IO_MIX_PULL"])
def mix(request, server, table, far, transfer):
    """The side that asks and the side that answers, each with its requests and its replies."""

    class Side:
        def __init__(self, push, rows, requests, replies):
            self.ask = lambda *rows: push(requests, *rows)
            self.answer = lambda n, to: push(replies, {"n": n, "u_reply_id": to})
            self.requests = lambda: numbers(rows(requests))
            self.replies = lambda: numbers(rows(replies))

    remote, theirs, ours = far.table(), far.table(), server.table()
    sides = [
        Side(server.push, lambda name: peek(server, name), table, ours),
        Side(far.push, far.rows, remote, theirs),
    ]

    def start(**options):
        transfer(far, request.param, remote, ReplyTable=ours, RemoteReplyTable=theirs, **options)

    return start, *(sides if "PUSH" in request.param else sides[::-1])


def test_io_mix_waits_for_each_rows_own_reply(server, table, mix):
    start, asker, answerer = mix
    asker.ask(*ROWS)
    answerer.answer(9, "somebody else's")
    start(Concurrency=2)
    eventually(lambda: sorted(answerer.requests()) == [0, 1])
    assert server.worker(table)["Delivered"] == 0
    answerer.answer(11, "id1")
    eventually(lambda: len(answerer.requests()) == 3)
    assert asker.replies() == [11]
    answerer.answer(12, "id2")
    answerer.answer(10, "id0")
    server.await_worker(table, Delivered=3)
    eventually(lambda: asker.requests() == [])
    assert (sorted(asker.replies()), answerer.replies()) == ([10, 11, 12], [9])


def test_io_mix_does_not_send_a_row_again_while_it_waits_or_once_it_is_answered(server, table, mix):
    start, asker, answerer = mix
    asker.ask(ROWS[0])
    start(TimeoutMs=300, Retries=1, RetryDelayMs=250)
    server.await_worker(table, Failed=1)
    answerer.answer(10, "id0")
    server.await_worker(table, Delivered=1)
    assert (answerer.requests(), asker.replies()) == ([0], [10])


def test_a_pulled_row_stays_over_there_until_it_is_stored_here(server, far):
    small, remote = server.table(Size=1), far.table()
    far.push(remote, *ROWS)
    options = {"Mode": "1_WAY_PULL", "RemoteTable": remote, "Burst": 3, **far.options()}
    server.start_worker("MYSQL_DATA_TRANSFER", small, **options)
    eventually(lambda: server.worker(small)["Failed"] >= 2)
    assert "Table full" in server.worker(small)["LastError"]
    eventually(lambda: far.held(remote) == 2)
    taken = [server.run(f"SELECT n FROM {small} WAIT 9000")[0] for _ in ROWS]
    assert sorted(numbers(taken)) == [0, 1, 2]


def test_a_remote_row_that_cannot_be_stored_blocks_nothing(server, table, far, transfer):
    server.run(f"CREATE INDEX {table} ({{Table: '{table}', Key: 'n', Unique: true}})")
    server.push(table, {"n": 0})
    far.push(remote := far.table(), *ROWS)
    transfer(far, "1_WAY_PULL", remote, RetryDelayMs=60_000)
    assert server.await_worker(table, Delivered=2)["Failed"] == 1
    eventually(lambda: far.held(remote) == 1)


@pytest.mark.parametrize(
    "mode", ["1_WAY_PUSH", "1_WAY_PULL", "2_WAY_PUSH", "2_WAY_PULL", "IO_MIX_PUSH", "IO_MIX_PULL"]
)
def test_killing_the_connection_at_any_byte_loses_no_row(server, table, far, transfer, keep, mode):
    dice, gate, everything = random.Random(mode), keep(Gate(far.port)), set(range(60))
    remote, theirs, ours = far.table(), far.table(), server.table(Size=10_000)
    ends = [(server, table, ours), (far, remote, theirs)]
    (asker, requests, answered), (answerer, asked, replies) = ends if "PUSH" in mode else ends[::-1]
    asker.push(requests, *({"n": n, "u_id": f"id{n}"} for n in everything))
    tables = {}
    if "1_WAY" not in mode:
        tables = {"ReplyTable": ours, "RemoteReplyTable": theirs}
    pace = {"Burst": 5, "Concurrency": 3, "LeaseMs": 300, "TimeoutMs": 1500}
    gate.budget, replied = 1500, set()
    transfer(far, mode, remote, gate.port, **pace, **tables)

    def seen(side, name):
        return set(numbers(peek(server, name) if side is server else far.rows(name)))

    def all_arrived():
        if gate.budget is None and gate.cuts < 8:
            gate.budget = dice.randrange(100, 1500)
        for n in seen(answerer, asked) - replied if tables else ():
            answerer.push(replies, {"n": n, "u_reply_id": f"id{n}"})
            replied.add(n)
        return seen(answerer, asked) == everything and (
            not tables or seen(asker, answered) == everything
        )

    eventually(all_arrived, 60)
    assert gate.cuts > 0


def test_between_uniforms_rows_arrive_byte_for_byte(server, table, far_uniform, transfer):
    values = [
        b'{"a": true, "b": null, "c": 1.10, "d": 1234567890123456789012345, "e": "\\u00e9\\n"}',
        b'{"a": "007", "f": {"g": [1, "x"]}, "u_priority": 2}',
        json.dumps({AWKWARD: AWKWARD, "`": "x" * 3_000_000}).encode(),
        b"\xff\x00 bare",
        b"",
    ]
    server.run_words("RPUSH", table, *values)
    before, back = server.run_words("LRANGE", table, 0, -1), server.table()
    transfer(far_uniform, "1_WAY_PUSH", remote := far_uniform.table(), Burst=9)
    options = {"Mode": "1_WAY_PULL", "RemoteTable": remote, "Burst": 9, **far_uniform.options()}
    server.start_worker("MYSQL_DATA_TRANSFER", back, **options)
    server.await_worker(back, Delivered=len(values))
    assert server.run_words("LRANGE", back, 0, -1) == before


def test_values_fit_mariadbs_columns_or_the_row_fails(server, table, mariadb, transfer):
    columns = "`a``b` VARCHAR(3), j JSON, d DECIMAL(30, 2), b BLOB, u_created_at DATETIME(3)"
    good = '{"A`B": "abc", "j": {"k": [1]}, "d": 12345678901234567890.10, "b": {"$base64": "/w=="}}'
    server.run_words(
        "RPUSH", table, good, '{"a`b": "too long"}', '{"x) VALUES (1); --": 1}', "bare"
    )
    stamp = peek(server, table)[0]["u_created_at"]
    remote, dead = mariadb.table(columns), server.table()
    transfer(mariadb, "1_WAY_PUSH", remote, Burst=9, DestTable=dead)
    server.await_worker(table, Delivered=1, Diverted=3)
    [row] = mariadb.rows(remote)
    assert row.pop("u_created_at").isoformat(timespec="milliseconds") + "Z" == stamp
    exact = Decimal("12345678901234567890.10")
    assert row == {"a`b": "abc", "j": '{"k":[1]}', "d": exact, "b": b"\xff"}
    causes = " ".join(row["u_error"] for row in peek(server, dead))
    assert all(
        part in causes for part in ("Data too long", "has no column x)", "has no column u_body")
    )


@pytest.mark.parametrize("engine", ["InnoDB", "MyISAM"])
def test_a_table_without_a_key_can_be_pulled(server, table, mariadb, transfer, engine):
    remote = mariadb.table("s VARCHAR(9), f FLOAT, t DATETIME, b BLOB", engine)
    rows = [
        {"s": s, "f": 0.1, "t": "2024-01-02 03:04:05", "b": b"\xff"} for s in ("a", "A", "a", None)
    ]
    mariadb.push(remote, *rows)
    transfer(mariadb, "1_WAY_PULL", remote, Concurrency=3, Burst=2)
    eventually(lambda: mariadb.held(remote) == 0)
    pulled = server.run(f"SELECT s, f, t, b FROM {table}")
    assert sorted(pulled, key=str) == sorted(
        (r | {"b": {"$base64": "/w=="}} for r in rows), key=str
    )


def test_two_pullers_share_a_table_without_duplicates(server, mariadb):
    mariadb.push(remote := mariadb.table(), *({"n": n} for n in range(300)))
    options = {"Mode": "1_WAY_PULL", "RemoteTable": remote, "Burst": 7, **mariadb.options()}
    for table in (tables := [server.table(), server.table()]):
        server.start_worker("MYSQL_DATA_TRANSFER", table, Concurrency=2, **options)
    eventually(lambda: mariadb.held(remote) == 0)
    assert sorted(n for table in tables for n in numbers(peek(server, table))) == list(range(300))


@pytest.mark.parametrize("trusted", [True, False])
def test_tls_and_a_password(server, table, mariadb, authority, trusted):
    user, password = f"{mariadb.database}@127.0.0.1", "p@ss:/é"
    mariadb.sql(f"GRANT ALL ON *.* TO {user} IDENTIFIED BY %s REQUIRE SSL", password)
    dsn = f"{mariadb.database}:{password}@tcp(127.0.0.1:{mariadb.port})/{mariadb.database}"
    server.push(table, ROWS[0])
    options = {"Mode": "1_WAY_PUSH", "RemoteTable": mariadb.table(), "RemoteDsn": dsn, "Tls": True}
    server.start_worker("MYSQL_DATA_TRANSFER", table, CaFile=authority.file * trusted, **options)
    shown = eventually(
        lambda: (now := server.worker(table))["Delivered" if trusted else "Failed"] and now
    )
    assert trusted or "certificate verify failed" in shown["LastError"]


def test_an_error_of_any_kind_fails_only_its_own_row(server, table, mariadb, transfer):
    remote = mariadb.table("n INT")
    refuse = "IF NEW.n = 1 THEN SIGNAL SQLSTATE '45000' SET MYSQL_ERRNO = 4999; END IF"
    mariadb.sql(f"CREATE TRIGGER t BEFORE INSERT ON {remote} FOR EACH ROW {refuse}")
    server.push(table, *({"n": n} for n in range(3)))
    transfer(mariadb, "1_WAY_PUSH", remote, Burst=9, MaxRuns=1)
    server.await_worker(table, Delivered=2, Failed=1)
    assert numbers(mariadb.rows(remote)) == [0, 2]


def test_a_row_that_cannot_be_deleted_is_copied_once(server, table, mariadb, transfer):
    mariadb.push(remote := mariadb.table(), *ROWS)
    mariadb.push(mariadb.table(f"id INT, FOREIGN KEY (id) REFERENCES {remote} (id)"), {"id": 1})
    transfer(mariadb, "1_WAY_PULL", remote, Burst=2)
    eventually(lambda: mariadb.held(remote) == 1)
    assert "stays over there too: MySQL error 1451" in server.worker(table)["LastError"]
    assert numbers(peek(server, table)) == [0, 1, 2]


def test_nothing_is_pulled_without_the_right_to_delete(server, table, mariadb):
    mariadb.push(remote := mariadb.table(), *ROWS)
    mariadb.sql(f"GRANT SELECT, UPDATE ON *.* TO {mariadb.database}@127.0.0.1 IDENTIFIED BY 'pw1'")
    dsn = f"mysql://{mariadb.database}:pw1@127.0.0.1:{mariadb.port}/{mariadb.database}"
    server.start_worker(
        "MYSQL_DATA_TRANSFER", table, Mode="1_WAY_PULL", RemoteTable=remote, RemoteDsn=dsn
    )
    assert "DELETE command denied" in eventually(lambda: server.worker(table)["LastError"])
    assert peek(server, table) == []


def test_pausing_a_pull_costs_no_row_an_attempt(server, table, uniform_server):
    far = uniform_server
    far.run("CREATE TABLE dead")
    far.run("CREATE TABLE r ({MaxAttempts: 1, DeadLetterTable: 'dead'})")
    options = {"Mode": "1_WAY_PULL", "RemoteTable": "r", "Host": f"127.0.0.1:{far.mysql_port}"}
    server.start_worker("MYSQL_DATA_TRANSFER", table, **options)
    for n in range(20):
        eventually(lambda: far.run("SHOW TABLES LIKE 'r'")[0]["Waiting"])
        far.run(f"INSERT INTO r (n) VALUES ({n})")
        server.run(f"PAUSE WORKER {table}")
        server.run(f"RESUME WORKER {table}")
    server.await_worker(table, Delivered=20)
    assert far.run("PEEK * FROM dead") == []
