"""The messages that are answered. Each request gets exactly one `Reply`, which has its tag.

Those to and from a table can be pickled, so that a table can run in another process. Once compiled,
a class needs `__getnewargs__` for that.
"""

from typing import Generic, TypeAlias, TypeVar

from mypy_extensions import mypyc_attr

from uniform.actors.messages.limits import NO_LIMITS, QueryLimits
from uniform.actors.messages.requests import RequestContext, ReservationKey
from uniform.actors.messages.results import Outcome, Result, Rows
from uniform.actors.messages.runs import Batchable, commands_in, wants_head
from uniform.grammar.errors import UniformError, internal_error, no_such
from uniform.grammar.statements import Select, Statement
from uniform.grammar.values import Fields

T = TypeVar("T")

Outcomes: TypeAlias = list[Outcome]


class Request(Generic[T]):
    """Its reply's value is a T."""

    def __init__(self) -> None:
        self.tag = 0

    def failed(self, is_dead: bool) -> T:
        """The value that stands for a reply, if the actor has gone or else its handler raised."""
        raise NotImplementedError


@mypyc_attr(acyclic=True)
class Reply:
    def __init__(
        self, tag: int, value: object, record: int = 0, pause_ms: int = 0, leased_until: int = 0
    ) -> None:
        self.tag, self.value = tag, value
        # The journal's last record that it could reflect. Until that is committed, it may not
        # leave the process.
        self.record = record
        # Procs on the way asked for the client to be answered so much later.
        self.pause_ms = pause_ms
        # When the last of the leases ends that were granted or extended for it.
        self.leased_until = leased_until

    def __getnewargs__(self) -> tuple[object, ...]:
        return self.tag, self.value


class Batch(Request[Outcomes]):
    """Statements for one table, sent to it or to its chain.

    Unless it must run `whole`, the table may stop early and give fewer outcomes. So waiters get
    their turn, and a client that does not read cannot make the table pop without end.
    """

    def __init__(
        self,
        statements: list[Batchable],
        limits: QueryLimits = NO_LIMITS,
        context: RequestContext | None = None,
        whole: bool = False,
    ) -> None:
        self.tag = 0
        self.statements, self.limits, self.context, self.whole = statements, limits, context, whole
        # It is part of a transaction over several tables, so nothing may pause before it.
        self.is_urgent = False
        # It comes from the transaction that has locked the table.
        self.holds_lock = False
        # None of its commands may run after one that is refused.
        self.stops_at_refusal = False
        # How large the earlier replies of its transaction are.
        self.reply_bytes = 0

    def __getnewargs__(self) -> tuple[object, ...]:
        return (self.statements,)

    def failed(self, is_dead: bool) -> Outcomes:
        failure = _failure_at(self.statements[0].table, is_dead)
        return [failure] * sum([commands_in(each) for each in self.statements])


class Claimant:
    """Whoever sent a Wait. A table asks it directly, at the last moment before rows leave."""

    def claims(self, tag: int) -> bool:
        """Whether it is still there, and no other table has served it. A yes is binding."""
        raise NotImplementedError


class Wait(Request[Rows | UniformError]):
    """Answered once rows match, or with no rows once it is withdrawn."""

    def __init__(
        self,
        waiter: int,
        select: Select,
        limits: QueryLimits = NO_LIMITS,
        reservation_key: ReservationKey | None = None,
    ) -> None:
        self.tag = 0
        self.waiter, self.select, self.limits = waiter, select, limits
        self.table, self.wants_head = select.table, wants_head(select)
        # If given, the rows are only reserved, for a Read that will follow.
        self.reservation_key = reservation_key
        # None if the sender is in another process, and so cannot be asked.
        self.claimant: Claimant | None = None

    def is_claimed(self) -> bool:
        return self.claimant is None or self.claimant.claims(self.tag)

    def __getnewargs__(self) -> tuple[object, ...]:
        return self.waiter, self.select

    def failed(self, is_dead: bool) -> Rows | UniformError:
        return _failure_at(self.table, is_dead)


class CatalogRequest(Request[Result | UniformError]):
    def __init__(self, statement: Statement) -> None:
        self.tag, self.statement = 0, statement

    def failed(self, is_dead: bool) -> Result | UniformError:
        return internal_error()


class GetStats(Request[Fields | UniformError]):
    """A worker's counters, or a chain's by proc."""

    def failed(self, is_dead: bool) -> Fields | UniformError:
        return internal_error()


def _failure_at(table: str, is_dead: bool) -> UniformError:
    return no_such("Table", table, ()) if is_dead else internal_error()
