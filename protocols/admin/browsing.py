"""The row browser: a page of a table's rows, or one row whole. Nothing here takes a row."""

from base64 import b64decode

from uniform.actors.rows.documents import without_columns
from uniform.actors.session.session import Session
from uniform.grammar import row_states
from uniform.grammar.errors import Code, UniformError
from uniform.grammar.options.procs import is_bookkeeping
from uniform.grammar.values import Fields, from_json, is_base64, to_json, to_text
from uniform.protocols.admin import actions, selection
from uniform.protocols.admin.bodies import body_of, formatted
from uniform.protocols.admin.selection import Asked

PAGE_ROWS = 25
# An offset counts rows and not matches, so a later page of a filter reads all that come before it.
_MOST_MATCHES_SKIPPED = 5000
_LONGEST_PREVIEW = 240


async def page_of_rows(session: Session, asked: Asked) -> object:
    terms, skip = asked.terms(), asked.skip
    if skip < 0 or (terms and skip > _MOST_MATCHES_SKIPPED):
        cause = f"only the first {_MOST_MATCHES_SKIPPED:,} matches can be paged; narrow the filter"
        raise UniformError(Code.BAD_VALUE, cause if skip > 0 else "skip cannot be negative")
    where = selection.in_states(asked.states(), terms)
    limit, offset = (skip + PAGE_ROWS, 0) if terms else (PAGE_ROWS, skip)
    try:
        found = await selection.peek(session, asked.source, where, limit, offset)
    except selection.ReadElsewhere:
        return {"rows": [], "matches": 0, "isDeflected": True}
    # Without a filter, the page has the count from SHOW TABLES, which takes no search.
    matches = await _matches(session, asked) if terms else None
    rows = [_summary(session, from_json(row)) for row in found[skip - offset :]]
    return {"rows": rows, "matches": matches, "size": PAGE_ROWS}


async def one_row(session: Session, asked: Asked) -> object:
    """None if it has left the table."""
    where = selection.in_states(asked.states(), asked.terms())
    for row in await selection.peek(session, asked.source, where, 1):
        fields, stored = from_json(row), without_columns(row, *row_states.STATE_COLUMNS)
        body = body_of(fields)
        has_own_box = body is not None and body.editable is not None
        own = {k: v for k, v in _own_columns(fields).items() if k != "u_body" or not has_own_box}
        summary = _summary(session, fields)
        return summary | {
            "json": formatted(stored),
            "body": body,
            "columns": formatted(to_json(own)),
        }
    return None


async def _matches(session: Session, asked: Asked) -> int | None:
    """None if MaxScanTimeMs ran out."""
    where = selection.in_states(asked.states(), asked.terms())
    try:
        return await selection.count(session, asked.source, where)
    except UniformError as refusal:
        if refusal.code is not Code.INTERRUPTED:
            raise
        return None


def _summary(session: Session, fields: Fields) -> dict[str, object]:
    state, source = fields.get(row_states.STATE), fields.get("u_source")
    fitting = [name for name, states in actions.ON_ROWS.items() if state in states]
    return {
        "id": to_json(fields.get("u_id")).decode(),
        "label": to_text(fields.get("u_id")),
        "state": state,
        "attempts": fields.get(row_states.ATTEMPT),
        "created": to_text(fields.get("u_created_at")),
        "due": fields.get(row_states.DUE_AT),
        "error": to_text(fields.get(row_states.LAST_ERROR) or fields.get("u_error") or ""),
        "source": source if isinstance(source, str) else "",
        "mayGoBack": isinstance(source, str) and actions.may_move_to(session, source),
        "preview": _preview(fields),
        "fits": [name for name in fitting if name != "redrive" or isinstance(source, str)],
    }


def _own_columns(fields: Fields) -> Fields:
    return {name: value for name, value in fields.items() if not is_bookkeeping(name)}


def _preview(fields: Fields) -> str:
    """A web request is told from the next by its path and body, and not by its many headers."""
    own, parts = _own_columns(fields), list[str]()
    if "REQUEST_METHOD" in own:
        parts = [to_text(own["REQUEST_METHOD"]), to_text(own.get("REQUEST_URI", ""))]
        own = {"u_body": own["u_body"]} if "u_body" in own else {}
    start = to_text(own.get("u_body"))[: 4 * _LONGEST_PREVIEW]
    if isinstance(own.get("u_body"), str) and is_base64(start):
        del own["u_body"]
        parts.append(b64decode(start).decode(errors="replace"))
    text = " ".join([formatted(to_json(own), 0), *parts] if own or not parts else parts)
    return text if len(text) <= _LONGEST_PREVIEW else f"{text[:_LONGEST_PREVIEW]}…"
