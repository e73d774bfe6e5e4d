"""Where a web request's row keeps its headers and its body."""

import re
from base64 import b64decode

from uniform.grammar.values import Value, from_json

BODY = "u_body"

# A name with an underscore gets no column, or X_Real_Ip could pass for a proxy's X-Real-Ip.
is_plain_header = re.compile(r"[A-Za-z0-9-]{1,255}").fullmatch


def header_column(name: str) -> str:
    return "_".join(map(str.capitalize, name.split("-")))


def json_in(column: str, text: str) -> Value:
    """What a path into a column of text is looked up in. Raises one of UNREADABLE_JSON."""
    found: Value = from_json(b64decode(text) if column == BODY else text)
    return found
