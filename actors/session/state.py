"""Who a session is, what it has set, and its line to the actors."""

from collections.abc import Callable
from datetime import UTC, tzinfo
from typing import Final, TypeVar, cast

from msgspec.structs import replace
from thespian.actors import ActorAddress

from uniform.actors.messages.envelopes import Batch
from uniform.actors.messages.limits import NO_LIMITS, limits_of
from uniform.actors.messages.requests import Fate, RequestContext, TableRequest
from uniform.actors.messages.results import Result, result_in
from uniform.actors.session.mailbox import Mailbox
from uniform.actors.session.open_transaction import OpenTransaction, Removal, Write
from uniform.actors.session.variables import NO_LIMIT
from uniform.actors.shared.access import right_for
from uniform.actors.shared.context import Context
from uniform.actors.shared.tracer import Tracer
from uniform.grammar import statements as st
from uniform.grammar.errors import Code, UniformError, brief
from uniform.grammar.formats.table_names import DEFAULT_DATABASE
from uniform.grammar.formats.times import session_zone
from uniform.grammar.options.servers import (
    MysqlOptions,
    RedisOptions,
    ServerOptions,
    TransactingOptions,
)
from uniform.grammar.statements import TableStatement
from uniform.grammar.values import Fields, Value

T = TypeVar("T")

_DEFAULT_OPTIONS: Final = ServerOptions()


class SessionState:
    def __init__(
        self, context: Context, name: str, client_is_there: Callable[[], bool] = lambda: True
    ) -> None:
        self.context = context
        self.mailbox = Mailbox(context, name, client_is_there)
        self.name = name
        self.user = ""
        self.grant = context.users.trusted
        # What a CaseQuery sees as $connection, besides the user.
        self.origin: Fields = {}
        self.directory, self._log = context.directory, context.log
        self._journal = context.journal
        self._routes = context.directory.routes
        self._declaring = context.directory.declaring
        self.schema = DEFAULT_DATABASE
        self.quit = self._abandoned = False
        self.may_wait = True
        self.tracer: Tracer | None = None
        self.options, self.limits = _DEFAULT_OPTIONS, NO_LIMITS
        # Only for one that is real. A driver that merely turns autocommit off has none by default.
        self.transaction: OpenTransaction | None = None
        self.autocommit = True
        self.reset()

    def reset(self) -> None:
        self.autocommit = True
        self.undo(self.end_transaction())
        self.metadata: Fields = {}
        # AUTO_INCREMENT's number for the last statement's reply, and for LAST_INSERT_ID().
        self.insert_id = self.last_insert_id = 0
        self.warnings: tuple[tuple[int, str], ...] = ()
        self.set_variables({})

    def configure(self, options: ServerOptions) -> None:
        self.options = options
        self.set_variables(self.variables)
        self.mailbox.renew_wait()

    def abandon(self) -> None:
        """The client has gone. What it sent is still stored, but its pops are refused."""
        self._abandoned = True
        self.mailbox.cancel()
        self.limits = replace(self.limits, hung_up=True)

    @property
    def is_abandoned(self) -> bool:
        return self._abandoned

    def check_for_hangup(self) -> None:
        if not self.mailbox.client_is_there():
            self.abandon()

    def set_variables(self, variables: Fields) -> None:
        """Only those that differ from their defaults need be there."""
        self.variables = variables
        self.autocommit = variables.get("autocommit", 1) == 1
        if self.transaction is None and self._begins_unasked():
            self.transaction = OpenTransaction()
        elif self.transaction and not (
            self.transaction.steps
            or self.transaction.savepoints
            or self.in_transaction
            or self._begins_unasked()
        ):
            # ImplicitTransactions has been turned off, and this client may never commit.
            self.transaction = None
        zone = session_zone(str(variables["time_zone"])) if "time_zone" in variables else UTC
        # None for UTC, in which times are read anyway.
        self.zone: tzinfo | None = None if zone == UTC else zone
        self.whole_rows = variables.get("whole_rows") == 1
        options, most = self.options, _number(variables.get("sql_select_limit"), NO_LIMIT)
        limits = limits_of(options.force_limit, options.force_offset, options.max_scan_time_ms)
        self.limits = replace(limits, hung_up=True) if self._abandoned else limits
        self._default_limit = None if most == NO_LIMIT else most
        self._has_target = options.latency_target_ms >= 0
        self.is_read_only = variables.get("transaction_read_only") == 1 or (
            isinstance(options, TransactingOptions) and options.peek_only
        )
        self.auto_creates = isinstance(options, RedisOptions) and options.auto_create is not False
        self.delays_selects = most != NO_LIMIT or options.force_select_sleep_ms > 0
        self.timeout_seconds = _number(variables.get("wait_timeout"), 0) or options.timeout_ms / 1e3

    def _begins_unasked(self) -> bool:
        options = self.options
        return (
            not self.autocommit
            and isinstance(options, MysqlOptions)
            and options.implicit_transactions
        )

    def end_transaction(self) -> list[Write | Removal]:
        """Gives its steps, which are yet to be committed or undone."""
        steps = [] if self.transaction is None else self.transaction.steps
        self.transaction = OpenTransaction() if self._begins_unasked() else None
        self.in_transaction = self.changed_rows = False
        return steps

    def undo(self, steps: list[Write | Removal]) -> None:
        """It need not wait: whatever the session sends next reaches the tables later."""
        for step in steps:
            if (
                isinstance(step, Removal)
                and step.fate is Fate.POPPED
                and step.table in self._routes
            ):
                for table, route in self.directory.read_from(step.table).items():
                    nack = st.Nack(table, step.receipts, is_untried=True)
                    self.mailbox.calls.send(route.table, Batch([nack]), None)

    def log_in(self, name: str, proof: bytes, proof_for: Callable[[str], bytes]) -> None:
        """While there are no users, a client may call itself anything, and gains nothing by it."""
        if self.context.users.known:
            self.grant = self.context.users.log_in(name, proof, proof_for)
        elif self.grant.advice:
            raise self.grant.login_error()
        self.user = brief(name)

    def check(self, statement: st.Statement) -> None:
        if not self.grant.is_admin:
            self.grant.check(statement)
        if self.is_read_only and not isinstance(statement, st.Show):
            self.context.users.read_only.check(statement)

    def check_rights(self, statement: TableStatement) -> None:
        """Whether or not its table is there."""
        self.grant.require(right_for(statement), statement.table)
        if self.is_read_only:
            self.context.users.read_only.require(right_for(statement), statement.table)

    def check_even_if_missing(self, statement: TableStatement) -> None:
        """Its table must be there, too, unless AutoCreate makes that of no account."""
        if self.auto_creates and not self.directory.refusal:
            self.check_rights(statement)
        else:
            self.check(statement)
            self.directory.route(statement.table)

    def takes_for_empty(self, refusal: UniformError) -> bool:
        """Whether, to a Redis command, it only says that a table is missing."""
        return self.auto_creates and refusal.code is Code.NO_TABLE

    def is_exact(self, table: str) -> bool:
        queue = self.directory.queues.get(table)
        return queue is not None and queue.options.is_exact()

    @property
    def only_peeks(self) -> bool:
        """Whether its SELECTs are PEEKs."""
        return self.is_read_only or self.grant.only_peeks

    @property
    def record(self) -> int:
        """The journal's record that must be committed before what this session has learnt may
        leave the process."""
        return self.mailbox.calls.record

    def depend_on_definitions(self) -> None:
        """For an answer that can tell which tables there are, though it may reach none."""
        if self.directory.record > self.mailbox.calls.record:
            self.mailbox.calls.record = self.directory.record
        if self._journal.is_shared:
            calls = self.mailbox.calls
            calls.record = max(calls.record, self._journal.record_to_confirm())

    def depend_on_rows(self) -> None:
        """For an answer that rests on what tables share, and so came in no reply of theirs."""
        if self._journal.log is not None:
            self.mailbox.calls.record = max(self.mailbox.calls.record, self._journal.latest)

    async def until_committed(self) -> None:
        await self.mailbox.until_committed(self.record)

    async def ask(self, address: ActorAddress, request: TableRequest[T]) -> T:
        """Of a table or a chain. Raises UniformError for a refusal."""
        return cast(T, await self.run_at(address, request))

    async def run_at(self, address: ActorAddress, statement: TableStatement) -> Result:
        batch = Batch([statement], self.limits, self.request_context())
        return result_in((await self.mailbox.apply(address, batch))[0])

    def request_context(self) -> RequestContext:
        return RequestContext(self.metadata, {**self.origin, "User": self.user})


def _number(value: Value, default: int) -> int:
    return value if isinstance(value, int) else default
