"""Each write-side proc, through real clients."""

import gzip
import json
from base64 import b64decode, b64encode

import pymysql
import pytest
import redis

from tests.support.process import ROOT
from uniform.grammar.errors import UniformError
from uniform.grammar.limits import LIMITS

KEY = "correct horse"


def test_deflect_write_moves_a_row_by_the_first_match(g):
    g.proc("DEFLECT_WRITE", Dest=g.b, CaseQuery="n > 1", Patch='{"by": "first", "x": null}')
    g.proc("DEFLECT_WRITE", Dest=g.c, CaseQuery="SELECT * FROM $record WHERE n > 0")
    cursor = g.server.mysql().cursor()
    assert cursor.execute(f"INSERT INTO {g.a} (n, x) VALUES (2, 1), (0, 1), (1, 1)") == 3
    assert list(map(g.held, (g.a, g.b, g.c))) == [
        [{"n": 0, "x": 1}],
        [{"n": 2, "by": "first"}],
        [{"n": 1, "x": 1}],
    ]


def test_a_split_push_that_is_refused_says_how_many_rows_were_stored(g):
    proc = g.proc("DEFLECT_WRITE", Dest=g.server.table(Size=1), CaseQuery="n > 0")
    with pytest.raises(redis.ResponseError, match=r"Table full.*the first 3 of 5 rows were stored"):
        g.push(*({"n": n} for n in (0, 1, 0, 1, 0)))
    assert (len(g.held(g.a)), g.status(proc)["Failed"]) == (2, 1)


def test_a_loop_of_deflects_is_refused_with_its_path(g):
    g.proc("DEFLECT_WRITE", Dest=g.b)
    g.proc("DEFLECT_WRITE", Src=g.b, Dest=g.a, CaseQuery="n = 1")
    with pytest.raises(redis.ResponseError, match=f"64 hops.*{g.a} -> {g.b} -> {g.a}"):
        g.push({"n": 1})
    assert (g.push({"n": 2}), g.held(g.b)) == (1, [{"n": 2}])


def test_buffer_catch_holds_rows_and_their_keys_in_front_of_the_table(g):
    g.server.run(f'CREATE INDEX {g.a} ({{"Table": "{g.a}", "Key": "n", "Unique": true}})')
    g.proc("BUFFER_CATCH", CaseQuery="direct IS NULL")
    g.push({"n": 1}, {"n": 2})
    for row, cause in [({"n": 3}, "Table full"), ({"n": 1, "direct": 1}, "Duplicate key")]:
        with pytest.raises(redis.ResponseError, match=cause):
            g.push(row)
    assert g.server.status(g.a).items() >= {"Ready": 0, "Buffered": 2}.items()
    assert g.server.run(f"SELECT n FROM @{g.a}") == [{"n": 1}, {"n": 2}]
    assert g.push({"n": 1, "direct": 1}) == 1


def test_write_offline_refuses_a_whole_push(g):
    g.proc("WRITE_OFFLINE", CaseQuery="n = 2")
    with pytest.raises(pymysql.MySQLError, match=r"1290.*offline for writes"):
        g.server.mysql().cursor().execute(f"INSERT INTO {g.a} (n) VALUES (1), (2)")
    assert g.push({"n": 1}) == 1


def test_mirror_write_copies_by_every_match_and_patches_only_the_copy(g):
    g.proc("MIRROR_WRITE", Dest=g.b, Patch={"tags": {"copy": True}})
    g.proc("MIRROR_WRITE", Dest=g.c)
    g.push({"tags": {"n": 1}})
    [original], [copy], [other] = (g.server.run(f"SELECT * FROM {t}") for t in (g.a, g.b, g.c))
    assert original == other == copy | {"tags": {"n": 1}}
    assert copy["tags"] == {"n": 1, "copy": True}


def test_a_dropped_copy_is_counted_and_a_refused_write_leaves_no_copy(g):
    small = g.server.table(Size=1)
    proc = g.proc("MIRROR_WRITE", Dest=small, BestEffort=True)
    g.proc("MIRROR_WRITE", Dest=g.b)
    assert g.push({}, {}, {}) == 3
    with pytest.raises(redis.ResponseError, match="Table full"):
        g.push({}, {}, {})
    assert g.status(proc).items() >= {"Matched": 3, "Failed": 2}.items()
    assert ("Table full" in g.status(proc)["LastError"], len(g.held(g.b))) == (True, 3)


def test_gzip_write_is_plain_gzip_and_gunzip_write_undoes_it(g):
    g.proc("GZIP_WRITE", GzipFields="text, u_body")
    g.proc("GUNZIP_WRITE", Src=g.b, GunzipFields=["text", "u_body"])
    row = {"text": "é", "u_body": "/wA=", "n": 1}
    g.push(row)
    [zipped] = g.held(g.a)
    assert [gzip.decompress(b64decode(zipped[k])) for k in ("text", "u_body")] == [
        "é".encode(),
        b"\xff\0",
    ]
    g.push(zipped, table=g.b)
    assert g.held(g.b) == [row]


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"plain", "not whole, valid gzip"),
        (gzip.compress(bytes(LIMITS.gunzip_bytes + 1)), "would pass"),
    ],
    ids=["not gzip", "a bomb"],
)
def test_what_cannot_be_gunzipped_is_refused(g, data, cause):
    g.proc("GUNZIP_WRITE", GunzipFields="*")
    with pytest.raises(redis.ResponseError, match=cause):
        g.client.rpush(g.a, data)
    assert g.held(g.a) == []


def test_encrypt_write_and_decrypt_write_give_back_each_values_type(g):
    g.proc("ENCRYPT_WRITE", EncryptFields="*", EncryptKey=KEY)
    g.proc("DECRYPT_WRITE", Src=g.b, DecryptFields="*", DecryptKey=KEY)
    row = {"n": 7, "s": "7", "j": [True], "u_body": "/wA=", "u_priority": 1}
    g.push(row, row)
    first, second = g.held(g.a)
    assert [name for name in row if first[name] == second[name]] == ["u_priority"]
    g.push(first, table=g.b)
    assert g.held(g.b) == [row]


@pytest.mark.parametrize("changed", [None, 0, 5, 20, -1], ids=lambda at: f"byte {at}")
def test_a_wrong_key_or_a_changed_byte_refuses_the_write(g, changed):
    g.proc("ENCRYPT_WRITE", EncryptFields="s", EncryptKey=KEY)
    g.proc(
        "DECRYPT_WRITE", Src=g.b, DecryptFields="s", DecryptKey="other" if changed is None else KEY
    )
    g.push({"s": "secret"})
    sealed = bytearray(b64decode(g.held(g.a)[0]["s"]))
    if changed is not None:
        sealed[changed] ^= 1
    with pytest.raises(redis.ResponseError, match="cannot decrypt s"):
        g.push({"s": b64encode(sealed).decode()}, table=g.b)


def test_the_manuals_recipe_decrypts_a_value(g):
    g.proc("ENCRYPT_WRITE", EncryptFields="s", EncryptKey=KEY)
    g.push({"s": {"card": 4242}})
    recipe = {}
    exec((ROOT / "docs/encryption.md").read_text().split("```python")[1].split("```")[0], recipe)
    assert recipe["decrypt"](g.held(g.a)[0]["s"], KEY) == {"card": 4242}


@pytest.mark.parametrize("store", [True, False])
def test_auto_reply(g, store):
    g.proc(
        "AUTO_REPLY", Dest=g.b, ReplyStatus=201, ReplyBody="b2s=", Store=store, Patch={"Via": "x"}
    )
    g.push({"u_id": "mine"})
    assert g.held(g.b) == [{"u_reply_id": "mine", "Status": 201, "u_body": "b2s=", "Via": "x"}]
    assert len(g.held(g.a)) == store


def test_auto_reply_does_not_answer_for_a_request_that_was_not_stored(g):
    g.proc("AUTO_REPLY", Dest=g.b)
    with pytest.raises(redis.ResponseError, match="Table full"):
        g.push(*[{}] * 6)
    assert g.held(g.b) == []


def test_deflect_write_on_full_table_takes_only_what_does_not_fit(g):
    g.proc("DEFLECT_WRITE_ON_FULL_TABLE", Dest=g.b)
    pipeline = g.client.pipeline(transaction=False)
    for n in range(11):
        pipeline.rpush(g.a, json.dumps({"n": n}))
    *_, last = pipeline.execute(raise_on_error=False)
    assert [row["n"] for row in g.held(g.a) + g.held(g.b)] == list(range(10))
    assert f"Table full: '{g.b}'" in str(last)


def test_a_transaction_keeps_its_order_through_procs(g):
    g.proc("DEFLECT_WRITE", Dest=g.b)
    assert g.client.pipeline().rpush(g.a, "x").lpop(g.b).llen(g.b).execute() == [1, b"x", 0]


_MEMBERS = gzip.compress(b"ab") + bytes(5000) + gzip.compress(b"cd" * 9000, 0) + bytes(3)


@pytest.mark.parametrize("data", [_MEMBERS, b"", _MEMBERS[:-4], _MEMBERS + b"x", b"\0" + _MEMBERS])
def test_gunzip_takes_what_pythons_gzip_does(db, data):
    db.run("CREATE PROC GUNZIP_WRITE z ({Src: 't', GunzipFields: 'v'})")
    try:
        expected = gzip.decompress(data).decode()
    except (OSError, EOFError):
        with pytest.raises(UniformError, match="not whole, valid gzip"):
            db.push("t", {"v": b64encode(data).decode()})
    else:
        db.push("t", {"v": b64encode(data).decode()})
        assert db.column("SELECT * FROM t", "v") == [expected]
