"""What the chains share while they store rows in several tables, all or none."""

from collections.abc import Callable

from thespian.actors import ActorAddress


class Transaction:
    def __init__(self, locked: dict[str, ActorAddress]) -> None:
        # A table's lock covers its buffer.
        self.locked = locked
        # Tables that a proc led to, but that were not locked. It must then start again.
        self.missing: dict[str, ActorAddress] = {}
        # For each table or buffer that has staged pushes, or has been asked to, its address.
        self.staged_in: dict[str, ActorAddress] = {}
        # By locked table and in order: each push that it staged, or None where it turned rows away.
        self.answers: dict[str, list[tuple[str, int] | None]] = {}
        # A CaseQuery has looked at a table, where it could not see the staged rows.
        self.has_looked = False
        # Many pushes are being tried as one, and so are their copies.
        self.is_merged = False
        # Changes to the procs' counters, which are made only if it does not start again.
        self.tallies: list[Callable[[], None]] = []
