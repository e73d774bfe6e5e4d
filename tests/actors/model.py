"""A second, naive reading of WHERE, and strategies that give a condition in both forms."""

import operator
import re
from decimal import Decimal

from hypothesis import strategies as st

VALUES = [None, 0, 1, 2, 10, -1, 1.5, "1", "01", "10", "2", "1.5", "a", "B", "", True, "true"]
COLUMNS = ["a", "b"]
OPERATORS = {
    "=": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}

values = st.sampled_from(VALUES)
columns = st.sampled_from(COLUMNS)
rows = st.dictionaries(columns, values | st.just([1]))


def sql(value):
    return "NULL" if value is None else repr(value)


def compare(left, symbol, right):
    if left is None or right is None:
        return None
    if type(left) is type(right) is str or type(left) is type(right) is list:
        return OPERATORS[symbol](left, right)
    if left is True or right is True:
        left, right = (1 if side == "true" else side for side in (left, right))
    texts = ["1" if side is True else str(side) for side in (left, right)]
    if all(re.fullmatch(r"-?[\d.]+", text) for text in texts):
        return OPERATORS[symbol](*map(Decimal, texts))
    return {"=": False, "!=": True}.get(symbol)


def both(truths):
    truths = list(truths)
    return False if False in truths else None if None in truths else True


def negation(truth):
    return None if truth is None else not truth


def either(truths):
    return negation(both(map(negation, truths)))


def comparison(column, symbol, value):
    return f"{column} {symbol} {sql(value)}", lambda row: compare(row.get(column), symbol, value)


def membership(column, choices):
    text = f"{column} IN ({', '.join(map(sql, choices))})"
    return text, lambda row: either(compare(row.get(column), "=", each) for each in choices)


def between(column, low, high):
    _, holds = joined("AND", [comparison(column, ">=", low), comparison(column, "<=", high)])
    return f"{column} BETWEEN {sql(low)} AND {sql(high)}", holds


def is_null(column):
    return f"{column} IS NULL", lambda row: row.get(column) is None


def joined(word, terms):
    combine = both if word == "AND" else either
    text = f" {word} ".join(f"({text})" for text, _ in terms)
    return text, lambda row: combine(holds(row) for _, holds in terms)


def negated(term):
    return f"NOT ({term[0]})", lambda row: negation(term[1](row))


simple = st.one_of(
    st.builds(comparison, columns, st.sampled_from(list(OPERATORS)), values),
    st.builds(comparison, columns, st.sampled_from(["=", "<=", ">"]), values),
    st.builds(membership, columns, st.lists(values, min_size=1, max_size=3)),
    st.builds(between, columns, values, values),
    st.builds(is_null, columns),
)
compound = st.builds(
    joined, st.sampled_from(["AND", "OR"]), st.lists(simple, min_size=2, max_size=3)
)
conditions = st.one_of(simple, compound, st.builds(negated, compound))
filters = st.none() | conditions
# An offset and a limit.
windows = st.tuples(st.integers(0, 6), st.integers(0, 4))
