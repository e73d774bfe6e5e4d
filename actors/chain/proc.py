"""A proc, compiled when its options change."""

from collections.abc import Iterable

from uniform.actors.chain.replies import Replier
from uniform.actors.chain.transforms import transform_for
from uniform.actors.rows.documents import with_patch
from uniform.actors.rows.row import Row
from uniform.actors.rows.stamps import RAW
from uniform.actors.store.known_conditions import columns_tested_by
from uniform.grammar import expressions as ex
from uniform.grammar.formats.patches import read_patch
from uniform.grammar.limits import FAILURE_ALERT_MS
from uniform.grammar.options import procs
from uniform.grammar.parsing.cases import RECORD, read_case
from uniform.grammar.predicates import STAMP_COLUMNS, Predicate, compile_condition, reads_stamp
from uniform.grammar.values import Fields, decoder_of


class ProcStats:
    """Kept across an ALTER."""

    def __init__(self) -> None:
        self.matched = self.failed = 0
        self.last_error = ""
        # When it last failed, or None once it has acted without a failure.
        self.failed_at: int | None = None
        # The request in hand has failed, and has yet to add what it matched.
        self.is_mid_failure = False

    def add(self, matched: int) -> None:
        self.matched += matched
        if matched and not self.is_mid_failure:
            self.failed_at = None
        self.is_mid_failure = False

    def note_failure(self, rows: int, cause: str, now: int) -> None:
        self.failed += rows
        self.last_error, self.failed_at, self.is_mid_failure = cause, now, True

    def shown(self, now: int) -> Fields:
        return {
            "Matched": self.matched,
            "Failed": self.failed,
            "Failing": self.failed_at is not None and now <= self.failed_at + FAILURE_ALERT_MS,
            "LastError": self.last_error,
        }


class Proc:
    def __init__(self, spec: procs.ProcSpec, stats: ProcStats) -> None:
        self.spec, self.stats = spec, stats
        self.name, self.kind, self.options = spec.name, spec.kind, spec.options
        self.dest = self.options.destination()
        self.window = self.options.window()
        self.quiet_until = 0
        case = read_case(spec)
        # A case is about the record, and is tested on each row, or else once for the request.
        on_record = case is not None and case.table == RECORD
        self.record_case = case.where if case and on_record else None
        self.reads_stamp = reads_stamp(self.record_case)
        # A row's age is read from its u_created_at.
        self.decode = decoder_of(("u_created_at", *columns_tested_by(self.record_case)))
        self.request_case = None if on_record else case
        options = self.options
        self.is_best_effort = (
            isinstance(options, (procs.MirrorOptions, procs.AutoReplyOptions))
            and options.best_effort
        )
        self.verifier = options.verifier() if isinstance(options, procs.SignatureOptions) else None
        self.replier = Replier(options) if isinstance(options, procs.AutoReplyOptions) else None
        self._patch = read_patch(options.patch) if isinstance(options, procs.Patching) else {}
        self._transform = (
            transform_for(options) if isinstance(options, procs.Transforming) else None
        )

    @property
    def one_at_a_time(self) -> bool:
        """Whether two statements in one batch could rightly meet it in different states."""
        draws = self.request_case is not None and ex.uses(self.request_case.where, ex.Rand)
        return bool(self.options.post_wait_ms) or self.asks_a_table or draws

    @property
    def asks_a_table(self) -> bool:
        return self.request_case is not None and not self.request_case.table.startswith("$")

    @property
    def is_steady(self) -> bool:
        """Whether it meets every request alike, so that it can be made `active` just once."""
        return not (self.window or self.request_case or ex.uses(self.record_case, ex.AgeMs))

    def active(self, now: int) -> "ActiveProc":
        case = self.record_case
        return ActiveProc(self, None if case is None else compile_condition(case, now))

    def changed(self, row: Row) -> Row:
        """The row, transformed if this is a transform, and then patched."""
        if not (self._transform or self._patch):
            return row
        document = self._transform(row.document()) if self._transform else row.document()
        return row.changed_to(with_patch(document, self._patch) if self._patch else document)

    def changed_all(self, rows: list[Row]) -> list[Row]:
        return list(map(self.changed, rows)) if self._patch else rows


class ActiveProc:
    """A proc that applies to a request, and the test that each row must still pass."""

    def __init__(self, proc: Proc, test: Predicate | None) -> None:
        self.proc, self.test = proc, test

    def matches(self, row: Row) -> bool:
        if self.test is None:
            return True
        if row.form == RAW and not self.proc.reads_stamp:
            return bool(self.test({}))
        text = row.document() if self.proc.reads_stamp else row.payload
        return bool(self.test(self.proc.decode(text)))


def column_reader_among(specs: Iterable[procs.ProcSpec]) -> str:
    """Names the first proc that looks for a column which an opaque value lacks, if any does."""
    for spec in specs:
        if spec.options.enabled and not _columns_named_by(spec) <= {"*", *STAMP_COLUMNS}:
            return f"proc {spec.name}"
    return ""


def _columns_named_by(spec: procs.ProcSpec) -> set[str]:
    options, case = spec.options, read_case(spec)
    names = ex.columns_in(case.where if case and case.table == RECORD else None)
    if isinstance(options, procs.Transforming):
        names.update(options.columns())
    elif isinstance(options, procs.ReduceOptions):
        names.add(options.reduce_key)
    if isinstance(options, procs.Patching) and not isinstance(options, procs.AutoReplyOptions):
        # What a patch only sets, it sets beside an opaque value too.
        patch = read_patch(options.patch).items()
        names.update([name for name, change in patch if change is None or isinstance(change, dict)])
    return names
