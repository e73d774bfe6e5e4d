"""An HTTP request, once it has been read."""

from uniform.protocols.web.requests import Headers


class HttpRequest:
    """Its headers must not be changed, and hold only until the connection's next is read."""

    def __init__(
        self,
        method: str,
        target: str,
        version: str,
        headers: Headers,
        named: dict[str, str],
        keep_alive: bool,
        body: bytes = b"",
    ) -> None:
        self.method, self.target, self.version = method, target, version
        # `named` has them by name in lower case; the last of a repeated one.
        self.headers, self.named = headers, named
        self.keep_alive, self.body = keep_alive, body
