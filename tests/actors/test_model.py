"""A table against a plain list: one copy with indexes and the plan cache, one with neither."""

from itertools import count

import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, rule

from tests.actors import model
from tests.support.local import Local
from uniform.grammar.errors import UniformError

SIZE = 30
filters, windows = model.filters, st.none() | model.windows


class TableAgainstList(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.plain, self.tuned = self.copies = Local(), Local()
        for db in self.copies:
            db.run(f'CREATE TABLE t ({{"Size": {SIZE}}})')
        self.plain.run("SET SELECT_CACHE 'off'")
        self.rows = []
        self.indexes = {}
        self.numbers = count()

    def clash(self, column, rows):
        # Unlike WHERE, a unique index takes `true` for 1 alone, and not for 'true'.
        values = [1 if row.get(column) is True else row.get(column) for row in rows]
        return any(model.compare(a, "=", b) for at, a in enumerate(values) for b in values[:at])

    def matching(self, condition, window):
        offset, limit = window or (0, None)
        found = [row for row in self.rows[offset:] if not condition or condition[1](row)]
        where = f" WHERE {condition[0]}" if condition else ""
        return found[:limit], where + (f" LIMIT {offset}, {limit}" if window else "")

    @initialize(rows=st.lists(model.rows, min_size=8, max_size=20), indexed=st.sets(model.columns))
    def begin(self, rows, indexed):
        self.insert(rows)
        for column in sorted(indexed):
            self.change_index(column, unique=False)

    @rule(rows=st.lists(model.rows, min_size=1, max_size=6))
    def insert(self, rows):
        rows = [{"n": next(self.numbers), **row} for row in rows]
        unique = [column for column, is_unique in self.indexes.items() if is_unique]
        full = len(self.rows + rows) > SIZE
        if full or any(self.clash(column, self.rows + rows) for column in unique):
            with pytest.raises(UniformError, match="Table full" if full else "Duplicate key"):
                self.tuned.push("t", *rows)
        else:
            assert [db.push("t", *rows) for db in self.copies] == [len(rows)] * 2
            self.rows += rows

    @rule(verb=st.sampled_from(["SELECT *", "SELECT n", "PEEK *"]), where=filters, window=windows)
    def select(self, verb, where, window):
        found, clauses = self.matching(where, window)
        for db in self.copies:
            assert db.column(f"{verb} FROM t{clauses}") == [row["n"] for row in found]
        if verb.startswith("SELECT"):
            self.rows = [row for row in self.rows if row not in found]

    @rule()
    def pop(self):
        self.select("SELECT *", None, (0, 1))

    @rule(where=filters, window=windows)
    def delete(self, where, window):
        found, clauses = self.matching(where, window)
        assert [db.run(f"DELETE FROM t{clauses}") for db in self.copies] == [len(found)] * 2
        self.rows = [row for row in self.rows if row not in found]

    @rule(where=filters)
    def count(self, where):
        found, clauses = self.matching(where, None)
        assert [db.run(f"SELECT COUNT(*) FROM t{clauses}") for db in self.copies] == [
            len(found)
        ] * 2

    @rule(column=model.columns, unique=st.booleans())
    def change_index(self, column, unique):
        create = f'CREATE INDEX {column} ({{Table: "t", Key: "{column}", Unique: {unique}}})'
        if column in self.indexes:
            self.tuned.run(f"DROP INDEX {column}")
            del self.indexes[column]
        elif unique and self.clash(column, self.rows):
            with pytest.raises(UniformError, match="Duplicate key"):
                self.tuned.run(create)
        else:
            self.tuned.run(create)
            self.indexes[column] = unique

    @invariant()
    def holds_exactly_the_rows_that_no_statement_returned_or_counted(self):
        for db in self.copies:
            db.audit()
            held = [{k: v for k, v in r.items() if k[:2] != "u_"} for r in db.run("PEEK * FROM t")]
            assert held == self.rows


TestTableAgainstList = TableAgainstList.TestCase
TestTableAgainstList.settings = settings(max_examples=120, stateful_step_count=30)
