import re

from hypothesis import given
from hypothesis import strategies as st

from uniform.grammar.formats.like import like_matcher


@given(st.text("ab%_.\n", max_size=7), st.text("ab.\n", max_size=8))
def test_like_agrees_with_the_plain_regular_expression(pattern, text):
    plain = re.escape(pattern).replace("%", ".*").replace("_", ".")
    assert bool(like_matcher(pattern)(text)) == bool(re.fullmatch(plain, text, re.DOTALL))


def test_a_pattern_made_to_backtrack_still_finishes():
    assert not like_matcher("%a" * 200 + "%b")("a" * 10_000)
