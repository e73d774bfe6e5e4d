"""What a new leader has, after the old one was killed or has stepped down."""

import json
import os
import signal
import socket
from contextlib import suppress

import pymysql
import pytest
import redis

from tests.cluster.local import EtcdServer
from tests.journal.test_restarts import numbers, run_once
from tests.sqs.sdk import client_for
from tests.support.process import SERVERS, eventually, read_to_end
from tests.support.wire import expect, resp
from tests.workers.stand_ins import WebService

WITH_KEY = os.environ | {"UNIFORM_CLUSTER_KEY": "sesame"}


@pytest.mark.parametrize("how", ["fail_over", "step_down"])
def test_rows_leases_delays_and_duplicates_carry_over(new_cluster, how):
    cluster = new_cluster("CREATE TABLE t; TRUNCATE t; INSERT INTO t (n) VALUES (0)").start(2)
    (old := cluster.leader()).push("t", {"n": 1}, {"n": 2}, {"n": 3, "u_delay_ms": 10**7})
    old.run("CREATE INDEX one ({Table: 't', Key: 'n', Unique: true})")
    assert numbers(old, "RPOP t") == [0]
    [leased] = old.run("SELECT * FROM t LIMIT 1 LEASE 9000000")
    sqs, message = client_for(old.port_of("SQS")), {"QueueUrl": "q.fifo", "MessageGroupId": "g"}
    sqs.create_queue(
        QueueName="q.fifo", Attributes={"FifoQueue": "true", "ContentBasedDeduplication": "true"}
    )
    first = sqs.send_message(**message, MessageBody="a")["MessageId"]
    new = getattr(cluster, how)()
    assert [new.status("t")[each] for each in ("Ready", "Leased", "Delayed")] == [1, 1, 1]
    with pytest.raises(redis.ResponseError, match="Duplicate key"):
        new.push("t", {"n": 3})
    assert (new.run(f"ACK t '{leased['u_receipt']}'"), numbers(new, "SELECT n FROM t")) == (1, [2])
    assert (
        client_for(new.port_of("SQS")).send_message(**message, MessageBody="a")["MessageId"]
        == first
    )


def test_auto_increment_gives_no_number_twice(new_cluster):
    cluster = new_cluster("CREATE TABLE t (id INT AUTO_INCREMENT)").start(2)
    (old := cluster.leader()).run("INSERT t VALUES (NULL), (5000), (NULL)")
    assert [row["id"] for row in old.run("SELECT id FROM t")] == [1, 5000, 5001]
    (new := cluster.fail_over()).run("INSERT t VALUES ()")
    [row] = new.run("SELECT id FROM t")
    assert 5001 < row["id"] <= 6002


def test_a_standby_refuses_each_protocol_and_names_the_leader(new_cluster):
    cluster = new_cluster(
        "CREATE TABLE t; CREATE SERVER HTTP w ({Bind: '127.0.0.1:0', Table: 't'})"
    ).start(2)
    leader, [standby] = cluster.leader(), cluster.standbys()
    named = f"REDIS 127.0.0.1:{leader.resp_port}"
    eventually(lambda: [row["Role"] for row in standby.run("SHOW NODES")].count("leader"))
    for statement in (
        "RPUSH t 'a'",
        "RPOP t",
        "LLEN t",
        "SHOW TABLES",
        "CREATE TABLE u",
        "SET ROLE 'x'",
        "STEP DOWN",
    ):
        with pytest.raises(redis.ReadOnlyError, match=named):
            standby.run(statement)
    for words in (["BLPOP", "t", 0], ["RPUSH", "t", "a"], ["BACKUP", "BEGIN"]):
        with pytest.raises(redis.ReadOnlyError, match=named):
            standby.run_words(*words)
    with pytest.raises(pymysql.OperationalError, match=f"1290.*{named}"):
        standby.mysql().cursor().execute("INSERT INTO t (n) VALUES (1)")
    for protocol in ("HTTP", "SQS"):
        client = standby.socket(standby.port_of(protocol))
        client.sendall(
            b"GET /?Action=ListQueues HTTP/1.1\r\nHost: localhost\r\nConnection: close\r\n\r\n"
        )
        answer = read_to_end(client).decode()
        assert (answer[9:12], named in answer) == ("503", True)
    assert leader.run_words("LLEN", "t") == 0


def test_live_definitions_carry_over_and_workers_run_on_the_leader_only(new_cluster, keep):
    hook = keep(WebService())
    admins = "".join(
        f"CREATE USER {n} ({{Password: 'pw-{n}', Role: 'admin'}});" for n in ("ann", "bob")
    )
    cluster = new_cluster(admins + "CREATE TABLE t", env=WITH_KEY, login=("ann", "pw-ann")).start(2)
    old, [standby] = cluster.leader(), cluster.standbys()
    old.run("ALTER USER bob ({Password: 'pw-rotated'})")
    old.run("CREATE PROC ENCRYPT_WRITE e ({Src: 't', EncryptFields: 'card', EncryptKey: 'pw-key'})")
    old.run("ALTER SERVER m ({TimeoutMs: 77000})")
    old.start_worker("PUSH_TO_HTTP", "t", Url=hook.url + "/pw-path")

    def lets_bob_in(password):
        with socket.create_connection(("127.0.0.1", standby.resp_port)) as client:
            client.sendall(resp("AUTH", "bob", password))
            return client.recv(3) == b"+OK"

    eventually(lambda: lets_bob_in("pw-rotated") and not lets_bob_in("pw-bob"))
    assert "worker" not in [row["Kind"] for row in standby.run("SHOW ACTORS")]
    (new := cluster.fail_over()).push("t", {"card": "4242-4242"})
    [request] = eventually(lambda: hook.requests)
    assert (request.target, b"4242-4242" in request.body) == ("/pw-path", False)
    assert new.run("SHOW SERVERS LIKE 'm'")[0]["TimeoutMs"] == 77000
    stored = cluster.all_bytes()
    assert [
        text
        for text in (b"pw-ann", b"pw-rotated", b"pw-key", b"pw-path", b"sesame")
        if text in stored
    ] == []
    (new.folder / "p").write_text("PING")
    refused = run_once(new.folder, *cluster.flags, "-c", "p")
    assert (refused.returncode, "lacks the cluster key" in refused.stderr) == (1, True)


def test_without_a_key_a_playbooks_secrets_serve_but_none_is_taken_live(new_cluster):
    playbook = "CREATE USER ann ({Password: 'pw-ann', Role: 'admin'})"
    cluster = new_cluster(playbook, login=("ann", "pw-ann")).start(2)
    with pytest.raises(redis.ResponseError, match="without a cluster key"):
        cluster.leader().run("ALTER USER ann ({Password: 'other'})")
    assert cluster.step_down().run("SHOW USERS")[0]["Name"] == "ann"
    assert b"pw-ann" not in cluster.all_bytes()


def test_an_older_playbook_is_not_applied_again_but_a_new_one_is(new_cluster):
    def tables():
        return [row["Name"] for row in cluster.leader().run("SHOW TABLES")]

    cluster = new_cluster("CREATE TABLE first").start(2)
    leader, [stale] = cluster.leader(), cluster.standbys()
    (leader.folder / "test.uniform").write_text(SERVERS + "CREATE TABLE second")
    leader.run("RELOAD")
    eventually(lambda: "an older one, and is not applied" in stale.stderr)
    cluster.step_down()
    assert tables() == ["second"]
    leader.crash_and_restart(SERVERS + "CREATE TABLE third; INSERT INTO third (n) VALUES (1)")
    cluster.step_down()
    assert (tables(), numbers(leader, "SELECT n FROM third")) == (["third"], [1])


def test_a_paused_leader_that_wakes_answers_nothing(new_cluster):
    cluster = new_cluster("CREATE TABLE t").start(2)
    old, others = cluster.leader(), cluster.standbys()
    old.push("t", {"n": 1})
    clients = [old.socket() for _ in range(2)]
    for client in clients:
        client.sendall(resp("LLEN", "t"))
        expect(client, b":1\r\n")
    old.process.send_signal(signal.SIGSTOP)
    (new := cluster.leader(others)).run("TRUNCATE t")
    clients[0].sendall(resp("LRANGE", "t", 0, -1))
    clients[1].sendall(resp("RPUSH", "t", "late"))
    old.process.send_signal(signal.SIGCONT)
    for client in clients:
        with suppress(ConnectionResetError):
            assert read_to_end(client) == b""
    cluster.settle()
    assert (old.role, new.run_words("LLEN", "t")) == ("standby", 0)


def test_nothing_is_answered_while_etcd_is_away_and_nothing_is_lost(new_cluster, tmp_path, keep):
    etcd = keep(EtcdServer(tmp_path))
    node = new_cluster("CREATE TABLE t", etcd=etcd).start(1).leader()
    node.push("t", {"n": 1})
    etcd.close()
    (client := node.socket()).sendall(resp("RPUSH", "t", '{"n":2}'))
    eventually(lambda: "no member of etcd can be used" in node.stderr)
    assert node.run("SHOW STATUS LIKE 'Uptime'")
    client.setblocking(False)
    with pytest.raises(BlockingIOError):
        client.recv(1)
    etcd.start()
    client.settimeout(30)
    is_answered = client.recv(99) == b":2\r\n"
    eventually(lambda: node.role == "leader")
    assert numbers(node, "SELECT n FROM t") in ([[1, 2]] if is_answered else [[1], [1, 2]])


def test_a_row_of_the_largest_size_survives_in_the_log_and_in_a_snapshot(new_cluster):
    cluster = new_cluster("CREATE TABLE t; CREATE TABLE churn", timeout_ms=4000).start(2)
    row = {"s": os.urandom(1000).hex() * 8388}
    cluster.leader().push("t", row)
    leader = cluster.step_down()
    assert leader.run("PEEK s FROM t") == [row]
    for _ in range(2):
        leader.push("churn", row)
        leader.run("TRUNCATE churn")
    eventually(lambda: leader.figure("Journal_compactions"))
    eventually(lambda: len(cluster.stored("log/")) < 5)
    for node in cluster.standbys():
        node.crash_and_restart()
    assert cluster.step_down().run("SELECT s FROM t") == [row]


def test_a_standby_that_was_trimmed_past_reads_it_all_again(new_cluster):
    cluster = new_cluster("CREATE TABLE t; CREATE TABLE churn").start(2)
    leader, [standby] = cluster.leader(), cluster.standbys()
    standby.process.send_signal(signal.SIGSTOP)
    leader.push("t", {"n": 1})
    leader.push("churn", *[{"s": "x" * 100_000}] * 100)
    leader.run("TRUNCATE churn")
    eventually(lambda: leader.figure("Journal_compactions") and len(cluster.stored("log/")) < 5)
    leader.push("t", {"n": 2})
    standby.process.send_signal(signal.SIGCONT)
    eventually(lambda: "trimmed past this node" in standby.stderr)
    assert numbers(cluster.step_down(), "SELECT n FROM t") == [1, 2]


def test_a_table_does_not_get_the_number_of_one_that_a_standby_saw_dropped(new_cluster):
    cluster = new_cluster("CREATE TABLE t").start(2)
    first, [witness] = cluster.leader(), cluster.standbys()
    first.run("CREATE TABLE dropped")
    first.push("dropped", *[{"s": "x" * 100_000}] * 100)
    first.run("DROP TABLE dropped")
    eventually(lambda: first.figure("Journal_compactions"))
    eventually(lambda: len(cluster.stored("log/")) < 5)
    first.push("t", {})
    first.run("DROP TABLE t")
    witness.process.send_signal(signal.SIGSTOP)
    first.crash_and_restart()
    cluster.leader([first]).run("CREATE TABLE new")
    first.run("CREATE TABLE newer")
    first.push("newer", {"n": 1})
    witness.process.send_signal(signal.SIGCONT)
    assert numbers(cluster.step_down(), "SELECT n FROM newer") == [1]


def test_pushes_are_refused_well_before_the_quota_and_all_else_goes_on(new_cluster, tmp_path, keep):
    def fill(node):
        with pytest.raises(redis.ResponseError, match="a fifth of its quota"):
            [node.push("t", {"s": os.urandom(25_000).hex()}) for _ in range(1000)]
        return node.run_words("LLEN", "t")

    etcd = keep(EtcdServer(tmp_path, "--quota-backend-bytes", 32 << 20))
    cluster = new_cluster("CREATE TABLE t", etcd=etcd).start(2)
    held = fill(cluster.leader())
    assert 100 < held < 140
    [alert] = cluster.leader().run("SHOW ALERTS LIKE 'journal_refusing'")
    assert alert["Detail"].startswith("etcd is full")
    cluster.leader().run("DELETE FROM t LIMIT 10")
    held -= 10
    assert cluster.leader().run("SHOW ALERTS LIKE 'journal%'")[0]["Alert"] == "journal_low"
    eventually(lambda: int(etcd.contents("uniform/sizes/")[cluster.name]) > held * 50_000)
    assert fill(new_cluster("CREATE TABLE t", etcd=etcd).start(2).leader()) < 20
    leader = cluster.step_down()
    assert len(leader.run("SELECT u_id FROM t")) == held
    leader.push("t", {})
    assert etcd.call("maintenance/alarm").get("alarms") is None


def test_a_backup_of_a_cluster_opens_alone_and_seeds_another(new_cluster, tmp_path):
    cluster = new_cluster("CREATE TABLE t", env=WITH_KEY).start(1)
    (leader := cluster.leader()).push("t", {"n": 1}, {"n": 2, "u_delay_ms": 10**7})
    leader.run("CREATE USER ann ({Password: 'pw-ann', Role: 'admin'})")
    copy = tmp_path / "copy"
    assert run_once(leader.folder, "backup", copy).returncode == 0
    assert json.loads(run_once(tmp_path, "--data-dir", copy, script="LLEN t").stdout) == {
        "length": 1
    }
    (key := tmp_path / "key").write_text("another")
    other = new_cluster("CREATE TABLE t", "--cluster-key-file", key, login=("ann", "pw-ann"))
    said = [run_once(tmp_path, "seed", copy, *other.flags) for _ in range(2)]
    assert said[0].stdout == f"Cluster {other.name} now has 2 rows. Start its nodes.\n"
    assert (said[1].returncode, "not seeded" in said[1].stderr) == (1, True)
    assert [other.start(1).leader().status("t")[each] for each in ("Ready", "Delayed")] == [1, 1]


def test_a_clean_stop_hands_over_at_once_and_a_lone_leader_will_not_step_down(new_cluster):
    cluster = new_cluster("CREATE TABLE t", timeout_ms=600_000).start(2)
    (old := cluster.leader()).push("t", {"n": 1})
    assert old.stop() == 0
    assert not list(old.folder.glob("uniform-data/*"))
    new = cluster.leader()
    eventually(lambda: len(new.run("SHOW NODES")) == 1)
    with pytest.raises(redis.ResponseError, match="no standby is ready"):
        new.run("STEP DOWN")
    assert numbers(new, "SELECT n FROM t") == [1]
