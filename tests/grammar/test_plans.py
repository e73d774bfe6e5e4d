"""The plan cache never changes what a statement means."""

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
