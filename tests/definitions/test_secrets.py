"""What becomes of secrets and references over a restart."""

import shutil
import stat

import pytest

from tests.journal.test_folder import compact
from uniform.actors.journal.folder import FolderError
from uniform.grammar.errors import UniformError

ANN = "CREATE USER ann ({Password: 'from-playbook', Role: 'admin'});"
SEAL = "CREATE PROC ENCRYPT_WRITE e ({Src: 't', EncryptFields: 'n', EncryptKey: %s});"
OPEN = "CREATE PROC DECRYPT_ON_READ d ({Src: 't', DecryptFields: 'n', DecryptKey: %s});"


def files_with(service, text):
    return [name for name, data in service.on_disk.items() if text.encode() in data]


def test_only_a_password_given_live_is_written_and_only_to_its_own_file(start, tmp_path):
    service = start(ANN + "CREATE TABLE t")
    service.run("ALTER USER ann ({SecondPassword: 'given-live'})", SEAL % "'the-key'")
    service.start_worker(
        "PUSH_TO_HTTP", Url="http://127.0.0.1:1/hook-path", Headers={"K": "token"}, Paused=True
    )
    compact(service)
    texts = ("from-playbook", "the-key", "given-live", "hook-path", "token")
    assert [files_with(service, text) for text in texts] == [[], []] + [["secrets"]] * 3
    assert stat.S_IMODE((tmp_path / "data/secrets").stat().st_mode) == 0o600
    assert service.restarted().worker()["State"] == "paused"


def test_two_passwords_serve_a_rotation_and_the_old_one_is_then_forgotten(start):
    (service := start("")).run("CREATE USER a ({Password: 'old-one', Role: 'read'})")
    service.run("ALTER USER a ({Password: 'new-one', SecondPassword: 'old-one'})")
    service = service.restarted()
    assert [service.lets_in("a", each) for each in ("old-one", "new-one", "")] == [
        True,
        True,
        False,
    ]
    service.run("ALTER USER a ({SecondPassword: ''})")
    service.advance(12_000)
    assert (service.lets_in("a", "old-one"), files_with(service, "old-one")) == (False, [])


def test_a_proc_refuses_rows_until_it_has_its_key_again(start):
    service = start("CREATE TABLE t ({BufferSize: 5})")
    service.run(SEAL % "'sesame'", OPEN % "'sesame'")
    service.push("t", {"n": 1})
    service = service.restarted()
    assert service.column("SHOW PROCS", "Lacks") == [["EncryptKey"], ["DecryptKey"]]
    assert any(line.startswith("proc e: its EncryptKey was not kept") for line in service.logged)
    catch = "CREATE PROC BUFFER_CATCH c ({Src: 't'})"
    push = "INSERT INTO t (n) VALUES (2)"
    for statements in ([push], ["RPOP t"], ["SELECT * FROM t LEASE 1000"], [catch, push]):
        with pytest.raises(UniformError, match="give it with ALTER PROC"):
            service.run(*statements)
    service.run("DROP PROC c", "ALTER PROC e ({PostWaitMs: 0})")
    with pytest.raises(UniformError, match="give it with ALTER PROC"):
        service.run(push)
    service.run(
        "ALTER PROC e ({EncryptKey: 'sesame'})", "ALTER PROC d ({DecryptKey: 'sesame'})", push
    )
    assert service.column("SELECT n FROM t") == [1, 2]


def test_a_key_that_was_changed_live_does_not_go_back_to_the_playbooks(start):
    playbook = "CREATE TABLE t;" + SEAL
    start(playbook % "'first'").restarted().push("t", {"n": 1})
    (service := start()).run("ALTER PROC e ({EncryptKey: 'second'})")
    with pytest.raises(UniformError, match="not kept"):
        (service := service.restarted()).push("t", {"n": 2})
    service.reloaded(playbook % "'second'").push("t", {"n": 2})


def test_a_worker_without_its_key_takes_no_rows(start, tmp_path):
    service = start("CREATE TABLE t")
    service.start_worker(
        "PUSH_TO_FILE", FilePath=str(tmp_path / "out"), EncryptEnabled=True, EncryptKey="k"
    )
    (service := service.restarted()).push("t", {})
    service.advance(5000)
    assert (service.worker()["State"], service.status("t")["Ready"]) == ("stopped", 1)
    [alert] = service.run("SHOW ALERTS LIKE 'missing_secret'")
    assert (alert["Name"], "EncryptKey" in alert["Detail"]) == ("w", True)
    service.run("ALTER WORKER w ({EncryptKey: 'k', Paused: true})")
    assert (service.worker()["State"], service.run("SHOW ALERTS")) == ("paused", [])


def test_a_reference_is_kept_as_one_and_read_anew(start, again, tmp_path):
    (path := tmp_path / "password").write_text("first-text")
    (service := start("")).run(f"CREATE USER a ({{Password: {{File: '{path}'}}, Role: 'read'}})")
    path.write_text("second-text")
    service.run("ALTER USER a ({Role: 'write'})")
    assert service.lets_in("a", "first-text")
    service = again(service)
    assert [service.lets_in("a", each) for each in ("first-text", "second-text")] == [False, True]
    assert files_with(service, "-text") == []


def test_a_user_whose_password_cannot_be_read_is_shut_out_and_login_stays_on(start, monkeypatch):
    monkeypatch.setenv("PASSWORD", "sesame")
    (service := start("")).run("CREATE USER a ({Password: {Env: 'PASSWORD'}, Role: 'admin'})")
    monkeypatch.delenv("PASSWORD")
    assert service.reloaded().lets_in("a", "sesame")
    service = service.restarted()
    assert not any(service.lets_in("a", each) for each in ("sesame", "", "https://secret.invalid"))


def test_a_lost_file_of_secrets_brings_back_no_old_password(start, tmp_path):
    service = start(ANN + ANN.replace("ann", "bob"))
    service.run("ALTER USER ann ({Password: 'rotated'})")
    (tmp_path / "data/secrets").write_text("{")
    with pytest.raises(FolderError, match="secrets: this file is damaged"):
        service.restarted()
    (tmp_path / "data/secrets").unlink()
    for _ in range(2):
        service = service.restarted()
        assert [service.lets_in(name, "from-playbook") for name in ("ann", "bob")] == [False, True]


def test_a_folder_in_place_of_a_lost_one_gets_the_secrets_too(start, tmp_path):
    (service := start("")).run("CREATE USER a ({Password: 'sesame', Role: 'read'})")
    shutil.rmtree(tmp_path / "data")
    (tmp_path / "data").mkdir()
    compact(service)
    assert service.restarted().lets_in("a", "sesame")


def test_a_statement_cannot_name_another_definitions_secret(db):
    with pytest.raises(UniformError, match="must be text in quotes"):
        db.run("CREATE USER a ({Password: {Secret: 'abc'}, Role: 'read'})")


def test_any_option_may_come_from_the_environment(start, monkeypatch):
    texts = {
        "SIZE": "7",
        "SILENT": "true",
        "DELAY": "3",
        "TO": "u",
        "HOSTS": "a.example, b.example",
    }
    for name, text in texts.items():
        monkeypatch.setenv(name, text)
    service = start("""
        CREATE TABLE t ({Size: {Env: 'SIZE'}, Silent: {Env: 'SILENT'}, Tags: {Env: 'prod'},
            Attributes: {DelaySeconds: {Env: 'DELAY'}}});
        CREATE PROC DEFLECT_WRITE p ({Src: 't', Dest: {Env: 'TO'}}); CREATE TABLE u;
        CREATE SERVER ADMIN a ({Hosts: {Env: 'HOSTS'}});
    """)
    shown = [service.status("t")[name] for name in ("Size", "Silent", "Tags", "Attributes")]
    assert shown == [7, True, {"Env": "prod"}, {"DelaySeconds": "3"}]
    assert service.column("SHOW SERVERS", "Hosts") == [["a.example", "b.example"]]
    assert '"Size": {"Env": "SIZE"}' in service.column("SHOW PLAYBOOK", "Playbook")[0]
    service.run("ALTER TABLE u ({Size: {Env: 'SIZE'}})")
    monkeypatch.setenv("SIZE", "8")
    assert service.restarted().column("SHOW TABLES", "Size") == [8, 8]


def test_a_variable_of_the_wrong_kind_is_not_quoted(db, monkeypatch):
    monkeypatch.setenv("SIZE", "hunter2")
    with pytest.raises(UniformError, match=r"option Size must be a whole number of 1 or more$"):
        db.run("CREATE TABLE u ({Size: {Env: 'SIZE'}})")


def test_the_secret_of_a_refused_statement_is_not_kept(start):
    service = start("CREATE TABLE t")
    with pytest.raises(UniformError):
        service.run("CREATE USER a ({Password: 'refused', Role: 'admin', Tables: {Env: 'UNSET'}})")
    service.advance(12_000)
    assert b"refused" not in service.context.secrets.as_file()


def test_many_secrets_share_one_timer(db):
    def timers_after(names):
        db.run(*(f"CREATE USER {name} ({{Password: '{name}', Role: 'read'}})" for name in names))
        return len(db.clock.getDelayedCalls())

    assert timers_after("a") == timers_after("bcde")
