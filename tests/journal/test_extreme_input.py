"""Whatever a client sends is refused or can be journalled, or it would stop the process."""

import http.client
import json
from contextlib import suppress
from random import Random

import msgspec
import pytest
import redis

from uniform.grammar.options.tables import TableOptions

NUMBERS = [
    *(str(2**bits + step) for bits in (15, 16, 31, 32, 53, 63, 64) for step in (-1, 0)),
    *("0", "1", "-1", "315360000000", "9" * 20, "-" + "9" * 20, "9" * 400, "1e18", "1e400"),
]
TIMES = [
    f"{day}{zone}"
    for day in ("0001-01-01T00:00:00", "1969-12-31T23:59:59", "9999-12-31T23:59:59.999999")
    for zone in ("", "Z", "+23:59", "-23:59")
]
# As they stand between the quotes of a JSON string.
TEXTS = [r"\ud83c", r"a\udcff", r"\u0000", "\udcff", "\U0001f600" * 128, "x" * 70_000, "a", "nan"]
OPTIONS = [field.encode_name for field in msgspec.structs.fields(TableOptions)]
COLUMNS = ["u_id", "u_created_at", "u_run_at", "u_delay_ms", "u_priority", "u_attempt", "k"]
COLUMNS += ["u_receives", "MessageGroupId", "MessageDeduplicationId", "SequenceNumber"]
ATTRIBUTES = ["DelaySeconds", "MessageRetentionPeriod", "KmsMasterKeyId", "ThrottleSendCapacity"]
DEAD_ARN = "arn:aws:sqs:us-east-1:000000000000:dead"
PLAYBOOK = """
CREATE TABLE dead; CREATE TABLE t; CREATE TABLE q.fifo;
"""


def statements(random):
    pick = random.choice
    number, text, table = pick(NUMBERS), pick(TEXTS), pick(["t", "q.fifo"])
    value = pick([number, f'"{number}"', f'"{text}"', f'"{pick(TIMES)}"'])
    row = {"MessageGroupId": '"g"', "MessageDeduplicationId": f'"{random.random()}"'}
    row = ",".join(f'"{name}":{v}' for name, v in (row | {pick(COLUMNS): value}).items())
    yield "RPUSH", table, f"{{{row}}}"
    for statement in (
        f'CREATE TABLE n{random.randrange(40)} ({{"{pick(OPTIONS)}": {value}}})',
        f'ALTER TABLE dead ({{"Key": "{pick(OPTIONS)}", "Value": {value}}})',
        f'ALTER TABLE {table} ({{"MaxAttempts": {value}, "DeadLetterTable": "dead"}})',
        f'ALTER TABLE {table} ({{"AgingMs": {value}}})',
        f'ALTER TABLE dead ({{"Tags": {{"{text}": {value}}}}})',
        f'ALTER TABLE dead ({{"Attributes": {{"{pick(ATTRIBUTES)}": {value}}}}})',
        f"CREATE TABLE {pick(['', 'a.', 'uniform.'])}`{text}`",
        f'CREATE INDEX `{text}` ({{"Table": "t", "Key": "{pick([*COLUMNS, text])}"}})',
        f"SET time_zone = '{pick(['+14:00', '-13:59', 'Asia/Tokyo', 'UTC', text])}'",
        f"PEEK * FROM {table} WHERE u_run_at < {value} LIMIT {number}, {pick(NUMBERS)}",
        f"SELECT * FROM {table} LIMIT 1 LEASE {number}",
    ):
        yield "/**/", statement


def sqs_calls(random):
    pick = random.choice
    number, text = pick(NUMBERS), pick(TEXTS)
    queue = f'"QueueUrl": "http://127.0.0.1/000000000000/{pick(["t", "q.fifo"])}"'
    policy = f'{{"maxReceiveCount": {number}, "deadLetterTargetArn": "{DEAD_ARN}"}}'
    yield "CreateQueue", f'"QueueName": "{pick(["s", text])}", "tags": {{"{text}": "{text}"}}'
    yield "TagQueue", f'{queue}, "Tags": {{"{pick(TEXTS)}": "{text}"}}'
    attribute = f'"{pick(ATTRIBUTES)}": "{pick([number, text])}"'
    for each in (attribute, f'"RedrivePolicy": {json.dumps(policy)}'):
        yield "SetQueueAttributes", f'{queue}, "Attributes": {{{each}}}'
    ids = f'"MessageGroupId": "{text}", "MessageDeduplicationId": "{pick(TEXTS)}"'
    for each in (ids, f'"DelaySeconds": {number}'):
        yield "SendMessage", f'{queue}, "MessageBody": "{pick(TEXTS)}", {each}'
    yield "ReceiveMessage", f'{queue}, "VisibilityTimeout": {number}'


def encoded(text):
    return text.encode(errors="surrogateescape")


@pytest.mark.parametrize("seed", range(2))
def test_it_is_refused_or_survives_a_restart(launch, keep, seed):
    random, server = Random(seed), launch(PLAYBOOK)
    client = server.redis(single_connection_client=True, socket_timeout=20)
    sqs = keep(http.client.HTTPConnection("127.0.0.1", server.port_of("SQS"), timeout=20))

    def send(*words):
        """An internal error would leave a traceback in the log, which `launch` looks for."""
        with suppress(redis.ResponseError):
            return client.execute_command(*map(encoded, words))

    for _ in range(150):
        for words in statements(random):
            answer = send(*words)
        for row in answer or ():
            receipt, ms = json.loads(row)["u_receipt"], random.choice(NUMBERS)
            verb, *rest = random.choice([("EXTEND", ms), ("NACK", "DELAY", ms), ("NACK",)])
            send(verb, words[1].split()[3], receipt, *rest)
        for action, body in sqs_calls(random):
            headers = {"X-Amz-Target": f"AmazonSQS.{action}"}
            headers["Content-Type"] = "application/x-amz-json-1.0"
            sqs.request("POST", "/", encoded(f"{{{body}}}"), headers)
            reply = sqs.getresponse()
            reply.read()
            assert reply.status < 500, (action, body, server.stderr)

    def kept():
        return {row["Name"]: [row[name] for name in OPTIONS] for row in server.run("SHOW TABLES")}

    before = kept()
    assert len(before) > 10
    assert server.status("t")["Inserted"] > 10
    server.crash_and_restart()
    assert kept() == before


def test_a_deduplication_id_may_be_the_name_of_a_group(db):
    db.run("CREATE TABLE q.fifo")
    for _ in range(2):
        db.push("q.fifo", {"MessageGroupId": "a", "MessageDeduplicationId": "a"})
    assert db.run("LLEN q.fifo") == 1
