"""Runs the statements of one batch, for as long as that keeps nobody waiting."""

from mypy_extensions import mypyc_attr
from thespian.actors import ActorAddress

from uniform.actors.messages.envelopes import Batch
from uniform.actors.messages.lists import LIST_READS
from uniform.actors.messages.results import Appended, Outcome, Positions, Rows
from uniform.actors.messages.runs import Counts, Popped, Pops, commands_in, first_command
from uniform.actors.table import reads
from uniform.actors.table.handlers import changes_rows, run_at_once
from uniform.actors.table.outbox import Outbox
from uniform.actors.table.table import Table
from uniform.grammar.errors import UniformError
from uniform.grammar.limits import MAX_UNREAD_REPLY_BYTES
from uniform.grammar.statements import TableStatement


@mypyc_attr(acyclic=True)
class BatchRun:
    def __init__(self, batch: Batch, sender: ActorAddress, table: Table, outbox: Outbox) -> None:
        self.batch, self.sender, self._table, self._outbox = batch, sender, table, outbox
        self.is_done = False
        # One that `proceed` has stopped at, because it may be a long job.
        self.long_statement: TableStatement | None = None
        self._outcomes: list[Outcome] = []
        self._next, self._reply_bytes = 0, batch.reply_bytes
        # How many commands of the next statement, if that is a run, have been answered.
        self._answered = 0
        self._has_run_any = False

    @property
    def has_outcomes(self) -> bool:
        return len(self._outcomes) > 0

    def proceed(self, now: int) -> None:
        """Until it is done, meets a long statement, or something has fallen due."""
        table, limits, refusal = self._table, self.batch.limits, self._table.journal.refusal
        while not self.is_done:
            statement = self.batch.statements[self._next]
            if isinstance(statement, Pops):
                if not (statement.wants_head and reads.gives_head(table, limits)):
                    statement = statement.select
                elif self._answered:
                    statement = statement.after(self._answered)
            if refusal is not None and changes_rows(statement):
                self.note(self._outbox.refusal_for(table, refusal))
                continue
            if self.batch.whole and isinstance(statement, LIST_READS):
                no_room = table.quota.refusal_of_more(self._reply_bytes)
                if no_room is not None:
                    self.note(self._outbox.refusal_for(table, no_room))
                    continue
            self._has_run_any = True
            try:
                result = run_at_once(table, statement, limits, now)
            except Exception as failure:
                self.note(self._outbox.refusal_for(table, failure))
                continue
            if result is None:
                self.long_statement = first_command(statement)
                return
            self.note(result)
            if table.store.due <= now:
                return

    def note(self, outcome: Outcome) -> None:
        """That of the command or commands that were next."""
        self._outcomes.append(outcome)
        self.long_statement, statements = None, self.batch.statements
        covered, gives_way = 1, self._table.store.is_watched and len(self._table.store.arrivals) > 0
        if isinstance(outcome, Counts):
            covered = len(outcome.counts)
            if outcome.may_refuse:
                self._outbox.log_refusals(self._table, outcome.counts)
        elif isinstance(outcome, Popped):
            covered = outcome.commands
            gives_way = self._is_too_much(outcome.rows, covered)
        elif type(outcome) is Rows:
            gives_way = self._is_too_much(outcome.rows, covered)
        elif type(outcome) is Appended:
            self._outbox.log_refusals(self._table, outcome.outcomes)
        elif type(outcome) is Positions:
            self._reply_bytes += outcome.size
            gives_way = self._reply_bytes > MAX_UNREAD_REPLY_BYTES
        self._answered += covered
        statement = statements[self._next]
        if self._answered >= commands_in(statement):
            self._next, self._answered = self._next + 1, 0
        elif not isinstance(statement, Pops):
            # The session sends the rest again.
            self.is_done = True
        if self._next == len(statements) or (gives_way and not self.batch.whole):
            self.is_done = True
        elif self.batch.stops_at_refusal:
            last = outcome.counts[-1] if isinstance(outcome, Counts) else outcome
            self.is_done |= isinstance(last, UniformError)

    def answer(self) -> None:
        if self._has_run_any:
            self._outbox.reply(self.sender, self.batch.tag, self._outcomes)
        else:
            self._outbox.refuse(self.sender, self.batch.tag, self._outcomes)

    def _is_too_much(self, rows: list[bytes], covered: int) -> bool:
        """Whether the batch is to end here, since its reply is large and there is more to run."""
        statements = self.batch.statements
        if self._next + 1 == len(statements) and covered == commands_in(statements[-1]):
            return False
        for row in rows:
            self._reply_bytes += len(row)
        return self._reply_bytes > MAX_UNREAD_REPLY_BYTES
