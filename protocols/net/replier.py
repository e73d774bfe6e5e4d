"""How a connection writes its replies: alone or gathered, and with the rows that they carry."""

from uniform.actors.rows.taken import Taken
from uniform.actors.runtime.task import WAKEUP
from uniform.actors.session.session import Session
from uniform.protocols.net.input import Input
from uniform.protocols.net.output import Output


class Replier:
    session: Session
    input: Input
    output: Output

    def __init__(self) -> None:
        # The size of the replies that are to be written together. There is mostly just one.
        self.gathered = 0
        self._first_gathered = b""
        self._later_gathered: list[bytes] = []
        # How long the session had waited and slept when it last answered.
        self._idled = 0.0

    def write(self, data: bytes) -> None:
        """While the output is congested afterwards, await `drain` before making more replies."""
        if not data:
            return
        asked_at, mailbox = 0.0, self.session.mailbox
        if self.input.unanswered:
            # Time that the client asked to wait or to sleep is no latency.
            idled, self._idled = self._idled, mailbox.idle_seconds
            asked_at = self.output.active_at + self._idled - idled
            self.input.note_answered()
        self.output.write(data, mailbox.calls.record, asked_at)

    def reply(self, data: bytes) -> None:
        """Writes the end of a reply, after any that are gathered. Rows that were popped for it are
        gone once that is sent."""
        if self.output.taken:
            self.output.end_reply(self.gathered + len(data))
        if self.gathered:
            self.gather(data)
            self.send_gathered()
        else:
            self.write(data)

    def gather(self, reply: bytes) -> None:
        """The replies to a pipeline are written together."""
        if self.gathered:
            self._later_gathered.append(reply)
        else:
            self._first_gathered = reply
        self.gathered += len(reply)

    def note_end(self, taken: Taken | None) -> None:
        """The reply that has these rows has just been gathered, or written."""
        if taken is not None:
            taken.end = self.output.written + self.gathered

    def send_gathered(self) -> None:
        data, self._first_gathered, self.gathered = self._first_gathered, b"", 0
        if self._later_gathered:
            data, self._later_gathered = b"".join([data, *self._later_gathered]), []
        self.write(data)

    async def flush(self) -> None:
        self.send_gathered()
        await self.drain()

    async def put_back(self, unwritten_only: bool) -> None:
        """The rows of replies that will never be sent."""
        output = self.output
        for taken in [each for each in output.taken if each.end < 0 or not unwritten_only]:
            await self.session.mailbox.put_back(taken, taken.not_within(output.sent))
            output.taken.remove(taken)

    async def drain(self) -> None:
        self.output.is_awaited = True
        while self.output.is_congested:
            await WAKEUP
        self.output.is_awaited = False
