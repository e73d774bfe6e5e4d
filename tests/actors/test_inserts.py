"""INSERT's forms, on a table that declares nothing."""

import pytest

from uniform.grammar.errors import UniformError
from uniform.grammar.limits import LIMITS, MAX_TOKENS
from uniform.grammar.parsing.parser import parse
from uniform.grammar.parsing.plans import PlanCache


def rows_in(db):
    return [{k: v for k, v in row.items() if k[:2] != "u_"} for row in db.run("SELECT * FROM t")]


@pytest.mark.parametrize(
    ("form", "rows"),
    [
        ("(a, b) VALUES (DEFAULT, 1), (2, default)", [{"b": 1}, {"a": 2}]),
        ("(a, b) VALUES ('DEFAULT', /* none */ DEFAULT)", [{"a": "DEFAULT"}]),
        ("(a, `default`) VALUES (DEFAULT, 1+1), (3, 4)", [{"default": 2}, {"a": 3, "default": 4}]),
        ("VALUES ()", [{}]),
        ("SET a = 1, t.b = DEFAULT", [{"a": 1}]),
        ("SET a = JSON_OBJECT('b', JSON_ARRAY(1, @v))", [{"a": {"b": [1, 5]}}]),
        ("SET a = CAST('[1]' AS JSON), b = CURDATE()", [{"a": [1], "b": "2023-11-14"}]),
    ],
)
def test_a_form(db, form, rows):
    db.run("SET @v = 2 + 3")
    for verb in ("INSERT", "INSERT", "INSERT IGNORE"):
        assert (db.run(f"{verb} INTO t {form}"), rows_in(db)) == (len(rows), rows)


@pytest.mark.parametrize(
    ("form", "reason"),
    [
        ("VALUES (1)", "name the columns"),
        ("(a) VALUES (1), (b)", "b needs a table"),
        ("(a) VALUES (1), (1 / 0)", "division by zero"),
        ("(a) VALUES ('x' + 1)", "wrong kind"),
        ("(a) VALUES (1e308 * 1e308)", "out of range"),
        ("(a) VALUES ('9999-12-31' + INTERVAL 1 DAY)", "out of range"),
        ("(a) VALUES (NOW() + INTERVAL 1 DAYS)", "did you mean DAY"),
        ("(a) VALUES (DEFAULT, 1), (2)", "row 2 has 1 values"),
        ("(a) VALUES (1) ON DUPLICATE KEY UPDATE a = 2", "ON DUPLICATE KEY UPDATE is not"),
        (f"(a) VALUES {'(1),' * 200}('x') AS new ON DUPLICATE KEY UPDATE a = 2", "KEY UPDATE is"),
        ("(a) VALUES (1) RETURNING a", "RETURNING is not"),
        ("(a) SELECT a FROM t", "use REDRIVE"),
    ],
)
def test_it_is_refused_and_stores_nothing(db, form, reason):
    with pytest.raises(UniformError, match=reason):
        db.run(f"INSERT INTO t {form}")
    assert db.run("LLEN t") == 0


def test_the_clock_is_read_each_time_and_can_delay_a_row(db):
    text = "INSERT INTO t (at, u_run_at) VALUES (UNIX_TIMESTAMP(), NOW() + INTERVAL 2 SECOND)"
    for _ in range(2):
        db.run(text)
        assert db.run("LLEN t") == db.ms // 2000
        db.advance(2000)
    assert db.column("SELECT at FROM t", "at") == [1_700_000_000, 1_700_000_002]


def test_rows_with_defaults_share_one_plan_and_pass_the_limit_on_tokens():
    plans, few = PlanCache(), "INSERT INTO t (a, b) VALUES (1, DEFAULT), (DEFAULT, 2)"
    assert plans.parse(few) == parse(few)
    many = plans.parse(few + ", (DEFAULT, DEFAULT)" * MAX_TOKENS)
    assert (len(many.values), many.values[-1], plans.misses) == (MAX_TOKENS + 2, b"{}", 1)


def test_expressions_cannot_make_unbounded_text(db, monkeypatch):
    monkeypatch.setattr(LIMITS, "request_bytes", 100_000)
    db.run(f"SET @v = '{'x' * 1000}'")
    doubling = "CONCAT(JSON_ARRAY(" * 30 + "'\"'" + "))" * 30
    for value in (f"JSON_ARRAY({'@v, ' * 200}1)", f"CONCAT_WS(@v{', 1' * 200})", doubling):
        with pytest.raises(UniformError, match="expressions come to over"):
            db.run(f"INSERT INTO t (a) VALUES ({value})")


def test_a_tables_alias_needs_as_unless_it_is_used(db):
    db.push("t", {"n": 1}, {"n": 2})
    for text in ("SELECT * FROM t LIMIT1", "SELECT t.n FROM t j", "SELECT * FROM t j -- j.n"):
        with pytest.raises(UniformError, match="unexpected"):
            db.run(text)
    assert db.column("SELECT * FROM t j WHERE j.n = ROUND(1.5)") == [2]
