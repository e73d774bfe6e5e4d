"""Seeded streams of requests get the same replies from the release and from this build.

RELEASE_SEEDS=50 runs fifty seeds of each. UNIFORM_COMMAND names another build to test.
What has changed on purpose since the release is left out, and belongs in the changelog.
"""

import json
import os
import struct
from itertools import count
from random import Random

import pytest

from tests.release import rows
from tests.release.aliases import HANDLE_ALIAS
from tests.release.pair import Pair, serving
from tests.release.rows import HOUR_MS
from tests.release.stream import Stream
from tests.release.wires import FastCgi, Http, Mysql, Resp, Resp3, SqsJson, SqsQuery
from tests.support.process import eventually

SEEDS = range(int(os.environ.get("RELEASE_SEEDS", "2")))
INDEXED = ("n", "kind", "u_id", "u_priority", "u_body", "u_created_at")
_numbers = count()


@pytest.fixture(scope="module")
def servers(tmp_path_factory, release, build):
    with serving(map(tmp_path_factory.mktemp, ("release", "build")), [release, build]) as both:
        yield both


@pytest.fixture
def pair(servers):
    yield Pair(servers)
    for server in servers:
        server.close_clients()


@pytest.fixture(params=SEEDS, ids="seed{}".format)
def random(request):
    return Random(f"{request.node.originalname} {request.param}")


@pytest.fixture
def create(pair):
    """Makes a table whose order does not change with time, and gives its name."""

    def create(indexes=(), unique=False, **options):
        name = f"t{next(_numbers)}"
        pair.define(f"CREATE TABLE {name}", **{"Size": 100_000, "AgingMs": 0} | options)
        for key in indexes:
            pair.define(f"CREATE INDEX {name}_{key}", Table=name, Key=key, Unique=unique)
        return name

    return create


def test_a_difference_is_reported_with_its_request(pair, create):
    table = create()
    pair.run("RPUSH", table, "{}", "{}")
    pair.run("LRANGE", table, 0, -1)
    # The rows that are left differ in nothing but their ids.
    pair.servers[0].run(f"DELETE FROM {table} LIMIT 1")
    with pytest.raises(pytest.fail.Exception, match=r"2 of 2(?s:.*)request: \['LPOP'"):
        pair.send(Resp, [["PING"], ["LPOP", table]])


@pytest.mark.parametrize("indexes", [(), INDEXED], ids=["plain", "indexed"])
def test_every_odd_value_by_every_way_out(pair, create, indexes):
    table = create(indexes)
    values = rows.ODD + rows.RAW + rows.DELAYED + rows.REFUSED + (() if indexes else rows.BROKEN)
    lease = f"SELECT * FROM {table} LIMIT 1 LEASE {HOUR_MS}"
    ways = [
        (Resp, ["LPOP", table]),
        (Resp3, [f"SELECT * FROM {table} LIMIT 1"]),
        (Resp, [lease]),
        (Resp, [f"SELECT n, u_id, u_body, u_created_at FROM {table} LIMIT 1"]),
        (Mysql, ["query", f"SELECT * FROM {table} LIMIT 1"]),
        (SqsJson, ["ReceiveMessage", {"QueueUrl": table, "VisibilityTimeout": 3600}]),
    ]
    for wire, request in ways:
        pair.send(Resp, [["RPUSH", table, value] for value in values])
        pair.send(wire, [request] * len(values))
        assert pair.counters(table)["Ready"] == 0
    for value in values:
        pair.run("RPUSH", table, value)
    pair.send(Mysql, [["query", f"DESCRIBE {table}"], ["query", f"PEEK * FROM {table}"]])
    whole = ["SET whole_rows = ON", f"SELECT * FROM {table}"]
    pair.send(Mysql, [["query", text] for text in whole])


@pytest.mark.parametrize("size", [25, 100_000], ids=["full", "roomy"])
def test_runs_of_like_commands(pair, random, create, size):
    stream = Stream(pair, random, create(Size=size), rows.ODD + rows.RAW + rows.BROKEN)
    for step in range(60):
        stream.send_resp(stream.run() + (stream.run() if step % 3 == 0 else []))
        if (counters := pair.counters(stream.table))["Leased"] + counters["Delayed"] == size:
            stream.drain()
    stream.drain()


def test_mixed_commands_and_transactions_over_several_tables(pair, random, create):
    tables = create(), create(INDEXED), create(["n", "u_id"], unique=True, Size=60)
    streams = [Stream(pair, random, table) for table in tables]
    for _ in range(120):
        main, other = random.sample(streams, 2)
        requests = [
            random.choice([main, main, other]).command() for _ in range(random.randint(1, 20))
        ]
        draw = random.random()
        if draw < 0.3:
            requests = [["MULTI"], *requests, [random.choice(["EXEC"] * 5 + ["DISCARD"])]]
        elif draw < 0.5:
            requests.insert(random.randrange(len(requests)), main.mistake())
        elif draw < 0.6:
            ready = ["RPUSH", main.table, json.dumps({"kind": "ready"})]
            requests += [ready, [random.choice(["BLPOP", "BRPOP"]), other.table, main.table, 0.01]]
        main.send_resp(requests)
    for stream in streams:
        stream.drain()


@pytest.mark.parametrize("indexes", [(), INDEXED], ids=["plain", "indexed"])
def test_mysql_text_and_prepared(pair, random, create, indexes):
    stream = Stream(pair, random, table := create(indexes, Size=300))
    cells = [None, 0, -(2**63), 2.5, 3.0, "", "é☃", "mail", "x" * 300, b"\xff\0", '{"k0": 1}']
    prepared = {
        f"INSERT INTO {table} (n, kind, o) VALUES (?, ?, ?)": lambda: random.choices(cells, k=3),
        f"INSERT INTO {table} (u_priority) VALUES (?), (?)": lambda: random.sample(range(5), 2),
        f"RPUSH {table} ?": lambda: [stream.value()],
        f"SELECT * FROM {table} LIMIT 1": list,
        f"SELECT n, u_id FROM {table} WHERE n < ? LIMIT ?": lambda: [random.randrange(99), 3],
        f"PEEK * FROM {table} WHERE u_id = ?": lambda: [random.choice([*stream.ids[-9:], "mine"])],
        f"SELECT * FROM {table} LIMIT 2 LEASE {HOUR_MS}": list,
        f"ACK {table} ?": lambda: stream.some_receipts()[:1],
    }
    replies = pair.send(Mysql, [["prepare", text] for text in prepared])
    assert [reply[4] for reply in replies] == [0] * len(prepared)
    numbers = [struct.unpack_from("<I", reply, 5)[0] for reply in replies]
    for _ in range(120):
        stream.send_resp([stream.push()])
        number, values = random.choice(list(zip(numbers, prepared.values())))
        stream.send(Mysql, [["execute", number, *values()] for _ in range(random.choice([1, 6]))])
        stream.send(Mysql, [["query", stream.statement()] for _ in range(random.choice([1, 3]))])
    stream.drain()


@pytest.mark.parametrize("indexes", [(), ("n", "u_id")], ids=["plain", "indexed"])
def test_thousands_of_rows_with_holes(pair, random, create, indexes):
    stream = Stream(pair, random, table := create(indexes))
    for size in (1500, 1, 700):
        stream.send_resp([["RPUSH", table, *(rows.usual(random) for _ in range(size))]])
        stream.send_resp([["RPUSH", table, stream.value()] for _ in range(600)])
    for step in range(25):
        n, offset = random.randrange(100), random.randrange(3000)
        holes = [
            f"DELETE FROM {table} WHERE n BETWEEN {n} AND {n + 3}",
            f"DELETE FROM {table} WHERE n != {n} LIMIT 200",
            f"SELECT u_id FROM {table} LIMIT {offset}, 150",
            f"SELECT n, u_id FROM {table} WHERE n > {n} LIMIT {offset // 9}, 70 LEASE {HOUR_MS}",
        ]
        stream.send_statement(random.choice(holes))
        stream.send_resp([["LRANGE", table, offset, offset + 5], *stream.run()])
        stream.send_resp([[stream.statement()], [f"EXPLAIN {stream.select()}"], stream.settle()])
        if step == 12:
            pair.define(f"CREATE INDEX {table}_late", Table=table, Key="kind")
    stream.drain()


@pytest.mark.parametrize("room", [4, 1000], ids=["full", "roomy"])
def test_dead_letters_and_redrive(pair, random, create, room):
    dead, spare = create(Size=room), create(Size=6)
    stream = Stream(pair, random, table := create(["n"], MaxAttempts=2, DeadLetterTable=dead))

    def await_moves():
        for server in pair.servers:
            eventually(
                lambda s=server: not s.status(table)["Stuck"] or s.status(dead)["Ready"] == room
            )

    for step in range(70):
        stream.send_resp([stream.push(), [stream.lease()]])
        stream.send_resp([stream.settle(), stream.settle()])
        await_moves()
        if step % 4 == 0:
            to = random.choice(["", "", f" TO {spare}"])
            leaving = [
                f"REDRIVE {dead}{to}{stream.where()} LIMIT 3",
                f"SELECT * FROM {dead} LIMIT 2",
            ]
            stream.send_statement(random.choice(leaving))
            await_moves()
            pair.send(Resp, [["LRANGE", dead, 0, -1], ["LPOP", spare]])
            pair.counters(dead)
    assert stream.check()["DeadLettered"]
    pair.define(f"ALTER TABLE {table}", MaxAttempts=0, DeadLetterTable="")
    pair.await_counters(table, Stuck=0)
    stream.drain()


def test_lapsed_leases_and_delays_that_end(pair, random, create):
    stream = Stream(pair, random, table := create(["n"]))
    for _ in range(12):
        pair.run("RPUSH", table, *(stream.value() for _ in range(4)))
        stream.send_resp([[f"{stream.select()} LEASE 1"]])
        pair.await_counters(table, Leased=0)
        stream.send_resp([["ACK", table, *stream.some_receipts()]])
        stream.send_resp([[f"SELECT * FROM {table} LIMIT 1 LEASE {HOUR_MS}"]])
        ending = random.choice([["NACK", "DELAY", 1], ["EXTEND", 1]])
        pair.run(ending[0], table, stream.receipts[-1], *ending[1:])
        pair.await_counters(table, Leased=0, Delayed=0)
        pair.run(f"INSERT INTO {table} (n, u_delay_ms) VALUES (1, 1), (2, 1)")
        pair.await_counters(table, Delayed=0)
        stream.check()
    stream.drain()


PROCS = {
    "DEFLECT_WRITE": {"CaseQuery": "n < 40", "Patch": {"by": "deflect", "u_priority": 1}},
    "DEFLECT_WRITE_ON_FULL_TABLE": {},
    "MIRROR_WRITE": {"CaseQuery": "n >= 30 OR n IS NULL", "Patch": {"o": {"k0": None, "new": 1}}},
    "MIRROR_ON_READ": {},
    "DEFLECT_READ_ON_EMPTY_RESPONSE": {},
    "GZIP_WRITE": {"GzipFields": "kind, u_body", "CaseQuery": "n < 70 OR u_body IS NOT NULL"},
    "GZIP_ON_READ": {"GzipFields": "*", "Patch": {"zipped": True}},
    "GUNZIP_ON_READ": {"GunzipFields": "kind, u_body"},
    "READ_REDUCE": {"ReduceKey": "kind"},
    "WRITE_OFFLINE": {"CaseQuery": "n = 13"},
}


def test_procs(pair, random, create):
    kinds = random.sample(list(PROCS), len(PROCS))
    for chosen in (kinds[:2], kinds[2:4], kinds[4:7], kinds[7:], ["GZIP_WRITE", "GUNZIP_ON_READ"]):
        stream, other = Stream(pair, random, create(Size=40)), Stream(pair, random, create(["n"]))
        for kind in chosen:
            dest = {"Dest": other.table} if kind.startswith(("DEFLECT", "MIRROR")) else {}
            pair.define(
                f"CREATE PROC {kind} {stream.table}_{kind}", Src=stream.table, **dest, **PROCS[kind]
            )
        for step in range(12):
            stream.send_resp(
                stream.run()[:30] if step % 2 else [stream.command() for _ in range(9)]
            )
            stream.send_statement(stream.statement())
        stream.drain()
        other.drain()


def test_buffers(pair, random, create):
    stream = Stream(pair, random, table := create(["n"], BufferSize=30, BufferLongPollMs=0))
    buffer = Stream(pair, random, f"@{table}")
    pair.define(f"CREATE PROC BUFFER_CATCH {table}", Src=table, CaseQuery="n < 60 OR n IS NULL")
    for _ in range(50):
        stream.send_resp([stream.push(), stream.command()])
        buffer.send_resp([random.choice([buffer.pop(), [buffer.select("PEEK")], buffer.look()])])
        pair.counters(table)
    pair.define(f"START WORKER BUFFER_APPL {table}", Table=table, FrequencyMs=0, Burst=7)
    pair.await_counters(table, Buffered=0)
    pair.run(f"DROP WORKER {table}")
    stream.drain()


def test_http_and_fastcgi_intake(pair, random):
    stream = Stream(pair, random, "web")
    pair.run("TRUNCATE web")
    headers = [("Cookie", "a=1"), ("Cookie", "b=2"), ("x-name", 'é "q" \\'), ("U-Id", "mine")]

    def request():
        body = stream.value()[:60_000]
        return [
            random.choice(["POST", "POST", "PUT", "GET", "HEAD"]),
            random.choice(["/", "/hook?a=1&b=%20", "/a/../b%2Fc", "/%C3%A9"]),
            random.sample(headers, random.randrange(4)),
            random.choice([body, b"", [body[:3], body[3:]]]),
        ]

    for _ in range(25):
        same = [request()] * random.choice([0, 3, 20])
        stream.send(Http, [request(), *same, request()])
        stream.send(FastCgi, [request()])
        stream.send_resp([["LPOP", "web", random.choice([1, 9, 30])], [stream.select("PEEK")]])
    pair.run("SELECT * FROM web")


QUEUES = {
    "standard": {},
    "tenants": {},
    "queue.fifo": {"FifoQueue": "true"},
    "content.fifo": {"FifoQueue": "true", "ContentBasedDeduplication": "true"},
    "group.fifo": {
        "FifoQueue": "true",
        "DeduplicationScope": "messageGroup",
        "PartitionCount": "4",
    },
}
BODIES = ("hello", '{"kind": "mail"}', "<a>&é☃🎉\"'\\\r\n", " ", "x" * 5000)
ATTRIBUTES = {
    "s": {"DataType": "String", "StringValue": "é&"},
    "n": {"DataType": "Number.int", "StringValue": "12"},
    "b": {"DataType": "Binary", "BinaryValue": "/wA="},
}


@pytest.mark.parametrize("kind", QUEUES)
def test_sqs(pair, random, kind):
    name, is_fifo = f"q{next(_numbers)}-{kind}", kind.endswith(".fifo")
    stream, handles, dead = Stream(pair, random, name), [], f"dead-{name}"

    def call(action, *each, queue=name):
        __tracebackhide__ = True
        requests = [[action, {"QueueUrl": f"http://localhost/0/{queue}"} | p] for p in each]
        return b"".join(stream.send(random.choice([SqsJson, SqsQuery]), requests))

    def message():
        made = {"MessageBody": random.choice(BODIES) + str(random.randrange(9))}
        if is_fifo or (kind == "tenants" and random.random() < 0.8):
            made["MessageGroupId"] = f"g{random.randrange(7)}"
        if is_fifo and random.random() < (0.3 if kind == "content.fifo" else 1):
            made["MessageDeduplicationId"] = f"d{random.randrange(400)}"
        if not is_fifo and random.random() < 0.1:
            made["DelaySeconds"] = random.choice([0, 900])
        if random.random() < 0.3:
            made["MessageAttributes"] = dict(random.sample(list(ATTRIBUTES.items()), 2))
        return made | ({"MessageBody": "\0"} if random.random() < 0.03 else {})

    def receive():
        asked = random.choice([{}, {"AttributeNames": ["All"], "MessageAttributeNames": ["All"]}])
        return {"MaxNumberOfMessages": random.choice([1, 1, 3, 10])} | asked

    def await_moves():
        """A read starts to move the messages that have been received too often. Until that ends,
        they count as in flight, and hold back their FIFO groups."""
        pair.await_counters(name, Stuck=0)

    def call_with(action, entries):
        __tracebackhide__ = True
        if random.random() < 0.5:
            return call(action, *entries)
        numbered = [each | {"Id": f"e{at}"} for at, each in enumerate(entries)]
        return call(f"{action}Batch", {"Entries": numbered})

    arn = f"arn:aws:sqs:us-east-1:000000000000:{dead}"
    policy = {"RedrivePolicy": json.dumps({"deadLetterTargetArn": arn, "maxReceiveCount": 2})}
    for queue, more in ((dead, {}), (name, policy)):
        attributes = QUEUES[kind] | more | {"VisibilityTimeout": "3600"}
        [made] = pair.send(
            SqsJson, [["CreateQueue", {"QueueName": queue, "Attributes": attributes}]]
        )
        assert made.startswith(b"HTTP/1.1 200")
        pair.define(f"ALTER TABLE `{queue}`", AgingMs=0)
    counts = [f"ApproximateNumberOfMessages{each}" for each in ("", "NotVisible", "Delayed")]
    for step in range(50):
        call_with("SendMessage", [message() for _ in range(random.choice([1, 2, 10]))])
        receives = [receive() for _ in range(random.choice([1, 1, 4]))]
        for pipeline in [[each] for each in receives] if is_fifo else [receives]:
            handles += map(bytes.decode, HANDLE_ALIAS.findall(call("ReceiveMessage", *pipeline)))
            await_moves()
        random.shuffle(handles)
        some = [
            {"ReceiptHandle": handles.pop()} for _ in range(min(len(handles), random.randint(1, 9)))
        ]
        if some and random.random() < 0.5:
            call_with("DeleteMessage", some)
        elif some:
            seconds = random.choice([0, 0, 0, 7200])
            call_with(
                "ChangeMessageVisibility", [each | {"VisibilityTimeout": seconds} for each in some]
            )
            handles += [each["ReceiptHandle"] for each in some if seconds]
        await_moves()
        if step % 5 == 0:
            row = {
                "Body": f"row {step}",
                "MessageGroupId": "g1",
                "MessageDeduplicationId": f"d{step}",
            }
            stream.send_resp([["RPUSH", name, json.dumps(row)], stream.pop()])
            await_moves()
            stream.send_resp([stream.look()])
            call("GetQueueAttributes", {"AttributeNames": counts})
            pair.counters(name)
    assert pair.counters(name)["Acked"]
    pair.send(Resp, [["LRANGE", queue, 0, -1] for queue in (name, dead)])
    pair.run(f"SHOW PARTITIONS FROM `{name}`")
    call("ReceiveMessage", receive(), receive(), queue=dead)
    pair.send(Resp, [[f"REDRIVE `{dead}`"], ["LRANGE", name, 0, -1]])
    call("PurgeQueue", {})
    pair.counters(name)
