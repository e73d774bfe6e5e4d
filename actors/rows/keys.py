"""The keys under which an index files a value.

`'7' = 7` and `7 = '007'`, yet `'7' != '007'`: no single order fits such an equality. So an index
files values in families, each with a plain order, and a lookup visits every family that could
hold a match.
"""

from decimal import Decimal
from enum import IntEnum
from typing import Any, TypeAlias

import msgspec

from uniform.grammar.values import BOOLEAN_WORDS, Value, number_key, to_number, to_text


class Family(IntEnum):
    NUMBERS = 0
    TEXTS = 1
    SPELT_NUMBERS = 2  # Texts again, filed by the number that they spell.
    NESTED = 3


Key: TypeAlias = tuple[Family, Any]

_NUMBERS, _TEXTS, _SPELT_NUMBERS, _NESTED = Family
_sorted_json = msgspec.json.Encoder(order="sorted", decimal_format="number").encode


def keys_of(value: Value) -> list[Key]:
    """Where a value is filed."""
    if isinstance(value, str):
        number = to_number(value)
        return [(_TEXTS, value)] if number is None else [(_TEXTS, value), (_SPELT_NUMBERS, number)]
    if isinstance(value, (int, Decimal)):
        return [(_NUMBERS, value)]
    return [] if value is None else [(_NESTED, _sorted_json(value))]


def keys_equal_to(value: Value) -> list[Key]:
    """Where the values that equal this one are filed."""
    if isinstance(value, str):
        number = to_number(value)
        return [(_TEXTS, value)] if number is None else [(_TEXTS, value), (_NUMBERS, number)]
    if isinstance(value, (int, Decimal)):
        return [(_NUMBERS, value), (_SPELT_NUMBERS, value)]
    return keys_of(value)


def keys_to_search(value: Value) -> list[Key]:
    """As above, and also across `true` and `'true'`, which WHERE takes for equal."""
    if isinstance(value, bool):
        return [*keys_equal_to(value), (_TEXTS, to_text(value))]
    if isinstance(value, str) and value in BOOLEAN_WORDS:
        return [(_TEXTS, value), (_NUMBERS, BOOLEAN_WORDS[value])]
    return keys_equal_to(value)


def hashable(key: Key) -> Key:
    family, value = key
    return (family, number_key(value)) if family in (_NUMBERS, _SPELT_NUMBERS) else key


def identity_of(value: Value) -> Key:
    """The same for values of one type that are equal. Not for NULL."""
    return hashable(keys_of(value)[0])
