"""A line of an export: a row's document, with its table and what the table knew of it."""

from typing import Annotated, Literal, TypeAlias

import msgspec
from msgspec import Meta, Raw, Struct

from uniform.actors.rows.ids import PRIORITIES
from uniform.grammar.errors import Code, UniformError
from uniform.grammar.values import UNREADABLE_JSON

# The key that tells such a line from any other. Its value is the format's version.
MARK = "u_export"

# A delayed row has yet to join its lane. One that is retrying was NACKed with a delay.
State: TypeAlias = Literal["ready", "delayed", "leased", "retrying", "exhausted"]
TIMED_STATES = ("delayed", "leased", "retrying")


class Line(Struct, kw_only=True, omit_defaults=True, forbid_unknown_fields=True, gc=False):
    u_export: Literal[1]
    table: str
    state: State
    priority: Annotated[int, Meta(ge=PRIORITIES[0], le=PRIORITIES[-1])]
    attempts: Annotated[int, Meta(ge=0, lt=2**31)]
    # When a delay or a lease ends.
    until: str | None = None
    # If the last delivery was through SQS, when the first such was.
    first_received_at: str | None = None
    # What the last NACK that gave a cause said.
    error: str = ""
    # It was pushed as bytes that are no JSON object, and a Redis pop gives those back.
    opaque: bool = False
    # In an Exact table, the text as it was pushed, if the document does not show that.
    pushed: str = ""
    # The document; or its text as a string, if that has line breaks.
    row: Raw

    def __post_init__(self) -> None:
        if (self.state in TIMED_STATES) != (self.until is not None):
            raise ValueError(f"a row has `until` only and always if it is {_TIMED}")
        if self.state == "delayed" and (self.attempts or self.first_received_at):
            raise ValueError("a delayed row has had no attempts; one that has is retrying")


_TIMED = "delayed, leased or retrying"
_decode = msgspec.json.Decoder(Line).decode
encode = msgspec.json.Encoder().encode
text_in = msgspec.json.Decoder(str).decode


def read_line(line: bytes) -> Line:
    """Raises UniformError."""
    try:
        return _decode(line)
    except UNREADABLE_JSON as failure:
        raise UniformError(Code.BAD_VALUE, f"this is not a line of an export: {failure}") from None


def document_in(line: Line) -> bytes:
    """Raises UniformError."""
    row = bytes(line.row)
    try:
        return text_in(row).strip().encode() if row.startswith(b'"') else row
    except UNREADABLE_JSON:
        raise UniformError(Code.BAD_VALUE, "the row's text is not valid") from None
