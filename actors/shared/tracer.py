"""TRACE ACTOR's record of the messages that some actors handle."""

from collections import Counter, deque
from time import perf_counter

from thespian.actors import ActorAddress

from uniform.actors.messages.envelopes import Batch, Reply
from uniform.actors.messages.runs import commands_in, first_command
from uniform.actors.runtime.system import ActorCell
from uniform.actors.shared.context import Context
from uniform.grammar.formats.times import format_timestamp
from uniform.grammar.values import Fields

TRACE_COLUMNS = ("Time", "Actor", "From", "Message", "Micros")

_MOST_TRACED = 1000
# A trace outlasts its statement by this much, so that the next one misses nothing.
_LINGER_SECONDS = 2


class Tracer:
    """Stands between actors and their messages, so that there is nothing to pay while it is not."""

    def __init__(self, context: Context, cells: list[ActorCell]) -> None:
        self._context, self._cells = context, cells
        self._events: deque[tuple[float, ActorCell, str, str, float]] = deque(maxlen=_MOST_TRACED)
        self._seen = 0
        self._timer = context.timers.callLater(_LINGER_SECONDS, self._detach)
        for cell in cells:
            cell.watch(self._note)

    def follows(self, cells: list[ActorCell]) -> bool:
        return self._timer.active() and cells == self._cells

    def keep_for(self, seconds: float) -> None:
        self._timer.reset(seconds + _LINGER_SECONDS)

    def collect(self) -> list[Fields]:
        rows: list[Fields] = []
        if missed := self._seen - len(self._events):
            rows.append({"Message": f"({missed} earlier messages are left out)"})
        for at, cell, sender, text, seconds in self._events:
            cells = format_timestamp(int(at * 1000)), cell.label, sender, text, round(seconds * 1e6)
            rows.append(dict(zip(TRACE_COLUMNS, cells)))
        self._events.clear()
        self._seen = 0
        return rows

    def _note(self, cell: ActorCell, message: object, sender: ActorAddress, began: float) -> None:
        took, origin = perf_counter() - began, self._context.base.cells.get(sender.addressDetails)
        self._seen += 1
        label = origin.label if origin else "(gone)"
        self._events.append(
            (self._context.clock.wall_seconds(), cell, label, _outline(message), took)
        )

    def _detach(self) -> None:
        for cell in self._cells:
            cell.unwatch(self._note)


def _outline(message: object) -> str:
    """Only the names of types, and so nothing of any row."""
    kinds = Counter[str]()
    if isinstance(message, Batch):
        for statement in message.statements:
            kinds[type(first_command(statement)).__name__] += commands_in(statement)
    elif isinstance(message, Reply) and isinstance(message.value, list):
        kinds.update(type(outcome).__name__ for outcome in message.value)
    inside = ", ".join(f"{count} {kind}" for kind, count in kinds.items())
    return f"{type(message).__name__}: {inside}" if inside else type(message).__name__
