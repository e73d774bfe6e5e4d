"""Each read-side proc, for each way of reading, through real clients."""

import gzip
import json
from base64 import b64decode, b64encode
from concurrent.futures import ThreadPoolExecutor

import pymysql
import pytest
import redis

from tests.procs.conftest import own

KEY = "correct horse"


def by_select(g):
    cursor = g.server.mysql(cursorclass=pymysql.cursors.DictCursor).cursor()
    cursor.execute(f"SELECT * FROM {g.a} LIMIT 1")
    return cursor.fetchall()


def by_lease(g):
    rows = g.server.run(f"SELECT * FROM {g.a} LIMIT 1 LEASE 60000")
    for row in rows:
        assert row.pop("u_attempt") == 1
        g.client.execute_command("ACK", g.a, row.pop("u_receipt"))
    return rows


WAYS = {
    "SELECT": by_select,
    "RPOP": lambda g: [json.loads(row) for row in filter(None, [g.client.rpop(g.a)])],
    "BLPOP": lambda g: [json.loads(row) for row in (g.client.blpop([g.a], 0.05) or [])[1:]],
    "LEASE": by_lease,
}


@pytest.fixture(params=WAYS)
def read(request, g):
    return lambda: list(map(own, WAYS[request.param](g)))


def depth(g, table):
    status = g.server.status(table)
    return status["Ready"] + status["Leased"]


def test_deflect_read_follows_a_chain(g, read):
    g.proc("DEFLECT_READ", Dest=g.b, Patch={"via": "a"})
    g.proc("DEFLECT_READ", Src=g.b, Dest=g.c)
    g.push({"n": 0})
    g.push({"n": 1}, {"n": 2}, table=g.c)
    assert (read(), g.client.llen(g.a)) == ([{"n": 1, "via": "a"}], 1)
    assert (depth(g, g.a), depth(g, g.c)) == (1, 1)


def test_read_offline(g, read):
    g.push({})
    g.proc("READ_OFFLINE")
    with pytest.raises((redis.ResponseError, pymysql.MySQLError), match="offline for reads"):
        read()
    assert depth(g, g.a) == 1


def test_read_only(g, read):
    g.proc("READ_ONLY")
    g.proc("MIRROR_ON_READ", Dest=g.b)
    g.push({"n": 1})
    assert (read(), read(), g.held(g.b)) == ([{"n": 1}], [{"n": 1}], [])


def test_deflect_read_on_empty_response(g, read):
    g.proc("DEFLECT_READ_ON_EMPTY_RESPONSE", Dest=g.b)
    g.proc("DEFLECT_READ_ON_EMPTY_RESPONSE", Src=g.b, Dest=g.a)
    g.push({"n": 2}, table=g.b)
    g.push({"n": 1})
    assert (read(), read(), read(), depth(g, g.b)) == ([{"n": 1}], [{"n": 2}], [], 0)


def test_mirror_on_read(g, read):
    g.proc("MIRROR_ON_READ", Dest=g.b, Patch={"seen": 1})
    g.push({"n": 1}, {"n": 2})
    g.held(g.a)
    assert (read(), g.held(g.b), depth(g, g.a)) == ([{"n": 1}], [{"n": 1, "seen": 1}], 1)


def test_gzip_and_gunzip_on_read(g, read):
    g.proc("GZIP_ON_READ", GzipFields="plain")
    g.proc("GUNZIP_ON_READ", GunzipFields="zipped")
    g.push({"plain": "x", "zipped": b64encode(gzip.compress(b"y")).decode()})
    [row] = read()
    assert (gzip.decompress(b64decode(row["plain"])), row["zipped"]) == (b"x", "y")


def test_encrypt_and_decrypt_on_read(g, read):
    encrypting = g.proc("ENCRYPT_ON_READ", EncryptFields="s", EncryptKey=KEY)
    g.push({"s": "secret"})
    [sealed] = read()
    assert "secret" not in sealed["s"]
    g.server.run(f"DROP PROC {encrypting}")
    g.proc("DECRYPT_ON_READ", DecryptFields="s", DecryptKey=KEY)
    g.push(sealed)
    assert read() == [{"s": "secret"}]


def test_a_row_that_cannot_be_decoded_comes_as_stored_but_still_encrypted(g, read):
    g.proc("GUNZIP_ON_READ", GunzipFields="zipped")
    g.proc("DECRYPT_ON_READ", DecryptFields="bad", DecryptKey=KEY)
    g.proc("ENCRYPT_ON_READ", EncryptFields="s", EncryptKey=KEY)
    stored = {"zipped": b64encode(gzip.compress(b"y")).decode(), "bad": "AAAA"}
    g.push(stored | {"s": "secret"})
    [row] = read()
    assert ("cannot decrypt bad" in row.pop("u_error"), row.pop("s") != "secret") == (True, True)
    assert row == stored


def test_long_poll(g, read):
    g.proc("LONG_POLL", WaitMs=4000)
    assert g.server.run(f"SELECT * FROM {g.a} WAIT 0") == g.held(g.a) == []
    with ThreadPoolExecutor() as pool:
        # BLPOP keeps its own timeout, which here is short.
        reading = pool.submit(lambda: read() or by_select(g))
        g.server.await_waiters(g.a, 1)
        g.push({"n": 1})
        assert reading.result()[0]["n"] == 1


@pytest.mark.parametrize("lease", ["", "LEASE 60000"])
@pytest.mark.parametrize(("latest", "kept"), [(False, [0, 1, 2, 4]), (True, [1, 2, 3, 4])])
def test_read_reduce_consumes_duplicates_and_keeps_order(g, latest, kept, lease):
    g.proc("READ_REDUCE", ReduceKey="k", ReduceToLatest=latest)
    g.push(*({"n": n, "k": k} for n, k in enumerate([1, None, "1", 1.0, None])))
    assert [row["n"] for row in g.server.run(f"SELECT n FROM {g.a} {lease}")] == kept
    assert depth(g, g.a) == (4 if lease else 0)


@pytest.mark.parametrize(
    "look", ["PEEK s FROM {}", "PEEK * FROM {} WAIT 5", "LRANGE {} 0 -1", "REDRIVE {} TO {}"]
)
def test_no_look_gets_round_read_offline_or_encrypt_on_read(g, look):
    def seen():
        try:
            return str(g.client.execute_command(look.format(g.a, g.b)))
        except redis.ResponseError as refusal:
            return str(refusal)

    g.push({"s": "secret"})
    g.proc("ENCRYPT_ON_READ", EncryptFields="*", EncryptKey=KEY)
    assert "secret" not in seen()
    g.proc("READ_OFFLINE")
    assert ("offline" in seen(), g.held(g.b)) == (True, [])


def test_ping_offline_fails_ping_on_every_server_until_it_is_switched_off(own_server):
    over_resp, over_mysql = own_server.redis(), own_server.mysql()
    own_server.run("CREATE PROC PING_OFFLINE drain")
    for ping in (over_resp.ping, lambda: over_mysql.ping(reconnect=False)):
        with pytest.raises((redis.ResponseError, pymysql.MySQLError), match="offline"):
            ping()
    own_server.run('ALTER PROC drain ({"Key": "Enabled", "Value": "false"})')
    assert (over_resp.ping(), over_mysql.ping(reconnect=False)) == (True, None)
