"""What a table accepts, and what it gives back."""

import json
from uuid import UUID

import pytest
from hypothesis import given
from hypothesis import strategies as st

from uniform.actors.rows import intake
from uniform.actors.rows.checks import nests_too_deep
from uniform.actors.rows.documents import as_pushed
from uniform.actors.runtime.ids import UuidSupply
from uniform.grammar.errors import UniformError
from uniform.grammar.limits import LIMITS


def admit(value):
    [row] = intake.admit([value], UuidSupply(), 0)
    assert row.payload == value
    return row.document()


def test_a_row_gains_an_id_and_a_time(db):
    db.push("t", *[{}] * 600)
    rows = db.run("SELECT * FROM t")
    ids = {row["u_id"] for row in rows}
    assert len(ids) == 600
    assert all(str(UUID(each)) == each and UUID(each).version == 4 for each in ids)
    assert rows[0]["u_created_at"] == "2023-11-14T22:13:20.000Z"


def test_a_given_id_and_time_are_kept_and_null_ones_filled(db):
    given = {"u_id": "mine", "u_created_at": "2020-01-01 00:00:00"}
    db.push("t", given, {"u_id": None, "u_created_at": None})
    kept, filled = db.run("SELECT * FROM t")
    assert kept == given
    assert None not in filled.values()


@pytest.mark.parametrize("extra", [b"", b', "u_id": 1'])
def test_values_keep_their_spelling(extra):
    values = b"[123456789012345678901234567890,0.1000000000000000000001,1e400,-0.0]"
    assert values in admit(b' {"a": %b%b}\n' % (values, extra))


@pytest.mark.parametrize("value", [b"", b" x ", b"[1]", b"5", b"{", b'{"a":1} x', b'{"a":"\xff"}'])
def test_any_other_value_pops_as_the_same_bytes(value):
    row = admit(value)
    assert json.loads(row).keys() == {"u_body", "u_id", "u_created_at"}
    assert as_pushed(row) == value


def test_an_object_with_only_a_body_stays_an_object():
    assert json.loads(as_pushed(admit(b'{"u_body": "aGk="}')))["u_body"] == "aGk="


@pytest.mark.parametrize(
    ("value", "cause"),
    [
        (b'{"u_body": "not base64"}', "u_body must be valid base64"),
        (b'{"u_body": 5}', "u_body must be valid base64"),
        (b'{"u_created_at": "yesterday"}', "u_created_at must be a timestamp"),
        pytest.param(b'{"a":%b%b}' % (b"[" * 64, b"]" * 64), "nest", id="deep"),
        pytest.param(b'{"a":' * 100_000, "nest", id="very deep"),
        pytest.param(b'{"a":%b}' % (b"9" * 5000), "too large", id="long number"),
        pytest.param(b"x" * (LIMITS.row_bytes + 1), "at most", id="large"),
    ],
)
def test_a_bad_row_is_refused(value, cause):
    with pytest.raises(UniformError, match=cause):
        admit(value)


@given(
    st.lists(st.text('[]{}"\\/nt\n\té', max_size=6), min_size=70, max_size=70), st.integers(60, 68)
)
def test_depth_is_not_misjudged_for_what_strings_hold(texts, depth):
    value = texts[depth:]
    for text in texts[: depth - 2]:
        value = {text: value} if len(text) % 2 else [text, value, text]
    row = json.dumps({"wide": [[]] * 70, "deep": value}).replace("/", "\\/").encode()
    assert nests_too_deep(row) == (depth > LIMITS.nesting)


@pytest.mark.parametrize("filler", [b'"word",', b"123456789,"], ids=["words", "digits"])
@pytest.mark.parametrize("shift", range(6))
def test_a_number_too_large_is_found_anywhere_in_a_long_row(filler, shift):
    opening = b'{"a":[%b%b' % (filler * 300, b" " * shift)
    assert admit(opening + b"1e-%b]}" % (b"9" * 17))
    with pytest.raises(UniformError, match="too large"):
        admit(opening + b"1e-%b]}" % (b"9" * 19))


def test_the_deepest_row_is_accepted():
    assert admit(b'{"b":[],"a":%b%b}' % (b"[" * 63, b"]" * 63)).startswith(b'{"b"')


@pytest.mark.parametrize(
    "literal",
    [r"""'{"a": "say \"hi\"\n\u00e9"}'""", r"""'{\"a\": \"say \\\"hi\\\"\\n\\u00e9\"}'"""],
    ids=["as a person types it", "as a driver escapes it"],
)
def test_json_survives_being_quoted(db, literal):
    assert db.run(f"RPUSH t {literal}", "SELECT a FROM t") == [{"a": 'say "hi"\né'}]


@pytest.mark.parametrize(
    ("values", "cause"),
    [
        ("(2, NULL), (3, NULL), (4, NULL)", "Table full"),
        ("(2, NULL), ('1', NULL)", "Duplicate key '1' for index 'i'"),
        ("(2, NULL), (2.0, NULL)", "Duplicate key"),
        ("(2, NULL), (3, '?')", "base64"),
    ],
)
def test_a_many_row_insert_is_all_or_nothing(db, values, cause):
    db.run('CREATE TABLE u ({"Size": 3})', "INSERT INTO u (n) VALUES (1)")
    db.run('CREATE INDEX i ({"Table": "u", "Key": "n", "Unique": true})')
    with pytest.raises(UniformError, match=cause):
        db.run(f"INSERT INTO u (n, u_body) VALUES {values}")
    assert db.run("INSERT INTO u (n) VALUES (2)") == 1
    assert db.column("SELECT * FROM u") == [1, 2]


def test_a_unique_key_is_free_again_after_a_pop_and_null_never_clashes(db):
    db.run('CREATE INDEX i ({"Table": "t", "Key": "n", "Unique": true})')
    db.push("t", {"n": "7"}, {"n": "007"}, {}, {"n": None})
    db.run("RPOP t")
    with pytest.raises(UniformError, match="Duplicate key"):
        db.push("t", {"n": 7})
    db.run("RPOP t")
    assert db.push("t", {"n": 7}) == 1


def test_a_unique_index_tells_numbers_apart_by_value_alone(db):
    db.run('CREATE TABLE u ({"Size": 999999})')
    db.run('CREATE INDEX i ({"Table": "u", "Key": "n", "Unique": true})')
    # Python gives all of these one hash, so a set of them would take quadratic time.
    db.run("INSERT INTO u (n) VALUES " + ",".join(f"({n * (2**61 - 1)})" for n in range(70_000)))
    assert db.push("u", {"n": [1.5]}, {"n": ["1.5"]}) == 2
    for same in ("-0.0", f"{2**61 - 1}.000", f"'{2**61 - 1}e0'"):
        with pytest.raises(UniformError, match="Duplicate key"):
            db.run(f"INSERT INTO u (n) VALUES ({same})")


@pytest.mark.parametrize(
    ("row", "columns"),
    [
        pytest.param('{"a": %se0}' % ("1" * 5000), "a", id="a long number"),
        pytest.param(json.dumps({"a": "[" * 900 + "]" * 900}), "a->>'$'", id="deep JSON text"),
        pytest.param(
            '{"a": "%s"}' % ("x" * 2**21), ",".join(f"a AS a{n}" for n in range(40)), id="wide"
        ),
    ],
)
def test_a_projection_that_no_protocol_could_send_pops_nothing(db, row, columns):
    db.run(f"RPUSH t '{{}}' '{row}'")
    with pytest.raises(UniformError, match=r"too large|nest|bytes"):
        db.run(f"SELECT {columns} FROM t")
    assert db.run("LLEN t") == 2
