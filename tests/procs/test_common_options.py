"""The options that every proc has, and the order of stages, through real clients."""

import gzip
import json
import time
from base64 import b64encode
from datetime import datetime, timedelta
from zoneinfo import ZoneInfo

import pytest
import redis

from tests.support.process import eventually
from tests.support.wire import expect, resp

KEY = "correct horse"


def test_a_case_on_metadata_follows_the_session_and_the_statement(g):
    g.proc("DEFLECT_WRITE", Dest=g.b, CaseQuery="SELECT * FROM $metadata WHERE env = 'test'")
    cursor, insert = g.server.mysql().cursor(), f"INSERT INTO {g.a} (n) VALUES (%s)"
    cursor.execute('/* METADATA ({"env": "test"}); */ ' + insert, [1])
    cursor.execute(insert, [2])
    cursor.execute('/* METADATA ({"env": "test"}); */')
    cursor.execute(insert, [3])
    g.push({"n": 4})
    assert (g.held(g.a), g.held(g.b)) == ([{"n": 2}, {"n": 4}], [{"n": 1}, {"n": 3}])


def test_a_case_on_the_connection(g):
    case = (
        "SELECT * FROM $connection WHERE Protocol = 'MYSQL' AND User = 'test' AND Host LIKE '127.%'"
    )
    g.proc("DEFLECT_WRITE", Dest=g.b, CaseQuery=case)
    g.push({"n": 1})
    g.server.mysql().cursor().execute(f"INSERT INTO {g.a} (n) VALUES (2)")
    assert (g.held(g.a), g.held(g.b)) == ([{"n": 1}], [{"n": 2}])


def test_a_case_on_a_table_pops_nothing_and_sees_each_earlier_push_of_a_pipeline(g):
    g.proc("DEFLECT_WRITE", Dest=g.b, CaseQuery=f"SELECT * FROM {g.a} LIMIT 1, 1")
    pipeline = g.client.pipeline(transaction=False)
    for _ in range(5):
        pipeline.rpush(g.a, "x")
    assert pipeline.execute() == [1, 2, 1, 2, 3]


def test_enabled_is_altered_live_and_counters_outlast_it(g):
    proc = g.proc("DEFLECT_WRITE", Dest=g.b, Enabled=False)
    for enabled in (True, False, True):
        g.push({})
        g.server.run(f"ALTER PROC {proc} ({json.dumps({'Enabled': enabled})})")
    assert (len(g.held(g.a)), len(g.held(g.b)), g.status(proc)["Matched"]) == (2, 1, 1)


@pytest.mark.parametrize(("hours", "inside"), [((-1, 1), True), ((1, -1), False), ((2, 1), True)])
def test_a_time_window(g, hours, inside):
    now = datetime.now(ZoneInfo("Asia/Kolkata"))
    start, end = (f"{now + timedelta(hours=each):%H:%M}" for each in hours)
    g.proc("DEFLECT_WRITE", Dest=g.b, StartTime=start, EndTime=end, TimeZone="Asia/Kolkata")
    g.push({})
    assert len(g.held(g.b)) == inside


def test_post_wait_delays_that_request_only(g):
    proc = g.proc("MIRROR_WRITE", Dest=g.b, CaseQuery="slow = 1", PostWaitMs=500)
    slow, began = g.server.socket(), time.monotonic()
    slow.sendall(resp("RPUSH", g.a, '{"slow": 1}'))
    eventually(lambda: g.status(proc)["Matched"])
    assert g.push({}) == 2
    expect(slow, b":1\r\n")
    assert time.monotonic() - began >= 0.5


EXPOSING = ("DEFLECT_WRITE", "MIRROR_WRITE", "DEFLECT_WRITE_ON_FULL_TABLE", "MIRROR_ON_READ")


def test_write_stages_run_in_the_specified_order_whatever_the_order_of_creation(g):
    overflow, replies = g.server.table(), g.server.table()
    kinds = {
        "DEFLECT_WRITE": {"Dest": g.c, "CaseQuery": "stop >= 3"},
        "BUFFER_CATCH": {"CaseQuery": "stop >= 2"},
        "WRITE_OFFLINE": {"CaseQuery": "stop >= 1"},
        "MIRROR_WRITE": {"Dest": g.b, "CaseQuery": "step IS NULL AND v IS NOT NULL"},
        "GUNZIP_WRITE": {"GunzipFields": "v", "CaseQuery": "step IS NULL", "Patch": {"step": 1}},
        "GZIP_WRITE": {"GzipFields": "x", "CaseQuery": "step = 1", "Patch": {"step": 2}},
        "DECRYPT_WRITE": {
            "DecryptFields": "x",
            "DecryptKey": KEY,
            "CaseQuery": "step = 2",
            "Patch": {"step": 3},
        },
        "ENCRYPT_WRITE": {
            "EncryptFields": "x",
            "EncryptKey": KEY,
            "CaseQuery": "step = 3",
            "Patch": {"step": 4},
        },
        "AUTO_REPLY": {"Dest": replies, "CaseQuery": "step = 4"},
        "DEFLECT_WRITE_ON_FULL_TABLE": {"Dest": overflow},
    }
    g.push(*[{}] * 5)
    for kind in reversed(kinds):
        g.proc(kind, **kinds[kind], **({"Plaintext": True} if kind in EXPOSING else {}))
    zipped = {"v": b64encode(gzip.compress(b"v")).decode()}
    g.push({"stop": 3}, {"stop": 2}, zipped)
    with pytest.raises(redis.ResponseError, match="offline"):
        g.push(zipped | {"stop": 1})
    assert [g.held(table) for table in (g.c, f"@{g.a}", g.b, overflow)] == [
        [{"stop": 3}],
        [{"stop": 2}],
        [zipped],
        [{"v": "v", "step": 4}],
    ]
    assert len(g.held(replies)) == 1
    [plan] = g.server.run(f"EXPLAIN RPUSH {g.a} 'x'")
    assert [line.split()[0] for line in plan["Procs"]] == list(kinds)


def test_read_stages_run_in_the_specified_order_whatever_the_order_of_creation(g):
    stop = "SELECT * FROM $metadata WHERE stop >= {}".format
    kinds = {
        "DEFLECT_READ": {"Dest": g.c, "CaseQuery": stop(3)},
        "READ_OFFLINE": {"CaseQuery": stop(2)},
        "READ_ONLY": {"CaseQuery": stop(1)},
        "READ_REDUCE": {"ReduceKey": "k"},
        "DEFLECT_READ_ON_EMPTY_RESPONSE": {"Dest": g.b},
        "MIRROR_ON_READ": {"Dest": g.c},
        "GUNZIP_ON_READ": {"GunzipFields": "x", "CaseQuery": "step IS NULL", "Patch": {"step": 1}},
        "GZIP_ON_READ": {"GzipFields": "x", "CaseQuery": "step = 1", "Patch": {"step": 2}},
        "DECRYPT_ON_READ": {
            "DecryptFields": "x",
            "DecryptKey": KEY,
            "CaseQuery": "step = 2",
            "Patch": {"step": 3},
        },
        "ENCRYPT_ON_READ": {
            "EncryptFields": "x",
            "EncryptKey": KEY,
            "CaseQuery": "step = 3",
            "Patch": {"step": 4},
        },
    }
    for kind in reversed(kinds):
        g.proc(kind, **kinds[kind], **({"Plaintext": True} if kind in EXPOSING else {}))
    g.push({"k": 1}, {"k": 1}, table=g.b)

    def read(stop):
        return g.server.run(f"/* METADATA ({{stop: {stop}}}) */ SELECT k, step FROM {g.a}")

    assert read(3) == []
    with pytest.raises(redis.ResponseError, match="offline"):
        read(2)
    # The fallback comes after the reduction, and before the mirror and the transforms.
    assert read(1) == read(0) == [{"k": 1, "step": 4}] * 2
    assert (g.held(g.b), g.held(g.c)) == ([], [{"k": 1}] * 2)
    [plan] = g.server.run(f"EXPLAIN SELECT * FROM {g.a}")
    assert [line.split()[0] for line in plan["Procs"]] == list(kinds)


def test_a_key_is_never_shown(g):
    g.proc("ENCRYPT_WRITE", EncryptFields="s", EncryptKey=KEY)
    with pytest.raises(redis.ResponseError) as caught:
        g.proc("ENCRYPT_WRITE", EncryptFields="s", EncryptKey=[KEY])
    assert KEY not in f"{g.server.run('SHOW PROCS')} {caught.value} {g.server.stderr}"
