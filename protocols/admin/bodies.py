"""A row's body, made readable."""

import zlib
from base64 import b64decode
from contextlib import suppress

from msgspec import Struct, json

from uniform.grammar.limits import MIB
from uniform.grammar.values import UNREADABLE_JSON, Fields, is_base64

_GZIP = b"\x1f\x8b"
_MOST_GUNZIPPED = MIB
_MOST_IN_HEX, _HEX_LINE = 4096, 16


class Body(Struct, frozen=True):
    # How it was decoded, for a heading.
    form: str
    shown: str
    # The text that an edit starts from, if the body can be written back from text.
    editable: str | None = None


def formatted(text: bytes | str, indent: int = 2) -> str:
    """Its numbers and the order of its keys stay as they are."""
    return json.format(text.decode() if isinstance(text, bytes) else text, indent=indent)


def body_of(fields: Fields) -> Body | None:
    """From u_body, or from the Body of an SQS message."""
    encoded, message = fields.get("u_body"), fields.get("Body")
    if isinstance(encoded, str) and encoded and is_base64(encoded):
        return _decoded(b64decode(encoded))
    return _of_text(message, "", None) if isinstance(message, str) else None


def _decoded(data: bytes) -> Body:
    if data.startswith(_GZIP):
        with suppress(zlib.error, UnicodeDecodeError):
            unzipper = zlib.decompressobj(wbits=31)
            text = unzipper.decompress(data, _MOST_GUNZIPPED).decode()
            if unzipper.eof:
                return _of_text(text, ", gunzipped", None)
    with suppress(UnicodeDecodeError):
        if "\0" not in (text := data.decode()):
            # A browser's text box would change its line ends.
            return _of_text(text, "", None if "\r" in text else text)
    starts = range(0, min(len(data), _MOST_IN_HEX), _HEX_LINE)
    part = f", the first {_MOST_IN_HEX:,}" if len(data) > _MOST_IN_HEX else ""
    lines = "\n".join(data[at : at + _HEX_LINE].hex(" ") for at in starts)
    return Body(f"{len(data):,} bytes{part} in hex", lines)


def _of_text(text: str, remark: str, editable: str | None) -> Body:
    try:
        return Body(f"JSON{remark}", formatted(text), editable)
    except UNREADABLE_JSON:
        return Body(f"text{remark}", text, editable)
