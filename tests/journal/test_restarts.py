"""What a real server has after it was killed."""

import http.client
import json
import stat
import subprocess

import pytest
import redis

from tests.sqs.sdk import client_for
from tests.support.process import SERVERS, TWISTD, UNIFORM, eventually
from tests.workers.stand_ins import Gate


def numbers(server, statement):
    return [row["n"] for row in server.run(statement)]


def run_once(folder, *arguments, script=""):
    command = [UNIFORM, *arguments]
    return subprocess.run(command, cwd=folder, input=script, text=True, capture_output=True)


@pytest.mark.parametrize("fsync", ["second", "always"])
def test_tables_indexes_buffers_and_leases_return(launch, fsync):
    server = launch("", "--fsync", fsync)
    server.run("CREATE TABLE t ({Size: 9, BufferSize: 5})")
    server.run("CREATE INDEX one ({Table: 't', Key: 'n', Unique: true})")
    server.push("t", {"n": 1}, {"n": 2}, {"n": 3, "u_priority": 1}, {"n": 4, "u_delay_ms": 10**7})
    server.run_words("RPUSH", "t", b"\xff bare")
    [leased] = server.run("SELECT * FROM t WHERE n = 1 LEASE 9000000")
    server.run("CREATE PROC BUFFER_CATCH c ({Src: 't'})")
    server.push("t", {"n": 5})
    before = server.run_words("LRANGE", "t", 0, -1)
    server.crash_and_restart()
    assert server.run_words("LRANGE", "t", 0, -1) == before
    server.run("DROP PROC c")
    depths = [server.status("t")[name] for name in ("Size", "Leased", "Delayed", "Buffered")]
    assert (depths, server.status("t")["Inserted"]) == ([9, 1, 1, 1], 5)
    for n in (1, 2, 4, 5):
        with pytest.raises(redis.ResponseError, match="Duplicate key"):
            server.push("t", {"n": n})
    assert (server.run(f"ACK t '{leased['u_receipt']}'"), numbers(server, "RPOP @t")) == (1, [5])


def test_a_queue_keeps_its_attributes_its_handles_and_its_duplicates(launch):
    sqs = client_for((server := launch()).port_of("SQS"))
    attributes = {"FifoQueue": "true", "ContentBasedDeduplication": "true", "PartitionCount": "4"}
    url = {"QueueUrl": "q.fifo"}
    sqs.create_queue(QueueName="q.fifo", Attributes=attributes, tags={"a": "b"})
    first, _ = (sqs.send_message(**url, MessageBody=body, MessageGroupId="g") for body in "ab")
    [message] = sqs.receive_message(**url)["Messages"]
    before = sqs.get_queue_attributes(**url, AttributeNames=["All"])["Attributes"]
    server.crash_and_restart()
    sqs = client_for(server.port_of("SQS"))
    assert sqs.get_queue_attributes(**url, AttributeNames=["All"])["Attributes"] == before
    assert sqs.list_queue_tags(**url)["Tags"] == {"a": "b"}
    assert "Messages" not in sqs.receive_message(**url)
    sqs.delete_message(**url, ReceiptHandle=message["ReceiptHandle"])
    assert (
        sqs.send_message(**url, MessageBody="a", MessageGroupId="g")["MessageId"]
        == first["MessageId"]
    )
    assert server.run("SELECT Body FROM q.fifo") == [{"Body": "b"}]


def test_a_playbook_adopts_its_tables_and_seeds_only_new_ones(launch):
    playbook = "CREATE TABLE t; CREATE INDEX i ({Table: 't', Key: 'n'});"
    playbook += "INSERT INTO t (n) VALUES (1), (2);"
    server = launch(playbook)
    server.run("RPOP t")
    server.crash_and_restart(f"{SERVERS}{playbook} CREATE TABLE u; INSERT INTO u (n) VALUES (3)")
    assert (numbers(server, "SELECT * FROM t"), numbers(server, "SELECT * FROM u")) == ([2], [3])
    with pytest.raises(redis.ResponseError, match="already exists"):
        server.run("CREATE TABLE t")


def test_an_edit_of_the_playbook_wins_and_so_does_an_alter_that_it_leaves_alone(launch):
    playbook = "CREATE TABLE t ({Size: %d, AgingMs: 1, Attributes: {DelaySeconds: %d} %s});"
    playbook += "CREATE INDEX i ({Table: 't', Key: '%s'});"
    server = launch(playbook % (5, 0, "", "a"))
    server.run("ALTER TABLE t ({AgingMs: 2, Attributes: {VisibilityTimeout: 7}})")
    server.push("t", {}, {})
    server.crash_and_restart(SERVERS + playbook % (1, 3, ", BufferSize: 1", "b"))
    shown = server.status("t")
    assert [shown[name] for name in ("Size", "AgingMs", "BufferSize", "Ready")] == [1, 2, 1, 2]
    assert shown["Attributes"] == {"DelaySeconds": "3", "VisibilityTimeout": "7"}
    assert [index["Key"] for index in server.run("SHOW INDEXES")] == ["b"]
    server.run("CREATE PROC BUFFER_CATCH c ({Src: 't'})")
    server.push("t", {})
    server.run("DROP PROC c")
    server.kill()
    (server.folder / "test.uniform").write_text("CREATE TABLE t")
    assert "its buffer still has 1 rows" in run_once(server.folder, "-c", "test.uniform").stderr


def test_what_was_dropped_stays_dropped(launch):
    server = launch()
    for statement in (
        "CREATE TABLE t",
        "RPUSH t 'old'",
        "DROP TABLE t",
        "CREATE TABLE t",
        "CREATE TABLE u",
    ):
        server.run(statement)
    server.push("t", {"n": 1})
    server.run("DROP TABLE u")
    server.crash_and_restart()
    assert (len(server.run("SHOW TABLES")), numbers(server, "SELECT * FROM t")) == (1, [1])


def test_a_workers_rows_are_ready_again_at_once(launch, keep):
    (gate := keep(Gate(0))).mode = "hanging"
    server = launch("CREATE TABLE t ({MaxAttempts: 1, DeadLetterTable: 'd'}); CREATE TABLE d")
    server.push("t", {"n": 1}, {"n": 2})
    server.start_worker("PUSH_TO_HTTP", "t", Url=f"http://127.0.0.1:{gate.port}")
    eventually(lambda: gate.visits)
    server.run("PAUSE WORKER t")
    server.crash_and_restart()
    assert numbers(server, "SELECT * FROM t") == [1, 2]


WEB = """
    CREATE TABLE requests; CREATE TABLE replies; CREATE TABLE copies;
    CREATE PROC FRONTEND_IO_MIX mix ({Src: 'requests', Dest: 'replies'});
    CREATE PROC MIRROR_WRITE m ({Src: 'requests', Dest: 'copies'});
    CREATE SERVER HTTP web ({Bind: '127.0.0.1:0', Table: 'requests'});
"""


def test_a_request_that_its_client_waits_on_is_not_kept_nor_is_its_late_reply(launch, keep):
    server = launch(WEB)
    keep(http.client.HTTPConnection("127.0.0.1", server.port_of("HTTP"))).request("GET", "/")
    [copy] = server.run("PEEK * FROM copies WAIT 9000")
    server.crash_and_restart()
    server.push("replies", {"u_reply_id": copy["u_id"]})
    assert [server.status(name)["Ready"] for name in ("requests", "copies", "replies")] == [0, 1, 0]


def test_a_request_that_was_answered_automatically_is_kept(launch, keep):
    server = launch(WEB + "CREATE PROC AUTO_REPLY ok ({Src: 'requests', Dest: 'replies'})")
    (client := keep(http.client.HTTPConnection("127.0.0.1", server.port_of("HTTP")))).request(
        "GET", "/"
    )
    assert client.getresponse().status == 200
    server.crash_and_restart()
    assert server.status("requests")["Ready"] == 1


def test_the_folder_is_private_locked_and_holds_rows_as_stored(launch, tmp_path):
    server = launch("CREATE TABLE t")
    server.run(
        "CREATE PROC ENCRYPT_WRITE e ({Src: 't', EncryptFields: 'card', EncryptKey: 'sesame'})"
    )
    server.push("t", {"card": "4242-4242", "name": "in the clear"})
    folder = tmp_path / "uniform-data/test"
    modes = {stat.S_IMODE(path.stat().st_mode) for path in (folder, *folder.iterdir())}
    data = (folder / "00000001.journal").read_bytes()
    assert modes == {0o700, 0o600}
    assert [word in data for word in (b"in the clear", b"4242-4242", b"sesame")] == [
        True,
        False,
        False,
    ]
    assert "another Uniform is using" in run_once(tmp_path, "--data-dir", folder).stderr


def test_disk_use_follows_the_rows_that_are_left(launch, tmp_path):
    def disk_bytes():
        return server.figure("Journal_bytes")

    server = launch("CREATE TABLE t ({Size: 100000})")
    server.push("t", *({"n": n, "s": "x" * 1000} for n in range(20_000)))
    assert disk_bytes() > 20_000_000
    server.run("DELETE FROM t LIMIT 19990")
    eventually(lambda: disk_bytes() < 20_000)
    assert (
        sum(path.stat().st_size for path in tmp_path.glob("uniform-data/test/0*")) == disk_bytes()
    )
    server.crash_and_restart()
    assert numbers(server, "SELECT n FROM t") == list(range(19_990, 20_000))


def test_only_a_playbook_is_journalled_unless_flags_say_otherwise(tmp_path):
    script = "CREATE TABLE t; RPUSH t '{}'; LLEN t;"
    (tmp_path / "p.uniform").write_text(script)
    for arguments in ([], ["-c", "p.uniform", "--memory"], ["check", "p.uniform"]):
        done = run_once(tmp_path, *arguments, script=script)
        assert "check" in arguments or "rows live in memory only" in done.stderr
    assert [path.name for path in tmp_path.iterdir()] == ["p.uniform"]
    lengths = [run_once(tmp_path, "--data-dir", "d", script=script).stdout for _ in range(2)]
    assert [json.loads(line)["length"] for line in lengths] == [1, 2]
    assert "--fsync needs a journal" in run_once(tmp_path, "--fsync", "always").stderr


def test_a_daemon_keeps_the_lock_and_reports_a_bad_folder_before_it_forks(launch, tmp_path):
    server = launch("CREATE TABLE t", command=(TWISTD, "-n", "--pidfile=", "uniform"))
    server.push("t", {"n": 1})
    second = [TWISTD, "uniform", "-c", "test.uniform"]
    done = subprocess.run(second, cwd=tmp_path, text=True, capture_output=True)
    assert (done.returncode, "another Uniform is using" in done.stderr) == (1, True)
    server.crash_and_restart()
    assert numbers(server, "RPOP t") == [1]


def test_a_kill_in_the_middle_of_a_long_job_leaves_all_of_its_rows_or_none(launch):
    server = launch("CREATE TABLE t ({Size: 100000}); CREATE TABLE u;")
    server.run("CREATE INDEX i ({Table: 't', Key: 'n'})")
    server.push("t", *({"n": n} for n in range(100_000)))
    server.socket().sendall(b"DELETE FROM t\r\n")
    # The journal is written and synced while the job is paused.
    for n in range(60):
        server.push("u", {"n": n})
    server.crash_and_restart()
    assert server.run_words("LLEN", "t") in (0, 100_000)
    assert server.run_words("LLEN", "u") == 60


def test_the_changes_of_a_long_job_all_return(launch):
    server = launch("CREATE TABLE t ({Size: 50000});")
    server.push("t", *({"n": n} for n in range(50_000)))
    assert server.run("DELETE FROM t WHERE n < 20000") == 20_000
    server.run("SELECT n FROM t WHERE n < 49990 LEASE 900000")
    server.crash_and_restart()
    assert server.status("t")["Leased"] == 29_990
    assert numbers(server, "SELECT n FROM t") == list(range(49_990, 50_000))
