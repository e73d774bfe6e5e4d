import http.client
import json
import ssl

import boto3
import pymysql
import pytest
import redis

from tests.support.certificates import Authority
from tests.support.process import read_to_end
from tests.support.programs import output_of, program
from uniform.protocols.fastcgi import requester

LARGE = "x" * 3_000_000


@pytest.fixture
def secured(server, table, authority):
    def secured(protocol, **options):
        options |= {"Bind": "127.0.0.1:0", "TlsCert": authority.pem, "TlsKey": authority.pem}
        server.run(f"CREATE SERVER {protocol} {table} ({json.dumps(options)})")
        return int(server.run(f"SHOW SERVERS LIKE '{table}'")[0]["Address"].partition(":")[2])

    yield secured
    server.run(f"DROP SERVER IF EXISTS {table}")


@pytest.fixture
def trusting(authority):
    return ssl.create_default_context(cafile=authority.file)


def test_resp(server, table, secured, authority, keep):
    port = secured("REDIS")
    client = keep(redis.Redis("127.0.0.1", port, ssl=True, ssl_ca_certs=authority.file))
    client.rpush(table, LARGE)
    assert (client.blpop(table)[1], client.ping()) == (LARGE.encode(), True)
    (plain := server.socket(port)).sendall(f"RPUSH {table} a\r\n".encode())
    assert (b":1" in read_to_end(plain), client.llen(table)) == (False, 0)


def test_a_waiter_that_hangs_up_takes_nothing(server, table, secured, trusting):
    with trusting.wrap_socket(
        server.socket(secured("REDIS")), server_hostname="127.0.0.1"
    ) as client:
        client.sendall(f"BLPOP {table} 0\r\n".encode())
        server.await_waiters(table, 1)
    server.push(table, {})
    server.await_waiters(table, 0)
    assert server.status(table)["Ready"] == 1


def test_mysql(table, secured, authority, trusting, keep):
    where = {"host": "127.0.0.1", "port": secured("MYSQL")}
    cursor = keep(pymysql.connect(**where, ssl=trusting)).cursor()
    cursor.execute(f"INSERT INTO {table} (s) VALUES (%s), ('b')", [LARGE])
    cursor.execute(f"SELECT s FROM {table} LIMIT 1")
    assert cursor.fetchall() == ((LARGE,),)
    checked = (f"--ssl-ca={authority.file}", "--ssl-verify-server-cert")
    command = (program("mariadb"), "--no-defaults", "-h127.0.0.1", f"-P{where['port']}", *checked)
    assert output_of(*command, "-Ne", f"SELECT s FROM {table}") == "b\n"
    with pytest.raises(pymysql.Error, match="requires TLS"):
        pymysql.connect(**where, ssl_disabled=True)


def test_a_transfer_between_uniforms(server, table, secured, authority):
    far = {"Host": f"127.0.0.1:{secured('MYSQL')}", "CaFile": authority.file}
    server.push(table, {"n": 1})
    server.start_worker(
        "MYSQL_DATA_TRANSFER",
        table,
        Mode="1_WAY_PUSH",
        RemoteTable=(other := server.table()),
        **far,
    )
    assert server.run(f"SELECT n FROM {other} WAIT 9000") == [{"n": 1}]


def test_http(server, table, secured, trusting, keep):
    client = keep(
        http.client.HTTPSConnection("127.0.0.1", secured("HTTP", Table=table), context=trusting)
    )
    client.request("POST", "/", LARGE)
    assert client.getresponse().status == 202
    assert server.run(f"SELECT REQUEST_SCHEME, HTTPS FROM {table}") == [
        {"REQUEST_SCHEME": "https", "HTTPS": "on"}
    ]


def test_fastcgi(server, table, secured, trusting):
    plain = server.socket(secured("FASTCGI", Table=table))
    with trusting.wrap_socket(plain, server_hostname="127.0.0.1") as client:
        client.sendall(requester.request({"REQUEST_METHOD": "POST"}, b"a"))
        assert b"Status: 202" in read_to_end(client)


def test_sqs(table, secured, authority):
    endpoint = f"https://127.0.0.1:{secured('SQS')}"
    keys = {"aws_access_key_id": "dummy", "aws_secret_access_key": "dummy"}
    sqs = boto3.client("sqs", "us-east-1", endpoint_url=endpoint, verify=authority.file, **keys)
    assert sqs.get_queue_url(QueueName=table)["QueueUrl"].startswith(endpoint)


def test_a_certificate_is_renewed_by_alter_and_a_bad_one_changes_nothing(
    server, table, secured, tmp_path, keep
):
    port, renewed = secured("REDIS"), Authority(tmp_path)
    server.run(f"ALTER SERVER {table} ({{TlsCert: '{renewed.pem}', TlsKey: ''}})")
    for path, cause in (
        (renewed.file, "PEM certificate and its private key"),
        ("/no", "cannot be read"),
    ):
        with pytest.raises(redis.ResponseError, match=cause):
            server.run(f"ALTER SERVER {table} ({{TlsCert: '{path}'}})")
    assert keep(redis.Redis("127.0.0.1", port, ssl=True, ssl_ca_certs=renewed.file)).ping()
