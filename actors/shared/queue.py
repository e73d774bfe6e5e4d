"""A table as SQS sees it. The catalog keeps its options current, and all SQS servers share it."""

from collections import deque
from typing import Protocol

from uniform.actors.journal import frames
from uniform.actors.journal.changes import Defined
from uniform.actors.shared.receive_attempts import ReceiveAttempts
from uniform.actors.shared.throttle import Throttle
from uniform.grammar.formats.declarations import read_declarations
from uniform.grammar.options.attributes import Settings

_MOVES_REMEMBERED = 10
_RECORD_BYTES = 48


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
        self.last_id = definition.reserved_ids
        self.throttle = Throttle()
        self.attempts = ReceiveAttempts()
        # The newest first.
        self.moves: deque[MoveStatus] = deque(maxlen=_MOVES_REMEMBERED)
        self.configure(definition, definition.created_at)

    def configure(self, definition: Defined, now: float) -> None:
        self.definition, self.options, self.modified_at = definition, definition.options, now
        self._weight = 0
        self.columns = read_declarations(self.options.columns)
        self.settings = Settings.of(self.name, self.options.attributes)
        self.throttle.configure(self.options.attributes)

    @property
    def stream_name(self) -> str:
        """Of the stream that it is, or is a group of. Otherwise empty."""
        return self.name if self.options.stream else self.options.group_of

    @property
    def weight(self) -> int:
        """How many bytes its definition comes to in a snapshot."""
        self._weight = self._weight or len(frames.packed([self.definition])) + _RECORD_BYTES
        return self._weight
