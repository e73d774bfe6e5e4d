"""From a spec to a definition: its references are read, and its tables are found."""

from collections.abc import Container
from functools import partial
from typing import Any

from msgspec.structs import replace

from uniform.actors.catalog.definitions import Definition, Definitions, Link
from uniform.actors.journal.secret_store import SecretStore
from uniform.actors.shared.secrets import Unreadable, read_reference
from uniform.actors.worker.context import tables_named_by
from uniform.grammar.definitions import Key, Kind, Spec, is_same, schema_of
from uniform.grammar.formats.table_names import table_meant
from uniform.grammar.options.attributes import changed
from uniform.grammar.options.base import CONCEALED, Missing, Option, options_of
from uniform.grammar.options.procs import ProcSpec
from uniform.grammar.options.servers import FastcgiOptions
from uniform.grammar.parsing.cases import read_case


def resolve(
    key: Key,
    spec: Spec,
    old: Definition | None,
    secrets: SecretStore,
    given: Container[str],
    rereads: bool = False,
    is_idle: bool = False,
) -> Definition:
    """The options that were just `given` must be readable. Any other keeps its value from `old`,
    unless it has changed or this `rereads`. A secret that has no value at all is `Missing`."""
    schema, read = schema_of(key, spec), partial(_read, secrets)
    old = old if old and old.spec.type == spec.type else None
    earlier = old.options.values() if old else {}
    values: dict[str, Any] = {}
    lacks = []
    for name, checked in spec.block.items():
        option = options_of(schema)[name]
        is_as_before = old is not None and is_same(old.spec.block.get(name, ()), checked)
        try:
            if rereads or name in given or not is_as_before:
                values[name] = option.read(checked, read)
                continue
        except Unreadable:
            may_lack = is_as_before or option.is_hidden or (is_idle and not option.is_required)
            if name in given or not may_lack:
                raise
        values[name] = earlier[name] if is_as_before else _stand_in(option)
        if name in old.lacks if old and is_as_before else option.is_hidden:
            lacks.append(name)
    if key.kind is Kind.TABLE:
        values["Attributes"] = changed(key.name, None, values.get("Attributes", {}))
    return Definition(key, spec, schema.of(values), tuple(lacks), is_idle)


def _read(secrets: SecretStore, source: str, where: str) -> str:
    if source != CONCEALED:
        return read_reference(source, where)
    if (text := secrets.text_of(where)) is None:
        raise Unreadable("a secret that was given as text has not been kept", None)
    return text


def _stand_in(option: Option) -> Any:
    """It passes the checks of any secret option. Nothing resolves a name under .invalid."""
    if option.is_map or not option.is_hidden:
        return option.default
    return Missing(f"{'mysql' if option.name == 'RemoteDsn' else 'https'}://secret.invalid")


def linked(definition: Definition, tables: Definitions) -> Definition:
    """With its ties to tables, some of whose names depend on which `tables` there are."""
    key, options = definition.key, definition.options
    uses: list[str] = []
    links: list[tuple[Link, str]] = []
    proc = None
    if key.kind is Kind.TABLE:
        uses = [options.dead_letter_table, options.group_of]
    elif key.kind is Kind.INDEX:
        uses, links = [options.table], [(Link.BELONGS, options.table)]
    elif key.kind is Kind.PROC:
        proc = ProcSpec(key.name, definition.spec.type, options)
        case, dest = read_case(proc), options.destination()
        uses = [options.src, dest, case.table if case and not case.table.startswith("$") else ""]
        links = [(Link.BELONGS, home_of(proc))]
        links += [(Link.READS, dest)] if proc.kind.startswith("DEFLECT_READ") else []
    elif key.kind is Kind.WORKER:
        uses = tables_named_by(options)
    elif isinstance(options, FastcgiOptions):
        uses = [options.table]
    elif key == Key(Kind.VARIABLE, "log_dest"):
        uses = [options.value]
    meant = tuple(table_meant(name, tables) for name in uses if name)
    return replace(definition, uses=meant, links=tuple(links), proc=proc)


def home_of(proc: ProcSpec) -> str:
    """PING_OFFLINE is about no table, so its procs share the empty name."""
    return "" if proc.kind == "PING_OFFLINE" else proc.options.src
