"""Every kind of column keeps its value through a transfer, and every kind of key is used."""

import json
import struct
from datetime import datetime
from decimal import Decimal

import pytest

from tests.support.process import eventually
from tests.workers.test_transfer import transfer  # noqa: F401

# ruff: noqa: F811

JSON_VALUES = ["123", "text", "", '{"a":1}', 1.5, True, [None], {"$base64": "/w=="}]


@pytest.fixture
def pull(server, table, mariadb, transfer):
    def pull(remote, **options):
        transfer(mariadb, "1_WAY_PULL", remote, **options)
        eventually(lambda: not mariadb.held(remote) or server.worker(table)["LastError"])
        assert server.worker(table)["LastError"] == ""
        return server.run(f"PEEK * FROM {table}")

    return pull


@pytest.fixture
def push(server, table, mariadb, transfer):
    def push(columns, *rows):
        """Gives what the remote table then holds."""
        server.run_words(
            "RPUSH", table, *(r if isinstance(r, str) else json.dumps(r) for r in rows)
        )
        transfer(mariadb, "1_WAY_PUSH", remote := mariadb.table(columns), Burst=99, MaxRuns=1)
        server.await_worker(table, Runs=1)
        return mariadb.rows(remote)

    return push


@pytest.mark.parametrize("key", ["", ", id INT AUTO_INCREMENT PRIMARY KEY"])
def test_a_float_is_pulled_with_all_its_bits(mariadb, pull, key):
    numbers = [12345678, -122.419416, 0.1, 1e-40, 3.4e38, 0, 16777216]
    mariadb.push(remote := mariadb.table(f"f FLOAT{key}"), *({"f": f} for f in [*numbers, None]))
    *pulled, last = (row["f"] for row in pull(remote))
    assert struct.pack("7f", *pulled) == struct.pack("7f", *numbers)
    assert (pulled[:3], last) == ([12345678, -122.41942, 0.1], None)


def test_a_keyless_row_is_not_deleted_for_another_whose_float_prints_alike(
    server, table, mariadb, transfer
):
    mariadb.push(remote := mariadb.table("f FLOAT"), {"f": 12345678}, {"f": 12345679})
    query = f"SELECT * FROM {remote} WHERE f > 12345678"
    transfer(mariadb, "1_WAY_PULL", remote, Query=query, MaxRuns=1)
    eventually(lambda: mariadb.held(remote) == 1)
    assert mariadb.sql(f"SELECT f + 0e0 AS f FROM {remote}") == [{"f": 12345678}]


def test_invisible_columns_are_pulled(mariadb, pull):
    remote = mariadb.table("n INT, s TEXT INVISIBLE, f FLOAT INVISIBLE")
    mariadb.push(remote, row := {"n": 1, "s": "hidden", "f": 12345678})
    assert pull(remote)[0].items() >= row.items()


@pytest.mark.parametrize(
    "key",
    [
        *("PRIMARY KEY (seq, name)", "PRIMARY KEY (seq, name DESC)", "UNIQUE (seq, name)"),
        *("PRIMARY KEY (seq DESC, name DESC)", "PRIMARY KEY (seq, name(4))"),
    ],
)
def test_a_pull_follows_the_key_and_locks_only_what_it_takes(server, mariadb, key):
    remote = mariadb.table(f"name VARCHAR(9) NOT NULL, seq INT NOT NULL, {key}")
    mariadb.push(remote, *({"name": f"n{299 - n:03}", "seq": n} for n in range(300)))
    options = {"Mode": "IO_MIX_PULL", "RemoteTable": remote, "ReplyTable": server.table()}
    options |= {"TimeoutMs": 2000, "Retries": 0, "MaxRuns": 1}
    mariadb.sql(f"ALTER TABLE {remote} ADD u_id CHAR(1) DEFAULT 'x'")
    # The row stays locked while the worker waits for a reply that never comes.
    server.start_worker(
        "MYSQL_DATA_TRANSFER", near := server.table(), **options, **mariadb.options()
    )
    assert server.run(f"SELECT name FROM {near} WAIT 9000") == [{"name": "n299"}]
    assert len(mariadb.sql(f"SELECT * FROM {remote} FOR UPDATE SKIP LOCKED")) >= 298


def test_json_is_pulled_as_json(mariadb, pull):
    remote = mariadb.table("id INT AUTO_INCREMENT PRIMARY KEY, j JSON, t LONGTEXT")
    mariadb.push(remote, *({"j": json.dumps(value), "t": "[1]"} for value in JSON_VALUES))
    assert [(row["j"], row["t"]) for row in pull(remote)] == [(v, "[1]") for v in JSON_VALUES]


def test_any_value_goes_into_a_json_column_as_the_same_json(push):
    rows = [{"j": value, "k": value, "t": "123"} for value in [*JSON_VALUES, None]]
    *stored, last = push("j JSON, k JSON NOT NULL, t LONGTEXT", *rows)
    assert [json.loads(row["j"]) for row in stored] == JSON_VALUES
    assert last == {"j": None, "k": "null", "t": "123"}


def test_a_time_keeps_its_microseconds(push):
    times = "2024-01-02T03:04:05.123456Z", "2024-01-02 05:04:05.123456+02:00"
    times += "2024-01-02t03:04:05.123456z", "2024-01-02T03:04:05.123456"
    stored = push("t DATETIME(6)", *({"t": each} for each in times))
    assert stored == [{"t": datetime(2024, 1, 2, 3, 4, 5, 123456)}] * 4


def test_a_small_decimal_keeps_its_digits(push):
    exact = "0.000000123456789012345678901234"
    assert push("d DECIMAL(40, 30)", f'{{"d": {exact}}}') == [{"d": Decimal(exact)}]


def test_doubles_of_any_magnitude_cross_both_ways(server, table, mariadb, transfer):
    numbers = [1.2345678901234567 * 10.0**power for power in range(-300, 300, 7)]
    server.push(table, *({"d": each} for each in numbers))
    transfer(mariadb, "1_WAY_PUSH", remote := mariadb.table("d DOUBLE PRIMARY KEY"), Burst=99)
    options = {"Mode": "1_WAY_PULL", "RemoteTable": remote, "Burst": 99, **mariadb.options()}
    server.start_worker("MYSQL_DATA_TRANSFER", back := server.table(), **options)
    server.await_worker(back, Delivered=len(numbers))
    eventually(lambda: not mariadb.held(remote))
    assert sorted(float(row["d"]) for row in server.run(f"SELECT d FROM {back}")) == numbers


def test_a_number_names_an_enums_member_and_not_its_place(push):
    assert push("e ENUM('0', '1', '2')", {"e": 1}, {"e": 0}) == [{"e": "1"}, {"e": "0"}]


def test_only_uniforms_own_columns_are_left_out(server, table, push):
    assert push("n INT", {"n": 1, "u_name": "Ann"}, {"n": 2, "u_priority": 1}) == [{"n": 2}]
    assert "has no column u_name" in server.worker(table)["LastError"]
