"""One blocking HTTP connection to a member of etcd.

Every commit waits for an exchange here. http.client would write each request in two parts, and take
longer to read the answer's headers than the leader takes for the rest of a commit.
"""

import socket
import ssl
from http import HTTPStatus
from urllib.parse import urlsplit

import httptools

_READ_BYTES = 256 * 1024


class HttpLink:
    """Its methods raise OSError, after which it can only be closed."""

    def __init__(self, url: str, tls: ssl.SSLContext | None, seconds: float) -> None:
        parts, is_secure = urlsplit(url), url.startswith("https:")
        address = parts.hostname, parts.port or (443 if is_secure else 80)
        self._socket = socket.create_connection(address, seconds)
        self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.local_host: str = self._socket.getsockname()[0]
        if is_secure:
            context = tls or ssl.create_default_context()
            self._socket = context.wrap_socket(self._socket, server_hostname=parts.hostname)
        self._authority = parts.netloc

    def exchange(
        self, method: str, path: str, token: str, body: bytes, seconds: float
    ) -> "HttpReply":
        login = f"Authorization: {token}\r\n" if token else ""
        head = f"{method} {path} HTTP/1.1\r\nHost: {self._authority}\r\n{login}"
        self._socket.settimeout(seconds)
        self._socket.sendall(f"{head}Content-Length: {len(body)}\r\n\r\n".encode() + body)
        reply = HttpReply()
        parser = reply.parser = httptools.HttpResponseParser(reply)
        try:
            while not reply.is_whole and (data := self._socket.recv(_READ_BYTES)):
                parser.feed_data(data)
        except (httptools.HttpParserError, httptools.HttpParserUpgrade):
            raise OSError("its answer is not HTTP") from None
        finally:
            del reply.parser
        # Go's refusal of plain HTTP on a TLS port has no length, and is worth passing on.
        if not reply.is_whole and reply.status < HTTPStatus.BAD_REQUEST:
            raise OSError("it closed the connection before it had answered")
        return reply

    def close(self) -> None:
        self._socket.close()


class HttpReply:
    """The `on_` methods are what httptools calls."""

    parser: httptools.HttpResponseParser

    def __init__(self) -> None:
        self.status, self.body = 0, bytearray()
        self.is_whole = self.keeps_alive = False

    def on_headers_complete(self) -> None:
        self.status = self.parser.get_status_code()
        self.keeps_alive = self.parser.should_keep_alive()

    def on_body(self, piece: bytes) -> None:
        self.body += piece

    def on_message_complete(self) -> None:
        self.is_whole = True
