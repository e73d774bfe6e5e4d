"""A table's rows on their way to a snapshot, and back from the journal."""

from itertools import islice

from uniform.actors.journal.changes import Change, Held, Keyed
from uniform.actors.journal.replay import ReplayedTable
from uniform.actors.messages.results import TableSnapshot
from uniform.actors.rows.entries import KEY_SIZE, Entry
from uniform.actors.rows.records import Hold
from uniform.actors.runtime.task import WAKEUP
from uniform.actors.store.sorted_list import CHUNK, untracked
from uniform.actors.table.table import Table
from uniform.grammar.formats.receipts import WORKER_PREFIX


async def take_snapshot(table: Table, reply_key: bytes) -> TableSnapshot:
    """Entries never change, so another thread can write these out at its leisure."""
    store, ready = table.store, table.store.ready_entries()
    entries: list[Entry] = untracked([])
    rest: list[Change] = untracked([Keyed(reply_key)] if reply_key else [])
    while some := list(islice(ready, CHUNK)):
        entries += some
        if table.time_slice.is_over():
            await WAKEUP
    for hold in store.holds_out_of_lanes():
        entries.append(hold.entry)
        rest.append(_held(hold))
        if table.time_slice.is_over():
            await WAKEUP
    for hold in store.redeliverable.values():
        rest.append(_held(hold))
        if table.time_slice.is_over():
            await WAKEUP
    rest += table.admission.seen.values()
    return TableSnapshot(entries, rest)


def _held(hold: Hold) -> Held:
    return Held(hold.entry[:KEY_SIZE], hold.attempts, hold.receipt, hold.due)


def restore(table: Table, image: ReplayedTable, now: int) -> None:
    """Into a table that is empty, and records nothing yet."""
    store = table.store
    waiting = {key for key, held in image.holds.items() if held.due and not held.attempts}
    store.load(sorted(entry for key, entry in image.entries.items() if key not in waiting))
    for key, held in sorted(image.holds.items()):
        if key in waiting:
            store.load_delayed(image.entries[key], held.due)
        elif held.receipt.startswith(WORKER_PREFIX):
            store.release(_withdrawn(table, image, key, held.attempts - 1, b""), now, now)
        elif held.due > now:
            store.hold(_withdrawn(table, image, key, held.attempts, held.receipt), held.due)
        elif held.attempts:
            store.release(_withdrawn(table, image, key, held.attempts, held.receipt), now, now)
    table.admission.load(
        image.seen.values(), max((image.holds[key].due for key in waiting), default=0)
    )
    table.counters.inserted = store.held


def _withdrawn(
    table: Table, image: ReplayedTable, key: bytes, attempts: int, receipt: bytes
) -> Hold:
    return Hold(table.store.withdraw(image.entries[key]).entry, attempts, receipt)
