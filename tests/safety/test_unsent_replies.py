"""Rows whose reply never reached the socket return, and replies that wait count as memory."""

import json
import re
import socket
import ssl
import struct

import pytest
import redis

from tests.support.local import Job
from tests.support.process import eventually, read_to_end
from tests.support.wire import logged_in, packet, read_packet, resp
from uniform.grammar.statements import Select

MIB = 1 << 20
ROWS = 3000
TABLE = "CREATE TABLE t ({Size: 99999}); CREATE TABLE copies ({Size: 99999});"
WAYS = {
    "plain": "",
    "indexed": "CREATE INDEX i ({Table: 't', Key: 'n', Unique: true});",
    "through procs": "CREATE PROC GUNZIP_ON_READ p ({Src: 't', GunzipFields: 'z'});",
    "mirrored": "CREATE PROC MIRROR_ON_READ p ({Src: 't', Dest: 'copies'});",
}


def filled(server, rows=ROWS, size=5000):
    for start in range(0, rows, 500):
        server.push("t", *({"n": n, "s": "x" * size} for n in range(start, start + 500)))
    return server


def left_in(server):
    return [row["n"] for row in server.run("PEEK n FROM t LIMIT 99999")]


def await_full_socket(server):
    eventually(lambda: "paused" in [each["State"] for each in server.run("SHOW CONNECTIONS")])


def reset(client):
    client.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
    client.close()


def stop_and_restart(server, *clients):
    """Gives all that each client can still read."""
    server.process.terminate()
    assert server.process.wait(30) == 0
    received = list(map(read_to_end, clients))
    server.crash_and_restart()
    return received


@pytest.mark.parametrize("way", WAYS)
def test_after_a_hang_up_the_rows_are_in_their_places_and_stay_so(launch, way):
    server = filled(launch(TABLE + WAYS[way]))
    [row] = server.run("SELECT * FROM t LIMIT 1 LEASE 9999")
    server.run(f"NACK t '{row['u_receipt']}'")
    before = server.run("PEEK u_id, u_created_at FROM t LIMIT 99999")
    (client := server.socket()).sendall(resp("RPOP", "t", ROWS - 10))
    await_full_socket(server)
    assert server.run_words("LLEN", "t") == 10
    reset(client)
    eventually(lambda: server.run_words("LLEN", "t") == ROWS)
    assert server.status("t")["Popped"] == 0
    for _ in range(2):
        assert server.run("PEEK u_id, u_created_at FROM t LIMIT 99999") == before
        server.crash_and_restart()
    assert server.run("SELECT * FROM t LIMIT 1 LEASE 9999")[0]["u_attempt"] == 2


def test_at_a_shutdown_each_row_is_either_received_or_kept(launch):
    server = filled(launch(TABLE), 3 * ROWS)
    clients = [server.socket(), logged_in(server), server.socket()]
    requests = [
        resp("RPOP", "t", ROWS),
        packet(b"\3SELECT n, s FROM t LIMIT %d" % ROWS),
        resp("LPOP", "t") * ROWS,
    ]
    for count, (client, request) in enumerate(zip(clients, requests), start=1):
        client.sendall(request)
        eventually(lambda n=count: str(server.run("SHOW CONNECTIONS")).count("paused") == n)
    array, packets, bulks = stop_and_restart(server, *clients)
    assert array.count(b"u_id") < ROWS
    by_mysql = re.findall(rb"[\1-\4]([0-9]+)\xfc\x88\x13x{5000}", packets)
    by_pops = re.findall(rb'\{"n": ([0-9]+),[^}]*\}\r\n', bulks)
    assert by_mysql
    assert by_pops
    left = left_in(server)
    assert left == sorted(left)
    assert sorted([*left, *map(int, by_mysql + by_pops)]) == list(range(3 * ROWS))


@pytest.mark.parametrize("columns", ["*", "n, s"])
def test_pipelined_mysql_pops_whose_replies_were_not_sent_return(launch, columns):
    server = filled(launch(TABLE))
    (client := logged_in(server)).sendall(
        packet(f"\3SELECT {columns} FROM t LIMIT 1".encode()) * ROWS
    )
    await_full_socket(server)
    [packets] = stop_and_restart(server, client)
    received = list(map(int, re.findall(rb"[\1-\4]([0-9]+)\xfc\x88\x13x{5000}", packets)))
    left = left_in(server)
    assert left == list(range(left[0], ROWS))
    # The reply that was cut may have had all of its row's text, and lacked only its end.
    assert received in (list(range(left[0])), list(range(left[0] + 1)))


def test_rows_that_were_read_do_not_return(launch):
    server = filled(launch(TABLE), 500, 10)
    client, mysql = server.redis(), logged_in(server)
    client.pipeline().lpop("t").blpop("t").lpop("t", 300).execute()
    client.pipeline(transaction=False).lpop("t").lpop("t").blpop("t").execute()
    for limit in (1, 2):
        mysql.sendall(packet(b"\3SELECT * FROM t LIMIT %d" % limit))
        for _ in range(2):
            while read_packet(mysql)[0] != 0xFE:
                pass
    server.close_clients()
    eventually(lambda: len(server.run("SHOW CONNECTIONS")) == 1)
    assert left_in(server) == list(range(308, 500))


def test_rows_do_not_return_after_a_truncate(launch):
    server = filled(launch(TABLE))
    (client := server.socket()).sendall(resp("RPOP", "t", ROWS))
    await_full_socket(server)
    server.run("TRUNCATE t")
    server.push("t", {"n": -1})
    reset(client)
    eventually(lambda: len(server.run("SHOW CONNECTIONS")) == 1)
    assert left_in(server) == [-1]


def test_unread_replies_count_against_the_memory_limit(launch):
    server = filled(launch(TABLE, "--max-memory", "200M"), 8000)
    clients = [server.socket() for _ in range(8)]
    for client in clients:
        client.sendall(resp("LRANGE", "t", 0, -1))
    assert {client.recv(4) for client in clients} == {b"*800", b"-OOM"}
    assert server.figure("Resident_bytes") < 240 * MIB
    assert len(server.run_words("LPOP", "t", 100)) == 100
    server.close_clients()
    eventually(lambda: len(server.run("SHOW CONNECTIONS")) == 1)
    assert len(server.run("SELECT * FROM t LIMIT 1000 LEASE 9999")) == 1000


@pytest.mark.parametrize(
    ("way", "commands", "rows", "between"),
    [
        ("plain", 60, 2000, False),
        ("plain", 1500, 50, True),
        ("through procs", 40, 2000, False),
    ],
)
def test_the_replies_of_a_transaction_count_together(launch, way, commands, rows, between):
    server = filled(launch(TABLE + WAYS[way], "--max-memory", "200M"), 2000)
    transaction = server.redis().pipeline()
    for _ in range(commands):
        transaction.lrange("t", 0, rows - 1)
        if between:
            transaction.ping()
    *replies, pop, push = transaction.lpop("t").rpush("copies", "a").execute(raise_on_error=False)
    assert len(replies[0]) == rows
    assert sum(isinstance(each, list) for each in replies) * rows * 5000 < 100 * MIB
    assert isinstance(replies[-2], redis.OutOfMemoryError)
    assert push == 1
    assert server.run_words("LLEN", "t") == 2000 - isinstance(pop, bytes)


def test_a_row_that_would_not_fit_once_decoded_is_refused(launch):
    server = launch(TABLE, "--max-memory", "200M")
    row = '{"a":[' + "{}," * 5_000_000 + "{}]}"
    for push in (("RPUSH", "t", row), ("/**/", f"RPUSH t '{row}'")):
        with pytest.raises(redis.ResponseError, match="a quarter of --max-memory"):
            server.run_words(*push)
    server.push("t", {"s": "x" * 15_000_000})
    assert server.figure("Resident_bytes") < 200 * MIB


def test_a_closed_tls_connection_keeps_nothing(launch, authority):
    options = {"Bind": "127.0.0.1:0", "TlsCert": authority.pem, "TlsKey": authority.pem}
    server = launch(TABLE)
    server.run(f"CREATE SERVER REDIS tls ({json.dumps(options)})")
    port = int(server.run("SHOW SERVERS LIKE 'tls'")[0]["Address"].partition(":")[2])
    server.push("t", {"s": "x" * MIB})
    context, before = ssl.create_default_context(cafile=authority.file), server.resident_bytes
    for _ in range(100):
        with context.wrap_socket(server.socket(port), server_hostname="127.0.0.1") as client:
            client.sendall(resp("LRANGE", "t", 0, -1) + resp("QUIT"))
            assert len(read_to_end(client)) > MIB
    assert server.resident_bytes - before < 30 * MIB


@pytest.mark.parametrize(
    "values", [["a", "b", "c"], ['{"u_id":"x","u_created_at":"2026-01-01"}'] * 3]
)
def test_what_is_done_with_a_reply_does_not_change_the_rows_that_are_put_back(db, values):
    for value in values:
        db.run(f"RPUSH t '{value}'")
        db.advance(1)
    before, mailbox = db.run("PEEK * FROM t"), db.session.mailbox
    mailbox.taken = []
    pop = Job(db.session, db.session.select(Select("t", limit=3, as_pushed=len(values[0]) == 1)))
    db.advance()
    # As a connection does, when it encodes a reply in pieces.
    pop.outcomes[0].rows.clear()
    [taken] = mailbox.taken
    Job(db.session, mailbox.put_back(taken, taken.not_within(0)))
    db.advance()
    assert db.run("PEEK * FROM t") == before
