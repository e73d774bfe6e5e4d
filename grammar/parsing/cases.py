"""A proc's CaseQuery: a SELECT that is true when it finds a row, or a bare condition."""

import re
from functools import lru_cache

from msgspec.structs import replace

from uniform.grammar.errors import Code, UniformError, hint
from uniform.grammar.options.procs import KINDS, ProcSpec
from uniform.grammar.parsing.parser import parse
from uniform.grammar.statements import Select

RECORD, METADATA, CONNECTION = VIRTUAL_TABLES = ("$record", "$metadata", "$connection")

_IS_QUERY = re.compile(r"\s*(?:SELECT|PEEK)\s", re.IGNORECASE)


def read_case(proc: ProcSpec) -> Select | None:
    """As a peek at one row."""
    text = proc.options.case_query
    return _read(text, proc.kind) if text.strip() else None


# The catalog and the proc's chain each ask several times.
@lru_cache(maxsize=4096)
def _read(text: str, kind: str) -> Select:
    try:
        query = parse(text if _IS_QUERY.match(text) else f"PEEK * FROM {RECORD} WHERE {text}")
    except UniformError as error:
        raise _refusal(error.cause) from None
    if not isinstance(query, Select) or query.lease_ms or query.wait_ms or query.sleep_ms:
        raise _refusal("it must select rows from a table, without COUNT, LEASE, WAIT or SLEEP")
    if query.table.startswith("$"):
        if query.table not in VIRTUAL_TABLES:
            raise _refusal(f"there is no {query.table}{hint(query.table, VIRTUAL_TABLES)}")
        if query.offset or query.limit == 0:
            raise _refusal(f"{query.table} has one row, which this LIMIT leaves out")
        if query.table == RECORD and not KINDS[kind].has_record:
            raise _refusal(f"{kind} runs before any row is read, so it has no {RECORD}")
    return replace(
        query, peek=True, columns=(), needs_one_of=(), limit=0 if query.limit == 0 else 1
    )


def _refusal(cause: str) -> UniformError:
    return UniformError(Code.BAD_OPTION, f"in CaseQuery: {cause}", "CaseQuery")
