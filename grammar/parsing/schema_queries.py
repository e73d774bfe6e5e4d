"""A SELECT from information_schema, respelt for SQLite.

Tools send these with joins, CASE and ORDER BY, which the language refuses as they would make a pop
lose rows. Here nothing is popped, so such a query is left to an engine that has them all.
"""

import re
from collections.abc import Callable, Sequence
from functools import partial

from uniform.grammar.errors import Code, UniformError
from uniform.grammar.formats.column_types import quoted
from uniform.grammar.limits import MAX_SCHEMA_QUERY_CHARS
from uniform.grammar.parsing.literals import Literal, sql_value
from uniform.grammar.parsing.syntax import WORD
from uniform.grammar.statements import SchemaQuery
from uniform.grammar.values import Value, to_text

_SLOT = "\0"
_OPENS = re.compile(r"\s*(?:SELECT|PEEK)\b", re.IGNORECASE)
_MAY_BE_ONE = re.compile("information_schema|union", re.IGNORECASE)
# Drivers also make up such tables, with a UNION of constants.
_SOURCE = re.compile(
    r"\bFROM\s+(`?)information_schema\1\s*\.|\A(?!.*\bFROM\b).*\bUNION\s+SELECT\b", re.I | re.S
)
_SELECT = re.compile(r"(\b(?:IN|EXISTS)\s*\(|\bUNION(?:\s+ALL)?|)\s*\b(?:SELECT|WITH)\b", re.I)
_RESPELT = [
    (re.compile(pattern, re.IGNORECASE), spelling)
    for pattern, spelling in [
        (r"\bISNULL\s*\(", "IS_NULL("),
        (r",\s*(?:UN)?SIGNED(?:\s+INTEGER)?\s*\)", ")"),
        (r"\bBINARY\b|\bCOLLATE\s+\w+", ""),
        ("<=>", " IS "),
    ]
]


def plan_schema_query(
    text: str,
) -> tuple[Callable[[Sequence[Literal]], SchemaQuery], list[str]] | None:
    """None for any other statement."""
    if len(text) > MAX_SCHEMA_QUERY_CHARS or not _MAY_BE_ONE.search(text):
        return None
    literals: list[str] = []

    def lift(word: re.Match[str]) -> str:
        if word["literal"]:
            literals.append(word[0])
        return " " if word["comment"] else _SLOT if word["literal"] else word[0]

    code = WORD.sub(lift, text)
    opening = _OPENS.match(code)
    if not (opening and _SOURCE.search(code) and code.count(_SLOT) == len(literals)):
        return None
    code = code[opening.end() :]
    # SQLite expands those in FROM and WITH before it runs, where no limit could stop it.
    if not all(found[1] for found in _SELECT.finditer(code)):
        cause = "in information_schema, a subquery may follow only IN, EXISTS or UNION"
        raise UniformError(Code.UNSUPPORTED, cause)
    for pattern, spelling in _RESPELT:
        code = pattern.sub(spelling, code)
    return partial(_filled, f"SELECT {code}".split(_SLOT)), literals


def _filled(gaps: list[str], literals: Sequence[Literal]) -> SchemaQuery:
    spelt = (_spelt(sql_value(literal)) for literal in literals)
    return SchemaQuery("".join(map(str.__add__, gaps, [*spelt, ""])))


def _spelt(value: Value) -> str:
    return f" {quoted(to_text(value)) if isinstance(value, (str, dict, list)) else to_text(value)} "
