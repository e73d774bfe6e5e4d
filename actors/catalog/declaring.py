"""Drafts what a playbook asks for, at a start or a reload."""

from collections.abc import Awaitable, Callable

from msgspec.structs import replace

from uniform.actors.catalog.concealing import concealed
from uniform.actors.catalog.definitions import Definition, Definitions, Draft, Link, blaming
from uniform.actors.catalog.differences import differing_options
from uniform.actors.catalog.merge import as_created, merged
from uniform.actors.catalog.resolving import linked, resolve
from uniform.actors.messages.requests import Declare
from uniform.actors.shared.context import Context
from uniform.grammar.definitions import DROPPED, Edits, Key, Kind, Spec, is_same
from uniform.grammar.errors import Code, UniformError
from uniform.grammar.formats.buffers import table_in

# Added to the positions of a playbook's procs, so that they run before those that are made live.
_AHEAD_OF_LIVE = -(2**32)


class Declarer:
    def __init__(self, context: Context, definitions: Definitions, request: Declare) -> None:
        self._context, self._stored, self._request = context, context.specs, request
        self.draft = Draft(definitions)
        # The tables that the playbook no longer has, with why each stays.
        self.kept: dict[Key, str] = {}

    def merge(self) -> None:
        edits, stored = self.draft.playbook_edits, self._stored
        edits |= {
            key: spec and self._as_stored(key, spec) for key, spec in self._request.edits.items()
        }
        specs: Edits = {key: self._merged(key, new) for key, new in edits.items()}
        if self._request.is_whole:
            specs |= {key: spec for key, spec in stored.live.items() if key not in specs}
            # A standby is told of a drop only by the spec being gone.
            running = (
                each.key
                for of_kind in self.draft.before.by_kind.values()
                for each in of_kind.values()
            )
            specs |= {key: None for key in running if key not in specs}
        changes = {key: self._resolved(key, spec) if spec else None for key, spec in specs.items()}
        changes = {key: new for key, new in changes.items() if self._is_a_change(key, new)}
        # Twice, as which table a dotted name means depends on which tables there will be.
        for key, new in changes.items():
            self.draft.put(key, new)
        for new in filter(None, changes.values()):
            self._link(new)
        self._check_that_login_stays_on()

    async def keep_tables(self, has_rows: Callable[[str], Awaitable[bool]]) -> None:
        """Takes back the drop of each table that has rows, or that something still uses."""
        for name in self._dropped_tables():
            if await has_rows(name):
                self._keep(name, "it has rows")
        while used := [(n, user) for n in self._dropped_tables() for user in self._users(n)[:1]]:
            for name, user in used:
                self._keep(name, f"{user.key} uses it")

    def drop_indexes_of_dropped_tables(self) -> None:
        for name in self._dropped_tables():
            for index in self.draft.linked(Link.USES, name):
                self.draft.put(index.key, None)

    def _as_stored(self, key: Key, spec: Spec) -> Spec:
        if key.kind is Kind.PROC and spec != DROPPED:
            spec = replace(spec, position=spec.position + _AHEAD_OF_LIVE)
        return concealed(key, spec, self._context.secrets, is_live=False)

    def _merged(self, key: Key, new: Spec | None) -> Spec | None:
        old, table = self._stored.playbook.get(key), self._context.directory.queues.get(key.name)
        if key.kind is Kind.TABLE and table and new and not self._stored.playbook:
            old = as_created(table.definition, new)
        return merged(key, self._stored.live.get(key), old, new)

    def _declared(self, key: Key) -> Spec | None:
        spec = self.draft.playbook_edits.get(key, self._stored.playbook.get(key))
        return None if spec == DROPPED else spec

    def _resolved(self, key: Key, spec: Spec) -> Definition:
        request, declared = self._request, self.draft.playbook_edits.get(key) or DROPPED
        own = {n for n, value in declared.block.items() if is_same(spec.block.get(n), value)}
        old, secrets = self.draft.before.get(key), self._context.secrets
        is_idle = key in request.idle
        with blaming(key):
            try:
                return resolve(key, spec, old, secrets, own, request.is_whole, is_idle)
            except UniformError as refusal:
                if declared == DROPPED or not (live := differing_options(key, spec, declared)):
                    raise
                cause = f"{refusal.cause}; {key} has a live change of {', '.join(live)}"
                advice = "to overrule it, give that option another value in the playbook"
                raise UniformError(refusal.code, f"{cause}; {advice}", refusal.about) from None

    def _is_a_change(self, key: Key, new: Definition | None) -> bool:
        old = self.draft.before.get(key)
        if old is None or new is None:
            return new is not None or old is not None or key in self._stored.live
        # A certificate may have been renewed in its file.
        has_tls = key.kind is Kind.SERVER and bool(new.options.tls_cert)
        return (
            has_tls
            or old.is_idle != new.is_idle
            or not is_same(old.spec, new.spec)
            or old.options != new.options
        )

    def _link(self, definition: Definition) -> None:
        """A table that was dropped live comes back, once an edit of the playbook needs it."""
        with blaming(definition.key):
            definition = linked(definition, self.draft)
        self.draft.put(definition.key, definition)
        for key in [Key(Kind.TABLE, table_in(name)) for name in definition.uses]:
            if self.draft.get(key) is None and (spec := self._declared(key)):
                self._link(self._resolved(key, spec))

    def _check_that_login_stays_on(self) -> None:
        if self.draft.by_kind[Kind.USER] or not self.draft.changed(Kind.USER):
            return
        users = [key for key in self._stored.live if key.kind is Kind.USER]
        if users and all(key in self.draft.changes for key in users):
            for key in self._stored.playbook | self.draft.playbook_edits:
                if key.kind is Kind.USER and self._declared(key):
                    cause = f"login would be off, as the playbook's {key} has been dropped live"
                    with blaming(key):
                        raise UniformError(Code.IN_USE, f"{cause}; add a user, or remove that one")

    def _dropped_tables(self) -> list[str]:
        return [name for name, old, new in self.draft.changed(Kind.TABLE) if old and not new]

    def _users(self, table: str) -> list[Definition]:
        users = self.draft.linked(Link.USES, table)
        return [each for each in users if each.key.kind is not Kind.INDEX]

    def _keep(self, table: str, reason: str) -> None:
        self.draft.keep(key := Key(Kind.TABLE, table))
        self.kept[key] = reason
