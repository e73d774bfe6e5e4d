"""The plan cache never changes what a statement means."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from uniform.grammar.errors import UniformError
from uniform.grammar.limits import MAX_CACHED_PLANS
from uniform.grammar.parsing.parser import parse
from uniform.grammar.parsing.plans import PlanCache

LITERALS = [
    *("1", "007", "-5", "+2", "1.5", ".5", "1e3", "1.5e0", "99999999999999999999", "0x41", "x'41'"),
    *("''", "'a'", "'1'", "'it''s'", r"'a\'b'", r"'\\'", '"a"', '"a\'b"', "'-- 1'", "'/* 2 */'"),
    *(
        "'), ('",
        "' 1 '",
        "'$.a'",
        "NULL",
        "true",
        "?",
        "_binary'a'",
        "'a",
        "a",
        "`1`",
        "`a 1`",
        "1a",
    ),
    *("1 -- 2\n", "/* ' */ 1", '"x 1 y"', "null-x"),
]
TEMPLATES = [
    "SELECT * FROM t WHERE a = {} AND b<{} LIMIT {}",
    "SELECT * FROM t1 WHERE a IN ({},{}) OR b IS {}",
    "SELECT a->>{} AS {} FROM t-2 WHERE a LIKE {}",
    "INSERT INTO t (a) VALUES ({}), ({}),({})",
    "INSERT INTO t (a, b) VALUES ({}, {}), ({})",
    "INSERT INTO t (a, b, c) VALUES ({}, {}, {});",
    "/* METADATA ({{a: {}}}) */ INSERT INTO t (a) VALUES ({}), ({})",
    "RPUSH t {}{} {}",
    "DELETE FROM {} WHERE {} = {}",
    "SET {} {} {}",
]
literal = st.sampled_from(LITERALS)


def outcome(parser, text):
    try:
        return repr(parser(text))
    except UniformError as refusal:
        return refusal.code


@settings(max_examples=300)
@given(st.sampled_from(TEMPLATES), st.lists(st.tuples(literal, literal, literal), max_size=12))
def test_cached_and_fresh_parses_agree(template, choices):
    cache = PlanCache()
    for values in [("1", "1", "1"), ("'$.a'", "'a'", "null"), *choices, *choices]:
        text = template.format(*values)
        assert outcome(cache.parse, text) == outcome(parse, text), text


def test_texts_that_differ_in_values_share_a_plan():
    cache = PlanCache()
    for rows in ("(1, 'a')", "(NULL, -2.5)", "(1, 2), (3, 4), ('x', TRUE)"):
        cache.parse(f"INSERT INTO t (a, b) VALUES {rows}")
    assert (cache.misses, cache.hits) == (1, 2)


def test_the_cache_is_bounded():
    cache = PlanCache()
    for number in range(MAX_CACHED_PLANS + 10):
        cache.parse(f"LLEN t{number}")
    assert len(cache) == MAX_CACHED_PLANS


def test_switched_off_it_keeps_nothing():
    cache = PlanCache()
    cache.parse("LLEN t")
    cache.switch(False)
    cache.parse("LLEN t")
    assert (len(cache), cache.hits) == (0, 0)


def test_a_parameter_is_a_value_and_never_syntax():
    prepared = PlanCache().prepare("SELECT * FROM t WHERE a = ? AND b = '?' LIMIT ?")
    expected = parse("SELECT * FROM t WHERE a = 'x'' OR 1=1' AND b = '?' LIMIT 2")
    assert prepared.bind(["x' OR 1=1", "2"]) == expected


@pytest.mark.parametrize(
    "rest",
    [
        *("1, 'a')", "007,'');", "-1.5, NULL)", "'a,b', 'c)')", "X'ff', _binary'a,b')", "1 , 2)"),
        *(r"'it\'s', 'it''s')", r"'a\\', '''')", "'é', '\udcff')", f"{'9' * 30}, 1e3)", "1,", ""),
        *("1, 2), (3, 4)", "1+1, 2)", "DEFAULT, 2)", "1, 2) ", "1)", "1, 2, 3)", "1, 2", "1, "),
        *("'a' 'b', 1)", "'a, 1)", "1, 'a'", "?, 1)", "\u0661, 1)", "1, 2);;", "1, 2) x"),
        *('"a", TRUE)', "nullx, 1)"),
    ],
    ids=ascii,
)
def test_a_row_that_opens_as_an_earlier_one_did_means_what_it_would_have(rest):
    def outcome(read):
        try:
            return read(opening + rest)
        except UniformError:
            return None

    plans, opening = PlanCache(), "INSERT INTO app.t (a, `b c`) VALUES ("
    for _ in range(2):
        plans.parse(opening + "0, 0)")
    # No plan has this spacing.
    assert plans.parse(opening + "1,NULL)").values == [b'{"a":1,"b c":null}']
    assert (plans.misses, outcome(plans.parse)) == (1, outcome(parse))
