"""What MySQL and HTTP clients send together reaches its table together, and is answered as if it
had been sent bit by bit."""

import json
import re
import struct

import pymysql
import pytest
from pymysql.constants import CLIENT

from tests.release.wires import Http, Mysql
from tests.support.process import read_to_end
from tests.support.wire import packet


def messages_to(server, table):
    [actor] = [
        row for row in server.run("SHOW ACTORS") if (row["Kind"], row["Name"]) == ("table", table)
    ]
    return actor["Handled"]


def together(wire, requests):
    wire.socket.sendall(b"".join(map(wire.encode, requests)))
    return list(map(wire.read, requests))


def queries(*texts):
    return [["query", text] for text in texts]


def results_of(server, text):
    """Each statement's rows or count, up to and with the number of any error."""
    cursor, results = server.mysql(client_flag=CLIENT.MULTI_STATEMENTS).cursor(), []
    try:
        cursor.execute(text)
        while not results or cursor.nextset():
            results.append(list(cursor.fetchall()) if cursor.description else cursor.rowcount)
    except pymysql.Error as error:
        results.append(f"error {error.args[0]}")
    return results


def test_pipelined_pushes_leases_acks_and_pops_are_a_message_each(server, table):
    wire = Mysql(server)
    [prepared] = together(wire, [["prepare", f"INSERT INTO {table} (n) VALUES (?)"]])
    [number] = struct.unpack_from("<I", prepared, 5)
    before = messages_to(server, table)
    pushes = [["execute", number, n] for n in range(20)]
    pushes += queries(*(f"INSERT INTO {table} (n) VALUES ({n})" for n in range(20, 40)))
    assert {reply[3:6] for reply in together(wire, pushes)} == {b"\1\0\1"}
    leased = together(wire, queries(f"SELECT * FROM {table} LIMIT 1 LEASE 60000") * 20)
    receipts = [re.search(rb"r-[-0-9a-f]{36}", reply)[0].decode() for reply in leased]
    acks = queries(*(f"ACK {table} '{receipt}'" for receipt in [*receipts, receipts[0]]))
    assert [reply[5] for reply in together(wire, acks)] == [1] * 20 + [0]
    popped = together(wire, queries(f"SELECT * FROM {table} LIMIT 1") * 22)
    rows = [re.findall(rb"\x02([0-9]{2})\$", reply) for reply in popped]
    assert rows == [[b"%d" % n] for n in range(20, 40)] + [[], []]
    assert messages_to(server, table) - before == 4


@pytest.mark.parametrize("procs", [False, True], ids=["plain", "procs"])
def test_a_mysql_pipeline_gets_the_replies_that_its_statements_would_alone(server, procs):
    def replies(send):
        table = server.table(Size=5)
        server.run(f"CREATE INDEX {table} ({{Table: '{table}', Key: 'n', Unique: true}})")
        if procs:
            options = {"Src": table, "CaseQuery": "n = 3"}
            server.run(f"CREATE PROC WRITE_OFFLINE {table} ({json.dumps(options)})")
        insert = f"INSERT INTO {table} (n, u_id, u_created_at) VALUES (%d, 'a', '2020-01-01')"
        texts = [insert % n for n in (1, 1, 2, 3)] + ["SELEC", "SET autocommit = 0"]
        texts += [insert % n for n in range(4, 9)] + ["RPUSH nowhere 'x'", f"LLEN {table}"]
        texts += [f"SELECT {what} FROM {table} LIMIT 1" for what in ("*", "n", "m", "*", "*")]
        texts += [f"SELECT m FROM {table}", "SHOW WARNINGS", "ROLLBACK", "SHOW WARNINGS"]
        texts += [f"SELECT * FROM uniform.{table} LIMIT 1"] * 3
        named = send(Mysql(server), queries(*texts))
        # An error's length and text depend on the table's name.
        return [reply[3:13] if reply[4] == 0xFF else reply for reply in named]

    alone = replies(lambda wire, requests: [together(wire, [each])[0] for each in requests])
    assert replies(together) == alone
    assert sum(reply[1] == 0xFF for reply in alone) == 6


def test_statements_before_a_broken_packet_are_answered(server, table):
    wire = Mysql(server)
    [push] = queries(f"RPUSH {table} 'x'")
    wire.socket.sendall(wire.encode(push) * 2 + packet(b"\3SELECT 1", sequence=7))
    assert [wire.read(push)[4] for _ in range(3)] == [0, 0, 0xFF]


def test_the_statements_of_one_query_are_one_message(server, table):
    before = messages_to(server, table)
    text = f"RPUSH {table} '{{\"n\":1}}';" * 30 + f"SELECT n FROM {table} LIMIT 1;" * 31
    assert results_of(server, text) == [1] * 30 + [[(1,)]] * 30 + [[]]
    assert messages_to(server, table) - before == 1
    assert results_of(server, f"RPUSH {table} 'x';" * 450) == [1] * 450


@pytest.mark.parametrize("procs", [False, True], ids=["plain", "procs"])
@pytest.mark.parametrize(
    ("fault", "number"),
    [
        ("INSERT INTO {} (n) VALUES (1)", 1062),
        ("INSERT INTO {} (n) VALUES (7), (1)", 1062),
        ("INSERT INTO {} (u_priority) VALUES (9)", 1366),
        ("SELECT * FROM nowhere LIMIT 1", 1146),
        ("SELEC", 1064),
    ],
)
def test_one_query_ends_at_its_first_error(server, table, procs, fault, number):
    server.run(f"CREATE INDEX {table} ({{Table: '{table}', Key: 'n', Unique: true}})")
    if procs:
        server.run(f"CREATE PROC WRITE_OFFLINE {table} ({{Src: '{table}', CaseQuery: 'n = 99'}})")
    first, second, later = (f"INSERT INTO {table} (n) VALUES ({n})" for n in (1, 2, 3))
    texts = [first, second, fault.format(table), later, f"SELECT * FROM {table} LIMIT 1"]
    assert results_of(server, ";".join(texts)) == [1, 1, f"error {number}"]
    assert server.run(f"SELECT n FROM {table}") == [{"n": 1}, {"n": 2}]


def test_pipelined_http_requests_are_stored_together_and_answered_each(launch):
    server = launch("""
        CREATE TABLE t ({Size: 30});
        CREATE SERVER HTTP h ({Bind: '127.0.0.1:0', Table: 't', Robots: 'none'});
    """)
    wire, before = Http(server), messages_to(server, "t")
    posts = [["POST", f"/{n}", [], b"x"] for n in range(32)]
    replies = together(wire, posts[:20])
    assert messages_to(server, "t") - before == 1
    others = [["GET", "/robots.txt", [], b""], ["GET", "/..", [], b""], ["OPTIONS", "*", [], b""]]
    last = ["HEAD", "/", [("Connection", "close")], b""]
    replies += together(wire, [*posts[20:23], *others, *posts[23:], last])
    statuses = [int(reply.split()[1]) for reply in replies]
    assert statuses == [202] * 23 + [200, 400, 200] + [202] * 7 + [503] * 3
    assert read_to_end(wire.socket) == b""
    ids = [found.decode() for found in re.findall(rb"u-reply-id: (\S+)", b"".join(replies))]
    rows = [{"u_id": each, "REQUEST_URI": f"/{n}"} for n, each in enumerate(ids)]
    assert server.run("SELECT u_id, REQUEST_URI FROM t") == rows
