"""An HTTP/1.1 connection: keep-alive, and pipelined requests answered in order."""

from email.utils import formatdate
from time import time
from typing import Final, cast

from uniform.actors.shared.access import Grant
from uniform.grammar.errors import UniformError
from uniform.grammar.options.servers import LoginOptions
from uniform.protocols.http.codec import HttpParser, Notice
from uniform.protocols.http.request import HttpRequest
from uniform.protocols.net.connection import STEPS_PER_TURN, Acceptor, Connection, Phase
from uniform.protocols.web import forwarded
from uniform.protocols.web.responses import Rejected, Response

_SLOWEST_BYTES_PER_SECOND = 1000


class HttpChannel(Connection):
    """A subclass says what a request is answered with."""

    def __init__(self, owner: Acceptor) -> None:
        super().__init__(owner)
        self._parser = HttpParser()

    async def respond(self, request: HttpRequest) -> Response:
        """May raise Rejected."""
        raise NotImplementedError

    async def respond_together(self, requests: list[HttpRequest]) -> list[Response]:
        """To as many of the first of these pipelined requests as can be served at once, if any."""
        return []

    def reject(self, rejection: Rejected, request: HttpRequest | None) -> Response:
        """For a request that could not be read whole. `request` is its head, if that was read."""
        return rejection.response

    @property
    def scheme(self) -> str:
        return "https" if self.output.tls else "http"

    def guest_for(self, request: HttpRequest) -> Grant:
        """A proxy on this machine does not make its clients local."""
        if forwarded.is_forwarded(request.named) and forwarded.names_a_remote_client(
            request.headers
        ):
            anonymous = cast(LoginOptions, self.owner.options).anonymous
            return self.owner.context.users.guest(False, anonymous)
        return self.guest

    def fatal_error_reply(self, refusal: UniformError) -> bytes:
        response = self.reject(Rejected(503, refusal.cause), self._parser.request)
        response.headers.append(("Retry-After", "1"))
        return _framed(response)

    def is_mid_request(self) -> bool:
        return self._parser.mid_request

    async def serve(self) -> None:
        parser = self._parser
        # When the unfinished request began to arrive, plus extra time for each byte so far.
        began: float | None = None
        while data := await self.read():
            events = parser.feed(data)
            # For the next requests, the last first.
            ready: list[Response] = []
            for at, event in enumerate(events):
                if not isinstance(event, HttpRequest):
                    self.write(b"HTTP/1.1 100 Continue\r\n\r\n")
                    continue
                if not ready and at + 1 < len(events):
                    most = STEPS_PER_TURN - self.commands % STEPS_PER_TURN
                    ready = (await self.respond_together(_requests_from(events, at, most)))[::-1]
                self.commands += 1
                try:
                    # This asks about the server as a whole, and is in effect a ping.
                    if event.target == "*" and event.method == "OPTIONS":
                        response = Response(200, [])
                    else:
                        response = ready.pop() if ready else await self.respond(event)
                except Rejected as rejection:
                    response = rejection.response
                if ready:
                    # Those after it have been served, and so are answered even at a shutdown.
                    self.gather(_framed(response, event.method == "HEAD", True, event.version))
                    continue
                goes_on = event.keep_alive and self.phase is Phase.OPEN
                self.reply(_framed(response, event.method == "HEAD", goes_on, event.version))
                if self.output.is_congested:
                    await self.drain()
                if self.commands % STEPS_PER_TURN == 0:
                    await self.give_way()
                if not goes_on:
                    return
            if parser.failure:
                self.write(_framed(self.reject(parser.failure, parser.request)))
                return
            if events:
                began = self.owner.context.clock.seconds() if parser.mid_request else None
                continue
            # The idle timeout alone would let a client drip a request for ever.
            arrived = self.owner.context.clock.seconds()
            began = (arrived if began is None else began) + len(data) / _SLOWEST_BYTES_PER_SECOND
            if 0 < self.session.timeout_seconds < arrived - began:
                break
        if began is not None and self.input.unanswered and (data or self.is_finishing):
            too_slow = Rejected(408, "the request took too long to arrive")
            self.write(_framed(self.reject(too_slow, parser.request)))


def _requests_from(events: list[HttpRequest | Notice], start: int, most: int) -> list[HttpRequest]:
    requests: list[HttpRequest] = []
    for at in range(start, min(start + most, len(events))):
        event = events[at]
        if not isinstance(event, HttpRequest) or event.target == "*":
            break
        requests.append(event)
    return requests


def _framed(
    response: Response, to_head: bool = False, goes_on: bool = False, version: str = "1.1"
) -> bytes:
    lines, body = response.framed(to_head)
    if not goes_on or version == "1.0":
        lines += f"Connection: {'keep-alive' if goes_on else 'close'}\r\n"
    date = "" if response.is_dated else _DATE.line()
    return f"HTTP/1.1 {response.status_line()}\r\n{date}{lines}\r\n".encode("latin-1") + body


class _Date:
    def __init__(self) -> None:
        self._line, self._second = "", 0.0

    def line(self) -> str:
        now = time()
        if not self._second <= now < self._second + 1:
            self._second = now // 1
            self._line = f"Date: {formatdate(now, usegmt=True)}\r\n"
        return self._line


_DATE: Final = _Date()
