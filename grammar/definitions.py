"""Definitions as data: everything that CREATE, START, ALTER and SET say about a service."""

from collections.abc import Mapping
from enum import StrEnum
from typing import NamedTuple, TypeAlias

from msgspec import Struct

from uniform.grammar.errors import brief
from uniform.grammar.options.base import Options, Text
from uniform.grammar.options.procs import KINDS
from uniform.grammar.options.servers import SERVER_OPTIONS
from uniform.grammar.options.tables import IndexOptions, TableOptions
from uniform.grammar.options.users import UserOptions
from uniform.grammar.options.worker_classes import CLASSES
from uniform.grammar.values import Fields, to_json


class Kind(StrEnum):
    TABLE = "table"
    INDEX = "index"
    PROC = "proc"
    VARIABLE = "variable"
    USER = "user"
    WORKER = "worker"
    SERVER = "server"


class Key(NamedTuple):
    kind: Kind
    name: str

    def __str__(self) -> str:
        return f"{self.kind} {self.name}"


class Spec(Struct, frozen=True, omit_defaults=True):
    """One definition, as it was given."""

    # A proc's kind, a worker's class or a server's protocol. The other kinds have none.
    type: str
    # The options that were given, in their usual spelling, with references as references.
    block: Fields
    # A worker's: that of the session which started it.
    metadata: Fields = {}
    # A proc's: those of one table and kind run in this order.
    position: int = 0
    is_made_by_sqs: bool = False
    # A table that a Redis command made, and that no admin has changed since.
    is_on_demand: bool = False


# What a playbook has for a definition that it drops, which is not the same as saying nothing.
DROPPED = Spec("DROPPED", {})

Specs: TypeAlias = dict[Key, Spec]
# None removes a definition.
Edits: TypeAlias = dict[Key, Spec | None]


class Difference(Struct, frozen=True, rename="pascal"):
    """A line of what a reload does."""

    # "create", "alter" or "drop"; or "keep", where the service goes on differing.
    action: str
    kind: Kind
    name: str
    detail: str = ""

    def __str__(self) -> str:
        return (
            f"{self.action} {self.kind} {brief(self.name)}{': ' * bool(self.detail)}{self.detail}"
        )


class VariableOptions(Options, frozen=True, kw_only=True):
    value: Text


# The variables of the whole service, and their defaults.
VARIABLES = {"log_level": "info", "log_dest": "", "select_cache": "on", "role": ""}

SCHEMAS: dict[Kind, Mapping[str, type[Options]]] = {
    Kind.TABLE: {"": TableOptions},
    Kind.INDEX: {"": IndexOptions},
    Kind.PROC: {name: kind.options for name, kind in KINDS.items()},
    Kind.VARIABLE: {"": VariableOptions},
    Kind.USER: {"": UserOptions},
    Kind.WORKER: CLASSES,
    Kind.SERVER: SERVER_OPTIONS,
}


def schema_of(key: Key, spec: Spec) -> type[Options]:
    return SCHEMAS[key.kind][spec.type]


def is_same(one: object, other: object) -> bool:
    """Of specs, or of parts of them. Python's own == would take `true` for 1."""
    return to_json(one) == to_json(other)
