"""Answers that no healthy member of etcd gives."""

import socket
from contextlib import closing

import pytest

from uniform.actors.cluster.http_link import HttpLink


def exchange(answer):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        link = HttpLink(f"http://127.0.0.1:{listener.getsockname()[1]}", None, 20)
        with closing(link), listener.accept()[0] as member:
            member.sendall(answer)
            member.shutdown(socket.SHUT_WR)
            return link.exchange("GET", "/metrics", "", b"", 20)


@pytest.mark.parametrize(
    "answer",
    [
        b"",
        b"SSH-2.0-OpenSSH\r\n",
        b"HTTP/1.1 200 OK\r\nConnection: close\r\nContent-Length: 99\r\n\r\nquota 85",
        b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n8\r\nquota 85\r\n",
    ],
)
def test_what_is_not_a_whole_answer_is_an_error(answer):
    with pytest.raises(OSError, match=r"not HTTP|before it had answered"):
        exchange(answer)


def test_a_refusal_that_ends_with_the_connection_keeps_its_text():
    reply = exchange(b"HTTP/1.0 400 Bad Request\r\n\r\nuse TLS")
    assert (reply.status, reply.body, reply.keeps_alive) == (400, b"use TLS", False)
