"""Applies a draft whole or not at all.

First comes all that can fail or must wait, in a way that can be undone. The commit then neither
fails nor waits, so no client meets it half done, and it is one record of the journal.
"""

from thespian.actors import Actor
from twisted.internet.defer import Deferred

from uniform.actors.catalog.checks import check
from uniform.actors.catalog.concealing import tokens_in
from uniform.actors.catalog.definitions import Definition, Definitions, Draft
from uniform.actors.catalog.host import Host
from uniform.actors.catalog.procs import Chains
from uniform.actors.catalog.resolving import linked
from uniform.actors.catalog.servers import Servers
from uniform.actors.catalog.tables import Tables
from uniform.actors.catalog.workers import Workers
from uniform.actors.journal.changes import Change
from uniform.actors.journal.replay import Replay
from uniform.actors.messages.correlator import Correlator
from uniform.actors.runtime.invariants import fatal_on_failure
from uniform.actors.runtime.notes import Level
from uniform.actors.runtime.task import Task
from uniform.actors.shared.context import Context
from uniform.grammar.definitions import VARIABLES, Key, Kind
from uniform.grammar.errors import Code, UniformError


class Applier:
    def __init__(
        self, catalog: Actor, context: Context, host: Host, calls: Correlator, task: Task
    ) -> None:
        self.definitions = Definitions()
        self.tables, self.chains = Tables(catalog, context, calls, task), Chains(catalog, context)
        self.workers, self.servers = Workers(catalog, context, host), Servers(context, host)
        self._context = context

    def restore(self, replay: Replay) -> None:
        """Only the tables and their indexes. The rest waits for what the playbook says."""
        for table in replay.definitions():
            indexes = {Key(Kind.INDEX, name): each for name, each in table.indexes.items()}
            for key, options in {Key(Kind.TABLE, table.name): table.options, **indexes}.items():
                restored = Definition(key, self._context.specs.live[key], options)
                self.definitions.put(key, linked(restored, self.definitions))
        self.tables.restore(replay)

    async def apply(
        self, draft: Draft, is_patient: bool, is_dry: bool = False
    ) -> list[Deferred[None]]:
        """If it `is_patient`, what it removes ends no connection and cuts no delivery short. Each
        result fires when a dropped worker has gone. Whatever happens, `tables.tidy` must follow."""
        check(draft, self._context)
        await self.tables.prepare(draft, is_dry)
        workers = self.workers.prepare(draft)
        if not is_dry and has_secrets(draft):
            self._save_secrets()
        servers = self.servers.prepare(draft, is_dry)
        if is_dry:
            return []
        with fatal_on_failure():
            self.tables.commit(draft)
            self.chains.commit(draft)
            self._commit_users(draft)
            # In their own order, as the log's settings decide what becomes of "listening on".
            for key, new in draft.changes.items():
                if key.kind is Kind.VARIABLE:
                    self._set_variable(key.name, new.options.value if new else VARIABLES[key.name])
                elif key.kind is Kind.SERVER:
                    self.servers.commit(key.name, servers.get(key.name), is_patient)
            drops = self.workers.commit(draft, workers, is_patient)
            self.tables.commit_drops(draft)
            self._record(draft)
        return drops

    def _save_secrets(self) -> None:
        try:
            self._context.secrets.save()
        except OSError as failure:
            # With only a playbook's secrets, a start on a full disk loses nothing by going on.
            if self._context.secrets.has_kept_texts:
                cause = f"the file of secrets cannot be written: {failure.strerror}"
                raise UniformError(Code.NO_ROOM, cause) from None

    def _commit_users(self, draft: Draft) -> None:
        context, changed = self._context, draft.changed(Kind.USER)
        if changed:
            grants = context.users.change(
                {name: new.options if new else None for name, _, new in changed}
            )
            # Whoever is waiting for rows asks again, and is checked again.
            context.directory.announce_change(grants)
            if not context.users.known:
                context.log.note(Level.CRIT, "catalog", "no user is left, so login is off")

    def _set_variable(self, name: str, text: str) -> None:
        log = self._context.log
        if name == "log_level":
            log.level = Level[text.upper()]
        elif name == "select_cache":
            self._context.plans.switch(text == "on")
        elif name == "log_dest":
            log.table = text
        else:
            log.role = text

    def _record(self, draft: Draft) -> None:
        context, specs = self._context, self._context.specs
        puts = [specs.put(True, key, spec) for key, spec in draft.playbook_edits.items()]
        for key, new in draft.changes.items():
            self.definitions.put(key, new)
            puts.append(specs.put(False, key, new.spec if new else None))
            if new and new.lacks:
                advice = f"it refuses to work until ALTER {key.kind.upper()} gives it again"
                cause = f"its {' and '.join(new.lacks)} was not kept, or cannot be read; {advice}"
                context.log.note(Level.CRIT, str(key), cause)
        changes: list[Change] = [each for each in puts if each]
        if changes:
            context.directory.record = context.journal.append(0, changes)
        context.watch_definitions(list(draft.changes))


def has_secrets(draft: Draft) -> bool:
    """Whether it adds or removes one that was given as text."""
    versions = [each for key, new in draft.changes.items() for each in (draft.before.get(key), new)]
    return any(any(tokens_in(each.key, each.spec)) for each in versions if each)
