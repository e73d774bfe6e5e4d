"""Deliveries that end together make like calls together. One call for them all costs less."""

from collections.abc import Callable
from typing import Any, Generic, TypeVar

from twisted.internet.defer import Deferred
from twisted.python.failure import Failure

Item = TypeVar("Item")
T = TypeVar("T")
V = TypeVar("V")


class _Call:
    def __init__(self) -> None:
        self.items: list[Any] = []
        self.answers: list[Deferred[Any]] = []
        self.running: Deferred[Any] | None = None
        self.cancelled = 0

    def cancel_one(self, _: Deferred[Any]) -> None:
        self.cancelled += 1
        self.stop_if_unwanted()

    def stop_if_unwanted(self) -> None:
        if self.running is not None and self.cancelled == len(self.answers):
            self.running.cancel()

    def settle(self, outcome: object) -> None:
        for answer in self.answers:
            if answer.called:
                continue
            if isinstance(outcome, Failure):
                answer.errback(outcome)
            else:
                answer.callback(outcome)


class Merger(Generic[Item, T]):
    """A call waits for no other to end. It is made as soon as the work in hand is done."""

    def __init__(
        self,
        soon: Callable[[Callable[[], None]], None] | None,
        run: Callable[[list[Item]], Deferred[T]],
    ) -> None:
        """Without `soon`, it merges nothing."""
        self._soon, self._run = soon, run
        self._next: _Call | None = None

    def ask(self, items: list[Item]) -> Deferred[T]:
        """The answer is that for all callers' items. Only if all cancel is the call cancelled."""
        if self._soon is None:
            return self._run(items)
        if (call := self._next) is None:
            call = self._next = _Call()
            self._soon(self._begin)
        answer: Deferred[T] = Deferred(call.cancel_one)
        call.items += items
        call.answers.append(answer)
        return answer

    async def ask_for_each(self: "Merger[Item, dict[int, V]]", items: list[Item]) -> dict[int, V]:
        """For an answer that is by position. Gives the part that is about these items."""
        first = len(self._next.items) if self._next else 0
        own = range(first, first + len(items))
        return {at - first: each for at, each in (await self.ask(items)).items() if at in own}

    def _begin(self) -> None:
        call, self._next = self._next, None
        assert call
        call.running = self._run(call.items).addBoth(call.settle)
        call.stop_if_unwanted()
