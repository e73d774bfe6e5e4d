"""A SELECT leaves a row that has none of the columns that it names.

The table tests its rows as they are stored. Read procs can add columns, remove them or open what is
in them, so behind procs the table makes a looser test, and the session tests the final form.
"""

from msgspec.structs import replace

from uniform.actors.messages.results import Rows
from uniform.actors.shared.directory import Directory
from uniform.grammar import expressions as ex
from uniform.grammar import statements as st
from uniform.grammar.errors import Code, UniformError
from uniform.grammar.formats.patches import read_patch
from uniform.grammar.options.attributes import FIFO_SUFFIX
from uniform.grammar.options.procs import READ_KINDS, Patching, Transforming
from uniform.grammar.predicates import has_any
from uniform.grammar.values import Value, from_json

_UNKNOWN_COLUMN = 1054
# Each retry reads the table from its head again.
_MOST_RETRIES = 100


def warnings_about(found: Rows) -> tuple[tuple[int, str], ...]:
    if not found.passed_over:
        return ()
    rows = "1 row was" if found.passed_over == 1 else f"{found.passed_over} rows were"
    return ((_UNKNOWN_COLUMN, f"{rows} left in the table, having none of the selected columns"),)


class ColumnCheck:
    """For one SELECT through procs, however often it is tried."""

    def __init__(self, select: st.Select, directory: Directory) -> None:
        self._select, self._directory = select, directory
        # The u_id of each row that lacked the columns in its final form.
        self.left_ids: list[Value] = []
        self._retries = 0
        self._held_groups: set[str] = set()

    def for_table(self) -> st.Select:
        """It finds every row that may turn out to have a column, but for those known not to."""
        select = self._select
        if not select.needs_one_of:
            return select
        where = select.where
        if self.left_ids:
            others = ex.Not(ex.In(ex.Column("u_id"), tuple(self.left_ids)))
            where = others if where is None else ex.And((where, others))
        return replace(select, where=where, needs_one_of=self._needed_as_stored())

    def accepts(self, document: bytes, table: str) -> bool:
        """In a FIFO table, a row that is left holds back the rest of its group."""
        if not self._select.needs_one_of:
            return True
        fields = from_json(document)
        group = str(fields.get("MessageGroupId"))
        if group in self._held_groups:
            return False
        if has_any(self._select.needs_one_of, fields):
            return True
        self.left_ids.append(fields["u_id"])
        if table.endswith(FIFO_SUFFIX):
            self._held_groups.add(group)
        return False

    def note_retry(self) -> None:
        self._held_groups.clear()
        self._retries += 1
        if self._retries >= _MOST_RETRIES:
            cause = f"the first {len(self.left_ids)} rows have none of the selected columns"
            raise UniformError(Code.BAD_VALUE, f"{cause}; none was taken")

    def _needed_as_stored(self) -> tuple[ex.Column, ...]:
        needed = self._select.needs_one_of
        names = {column.name for column in needed}
        routes = self._directory.read_from(self._select.table).values()
        for proc in (proc for route in routes for proc in route.procs if proc.kind in READ_KINDS):
            if isinstance(proc.options, Patching):
                patch = read_patch(proc.options.patch)
                if any(patch.get(name) is not None for name in names):
                    return ()
            if isinstance(proc.options, Transforming):
                # A row that cannot be opened gains this column.
                if "u_error" in names:
                    return ()
                needed = tuple(ex.Column(column.name) for column in needed)
        return needed
