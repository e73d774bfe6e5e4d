import signal
import socket
import time
from contextlib import ExitStack

from tests.operating.test_cluster import Cluster


def test_a_node_that_stalls_briefly_keeps_its_producers(tmp_path):
    def ping():
        producer.sendall(b"PING\r\n")
        return producer.recv(99)

    with ExitStack() as stack:
        cluster = Cluster(tmp_path, stack)
        producer = stack.enter_context(socket.create_connection(("127.0.0.1", cluster.port), 20))
        assert ping() == b"+PONG\r\n"
        for node in cluster.nodes:
            node.process.send_signal(signal.SIGSTOP)
        time.sleep(4)
        for node in cluster.nodes:
            node.process.send_signal(signal.SIGCONT)
        assert ping() == b"+PONG\r\n"
