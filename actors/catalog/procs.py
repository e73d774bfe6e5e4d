"""The chains and routes that follow from the procs."""

from thespian.actors import Actor, ActorAddress

from uniform.actors.catalog.definitions import Draft, Link
from uniform.actors.catalog.resolving import home_of
from uniform.actors.chain.actor import ChainActor
from uniform.actors.chain.proc import column_reader_among
from uniform.actors.messages.envelopes import Batch
from uniform.actors.messages.notices import ConfigureChain, Stop
from uniform.actors.messages.requests import ExpectColumns
from uniform.actors.messages.route import Route
from uniform.actors.shared.context import Context
from uniform.grammar.definitions import Kind
from uniform.grammar.options.procs import READ_KINDS, WRITE_KINDS


class Chains:
    def __init__(self, catalog: Actor, context: Context) -> None:
        # By table. A chain outlives its last proc, to finish what it has begun.
        self.addresses: dict[str, ActorAddress] = {}
        self._catalog, self._context, self._routes = catalog, context, context.directory.routes
        # What each table was last sent in an ExpectColumns.
        self._column_readers: dict[str, str] = {}

    def commit(self, draft: Draft) -> None:
        """Chains hear first, so none is ever sent a request under rules that it has yet to get."""
        procs = [d.proc for _, *pair in draft.changed(Kind.PROC) for d in pair if d and d.proc]
        homes = dict.fromkeys(map(home_of, procs))
        for home in [each for each in homes if each not in self.addresses]:
            self.addresses[home] = self._catalog.createActor(ChainActor)
            self._context.base.set_name(self.addresses[home], "chain", home or "PING")
        rerouted = draft.with_readers(filter(None, homes))
        for table in rerouted:
            self._routes[table] = self._route(table, draft)
        users = (user.proc for table in rerouted for user in draft.linked(Link.USES, table))
        for home in dict.fromkeys((*homes, *rerouted, *map(home_of, filter(None, users)))):
            self._configure(home, draft)
        for table in {each for t in rerouted for each in (t, *self._routes[t].read_sources)}:
            self._name_column_reader(table, draft)
        if "" in homes:
            self._context.directory.ping = self.addresses[""] if draft.procs_of("") else None
        self._context.directory.announce_change(rerouted)
        for name, _, new in draft.changed(Kind.TABLE):
            if new is None:
                self._forget(name)

    def _forget(self, table: str) -> None:
        self._column_readers.pop(table, None)
        if chain := self.addresses.pop(table, None):
            self._catalog.send(chain, Stop())

    def _configure(self, home: str, draft: Draft) -> None:
        context, own = self._context, draft.linked(Link.BELONGS, home)
        names = {home, *(name for each in own for name in each.uses)} - {""}
        configure = ConfigureChain(
            home,
            draft.procs_of(home),
            {name: self._routes[name] for name in names},
            context.clock,
            context.journal,
            context.activity.busy_tables,
            context.log.address,
        )
        self._catalog.send(self.addresses[home], configure)

    def _name_column_reader(self, table: str, draft: Draft) -> None:
        """Writes need not pass a chain that has only read procs, so the table checks for those."""
        procs = (proc for home in draft.with_readers([table]) for proc in draft.procs_of(home))
        reader = column_reader_among(proc for proc in procs if proc.kind in READ_KINDS)
        if reader != self._column_readers.get(table, ""):
            self._column_readers[table] = reader
            self._catalog.send(self._routes[table].table, Batch([ExpectColumns(table, reader)]))

    def _route(self, table: str, draft: Draft) -> Route:
        address, chain = self._routes[table].table, self.addresses[table]
        enabled = tuple(proc for proc in draft.procs_of(table) if proc.options.enabled)
        reads = any(proc.kind in READ_KINDS for proc in enabled)
        writes = any(proc.kind in WRITE_KINDS for proc in enabled)
        has_frontend = any(proc.kind == "FRONTEND_IO_MIX" for proc in enabled)
        # Former sources stay on the list, since leases from them may still be out.
        former = filter(self._routes.__contains__, self._routes[table].read_sources)
        sources = tuple(dict.fromkeys((*draft.read_sources(table), *former)))
        return Route(
            address,
            writes=chain if writes else address,
            reads=chain if reads else address,
            is_plain=not (reads or writes or sources),
            has_read_procs=reads,
            procs=enabled,
            read_sources=sources,
            frontend=chain if has_frontend else None,
        )
