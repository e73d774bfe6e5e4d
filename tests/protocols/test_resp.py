"""The exact bytes that a Redis server would send."""

import re
import socket

import pytest

from tests.support.process import read_to_end
from tests.support.wire import expect, resp


def conversation(server, data, version=2):
    connection = server.socket()
    connection.sendall(resp("HELLO", version) + resp("ECHO", "start") + data + resp("QUIT"))
    return read_to_end(connection).partition(b"start\r\n")[2].removesuffix(b"+OK\r\n")


@pytest.mark.parametrize(
    ("version", "nulls"), [(2, b"$-1\r\n*-1\r\n*-1\r\n*-1\r\n"), (3, b"_\r\n" * 4)]
)
def test_empty_pops(server, table, version, nulls):
    pops = f"LPOP {table}\nLPOP {table} 2\nLPOP {table} 0\nBLPOP {table} 0.01\n"
    assert conversation(server, pops.encode(), version) == nulls


@pytest.mark.parametrize(
    ("lines", "replies"),
    [
        ("LPOP t 0|LLEN t", "*0|:3"),
        ("lpush t d|rpop t|LPOP t 9", ":4|$1|a|*3|$1|b|$1|c|$1|d"),
        ("LRANGE t -2 99|LRANGE t 2 1|LRANGE t -9 0|LLEN t", "*2|$1|b|$1|c|*0|*1|$1|a|:3"),
        ("SELECT 1|PING|PING 'a b'|AUTH x", "+OK|+PONG|$3|a b|+OK"),
        ("CLIENT SETNAME me|CLIENT GETNAME|CONFIG GET s*", "+OK|$2|me|*2|$4|save|$0|"),
        (
            "INSERT INTO t (a) VALUES('x  y')|SELECT a FROM t WHERE a='x  y'",
            ':1|*1|$12|{"a":"x  y"}',
        ),
        ("DELETE FROM t LIMIT 2|SELECT COUNT(*) FROM t", ':2|*1|$14|{"COUNT(*)":1}'),
        ("MULTI|RPOP t|PING|LLEN t|EXEC", "+OK|+QUEUED|+QUEUED|+QUEUED|*3|$1|a|+PONG|:2"),
        ("MULTI|TRUNCATE t|BLPOP t 0|EXEC", "+OK|+QUEUED|+QUEUED|*2|:3|*-1"),
        ("MULTI|RPOP t|DISCARD|LLEN t|EXEC", "+OK|+QUEUED|+OK|:3|-ERR EXEC without MULTI"),
        ("MULTI|LLEN zzz|LLEN t|EXEC", "+OK|+QUEUED|+QUEUED|*2|-ERR Table 'zzz' doesn't exist|:3"),
        (
            "MULTI|RPOP t|ZZZ|EXEC|LLEN t",
            "+OK|+QUEUED|-ERR unknown command 'ZZZ'"
            "|-EXECABORT Transaction discarded because of previous errors.|:3",
        ),
        ("HELLO 4", "-NOPROTO unsupported protocol version"),
        ("RPUSH t", "-ERR wrong number of arguments for 'rpush' command"),
        ("LPOP t -1", "-ERR the count must be a whole number of 0 or more, not -1"),
        (
            "BLPOP t -1|BLPOP t x",
            "-ERR timeout is negative|-ERR timeout is not a float or out of range",
        ),
        ("BLPOP t zzz 1|LLEN t", "-ERR Table 'zzz' doesn't exist|:3"),
    ],
)
def test_replies(server, table, lines, replies):
    server.redis().rpush(table, "a", "b", "c")
    sent = re.sub(r"\bt\b", table, lines).replace("|", "\r\n") + "\r\n"
    assert conversation(server, sent.encode()).decode() == replies.replace("|", "\r\n") + "\r\n"


@pytest.mark.parametrize("test", ["kind != mail", "code = 007", "code = 7#a LIMIT 0"])
def test_a_word_that_lost_its_quotes_pops_nothing(server, table, test):
    server.run(f"INSERT INTO {table} (kind, mail, code) VALUES ('mail', 1, '7')")
    words = f"SELECT * FROM {table} WHERE {test}".split()
    assert b"lost its quotes" in conversation(server, resp(*words))
    assert server.status(table)["Ready"] == 1


def test_a_waiter_does_not_come_between_the_commands_of_a_transaction(server, table):
    server.socket().sendall(resp("BLPOP", table, 0))
    server.await_waiters(table, 1)
    pipeline = server.redis().pipeline().rpush(table, "x").llen(server.table()).lpop(table)
    assert pipeline.execute() == [1, 0, b"x"]


def test_a_client_that_closes_its_sending_side_still_gets_what_it_popped(server, table):
    server.redis().rpush(table, *["x"] * 50_000)
    connection = server.socket()
    connection.sendall(resp("LPOP", table, 50_000))
    connection.shutdown(socket.SHUT_WR)
    assert read_to_end(connection) == resp(*["x"] * 50_000)


def test_replies_before_a_blocking_pop_are_not_held_back_and_those_after_it_are(server, table):
    connection = server.socket()
    connection.sendall(resp("LLEN", table) + resp("BLPOP", table, 0) + resp("PING"))
    expect(connection, b":0\r\n")
    server.redis().rpush(table, "x")
    expect(connection, resp(table, "x") + b"+PONG\r\n")


def test_a_pipelined_pop_does_not_overtake_a_waiter(server, table):
    waiter = server.socket()
    waiter.sendall(resp("BLPOP", table, 0))
    server.await_waiters(table, 1)
    assert conversation(server, resp("RPUSH", table, "x") + resp("RPOP", table)) == b":1\r\n$-1\r\n"
    expect(waiter, resp(table, "x"))


def test_a_post_from_a_web_page_runs_nothing(server, table):
    connection = server.socket()
    connection.sendall(f"POST / HTTP/1.1\r\nHost: x\r\n\r\nRPUSH {table} x\r\n".encode())
    assert (read_to_end(connection), server.status(table)["Ready"]) == (b"", 0)


@pytest.mark.parametrize(
    ("values", "lengths"),
    [(["a", '{"u_delay_ms": 60000}', "b"], [1, 1, 2]), (["a", '{"u_body": 1}', "b"], [1, None, 2])],
)
def test_pipelined_pushes_are_answered_as_if_sent_one_by_one(server, table, values, lengths):
    pipeline = server.redis().pipeline(transaction=False)
    for value in values:
        pipeline.rpush(table, value)
    assert [r if isinstance(r, int) else None for r in pipeline.execute(False)] == lengths


def test_a_reply_of_many_pieces_is_one_array_also_inside_a_transaction(server, table):
    client, values = server.redis(), [b"%d" % n * 40 for n in range(9000)]
    client.rpush(table, *values)
    assert client.lrange(table, 0, -1) == values
    pipeline = client.pipeline().llen(table).lpop(table, 5000).ping()
    replies = pipeline.execute_command("/**/", f"SELECT u_id FROM {table}").llen(table).execute()
    assert replies[:3] == [9000, values[:5000], True]
    assert (len(set(replies[3])), replies[4]) == (4000, 0)


def test_commands_describe_themselves(server):
    connection = server.redis(protocol=2).connection_pool.get_connection()
    connection.send_command("COMMAND")
    described = {name: rest for name, *rest in connection.read_response()}
    assert (described[b"blpop"][2:5], described[b"llen"][2:5]) == ([1, -2, 1], [1, 1, 1])
    assert described[b"ping"] == [-1, [], 0, 0, 0, [], [], [], []]
    assert server.redis().command_count() == len(described)


def test_a_nack_of_an_untried_row_does_not_count(server, table):
    server.push(table, {})
    [row] = server.run(f"SELECT * FROM {table} LEASE 9000")
    assert server.run_words("NACK", table, row["u_receipt"], "UNTRIED") == 1
    assert server.run(f"SELECT * FROM {table} LEASE 9000")[0]["u_attempt"] == 1
