"""Has a server write a data folder with rows in every state."""

import json
import re
import socket
from contextlib import suppress
from random import Random
from threading import Thread

from tests.release import rows
from tests.release.aliases import SEQUENCE_NUMBER, UUID
from tests.release.rows import HOUR_MS
from tests.release.wires import SqsJson
from tests.support.process import eventually
from tests.support.wire import resp

TABLES = {
    "lanes": {},
    "keyed": {},
    "leased": {},
    "dead": {"Size": 2},
    "stuck": {"MaxAttempts": 1, "DeadLetterTable": "dead"},
    "buffered": {"BufferSize": 1000, "BufferLongPollMs": 0},
    "worked": {},
    "flood": {"Size": 10_000_000},
}
FIFO = {"FifoQueue": "true"}
QUEUES = {
    "standard": {},
    "queue.fifo": FIFO | {"DeduplicationScope": "queue"},
    "group.fifo": FIFO | {"DeduplicationScope": "messageGroup", "PartitionCount": "4"},
    "content.fifo": FIFO | {"ContentBasedDeduplication": "true"},
}
INDEXES = (("lanes", "n", False), ("keyed", "n", True), ("keyed", "u_id", False))


def message(queue, number, group=None):
    made = {"QueueUrl": queue, "MessageBody": f"message {number}"}
    if queue.endswith(".fifo") or number % 2:
        made["MessageGroupId"] = group or f"g{number % 7}"
    if queue in ("queue.fifo", "group.fifo"):
        made["MessageDeduplicationId"] = f"d{number}"
    return made


class Writer:
    """Notes the receipts and handles that should outlive the server."""

    def __init__(self, server):
        self.server, self._sqs, self._random = server, SqsJson(server), Random(1)
        self.receipts, self.spent_receipts, self.sent = [], [], 0
        self.handles = {queue: [] for queue in QUEUES}
        self._answers = b""
        for name, options in TABLES.items():
            server.run(
                f"CREATE TABLE {name} ({json.dumps({'Size': 9999, 'AgingMs': 0} | options)})"
            )
        for table, key, unique in INDEXES:
            options = json.dumps({"Table": table, "Key": key, "Unique": unique})
            server.run(f"CREATE INDEX {table}_{key} ({options})")
        for name, attributes in QUEUES.items():
            attributes = attributes | {"VisibilityTimeout": "3600"}
            self._call("CreateQueue", QueueName=name, Attributes=attributes, tags={"team": "é"})
            server.run(f"ALTER TABLE {name} ({{AgingMs: 0}})")
        server.run("CREATE PROC BUFFER_CATCH catch ({Src: 'buffered', CaseQuery: 'n < 60'})")

    @property
    def folder(self):
        return self.server.folder / "uniform-data/test"

    def made_up(self):
        """The ids and sequence numbers so far, even of rows that no client can see yet."""
        data = self._answers + b"".join(path.read_bytes() for path in self.folder.glob("0*"))
        return {*re.findall(UUID, data), *(number for _, number in SEQUENCE_NUMBER.findall(data))}

    def add_rows(self):
        """A second call also changes the rows of the first."""
        self._add_ready()
        self._add_leased()
        for queue in QUEUES:
            self._add_messages(queue)
        self.sent += 40

    def _add_ready(self):
        run, random = self.server.run, self._random
        values = [*rows.ODD, *rows.RAW, *rows.DELAYED, *(rows.value(random) for _ in range(1200))]
        self.server.run_words("RPUSH", "lanes", *values)
        run(f"DELETE FROM lanes WHERE n BETWEEN {20 + self.sent} AND {40 + self.sent}")
        run("SELECT u_id FROM lanes LIMIT 300, 50")
        self.server.run_words("RPUSH", "buffered", *(rows.value(random) for _ in range(60)))
        run("SELECT u_id FROM @buffered LIMIT 3")
        self.server.run_words("RPUSH", "worked", *rows.BROKEN, *rows.RAW)
        self.server.push(
            "keyed", *({"n": self.sent + n, "u_delay_ms": n % 2 * HOUR_MS} for n in range(9))
        )
        run(f"SELECT * FROM keyed LIMIT 1 LEASE {HOUR_MS}")
        run("CREATE TABLE dropped")
        run("RPUSH dropped 'gone'")
        run("DROP TABLE dropped")

    def _add_leased(self):
        server, run = self.server, self.server.run

        def lease(table, count, ms=HOUR_MS):
            found = run(f"SELECT u_id FROM {table} LIMIT {count} LEASE {ms}")
            return [row["u_receipt"] for row in found]

        server.run_words("RPUSH", "leased", *(rows.value(self._random) for _ in range(70)))
        for count in (40, 20):
            self.spent_receipts += lease("leased", count, 1)[:2]
            eventually(lambda: server.status("leased")["Leased"] == len(self.receipts))
        receipts = lease("leased", 30)
        server.run_words("ACK", "leased", *receipts[:3], *self.receipts[:2])
        server.run_words("NACK", "leased", *receipts[3:6])
        server.run_words("NACK", "leased", *receipts[6:9], "DELAY", HOUR_MS)
        server.run_words("EXTEND", "leased", *receipts[9:12], 5 * HOUR_MS)
        self.spent_receipts += receipts[:9] + self.receipts[:2]
        self.receipts = self.receipts[2:] + receipts[9:]
        server.push("stuck", *({"n": self.sent + n} for n in range(8)))
        for receipt in lease("stuck", 5):
            server.run_words("NACK", "stuck", receipt)
        eventually(lambda: server.status("dead")["Ready"] == 2)

    def _add_messages(self, queue):
        for number in range(self.sent, self.sent + 40):
            delay = {"DelaySeconds": 900} if queue == "standard" and number % 9 == 0 else {}
            self._call("SendMessage", **message(queue, number), **delay)
        for fate in ("delete", "return", "keep", "delete", "keep"):
            for each in self._call("ReceiveMessage", QueueUrl=queue, MaxNumberOfMessages=2)[
                "Messages"
            ]:
                handle = {"QueueUrl": queue, "ReceiptHandle": each["ReceiptHandle"]}
                if fate == "keep":
                    self.handles[queue].append(handle)
                elif fate == "delete":
                    self._call("DeleteMessage", **handle)
                else:
                    self._call("ChangeMessageVisibility", **handle, VisibilityTimeout=0)

    def _call(self, action, **parameters):
        self._sqs.socket.sendall(self._sqs.encode([action, parameters]))
        answer = self._sqs.read([action])
        assert answer.startswith(b"HTTP/1.1 200"), answer
        self._answers += answer
        return json.loads(answer.partition(b"\r\n\r\n")[2] or "{}")

    def compact(self):
        self.server.run_words("RPUSH", "flood", *[b"x" * 100_000] * 60)
        self.server.run("TRUNCATE flood")
        eventually(lambda: self.server.figure("Journal_compactions"))

    def lease_to_worker(self):
        """Its destination never answers."""
        port = self.server.keep(socket.create_server(("127.0.0.1", 0))).getsockname()[1]
        url = f"http://127.0.0.1:{port}/"
        self.server.start_worker("PUSH_TO_HTTP", "worked", Url=url, Concurrency=3)
        eventually(lambda: self.server.status("worked")["Leased"] >= 3)

    def kill_in_mid_write(self):
        link = self.server.socket()

        def flood():
            with suppress(OSError):
                while True:
                    link.sendall(resp("RPUSH", "flood", '{"n":1}', "raw") * 50)

        (pusher := Thread(target=flood)).start()
        eventually(lambda: self.server.status("flood")["Ready"] > 2000)
        self.server.process.kill()
        pusher.join()
        self.server.kill()
        # A kill seldom lands inside a write, so the last one is cut short here.
        with max(self.folder.glob("*.journal")).open("r+b") as journal:
            journal.truncate(journal.seek(-5, 2))
