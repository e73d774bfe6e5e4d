"""Clients from another machine, while there are no users."""

import http.client
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pymysql
import pytest
import redis

from tests.sqs.clients import Refused

FROM_AFAR = (sys.executable, Path(__file__).with_name("from_afar.py"))
PLAYBOOK = 'CREATE TABLE t; CREATE SERVER ADMIN a ({"Bind": "127.0.0.1:0"});'
WAYS_OUT = "CREATE USER.*Anonymous"


def get(server, protocol, path, headers=()):
    connection = server.keep(http.client.HTTPConnection("127.0.0.1", server.port_of(protocol)))
    connection.putrequest("GET", path)
    for name, value in headers:
        connection.putheader(name, value)
    connection.endheaders()
    response = connection.getresponse()
    return response.status, response.read().decode()


def test_each_protocol_refuses_them_and_names_both_ways_out(launch, connect):
    web = 'CREATE SERVER HTTP h ({"Bind": "127.0.0.1:0", "Table": "t"});'
    server = launch(PLAYBOOK + web, command=FROM_AFAR)
    for how in ({"protocol": 2}, {"protocol": 3}, {"protocol": 2, "password": "any"}):
        with pytest.raises(redis.AuthenticationError, match=WAYS_OUT):
            server.redis(retry=None, **how).rpop("t")
    with pytest.raises(pymysql.OperationalError, match=WAYS_OUT):
        server.mysql()
    with pytest.raises(Refused, match=f"AccessDenied.*{WAYS_OUT}"):
        connect("json", server.port_of("SQS")).list_queues()
    for path in ("/", "/metrics", "/api/rows?table=t"):
        status, text = get(server, "ADMIN", path)
        assert (status, "CREATE USER" in text, "Anonymous" in text) == (403, True, True)
    assert get(server, "ADMIN", "/healthz") == (200, "ok\n")
    assert get(server, "HTTP", "/")[0] == 202


def test_a_change_of_anonymous_holds_for_open_connections(launch):
    playbook = PLAYBOOK + "ALTER SERVER m ({Anonymous: 'admin'});"
    server = launch(playbook + "ALTER SERVER r ({Anonymous: 'read'});", command=FROM_AFAR)
    admin, client = server.mysql().cursor(), server.redis(retry=None, socket_timeout=20)
    with pytest.raises(redis.exceptions.NoPermissionError):
        client.rpush("t", "a")
    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(client.blpop, "t", 0)
        server.await_waiters("t", 1)
        admin.execute("ALTER SERVER r ({Anonymous: ''})")
        assert "Anonymous" in str(waiting.exception(20))
    admin.execute("ALTER SERVER r ({Anonymous: 'write'})")
    assert client.rpush("t", "a") == 1
    admin.execute("CREATE USER u ({Password: 'p', Role: 'read'})")
    with pytest.raises(redis.AuthenticationError, match="Authentication required"):
        client.rpush("t", "b")
    assert server.redis(username="u", password="p").lpop("t") == b"a"


def test_a_proxy_on_this_machine_does_not_make_its_clients_local(launch):
    server = launch(PLAYBOOK)
    for status, *headers in [
        (200, ("X-Forwarded-For", "127.0.0.1, ::1")),
        (200, ("Forwarded", 'for="[::1]:80";proto=https')),
        (403, ("X-Forwarded-For", "127.0.0.1, 203.0.113.7")),
        (403, ("X-Forwarded-For", "203.0.113.7"), ("X-Forwarded-For", "127.0.0.1")),
        (403, ("Forwarded", "for=127.0.0.1, proto=https; For=unknown")),
    ]:
        assert get(server, "ADMIN", "/metrics", headers)[0] == status
        assert get(server, "SQS", "/?Action=ListQueues", headers)[0] == status
    server.run("ALTER SERVER a ({Anonymous: 'read'})")
    assert get(server, "ADMIN", "/metrics", headers)[0] == 200


def test_a_server_without_logins_has_no_such_option(server, table):
    with pytest.raises(redis.ResponseError, match="Anonymous"):
        server.run(f"CREATE SERVER HTTP h ({{Table: '{table}', Anonymous: 'read'}})")
