"""kill -9 under mixed traffic. `make test-crashes` runs 200 rounds."""

import http.client
import json
import os
import random
import re
import time
from contextlib import closing, suppress
from itertools import count, pairwise
from threading import Thread

import redis
from redis.backoff import NoBackoff
from redis.retry import Retry

from tests.support.process import eventually
from uniform.grammar.formats.times import parse_timestamp

ROUNDS = int(os.environ.get("CRASH_ROUNDS", 6))
BALLAST = 30_000
TABLES = ("plain", "leased", "routed", "odd", "copies", "shipped", "arrived", "failing", "dead")
TABLES += ("first", "next", "source", "dest")
PLAYBOOK = "".join(f"CREATE TABLE {name} ({{Size: 1000000}});" for name in (*TABLES, "ballast"))
PLAYBOOK += """
    CREATE TABLE churn;
    CREATE TABLE s ({Stream: true});
    CREATE TABLE `s/read` ({GroupOf: 's', Size: 1000000});
    CREATE TABLE `s/unread` ({GroupOf: 's', Size: 1000000});
    CREATE TABLE ticks ({Size: 1000000});
    START WORKER CRON c ({Table: 'ticks', Cron: '* * * * * *', MissedTicks: 'all', FrequencyMs: 0});
    CREATE TABLE q.fifo ({Size: 1000000, Attributes: {VisibilityTimeout: 1}});
    ALTER TABLE failing ({MaxAttempts: 1, DeadLetterTable: 'dead'});
    CREATE PROC DEFLECT_WRITE d ({Src: 'routed', Dest: 'odd', CaseQuery: 'odd = 1'});
    CREATE PROC MIRROR_WRITE m ({Src: 'routed', Dest: 'copies'});
    START WORKER EXEC_QUERY w ({
        Table: 'shipped', ExecQuery: 'INSERT INTO arrived (n) VALUES (${n})', FrequencyMs: 0,
    });
"""


class Traffic:
    """Each client notes what was answered. What it was doing at the kill may go either way."""

    def __init__(self, server, seed):
        self.server, self.seed, self.sqs_port = server, seed, server.port_of("SQS")
        self.pushed = {
            name: []
            for name in ("plain", "leased", "routed", "shipped", "failing", "first", "source", "q")
        }
        self.taken = {name: [] for name in ("plain", "leased", "q")}
        self.in_doubt = {"leased": [], "q": []}
        jobs = (self.push, self.pop, self.lease, self.fail, self.churn, self.send, self.receive)
        jobs += (self.transact, self.move, self.add_entry, self.read_entry)
        self.entries, self.acknowledged = [], []
        self.threads = [Thread(target=self._until_killed, args=(job,)) for job in jobs]
        for thread in self.threads:
            thread.start()

    def _until_killed(self, job):
        resp = redis.Redis("127.0.0.1", self.server.resp_port, retry=Retry(NoBackoff(), 0))
        web = http.client.HTTPConnection("127.0.0.1", self.sqs_port)
        gone = (redis.ConnectionError, OSError, http.client.HTTPException)
        with suppress(*gone), resp, closing(web):
            for n in count():
                job(web if job in (self.send, self.receive) else resp, n)

    def push(self, client, n):
        for table in self.pushed.keys() - {"q"}:
            client.rpush(table, *(json.dumps({"n": 3 * n + k, "odd": k % 2}) for k in range(3)))
            self.pushed[table] += range(3 * n, 3 * n + 3)

    def pop(self, client, n):
        if found := client.blpop("plain", 1):
            self.taken["plain"].append(json.loads(found[1])["n"])

    def _lease(self, client, table):
        statement = f"SELECT * FROM {table} LIMIT 1 LEASE 300 WAIT 1000"
        return map(json.loads, client.execute_command("/**/", statement))

    def lease(self, client, n):
        for row in self._lease(client, "leased"):
            self.in_doubt["leased"] = [row["n"]]
            if n % 5 and client.execute_command("ACK", "leased", row["u_receipt"]):
                self.taken["leased"].append(row["n"])
            self.in_doubt["leased"] = []

    def fail(self, client, n):
        for row in self._lease(client, "failing"):
            client.execute_command("NACK", "failing", row["u_receipt"])

    def transact(self, client, n):
        client.execute_command("BEGIN")
        if found := client.blpop("first", 1):
            client.rpush("next", found[1])
        client.execute_command("COMMIT" if n % 4 else "ROLLBACK")

    def move(self, client, n):
        client.blmove("source", "dest", 1)

    def add_entry(self, client, n):
        self.entries.append(client.xadd("s", {"n": n}))

    def read_entry(self, client, n):
        found = client.execute_command("XREADGROUP GROUP read c COUNT 1 BLOCK 1000 STREAMS s >")
        for entry in re.findall(r"b'(\d+-\d+)'", str(found)) if n % 5 else ():
            client.xack("s", "read", entry)
            self.acknowledged.append(entry.encode())

    def churn(self, client, n):
        client.pipeline(transaction=False).rpush("churn", "x" * 100_000).lpop("churn").execute()

    def _sqs(self, web, action, **parameters):
        body = json.dumps({"QueueUrl": "q.fifo", **parameters})
        web.request("POST", "/", body, {"X-Amz-Target": f"AmazonSQS.{action}"})
        return json.load(web.getresponse())

    def send(self, web, n):
        ids = {"MessageGroupId": str(n % 3), "MessageDeduplicationId": f"{self.seed}-{n}"}
        if "MessageId" in self._sqs(web, "SendMessage", MessageBody=str(n), **ids):
            self.pushed["q"].append(n)

    def receive(self, web, n):
        for message in self._sqs(web, "ReceiveMessage", WaitTimeSeconds=1).get("Messages", ()):
            self.in_doubt["q"] = [int(message["Body"])]
            if self._sqs(web, "DeleteMessage", ReceiptHandle=message["ReceiptHandle"]) == {}:
                self.taken["q"].append(int(message["Body"]))
            self.in_doubt["q"] = []


def are_consecutive(ticks):
    times = [parse_timestamp(row["u_tick_at"], "") for row in ticks]
    return all(later - earlier == 1000 for earlier, later in pairwise(times))


def check_stream(server, traffic):
    """Only the entry whose XACK was under way may be in doubt."""
    read, unread = (
        [
            row["u_entry"].encode()
            for row in server.run(f"PEEK * FROM `s/{group}` WHERE u_state != 'delayed'")
        ]
        for group in ("read", "unread")
    )
    assert unread[: len(traffic.entries)] == traffic.entries
    assert set(read).isdisjoint(traffic.acknowledged)
    assert {*read, *traffic.acknowledged} <= set(unread)
    assert len(read) + len(traffic.acknowledged) >= len(unread) - 1
    assert server.run_words("XTRIM", "s", "MAXLEN", 0) == len(unread)


def check(server, traffic):
    def is_still():
        tables = server.run("SHOW TABLES")
        is_busy = any(table["Leased"] or table["Delayed"] for table in tables)
        return not (is_busy or server.status("shipped")["Ready"])

    check_stream(server, traffic)
    eventually(is_still)
    pushed, taken = traffic.pushed, traffic.taken
    left = {table: [row["n"] for row in server.run(f"SELECT n FROM {table}")] for table in TABLES}
    left["q"] = [int(row["Body"]) for row in server.run("SELECT Body FROM q.fifo")]
    for table in ("plain", "leased", "routed", "odd", "copies", "failing"):
        assert left[table] == sorted(set(left[table])), table
    for group in range(3):
        in_order = [n for n in taken["q"] + left["q"] if n % 3 == group]
        assert in_order == sorted(set(in_order))
    # A pop whose answer never arrived may have taken the next row.
    in_doubt = traffic.in_doubt | {"plain": [len(taken["plain"])]}
    for table, gone in taken.items():
        assert set(gone).isdisjoint(left[table]), table
        assert set(pushed[table]) <= {*gone, *left[table], *in_doubt[table]}, table
    assert set(pushed["routed"]) <= {*left["routed"], *left["odd"]}
    assert set(pushed["routed"]) <= {*left["copies"], *left["odd"]}
    assert set(pushed["shipped"]) <= set(left["arrived"])
    assert set(pushed["failing"]) <= {*left["failing"], *left["dead"]}
    exactly_once = left["next"] + left["first"]
    assert exactly_once == list(range(max(len(exactly_once), len(pushed["first"]))))
    moved = left["dest"] + left["source"]
    assert moved == list(range(max(len(moved), len(pushed["source"]))))
    assert are_consecutive(server.run("PEEK u_tick_at FROM ticks"))
    assert server.status("ballast")["Ready"] == BALLAST
    for n in pushed["q"][-3:]:
        server.push(
            "q.fifo", {"MessageGroupId": "0", "MessageDeduplicationId": f"{traffic.seed}-{n}"}
        )
    assert server.status("q.fifo")["Ready"] == 0
    server.run("TRUNCATE churn")


def test_a_crash_loses_nothing_brings_nothing_back_and_keeps_order(launch, tmp_path):
    server, folder = launch(PLAYBOOK), tmp_path / "uniform-data/test"
    server.push("ballast", *({"n": n} for n in range(BALLAST)))
    mid_compaction = rows = 0
    for seed in range(ROUNDS):
        dice, traffic = random.Random(seed), Traffic(server, seed)
        if seed % 3:
            time.sleep(dice.uniform(0.05, 1.3))
        else:
            before = set(folder.glob("*.journal"))
            while before >= set(folder.glob("*.journal")):
                time.sleep(0.001)
            time.sleep(dice.uniform(0, 0.03))
        server.kill()
        mid_compaction += len(list(folder.glob("*.journal"))) > 1
        for thread in traffic.threads:
            thread.join()
        server.start()
        check(server, traffic)
        rows += sum(map(len, traffic.pushed.values()))
    print(f"{ROUNDS} rounds, {mid_compaction} of them during a compaction; {rows} rows")
    assert rows > 10 * ROUNDS
    assert server.status("ticks")["Ready"] > 0
