"""CREATE, ALTER and DROP, and their options blocks."""

from collections.abc import Callable, Collection
from functools import partial
from typing import Any

from uniform.grammar import statements as st
from uniform.grammar.errors import Code, UniformError, brief, hint
from uniform.grammar.options.base import NeedsSecrets, Options
from uniform.grammar.options.procs import KINDS
from uniform.grammar.options.servers import SERVER_OPTIONS
from uniform.grammar.options.tables import IndexOptions, TableOptions
from uniform.grammar.options.users import UserOptions
from uniform.grammar.options.worker_classes import CLASSES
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
def create_table(if_absent: bool | None, name: str, block: Fields | None) -> st.CreateTable:
    if name == "DUAL":
        raise UniformError(Code.BAD_VALUE, "DUAL is SQL's name for no table at all", name)
    if name.startswith(("@", "$")):
        raise UniformError(Code.BAD_VALUE, "a table's name cannot start with @ or $", name)
    return st.CreateTable(name, bool(if_absent), TableOptions.create(block or {}))


@rule
def create_index(if_absent: bool | None, name: str, block: Fields) -> st.CreateIndex:
    return st.CreateIndex(name, bool(if_absent), IndexOptions.create(block))


@rule
def create_server(
    if_absent: bool | None, protocol: str, or_here: bool | None, name: str, block: Fields | None
) -> st.CreateServer:
    protocol = _one_of(SERVER_OPTIONS, protocol, "protocol")
    options = SERVER_OPTIONS[protocol].create(block or {})
    return st.CreateServer(name, bool(if_absent or or_here), protocol, options)


@rule
def create_proc(
    if_absent: bool | None, kind: str, or_here: bool | None, name: str, block: Fields | None
) -> st.Statement:
    kind = _one_of(KINDS, kind, "proc")
    make = partial(st.CreateProc, name, bool(if_absent or or_here), kind)
    return _with_options(make, KINDS[kind].options, block)


@rule
def start_worker(
    if_absent: bool | None, kind: str, or_here: bool | None, name: str, block: Fields | None
) -> st.Statement:
    kind = _one_of(CLASSES, kind, "worker")
    make = partial(st.StartWorker, name, bool(if_absent or or_here), kind)
    return _with_options(make, CLASSES[kind], block)


@rule
def pause_worker(name: str) -> st.PauseWorker:
    return st.PauseWorker(name, is_paused=True)


@rule
def resume_worker(name: str) -> st.PauseWorker:
    return st.PauseWorker(name, is_paused=False)


@rule
def drop_worker(if_present: bool | None, name: str) -> st.DropWorker:
    return st.DropWorker(name, bool(if_present))


@rule
def alter_proc(name: str, changes: Fields) -> st.AlterProc:
    return st.AlterProc(name, changes)


@rule
def drop_proc(if_present: bool | None, name: str) -> st.DropProc:
    return st.DropProc(name, bool(if_present))


@rule
def alter_table(name: str, changes: Fields) -> st.AlterTable:
    return st.AlterTable(name, changes)


@rule
def alter_server(name: str, changes: Fields) -> st.AlterServer:
    return st.AlterServer(name, changes)


@rule
def drop_table(if_present: bool | None, name: str) -> st.DropTable:
    return st.DropTable(name, bool(if_present))


@rule
def drop_index(if_present: bool | None, name: str) -> st.DropIndex:
    return st.DropIndex(name, bool(if_present))


@rule
def drop_server(if_present: bool | None, name: str) -> st.DropServer:
    return st.DropServer(name, bool(if_present))


@rule
def create_user(if_absent: bool | None, name: str, block: Fields | None) -> st.Statement:
    return _with_options(partial(st.CreateUser, name, bool(if_absent)), UserOptions, block)


@rule
def alter_user(name: str, changes: Fields) -> st.AlterUser:
    return st.AlterUser(name, changes)


@rule
def drop_user(if_present: bool | None, name: str) -> st.DropUser:
    return st.DropUser(name, bool(if_present))


def _one_of(kinds: Collection[str], typed: str, what: str) -> str:
    if typed.upper() not in kinds:
        advice = hint(typed, kinds) or f"; use one of {', '.join(kinds)}"
        raise UniformError(Code.SYNTAX, f"unknown {what} {brief(typed)}{advice}", typed)
    return typed.upper()


def _with_options(
    make: Callable[[Any], st.Statement], schema: type[Options], block: Fields | None
) -> st.Statement:
    try:
        return make(schema.create(block or {}))
    except NeedsSecrets:
        return st.WithSecrets(lambda read: make(schema.create(block or {}, read)))
