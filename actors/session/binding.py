"""Fills in what a statement leaves to its session: the database that a dotted name may start with,
the zone of a time that names none, and whether a SELECT only peeks. Plans are shared, so this comes
after the plan cache."""

from datetime import UTC, tzinfo
from typing import Any, TypeVar

from msgspec.structs import replace

from uniform.actors.rows.documents import with_columns
from uniform.actors.rows.reserved import given, read_reserved
from uniform.actors.session.declared_columns import as_stored
from uniform.actors.session.state import SessionState
from uniform.grammar import expressions as ex
from uniform.grammar import statements as st
from uniform.grammar.formats.table_names import DottedName, table_meant
from uniform.grammar.formats.times import TIME_COLUMNS, with_offset
from uniform.grammar.values import UNREADABLE_JSON, Fields

S = TypeVar("S", bound=st.Statement)


def bound(session: SessionState, statement: S) -> S:
    """Binding a statement again changes nothing."""
    changes: dict[str, Any] = {}
    for field in statement.__struct_fields__:
        value = getattr(statement, field)
        if isinstance(value, DottedName):
            changes[field] = table_meant(value, session.directory.routes, session.schema)
        elif isinstance(statement, (st.Explain, st.Adopt, st.WithMetadata)):
            changes[field] = bound(session, value) if isinstance(value, st.Statement) else value
    # A lease or a Redis list command is a consumer's, which would get the same row for ever.
    if isinstance(statement, st.Select) and not (statement.lease_ms or statement.as_pushed):
        changes |= {"peek": True} if session.only_peeks else {}
    if zone := session.zone:
        if isinstance(statement, st.Insert):
            changes["values"] = [_row_in_zone(value, zone) for value in statement.values]
        elif isinstance(statement, st.Query) and statement.where:
            changes["where"] = _condition_in_zone(statement.where, zone)
        if isinstance(statement, st.Update):
            changes["changes"] = tuple(
                (name, with_offset(value, zone) if name in TIME_COLUMNS else value)
                for name, value in statement.changes
            )
    if isinstance(statement, st.Query) and statement.where:
        where = changes.get("where", statement.where)
        if queue := session.directory.declaring.get(changes.get("table", statement.table)):
            changes["where"] = as_stored(where, queue.columns, zone or UTC)
    return replace(statement, **changes) if changes else statement


def _row_in_zone(value: bytes, zone: tzinfo) -> bytes:
    """The offset is stored, so that the row means the same to a reader in any zone."""
    try:
        reserved = read_reserved(value)
        times = {name: given(getattr(reserved, name)) for name in TIME_COLUMNS}
        changed: Fields = {
            name: zoned
            for name, time in times.items()
            if (zoned := with_offset(time, zone)) != time
        }
        return with_columns(value.strip(), changed) if changed else value
    except UNREADABLE_JSON:
        # It is no JSON object, or one that the table will refuse.
        return value


def _condition_in_zone(condition: ex.Condition, zone: tzinfo) -> ex.Condition:
    match condition:
        case ex.And(terms) | ex.Or(terms):
            return type(condition)(tuple(_condition_in_zone(term, zone) for term in terms))
        case ex.Not(term):
            return ex.Not(_condition_in_zone(term, zone))
        case ex.Compare(symbol, ex.TimeIn() as left, ex.Constant(value)):
            return ex.Compare(symbol, left, ex.Constant(with_offset(value, zone)))
        case ex.In(ex.TimeIn() as left, values):
            return ex.In(left, tuple(with_offset(value, zone) for value in values))
    return condition
