"""A captured request's row becomes a request again, and its answer a row."""

import re
from typing import Final

from librt.base64 import b64encode
from msgspec import ValidationError, convert

from uniform.actors.worker.pipeline import PermanentError
from uniform.grammar.errors import brief
from uniform.grammar.limits import LIMITS
from uniform.grammar.values import Fields, Value, from_base64, to_json, to_text
from uniform.protocols.sinks.answers import HttpAnswer
from uniform.protocols.web.requests import OTHER_HEADERS, Headers
from uniform.protocols.web.responses import FRAMING, is_token

# A header's column is capitalised by word, so it never has two capitals side by side.
_is_variable: Final = re.compile(r"(?=.*[A-Z]{2})[A-Z][A-Z0-9_]*").fullmatch
_CONTROLS: Final = re.compile("[\x00-\x08\n-\x1f\x7f]+")
_is_reason: Final = re.compile("[ -~]{0,200}").fullmatch
_UNUSABLE: Final = "the answer is broken, or has over {} bytes of headers or {} of body\n"

# Rows mostly have the same few columns, and answers the same few headers.
_MOST_NAMES_KEPT: Final = 1024
_LONGEST_NAME_KEPT: Final = 100
_HEADERS_BY_COLUMN: Final[dict[str, str]] = {}
_COLUMNS_BY_HEADER: Final[dict[str, str]] = {}


class CapturedRequest:
    """Its variables and headers are bytes read as Latin-1."""

    def __init__(self, variables: dict[str, str], headers: Headers, body: bytes) -> None:
        self.variables, self.headers, self.body = variables, headers, body

    @staticmethod
    def of(row: Fields) -> "CapturedRequest":
        request = CapturedRequest({}, [], _body_in(row))
        for column, value in row.items():
            if value is None or column.startswith("u_"):
                continue
            if not (name := _header_for(column)):
                request.variables[column] = _as_bytes(to_text(value))
            elif isinstance(value, list):
                request.headers += [(name, _header_value(each)) for each in value]
            else:
                request.headers.append((name, _header_value(value)))
        return request


def _body_in(row: Fields) -> bytes:
    if (body := from_base64(row.get("u_body") or "")) is None:
        raise PermanentError("u_body is not base64")
    return body


def _header_for(column: str) -> str:
    """Empty if the column is a CGI variable."""
    if (known := _HEADERS_BY_COLUMN.get(column)) is not None:
        return known
    if _is_variable(column):
        return _keep(_HEADERS_BY_COLUMN, column, "")
    if not is_token(name := column.replace("_", "-")):
        raise PermanentError(f"column {brief(column)} cannot be the name of a header")
    return _keep(_HEADERS_BY_COLUMN, column, name)


def _keep(known: dict[str, str], name: str, meaning: str) -> str:
    if len(known) >= _MOST_NAMES_KEPT:
        known.clear()
    if len(name) <= _LONGEST_NAME_KEPT:
        known[name] = meaning
    return meaning


def other_headers(row: Fields) -> Headers:
    """The headers of a captured request that have no columns of their own."""
    try:
        pairs = convert(row.get(OTHER_HEADERS) or [], list[tuple[str, str]])
    except ValidationError:
        raise PermanentError(f"{OTHER_HEADERS} is not a list of names and values") from None
    for name, _ in pairs:
        if not is_token(name.replace("_", "-")):
            raise PermanentError(f"{brief(name)} cannot be the name of a header")
    return [(name, _header_value(value)) for name, value in pairs]


def _header_value(value: Value) -> str:
    text = _as_bytes(to_text(value))
    return text if text.isprintable() else _CONTROLS.sub(" ", text)


def _as_bytes(text: str) -> str:
    """What is beyond Latin-1 was not captured but written by someone, and goes as UTF-8."""
    return text if text.isascii() or max(text) <= "\xff" else text.encode().decode("latin-1")


def reply_row(answer: HttpAnswer, request_id: str) -> bytes:
    body = answer.body
    if body is None:
        body = _UNUSABLE.format(LIMITS.header_bytes, LIMITS.body_bytes).encode()
        answer = HttpAnswer(502, "", [("Content-Type", "text/plain")], body)
    status, reason = answer.status, answer.reason
    row: dict[str, object] = {
        "Status": f"{status} {reason}" if reason and _is_reason(reason) else status
    }
    repeats: dict[str, tuple[str, list[str]]] = {}
    for name, value in answer.headers:
        if column := _column_for(name):
            repeats.setdefault(column.lower(), (column, []))[1].append(value)
    for column, values in repeats.values():
        row[column] = values if len(values) > 1 else values[0]
    row["u_body"], row["u_reply_id"] = b64encode(body).decode(), request_id
    return to_json(row)


def _column_for(header: str) -> str:
    """Empty if a reply does not keep it."""
    if (known := _COLUMNS_BY_HEADER.get(header)) is not None:
        return known
    if header.lower() in FRAMING or header.lower() == "status":
        return _keep(_COLUMNS_BY_HEADER, header, "")
    # With a capital first, no header can set a u_ column.
    words = [word[:1].upper() + word[1:] for word in re.split("[-_]", header)]
    return _keep(_COLUMNS_BY_HEADER, header, "_".join(words))
