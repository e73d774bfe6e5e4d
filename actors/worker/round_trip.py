"""A delivery that is complete only once the row's own reply has been brought back."""

from uniform.actors.worker.pipeline import (
    DeliveryError,
    Fetch,
    LeasedRow,
    PermanentError,
    Sink,
    Source,
)

_SECONDS_PER_WAIT = 60


class RoundTrip(Sink):
    def __init__(self, out: Sink, replies: Source, back: Sink) -> None:
        self._out, self._replies, self._back = out, replies, back

    async def send(self, row: LeasedRow) -> None:
        request_id = row.column("u_id")
        # The reply to an earlier attempt may have come since, and the work is then done.
        found = await self._replies.take(Fetch(1, reply_to=request_id)) if row.attempt > 1 else []
        if not (found or row.was_sent):
            await _deliver(self._out, row)
        row.was_sent = True
        while not found:
            found = await self._replies.take(Fetch(1, _SECONDS_PER_WAIT, reply_to=request_id))
        try:
            await _deliver(self._back, found[0])
        except Exception:
            await self._replies.nack(found, 0)
            raise
        await self._replies.ack(found)

    def close(self) -> None:
        for part in (self._out, self._replies, self._back):
            part.close()


async def _deliver(sink: Sink, row: LeasedRow) -> None:
    if row.unreadable:
        raise PermanentError(row.unreadable)
    failures: dict[int, DeliveryError] = await sink.deliver([row])
    if failures:
        raise failures[0]
