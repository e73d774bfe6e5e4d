"""A web server's FastCGI connection."""

from typing import cast

from uniform.grammar.errors import UniformError
from uniform.grammar.options.servers import FastcgiOptions
from uniform.protocols.fastcgi.codec import FastcgiRequest, NotFastcgi, Responder
from uniform.protocols.net.connection import Acceptor, Connection, Phase
from uniform.protocols.web.relay import relay
from uniform.protocols.web.requests import request_row
from uniform.protocols.web.responses import Rejected, Response, for_refusal


class FastcgiConnection(Connection):
    def __init__(self, owner: Acceptor) -> None:
        super().__init__(owner)
        self._responder = Responder()
        self._is_answering = False

    async def serve(self) -> None:
        responder = self._responder
        while data := await self.read():
            self._feed(data)
            while (request := responder.request) and request.is_ready and not self.is_finishing:
                self.commands += 1
                self._is_answering = True
                output = None if request.is_aborted else await self._output_for(request)
                self._is_answering = False
                if request.is_aborted:
                    await self.put_back(unwritten_only=True)
                self.reply(responder.end(None if request.is_aborted else output))
                if self.phase is Phase.WINDING_DOWN or not request.keep_connection:
                    return
                await self.drain()
                self._feed(b"")
            await self.drain()

    def fatal_error_reply(self, refusal: UniformError) -> bytes:
        """Without a request there is no way to say it, and the web server answers 502."""
        if self._responder.request is None:
            return b""
        return self._responder.end(_output(for_refusal(refusal), to_head=False))

    def is_mid_request(self) -> bool:
        return self._responder.request is not None

    def intercept(self, data: bytes) -> bool:
        """An abort comes while its request is being answered, so it cannot wait its turn."""
        if not self._is_answering or self.output.is_congested:
            return False
        self._feed(data)
        if self._is_aborted():
            self.interrupt()
        return True

    def client_is_there(self) -> bool:
        return not self._is_aborted() and super().client_is_there()

    def _is_aborted(self) -> bool:
        return self._responder.request is not None and self._responder.request.is_aborted

    def _feed(self, data: bytes) -> None:
        try:
            self.write(self._responder.feed(data))
        except NotFastcgi:
            self.finish()
        if self._responder.is_finished:
            self.finish()

    async def _output_for(self, request: FastcgiRequest) -> bytes:
        variables, headers = {}, []
        for name, value in request.params or ():
            if name.startswith("HTTP_"):
                headers.append((name.removeprefix("HTTP_").replace("_", "-"), value))
            elif name and not name.startswith("u_"):
                variables[name] = value
        response = await self._respond(request, variables, headers)
        return _output(response, variables.get("REQUEST_METHOD") == "HEAD")

    async def _respond(
        self, request: FastcgiRequest, variables: dict[str, str], headers: list[tuple[str, str]]
    ) -> Response:
        if request.rejection:
            return request.rejection.response
        if not variables.get("REQUEST_METHOD"):
            return Rejected(400, "the web server sent no REQUEST_METHOD").response
        if variables.get("CONTENT_LENGTH", "").lstrip("0") not in ("", str(len(request.body))):
            return Rejected(400, "the body is not as long as CONTENT_LENGTH says").response
        table = cast(FastcgiOptions, self.owner.options).table
        return await relay(
            self.session, table, request_row(variables, headers, bytes(request.body))
        )


def _output(response: Response, to_head: bool) -> bytes:
    lines, body = response.framed(to_head)
    return f"Status: {response.status_line()}\r\n{lines}\r\n".encode("latin-1") + body
