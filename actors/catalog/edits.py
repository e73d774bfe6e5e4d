"""Drafts the change that a CREATE, ALTER or DROP asks for."""

from typing import Any

from msgspec.structs import replace

from uniform.actors.catalog.concealing import concealed
from uniform.actors.catalog.definitions import Definition, Definitions, Draft, Link
from uniform.actors.catalog.merge import as_created, merged
from uniform.actors.catalog.resolving import home_of, linked, resolve
from uniform.actors.shared.context import Context
from uniform.actors.shared.secrets import read_reference
from uniform.grammar import statements as st
from uniform.grammar.definitions import Key, Kind, Spec, schema_of
from uniform.grammar.errors import Code, UniformError, no_such
from uniform.grammar.options.attributes import changed
from uniform.grammar.options.base import options_of, reference_in
from uniform.grammar.options.tables import TableOptions
from uniform.grammar.values import Fields


class Editor:
    def __init__(self, context: Context, definitions: Definitions) -> None:
        self._context, self._definitions = context, definitions
        self.draft = Draft(definitions)

    def edit(self, statement: st.DefinitionStatement) -> None:
        key = statement.key
        old = self._definitions.get(key)
        match statement:
            case st.Create() if old is None:
                self._create(key, self._given(key, statement.spec))
                self._add_keys(statement)
            case st.Create(if_absent=False):
                cause = f"{key.kind.title()} '{key.name}' already exists"
                raise UniformError(Code.EXISTS, cause, key.name)
            case st.Alter(Kind.VARIABLE, _, changes):
                self._create(key, Spec("", changes))
            case st.Alter(changes=changes):
                self._alter(self._existing(key), changes)
            case st.Revise(changes_for=changes_for):
                self._alter(table := self._existing(key), changes_for(table.options))
            case st.Drop() if old or not statement.if_present:
                self._drop(self._existing(key), statement.frees_sources)

    def adopt(self, create: st.Create, old: Definition) -> None:
        """The CREATE of a script, which takes over what its last run left in the journal."""
        key, spec = create.key, self._given(create.key, create.spec)
        if key.kind is Kind.TABLE:
            table = self._context.directory.queues[key.name].definition
            self.draft.adopted[key.name] = self._resolved(key, spec, None, spec.block).options
            kept = merged(key, old.spec, as_created(table, spec), spec)
            self._put(self._resolved(key, kept or spec, old, spec.block))
            self._add_keys(create)
        # A user who lacks a password may have changed it, so the script's must not return.
        elif not create.if_absent or (old.lacks and key.kind is not Kind.USER):
            self._create(key, spec)
        else:
            # One that is idle may have defaults in place of options that cannot be read.
            self._put(self._resolved(key, old.spec, None, old.spec.block) if old.is_idle else old)

    def _add_keys(self, table: st.Create) -> None:
        for each in table.keys:
            key, spec = (
                Key(Kind.INDEX, each.name_on(table.name)),
                Spec("", each.options_on(table.name)),
            )
            if (old := self.draft.get(key)) is None:
                self._create(key, spec)
            elif old.spec.block != spec.block:
                raise UniformError(Code.EXISTS, f"Index '{key.name}' already exists", each.column)

    def _existing(self, key: Key) -> Definition:
        if (found := self._definitions.get(key)) is None:
            raise no_such(key.kind.title(), key.name, self._definitions.by_kind[key.kind])
        return found

    def _given(self, key: Key, spec: Spec, old: Definition | None = None) -> Spec:
        if key.kind is Kind.TABLE and "Attributes" in spec.block:
            attributes = _attributes(key.name, spec.block["Attributes"], old)
            spec = replace(spec, block=spec.block | {"Attributes": attributes})
        return concealed(key, spec, self._context.secrets, is_live=True)

    def _create(self, key: Key, spec: Spec) -> None:
        new = linked(self._resolved(key, spec, None, spec.block), self.draft)
        if new.proc:
            others = self._definitions.linked(Link.BELONGS, home_of(new.proc))
            last = max([0, *(each.spec.position for each in others)])
            new = replace(new, spec=replace(spec, position=last + 1))
        self.draft.put(key, new)

    def _alter(self, old: Definition, changes: Fields) -> None:
        key = old.key
        changes = schema_of(key, old.spec).checked_changes(changes)
        changes = self._given(key, replace(old.spec, block=changes), old).block
        spec = replace(old.spec, block=old.spec.block | changes, is_on_demand=False)
        self._put(self._resolved(key, spec, old, changes))

    def _drop(self, old: Definition, frees_sources: bool) -> None:
        self.draft.put(old.key, None)
        for user in (
            self.draft.linked(Link.USES, old.key.name) if old.key.kind is Kind.TABLE else ()
        ):
            if user.key.kind is Kind.INDEX:
                self.draft.put(user.key, None)
            elif user.key.kind is Kind.TABLE and frees_sources and not user.options.group_of:
                self._alter(user, {"MaxAttempts": 0, "DeadLetterTable": ""})

    def _resolved(self, key: Key, spec: Spec, old: Definition | None, given: Fields) -> Definition:
        is_idle = old is not None and old.is_idle
        return resolve(key, spec, old, self._context.secrets, given, is_idle=is_idle)

    def _put(self, definition: Definition) -> None:
        self.draft.put(definition.key, linked(definition, self.draft))


def _attributes(table: str, given: Any, old: Definition | None) -> Fields:
    """All of them, in their usual spelling. Those that an ALTER does not name stay as they are."""
    changes = options_of(TableOptions)["Attributes"].read(given, read_reference)
    texts = changed(table, old.options.attributes if old else None, changes)
    before: Any = old.spec.block.get("Attributes", {}) if old else {}
    references = {name: each for name, each in (before | given).items() if reference_in(each)}
    return {name: references.get(name, text) for name, text in texts.items()}
