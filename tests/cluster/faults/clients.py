"""Clients that keep to one node each, whatever its role, and send nothing twice by themselves."""

import json
import random
import time
from collections import defaultdict, deque
from contextlib import closing, suppress
from http.client import HTTPConnection, HTTPException
from itertools import count
from threading import Event, Thread
from traceback import format_exc

import redis
from redis.backoff import NoBackoff
from redis.retry import Retry

from tests.cluster.faults.checker import FIFO, GROUPS, LEASED, MIRRORED, PLAIN, SHIPPED
from tests.cluster.faults.history import ANSWERED, REFUSED, Call
from tests.cluster.faults.hosts import CHURN, RESP_PORT, SQS_PORT

# A client that gave up could not tell until when its request might still take effect.
_PATIENCE_SECONDS = 60
_MEAN_PAUSE_SECONDS = 0.03
_LEASE_SECONDS, _VISIBILITY_SECONDS = 4, 1


class Refusal(Exception):
    pass


class Client:
    """One connection at a time."""

    def __init__(self, node, calls):
        self.node, self.epoch, self._calls, self._connection = node, None, calls, None

    def connect(self):
        """Says whether it could."""
        try:
            if self._connection is None:
                self._open()
        except (OSError, Refusal):
            self.close()
        return self._connection is not None

    def call(self, kind, table, rows, *request, lease_seconds=0):
        """Gives its entry in the history, and the reply if it was answered."""
        call, reply = Call(kind, table, rows, time.monotonic(), lease_seconds=lease_seconds), None
        if not self.connect():
            call.outcome = REFUSED
            return call, None
        call.node, call.epoch = self.node.name, self.epoch
        try:
            reply = self.ask(*request)
            call.outcome, call.end = ANSWERED, time.monotonic()
        except Refusal:
            call.outcome, call.end = REFUSED, time.monotonic()
        except TimeoutError:
            self.close()
        except OSError:
            call.end = time.monotonic()
            self.close()
        self._calls.append(call)
        return call, reply


class Resp(Client):
    def _open(self):
        self._connection = redis.Connection(
            self.node.address,
            RESP_PORT,
            socket_timeout=_PATIENCE_SECONDS,
            retry=Retry(NoBackoff(), 0),
            protocol=2,
        )
        # A node closes its connections whenever its role changes.
        [own] = [row for row in self.rows_of("SHOW NODES") if row["Self"]]
        self.epoch = own["Epoch"] if own["Role"] == "leader" else 0

    def close(self):
        if self._connection:
            self._connection.disconnect()
        self._connection = None

    def ask(self, *words):
        try:
            self._connection.send_command(*words)
            return self._connection.read_response()
        except redis.ResponseError as refusal:
            raise Refusal(refusal) from None
        except redis.TimeoutError:
            raise TimeoutError from None
        except redis.ConnectionError:
            raise ConnectionError from None

    def rows_of(self, statement):
        return list(map(json.loads, self.ask("/**/", statement)))

    def push(self, table, numbers, **columns):
        rows = [json.dumps({"n": n, **columns}) for n in numbers]
        return self.call("push", table, numbers, "RPUSH", table, *rows)[0]

    def pop(self):
        call, row = self.call("pop", PLAIN, [], "RPOP", PLAIN)
        call.rows = [json.loads(row)["n"]] if row else []
        return call

    def count(self):
        return self.call("count", PLAIN, [], "LLEN", PLAIN)[0]


class Sqs(Client):
    def _open(self):
        self._connection = HTTPConnection(self.node.address, SQS_PORT, timeout=_PATIENCE_SECONDS)
        self._connection.connect()

    def close(self):
        if self._connection:
            self._connection.close()
        self._connection = None

    def ask(self, action, parameters):
        body = json.dumps({"QueueUrl": FIFO, **parameters}).encode()
        try:
            self._connection.request("POST", "/", body, {"X-Amz-Target": f"AmazonSQS.{action}"})
            reply = (response := self._connection.getresponse()).read()
        except HTTPException:
            raise ConnectionError from None
        if response.will_close:
            self.close()
        if response.status != 200:
            raise Refusal(reply)
        return json.loads(reply)


class Traffic:
    def __init__(self, nodes, history, seed):
        self.numbers, self.is_churning = count(), False
        self._history, self._stopping = history, Event()
        # Any node may be given these, so some are used after a failover.
        self._receipts, self._sent = defaultdict(deque), deque(maxlen=20)
        jobs = [(Resp, job) for job in (self._push, self._pop, self._lease, self._churn)]
        jobs += [(Sqs, job) for job in (self._send, self._receive)]
        self._threads = [
            Thread(
                target=self._repeat,
                args=(kind(node, history.calls), job, f"{seed} {node.name} {job.__name__}"),
                daemon=True,
            )
            for node in nodes
            for kind, job in jobs
        ]

    def start(self):
        for thread in self._threads:
            thread.start()

    def stop(self):
        self._stopping.set()
        for thread in self._threads:
            thread.join()

    def _repeat(self, client, job, seed):
        dice, pause = random.Random(seed), 0
        with closing(client):
            while not self._stopping.wait(pause):
                try:
                    call = job(client, dice)
                except Exception:
                    self._history.mishaps.append(f"a client has failed: {format_exc()}")
                    return
                is_served = call and call.outcome == ANSWERED
                pause = dice.expovariate(1 / _MEAN_PAUSE_SECONDS) if is_served else 0.2

    def _push(self, client, dice):
        [table] = dice.choices([PLAIN, LEASED, MIRRORED, SHIPPED], [5, 2, 1, 1])
        size = 1 if table == PLAIN else dice.randint(1, 3)
        return client.push(table, [next(self.numbers) for _ in range(size)])

    def _pop(self, client, dice):
        # It pops about as fast as rows come, so the table is sometimes empty and often not.
        return client.pop() if dice.random() < 0.55 else client.count()

    def _churn(self, client, dice):
        """Brings on snapshots. Each row takes more than one entry of the log."""
        if not (self.is_churning or dice.random() < 0.05):
            return None
        client.call("churn", CHURN, [], "RPUSH", CHURN, "x" * 500_000)
        return client.call("churn", CHURN, [], "/**/", f"TRUNCATE {CHURN}")[0]

    def _lease(self, client, dice):
        def ack(n, receipt):
            call, affected = client.call("ack", LEASED, [n], "ACK", LEASED, receipt)
            call.rows = [] if affected == 0 else call.rows
            return call

        if call := self._ack_next(LEASED, ack):
            return call
        statement = f"SELECT n FROM {LEASED} LIMIT 8 LEASE {_LEASE_SECONDS * 1000}"
        call, rows = client.call(
            "lease", LEASED, [], "/**/", statement, lease_seconds=_LEASE_SECONDS
        )
        held = [(row["n"], row["u_receipt"]) for row in map(json.loads, rows or ())]
        return self._note_leases(call, held, dice, abandoned=0.15)

    def _send(self, client, dice):
        is_duplicate = self._sent and dice.random() < 0.5
        n = dice.choice(self._sent) if is_duplicate else next(self.numbers)
        message = {"MessageBody": str(n), "MessageDeduplicationId": str(n)}
        message["MessageGroupId"] = str(n % GROUPS)
        kind = "duplicate" if is_duplicate else "push"
        call, _ = client.call(kind, FIFO, [n], "SendMessage", message)
        if call.outcome == ANSWERED and not is_duplicate:
            self._sent.append(n)
        time.sleep(_MEAN_PAUSE_SECONDS)
        return call

    def _receive(self, client, dice):
        def delete(n, receipt):
            return client.call("ack", FIFO, [n], "DeleteMessage", {"ReceiptHandle": receipt})[0]

        if call := self._ack_next(FIFO, delete):
            return call
        request = "ReceiveMessage", {"VisibilityTimeout": _VISIBILITY_SECONDS}
        call, reply = client.call("lease", FIFO, [], *request, lease_seconds=_VISIBILITY_SECONDS)
        held = [(int(m["Body"]), m["ReceiptHandle"]) for m in (reply or {}).get("Messages", ())]
        return self._note_leases(call, held, dice, abandoned=0.03)

    def _note_leases(self, call, held, dice, abandoned):
        call.rows = [n for n, _ in held]
        self._receipts[call.table] += [(*e, 3) for e in held if dice.random() > abandoned]
        return call

    def _ack_next(self, table, ack):
        """A receipt that is refused, as by a standby, is left for a few more tries."""
        with suppress(IndexError):
            n, receipt, tries = self._receipts[table].popleft()
            if (call := ack(n, receipt)).outcome == REFUSED and tries:
                self._receipts[table].append((n, receipt, tries - 1))
            return call
        return None
