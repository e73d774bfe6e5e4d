"""Matches replies to the requests of one actor or session, by tag."""

from collections.abc import Callable
from typing import Any, Generic, TypeVar, cast

from thespian.actors import ActorAddress, DeadEnvelope, PoisonMessage

from uniform.actors.messages.envelopes import Reply, Request
from uniform.actors.runtime.task import WAKEUP, Task

T = TypeVar("T")


class Call(Generic[T]):
    """A request that has been sent. Its task, if it has one, is woken by the reply."""

    def __init__(self, tag: int, task: Task | None) -> None:
        self.tag, self.task = tag, task
        self.reply: Reply | None = None

    def value(self) -> T:
        assert self.reply is not None
        return cast(T, self.reply.value)


class Correlator:
    def __init__(self, address: ActorAddress, send: Callable[[ActorAddress, object], None]) -> None:
        # The highest record of the journal that any reply has reflected.
        self.record = 0
        self.leased_until = 0
        self._address, self._send = address, send
        # Those not yet answered. There is mostly just one.
        self._latest: Call[Any] | None = None
        self._earlier: dict[int, Call[Any]] = {}
        self._last_tag = 0

    def send(self, address: ActorAddress, request: Request[T], task: Task | None) -> Call[T]:
        request.tag = self._last_tag = self._last_tag + 1
        call: Call[T] = Call(request.tag, task)
        if self._latest is not None:
            self._earlier[self._latest.tag] = self._latest
        self._latest = call
        self._send(address, request)
        return call

    async def ask(self, address: ActorAddress, request: Request[T], task: Task) -> Call[T]:
        call = self.send(address, request, task)
        while call.reply is None:
            await WAKEUP
        return call

    async def yield_turn(self, task: Task) -> None:
        """Goes on after the messages that are waiting."""
        self._last_tag += 1
        call: Call[None] = Call(self._last_tag, task)
        self._earlier[call.tag] = call
        self._send(self._address, Reply(call.tag, None))
        while call.reply is None:
            await WAKEUP

    def abandon(self, call: Call[Any]) -> None:
        """Its reply will be dropped."""
        if call is self._latest:
            self._latest = None
        self._earlier.pop(call.tag, None)

    def receive(self, message: object) -> bool:
        """Whether the message was a reply, or stood for one."""
        reply = message if isinstance(message, Reply) else _reply_for_bounce(message)
        if reply is None:
            return False
        call = self._latest
        if call is not None and call.tag == reply.tag:
            self._latest = None
        else:
            call = self._earlier.pop(reply.tag, None)
        if call is not None:
            call.reply = reply
            if reply.record > self.record:
                self.record = reply.record
            if reply.leased_until > self.leased_until:
                self.leased_until = reply.leased_until
            if call.task is not None:
                call.task.wake()
        return True


def bounced(message: object) -> object:
    """What was sent, if this says that its actor has gone or failed on it. Otherwise None."""
    if isinstance(message, DeadEnvelope):
        return message.deadMessage
    return message.poisonMessage if isinstance(message, PoisonMessage) else None


def _reply_for_bounce(message: object) -> Reply | None:
    request = bounced(message)
    if not isinstance(request, Request):
        return None
    return Reply(request.tag, request.failed(isinstance(message, DeadEnvelope)))
