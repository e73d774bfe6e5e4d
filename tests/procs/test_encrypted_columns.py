"""A column that a proc encrypts is not exposed by a move, a buffer, a worker or a definition."""

import json

import pytest
import redis

from tests.support.local import Local
from tests.support.process import SERVERS, eventually
from tests.workers.test_worker import Scripted, start
from uniform.actors.worker.pipeline import PermanentError
from uniform.grammar.errors import UniformError

PIN = "pin-4711-0815"


@pytest.fixture(autouse=True)
def sink(db):
    db.sinks["w"] = Scripted(db)


def proc(kind, name, table, **options):
    return f"CREATE PROC {kind} {name} ({json.dumps({'Src': table} | options)})"


def encrypt(table="t", kind="ENCRYPT_WRITE", fields="pin", **options):
    return proc(kind, f"seal_{table}", table, EncryptFields=fields, EncryptKey="k", **options)


def decrypt(table="t", key="k"):
    return proc("DECRYPT_ON_READ", f"open_{table}", table, DecryptFields="pin", DecryptKey=key)


def on_disk(server):
    return b"".join(path.read_bytes() for path in server.folder.rglob("*") if path.is_file())


def test_a_row_that_a_worker_gives_up_on_stays_encrypted_on_disk_and_through_redrive(launch):
    server = launch(f"CREATE TABLE t; CREATE TABLE dead; {encrypt()}; {decrypt()};")
    server.push("t", {"pin": PIN, "note": "in-the-clear"})
    server.start_worker("PUSH_TO_HTTP", "t", Url="http://127.0.0.1:1", DestTable="dead", Retries=0)
    server.await_worker("t", Diverted=1)
    server.drop_workers()
    [dead] = server.run("PEEK * FROM dead")
    assert server.run("REDRIVE dead") == 1
    assert server.run("PEEK pin FROM t") == [{"pin": PIN}]
    server.run("DROP PROC open_t")
    assert server.run("PEEK pin FROM t") == [{"pin": dead["pin"]}]
    assert (b"in-the-clear" in on_disk(server), PIN.encode() in on_disk(server)) == (True, False)


@pytest.mark.parametrize("sealing", [["t", "dead"], ["dead"]])
def test_a_failed_row_passes_the_procs_of_dest_table_and_is_encrypted_once(db, sealing):
    db.run("CREATE TABLE dead", *map(encrypt, sealing[::-1]), *map(decrypt, sealing))
    db.push("t", {"n": 0, "pin": PIN})
    start(db, faults={0: [PermanentError("no")]}, DestTable="dead")
    assert db.column("PEEK * FROM dead", "pin") == [PIN]
    db.run("DROP PROC open_dead")
    assert db.column("PEEK * FROM dead", "pin") != [PIN]


@pytest.mark.parametrize("dest", ["dead", ""])
def test_with_a_wrong_key_a_worker_fails_the_row(db, dest):
    db.run("CREATE TABLE dead", encrypt(), decrypt(key="wrong"))
    db.push("t", {"n": 0, "pin": PIN}, {"n": 1, "u_error": "an earlier failure"})
    sink = start(db, Burst=2, DestTable=dest)
    assert (sink.got, db.worker()["Failed"]) == ([1], 1)
    assert "the key is wrong" in db.worker()["LastError"]
    db.run("DROP WORKER w", "ALTER PROC open_t ({DecryptKey: 'k'})", "REDRIVE dead")
    db.advance(5000)
    [row] = db.run("SELECT * FROM t")
    assert (row["pin"], sorted(row)) == (PIN, ["n", "pin", "u_created_at", "u_id"])


BUFFERED = "CREATE TABLE b ({BufferSize: 9})", proc("BUFFER_CATCH", "hold", "b")


def test_a_buffered_row_is_encrypted_on_disk_and_only_once_in_its_table(launch):
    server = launch(";".join([*BUFFERED, encrypt("b"), decrypt("b"), ""]))
    server.push("b", {"pin": PIN, "note": "in-the-clear"})
    server.crash_and_restart()
    server.start_worker("BUFFER_APPL", "b")
    [row] = eventually(lambda: server.run("SELECT * FROM b"))
    assert (row["pin"], sorted(row)) == (PIN, ["note", "pin", "u_created_at", "u_id"])
    assert (b"in-the-clear" in on_disk(server), PIN.encode() in on_disk(server)) == (True, False)


@pytest.mark.parametrize("query", ["", "SELECT pin FROM @b"])
def test_rows_buffered_in_the_clear_or_not_meet_the_later_stages_alike(db, query):
    db.run(*BUFFERED, proc("MIRROR_WRITE", "m", "b", Dest="t", CaseQuery="pin = 7", Plaintext=True))
    db.push("b", {"pin": 7, "u_sealed": ["pin"]})
    db.run(encrypt("b"))
    db.push("b", {"pin": 7})
    assert [pin == 7 for pin in db.column("PEEK * FROM @b", "pin")] == [True, False]
    db.start_worker("BUFFER_APPL", "apply", Table="b", Burst=2, Query=query)
    assert 7 not in db.column("PEEK * FROM b", "pin")
    db.run(decrypt("b"))
    assert db.column("SELECT * FROM b", "pin") == db.column("SELECT * FROM t", "pin") == [7, 7]


@pytest.mark.parametrize("change", ["ALTER PROC seal_b ({EncryptKey: 'new'})", "DROP PROC seal_b"])
def test_a_buffered_row_whose_key_is_gone_stays_in_the_buffer(db, change):
    db.run(*BUFFERED, encrypt("b"), "INSERT INTO b (pin) VALUES (7)", change)
    db.start_worker("BUFFER_APPL", "apply", Table="b")
    assert "ENCRYPT_WRITE" in db.worker("apply")["LastError"]
    assert (db.status("b")["Ready"], db.status("b")["Buffered"]) == (0, 1)


def test_a_buffered_row_that_is_diverted_is_redriven_encrypted(db):
    db.run(*BUFFERED, encrypt("b"), decrypt("b"), proc("WRITE_OFFLINE", "off", "b"))
    db.push("b", {"pin": PIN})
    db.start_worker("BUFFER_APPL", "apply", Table="b", DestTable="t", Retries=0)
    assert db.column("PEEK * FROM t", "pin") != [PIN]
    db.run("DROP PROC off", "REDRIVE t")
    assert [(row["pin"], len(row)) for row in db.run("SELECT * FROM b")] == [(PIN, 3)]


def way_out(kind, **more):
    """The statement by which rows of b reach t."""
    if kind == "DeadLetterTable":
        return f"ALTER TABLE b ({json.dumps({'MaxAttempts': 1, kind: 't'} | more)})"
    if kind == "DestTable":
        return f"START WORKER PUSH_TO_STDOUT w ({json.dumps({'Table': 'b', kind: 't'} | more)})"
    return proc(kind, "out", "b", Dest="t", **more)


BEFORE_ENCRYPT_WRITE = ["MIRROR_WRITE", "DEFLECT_WRITE"]
AS_STORED = ["DEFLECT_WRITE_ON_FULL_TABLE", "MIRROR_ON_READ", "DeadLetterTable", "DestTable"]
EXPOSING = [("ENCRYPT_WRITE", kind) for kind in BEFORE_ENCRYPT_WRITE] + [
    ("ENCRYPT_ON_READ", kind) for kind in BEFORE_ENCRYPT_WRITE + AS_STORED
]


def refused(db, statement):
    with pytest.raises(UniformError, match=r'would expose .*encrypted column.*"Plaintext": true'):
        db.run(statement)


@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize(("sealing", "kind"), EXPOSING)
def test_a_way_out_that_exposes_a_column_is_refused_in_either_order(db, sealing, kind, order):
    first, second = [encrypt("b", sealing), way_out(kind)][::order]
    db.run("CREATE TABLE b", first)
    before = db.run("SHOW PLAYBOOK")
    refused(db, second)
    assert db.run("SHOW PLAYBOOK") == before


@pytest.mark.parametrize(("sealing", "kind"), EXPOSING)
def test_plaintext_allows_it_for_as_long_as_it_is_said(db, sealing, kind):
    db.run("CREATE TABLE b", encrypt("b", sealing, "*"), way_out(kind, Plaintext=True))
    if kind != "DestTable":
        what = "TABLE b" if kind == "DeadLetterTable" else "PROC out"
        refused(db, f"ALTER {what} ({{Plaintext: false}})")


@pytest.mark.parametrize(("sealing", "kind"), EXPOSING)
def test_a_destination_that_encrypts_too_needs_no_plaintext_and_must_go_on(
    db, monkeypatch, sealing, kind
):
    db.run("CREATE TABLE b", way_out(kind), encrypt("t", sealing, "*"), encrypt("b", sealing))
    refused(db, "DROP PROC seal_t")
    for change in ("Enabled: false", "EncryptFields: 'x'", "CaseQuery: 'n = 1'"):
        refused(db, f"ALTER PROC seal_t ({{{change}}})")
    for name in "TB":
        monkeypatch.setenv(f"UNIFORM_PROC_SEAL_{name}_ENCRYPTKEY", "k")
    twin = Local()
    twin.sinks = db.sinks
    twin.run(*db.column("SHOW PLAYBOOK", "Playbook"))


@pytest.mark.parametrize("kind", AS_STORED)
def test_rows_that_leave_as_stored_do_not_expose_what_is_stored_encrypted(db, kind):
    db.sinks["w"] = Scripted(db, faults={0: [PermanentError("no")]})
    db.run("CREATE TABLE b ({Size: 1})", encrypt("b"), decrypt("b"), way_out(kind))
    db.push("b", {"n": 0, "pin": PIN})
    if kind == "DEFLECT_WRITE_ON_FULL_TABLE":
        db.push("b", {"n": 1, "pin": PIN})
    elif kind != "DestTable":
        db.run("SELECT * FROM b LEASE 100")
    db.advance(1000)
    [pin] = db.column("PEEK * FROM t", "pin")
    assert pin not in (PIN, None)


def test_a_patch_that_removes_the_column_exposes_nothing(db):
    db.run("CREATE TABLE b", encrypt("b"), way_out("MIRROR_WRITE", Patch={"pin": None}))
    refused(db, "ALTER PROC out ({Patch: ''})")


def test_less_direct_ways_out_are_refused_too(db):
    db.run("CREATE TABLE b ({BufferSize: 1})", "CREATE TABLE s", encrypt("s"), decrypt("s"))
    db.run(proc("DEFLECT_READ_ON_EMPTY_RESPONSE", "back", "b", Dest="s"))
    refused(db, way_out("MIRROR_ON_READ"))
    pull = {"Mode": "1_WAY_PULL", "Table": "s", "Host": "127.0.0.1:1", "DestTable": "t"}
    refused(db, f"START WORKER MYSQL_DATA_TRANSFER w ({json.dumps(pull)})")
    db.run(encrypt("b", "ENCRYPT_ON_READ"))
    refused(db, BUFFERED[1])


@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize("fields", ["pin", "*"])
@pytest.mark.parametrize("sealing", ["ENCRYPT_WRITE", "ENCRYPT_ON_READ"])
def test_a_unique_index_on_an_encrypted_column_is_always_refused(db, sealing, fields, order):
    index = "CREATE INDEX {0} ({{Table: 't', Key: '{0}', Unique: true}})".format
    first, second = [encrypt("t", sealing, fields), index("pin")][::order]
    db.run("ALTER TABLE t ({Plaintext: true})", index("u_id"), first)
    with pytest.raises(UniformError, match="index pin cannot be unique on pin"):
        db.run(second)


def test_a_folder_whose_own_definitions_expose_a_column_still_starts(launch):
    server = launch("CREATE TABLE dead; CREATE TABLE t;")
    server.run("ALTER TABLE t ({MaxAttempts: 1, DeadLetterTable: 'dead'})")
    server.run("CREATE INDEX i ({Table: 't', Key: 'pin', Unique: true})")
    server.crash_and_restart(f"{SERVERS} CREATE TABLE t; {encrypt('t', 'ENCRYPT_ON_READ')};")
    assert "would expose" in server.stderr
    assert "cannot be unique" in server.stderr
    server.run("DROP INDEX i")
    server.run("ALTER TABLE t ({Plaintext: true})")
    with pytest.raises(redis.ResponseError, match="would expose"):
        server.run("ALTER TABLE t ({Plaintext: false})")


@pytest.mark.parametrize("fields", ["pin", "*"])
@pytest.mark.parametrize("verb", ["SELECT *", "PEEK *", "SELECT COUNT(*)", "DELETE"])
def test_a_where_cannot_guess_at_a_column_that_is_encrypted_on_read(db, verb, fields):
    untrusted = "SELECT * FROM $metadata WHERE trusted IS NULL"
    db.run(encrypt("t", "ENCRYPT_ON_READ", fields, CaseQuery=untrusted))
    db.push("t", {"pin": PIN})
    guess = f"{verb} FROM t WHERE u_id = 'x' OR pin LIKE 'pin-4%'"
    with pytest.raises(UniformError, match="WHERE cannot test pin"):
        db.run(f"/* METADATA ({{a: 1}}) */ {guess}")
    db.run(f"/* METADATA ({{a: 1}}) */ {verb} FROM t WHERE u_id = 'x'")
    assert db.run(f"/* METADATA ({{trusted: 1}}) */ {guess}") not in (0, [])


def test_a_pull_fails_a_row_that_the_far_end_cannot_decrypt(launch):
    tables = "CREATE TABLE t; CREATE TABLE near; CREATE TABLE dead"
    server = launch(f"{tables}; {encrypt()}; {decrypt(key='wrong')};")
    server.push("t", {"n": 0, "pin": PIN}, {"n": 1, "u_error": "an earlier failure"})
    far = {"Mode": "1_WAY_PULL", "RemoteTable": "t", "Host": f"127.0.0.1:{server.mysql_port}"}
    server.start_worker("MYSQL_DATA_TRANSFER", "near", RetryDelayMs=50, **far)
    eventually(lambda: server.worker("near")["Failed"] and server.worker("near")["Delivered"])
    assert "the key is wrong" in server.worker("near")["LastError"]
    assert (server.run("PEEK n FROM near"), server.status("t")["Inserted"]) == ([{"n": 1}], 2)
    server.drop_workers()
    server.start_worker("MYSQL_DATA_TRANSFER", "near", DestTable="dead", **far)
    server.await_worker("near", Diverted=1)
    server.drop_workers()
    assert server.run("REDRIVE dead TO t") == 1
    server.run("ALTER PROC open_t ({DecryptKey: 'k'})")
    [row] = server.run("SELECT * FROM t")
    assert (row["pin"], sorted(row)) == (PIN, ["n", "pin", "u_created_at", "u_id"])
