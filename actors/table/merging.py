"""Clients that do not pipeline send runs of one. Like ones that reach a table one behind another
are served as a single run, in the order of their arrival."""

from typing import Final, TypeAlias

from thespian.actors import ActorAddress

from uniform.actors.messages.envelopes import Batch
from uniform.actors.messages.limits import NO_LIMITS
from uniform.actors.messages.runs import Acks, Counts, Popped, Pops, Pushes, Run
from uniform.actors.table import acks, reads, writes
from uniform.actors.table.outbox import Outbox
from uniform.actors.table.table import Table

Asked: TypeAlias = tuple[Batch, ActorAddress]

# Together these keep a merged run short.
MOST_MERGED: Final = 128
_LARGEST_VALUE: Final = 8192
_NO_LIMITS: Final[object] = NO_LIMITS


def lone_run(message: object, like: Run | None) -> Run | None:
    """The message's only command, if that could be merged, and with one `like` this."""
    if not isinstance(message, Batch) or len(message.statements) > 1 or message.whole:
        return None
    run = message.statements[0]
    if not isinstance(run, Run) or run.size > 1 or message.limits is not _NO_LIMITS:
        return None
    if like is not None and (type(like) is not type(run) or like.table != run.table):
        return None
    if isinstance(run, Pushes):
        return run if len(run.values[0]) <= _LARGEST_VALUE else None
    if isinstance(run, Pops):
        is_like = not isinstance(like, Pops) or like.select == run.select
        return run if run.wants_head and is_like else None
    return run if isinstance(run, Acks) else None


def answer_together(table: Table, outbox: Outbox, asked: list[Asked], takers: int, now: int) -> int:
    """Says how many of the first it answered. The others need a look of their own. So many
    `takers` are waiting for any row."""
    if table.journal.refusal is not None:
        return 0
    try:
        outcomes = _outcomes_of(table, outbox, asked, takers, now)
    except Exception as failure:
        outcomes = [outbox.refusal_for(table, failure)] * len(asked)
    outbox.reply_to_each(asked, outcomes)
    return len(outcomes)


def _outcomes_of(
    table: Table, outbox: Outbox, asked: list[Asked], takers: int, now: int
) -> list[object]:
    first = asked[0][0].statements[0]
    if isinstance(first, Pops):
        if not reads.gives_head(table, NO_LIMITS):
            return []
        return _each_pop(reads.pops(table, Pops(first.select, len(asked)), now))
    words: list[bytes] = []
    for batch, _ in asked:
        run = batch.statements[0]
        assert isinstance(run, (Pushes, Acks))
        words += run.values if isinstance(run, Pushes) else run.receipts
    if isinstance(first, Pushes):
        if takers and not table.lanes.ready and writes.push_all(table, words[:takers], now):
            # One by one, each row would have been taken before the next came.
            return [Counts([1]) for _ in words[:takers]]
        counted = writes.pushes(table, Pushes(table.name, words), NO_LIMITS, now)
    else:
        counted = acks.acks(table, Acks(table.name, words), NO_LIMITS, now)
    if counted.may_refuse:
        outbox.log_refusals(table, counted.counts)
    return [Counts([count]) for count in counted.counts]


def _each_pop(popped: Popped) -> list[object]:
    taken = popped.taken
    outcomes: list[object] = [
        Popped([row], 1, None if taken is None else taken.only(at))
        for at, row in enumerate(popped.rows)
    ]
    return outcomes + [Popped([], 1, None)] * (popped.commands - len(popped.rows))
