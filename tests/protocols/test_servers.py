"""Servers and connections, changed while they run."""

import gc
import select
import socket

import pytest
import redis
from twisted.internet.testing import MemoryReactor

from tests.support.process import eventually, free_port, is_listening, read_to_end
from tests.support.wire import expect, resp
from uniform.grammar.options.servers import RedisOptions
from uniform.protocols.net.poller import ReadPoller
from uniform.protocols.net.server import Ports, open_sockets
from uniform.protocols.registry import new_server


@pytest.fixture
def extra(server, table):
    """Makes a Redis server, named as the table is, and gives its port."""

    def create(options=""):
        server.run(f'CREATE SERVER REDIS {table} ({{"Bind": "127.0.0.1:0", {options}}})')
        [shown] = server.run(f"SHOW SERVERS LIKE '{table}'")
        return int(shown["Address"].partition(":")[2])

    yield create
    server.run(f"DROP SERVER IF EXISTS {table}")


def test_alter_reaches_connections_that_are_already_open(server, table, extra):
    client = redis.Redis("127.0.0.1", extra('"BufferSize": 3'))
    client.rpush(table, *"abcde")
    server.run(f'ALTER SERVER {table} ({{"Key": "ForceLimit", "Value": "2"}})')
    assert client.lpop(table, 5) == [b"a", b"b"]
    with pytest.raises(redis.ResponseError, match="Bind cannot be changed"):
        server.run(f'ALTER SERVER {table} ({{"Bind": "127.0.0.1:1"}})')


def test_the_timeout_closes_an_idle_client_and_spares_a_waiting_one(server, table, extra):
    port = extra('"TimeoutMs": 200')
    waiting = server.socket(port)
    waiting.sendall(resp("BLPOP", table, 0))
    for _ in range(2):
        assert read_to_end(server.socket(port)) == b""
    server.redis().rpush(table, "x")
    expect(waiting, resp(table, "x"))


@pytest.mark.parametrize("size", [50_000, 1_000_000], ids=["in the kernel", "in the server"])
def test_the_timeout_spares_a_client_whose_rows_are_still_on_their_way(server, table, extra, size):
    port, values = extra('"TimeoutMs": 100'), [b"x" * size] * 30
    server.redis().rpush(table, *values)
    slow = server.socket(port)
    slow.sendall(resp("LPOP", table, 30))
    for _ in range(3):
        assert read_to_end(server.socket(port)) == b""
    slow.sendall(resp("PING"))
    expect(slow, resp(*values) + b"+PONG\r\n")


def test_dropping_a_server_releases_its_waiters_and_at_once_its_port(server, table, extra):
    port = extra()
    waiting = server.socket(port)
    waiting.sendall(resp("BLPOP", table, 0))
    server.await_waiters(table, 1)
    create = f'CREATE SERVER MYSQL {table} ({{"Bind": "127.0.0.1:{port}"}})'
    with pytest.raises(redis.ResponseError, match="Address already in use"):
        server.run(create.replace(table, "another"))
    admin = server.socket()
    admin.sendall(resp(f"DROP SERVER {table}") + resp(create))
    expect(admin, b"+OK\r\n+OK\r\n")
    assert read_to_end(waiting) == b""


def test_drop_connection_takes_the_address_that_show_gives(server):
    victim = server.socket()
    victim.sendall(resp("CLIENT", "SETNAME", "victim"))
    expect(victim, b"+OK\r\n")
    [shown] = [row for row in server.run("SHOW CONNECTIONS") if row.get("Name") == "victim"]
    server.run(f"DROP CONNECTION {shown['Address']}")
    assert read_to_end(victim) == b""


def test_debug_lines_go_to_stdout_and_the_rest_to_stderr_with_the_role(own_server):
    table = own_server.table(Size=1)
    own_server.run("SET ROLE 'standby'")
    own_server.run("SET LOG_LEVEL 'debug'")
    with pytest.raises(redis.ResponseError):
        own_server.redis().rpush(table, "a", "b")
    eventually(lambda: f"INSERT on {table}" in own_server.stdout)
    eventually(lambda: f"[standby] table {table}: Table full" in own_server.stderr)
    assert "INSERT" not in own_server.stderr


def test_shutdown_answers_what_is_in_hand_and_exits_cleanly(own_server):
    table, waiting = own_server.table(), own_server.socket()
    waiting.sendall(resp("BLPOP", table, 0))
    own_server.await_waiters(table, 1)
    own_server.redis().shutdown()
    assert own_server.process.wait(20) == 0
    assert read_to_end(waiting) == b""


def test_an_address_is_logged_as_information_and_not_as_an_error(own_server):
    own_server.run("CREATE TABLE logs")
    own_server.run("SET LOG_DEST 'logs'")
    own_server.run("CREATE SERVER REDIS told ({Bind: '127.0.0.1:0'})")
    own_server.run("SET LOG_LEVEL 'error'")
    own_server.run("CREATE SERVER REDIS untold ({Bind: '127.0.0.1:0'})")
    lines = own_server.run("SELECT level, source FROM logs")
    assert lines == [{"level": "info", "source": "server told"}]


@pytest.mark.parametrize("is_fixed", [False, True])
def test_localhost_is_both_loopback_addresses(launch, is_fixed):
    bind = f"localhost:{free_port() if is_fixed else 0}"
    server = launch(f"CREATE SERVER REDIS both ({{Bind: '{bind}'}})")
    [shown] = eventually(lambda: server.run("SHOW SERVERS LIKE 'both'"))
    port = int(shown["Address"].rpartition(":")[2])
    for host in ("127.0.0.1", "::1"):
        assert server.keep(redis.Redis(host, port)).ping()
    server.run("DROP SERVER both")
    server.run(f"CREATE SERVER REDIS six ({{Bind: '[::1]:{port}'}})")
    with pytest.raises(redis.ResponseError, match="in use"):
        server.run(f"CREATE SERVER REDIS both ({{Bind: 'localhost:{port}'}})")
    assert not is_listening(port)


def test_a_closed_connection_leaves_nothing_for_the_garbage_collector(db):
    reactor = MemoryReactor()
    poller = ReadPoller(reactor, db.context.base, db.context.clock, 2**20)
    server = new_server("r", "REDIS", RedisOptions(), db.context, poller)
    server.listen(Ports(server, "127.0.0.1:0", [*open_sockets("127.0.0.1:0", {}).values()]))
    gc.collect()
    gc.disable()
    try:
        with socket.create_connection(("127.0.0.1", int(server.address.split(":")[1]))) as link:
            link.sendall(b"RPUSH t a\r\n")
            eventually(lambda: poller.doRead() or select.select([link], [], [], 0)[0])
            assert link.recv(16) == b":1\r\n"
        eventually(lambda: poller.doRead() or not server.clients())
        kinds = {type(each).__name__ for each in gc.get_objects()}
    finally:
        gc.enable()
        server.close()
        poller.close()
    assert "RespConnection" not in kinds
