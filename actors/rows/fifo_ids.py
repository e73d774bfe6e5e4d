"""The group and deduplication ids of a row in a FIFO table."""

import re
from hashlib import sha256

from uniform.actors.rows.documents import with_columns, without_columns
from uniform.actors.rows.reserved import given, read_reserved
from uniform.actors.rows.row import Row
from uniform.actors.rows.stamps import RAW
from uniform.grammar.errors import Code, UniformError
from uniform.grammar.values import Fields, from_json, to_json, to_text

CONTENT_ID = "u_content_id"

is_identifier = re.compile(r"[!-~]{1,128}").fullmatch


def with_content_id(document: bytes) -> bytes:
    """For a row whose content is about to be changed, as by encryption."""
    fields = from_json(document)
    return (
        document
        if CONTENT_ID in fields
        else with_columns(document, {CONTENT_ID: content_id_of(document, fields)})
    )


def content_id_of(document: bytes, fields: Fields) -> str:
    """Of the body or, for a row that has none, of all but what Uniform stamped on it."""
    if isinstance(body := fields.get("Body"), str):
        return sha256(body.encode()).hexdigest()
    return sha256(to_json(from_json(without_columns(document, "u_id", "u_created_at")))).hexdigest()


def identifier_in(fields: Fields, column: str) -> str:
    value = fields.get(column)
    if value is None or not is_identifier(text := to_text(value)):
        cause = (
            f"a row in a FIFO table needs a {column} of 1 to 128 ASCII characters, without spaces"
        )
        raise UniformError(Code.BAD_VALUE, cause, column)
    return text


def group_of(row: Row) -> str:
    """Empty if it names none."""
    name = None if row.form == RAW else given(read_reserved(row.payload).MessageGroupId)
    return "" if name is None else to_text(name)
