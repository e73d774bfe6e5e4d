"""A load generator for clients whose next request depends on the last reply."""

import select
import socket
import ssl
import time
from collections.abc import Callable, Generator, Iterable
from contextlib import ExitStack

from benchmarks.servers import Running

# Whether all of a reply has come.
IsWhole = Callable[[bytes], bool]
# One client. It yields each request, and is sent the reply.
Script = Generator[tuple[bytes, IsWhole], bytes, None]


def lines(count: int) -> IsWhole:
    return lambda reply: reply.count(b"\n") >= count


def expect(reply: bytes, wanted: bytes) -> None:
    if reply != wanted:
        raise RuntimeError(f"the server said {reply[:200]!r}, not {wanted[:200]!r}")


def settled_cpu_seconds(server: Running) -> float:
    """The kernel brings a running process's clock up to date only at a tick, or when it sleeps."""
    time.sleep(0.002)
    return server.cpu_seconds()


def connect(port: int, tls: ssl.SSLContext | None = None) -> socket.socket:
    link = socket.create_connection(("127.0.0.1", port))
    link.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
    return tls.wrap_socket(link, server_hostname="127.0.0.1") if tls else link


def play(server: Running, scripts: Iterable[Script], port: int = 0) -> float:
    """Runs each on a connection of its own, and gives the server's CPU seconds."""
    with ExitStack() as stack, select.epoll() as poller:
        links = [(stack.enter_context(connect(port or server.resp_port)), s) for s in scripts]
        before = settled_cpu_seconds(server)
        pending = {}
        for link, script in links:
            request, is_whole = next(script)
            pending[link.fileno()] = link, script, is_whole, b""
            poller.register(link, select.EPOLLIN)
            link.sendall(request)
        while pending:
            if not (events := poller.poll(60)):
                raise RuntimeError("the server has stopped answering")
            for descriptor, _ in events:
                link, script, is_whole, reply = pending.pop(descriptor)
                if not (data := link.recv(65536)):
                    raise RuntimeError("the server hung up")
                if is_whole(reply := reply + data):
                    try:
                        (request, is_whole), reply = script.send(reply), b""
                    except StopIteration:
                        continue
                    link.sendall(request)
                pending[descriptor] = link, script, is_whole, reply
        return settled_cpu_seconds(server) - before
