"""CREATE, ALTER and DROP, and their options blocks."""

from typing import Any

from uniform.grammar import statements as st
from uniform.grammar.definitions import SCHEMAS, Kind, Spec
from uniform.grammar.errors import Code, UniformError, brief, hint
from uniform.grammar.parsing.rules.registry import rule
from uniform.grammar.parsing.rules.words import text_of
from uniform.grammar.values import Fields, Value


@rule
def mapping(*entries: tuple[Value, Value]) -> Fields:
    fields: Fields = {}
    for key, value in entries:
        name = text_of(key, "a key")
        if name in fields:
            raise UniformError(Code.BAD_OPTION, f"{brief(name)} is given twice", name)
        fields[name] = value
    return fields


@rule
def array(*values: Value) -> list[Value]:
    return list(values)


@rule
def kind(word: str) -> Kind:
    return Kind(word.lower())


@rule
def create_table(if_absent: bool | None, name: str, block: Fields | None) -> st.Create:
    if name == "DUAL":
        raise UniformError(Code.BAD_VALUE, "DUAL is SQL's name for no table at all", name)
    if name.startswith(("@", "$")):
        raise UniformError(Code.BAD_VALUE, "a table's name cannot start with @ or $", name)
    return _create(Kind.TABLE, if_absent, "", None, name, block)


@rule
def create_index(if_absent: bool | None, name: str, block: Fields) -> st.Create:
    return _create(Kind.INDEX, if_absent, "", None, name, block)


@rule
def create_user(if_absent: bool | None, name: str, block: Fields | None) -> st.Create:
    return _create(Kind.USER, if_absent, "", None, name, block)


@rule
def create_server(*parts: Any) -> st.Create:
    return _create(Kind.SERVER, *parts)


@rule
def create_proc(*parts: Any) -> st.Create:
    return _create(Kind.PROC, *parts)


@rule
def start_worker(*parts: Any) -> st.Create:
    return _create(Kind.WORKER, *parts)


@rule
def pause_worker(name: str) -> st.Alter:
    return st.Alter(Kind.WORKER, name, {"Paused": True})


@rule
def resume_worker(name: str) -> st.Alter:
    return st.Alter(Kind.WORKER, name, {"Paused": False})


@rule
def alter_table(name: str, changes: Fields) -> st.Alter:
    return st.Alter(Kind.TABLE, name, changes)


@rule
def alter(what: Kind, name: str, changes: Fields) -> st.Alter:
    return st.Alter(what, name, changes)


@rule
def drop_table(if_present: bool | None, name: str) -> st.Drop:
    return st.Drop(Kind.TABLE, name, bool(if_present))


@rule
def drop_index(if_present: bool | None, name: str) -> st.Drop:
    return st.Drop(Kind.INDEX, name, bool(if_present))


@rule
def drop(what: Kind, if_present: bool | None, name: str) -> st.Drop:
    return st.Drop(what, name, bool(if_present))


@rule
def reload() -> st.Reload:
    return st.Reload()


@rule
def explain_reload() -> st.Reload:
    return st.Reload(is_dry=True)


def _create(
    what: Kind,
    if_absent: bool | None,
    typed: str,
    or_here: bool | None,
    name: str,
    block: Fields | None,
) -> st.Create:
    schemas = SCHEMAS[what]
    if typed.upper() not in schemas:
        advice = hint(typed, schemas) or f"; use one of {', '.join(schemas)}"
        called = "protocol" if what is Kind.SERVER else what
        raise UniformError(Code.SYNTAX, f"unknown {called} {brief(typed)}{advice}", typed)
    spec = Spec(typed.upper(), schemas[typed.upper()].checked(block or {}))
    return st.Create(what, name, spec, bool(if_absent or or_here))
