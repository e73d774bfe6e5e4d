"""Finds the definitions that would expose a column which a proc encrypts.

ENCRYPT_WRITE protects a column in storage, so only what takes rows before that stage exposes it.
ENCRYPT_ON_READ protects it from readers, so any way into another table does.
"""

from collections.abc import Iterable, Iterator
from typing import TypeAlias

from msgspec import Struct

from uniform.actors.catalog.definitions import Definitions, Draft, Link
from uniform.grammar.definitions import Key, Kind
from uniform.grammar.errors import brief
from uniform.grammar.formats.buffers import table_in
from uniform.grammar.formats.patches import read_patch
from uniform.grammar.options import procs
from uniform.grammar.options.procs import ProcSpec
from uniform.grammar.options.tables import IndexOptions, TableOptions
from uniform.grammar.options.worker_classes import TransferOptions
from uniform.grammar.options.workers import WorkerOptions

# Names of columns, among which "*" stands for all.
Columns: TypeAlias = set[str]

_ON_WRITE, _ON_READ = "ENCRYPT_WRITE", "ENCRYPT_ON_READ"
_IS_HIDDEN = "which ENCRYPT_ON_READ hides"
# The procs on which the exposures of other definitions depend.
_DECISIVE = ("ENCRYPT_", "DECRYPT_", "DEFLECT_READ")


class Exposure(Struct, frozen=True):
    cause: str
    # The table, if it is one's own index or option that is at fault.
    table: str = ""


def new_exposures(draft: Draft) -> Iterator[tuple[Key, Exposure]]:
    """Each with the definition that would expose a column."""
    tables = [
        each.options.src
        for _, *versions in draft.changed(Kind.PROC)
        for each in filter(None, versions)
        if each.spec.type.startswith(_DECISIVE)
    ]
    suspects = dict.fromkeys(draft.changes)
    for table in draft.with_readers(tables):
        suspects[Key(Kind.TABLE, table)] = None
        suspects |= dict.fromkeys(each.key for each in draft.linked(Link.USES, table))
    before, after = _Graph(draft.before), _Graph(draft)
    for key in suspects:
        yield from ((key, each) for each in after.by(key) if each not in before.by(key))


class _Graph:
    def __init__(self, definitions: Definitions) -> None:
        self._definitions = definitions
        self._enabled: dict[str, list[ProcSpec]] = {}

    def by(self, key: Key) -> Iterable[Exposure]:
        if (found := self._definitions.get(key)) is None:
            return ()
        if found.proc:
            return self.by_proc(found.proc) if found.options.enabled else ()
        if key.kind is Kind.TABLE:
            return self.by_table(key.name, found.options)
        if key.kind is Kind.INDEX:
            return self.by_index(key.name, found.options)
        return self.by_worker(key.name, found.options) if key.kind is Kind.WORKER else ()

    def by_proc(self, proc: ProcSpec) -> Iterator[Exposure]:
        options, table = proc.options, proc.options.src
        if isinstance(options, procs.AutoReplyOptions) and (template := options.template()):
            hidden = self._stored_in_the_clear(table)
            for name in template.fields:
                if procs.is_among(name, hidden) or procs.is_among(name.split(".")[0], hidden):
                    yield Exposure(f"proc {proc.name} would reply with {brief(name)}, {_IS_HIDDEN}")
        if not isinstance(options, (procs.Exposing, procs.BufferOptions)) or options.plaintext:
            return
        if proc.kind in ("DEFLECT_WRITE", "MIRROR_WRITE"):
            written, read = self._named(table, _ON_WRITE), self._named(table, _ON_READ)
        elif proc.kind == "BUFFER_CATCH":
            written, read = (
                set(),
                _less(self._named(table, _ON_READ), self._named(table, _ON_WRITE)),
            )
        elif proc.kind == "MIRROR_ON_READ":
            written, read = self._decrypted_behind(table), self._stored_in_the_clear(table)
        else:
            written, read = set(), self._stored_in_the_clear(table)
        replaced = {k for k, v in read_patch(options.patch).items() if not isinstance(v, dict)}
        exposed = self._once_pushed(written, read, options.destination()) - (replaced - {"*"})
        yield from _each(exposed, f"proc {proc.name}", options.destination())

    def by_table(self, name: str, options: TableOptions) -> Iterator[Exposure]:
        sealed, key = self._named(name, _ON_WRITE, _ON_READ), options.dedup_key
        if key and (procs.is_among(key, sealed) or procs.is_among(key.split(".")[0], sealed)):
            yield Exposure(
                f"'{name}' cannot have the DedupKey {brief(key)}, which is encrypted", name
            )
        if (dest := options.dead_letter_table) and not options.plaintext:
            exposed = _less(self._stored_in_the_clear(name), self._always(dest, _ON_READ))
            yield from _each(exposed, f"the DeadLetterTable option of '{name}'", dest, name)

    def by_index(self, name: str, options: IndexOptions) -> Iterator[Exposure]:
        sealed = self._named(options.table, _ON_WRITE, _ON_READ)
        if options.unique and procs.is_among(options.key, sealed):
            cause = f"index {name} cannot be unique on {brief(options.key)}, which is encrypted"
            yield Exposure(cause, options.table)

    def by_worker(self, name: str, options: WorkerOptions) -> Iterator[Exposure]:
        if options.plaintext or not (dest := options.dest_table):
            return
        local, pushed_to = table_in(options.table), ""
        if isinstance(options, TransferOptions):
            pushed_to = options.reply_table
            if options.pulls:
                local, pushed_to = pushed_to, local
        # A local row moves as it is stored. A remote one has yet to pass its table's procs.
        exposed = self._once_pushed(
            self._named(pushed_to, _ON_WRITE), self._named(pushed_to, _ON_READ), dest
        )
        exposed |= _less(self._stored_in_the_clear(local), self._always(dest, _ON_READ))
        for source in self._definitions.read_sources(local, are_enabled=True):
            exposed |= _less(self._stored_in_the_clear(source), self._always(dest, _ON_READ))
        yield from _each(exposed, f"worker {name}", dest)

    def _once_pushed(self, written: Columns, read: Columns, dest: str) -> Columns:
        """What is still exposed after the procs of `dest`, of columns that need each protection."""
        unsealed = _less(written, self._always(dest, _ON_WRITE))
        return unsealed | _less(read, self._always(dest, _ON_WRITE, _ON_READ))

    def _stored_in_the_clear(self, table: str) -> Columns:
        return _less(self._named(table, _ON_READ), self._always(table, _ON_WRITE))

    def _decrypted_behind(self, table: str) -> Columns:
        """The rows of a table that a read falls back on have passed that table's read procs."""
        sealed, opened = set[str](), set[str]()
        for source in self._definitions.read_sources(table, are_enabled=True):
            sealed |= self._named(source, _ON_WRITE)
            opened |= self._named(source, "DECRYPT_ON_READ")
        if "*" in sealed:
            return opened
        return sealed if "*" in opened else sealed & opened

    def _procs_of(self, table: str) -> list[ProcSpec]:
        if table not in self._enabled:
            own = self._definitions.procs_of(table)
            self._enabled[table] = [proc for proc in own if proc.options.enabled]
        return self._enabled[table]

    def _named(self, table: str, *kinds: str) -> Columns:
        return _columns_of(self._procs_of(table), kinds)

    def _always(self, table: str, *kinds: str) -> Columns:
        """Named by a proc that has no condition and no window."""
        own = self._procs_of(table)
        return _columns_of(
            [p for p in own if not (p.options.case_query or p.options.window())], kinds
        )


def _columns_of(specs: Iterable[ProcSpec], kinds: tuple[str, ...]) -> Columns:
    return {
        column
        for proc in specs
        if proc.kind in kinds and isinstance(proc.options, procs.Transforming)
        for column in proc.options.columns()
    }


def _less(columns: Columns, covered: Columns) -> Columns:
    return set() if "*" in covered else columns - covered


def _each(exposed: Columns, culprit: str, dest: str, table: str = "") -> Iterator[Exposure]:
    for column in sorted(exposed):
        what = "encrypted columns" if column == "*" else f"the encrypted column {brief(column)}"
        advice = "first encrypt it there too, or" if table_in(dest) == dest else "to allow that,"
        cause = f"{culprit} would expose {what} in '{dest}'; {advice} say \"Plaintext\": true"
        yield Exposure(cause, table)
