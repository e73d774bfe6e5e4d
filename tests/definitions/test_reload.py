"""Reloads of a real server, by each way of asking for one."""

import json
import os
import signal
import socket
import threading
from itertools import count

import pytest
import redis

from tests.journal.test_restarts import run_once
from tests.support.certificates import Authority
from tests.support.process import SERVERS, TWISTD, UNIFORM, eventually, free_port, is_listening
from tests.workers.stand_ins import WebService


def edit(server, playbook):
    (server.folder / "test.uniform").write_text(SERVERS + playbook)


def listener(port, name="extra", protocol="REDIS", host="127.0.0.1"):
    return f"CREATE SERVER {protocol} {name} ({{Bind: '{host}:{port}'}});"


@pytest.mark.parametrize(
    "command", [[UNIFORM], [TWISTD, "-n", "--pidfile=", "uniform"]], ids=["uniform", "twistd"]
)
def test_sighup_reloads_and_a_bad_playbook_is_only_logged(launch, command):
    server = launch("CREATE TABLE t", command=command)
    edit(server, "CREATE TABLE t ({Sise: 5})")
    server.process.send_signal(signal.SIGHUP)
    eventually(
        lambda: "nothing has changed: test.uniform:5:18: unknown option Sise" in server.stderr
    )
    edit(server, "CREATE TABLE t ({Size: 5})")
    server.process.send_signal(signal.SIGHUP)
    eventually(lambda: "playbook: reloaded" in server.stderr)
    assert server.status("t")["Size"] == 5
    assert "playbook: alter table t: Size 1000 -> 5" in server.stderr


def test_the_commands_find_the_service_and_say_what_they_do(launch):
    def said(command):
        done = run_once(server.folder, command)
        return done.returncode, done.stdout, done.stderr.partition(": ")[2]

    server = launch("CREATE TABLE t")
    edit(server, "CREATE TABLE u")
    assert said("diff") == said("reload") == (0, "create table u\ndrop table t\n", "")
    assert said("diff") == (0, "nothing to change\n", "")
    edit(server, "RPUSH v 'a'")
    assert said("reload") == (1, "", "test.uniform:5:7: Table 'v' doesn't exist\n")


LOADED = """
    CREATE TABLE jobs ({Size: %d}); CREATE TABLE intake; CREATE TABLE held;
    CREATE PROC DEFLECT_WRITE %s ({Src: 'intake', Dest: 'jobs', Patch: {round: %d}});
    START WORKER PUSH_TO_HTTP w ({Table: 'jobs', Url: '%s',
        FrequencyMs: 0, Burst: 20, Concurrency: 4});
"""


def test_reloads_under_load_lose_and_repeat_nothing(launch, keep):
    def playbook(round):
        return LOADED % (10**6 + round, f"proc{round}", round, hooks[round % 2].url)

    def push():
        client = server.redis(retry=None)
        for n in count():
            client.rpush("intake", json.dumps({"n": n}))
            pushed.append(n)
            eventually(lambda n=n: n < 100 + sum(len(hook.accepted) for hook in hooks))
            if is_over.is_set():
                return

    hooks, pushed, is_over = [keep(WebService()) for _ in range(2)], [], threading.Event()
    server = launch(playbook(0))
    server.push("held", {"n": 1})
    [leased] = server.run("SELECT * FROM held LEASE 600000")
    (waiter := server.socket()).sendall(b"BLPOP held 0\r\n")
    (pusher := threading.Thread(target=push)).start()
    for round in range(1, 7):
        hook, seen = hooks[1 - round % 2], len(hooks[1 - round % 2].accepted)
        eventually(lambda hook=hook, seen=seen: len(hook.accepted) > seen + 10)
        edit(server, playbook(round))
        assert len(server.run("RELOAD")) == 4
    assert pusher.is_alive()
    is_over.set()
    pusher.join()
    eventually(lambda: server.status("jobs")["Acked"] == len(pushed))
    rows = [json.loads(body) for hook in hooks for body in hook.accepted]
    assert sorted(row["n"] for row in rows) == pushed
    assert all("round" in row for row in rows)
    assert server.run(f"NACK held '{leased['u_receipt']}'") == 1
    assert b'"n": 1' in waiter.recv(1000)
    # One for the test's statements, one for the waiter and one for the pushes.
    assert [each["Accepted"] for each in server.run("SHOW SERVERS LIKE 'r'")] == [3]


def test_a_server_moves_is_renamed_and_goes_without_dropping_its_clients(launch):
    def reload(playbook):
        edit(server, playbook)
        server.run("RELOAD")
        client.sendall(b"PING\r\n")
        assert client.recv(99) == b"+PONG\r\n"
        return [is_listening(port) for port in ports]

    ports = [free_port(), free_port()]
    server = launch(listener(ports[0]))
    client = server.socket(eventually(lambda: is_listening(ports[0]) and ports[0]))
    assert reload(listener(ports[1])) == [False, True]
    assert reload(listener(ports[1], host="localhost")) == [False, True]
    assert reload(listener(ports[1], "renamed", "MYSQL")) == [False, True]
    assert b"Uniform" in server.socket(ports[1]).recv(99)
    taken = server.keep(socket.create_server(("127.0.0.1", 0)))
    with pytest.raises(redis.ResponseError, match="Address already in use"):
        reload(listener(ports[1]) + listener(taken.getsockname()[1], "other"))
    assert b"Uniform" in server.socket(ports[1]).recv(99)
    assert reload("") == [False, False]
    server.run(f"DROP CONNECTION 127.0.0.1:{client.getsockname()[1]}")
    assert client.recv(99) == b""


def test_what_was_set_up_live_serves_again_after_a_crash(launch, keep):
    hook, port = keep(WebService()), free_port()
    server = launch(env=os.environ | {"BIND": f"127.0.0.1:{port}"})
    server.run("CREATE TABLE t")
    server.run("CREATE SERVER REDIS live ({Bind: {Env: 'BIND'}})")
    server.start_worker("PUSH_TO_HTTP", "t", Url=hook.url + "/hook", Headers={"Key": "token"})
    server.crash_and_restart()
    eventually(lambda: is_listening(port))
    keep(redis.Redis("127.0.0.1", port)).rpush("t", "{}")
    [request] = eventually(lambda: hook.requests)
    assert (request.target, request.headers["Key"]) == ("/hook", "token")


def test_a_live_server_that_cannot_listen_is_named_and_can_be_dropped(launch):
    server, port = launch(), free_port()
    server.run(listener(port))
    server.kill()
    with socket.create_server(("127.0.0.1", port)):
        refused = run_once(server.folder, "-c", "test.uniform").stderr
        assert refused.startswith("server extra, which is not in the playbook: cannot listen")
        server.start(SERVERS + "DROP SERVER IF EXISTS extra")
    assert len(server.run("SHOW SERVERS")) == 3


def test_without_a_playbook_procs_hold_but_nothing_is_served_or_delivered(launch, keep):
    hook = keep(WebService())
    server = launch(
        "CREATE TABLE t; CREATE TABLE u; CREATE PROC DEFLECT_WRITE p ({Src: 'u', Dest: 't'})"
    )
    server.start_worker("PUSH_TO_HTTP", "t", Url=hook.url)
    server.kill()
    script = "RPUSH u 'a'; SLEEP 50; LLEN t; RELOAD"
    done = run_once(server.folder, "--data-dir", "uniform-data/test", script=script)
    assert (done.stdout, hook.requests, "listening" in done.stderr) == ('{"length":1}\n', [], False)
    assert "no playbook to reload" in done.stderr
    server.start()
    eventually(lambda: hook.requests)


def test_a_script_on_standard_input_runs_again_on_its_folder(tmp_path):
    script = """
        DROP TABLE IF EXISTS t; CREATE TABLE t; CREATE USER a ({Password: 'a', Role: 'admin'});
        CREATE PROC ENCRYPT_WRITE e ({Src: 't', EncryptFields: 'n', EncryptKey: 'k'});
        CREATE PROC DECRYPT_ON_READ d ({Src: 't', DecryptFields: 'n', DecryptKey: 'k'});
        INSERT INTO t (n) VALUES (1), (2);
        START WORKER PUSH_TO_STDOUT w ({Table: 't', Query: 'SELECT n FROM t', MaxRuns: 1});
    """
    runs = [run_once(tmp_path, "--data-dir", "d", script=script) for _ in range(2)]
    assert [(each.returncode, each.stdout) for each in runs] == [(0, '{"n":1}\n')] * 2


def test_a_reload_waits_for_a_playbook_that_has_more_to_define(launch):
    server = launch("SLEEP 600000; CREATE TABLE t; LLEN t")
    with pytest.raises(redis.ResponseError, match="still running"):
        server.run("RELOAD")


def test_a_reload_takes_up_a_certificate_that_was_renewed_in_its_file(launch, tmp_path, keep):
    port, pem = free_port(), Authority(tmp_path).pem
    server = launch(f"CREATE SERVER REDIS tls ({{Bind: '127.0.0.1:{port}', TlsCert: '{pem}'}})")
    renewed = Authority(tmp_path)
    server.run("RELOAD")
    assert keep(redis.Redis("127.0.0.1", port, ssl=True, ssl_ca_certs=renewed.file)).ping()


def test_a_playbook_that_came_through_a_pipe_is_not_reloaded_as_an_empty_one(launch):
    server = launch("CREATE TABLE t")
    (path := server.folder / "test.uniform").unlink()
    # As /dev/stdin or the shell's <(...) is, once it has been read.
    path.symlink_to(os.devnull)
    with pytest.raises(redis.ResponseError, match="not an ordinary file"):
        server.run("RELOAD")
    assert server.status("t")


def test_a_file_that_is_being_saved_is_not_taken_for_the_removal_of_everything(launch):
    server = launch("CREATE TABLE t")
    (server.folder / "test.uniform").write_text("")
    with pytest.raises(redis.ResponseError, match="uniform: it is empty"):
        server.run("RELOAD")
    assert server.status("t")


def test_a_start_does_not_take_an_emptied_file_for_a_removal(tmp_path):
    def start():
        return run_once(tmp_path, "-c", "books", "--data-dir", "data")

    (books := tmp_path / "books").mkdir()
    (books / "a.uniform").write_text("CREATE TABLE t")
    (books / "b.uniform").write_text("CREATE TABLE u")
    (books / "placeholder.uniform").write_text("")
    assert [start().returncode, start().returncode] == [0, 0]
    (books / "b.uniform").write_text("")
    refused = start()
    assert refused.returncode == 1
    assert "books/b.uniform, books/placeholder.uniform: each is empty" in refused.stderr
    assert '"u"' in run_once(tmp_path, "--data-dir", "data", script="SHOW TABLES").stdout


def test_a_script_gives_its_key_again_also_with_if_not_exists(tmp_path):
    script = """
        CREATE TABLE IF NOT EXISTS t;
        CREATE PROC ENCRYPT_WRITE IF NOT EXISTS e ({Src: 't', EncryptFields: 'n', EncryptKey: 'k'});
        INSERT INTO t (n) VALUES (1); LLEN t;
    """
    runs = [run_once(tmp_path, "--data-dir", "d", script=script) for _ in range(2)]
    assert [json.loads(each.stdout)["length"] for each in runs] == [1, 2]


def test_a_script_does_not_start_a_server_without_an_option_that_cannot_be_read(
    tmp_path, monkeypatch
):
    script = "CREATE SERVER REDIS IF NOT EXISTS r ({Bind: '127.0.0.1:0', TlsCert: {Env: 'CERT'}});"
    monkeypatch.setenv("CERT", str(Authority(tmp_path).pem))
    assert "listening" in run_once(tmp_path, "--data-dir", "d", script=script + "SHUTDOWN").stderr
    monkeypatch.delenv("CERT")
    said = run_once(tmp_path, "--data-dir", "d", script=script + "SHUTDOWN").stderr
    assert ("CERT is not set" in said, "listening" in said) == (True, False)
