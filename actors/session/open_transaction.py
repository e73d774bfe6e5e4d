"""What a client has done since its BEGIN.

Its pops are leases of the kind that ends with the process, so a crash returns their rows. Its
inserts and ACKs are only noted, until COMMIT.
"""

from msgspec import Struct

from uniform.actors.messages.requests import Fate
from uniform.actors.rows.row import Row
from uniform.grammar.errors import Code, UniformError, no_such
from uniform.grammar.limits import LIMITS
from uniform.grammar.values import Fields

_BYTES_PER_ITEM = 256


class Write(Struct):
    """Rows that have been checked and stamped."""

    table: str
    rows: list[Row]
    metadata: Fields
    skips_duplicates: bool
    # The rows are leaving another table, so one that a DedupKey dropped would be lost.
    is_a_move: bool = False


class Removal(Struct):
    """Leased rows that are to go, as POPPED or as ACKED."""

    table: str
    receipts: list[bytes]
    fate: Fate


class OpenTransaction:
    def __init__(self) -> None:
        self.steps: list[Write | Removal] = []
        # In the order in which they were set, each with the number of steps before it.
        self.savepoints: dict[str, int] = {}
        # Whether or not the pop gave rows.
        self.has_popped = False
        self._bytes = 0

    def add(self, step: Write | Removal) -> None:
        """A pop is never refused, as its rows are leased by now."""
        self._claim(_size_of(step))
        self.steps.append(step)

    def set_savepoint(self, name: str) -> None:
        """It replaces any of the same name."""
        key = name.lower()
        if self.savepoints.pop(key, None) is None:
            self._claim(len(key) + _BYTES_PER_ITEM)
        self.savepoints[key] = len(self.steps)

    def release(self, savepoint: str) -> int:
        """Forgets it and every later one. Gives the number of steps before it."""
        key = savepoint.lower()
        if key not in self.savepoints:
            raise no_such("Savepoint", savepoint, self.savepoints)
        while True:
            last, position = self.savepoints.popitem()
            self._bytes -= len(last) + _BYTES_PER_ITEM
            if last == key:
                return position

    def cut_after(self, savepoint: str) -> list[Write | Removal]:
        """Gives the steps that it drops."""
        position = self.release(savepoint)
        dropped = self.steps[position:]
        del self.steps[position:]
        self._bytes -= sum(map(_size_of, dropped))
        self.set_savepoint(savepoint)
        return dropped

    def _claim(self, size: int) -> None:
        if self._bytes + size > LIMITS.request_bytes:
            cause = f"a transaction may hold {LIMITS.request_bytes} bytes; commit more often"
            raise UniformError(Code.TOO_LARGE, cause)
        self._bytes += size


def _size_of(step: Write | Removal) -> int:
    if isinstance(step, Write):
        return sum(len(row.payload) + _BYTES_PER_ITEM for row in step.rows)
    return 0 if step.fate is Fate.POPPED else _BYTES_PER_ITEM * len(step.receipts)
