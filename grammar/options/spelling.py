"""Definitions back to text, for SHOW PLAYBOOK."""

import re
from zlib import crc32

import msgspec

from uniform.grammar.options.base import Option, Options, options_of, reference_in
from uniform.grammar.values import Fields, Value, to_json

_is_plain = re.compile(r"(?!(?i:if|null|true|false)\Z)[A-Za-z_]\w*", re.ASCII).fullmatch


def in_backticks(name: str) -> str:
    return "`{}`".format(name.replace("`", "``"))


def spell_name(name: str) -> str:
    return name if _is_plain(name) else in_backticks(name)


def spell_block(block: object) -> str:
    return f"({msgspec.json.format(to_json(block), indent=0).decode()})"


def spell(opening: str, name: str, options: Options, given: Fields) -> str:
    """With the options that differ from their defaults, and the references that were `given`.

    A secret that was given as text is replaced by the name of a variable, and not by stars, which
    would run and be taken for the secret.
    """
    shown, block = options.shown(), {}
    stem = f"UNIFORM_{opening.split()[1]}_{_in_a_variable(name)}"
    for key, option in options_of(type(options)).items():
        value = given.get(key, option.default)
        if to_json(value) != to_json(option.default):
            block[key] = _without_secrets(value, shown[key], f"{stem}_{key.upper()}", option)
    return f"{opening} {spell_name(name)}{f' {spell_block(block)}' if block else ''};"


def _without_secrets(value: Value, shown: Value, variable: str, option: Option) -> Value:
    if not option.is_hidden:
        return value
    if option.is_map and isinstance(value, dict):
        return {
            key: each
            if reference_in(each)
            else {"Env": f"{variable}_{_in_a_variable(key.lower())}"}
            for key, each in value.items()
        }
    if isinstance(value, list):
        named = enumerate(value, 1)
        return [each if reference_in(each) else {"Env": f"{variable}_{n}"} for n, each in named]
    if reference_in(value):
        return value
    return {"Env": variable} if "***" in str(shown) else shown


def _in_a_variable(name: str) -> str:
    """A checksum keeps apart the names that would be spelt alike, such as a-b and a_b."""
    plain = re.sub("[^a-z0-9]", "_", name.lower())
    return plain.upper() + ("" if plain == name else f"_{crc32(name.encode()):08X}")
