"""A table's part in a transaction: the pushes that it has promised to store, and nobody can see."""

from uniform.actors.rows.dedup_entries import DedupEntry
from uniform.actors.rows.row import Placement, Row


class StagedPush:
    def __init__(
        self,
        rows: list[Row],
        count: int,
        placements: list[Placement],
        dedup_entries: list[DedupEntry],
        is_transient: bool,
    ) -> None:
        # The rows are without the duplicates that the table drops, which `count` includes.
        self.rows, self.count, self.placements = rows, count, placements
        self.dedup_entries, self.is_transient = dedup_entries, is_transient


class Staged:
    def __init__(self) -> None:
        self.pushes: list[StagedPush] = []
        self.rows = self.refused = 0
        self.dedup_entries: dict[bytes, DedupEntry] = {}
