"""The README's promises about pops, through real clients. test_delivery.py has those on leases."""

import json
import socket
import struct
from concurrent.futures import ThreadPoolExecutor
from threading import Event

import pytest

from tests.support.process import eventually
from tests.support.wire import expect, logged_in, packet, resp

PRODUCERS, ROWS_EACH = 8, 12_500


def produce(server, table, producer):
    client = server.redis() if producer % 2 else server.mysql().cursor()
    for start in range(0, ROWS_EACH, 25):
        numbers = range(start, start + 25)
        if producer % 2:
            with client.pipeline(transaction=producer % 4 == 1) as pipeline:
                for n in numbers:
                    pipeline.rpush(table, json.dumps({"producer": producer, "n": n}))
                pipeline.execute()
        else:
            insert = f"INSERT INTO {table} (producer, n) VALUES (%s, %s)"
            client.executemany(insert, [(producer, n) for n in numbers])


def consume(server, table, consumer, all_produced):
    client = server.redis() if consumer % 2 else server.mysql().cursor()
    taken = []
    while True:
        last_round = all_produced.is_set()
        if consumer % 2 == 0:
            client.execute(f"SELECT producer, n FROM {table} LIMIT {consumer * 3 + 1}")
            rows = client.fetchall()
        else:
            blocking = consumer % 4 == 1
            found = (client.blpop([table], 0.05) or [])[1:] if blocking else client.rpop(table, 9)
            rows = [(row["producer"], row["n"]) for row in map(json.loads, found or [])]
        taken += rows
        if last_round and not rows:
            return taken


def test_each_row_arrives_exactly_once_and_in_its_producers_order(server, table):
    all_produced = Event()
    with ThreadPoolExecutor(16) as pool:
        consumers = [pool.submit(consume, server, table, n, all_produced) for n in range(8)]
        try:
            list(pool.map(lambda n: produce(server, table, n), range(PRODUCERS)))
        finally:
            all_produced.set()
    shares = [consumer.result() for consumer in consumers]
    expected = [(producer, n) for producer in range(PRODUCERS) for n in range(ROWS_EACH)]
    assert sorted(row for share in shares for row in share) == expected
    for share in shares:
        assert share
        assert sorted(share, key=lambda row: row[0]) == sorted(share)


@pytest.mark.parametrize("noticed", [True, False])
def test_a_waiter_that_hung_up_takes_nothing(server, table, noticed):
    pusher = server.redis()
    for length in range(1, 21):
        waiter = server.socket()
        waiter.sendall(resp("BLPOP", table, 0) + resp("RPOP", table))
        server.await_waiters(table, 1)
        waiter.close()
        if noticed:
            server.await_waiters(table, 0)
        pusher.rpush(table, length)
        server.await_waiters(table, 0)
        assert pusher.rpop(table) == b"%d" % length


def test_a_reset_is_noticed_behind_a_backlog_too_large_to_read(server, table):
    connection = server.socket()
    connection.sendall(resp("BLPOP", table, 0))
    connection.settimeout(1)
    with pytest.raises(TimeoutError):
        connection.sendall(resp("ECHO", b"x" * 1_000_000) * 100)
    connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
    connection.close()
    server.await_waiters(table, 0)


def paused_clients(server):
    return [row for row in server.run("SHOW CONNECTIONS") if row["State"] == "paused"]


@pytest.mark.parametrize("protocol", ["resp", "mysql"])
def test_a_client_that_stops_reading_is_paused_and_leaves_the_rest(server, table, protocol):
    server.redis().rpush(table, *[b"x" * 100_000] * 600)
    if protocol == "resp":
        connection, pop = server.socket(), resp("RPOP", table)
    else:
        connection, pop = logged_in(server), packet(f"\x03RPOP {table}".encode())
    connection.sendall(pop * 600)
    eventually(lambda: paused_clients(server))
    connection.close()
    eventually(lambda: not paused_clients(server))
    assert server.status(table)["Ready"] > 450


def test_small_replies_from_several_tables_pause_a_client_too(server, table):
    other = server.table(Size=4000)
    for name in (table, other):
        server.redis().rpush(name, *[b"x" * 3900] * 4000)
    server.socket().sendall(f"LPOP {table}\nLPOP {other}\n".encode() * 4000)
    eventually(lambda: paused_clients(server))
    assert server.status(table)["Ready"] > 2000


def test_a_paused_client_gets_everything_once_it_reads(server, table):
    values = [b"%06d" % n * 20_000 for n in range(200)]
    server.redis().rpush(table, *values)
    connection = server.socket()
    connection.sendall(resp("RPOP", table) * 200)
    eventually(lambda: paused_clients(server))
    for value in values:
        expect(connection, b"$120000\r\n%b\r\n" % value)


def test_an_endless_pipeline_that_is_never_read_is_not_buffered_without_bound(own_server):
    table = own_server.table()
    own_server.redis().rpush(table, b"x" * 100_000)
    before, connection = own_server.resident_bytes, own_server.socket()
    connection.settimeout(1)
    megabyte = resp("LRANGE", table, 0, 0) * 30_000
    with pytest.raises(TimeoutError):
        list(map(connection.sendall, [megabyte] * 500))
    assert own_server.resident_bytes - before < 128 * 1024 * 1024


def test_no_client_sees_half_a_transaction(server):
    first, second = server.table(), server.table()

    def lengths(change):
        with server.redis().pipeline() as pipeline:
            seen = set()
            for _ in range(300):
                if change:
                    pipeline.rpush(first, "x").rpush(second, "x")
                *_, one, other = pipeline.llen(first).llen(second).execute()
                seen.add(one - other)
            return seen

    with ThreadPoolExecutor() as pool:
        assert list(pool.map(lengths, [True, False, True, False])) == [{0}] * 4
