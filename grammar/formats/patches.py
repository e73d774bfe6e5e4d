"""JSON merge patches (RFC 7396)."""

from contextlib import suppress

from uniform.grammar.errors import Code, UniformError
from uniform.grammar.values import UNREADABLE_JSON, Fields, Value, from_json


def read_patch(given: Fields | str) -> Fields:
    patch: Value = given or {}
    if isinstance(patch, str):
        with suppress(*UNREADABLE_JSON):
            patch = from_json(patch)
    if not isinstance(patch, dict):
        raise UniformError(Code.BAD_OPTION, "option Patch must be a JSON object", "Patch")
    for name in ("u_id", "u_created_at"):
        if name in patch:
            raise UniformError(Code.BAD_OPTION, f"a Patch cannot change {name}", "Patch")
    return patch


def merged(target: Value, patch: Value) -> Value:
    if not isinstance(patch, dict):
        return patch
    result = dict(target) if isinstance(target, dict) else {}
    for name, value in patch.items():
        if value is None:
            result.pop(name, None)
        else:
            result[name] = merged(result.get(name), value)
    return result
