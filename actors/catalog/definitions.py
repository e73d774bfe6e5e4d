"""The definitions that are in force, and drafts of changes to them.

Both find a table's definitions through an index, so that a change costs only what it touches.
"""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from enum import Enum, auto
from typing import Any, TypeAlias

from msgspec import Struct

from uniform.grammar.definitions import Edits, Key, Kind, Spec
from uniform.grammar.errors import UniformError
from uniform.grammar.formats.buffers import names_a_buffer, table_in
from uniform.grammar.options.procs import ProcSpec
from uniform.grammar.options.tables import TableOptions


class Link(Enum):
    """How a definition is tied to a table."""

    # It names the table or its buffer, and cannot do without.
    USES = auto()
    # It is a proc or an index of the table.
    BELONGS = auto()
    # It is a proc that can lead a read of its own table to this one.
    READS = auto()


class Definition(Struct, frozen=True):
    key: Key
    spec: Spec
    # What the spec comes to, once its references are read.
    options: Any
    # The options whose secrets cannot be had.
    lacks: tuple[str, ...] = ()
    # A server or a worker that is kept, but not run.
    is_idle: bool = False
    # The tables and buffers that it needs.
    uses: tuple[str, ...] = ()
    # Its other ties.
    links: tuple[tuple[Link, str], ...] = ()
    proc: ProcSpec | None = None


_Index: TypeAlias = dict[tuple[Link, str], dict[Key, Definition]]


class Definitions:
    def __init__(self) -> None:
        self.by_kind: dict[Kind, dict[str, Definition]] = {kind: {} for kind in Kind}
        self._index: _Index = {}

    def get(self, key: Key) -> Definition | None:
        return self.by_kind[key.kind].get(key.name)

    def put(self, key: Key, definition: Definition | None) -> None:
        for link in _links_of(self.get(key)):
            del self._index[link][key]
            if not self._index[link]:
                del self._index[link]
        for link in _links_of(definition):
            assert definition
            self._index.setdefault(link, {})[key] = definition
        if definition:
            self.by_kind[key.kind][key.name] = definition
        else:
            self.by_kind[key.kind].pop(key.name, None)

    def linked(self, link: Link, table: str) -> list[Definition]:
        return list(self._index.get((link, table), {}).values())

    def procs_of(self, table: str) -> list[ProcSpec]:
        """In the order in which they run."""
        own = sorted(self.linked(Link.BELONGS, table), key=lambda each: each.spec.position)
        return [each.proc for each in own if each.proc]

    def read_sources(self, table: str, are_enabled: bool = False) -> list[str]:
        """The other tables to which procs, or just those that `are_enabled`, can lead its reads."""
        reached = [table]
        for name in reached:
            for proc in self.procs_of(name):
                dest = proc.options.destination()
                counts = proc.options.enabled or not are_enabled
                if counts and proc.kind.startswith("DEFLECT_READ") and dest not in reached:
                    reached.append(dest)
        return reached[1:]

    def with_readers(self, tables: Iterable[str]) -> list[str]:
        """These tables, and those whose reads procs can lead to one of them."""
        reached = list(found := dict.fromkeys(tables))
        for name in reached:
            for home in (each.options.src for each in self.linked(Link.READS, name)):
                if home not in found:
                    found[home] = None
                    reached.append(home)
        return reached

    def __contains__(self, table: object) -> bool:
        """Whether there is such a table or buffer."""
        found = self.get(Key(Kind.TABLE, table_in(str(table))))
        return found is not None and (
            not names_a_buffer(str(table)) or found.options.buffer_size > 0
        )


class Draft(Definitions):
    """The definitions as they would be after some changes."""

    def __init__(self, before: Definitions) -> None:
        super().__init__()
        self.before = before
        self.changes: dict[Key, Definition | None] = {}
        # What the playbook says from now on, where that is new.
        self.playbook_edits: Edits = {}
        # For each table that a CREATE takes over, the options which that gives.
        self.adopted: dict[str, TableOptions] = {}

    def get(self, key: Key) -> Definition | None:
        return self.changes[key] if key in self.changes else self.before.get(key)

    def put(self, key: Key, definition: Definition | None) -> None:
        self.changes.setdefault(key, None)
        super().put(key, definition)
        self.changes[key] = definition

    def keep(self, key: Key) -> None:
        """Takes back its change."""
        self.put(key, None)
        del self.changes[key]

    def linked(self, link: Link, table: str) -> list[Definition]:
        earlier = self.before.linked(link, table)
        return [each for each in earlier if each.key not in self.changes] + super().linked(
            link, table
        )

    def changed(self, kind: Kind) -> list[tuple[str, Definition | None, Definition | None]]:
        """Each name, with its definition before and after."""
        return [
            (key.name, self.before.get(key), after)
            for key, after in self.changes.items()
            if key.kind is kind
        ]


@contextmanager
def blaming(key: Key) -> Iterator[None]:
    try:
        yield
    except UniformError as refusal:
        refusal.definition = refusal.definition or key
        raise


def _links_of(definition: Definition | None) -> set[tuple[Link, str]]:
    if definition is None:
        return set()
    return {*definition.links, *((Link.USES, table_in(name)) for name in definition.uses)}
