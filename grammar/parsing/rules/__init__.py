"""One function for each rule of language.lark, called with the rule's finished children."""

from uniform.grammar.parsing.rules import (
    column_lists,
    conditions,
    constants,
    definitions,
    inserts,
    leases,
    queries,
    session,
    words,
)
from uniform.grammar.parsing.rules.registry import RULES

__all__ = [
    "RULES",
    "column_lists",
    "conditions",
    "constants",
    "definitions",
    "inserts",
    "leases",
    "queries",
    "session",
    "words",
]
