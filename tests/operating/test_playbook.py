"""SHOW PLAYBOOK, and the files in deploy/."""

import configparser
import re
import shlex
import subprocess

import msgspec
import pytest

from tests.support.process import ROOT, UNIFORM
from uniform.shell.knowledge import SCHEMAS
from uniform.testing import serve

EXAMPLES = sorted((ROOT / "playbooks").rglob("*.uniform"))
OPTIONS = {field.encode_name for each in SCHEMAS.values() for field in msgspec.structs.fields(each)}


def look_at(playbook):
    """What SHOW PLAYBOOK prints, and every option as the other SHOW statements give it."""
    with serve(playbook) as server:
        command = [UNIFORM, "shell", server.admin_socket, "-e", "SHOW PLAYBOOK"]
        text = subprocess.check_output(command, text=True)
        topics = ("TABLES", "INDEXES", "PROCS", "WORKERS", "SERVERS", "USERS")
        rows = [row for topic in topics for row in server.run(f"SHOW {topic}")]
    options = [{name: row[name] for name in OPTIONS & row.keys()} for row in rows]
    return re.sub(r"CREATE SERVER \w+ test_.*\n", "", text), options


@pytest.mark.parametrize("path", EXAMPLES, ids=lambda path: path.stem)
def test_every_example_is_recreated_by_what_it_shows(path, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    for name in ("CARD_KEY", "STRIPE_SECRET", "APP_SECRET"):
        monkeypatch.setenv(name, "whsec_dGVzdA==")
    text = re.sub(r'("Bind": "127\.0\.0\.1):\d+', r"\1:0", path.read_text())
    # Nothing is to be dialled, so each worker gets a port on which nothing can listen.
    text = re.sub(r'("Host": "127\.0\.0\.1):\d+', r"\1:1", text)
    shown, options = look_at(text)
    defined = re.compile(r"^(?:CREATE|START) (?:TABLE|INDEX|\w+ \w+) \w+", re.MULTILINE)
    assert sorted(defined.findall(shown.replace("`", ""))) == sorted(defined.findall(text))
    assert look_at(shown) == (shown, options)


def test_awkward_definitions_are_recreated_and_no_secret_is_shown(monkeypatch):
    monkeypatch.setenv("KEY", "from the environment")
    shown, options = look_at(r"""
        CREATE TABLE `a ``b`; CREATE TABLE `if`; CREATE TABLE `q.fifo`;
        ALTER TABLE `a ``b` ({MaxAttempts: 1, DeadLetterTable: "if"});
        ALTER TABLE `if` ({MaxAttempts: 2, DeadLetterTable: "a `b", Tags: {"k": "\"; é"}});
        CREATE PROC ENCRYPT_WRITE e ({Src: "if", EncryptFields: "x", EncryptKey: {Env: "KEY"}});
        CREATE USER ann ({Password: "hunter2", Role: "admin"});
        SET ROLE 'it''s';
        START WORKER PUSH_TO_HTTP w ({Table: "if", Url: "http://u:hunter2@127.0.0.1:1/"});
        PAUSE WORKER w;
    """)
    assert "hunter2" not in shown
    assert "from the environment" not in shown
    assert '"Paused": true' in shown
    monkeypatch.setenv("UNIFORM_USER_ANN_PASSWORD", "hunter2")
    monkeypatch.setenv("UNIFORM_WORKER_W_URL", "http://u:hunter2@127.0.0.1:1/")
    assert look_at(shown) == (shown, options)


def test_users_whose_names_are_alike_get_variables_of_their_own():
    names = ("a-b", "a_b", "A_b", "é", "ü")
    shown, _ = look_at(
        "".join(f"CREATE USER `{n}` ({{Password: 'p', Role: 'admin'}});" for n in names)
    )
    assert len(set(re.findall(r"UNIFORM_\w+", shown))) == len(names)


def test_the_systemd_units_commands_run(tmp_path):
    unit = configparser.ConfigParser(interpolation=None)
    unit.read(ROOT / "deploy/uniform.service")
    (tmp_path / "a.uniform").write_text("CREATE TABLE t; LLEN t")
    places = {
        "/opt/uniform/bin/uniform": UNIFORM,
        "/etc/uniform": tmp_path,
        "/var/lib/uniform": tmp_path / "data",
    }
    for key in ("ExecStartPre", "ExecStart"):
        command = [places.get(word, word) for word in shlex.split(unit["Service"][key])]
        printed = subprocess.check_output(command, timeout=60)
    assert printed == b'{"length":0}\n'
