"""A Thespian system base that runs actors on the Twisted reactor.

Thespian's stock bases either cross a process boundary for each message or run a failed handler
again. This one keeps a single queue of messages and drains it between rounds of socket I/O.
"""

from collections.abc import Callable, Iterator
from itertools import count
from time import perf_counter
from traceback import format_exc
from typing import Any, Final, TypeAlias

from mypy_extensions import mypyc_attr
from thespian.actors import (
    Actor,
    ActorAddress,
    ActorExitRequest,
    ChildActorExited,
    DeadEnvelope,
    PoisonMessage,
    WakeupMessage,
)
from twisted.internet.interfaces import IDelayedCall, IReactorTime

from uniform.actors.runtime.invariants import BrokenInvariant

Receiver: TypeAlias = Callable[[Any, ActorAddress], None]
# Told of each message once it is handled, and of when that began.
Watcher: TypeAlias = Callable[["ActorCell", Any, ActorAddress, float], None]

TURN_SECONDS: Final = 0.005
_EXIT_REQUEST: Final[object] = ActorExitRequest


class _Address(ActorAddress):
    """Its number is a plain attribute, since Thespian's property is slow for every message."""

    addressDetails: int = 0

    def __init__(self, number: int) -> None:
        super().__init__(number)
        self.addressDetails = number


@mypyc_attr(acyclic=True)
class _Delivery:
    """A link of the queue of messages."""

    def __init__(self, target: ActorAddress, message: object, sender: ActorAddress) -> None:
        self.target, self.message, self.sender = target, message, sender
        self.next: _Delivery | None = None


class ActorCell:
    """One address: an actor's, or that of code outside the system that wants replies.

    The camel-case methods and `actor_send` are what `thespian.actors.Actor` calls.
    """

    def __init__(
        self, base: "ReactorBase", number: int, receive: Receiver, parent: "ActorCell | None"
    ) -> None:
        self.number = number
        self.address: ActorAddress = _Address(number)
        self.receive = receive
        self.actor: Actor | None = None
        self.parent = parent
        self.children: dict[int, ActorCell] = {}
        self.timers: set[IDelayedCall] = set()
        self.kind = self.name = ""
        self.handled = self.errors = 0
        self.busy = 0.0
        self._base, self._handler = base, receive
        self._watchers: list[Watcher] = []

    @property
    def label(self) -> str:
        return self.name if self.kind == self.name else f"{self.kind} {self.name}"

    def become(self, receive: Receiver) -> None:
        """Later messages go straight there, and not through the actor's `receiveMessage`."""
        self._handler = receive
        if not self._watchers:
            self.receive = receive

    def watch(self, watcher: Watcher) -> None:
        self._watchers.append(watcher)
        self.receive = self._receive_watched

    def unwatch(self, watcher: Watcher) -> None:
        self._watchers.remove(watcher)
        if not self._watchers:
            self.receive = self._handler

    def _receive_watched(self, message: object, sender: ActorAddress) -> None:
        began = perf_counter()
        self._handler(message, sender)
        for watcher in self._watchers:
            watcher(self, message, sender, began)

    def actor_send(self, target: ActorAddress, message: object) -> None:
        base = self._base
        base.enqueue(_Delivery(target, message, self.address))
        if not base.scheduled:
            base.schedule_turn()

    def next_message(self) -> object:
        """The first of all that wait, if it is for this cell. Otherwise None."""
        first = self._base.first
        return first.message if first is not None and first.target is self.address else None

    def createActor(self, actor_class: type[Actor], *_unused: object) -> ActorAddress:
        return self._base.spawn(actor_class, parent=self)

    def wakeupAfter(self, seconds: float, payload: object) -> None:
        def wake() -> None:
            self.timers.remove(timer)
            self.actor_send(self.address, WakeupMessage(seconds, payload))

        timer = self._base.timers.callLater(seconds, wake)
        self.timers.add(timer)

    def close(self) -> None:
        self._base.retire(self)
        # Or only the garbage collector could free the cell's owner.
        self.receive = self._handler = _ignore


def _ignore(message: object, sender: ActorAddress) -> None:
    pass


class ReactorBase:
    """Give one to `ActorSystem(systemBase=...)`.

    No message goes unanswered: if its handler raises, the sender gets a PoisonMessage, and if its
    target is gone, a DeadEnvelope.
    """

    def __init__(
        self,
        timers: IReactorTime,
        report_failure: Callable[[str], None],
        halt: Callable[[str], None],
        stopwatch: Callable[[], float] = perf_counter,
    ) -> None:
        """`halt` is to stop the process, after a broken invariant."""
        self.timers = timers
        self.cells: dict[int, ActorCell] = {}
        self.first: _Delivery | None = None
        self._last: _Delivery | None = None
        self.scheduled = False
        self.now = stopwatch
        self._report_failure, self._halt = report_failure, halt
        self._when_idle: list[Callable[[], None]] = []
        self._numbers = count()
        self._outside = self.endpoint(_ignore)
        self.set_name(self._outside.address, "system")

    def set_name(self, address: ActorAddress, kind: str, name: str = "") -> None:
        cell = self.cells[address.addressDetails]
        cell.kind, cell.name = kind, name or kind

    def endpoint(self, receive: Receiver, parent: ActorCell | None = None) -> ActorCell:
        cell = ActorCell(self, next(self._numbers), receive, parent)
        self.cells[cell.number] = cell
        if parent:
            parent.children[cell.number] = cell
        return cell

    def spawn(self, actor_class: type[Actor], parent: ActorCell) -> ActorAddress:
        actor: Any = actor_class()
        actor._myRef = cell = self.endpoint(actor.receiveMessage, parent)
        cell.actor = actor
        return cell.address

    def retire(self, cell: ActorCell) -> None:
        if self.cells.pop(cell.number, None) is None:
            return
        while cell.timers:
            cell.timers.pop().cancel()
        for child in cell.children.values():
            cell.actor_send(child.address, ActorExitRequest())
        if cell.parent:
            del cell.parent.children[cell.number]
            cell.actor_send(cell.parent.address, ChildActorExited(cell.address))

    def enqueue(self, delivery: _Delivery) -> None:
        if self._last is None:
            self.first = delivery
        else:
            self._last.next = delivery
        self._last = delivery

    def undelivered(self) -> Iterator[int]:
        """The number of each waiting message's target."""
        delivery = self.first
        while delivery is not None:
            yield delivery.target.addressDetails
            delivery = delivery.next

    def when_idle(self, callback: Callable[[], None]) -> None:
        """Once, when no message is left or the turn is over. It must not fail."""
        self._when_idle.append(callback)
        if not self.scheduled:
            self.schedule_turn()

    def schedule_turn(self) -> None:
        self.scheduled = True
        self.timers.callLater(0, self._turn)

    def drain(self, deadline: float = float("inf")) -> None:
        self.deliver(deadline)
        try:
            while self._when_idle:
                self._when_idle.pop()()
                if not self._when_idle:
                    self._deliver(deadline)
        except (Exception, BrokenInvariant):
            self._halt(format_exc())
            raise

    def deliver(self, deadline: float) -> bool:
        """As `drain`, but it leaves the calls for `when_idle`, and says if there are any."""
        try:
            if self.first is not None:
                self._deliver(deadline)
        except (Exception, BrokenInvariant):
            self._halt(format_exc())
            raise
        return len(self._when_idle) > 0

    def _deliver(self, deadline: float) -> None:
        cells, now = self.cells, self.now()
        while (delivery := self.first) is not None and now < deadline:
            self.first = delivery.next
            if delivery.next is None:
                self._last = None
            target, message, sender = delivery.target, delivery.message, delivery.sender
            cell = cells.get(target.addressDetails)
            if cell is None:
                self._bounce(DeadEnvelope(target, message), message, target, sender)
                continue
            cell.handled += 1
            try:
                cell.receive(message, sender)
            except Exception:
                cell.errors += 1
                self._report_failure(format_exc())
                self._bounce(PoisonMessage(message), message, target, sender)
            began, now = now, self.now()
            cell.busy += now - began
            if type(message) is _EXIT_REQUEST:
                self.retire(cell)

    def run_with(self, work: Callable[[], None]) -> None:
        """For work that drains the queue itself, so that no turn need be scheduled meanwhile."""
        was_scheduled, self.scheduled = self.scheduled, True
        try:
            work()
        finally:
            self.scheduled = was_scheduled
            if (self.first is not None or self._when_idle) and not was_scheduled:
                self.schedule_turn()

    def _turn(self) -> None:
        self.scheduled = False
        self.run_with(lambda: self.drain(self.now() + TURN_SECONDS))

    def _bounce(
        self, notice: object, message: object, target: ActorAddress, sender: ActorAddress
    ) -> None:
        if not isinstance(message, (DeadEnvelope, PoisonMessage, ActorExitRequest)):
            self.enqueue(_Delivery(sender, notice, target))

    # What ActorSystem calls.

    def newPrimaryActor(self, actor_class: type[Actor], *_unused: object) -> ActorAddress:
        return self.spawn(actor_class, parent=self._outside)

    def tell(self, target: ActorAddress, message: object) -> None:
        self._outside.actor_send(target, message)

    def shutdown(self) -> None:
        self.retire(self._outside)
        self.drain()
