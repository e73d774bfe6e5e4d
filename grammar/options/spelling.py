"""Definitions back to text, for SHOW PLAYBOOK."""

import re
from typing import Any
from zlib import crc32

import msgspec

from uniform.grammar.options.base import Options, Revealed
from uniform.grammar.values import to_json

_is_plain = re.compile(r"(?!(?i:if|null|true|false)\Z)[A-Za-z_]\w*", re.ASCII).fullmatch


def in_backticks(name: str) -> str:
    return "`{}`".format(name.replace("`", "``"))


def spell_name(name: str) -> str:
    return name if _is_plain(name) else in_backticks(name)


def spell_block(block: object) -> str:
    return f"({msgspec.json.format(to_json(block), indent=0).decode()})"


def spell(opening: str, name: str, options: Options) -> str:
    """With the options that differ from their defaults.

    A secret that was given as text is replaced by the name of a variable, and not by stars, which
    would run and be taken for the secret.
    """
    shown, block = options.shown(), {}
    stem = f"UNIFORM_{opening.split()[1]}_{_in_a_variable(name)}"
    for field, value in zip(msgspec.structs.fields(options), msgspec.structs.astuple(options)):
        if value != ({} if field.default_factory is dict else field.default):
            key = field.encode_name
            block[key] = _without_secrets(value, shown[key], f"{stem}_{key.upper()}")
    return f"{opening} {spell_name(name)}{f' {spell_block(block)}' if block else ''};"


def _without_secrets(value: Any, shown: Any, variable: str) -> object:
    if isinstance(value, Revealed):
        return value.reference
    if value == shown:
        return value
    if isinstance(value, dict):
        return {
            key: _without_secrets(each, shown[key], f"{variable}_{_in_a_variable(key.lower())}")
            for key, each in value.items()
        }
    return {"Env": variable} if "***" in shown else value


def _in_a_variable(name: str) -> str:
    """A checksum keeps apart the names that would be spelt alike, such as a-b and a_b."""
    plain = re.sub("[^a-z0-9]", "_", name.lower())
    return plain.upper() + ("" if plain == name else f"_{crc32(name.encode()):08X}")
