"""Like commands that several clients send at one moment are served as one run."""

import json

import pytest

from tests.journal.test_commit_rule import records_in
from tests.release.wires import Resp
from tests.safety.test_unsent_replies import reset
from tests.support.process import eventually
from tests.support.wire import expect, resp


def at_one_moment(server, wires, requests):
    with server.stopped():
        for wire, request in zip(wires, requests, strict=True):
            wire.socket.sendall(wire.encode(request))
    return [wire.read(request) for wire, request in zip(wires, requests)]


def clients(server, count):
    wires = [Resp(server) for _ in range(count)]
    for wire in wires:
        wire.socket.sendall(resp("PING"))
        wire.read(["PING"])
    return wires


def test_each_client_gets_its_own_outcome(launch, tmp_path):
    server = launch("""
        CREATE TABLE t ({Size: 150}); CREATE INDEX i ({Table: 't', Key: 'n', Unique: true});
    """)
    wires = clients(server, 160)
    replies = at_one_moment(server, wires[:9], [["RPUSH", "t", f'{{"n":{n}}}'] for n in range(9)])
    assert sorted(replies) == [b":%d\r\n" % n for n in range(1, 10)]
    [(_, changes)] = records_in(tmp_path)[-1].changes
    assert len(changes) == 1

    values = ['{"n":0}', '{"u_priority":9}', *(f"raw {n}" for n in range(158))]
    replies = at_one_moment(server, wires, [["RPUSH", "t", value] for value in values])
    assert {b"Duplicate", b"u_priority", b"Table"} >= {r.split()[1] for r in replies[:2]}
    stored = sorted((int(r[1:]), v) for r, v in zip(replies, values) if r.startswith(b":"))
    assert [length for length, _ in stored] == list(range(10, 151))
    assert server.run_words("LRANGE", "t", 9, -1) == [value.encode() for _, value in stored]

    rows = server.run_words("LRANGE", "t", 0, -1)
    popped = at_one_moment(server, wires, [["LPOP", "t"]] * 160)
    assert sorted(popped) == sorted([resp(row)[4:] for row in rows] + [b"$-1\r\n"] * 10)


def test_acks_count_for_the_clients_that_sent_them(own_server):
    server, table = own_server, own_server.table()
    server.push(table, *({"n": n} for n in range(3)))
    receipts = [row["u_receipt"] for row in server.run(f"SELECT * FROM {table} LEASE 60000")]
    server.run_words("ACK", table, receipts[1])
    replies = at_one_moment(server, clients(server, 3), [["ACK", table, r] for r in receipts])
    assert replies == [b":1\r\n", b":0\r\n", b":1\r\n"]


@pytest.mark.parametrize("size", [10, 400_000], ids=["small", "more than one reply may hold"])
def test_only_the_row_of_a_client_that_never_got_it_returns(launch, size):
    server = launch("CREATE TABLE t;")
    server.push("t", *({"n": n, "s": "x" * size} for n in range(6)))
    (gone := server.socket()).sendall(resp("PING"))
    expect(gone, b"+PONG\r\n")
    wires = clients(server, 5)
    with server.stopped():
        for link in (wires[0].socket, gone, *(wire.socket for wire in wires[1:])):
            link.sendall(resp("LPOP", "t"))
        reset(gone)
    received = [json.loads(wire.read(["LPOP"]).split(b"\r\n")[1])["n"] for wire in wires]
    [left] = eventually(lambda: server.run("PEEK n FROM t"))
    assert sorted([*received, left["n"]]) == list(range(6))
