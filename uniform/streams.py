"""Standard streams, used from threads so that a stalled pipe cannot stall the reactor."""

import os
from collections.abc import Callable
from contextlib import suppress
from queue import SimpleQueue
from threading import Event, Thread
from typing import Any, TypeVar

from uniform.actors.task import WAKEUP, Task

Answer = TypeVar("Answer")

_MOST_LINES_WAITING = 10_000
_READ_BYTES = 256 * 1024


class Stream:
    """One file descriptor, and the thread that blocks on it."""

    def __init__(self, reactor: Any, descriptor: int) -> None:
        self.is_terminal = os.isatty(descriptor)
        self._reactor = reactor
        self._descriptor = descriptor
        self._jobs: SimpleQueue[Callable[[], object]] = SimpleQueue()
        # Not from the reactor's pool, which would wait at exit for a read that never ends.
        Thread(target=self._work, daemon=True).start()

    def log(self, line: str) -> None:
        """Write without waiting. When nobody reads, lines are dropped rather than hoarded."""
        if self._jobs.qsize() < _MOST_LINES_WAITING:
            self._jobs.put(lambda: self._write_all(f"{line}\n".encode(errors="replace")))

    async def write(self, task: Task, data: bytes) -> None:
        await self._call(task, lambda: self._write_all(data))

    async def read(self, task: Task) -> bytes:
        return await self._call(task, lambda: os.read(self._descriptor, _READ_BYTES))

    def flush(self, seconds: float) -> None:
        done = Event()
        self._jobs.put(done.set)
        done.wait(seconds)

    async def _call(self, task: Task, job: Callable[[], Answer]) -> Answer:
        answers: list[Answer | OSError] = []

        def in_thread() -> None:
            try:
                answers.append(job())
            except OSError as failure:
                answers.append(failure)
            self._reactor.callFromThread(task.wake)

        self._jobs.put(in_thread)
        while not answers:
            await WAKEUP
        if isinstance(answers[0], OSError):
            raise answers[0]
        return answers[0]

    def _write_all(self, data: bytes) -> None:
        rest = memoryview(data)
        while rest:
            rest = rest[os.write(self._descriptor, rest) :]

    def _work(self) -> None:
        while True:
            with suppress(OSError):
                self._jobs.get()()
