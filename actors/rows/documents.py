"""A document: a row as clients see it, which is a JSON object with every column in it.

A value that is not a JSON object is shown in `u_body`. Its document starts with a space, which JSON
ignores, so that a Redis pop can give back the value even after procs have added columns.
"""

import re
from base64 import b64decode
from typing import Final

import msgspec

from uniform.actors.rows.checks import parse_object
from uniform.grammar.errors import Code, UniformError
from uniform.grammar.expressions import Column
from uniform.grammar.formats.patches import merged
from uniform.grammar.limits import LIMITS
from uniform.grammar.predicates import read_column
from uniform.grammar.values import Fields, from_json, to_json

SPACE: Final = 32
BARE: Final = b" "
BARE_OPENING: Final = b' {"u_body":"'

# It begins with the rarest of its letters, which makes it quick.
has_lease_columns: Final = re.compile(rb'_(?<="u_)(?:receipt|attempt)"').search
_lease_columns: Final = re.compile(rb',"u_receipt":"([^"]+)","u_attempt":([0-9]+)\}').fullmatch
split_columns: Final = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode


def with_columns(document: bytes, added: Fields) -> bytes:
    """The document with these columns set, and every other value spelt as it was."""
    return rebuilt(document, {**split_columns(document), **added})


def with_patch(document: bytes, patch: Fields) -> bytes:
    columns: dict[str, object] = {**split_columns(document)}
    for name, change in patch.items():
        if change is None:
            columns.pop(name, None)
        else:
            old = columns.get(name) if isinstance(change, dict) else None
            columns[name] = merged(
                from_json(bytes(old)) if isinstance(old, msgspec.Raw) else None, change
            )
    return rebuilt(document if "u_body" in columns else b"", columns)


def without_columns(document: bytes, *names: str) -> bytes:
    return rebuilt(document, {k: v for k, v in split_columns(document).items() if k not in names})


def without_delay(document: bytes) -> bytes:
    """For a row that moves on. It has served its delay, and need not serve it again."""
    return without_columns(document, "u_delay_ms") if b"u_delay_ms" in document else document


def rebuilt(document: bytes, columns: object) -> bytes:
    return (BARE if document.startswith(BARE) else b"") + to_json(columns)


def as_leased(document: bytes, receipt: bytes, attempt: int, may_clash: bool = True) -> bytes:
    """`may_clash` is False if it is known to have neither of the lease's columns."""
    if may_clash and has_lease_columns(document):
        return with_columns(document, {"u_receipt": receipt.decode(), "u_attempt": attempt})
    return b'%b,"u_receipt":"%b","u_attempt":%d}' % (document[:-1], receipt, attempt)


def split_lease(leased: bytes) -> tuple[bytes, bytes, int]:
    """The document, the receipt and the attempt that `as_leased` put together."""
    cut = leased.rfind(b',"u_receipt":"')
    if tail := _lease_columns(leased, cut):
        return leased[:cut] + b"}", tail[1], int(tail[2])
    fields = from_json(leased)
    document = without_columns(leased, "u_receipt", "u_attempt")
    return document, fields["u_receipt"].encode(), fields["u_attempt"]


def project(document: bytes, columns: tuple[tuple[str, Column], ...]) -> bytes:
    fields, cells, size = from_json(document), {}, 0
    for label, column in columns:
        cells[label] = cell = msgspec.Raw(to_json(read_column(column, fields)))
        if (size := size + len(cell)) > LIMITS.request_bytes:
            raise UniformError(
                Code.TOO_LARGE, f"a row's columns come to over {LIMITS.request_bytes} bytes"
            )
    projected = to_json(cells)
    # What came out of JSON text was never checked, and a protocol must not fail on a popped row.
    parse_object(projected)
    return projected


def labelled(label: bytes, value: bytes) -> bytes:
    """A value that need not be JSON, with its receipt or the id of its entry."""
    return b"%b\n%b" % (label, value)


def split_label(row: bytes) -> tuple[bytes, bytes]:
    label, _, value = row.partition(b"\n")
    return label, value


def as_pushed(document: bytes) -> bytes:
    """What a Redis pop returns."""
    return b64decode(from_json(document)["u_body"]) if document[0] == SPACE else document


def is_a_dead_letter(fields: Fields) -> bool:
    return "u_error" in fields and "u_source" in fields
