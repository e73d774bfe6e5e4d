"""Gzip and encryption of a row's columns."""

import zlib
from collections.abc import Callable
from functools import partial
from typing import Any

from librt.base64 import b64encode
from msgspec import Raw

from uniform.actors.chain.envelope import Envelope, envelope_for, key_is_missing
from uniform.actors.rows.checks import parse_object
from uniform.actors.rows.documents import rebuilt, split_columns
from uniform.grammar.errors import Code, UniformError, brief
from uniform.grammar.limits import LIMITS
from uniform.grammar.options import procs
from uniform.grammar.options.base import Missing
from uniform.grammar.values import (
    UNREADABLE_JSON,
    Fields,
    Value,
    from_base64,
    from_bytes,
    from_json,
    to_json,
    to_text,
    wrapped_bytes,
)

# From a row to the row changed. Raises UniformError.
Transform = Callable[[bytes], bytes]

_BODY = "u_body"
_JSON, _BYTES = b"J", b"B"
_GZIP_WINDOW = 16 + zlib.MAX_WBITS
# Gunzipped, one piece is at most about a thousand times as large.
_PIECE_BYTES = 4096


def transform_for(options: procs.Transforming) -> Transform:
    change: Callable[[Fields], Fields]
    match options:
        case _ if lacks_key(options):
            return _refuse
        case procs.EncryptOptions():
            change = _each(partial(encrypted, envelope_for(options.encrypt_key)), "encrypt")
        case procs.DecryptOptions():
            change = _each(partial(decrypted, envelope_for(options.decrypt_key)), "decrypt")
        case procs.GzipOptions():
            change = _each(_gzip, "gzip")
        case _:
            change = _gunzip_all
    columns = options.columns()
    read = _unless_nested if isinstance(options, procs.EncryptOptions) else _decoded_json

    def transform(row: bytes) -> bytes:
        texts = split_columns(row)
        names = texts if "*" in columns else columns
        chosen = chosen_in({n: read(texts[n]) for n in names if n in texts}, columns)
        return rebuilt(row, {**texts, **change(chosen)}) if chosen else row

    return transform


def _decoded_json(text: Raw) -> Any:
    return from_json(bytes(text))


def _unless_nested(text: Raw) -> Any:
    """An array or an object is encrypted as its JSON, so there is no need to build it."""
    return text if memoryview(text)[0] in b"[{" else _decoded_json(text)


def lacks_key(options: procs.ProcOptions) -> bool:
    return any(isinstance(key, Missing) for key in options.secrets())


def _refuse(row: bytes) -> bytes:
    raise key_is_missing()


def chosen_in(fields: Fields, columns: list[str]) -> Fields:
    """The values that a list of columns, or "*", stands for. NULLs are left out."""
    names = [n for n in fields if not procs.is_bookkeeping(n)] if "*" in columns else columns
    return {name: fields[name] for name in names if fields.get(name) is not None}


def _each(change: Callable[[str, Value], Value], verb: str) -> Callable[[Fields], Fields]:
    def change_all(fields: Fields) -> Fields:
        changed = {}
        for name, value in fields.items():
            try:
                changed[name] = change(name, value)
            except UNREADABLE_JSON as failure:
                cause = f"cannot {verb} {brief(name)}: {failure}"
                raise UniformError(Code.BAD_VALUE, cause) from None
        return changed

    return change_all


def _encoded(data: bytes) -> str:
    return b64encode(data).decode()


def _decoded(value: Value) -> bytes:
    if (data := from_base64(value)) is None:
        raise ValueError("it is not base64")
    return data


def gzipped(data: bytes) -> bytes:
    return zlib.compress(data, 6, _GZIP_WINDOW)


def _gzip(name: str, value: Value) -> Value:
    data = _decoded(value) if name == _BODY else wrapped_bytes(value) or to_text(value).encode()
    return _encoded(gzipped(data))


def _gunzip_all(fields: Fields) -> Fields:
    room = LIMITS.gunzip_bytes

    def gunzip(name: str, value: Value) -> Value:
        nonlocal room
        try:
            data = _gunzipped(_decoded(value), room)
        except (EOFError, zlib.error):
            raise ValueError("it is not whole, valid gzip") from None
        if (room := room - len(data)) < 0:
            cause = f"cannot gunzip {brief(name)}: the row would pass {LIMITS.gunzip_bytes} bytes"
            raise UniformError(Code.TOO_LARGE, cause)
        return _encoded(data) if name == _BODY else from_bytes(data)

    return _each(gunzip, "gunzip")(fields)


def _gunzipped(data: bytes, room: int) -> bytes:
    """It stops soon after `room` bytes. GzipFile does the same, but takes 25 µs to open."""
    opened, member = bytearray(), zlib.decompressobj(_GZIP_WINDOW)
    for at in range(0, len(data), _PIECE_BYTES):
        piece = data[at : at + _PIECE_BYTES]
        # Zeros may pad the end of a member, and another member may follow.
        while piece := piece.lstrip(b"\0") if member.eof else piece:
            member = zlib.decompressobj(_GZIP_WINDOW) if member.eof else member
            opened += member.decompress(piece)
            piece = member.unused_data
        if len(opened) > room:
            return bytes(opened)
    if data and not member.eof:
        raise EOFError
    return bytes(opened)


def encrypted(envelope: Envelope, name: str, value: Value) -> Value:
    plain = _BYTES + _decoded(value) if name == _BODY else _JSON + to_json(value)
    return _encoded(envelope.seal(plain))


def decrypted(envelope: Envelope, name: str, value: Value) -> Value:
    plain = envelope.open(_decoded(value))
    if plain.startswith(_BYTES):
        return _encoded(plain[1:])
    if name == _BODY or not plain.startswith(_JSON):
        raise ValueError("it holds the wrong kind of value")
    parse_object(b'{"":%b}' % plain[1:])
    opened: Value = from_json(plain[1:])
    return opened
