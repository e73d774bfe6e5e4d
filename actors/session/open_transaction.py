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
        # A text is the name of a savepoint.
        self.steps: list[Write | Removal | str] = []
        # Whether or not the pop gave rows.
        self.has_popped = False
        self._bytes = 0

    def add(self, step: Write | Removal | str) -> None:
        """A pop is never refused, as its rows are leased by now."""
        size = _size_of(step)
        if self._bytes + size > LIMITS.request_bytes:
            cause = f"a transaction may hold {LIMITS.request_bytes} bytes; commit more often"
            raise UniformError(Code.TOO_LARGE, cause)
        self._bytes += size
        self.steps.append(step)

    def cut_after(self, savepoint: str) -> list[Write | Removal | str]:
        """Gives the steps that it drops."""
        for at in reversed(range(len(self.steps))):
            if isinstance(step := self.steps[at], str) and step.lower() == savepoint.lower():
                dropped, self.steps = self.steps[at + 1 :], self.steps[: at + 1]
                self._bytes -= sum(map(_size_of, dropped))
                return dropped
        raise no_such("Savepoint", savepoint, [s for s in self.steps if isinstance(s, str)])


def _size_of(step: Write | Removal | str) -> int:
    if isinstance(step, Write):
        return sum(len(row.payload) + _BYTES_PER_ITEM for row in step.rows)
    if isinstance(step, Removal):
        return 0 if step.fate is Fate.POPPED else _BYTES_PER_ITEM * len(step.receipts)
    return len(step) + _BYTES_PER_ITEM
