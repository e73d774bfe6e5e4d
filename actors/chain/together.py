"""Stores rows and the copies that procs make of them together, or not at all.

The chain locks every table that they may reach, and runs the stages. Tables only stage the pushes,
and each outcome lists the staged pushes that it rests on. Those of the outcomes that are still
`Stored` at the end are committed, in one record of the journal, and all others are dropped.

A transaction's Locks are sent together, so all tables get transactions in the same order, and no
two can wait for each other.
"""

from collections.abc import Awaitable, Callable, Sequence
from typing import Final, TypeAlias

from msgspec.structs import replace
from thespian.actors import ActorAddress

from uniform.actors.chain.job import Job, Push
from uniform.actors.messages import requests as msg
from uniform.actors.messages.results import Appended, Finished, Stored, Written
from uniform.actors.messages.transaction import Transaction
from uniform.grammar.statements import Count, TableStatement

Attempt: TypeAlias = Callable[[list[Push]], Awaitable[list[Written]]]
Finishes: TypeAlias = Sequence[tuple[ActorAddress, msg.Finish]]

_TURNS_UNMERGED: Final = 32


async def together(
    job: Job, pushes: list[Push], attempt: Attempt, finishes: Finishes = (), merges: bool = False
) -> list[Written]:
    """`attempt` may be run more than once. `finishes` join the commit, if nothing is refused.

    With `merges`, the pushes are first tried as one, which costs far less. That try is dropped if
    any row or copy is turned away."""
    if job.request_context.transaction:
        return await attempt(pushes)
    request_context, pause_ms = job.request_context, job.pause_ms
    while True:
        transaction = await _begin(job)
        transaction.is_merged = merges
        job.request_context = replace(request_context, transaction=transaction)
        try:
            outcomes = await attempt(
                [[row for push in pushes for row in push]] if merges else pushes
            )
        except Exception:
            await _end(job, transaction, None)
            raise
        finally:
            job.request_context = request_context
        if merges:
            is_sound = _took_all(transaction, outcomes[0])
        else:
            is_sound = len(pushes) == 1 or _are_independent(transaction, outcomes)
        if is_sound and not transaction.missing:
            await _end(job, transaction, outcomes, finishes)
            for tally in transaction.tallies:
                tally()
            return _each_of(outcomes[0], pushes) if merges else outcomes
        await _end(job, transaction, None)
        job.pause_ms = pause_ms
        job.setup.to_lock.update(transaction.missing)
        if transaction.missing:
            continue
        if not merges:
            return [(await together(job, [push], attempt))[0] for push in pushes]
        merges, job.setup.turns_unmerged = False, _TURNS_UNMERGED


def _took_all(transaction: Transaction, outcome: Written) -> bool:
    """And whether each row will add one to the table's length, which each push must be told."""
    if type(outcome) is not Stored or outcome.length != outcome.count:
        return False
    return not any([None in answers for answers in transaction.answers.values()])


def _each_of(merged: Written, pushes: list[Push]) -> list[Written]:
    assert type(merged) is Stored
    length, table = merged.length - merged.count, merged.table
    outcomes: list[Written] = []
    for push in pushes:
        length += len(push)
        outcomes.append(Stored(len(push), length, table))
    return outcomes


async def _begin(job: Job) -> Transaction:
    # The other tables would otherwise stand locked for as long as one's long job takes.
    for table in job.busy_tables & job.setup.to_lock.keys():
        await job.ask_at_once([(job.setup.to_lock[table], Count(table))], holds_lock=False)
    locked = dict(job.setup.to_lock)
    await job.ask_at_once([(to, msg.Lock(table)) for table, to in locked.items()], holds_lock=False)
    return Transaction(locked)


def _kept_by(outcomes: list[Written]) -> set[tuple[str, int]]:
    return {each for o in outcomes if type(o) is Stored for each in o.staged or ()}


def _are_independent(transaction: Transaction, outcomes: list[Written]) -> bool:
    """Whether no push can have been turned away on account of one that will not be stored."""
    if transaction.has_looked:
        return False
    turning_away = [answers for answers in transaction.answers.values() if None in answers]
    kept = _kept_by(outcomes) if turning_away else set()
    for answers in turning_away:
        before_the_last = answers[: len(answers) - answers[::-1].index(None)]
        if not kept.issuperset(filter(None, before_the_last)):
            return False
    return True


async def _end(
    job: Job,
    transaction: Transaction,
    outcomes: list[Written] | None,
    finishes: Finishes = (),
) -> None:
    """Commits what the outcomes rest on, or with None nothing, and unlocks the tables."""
    # Buffers come first, since it is a table's own Commit that unlocks it.
    buffers = {
        name: to for name, to in transaction.staged_in.items() if name not in transaction.locked
    }
    addresses = buffers | transaction.locked
    kept: dict[str, list[int]] = {table: [] for table in addresses}
    for table, at in _kept_by(outcomes or []):
        kept[table].append(at)
    for numbers in kept.values():
        numbers.sort()
    requests: list[tuple[ActorAddress, TableStatement]] = []
    if outcomes and type(outcomes[0]) is Stored:
        requests += finishes
    for table, address in addresses.items():
        requests.append((address, msg.Commit(table, kept[table], outcomes is not None)))
    job.journal.begin_transaction()
    try:
        answers = await job.ask_at_once(requests, holds_lock=True)
    finally:
        job.journal.end_transaction()
    if answers and isinstance(answers[0], Finished):
        job.finished = answers[0]
    stored: dict[tuple[str, int], Written] = {}
    for table, answer in zip(addresses, answers[-len(addresses) :]):
        if isinstance(answer, Appended):
            stored.update(zip([(table, at) for at in kept[table]], answer.outcomes))
    for outcome in outcomes or ():
        if type(outcome) is Stored and outcome.staged:
            if outcome.table and type(own := stored.get(outcome.staged[0])) is Stored:
                outcome.length = own.length
            outcome.staged = None
