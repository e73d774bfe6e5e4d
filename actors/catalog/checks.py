"""Refuses a draft whose definitions do not fit together."""

from uniform.actors.catalog.definitions import Definition, Draft, Link, blaming
from uniform.actors.catalog.exposure import new_exposures
from uniform.actors.rows.intake import admit
from uniform.actors.runtime.notes import Level
from uniform.actors.shared.context import Context
from uniform.grammar.definitions import Key, Kind
from uniform.grammar.errors import Code, UniformError, no_such
from uniform.grammar.formats.buffers import buffer_of, names_a_buffer, table_in
from uniform.grammar.formats.entries import group_table
from uniform.grammar.formats.patches import read_patch
from uniform.grammar.options.attributes import FIFO_SUFFIX
from uniform.grammar.options.base import bad_option
from uniform.grammar.options.procs import Patching
from uniform.grammar.options.tables import TableOptions
from uniform.grammar.values import to_json


def check(draft: Draft, context: Context) -> None:
    for new in filter(None, draft.changes.values()):
        with blaming(new.key):
            if new.key.kind is Kind.TABLE:
                _check_table(new.key.name, new.options)
                _check_stream(new.key.name, new.options, draft)
            elif new.proc:
                _check_proc(new, context)
            # A standby has servers for tables that it does not have.
            for table in () if context.directory.refusal else new.uses:
                _check_use(new, table, draft)
    for name, old, _ in draft.changed(Kind.TABLE):
        if old and (
            name not in draft or (old.options.buffer_size and buffer_of(name) not in draft)
        ):
            with blaming(old.key):
                _check_unused(name, draft)
    for key, exposure in new_exposures(draft):
        # What the journal has restored can be changed only once the service has started.
        if not (context.activity.is_starting and exposure.table in context.directory.restored):
            with blaming(key):
                raise UniformError(Code.BAD_OPTION, exposure.cause)
        context.log.note(Level.CRIT, "catalog", exposure.cause)


def _check_table(name: str, options: TableOptions) -> None:
    if options.dead_letter_table == name:
        cause = "a table cannot be its own DeadLetterTable"
        raise UniformError(Code.BAD_OPTION, cause, "DeadLetterTable")
    if options.dedup_key and name.endswith(FIFO_SUFFIX):
        cause = "a FIFO table cannot have a DedupKey, as it goes by MessageDeduplicationId"
        raise UniformError(Code.BAD_OPTION, cause, "DedupKey")
    if options.buffer_size and name.endswith(FIFO_SUFFIX):
        cause = "a FIFO table cannot have a buffer, where its rules would not hold"
        raise UniformError(Code.BAD_OPTION, cause, "BufferSize")


def _check_stream(name: str, options: TableOptions, draft: Draft) -> None:
    old, stream = draft.before.get(Key(Kind.TABLE, name)), options.group_of
    if old and (old.options.stream, old.options.group_of) != (options.stream, stream):
        raise bad_option("Stream or GroupOf", f"cannot be changed; first drop the table '{name}'")
    if (options.stream or stream) and (name.endswith(FIFO_SUFFIX) or options.buffer_size):
        raise UniformError(Code.BAD_OPTION, "a stream or a group cannot be FIFO, or have a buffer")
    if stream and not name.startswith(group_table(stream, "")):
        raise bad_option("GroupOf", f"needs the table to be named `{group_table(stream, 'GROUP')}`")
    if (its_own := draft.get(Key(Kind.TABLE, stream))) and not its_own.options.stream:
        raise bad_option("GroupOf", f"must name a Stream, which '{stream}' is not")


def _check_proc(proc: Definition, context: Context) -> None:
    for option in ("Src", "Dest"):
        if names_a_buffer(str(proc.options.values().get(option))):
            raise UniformError(Code.BAD_OPTION, f"option {option} cannot be a buffer", option)
    if isinstance(proc.options, Patching):
        admit([to_json(read_patch(proc.options.patch))], context.uuids, 0)


def _check_use(user: Definition, name: str, draft: Draft) -> None:
    may_use_buffer = user.key.kind in (Kind.PROC, Kind.WORKER)
    table = table_in(name) if may_use_buffer else name
    if (used := draft.get(Key(Kind.TABLE, table))) is None:
        raise no_such("Table", table, draft.before.by_kind[Kind.TABLE])
    is_its_group = user.key.kind is Kind.TABLE and user.options.dead_letter_table != table
    if used.options.stream and not is_its_group:
        cause = f"'{table}' is a stream, whose entries are in its groups; name a group's table"
        raise UniformError(Code.BAD_OPTION, cause, table)
    deflects_reads = user.spec.type.startswith("DEFLECT_READ") and user.options.src == table
    if used.options.group_of and deflects_reads:
        cause = f"'{table}' is a group, which can give only its own entries"
        raise UniformError(Code.BAD_OPTION, cause, table)
    if name not in draft:
        cause = f"table '{table}' has no buffer to read; give it a BufferSize"
        if user.spec.type == "BUFFER_CATCH":
            cause = f"BUFFER_CATCH needs a BufferSize on table '{table}'"
        raise UniformError(Code.BAD_OPTION, cause, table)


def _check_unused(table: str, draft: Draft) -> None:
    """Of a table that is dropped, or that loses its buffer."""
    gone = buffer_of(table) if table in draft else table
    for user in draft.linked(Link.USES, table):
        if gone == table or gone in user.uses:
            how = {
                Kind.TABLE: f"as the DeadLetterTable of '{user.key.name}'",
                Kind.VARIABLE: "as LOG_DEST",
            }.get(user.key.kind, f"by {user.key}")
            if user.key.kind is Kind.TABLE and user.options.group_of == table:
                how = f"by its group '{user.key.name}'"
            raise UniformError(Code.IN_USE, f"Table '{gone}' is in use {how}", table)
