"""What is not understood is refused, with a place and a cause."""

import pytest

from uniform.grammar.errors import UniformError
from uniform.grammar.limits import MAX_TOKENS, MAX_VALUES
from uniform.grammar.options.tables import TableOptions
from uniform.grammar.parsing.parser import parse
from uniform.grammar.parsing.plans import PlanCache


def refusal(text):
    with pytest.raises(UniformError) as caught:
        PlanCache().parse(text)
    return str(caught.value)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('CREATE TABLE t ({"Sise": 1})', "1, column 18: unknown option Sise; did you mean Size?"),
        ('CREATE TABLE Size -- "Size":\n({\n  "Size": "5"})', "3, column 3: option Size must be"),
        ("selct 1", "1, column 1: unexpected selct; did you mean SELECT?"),
        ("SELECT * FROM t\nLIMT 1", "2, column 1: unexpected LIMT; did you mean LIMIT?"),
        ("SELECT * FROM t LIMIT -1", "1, column 23: LIMIT must be a whole number of 0 or more"),
        ("SELECT * FROM t WHERE a = 'x", "1, column 27: this ' is never closed"),
        ("SELECT * FROM t WHERE", "1, column 22: unexpected end of statement"),
        ("CREATE SERVER REDS r", "1, column 15: unknown protocol REDS; did you mean REDIS?"),
        ("START WORKER zzz w", "1, column 14: unknown worker zzz; use one of EXEC_QUERY, "),
        ("SHOW TABELS", "1, column 6: cannot show TABELS; did you mean TABLES?"),
    ],
)
def test_an_error_gives_line_column_and_cause(text, message):
    assert refusal(text).startswith(f"line {message}")


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        ("SELECT * FROM t ORDER BY a", "ORDER BY is not supported"),
        ("SELECT * FROM t WHERE a = 1 ORDER BY a", "ORDER BY is not supported"),
        ("SELECT a FROM t GROUP BY a", "GROUP BY is not supported"),
        ("SELECT * FROM t JOIN u ON a = b", "joins are not supported"),
        ("SELECT * FROM t LEFT JOIN u", "joins are not supported"),
        ("SELECT * FROM t, u", "joins are not supported"),
        ("SELECT DISTINCT a FROM t", "DISTINCT is not supported"),
        ("SELECT DISTINCT * FROM t", "DISTINCT is not supported"),
        ("REPLACE INTO t (a) VALUES (1)", "REPLACE is not supported"),
        ("LOCK TABLES t READ", "LOCK TABLES"),
        ("SELECT * FROM t FOR UPDATE", "locks are not supported"),
        ("SELECT /*!40001 SQL_NO_CACHE */ * FROM t", "would empty the table"),
        ("SELECT SQL_NO_CACHE * FROM t", "would empty the table"),
        ("SELECT 1 FROM t", "1 cannot be selected"),
        ("SELECT MAX(a) FROM t", "MAX(a) cannot be selected"),
        ("SELECT a, COUNT(*) FROM t", "COUNT(*) cannot be selected"),
        ("SELECT a b FROM t", "unexpected b"),
        ("SELECT a AS x, b AS x FROM t", "two columns are both called x"),
        ("SELECT * FROM t WHERE n = 5--1 LIMIT 1", "arithmetic is not supported in WHERE"),
        (r"""RPUSH t '{"path": "C:\\temp"}'""", "reads one way with SQL's escapes"),
        ("SELECT * FROM t WHERE a", "compares nothing"),
        ("SELECT * FROM t WHERE a = 1 ORIGIN = 2", "unexpected ORIGIN"),
        ("SELECT * FROM t WHERE a-1 IS NULL", "arithmetic is not supported"),
        ("SELECT * FROM t WHERE user.name IS NULL", "user->>'$.key'"),
        ("SELECT * FROM t WHERE a->>'b' = 1", "not a JSON path"),
        ("SELECT * FROM t WHERE RAND(5, 1) = 1", "RAND's end"),
        ("SELECT * FROM t WHERE RECORD_AGE_ABS() > 'noon'", "must be a timestamp"),
        ("SELECT * FROM t WHERE RECORD_AGE_REL_MS() > 'x'", "expected a number"),
        ("SELECT * FROM t WHERE RECORD_AGE_REL() > 1", "did you mean RECORD_AGE_REL_MS?"),
        ("SELECT * FROM t WHERE a = ?", "only in a prepared statement"),
        ("SELECT * FROM t; SELECT * FROM u", "unexpected SELECT"),
        ("INSERT INTO t (a, b) VALUES (1)", "2 columns are named"),
        ("INSERT INTO t (a) VALUES (1), (2, 3)", "row 2 has 2 values"),
        ("INSERT INTO t (a, a) VALUES (1, 2)", "column a is named twice"),
        ('CREATE TABLE t ({"Size": 0})', "1 or more, not 0"),
        ('CREATE TABLE t ({"Size": 1.5})', "whole number"),
        ('CREATE TABLE t ({"Silent": 1})', "true or false"),
        ('CREATE TABLE t ({"Size": 1, "size": 2})', "given twice"),
        ("CREATE TABLE t ({\u201cSize\u201d: 1})", "typographic quote"),
        ('CREATE INDEX i ({"Table": "t"})', "option Key is required"),
        ('CREATE SERVER REDIS r ({"Bind": "6379"})', "IP address and a port"),
        ("START TRANSACTION READ ONLY", "use PEEK"),
        pytest.param(f"SELECT * FROM t WHERE {'(' * 65}a = 1{')' * 65}", "nest", id="deep"),
        pytest.param(f"PEEK * FROM t WHERE a IN ({'1,' * MAX_TOKENS}1)", "tokens", id="long"),
        pytest.param(f"INSERT t (a) VALUES {'(1),' * MAX_VALUES}(1)", "values", id="many"),
    ],
)
def test_it_is_refused_with_the_reason(text, reason):
    assert reason in refusal(text)


@pytest.mark.parametrize(
    "variant",
    [
        'create table t ({"size": 5})',
        "CREATE TABLE t ({'Size': 5,});",
        "CREATE TABLE t({Size:5,Silent:false})",
        "CREATE TABLE `t` ( { SIZE : 5 } ) -- five",
        '# one\n// two\nCREATE /* three */ TABLE t ({"Size": 5})',
    ],
)
def test_options_may_be_spelt_loosely(variant):
    create = parse(variant)
    assert (create.name, TableOptions.of(create.spec.block)) == ("t", TableOptions(size=5))


def test_an_index_takes_column_for_key():
    spelt = 'CREATE INDEX i ({"Table": "t", "%s": "a"})'
    assert parse(spelt % "Column") == parse(spelt % "Key")


def test_a_misplaced_string_is_not_quoted_back():
    assert "hunter2" not in refusal('CREATE TABLE t ({"Size" "hunter2"})')
