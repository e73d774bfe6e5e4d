"""SQS beside HTTP intake, beside the release, and with a long backlog beside itself without one.

No stock load generator can send a receipt handle back, so this has a small one of its own.
"""

import json
import re
import select
import socket
import time
from functools import partial
from hashlib import sha256
from itertools import chain, count
from urllib.parse import urlencode

from benchmarks import payloads, servers
from benchmarks.loads import ROW, Sample, p99_ms, resp_client, sql
from benchmarks.release import compiled_release
from benchmarks.report import heading, medians, print_savings, row
from benchmarks.servers import Running
from uniform.protocols import sigv4

_CONNECTIONS = 16
_AT_A_TIME = 160
_BACKLOG, _GROUPS = 1_000_000, 10_000
_SECRET = "dummy-secret"
_LENGTH = re.compile(rb"content-length: *(\d+)")
_handles_in = re.compile(rb'ReceiptHandle(?:>|":")([^<"]+)').findall
_numbers, _requests = count(), count()


def _request(action: str, call: dict, is_query: bool) -> bytes:
    """As from an SDK, it is signed, and no two heads are the same."""
    moment = time.strftime("%Y%m%dT%H%M%SZ", time.gmtime())
    headers = {"Host": "127.0.0.1", "X-Amz-Date": moment}
    if is_query:
        headers["Content-Type"] = "application/x-www-form-urlencoded; charset=utf-8"
        body = urlencode({"Action": action, "Version": "2012-11-05"} | call)
    else:
        headers["Content-Type"] = "application/x-amz-json-1.0"
        headers["X-Amz-Target"], body = f"AmazonSQS.{action}", json.dumps(call)
    headers["amz-sdk-invocation-id"] = f"{next(_requests):032x}"
    signed = {name.lower(): value for name, value in headers.items()}
    scope, digest = f"{moment[:8]}/us-east-1/sqs/aws4_request", sha256(body.encode()).hexdigest()
    proof = sigv4.signature(_SECRET, moment, scope, "POST", "/", "", signed, digest)
    headers["Authorization"] = (
        f"{sigv4.ALGORITHM} Credential=dummy/{scope}, "
        f"SignedHeaders={';'.join(sorted(signed))}, Signature={proof}"
    )
    lines = "".join(f"{name}: {value}\r\n" for name, value in headers.items())
    return f"POST / HTTP/1.1\r\n{lines}Content-Length: {len(body)}\r\n\r\n{body}".encode()


class Client:
    def __init__(self, server: Running, is_query: bool = False, port: int = 0) -> None:
        self.server, self._is_query, self._port = server, is_query, port or server.sqs_port
        self._idle: list[socket.socket] = []
        # Each is registered once, or this would cost as much as the server that it measures.
        self._links: dict[int, socket.socket] = {}
        self._poller = select.epoll()

    def call(self, action: str, call: dict) -> dict:
        return json.loads(self.send_all([_request(action, call, False)])[0][0])

    def call_all(self, action: str, calls: list[dict]) -> tuple[list[bytes], float, float, list]:
        return self.send_all([_request(action, call, self._is_query) for call in calls])

    def send_all(self, requests: list[bytes]) -> tuple[list[bytes], float, float, list]:
        """The answers, the wall and server CPU seconds that they took, and each one's wait."""
        waiting = requests[::-1]
        answers: list[bytes] = []
        unfinished: dict[int, bytes] = {}
        sent_at: dict[socket.socket, float] = {}
        waits = []

        def send(link: socket.socket) -> None:
            sent_at[link] = time.perf_counter()
            link.sendall(waiting.pop())

        began, cpu = time.perf_counter(), self.server.cpu_seconds()
        for _ in range(min(_CONNECTIONS, len(requests))):
            send(self._idle.pop() if self._idle else self._connect())
        while len(answers) < len(requests):
            for descriptor, _ in self._poller.poll():
                link = self._links[descriptor]
                if not (data := link.recv(65536)):
                    raise RuntimeError("the server hung up")
                received = unfinished.pop(descriptor, b"") + data
                if (body := _body_in(received)) is None:
                    unfinished[descriptor] = received
                    continue
                answers.append(body)
                waits.append(time.perf_counter() - sent_at[link])
                if b"Connection: close" in received:
                    self._links.pop(descriptor).close()
                    if waiting:
                        send(self._connect())
                elif waiting:
                    send(link)
                else:
                    self._idle.append(link)
        wall = time.perf_counter() - began
        # The kernel brings a running process's clock up to date only at a tick, or when it sleeps.
        time.sleep(0.001)
        cpu = self.server.cpu_seconds() - cpu
        return answers, wall, cpu, waits

    def _connect(self) -> socket.socket:
        link = socket.create_connection(("127.0.0.1", self._port))
        self._links[link.fileno()] = link
        self._poller.register(link, select.EPOLLIN)
        return link

    def queue(self, name: str) -> str:
        attributes = {"FifoQueue": "true"} if name.endswith(".fifo") else {}
        return self.call("CreateQueue", {"QueueName": name, "Attributes": attributes})["QueueUrl"]


def _body_in(received: bytes) -> bytes | None:
    """None until the whole answer has come."""
    head, blank_line, body = received.partition(b"\r\n\r\n")
    if not blank_line or len(body) < int(_LENGTH.search(head.lower())[1]):
        return None
    if head[9:11] != b"20":
        raise RuntimeError(received.decode())
    return body


def _message(url: str, body_name: str = "MessageBody") -> dict:
    number = next(_numbers)
    ids = {"MessageGroupId": f"g{number % _GROUPS}", "MessageDeduplicationId": str(number)}
    return {body_name: ROW} | (ids if url.endswith(".fifo") else {})


def _cycles(client: Client, url: str, times: int) -> dict[str, Sample]:
    spent = {"send": [], "receive": [], "delete": []}
    for _ in range(times):
        sends = [{"QueueUrl": url} | _message(url) for _ in range(_AT_A_TIME)]
        spent["send"].append(client.call_all("SendMessage", sends)[1:])
        received, *costs = client.call_all("ReceiveMessage", [{"QueueUrl": url}] * _AT_A_TIME)
        spent["receive"].append(costs)
        handles = [_handles_in(answer)[0].decode() for answer in received]
        deletes = [{"QueueUrl": url, "ReceiptHandle": handle} for handle in handles]
        spent["delete"].append(client.call_all("DeleteMessage", deletes)[1:])
    _check_deleted(client, url)
    return {work: _sample_of(*zip(*costs)) for work, costs in spent.items()}


def _check_deleted(client: Client, url: str) -> None:
    name = "ApproximateNumberOfMessagesNotVisible"
    left = client.call("GetQueueAttributes", {"QueueUrl": url, "AttributeNames": [name]})
    if left["Attributes"][name] != "0":
        raise RuntimeError("not every message was deleted")


def _sample_of(walls: tuple, cpus: tuple, waits: tuple) -> Sample:
    every = list(chain.from_iterable(waits))
    return Sample(len(every) / sum(walls), sum(cpus) / len(every) * 1e6, p99_ms(every))


def _posts(client: Client) -> dict[str, Sample]:
    post = b"POST / HTTP/1.1\r\nHost: 127.0.0.1\r\nContent-Length: %d\r\n\r\n" % len(ROW)
    costs = [client.send_all([post + ROW.encode()] * _AT_A_TIME)[1:] for _ in range(60)]
    return {"POST": _sample_of(*zip(*costs))}


def against_intake() -> None:
    title = f"Server CPU µs for an SQS call, {_CONNECTIONS} connections"
    heading(title, "SQS", "A POST to an HTTP server", "Ratio")
    with servers.uniform() as server, servers.uniform() as guarded:
        sql(guarded, f"CREATE USER dummy ({{Password: '{_SECRET}', Role: 'admin'}})")
        clients = {
            "JSON": Client(server),
            "Query": Client(server, is_query=True),
            "JSON, signature checked": Client(guarded),
        }
        runs = [partial(_cycles, each, each.queue("jobs"), 20) for each in clients.values()]
        posts, *found = medians(partial(_posts, Client(server, port=server.http_port)), *runs)
    for kind, samples in zip(clients, found):
        named = {f"{work}, {kind}": sample for work, sample in samples.items()}
        print_savings(named, dict.fromkeys(named, posts["POST"]))


_ATTRIBUTES = {"kind": {"DataType": "String", "StringValue": "email"}}
# The queue, what each message has besides, and what each receive asks for besides.
_TENS = {
    "36 bytes": ("jobs", {}, {}),
    "1 KB, and all attributes asked for": (
        "jobs",
        {"MessageBody": payloads.nested(1000), "MessageAttributes": _ATTRIBUTES},
        {"AttributeNames": ["All"], "MessageAttributeNames": ["All"]},
    ),
    "36 bytes, FIFO": ("jobs.fifo", {}, {}),
}


def _tens(client: Client, name: str, extras: dict, asked: dict) -> Sample:
    url, cpu, times = client.queue(name), 0.0, 5
    queue = {"QueueUrl": url}
    for _ in range(times):
        sends = [[_message(url) | extras for _ in range(10)] for _ in range(_AT_A_TIME)]
        cpu += client.call_all("SendMessageBatch", [queue | _entries(each) for each in sends])[2]
        receives = [queue | asked | {"MaxNumberOfMessages": 10}] * _AT_A_TIME
        received, _, spent, _ = client.call_all("ReceiveMessage", receives)
        deletes = [[{"ReceiptHandle": h.decode()} for h in _handles_in(each)] for each in received]
        if sum(map(len, deletes)) != 10 * _AT_A_TIME:
            raise RuntimeError("not every message was received")
        batches = [queue | _entries(each) for each in deletes]
        cpu += spent + client.call_all("DeleteMessageBatch", batches)[2]
    _check_deleted(client, url)
    return Sample(0, cpu / (10 * _AT_A_TIME * times) * 1e6)


def _entries(entries: list[dict]) -> dict:
    return {"Entries": [entry | {"Id": str(at)} for at, entry in enumerate(entries)]}


def in_tens() -> None:
    def measure(client: Client) -> dict[str, Sample]:
        return {name: _tens(client, *how) for name, how in _TENS.items()}

    title = "Server CPU µs to send, receive and delete a message, in tens"
    heading(title, "Uniform", "The release", "Ratio", "Target")
    with servers.uniform() as ours, servers.uniform(command=compiled_release()) as release:
        found = medians(partial(measure, Client(ours)), partial(measure, Client(release)))
    print_savings(*found, {"36 bytes": 2})


def with_backlog() -> None:
    heading("Server CPU µs per SQS call", "1,000,000 queued", "At most 160 queued", "Ratio")
    for name, kind in (("jobs", "standard"), ("jobs.fifo", "FIFO in 10,000 groups")):
        with servers.uniform() as long, servers.uniform() as short:
            clients = Client(long), Client(short)
            urls = [client.queue(name) for client in clients]
            with resp_client(long) as filler:
                for _ in range(_BACKLOG // 5000):
                    filler.rpush(name, *(json.dumps(_message(name, "Body")) for _ in range(5000)))
            many, few = medians(*(partial(_cycles, c, url, 30) for c, url in zip(clients, urls)))
        for work, sample in many.items():
            ours, base = sample.cpu_microseconds, few[work].cpu_microseconds
            row(f"{work}, {kind}", f"{ours:.1f}", f"{base:.1f}", f"{ours / base:.2f}x")
