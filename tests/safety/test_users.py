"""Logins, and every role against every statement in every protocol."""

import http.client
import json
import sys
from base64 import b64encode
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from datetime import UTC, datetime, timedelta
from pathlib import Path
from unittest.mock import patch
from urllib.parse import urlsplit

import botocore.auth
import botocore.awsrequest
import botocore.credentials
import mysql.connector
import pymysql
import pytest
import redis

from tests.sqs.clients import Refused, refusal
from tests.support.process import SERVERS, Server, read_to_end
from tests.support.programs import output_of, program
from uniform.grammar import statements as st
from uniform.grammar.parsing.parser import parse
from uniform.protocols.sqs.operations.registry import OPERATIONS

ROLES = ("read", "write", "readwrite", "admin")
TABLES = "CREATE TABLE ours; CREATE TABLE ours_dead; CREATE TABLE theirs;"
USERS = "".join(
    f"CREATE USER {role} ({{Password: 'pw-{role}', Role: '{role}', Tables: '{glob}'}});"
    for role, glob in zip(ROLES, ["ours*, mine_*"] * 3 + ["*"])
)
ADMIN = ("admin", "pw-admin")
RECEIPT = f"'r-{'0' * 36}'"
ANYONE, READERS, WRITERS = set(ROLES), {*ROLES} - {"write"}, {*ROLES} - {"read"}
BOTH, ADMINS = READERS & WRITERS, {"admin"}

# Statements on a table, each with the roles that may run it there.
ON_A_TABLE = {
    "INSERT INTO {} (n) VALUES (1)": WRITERS,
    "/* METADATA ({{role: 'admin'}}); */ RPUSH {} 'a'": WRITERS,
    "INSERT IGNORE INTO {} (n) VALUES (1)": WRITERS,
    "INSERT INTO {} SET n = 1 + 1": WRITERS,
    "LLEN {}": ANYONE,
    "SHOW INDEX FROM {}": ANYONE,
    "SHOW INDEXES FROM {}": ANYONE,
    **dict.fromkeys(("SELECT * FROM {}", "PEEK * FROM {}", "SELECT * FROM {} WAIT 1"), READERS),
    **dict.fromkeys(("SELECT COUNT(*) FROM {} WHERE n = 1", "EXPLAIN RPOP {}"), READERS),
    **dict.fromkeys(("DESCRIBE {}", "SHOW COLUMNS FROM {}", "SHOW CREATE TABLE {}"), READERS),
    **dict.fromkeys(("SHOW LANES FROM {}", "SHOW PARTITIONS FROM {}"), READERS),
    **dict.fromkeys(
        (f"ACK {{}} {RECEIPT}", f"NACK {{}} {RECEIPT}", f"EXTEND {{}} {RECEIPT} 1"), READERS
    ),
    **dict.fromkeys(("DELETE FROM {}", "UPDATE {} SET n = 2", "TRUNCATE {}"), BOTH),
    **dict.fromkeys(("REDRIVE {} TO ours_dead", "REDRIVE ours_dead TO {}"), BOTH),
}
OTHERS = {
    **dict.fromkeys(("PING", "VERSION", "SELECT 1 AS a", "SLEEP 0", "USE a", "SET @a = 1"), ANYONE),
    **dict.fromkeys(("BEGIN", "COMMIT", "ROLLBACK", "SAVEPOINT a", "/* METADATA ({}); */"), ANYONE),
    **dict.fromkeys(("RELEASE SAVEPOINT a", "/* only a comment */"), ANYONE),
    "SELECT * FROM information_schema.columns": ANYONE,
    **dict.fromkeys(("CREATE TABLE ours (n INT)", "ALTER TABLE no ADD INDEX i (n)"), ADMINS),
    **{
        f"SHOW {each}": ANYONE
        for each in ("TABLES", "INDEXES", "VARIABLES", "STATUS", "METADATA", "NODES")
    },
    **{
        f"SHOW {each}": ADMINS
        for each in ("PROCS", "WORKERS", "SERVERS", "CONNECTIONS", "USERS", "ACTORS", "PLAYBOOK")
    },
    **dict.fromkeys(("SET LOG_LEVEL 'error'", "SET LOG_DEST ''", "SET ROLE ''"), ADMINS),
    **dict.fromkeys(("SET SELECT_CACHE 'on'", "KILL 99999999", "KILL QUERY 99999999"), ADMINS),
    **dict.fromkeys(("CREATE TABLE ours", "CREATE INDEX i ({Table: 'no', Key: 'n'})"), ADMINS),
    "CREATE PROC READ_ONLY p ({Src: 'no'})": ADMINS,
    **dict.fromkeys(("PAUSE WORKER no", "INSPECT ACTOR ours", "TRACE ACTOR ours 1"), ADMINS),
    **dict.fromkeys(("CREATE SERVER REDIS r", "RELOAD", "EXPLAIN RELOAD", "STEP DOWN"), ADMINS),
    "CREATE USER read ({Password: 'x', Role: 'admin'})": ADMINS,
    "CREATE USER x ({Password: {File: '/nowhere'}, Role: 'admin'})": ADMINS,
    "START WORKER PUSH_TO_STDOUT w ({Table: 'no'})": ADMINS,
    **{
        f"ALTER {kind} no ({{a: 1}})": ADMINS
        for kind in ("TABLE", "PROC", "SERVER", "USER", "WORKER")
    },
    **{
        f"DROP {kind} no": ADMINS for kind in ("TABLE", "INDEX", "PROC", "SERVER", "USER", "WORKER")
    },
}


@pytest.fixture(scope="module")
def guarded(tmp_path_factory):
    server = Server(tmp_path_factory.mktemp("guarded"), SERVERS + TABLES + USERS, login=ADMIN)
    yield server
    assert server.stop() == 0


def runner(server, protocol, role):
    """A function that says whether a statement is allowed."""
    login = {"password": f"pw-{role}"} if role else {}
    if protocol == "resp":
        client = server.redis(username=role, **login)
        run = lambda statement: client.execute_command("/**/", statement)  # noqa: E731
    else:
        run = server.mysql(user=role or "test", **login).cursor().execute

    def is_allowed(statement):
        try:
            run(statement)
        except (redis.ResponseError, pymysql.Error) as error:
            return "may not" not in str(error)
        return True

    return is_allowed


def test_the_table_of_statements_is_whole():
    def kinds(base):
        return {each for sub in base.__subclasses__() for each in kinds(sub) or {sub}}

    texts = [*(text.format("t") for text in ON_A_TABLE), *OTHERS, "SHUTDOWN", "QUIT"]
    untested = {k for k in kinds(st.Statement) if k.__module__ == st.__name__}
    untested -= {type(parse(text)) for text in texts}
    # These have no text of their own, and are reached through others.
    assert untested == {
        st.Range,
        st.ShowLanes,
        st.ShowPartitions,
        st.Revise,
        st.Adopt,
        st.ForSqs,
    }


@pytest.mark.parametrize("role", ROLES)
@pytest.mark.parametrize("protocol", ["resp", "mysql"])
def test_each_role_may_run_just_its_statements(guarded, protocol, role):
    is_allowed = runner(guarded, protocol, role)
    expected = {text.format("ours"): role in roles for text, roles in ON_A_TABLE.items()}
    expected |= {text.format("theirs"): role == "admin" for text in ON_A_TABLE}
    expected |= {text: role in roles for text, roles in OTHERS.items()}
    expected |= {} if role == "admin" else {"SHUTDOWN": False}
    assert {text: is_allowed(text) for text in expected} == expected


@pytest.mark.parametrize("role", ROLES)
@pytest.mark.parametrize("transaction", [False, True])
def test_list_commands_are_checked_one_by_one_in_a_pipeline(guarded, role, transaction):
    pipeline = guarded.redis(username=role, password=f"pw-{role}").pipeline(transaction)
    for table in ("ours", "theirs"):
        pipeline.rpush(table, "a").lrange(table, 0, 0).llen(table).lpop(table).blpop(table, 0.001)
    denied = [
        isinstance(each, redis.exceptions.NoPermissionError) for each in pipeline.execute(False)
    ]
    allowed = [WRITERS, READERS, ANYONE, READERS, READERS, *[ADMINS] * 5]
    assert denied == [role not in roles for roles in allowed]


@pytest.mark.parametrize("role", ROLES)
@pytest.mark.parametrize("protocol", ["json", "query"])
def test_each_role_may_call_just_its_operations(guarded, connect, protocol, role):
    admin = connect("json", guarded.port_of("SQS"), *ADMIN)
    sqs = connect(protocol, guarded.port_of("SQS"), role, f"pw-{role}")
    for name, is_theirs in (("mine_1", False), ("other_1", True)):
        arn = admin.arn(admin.create_queue(QueueName=name)["QueueUrl"])
        handle = b64encode(json.dumps({"taskId": "", "sourceArn": arn}).encode())
        for action in sorted(
            {*OPERATIONS} - {"ListQueues"}, key=lambda each: each == "DeleteQueue"
        ):
            roles = READERS if action.startswith(("Receive", "DeleteMessage", "Change")) else BOTH
            roles = WRITERS if action.startswith("Send") else roles
            roles = ANYONE if action.startswith(("Get", "ListQueue", "ListDead")) else roles
            given = {"QueueUrl": name} | ({"Label": "a"} if "Permission" in action else {})
            given = {"QueueName": name} if action in ("CreateQueue", "GetQueueUrl") else given
            given = {"SourceArn": arn} if "MoveTask" in action else given
            given = {"TaskHandle": handle.decode()} if "Cancel" in action else given
            try:
                code = getattr(sqs, botocore.xform_name(action))(**given) and ""
            except Refused as error:
                code = error.code
            assert (code != "AccessDenied") == (role in (ADMINS if is_theirs else roles)), action


def test_a_user_does_not_learn_of_other_tables(guarded, connect):
    client = guarded.redis(username="read", password="pw-read")
    listed = [json.loads(row)["Name"] for row in client.execute_command("SHOW", "TABLES")]
    urls = connect("json", guarded.port_of("SQS"), "read", "pw-read").list_queues()["QueueUrls"]
    assert [url.rpartition("/")[2] for url in urls] == listed
    assert ("ours" in listed, "theirs" in listed) == (True, False)
    guarded.run("CREATE TABLE IF NOT EXISTS yours_x")
    with pytest.raises(redis.ResponseError) as caught:
        client.lpop("ours_x")
    assert "yours" not in str(caught.value)


def test_sqs_manages_only_queues_that_it_made(guarded, connect):
    sqs = connect("json", guarded.port_of("SQS"), "readwrite", "pw-readwrite")
    sqs.set(made := sqs.create_queue(QueueName="mine_made")["QueueUrl"], DelaySeconds=1)
    assert (
        refusal(sqs.set, "ours", DelaySeconds=1)
        == refusal(sqs.delete_queue, "ours")
        == "AccessDenied"
    )
    to_theirs = sqs.redrive_to("ours").replace("ours", "theirs")
    assert refusal(sqs.set, made, RedrivePolicy=to_theirs) == "InvalidParameterValue"
    guarded.run("CREATE TABLE feeds ({MaxAttempts: 1, DeadLetterTable: 'mine_made'})")
    assert refusal(sqs.delete_queue, made) == "AccessDenied"


def test_a_rows_own_source_cannot_lead_a_redrive_out_of_bounds(guarded):
    guarded.run("TRUNCATE theirs")
    client = guarded.redis(username="readwrite", password="pw-readwrite")
    client.execute_command("TRUNCATE", "ours_dead")
    client.rpush("ours_dead", '{"u_source": "theirs"}')
    with pytest.raises(redis.exceptions.NoPermissionError):
        client.execute_command("REDRIVE", "ours_dead")
    assert (guarded.status("theirs")["Ready"], client.lpop("ours_dead") is not None) == (0, True)


def test_resp_before_and_after_a_login(guarded):
    script = [
        ("PING", "-NOAUTH"),
        ("HELLO 3", "-NOAUTH"),
        ("RPUSH ours a", "-NOAUTH"),
        ("INFO", "-NOAUTH"),
        ("AUTH pw-admin", "-WRONGPASS"),
        ("AUTH admin pw-read", "-WRONGPASS"),
        ("HELLO 2 AUTH nobody x", "-WRONGPASS"),
        ("LLEN ours", "-NOAUTH"),
        ("AUTH read pw-read", "+OK"),
        ("RPUSH ours a", "-NOPERM"),
        ("QUIT", "+OK"),
    ]
    (client := guarded.socket()).sendall("".join(f"{line}\r\n" for line, _ in script).encode())
    replies = read_to_end(client).decode().splitlines()
    assert [reply.split()[0] for reply in replies] == [expected for _, expected in script]


def test_a_stranger_cannot_make_resp_hold_much(guarded):
    (client := guarded.socket()).sendall(b"*2\r\n$4\r\nAUTH\r\n$60000000\r\n" + bytes(200_000))
    assert read_to_end(client).startswith(b"-NOAUTH")


@pytest.mark.parametrize("plugin", ["caching_sha2_password", "mysql_native_password"])
def test_mysql_checks_the_password_with_either_plugin(guarded, plugin):
    def log_in(user, password):
        where = {"host": "127.0.0.1", "port": guarded.mysql_port, "use_pure": True}
        return mysql.connector.connect(**where, user=user, password=password, auth_plugin=plugin)

    for user, password in (("read", "pw-write"), ("read", ""), ("nobody", "pw-read")):
        with pytest.raises(mysql.connector.Error, match="1045"):
            log_in(user, password)
    with closing(log_in("read", "pw-read")) as mailbox:
        mailbox.cmd_change_user(*ADMIN)
        mailbox.cursor().execute("SET ROLE ''")
        with pytest.raises(mysql.connector.Error, match="1045"):
            mailbox.cmd_change_user("read", "wrong")
        assert not mailbox.is_connected()


def test_the_command_line_clients_log_in(guarded):
    host = ("-h", "127.0.0.1")
    sql = (
        program("mariadb"),
        "--no-defaults",
        *host,
        "-P",
        guarded.mysql_port,
        "-uread",
        "-ppw-read",
    )
    resp = (
        program("redis-cli"),
        *host,
        "-p",
        guarded.resp_port,
        "--user",
        "read",
        "--pass",
        "pw-read",
    )
    assert output_of(*sql, "-Ne", "PING") == output_of(*resp, "PING") == "PONG\n"


def signed(
    server, method="POST", target="/", body="Action=ListQueues", age=0, presign=0, **headers
):
    url = f"http://127.0.0.1:{server.port_of('SQS')}{target}"
    headers = {"Content-Type": "application/x-www-form-urlencoded"} | headers
    request = botocore.awsrequest.AWSRequest(method, url, headers, body)
    keys = botocore.credentials.Credentials(*ADMIN), "sqs", "eu-west-3"
    then = datetime.now(UTC) - timedelta(seconds=age)
    with patch.object(botocore.auth, "get_current_datetime", return_value=then):
        signer = (
            botocore.auth.SigV4QueryAuth(*keys, presign)
            if presign
            else botocore.auth.SigV4Auth(*keys)
        )
        signer.add_auth(request)
    return request


def send(request):
    url = urlsplit(request.url)
    with closing(http.client.HTTPConnection(url.netloc)) as client:
        client.request(
            request.method,
            request.url.removeprefix(f"http://{url.netloc}"),
            request.data,
            dict(request.headers),
        )
        text = (response := client.getresponse()).read().decode()
        return response.status, text.partition("<Code>")[2].partition("<")[0]


@pytest.mark.parametrize(
    "how",
    [
        {},
        {"target": "/prefix/a%20b/"},
        {"target": "/a/./b/../c"},
        {"method": "GET", "body": "", "target": "/?z=&Action=ListQueues&a=%C3%A9%20~&A=2&a=%2F"},
        {
            "method": "GET",
            "body": "",
            "target": "/?Action=ListQueues",
            "presign": 3600,
            "age": 3000,
        },
        {"X-Spaced": "a   b  c", "age": 800},
        {"age": -800},
    ],
)
def test_what_botocore_signs_is_accepted(guarded, how):
    assert send(signed(guarded, **how)) == (200, "")


def test_what_it_did_not_sign_is_not(guarded, connect):
    changed, retargeted, unsigned, partial = (signed(guarded) for _ in range(4))
    changed.data += "&MaxResults=1"
    retargeted.headers["X-Amz-Target"] = "AmazonSQS.DeleteQueue"
    del unsigned.headers["Authorization"], partial.headers["X-Amz-Date"]
    stale = signed(guarded, "GET", "/?Action=ListQueues", "", age=61, presign=60)
    for request in (changed, stale, signed(guarded, age=901), signed(guarded, age=-910)):
        assert send(request) == (403, "SignatureDoesNotMatch")
    assert (send(retargeted)[0], send(unsigned)) == (403, (403, "MissingAuthenticationToken"))
    assert send(partial) == (400, "IncompleteSignature")
    for protocol in ("json", "query"):
        wrong, unknown = (
            connect(protocol, guarded.port_of("SQS"), key, "x") for key in ("read", "x")
        )
        assert refusal(wrong.list_queues) == "SignatureDoesNotMatch"
        assert refusal(unknown.list_queues) == "InvalidClientTokenId"


def test_changes_to_users_reach_connections_that_are_open(launch):
    server = launch(TABLES)
    (guest := server.redis()).ping()
    server.run("CREATE USER a ({Password: 'one', Role: 'readwrite'})")
    with pytest.raises(redis.AuthenticationError):
        guest.llen("ours")
    (user := server.redis(username="a", password="one")).rpush("ours", "x")
    server.run("ALTER USER a ({Role: 'read', Password: 'two'})")
    with pytest.raises(redis.exceptions.NoPermissionError):
        user.rpush("ours", "x")
    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(
            server.mysql(user="a", password="two").cursor().execute,
            "SELECT * FROM theirs WAIT 60000",
        )
        server.await_waiters("theirs", 1)
        server.run("CREATE USER b ({Password: 'x', Role: 'admin'})")
        server.run("DROP USER a")
        assert "Authentication required" in str(waiting.exception(20))
    assert server.run("SHOW USERS") == [
        {"Name": "b", "Password": "***", "SecondPassword": "", "Role": "admin", "Tables": "*"}
    ]


def test_without_users_a_client_from_afar_gets_the_anonymous_role(launch, connect):
    opened = "".join(f"ALTER SERVER {name} ({{Anonymous: 'readwrite'}});" for name in "rms")
    script = Path(__file__).with_name("from_afar.py")
    server = launch(f"{opened}{TABLES}", command=(sys.executable, script))
    expected = {text.format("theirs"): True for text in ON_A_TABLE}
    expected |= {text: roles == ANYONE for text, roles in OTHERS.items()} | {"SHUTDOWN": False}
    for protocol in ("resp", "mysql"):
        is_allowed = runner(server, protocol, "admin")
        assert {text: is_allowed(text) for text in expected} == expected
    sqs = connect("json", server.port_of("SQS"))
    sqs.delete_queue(sqs.queue())
    assert refusal(sqs.delete_queue, "theirs") == "AccessDenied"


@pytest.mark.parametrize("opening", ["POST /", "GET /" + "a" * 70_000, "PATCH /a", "rpush /"])
def test_a_web_page_cannot_drive_resp(server, table, opening):
    (client := server.socket()).sendall(f"{opening} HTTP/1.1\r\nRPUSH {table} a\r\n".encode())
    assert (read_to_end(client), server.status(table)["Inserted"]) == (b"", 0)


@pytest.mark.parametrize(
    ("method", "headers"),
    [
        ("POST", {"Origin": "https://example.com"}),
        ("POST", {"Origin": "null"}),
        ("GET", {"Sec-Fetch-Site": "cross-site"}),
        ("GET", {"Referer": "http://example.com/"}),
        ("GET", {"Host": "rebound.example:9324"}),
    ],
)
def test_a_web_page_cannot_drive_sqs(server, table, method, headers):
    url = f"http://127.0.0.1:{server.port_of('SQS')}/1/{table}?Action=SendMessage&MessageBody=a"
    assert send(botocore.awsrequest.AWSRequest(method, url, headers, "")) == (403, "AccessDenied")
    assert server.status(table)["Inserted"] == 0
