"""A value that was meant as a JSON object never slips past what looks for its columns."""

import pytest
import redis

from tests.procs.test_encrypted_columns import encrypt, proc
from uniform.grammar.errors import UniformError

MALFORMED = {
    rb'{"pin":"1234","note":"\ud83c"}': r"half of a surrogate pair \(byte 22\)",
    rb'{"pin":"1234","note":"\udf89 "}': r"half of a surrogate pair \(byte 22\)",
    b'{"pin":"1234","note":"\xf0\x9f"}': r"invalid UTF-8 \(byte 22\)",
    b'{"pin":"1234","note":NaN}': r"invalid character \(byte 21\)",
    b'\xef\xbb\xbf{"pin":"1234"}': r"byte order mark \(byte 0\)",
    b' {"pin":"1234",}': r"trailing comma in object \(byte 15\)",
    b'{"pin":"1234","no': r"ends too soon \(byte 17\)",
}
READERS = {
    "proc seal_t": [encrypt()],
    "proc seal_t$": [encrypt(kind="ENCRYPT_ON_READ")],
    "proc seal_b": [
        encrypt("b", "ENCRYPT_ON_READ"),
        proc("DEFLECT_READ_ON_EMPTY_RESPONSE", "p", "b", Dest="t"),
    ],
    "proc if": [proc("DEFLECT_WRITE", "if_pin", "t", Dest="b", CaseQuery="pin IS NOT NULL")],
    "proc strip": [proc("MIRROR_WRITE", "strip", "t", Dest="b", Patch={"pin": None})],
    "index i": ["CREATE INDEX i ({Table: 't', Key: 'pin'})"],
    "index j": [
        "CREATE INDEX j ({Table: 'b', Key: 'pin'})",
        proc("MIRROR_WRITE", "m", "t", Dest="b", Patch={"copy": 1}),
    ],
}


def push(db, value):
    return db.run(f"RPUSH t 0x{value.hex()}")


@pytest.mark.parametrize("reader", READERS)
def test_it_is_refused_with_the_cause_and_offset_where_a_column_is_looked_for(db, reader):
    db.run("CREATE TABLE b", *READERS[reader])
    for value, fault in MALFORMED.items():
        with pytest.raises(UniformError, match=f"{fault}.*bypass {reader}") as refusal:
            push(db, value)
        assert "1234" not in refusal.value.cause
    assert db.status("t")["Inserted"] == db.status("b")["Inserted"] == 0
    for value in (b"plain", b"[1,", b"\xef\xbb\xbftext", rb'{"a":"\\ud83c \ud83c\udf89"}'):
        push(db, value)


@pytest.mark.parametrize("value", MALFORMED)
def test_it_is_refused_on_any_table_if_it_names_a_reserved_column(db, value):
    with pytest.raises(UniformError, match=r"\(byte \d+\).*its u_delay_ms"):
        push(db, value.replace(b'"pin"', b'"u_delay_ms"'))


@pytest.mark.parametrize(
    "setup",
    [
        [encrypt(kind="ENCRYPT_ON_READ"), "DROP PROC seal_t"],
        [encrypt(fields="*")],
        [proc("MIRROR_WRITE", "m", "t", Dest="b"), "CREATE INDEX i ({Table: 't', Key: 'u_id'})"],
    ],
)
def test_it_stays_opaque_where_that_skips_nothing(db, setup):
    db.run("CREATE TABLE b", *setup)
    for value in [*MALFORMED, b'{"menu_id":']:
        push(db, value)
    assert [sorted(row) for row in db.run("SELECT * FROM t")] == [
        ["u_body", "u_created_at", "u_id"]
    ] * 8


def test_in_a_pipeline_only_the_malformed_push_is_refused(g):
    g.proc("ENCRYPT_ON_READ", EncryptFields="pin", EncryptKey="k")
    pipeline = g.client.pipeline(transaction=False)
    for value in (b"a", b'\xef\xbb\xbf{"pin":1}', b"b"):
        pipeline.rpush(g.a, value)
    assert list(map(type, pipeline.execute(raise_on_error=False))) == [
        int,
        redis.ResponseError,
        int,
    ]
