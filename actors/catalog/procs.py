"""The catalog's record of procs, and the chains and routes that follow from it."""

from collections.abc import Iterator

from thespian.actors import Actor, ActorAddress

from uniform.actors.chain.actor import ChainActor
from uniform.actors.chain.proc import column_reader_among
from uniform.actors.messages.envelopes import Batch
from uniform.actors.messages.notices import ConfigureChain, Stop
from uniform.actors.messages.requests import ExpectColumns
from uniform.actors.messages.route import Route
from uniform.actors.rows.intake import admit
from uniform.actors.shared.context import Context
from uniform.grammar.errors import Code, UniformError
from uniform.grammar.formats.buffers import buffer_of, names_a_buffer
from uniform.grammar.formats.patches import read_patch
from uniform.grammar.formats.table_names import table_meant
from uniform.grammar.options import procs
from uniform.grammar.options.procs import READ_KINDS, WRITE_KINDS, ProcSpec
from uniform.grammar.parsing.cases import read_case
from uniform.grammar.values import to_json

# PING_OFFLINE is about no table, so its procs share the chain of this name.
_NO_TABLE = ""


class ProcRegistry:
    def __init__(self, catalog: Actor, context: Context) -> None:
        self.procs: dict[str, ProcSpec] = {}
        self._named: dict[str, list[str]] = {}
        # A chain outlives its last proc, to finish what it has begun.
        self.chains: dict[str, ActorAddress] = {}
        self._catalog, self._base, self._directory = catalog, context.base, context.directory
        self._clock, self._log, self._uuids = context.clock, context.log.address, context.uuids
        self._journal, self._busy_tables = context.journal, context.activity.busy_tables
        # What each table was last sent in an ExpectColumns.
        self._column_readers: dict[str, str] = {}

    def check(self, proc: ProcSpec) -> None:
        """Raises UniformError if the proc could not run."""
        for option in ("Src", "Dest"):
            if names_a_buffer(str(proc.options.shown().get(option))):
                raise UniformError(Code.BAD_OPTION, f"option {option} cannot be a buffer", option)
        for table in self._tables_meant(proc):
            self._directory.route(table)
        if isinstance(proc.options, procs.Patching):
            admit([to_json(read_patch(proc.options.patch))], self._uuids, 0)

    def put(self, proc: ProcSpec) -> None:
        """Creates or alters a proc that has been checked."""
        self.procs[proc.name], self._named[proc.name] = proc, self._tables_meant(proc)
        if _home(proc) not in self.chains:
            self.chains[_home(proc)] = self._catalog.createActor(ChainActor)
            self._base.set_name(self.chains[_home(proc)], "chain", _home(proc) or "PING")
        self.publish()

    def _tables_meant(self, proc: ProcSpec) -> list[str]:
        return [table_meant(name, self._directory.routes) for name in _tables_named(proc)]

    def drop(self, name: str) -> None:
        del self.procs[name], self._named[name]
        self.publish()

    def users_of(self, table: str) -> Iterator[str]:
        for proc in self.procs.values():
            if not {table, buffer_of(table)}.isdisjoint(self._named[proc.name]):
                yield f"by proc {proc.name}"

    def forget(self, table: str) -> None:
        if chain := self.chains.pop(table, None):
            self._catalog.send(chain, Stop())

    def publish(self) -> None:
        """Chains hear first, so none is ever sent a request under rules that it has yet to get."""
        by_home: dict[str, list[ProcSpec]] = {home: [] for home in self.chains}
        for proc in self.procs.values():
            by_home[_home(proc)].append(proc)
        routes = self._directory.routes
        for table in by_home.keys() - {_NO_TABLE}:
            routes[table] = self._route(table, by_home)
        for home, specs in by_home.items():
            names = {home, *(name for proc in specs for name in self._named[proc.name])}
            known = {name: routes[name] for name in names - {_NO_TABLE}}
            configure = ConfigureChain(
                home, specs, known, self._clock, self._journal, self._busy_tables, self._log
            )
            self._catalog.send(self.chains[home], configure)
        self._name_column_readers(by_home)
        self._directory.ping = self.chains[_NO_TABLE] if by_home.get(_NO_TABLE) else None
        self._directory.announce_change()

    def _name_column_readers(self, by_home: dict[str, list[ProcSpec]]) -> None:
        """Writes need not pass a chain that has only read procs, so the table checks for those."""
        readers: dict[str, str] = {}
        for home, specs in by_home.items():
            if reader := column_reader_among(each for each in specs if each.kind in READ_KINDS):
                readers |= dict.fromkeys((home, *read_sources(home, by_home)), reader)
        for table in readers | self._column_readers:
            if readers.get(table) != self._column_readers.get(table):
                expect = Batch([ExpectColumns(table, readers.get(table, ""))])
                self._catalog.send(self._directory.routes[table].table, expect)
        self._column_readers = readers

    def _route(self, table: str, by_home: dict[str, list[ProcSpec]]) -> Route:
        address, chain = self._directory.routes[table].table, self.chains[table]
        enabled = tuple(proc for proc in by_home[table] if proc.options.enabled)
        reads = any(proc.kind in READ_KINDS for proc in enabled)
        writes = any(proc.kind in WRITE_KINDS or proc.kind == "FRONTEND_IO_MIX" for proc in enabled)
        # Former sources stay on the list, since leases from them may still be out.
        former = filter(
            self._directory.routes.__contains__, self._directory.routes[table].read_sources
        )
        sources = tuple(dict.fromkeys((*read_sources(table, by_home), *former)))
        return Route(
            address,
            writes=chain if writes else address,
            reads=chain if reads else address,
            is_plain=not (enabled or sources),
            has_read_procs=reads,
            procs=enabled,
            read_sources=sources,
        )


def _home(proc: ProcSpec) -> str:
    return _NO_TABLE if proc.kind == "PING_OFFLINE" else proc.options.src


def _tables_named(proc: ProcSpec) -> list[str]:
    case = read_case(proc)
    asked = case.table if case and not case.table.startswith("$") else ""
    return list(filter(None, (proc.options.src, proc.options.destination(), asked)))


def read_sources(table: str, by_home: dict[str, list[ProcSpec]]) -> tuple[str, ...]:
    """The other tables to which procs can lead a read of this one."""
    reached = [table]
    for name in reached:
        for proc in by_home.get(name, ()):
            dest = proc.options.destination()
            if proc.kind.startswith("DEFLECT_READ") and dest not in reached:
                reached.append(dest)
    return tuple(reached[1:])
