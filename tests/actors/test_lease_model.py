"""Leases, lanes, delays, back-off, retention, dead letters, deduplication, UPDATE and transactions
against a plain list, on a fake clock."""

from collections import Counter
from dataclasses import dataclass
from itertools import count

import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, precondition, rule

from tests.actors import model
from tests.support.local import Local
from uniform.grammar.errors import UniformError

SIZE, DEAD_SIZE, MAX_BACKOFF_MS, WINDOW_MS = 25, 2, 25, 100
HELD = ("ready", "delayed", "leased", "stuck")
NAMES = dict(zip(HELD, ("ready", "delayed", "leased", "exhausted")))

durations = st.sampled_from([1, 10, 50, 120])
new_rows = st.fixed_dictionaries(
    {},
    optional={
        "a": model.values,
        "b": model.values,
        "key": st.integers(0, 15),
        "d": st.integers(0, 4),
        "u_priority": st.integers(1, 4),
        "u_delay_ms": st.sampled_from([0, 0, 10, 60]),
    },
)


@dataclass(eq=False)
class Row:
    fields: dict
    state: str = "delayed"
    # When its hold ends, and then what came first.
    deadline: tuple = ()
    # Since when it has been ready, then what came first, then its number in its lane.
    place: tuple = ()
    attempts: int = 0
    receipt: str = ""
    error: str | None = None

    @property
    def priority(self):
        return self.fields.get("u_priority", 2)


def numbers(rows):
    return [row.fields["n"] for row in rows]


class LeasesAgainstList(RuleBasedStateMachine):
    @initialize(
        aging=st.sampled_from([0, 40]),
        retention=st.sampled_from([0, 0, 200]),
        attempts=st.integers(1, 3),
        backoff=st.sampled_from([0, 15]),
        dedup_key=st.sampled_from(["", "d"]),
        rows=st.lists(new_rows, min_size=6, max_size=12),
        indexed=st.sets(st.sampled_from(["a", "b", "key"])),
    )
    def begin(self, aging, retention, attempts, backoff, dedup_key, rows, indexed):
        self.backoff, self.dedup_key, self.seen_until = backoff, dedup_key, {}
        self.aging, self.retention, self.max_attempts = aging, retention, attempts
        self.db, self.now, self.order = Local(), 0, count()
        self.rows, self.stuck, self.dead, self.receipts = [], [], [], []
        self.indexes, self.next_seq = set(), Counter()
        self.db.run(f"CREATE TABLE dead ({{Size: {DEAD_SIZE}, AgingMs: 0}})")
        self.db.run(
            f"CREATE TABLE t ({{Size: {SIZE}, AgingMs: {aging}, RetentionMs: {retention},"
            f" MaxAttempts: {attempts}, DeadLetterTable: 'dead', BackoffMs: {backoff},"
            f" MaxBackoffMs: {MAX_BACKOFF_MS}, DedupKey: '{dedup_key}',"
            f" DedupWindowMs: {WINDOW_MS}}})"
        )
        for column in sorted(indexed):
            self.change_index(column)
        for row in rows:
            self.insert([row])

    # The model

    def those(self, *states):
        return [row for row in self.rows if row.state in states]

    def queue(self):
        def rank(row):
            steps = (self.now - row.place[0]) // self.aging if self.aging else 0
            return max(1, row.priority - steps), row.place

        return sorted(self.those("ready"), key=rank)

    def keys_clash(self, new):
        every = [row.fields for row in self.those(*HELD)] + new
        keys = [fields["key"] for fields in every if "key" in fields]
        return len(keys) != len(set(keys))

    def refusal_of(self, new):
        if len(self.those(*HELD) + new) > SIZE:
            return "Table full"
        return "Duplicate key" if "key" in self.indexes and self.keys_clash(new) else None

    def hold(self, row, state, ms):
        row.state, row.deadline = state, (self.now + ms, next(self.order))

    def make_ready(self, row, since):
        row.state, row.receipt = "ready", ""
        if row.attempts >= self.max_attempts:
            row.state = "stuck"
            self.stuck.append(row)
        elif not row.place:
            row.place = since, next(self.order), self.next_seq[row.priority]
            self.next_seq[row.priority] += 1

    def backoff_of(self, row):
        has_attempts = row.attempts < self.max_attempts
        return has_attempts * min(self.backoff << (row.attempts - 1), MAX_BACKOFF_MS)

    def without_duplicates(self, rows):
        seen, kept = {key for key, until in self.seen_until.items() if until > self.now}, []
        for fields in rows:
            if (key := fields.get(self.dedup_key)) is None or key not in seen:
                seen.add(key)
                kept.append(fields)
        return kept

    def accept_all(self, rows):
        for fields in rows:
            self.seen_until[fields.get(self.dedup_key)] = self.now + WINDOW_MS
            self.accept(fields, fields.get("u_delay_ms", 0))

    def settle(self):
        for row in self.those("leased"):
            if row.deadline[0] <= self.now and self.backoff_of(row):
                self.hold(row, "delayed", row.deadline[0] + self.backoff_of(row) - self.now)
        for row in sorted(self.those("delayed", "leased"), key=lambda row: row.deadline):
            if row.deadline[0] <= self.now:
                self.make_ready(row, row.deadline[0])
        for row in self.those("ready"):
            if self.retention and row.place[0] + self.retention <= self.now:
                row.state = "expired"
        while self.stuck and len(self.dead) < DEAD_SIZE:
            self.dead.append(self.stuck.pop(0))
            self.dead[-1].state = "dead-lettered"
        self.dead.sort(key=lambda row: row.priority)

    def accept(self, fields, delay):
        self.rows.append(row := Row(fields))
        self.hold(row, "delayed", delay)
        self.settle()

    # What clients do

    @rule(rows=st.lists(new_rows, min_size=1, max_size=4))
    def insert(self, rows):
        rows = [{"n": next(self.order), **row} for row in rows]
        if cause := self.refusal_of(kept := self.without_duplicates(rows)):
            with pytest.raises(UniformError, match=cause):
                self.db.push("t", *rows)
            return
        self.db.push("t", *rows)
        self.accept_all(kept)

    @rule(pops=st.integers(0, 2), rows=st.lists(new_rows, max_size=2), commits=st.booleans())
    def transaction(self, pops, rows, commits):
        rows, popped = [{"n": next(self.order), **row} for row in rows], self.queue()[:pops]
        acked = self.those("leased")[:1]
        assert self.db.run("BEGIN") is None
        assert self.db.column(f"SELECT n FROM t LIMIT {pops}") == numbers(popped)
        for fields in rows:
            self.db.push("t", fields)
        for row in acked:
            self.db.run(f"ACK t '{row.receipt}'")
        kept = self.without_duplicates(rows)
        # Each insert is judged in turn.
        causes = filter(None, (self.refusal_of(kept[: at + 1]) for at in range(len(kept))))
        if not commits:
            self.db.run("ROLLBACK")
        elif cause := next(causes, None):
            with pytest.raises(UniformError, match=cause):
                self.db.run("COMMIT")
        else:
            self.db.run("COMMIT")
            for row in popped + acked:
                row.state = "consumed"
            self.accept_all(kept)

    def chosen(self, state, where):
        rows = [row for row in self.those(state) if not where or where[1](row.fields)]
        return rows, f"u_state = '{NAMES[state]}'" + (f" AND ({where[0]})" if where else "")

    @rule(state=st.sampled_from(HELD), where=model.filters)
    def delete_in_a_state(self, state, where):
        rows, condition = self.chosen(state, where)
        assert self.db.run(f"DELETE FROM t WHERE {condition}") == len(rows)
        for row in rows:
            row.state = "consumed"
        self.stuck = [row for row in self.stuck if row not in rows]

    @rule(
        state=st.sampled_from(HELD),
        where=model.filters,
        column=st.sampled_from(["a", "b", "key"]),
        value=st.integers(0, 15),
    )
    def update(self, state, where, column, value):
        rows, condition = self.chosen(state, where)
        statement = f"UPDATE t SET `{column}` = {value} WHERE {condition}"
        others = [row.fields.get("key") for row in self.those(*HELD) if row not in rows]
        if column == "key" and "key" in self.indexes and rows and len(rows) + (value in others) > 1:
            with pytest.raises(UniformError, match="Duplicate key"):
                self.db.run(statement)
            return
        assert self.db.run(statement) == len(rows)
        for row in rows:
            row.fields[column] = value

    @precondition(lambda self: self.those(*HELD))
    @rule(
        at=st.integers(0, SIZE),
        change=st.tuples(st.just("u_priority"), st.integers(1, 4))
        | st.tuples(st.just("u_delay_ms"), st.sampled_from([0, 30])),
    )
    def reschedule(self, at, change):
        row, (column, value) = (held := self.those(*HELD))[at % len(held)], change
        condition = f"u_state = '{NAMES[row.state]}' AND n = {row.fields['n']}"
        statement = f"UPDATE t SET {column} = {value} WHERE {condition}"
        if row.state == "leased":
            with pytest.raises(UniformError, match="leased row cannot be rescheduled"):
                self.db.run(statement)
            return
        assert self.db.run(statement) == 1
        left = row.deadline[0] - self.now if row.state == "delayed" else 0
        row.fields[column], row.place = value, ()
        has_been_tried, row.attempts = row.attempts, min(row.attempts, self.max_attempts - 1)
        self.stuck = [each for each in self.stuck if each is not row]
        if has_been_tried:
            self.make_ready(row, self.now)
        self.hold(row, "delayed", value if column == "u_delay_ms" else left)
        self.settle()

    @precondition(lambda self: self.those("leased"))
    @rule(error=st.sampled_from(["", "no", "nor now"]))
    def fail(self, error):
        row = self.those("leased")[0]
        assert self.db.run(f"NACK t '{row.receipt}' ERROR '{error}'") == 1
        row.error = error or row.error
        self.hold(row, "delayed", self.backoff_of(row))
        self.settle()

    @rule(ms=durations)
    def wait(self, ms):
        self.db.advance(ms)
        self.now += ms
        self.settle()

    def matching(self, where, window):
        offset, limit = window
        found = [row for row in self.queue()[offset:] if not where or where[1](row.fields)]
        return found[:limit], f"{f'WHERE {where[0]}' if where else ''} LIMIT {offset}, {limit}"

    @rule(where=model.filters, window=model.windows, ms=durations)
    def lease(self, where, window, ms):
        found, clauses = self.matching(where, window)
        leased = self.db.run(f"SELECT * FROM t {clauses} LEASE {ms}")
        assert [row["n"] for row in leased] == numbers(found)
        for row, delivery in zip(found, leased):
            row.attempts, row.receipt = row.attempts + 1, delivery["u_receipt"]
            assert (delivery["u_attempt"], row.receipt in self.receipts) == (row.attempts, False)
            self.receipts.append(row.receipt)
            self.hold(row, "leased", ms)

    @rule(ms=durations)
    def lease_the_first(self, ms):
        self.lease(None, (0, 1), ms)

    @rule(where=model.filters, window=model.windows | st.just((0, 1)), delete=st.booleans())
    def remove(self, where, window, delete):
        found, clauses = self.matching(where, window)
        if delete:
            assert self.db.run(f"DELETE FROM t {clauses}") == len(found)
        else:
            assert self.db.column(f"SELECT * FROM t {clauses}") == numbers(found)
        for row in found:
            row.state = "consumed"

    @rule(priority=st.integers(1, 4))
    def delete_the_tail_of_a_lane(self, priority):
        for row in [row for row in self.queue() if row.priority == priority][-1:]:
            assert self.db.run(f"DELETE FROM t WHERE n = {row.fields['n']}") == 1
            row.state = "consumed"

    @precondition(lambda self: self.receipts)
    @rule(
        verb=st.sampled_from(["ACK", "NACK", "EXTEND"]),
        back=st.integers(1, 5),
        ms=st.just(0) | durations,
    )
    def use_a_receipt(self, verb, back, ms):
        receipt = self.receipts[-back:][0]
        live = [row for row in self.those("leased") if row.receipt == receipt]
        ending = {"ACK": "", "NACK": f"DELAY {ms}", "EXTEND": ms}[verb]
        assert self.db.run(f"{verb} t '{receipt}' {ending}") == len(live)
        for row in live:
            if verb == "ACK":
                row.state = "consumed"
            elif verb == "EXTEND":
                self.hold(row, "leased", ms)
            else:
                self.hold(row, "delayed", ms if row.attempts < self.max_attempts else 0)
        self.settle()

    @precondition(lambda self: self.dead)
    @rule(redrive=st.booleans())
    def take_a_dead_letter(self, redrive):
        fields = self.dead[0].fields
        if not redrive:
            assert self.db.column("RPOP dead") == numbers([self.dead.pop(0)])
        elif cause := self.refusal_of([fields]):
            with pytest.raises(UniformError, match=cause):
                self.db.run("REDRIVE dead LIMIT 1")
        else:
            assert self.db.run("REDRIVE dead LIMIT 1") == 1
            self.accept(self.dead.pop(0).fields, 0)
        self.settle()

    @rule(column=st.sampled_from(["a", "b", "key"]))
    def change_index(self, column):
        create = (
            f"CREATE INDEX {column} ({{Table: 't', Key: '{column}', Unique: {column == 'key'}}})"
        )
        if column == "key" and column not in self.indexes and self.keys_clash([]):
            with pytest.raises(UniformError, match="Duplicate key"):
                self.db.run(create)
        else:
            self.db.run(f"DROP INDEX {column}" if column in self.indexes else create)
            self.indexes ^= {column}

    # What must always hold

    @invariant()
    def every_accepted_row_is_in_exactly_one_state(self):
        status, states = self.db.status("t"), Counter(row.state for row in self.rows)
        assert status["Inserted"] == len(self.rows)
        assert states == Counter(
            {
                "ready": status["Ready"],
                "leased": status["Leased"],
                "delayed": status["Delayed"] - status["Stuck"],
                "stuck": status["Stuck"],
                "consumed": status["Popped"] + status["Acked"] + status["Deleted"],
                "expired": status["Expired"],
                "dead-lettered": status["DeadLettered"],
            }
        )
        assert self.db.column("PEEK * FROM t") == numbers(self.queue())
        assert self.db.column("PEEK * FROM dead") == numbers(self.dead)

    @invariant()
    def u_state_shows_every_row(self):
        shown = self.db.run("PEEK * FROM t WHERE u_state != 'reserved'")
        columns = "n", "a", "b", "key", "u_state", "u_attempt", "u_last_error"
        assert {row["n"]: list(map(row.get, columns)) for row in shown} == {
            row.fields["n"]: [
                *map(row.fields.get, columns[:4]),
                NAMES[row.state],
                row.attempts,
                row.error,
            ]
            for row in self.those(*HELD)
        }

    @invariant()
    def the_stores_are_sound(self):
        self.db.audit()

    @invariant()
    def only_a_leased_rows_latest_receipt_is_live(self):
        live = {row.receipt for row in self.those("leased")}
        if spent := [f"'{receipt}'" for receipt in self.receipts if receipt not in live]:
            assert self.db.run(f"ACK t {', '.join(spent)}") == 0

    @invariant()
    def available_never_under_counts_and_is_0_for_an_empty_lane(self):
        for lane in self.db.run("SHOW LANES FROM t"):
            seqs = [row.place[2] for row in self.those("ready") if row.priority == lane["Priority"]]
            next_seq = self.next_seq[lane["Priority"]]
            assert (lane["NextSeq"], lane["ClaimSeq"]) == (next_seq, min(seqs, default=next_seq))
            assert lane["Available"] >= lane["Ready"] == len(seqs)
            assert seqs or lane["Available"] == 0


TestLeasesAgainstList = LeasesAgainstList.TestCase
TestLeasesAgainstList.settings = settings(max_examples=150, stateful_step_count=40)
