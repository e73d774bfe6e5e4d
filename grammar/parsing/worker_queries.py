"""The Query that chooses a worker's rows."""

import re

from msgspec.structs import replace

from uniform.grammar import statements as st
from uniform.grammar.errors import Code, UniformError
from uniform.grammar.formats.buffers import names_a_buffer, table_in
from uniform.grammar.formats.table_names import table_meant
from uniform.grammar.parsing.parser import parse
from uniform.grammar.parsing.syntax import WORD, pattern_of

_LIMIT = re.compile(rf"(?i:LIMIT)\s*{pattern_of('LITERAL')}")


def read_query(text: str, table: str) -> st.Select:
    """`table` is the one that the worker reads; a query may also name its buffer."""
    if not text.strip():
        return st.Select(table)
    try:
        query = parse(text)
    except UniformError as error:
        raise _refusal(error.cause) from None
    if not isinstance(query, st.Select) or query.peek:
        raise _refusal("it must be a SELECT that takes rows from a table")
    if query.lease_ms or query.wait_ms is not None or query.sleep_ms or query.limit == 0:
        raise _refusal("leave out LEASE, WAIT, SLEEP and LIMIT 0; the worker sets the pace")
    query = replace(query, table=table_meant(query.table, [table]))
    if table_in(query.table) != table_in(table):
        raise _refusal(f"it reads '{query.table}', but the worker reads '{table}'")
    return replace(query, table=table) if names_a_buffer(table) else query


def condition_in(text: str) -> str:
    """A query's WHERE clause as it was written, for another server to evaluate."""
    code = WORD.sub(lambda word: " " if word["comment"] else word[0], text).rstrip("; \t\r\n")
    starts = {word[0].upper(): word.start() for word in WORD.finditer(code)}
    if "WHERE" not in starts:
        return ""
    # A column may be called limit too, but no value follows that.
    at = starts.get("LIMIT", 0)
    return code[starts["WHERE"] + len("WHERE") : at if _LIMIT.match(code, at) else None]


def _refusal(cause: str) -> UniformError:
    return UniformError(Code.BAD_OPTION, f"in Query: {cause}", "Query")
