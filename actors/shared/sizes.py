"""How much all the tables hold."""

from typing import Protocol


class Sized(Protocol):
    name: str

    @property
    def row_count(self) -> int: ...

    @property
    def ready_count(self) -> int: ...

    @property
    def snapshot_bytes(self) -> int:
        """Roughly."""

    @property
    def memory_bytes(self) -> int:
        """Roughly."""


class TableSizes:
    def __init__(self) -> None:
        self.tables: set[Sized] = set()

    def row_count(self) -> int:
        return sum(table.row_count for table in self.tables)

    def names_with_ready_rows(self) -> set[str]:
        return {table.name for table in self.tables if table.ready_count}

    def snapshot_bytes(self) -> int:
        return sum(table.snapshot_bytes for table in self.tables)

    def memory_bytes(self) -> int:
        return sum(table.memory_bytes for table in self.tables)
