"""A table as SQS sees it. The catalog keeps its options current, and all SQS servers share it."""

from collections import OrderedDict, deque
from typing import Protocol

from uniform.actors.journal import frames
from uniform.actors.journal.changes import Defined
from uniform.actors.shared.throttle import Throttle
from uniform.grammar.limits import LIMITS
from uniform.grammar.options.attributes import Settings

_MOVES_REMEMBERED = 10
_ATTEMPT_SECONDS = 300


class Attempt:
    def __init__(self, name: str, until: float, rows: dict[bytes, bytes]) -> None:
        # The rows are by receipt, as they were delivered.
        self.name, self.until, self.rows = name, until, rows


class Attempts:
    """Receives that may be asked for again, by ReceiveRequestAttemptId."""

    def __init__(self) -> None:
        self._by_name: OrderedDict[str, Attempt] = OrderedDict()
        self._by_receipt: dict[bytes, Attempt] = {}
        self._bytes = 0

    def find(self, name: str, now: float) -> Attempt | None:
        attempt = self._by_name.get(name)
        return attempt if attempt and attempt.until > now else None

    def remember(self, name: str, rows: dict[bytes, bytes], now: float) -> None:
        self._forget(self._by_name.get(name))
        self._by_name[name] = attempt = Attempt(name, now + _ATTEMPT_SECONDS, rows)
        self._by_receipt.update(dict.fromkeys(rows, attempt))
        self._bytes += sum(map(len, rows.values()))
        while (oldest := next(iter(self._by_name.values()))) is not attempt:
            if oldest.until > now and self._bytes <= LIMITS.request_bytes:
                break
            self._forget(oldest)

    def note_used(self, receipt: bytes) -> None:
        """Its receiver evidently got the answer."""
        if receipt in self._by_receipt:
            self._forget(self._by_receipt[receipt])

    def _forget(self, attempt: Attempt | None) -> None:
        if attempt:
            del self._by_name[attempt.name]
            for receipt, row in attempt.rows.items():
                del self._by_receipt[receipt]
                self._bytes -= len(row)


class MoveStatus(Protocol):
    """A message move task, as its source queue remembers it."""

    id: str
    source: str
    to: str | None
    rate: int | None
    total: int
    moved: int
    status: str
    failure: str
    started_at: float

    @property
    def is_active(self) -> bool: ...

    def cancel(self) -> None: ...


class Queue:
    def __init__(self, number: int, definition: Defined) -> None:
        # The number is the journal's name for it, which no later table of the same name will have.
        self.number, self.name = number, definition.name
        self.purged_at = float("-inf")
        self.throttle = Throttle()
        self.attempts = Attempts()
        # The newest first.
        self.moves: deque[MoveStatus] = deque(maxlen=_MOVES_REMEMBERED)
        self.configure(definition, definition.created_at)

    def configure(self, definition: Defined, now: float) -> None:
        self.definition, self.options, self.modified_at = definition, definition.options, now
        self._weight = 0
        self.settings = Settings.of(self.name, self.options.attributes)
        self.throttle.configure(self.options.attributes)

    @property
    def weight(self) -> int:
        """How many bytes its definition comes to in a snapshot."""
        self._weight = self._weight or len(frames.frame([(self.number, [self.definition])]))
        return self._weight
