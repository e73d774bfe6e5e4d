"""The server's side of TLS, between a connection and its socket."""

import ssl
from contextlib import suppress
from typing import Final

from uniform.grammar.errors import Code, UniformError
from uniform.grammar.options.servers import ServerOptions

RECORD_BYTES: Final = 16 * 1024


def context_for(options: ServerOptions) -> ssl.SSLContext | None:
    if not options.tls_cert:
        return None
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.options |= ssl.OP_NO_RENEGOTIATION
    try:
        # With no password of its own, OpenSSL would ask for one at the terminal.
        context.load_cert_chain(options.tls_cert, options.tls_key or None, password="")
    except (ssl.SSLError, ValueError):
        cause = "must be a PEM certificate and its private key, without a passphrase"
    except OSError as failure:
        cause = f"cannot be read: {failure.strerror}"
    else:
        return context
    raise UniformError(Code.BAD_OPTION, f"options TlsCert and TlsKey {cause}", "TlsCert")


class Tls:
    def __init__(self, context: ssl.SSLContext) -> None:
        self.is_over = False
        self._incoming, self._outgoing = ssl.MemoryBIO(), ssl.MemoryBIO()
        self._ssl = context.wrap_bio(self._incoming, self._outgoing, server_side=True)

    def open(self, sealed: bytes) -> bytes:
        """What the client said. `is_over` is set if it has said goodbye, or is not speaking TLS."""
        self._incoming.write(sealed)
        pieces: list[bytes] = []
        try:
            while piece := self._ssl.read(RECORD_BYTES):
                pieces.append(piece)
                # A read that finds nothing costs more than one that does, for its exception.
                if not (self._incoming.pending or self._ssl.pending()):
                    return b"".join(pieces)
            self.is_over = True
        except ssl.SSLWantReadError:
            pass
        except ssl.SSLError:
            self.is_over = True
        return b"".join(pieces)

    def seal(self, plain: memoryview) -> bytes:
        """What to send: the handshake's own bytes, and these if it has succeeded."""
        try:
            if plain:
                self._ssl.write(plain)
        except ssl.SSLError:
            pass
        return self._outgoing.read()

    @property
    def has_output(self) -> bool:
        return self._outgoing.pending > 0

    def say_goodbye(self) -> None:
        with suppress(ssl.SSLError):
            self._ssl.unwrap()
