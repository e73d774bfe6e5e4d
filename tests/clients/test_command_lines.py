"""redis-cli and the mariadb client."""

import json
import subprocess

import pytest

from tests.support.programs import output_of, program
from tests.support.wire import resp


@pytest.fixture
def redis_cli(server):
    command = (program("redis-cli"), "-h", "127.0.0.1", "-p", server.resp_port)
    return lambda *words, stdin=b"": output_of(*command, *words, stdin=stdin)


@pytest.fixture
def mariadb(server):
    address = ("--no-defaults", "--host=127.0.0.1", f"--port={server.mysql_port}", "--skip-ssl")
    command = (program("mariadb"), *address, "--batch", "--skip-column-names")
    return lambda *words, stdin=b"": output_of(*command, *words, stdin=stdin)


@pytest.mark.parametrize("version", ["-2", "-3"])
def test_redis_cli_pushes_and_pops(redis_cli, table, version):
    assert redis_cli(version, "RPUSH", table, '{"a": "x y"}', '{"a": 2}', "plain") == "3\n"
    assert redis_cli(version, f"SELECT a FROM {table} WHERE a = 'x y'") == '{"a":"x y"}\n'
    assert json.loads(redis_cli(version, "SELECT", "*", "FROM", table, "LIMIT", 1))["a"] == 2
    assert redis_cli(version, stdin=f"RPOP {table}\n".encode()) == "plain\n"


def test_redis_cli_pipe(redis_cli, server, table):
    pushes = b"".join(resp("RPUSH", table, n) for n in range(20_000))
    printed = redis_cli("--pipe", stdin=pushes + f"RPUSH {table} 'in line'\n".encode())
    assert "errors: 0, replies: 20001" in printed
    assert server.redis().lrange(table, -2, -1) == [b"19999", b"in line"]


def test_mariadb_pushes_and_pops(mariadb, table):
    script = f"INSERT INTO {table} (n, s) VALUES (1, 'a;b'), (2, NULL); SELECT n, s FROM {table}"
    assert mariadb("--password=any", "-e", script) == "1\ta;b\n2\tNULL\n"
    assert mariadb("-e", f"SELECT * FROM {table}") == ""


def test_mariadb_use_status_and_metadata(mariadb):
    script = b'use shop\nstatus\n/* METADATA ({"env": "live"}); */ SHOW METADATA;\n'
    printed = mariadb("--comments", stdin=script)
    assert "Current database:\tshop" in printed
    assert printed.endswith("live\n")


def test_mariadb_sends_a_lone_metadata_comment_with_the_next_one(mariadb):
    script = b"""/* METADATA ({"env": "live"}); */
        /* METADATA ({"env": "test"}); */ SHOW METADATA;
        SHOW METADATA;"""
    assert mariadb("--comments", stdin=script) == "test\nlive\n"


def test_a_dump_cannot_empty_a_table(server, table):
    server.redis().rpush(table, "kept")
    address = ("--no-defaults", "--host=127.0.0.1", f"--port={server.mysql_port}")
    dump = [program("mariadb-dump"), *address, "--force", "--skip-lock-tables", "uniform", table]
    assert subprocess.run(dump, capture_output=True, timeout=60).returncode != 0
    assert server.status(table)["Ready"] == 1


def test_a_latin1_client_sends_only_ascii_until_it_sets_names(server, table):
    def insert(name, first=b""):
        where = ["--no-defaults", "-h127.0.0.1", f"-P{server.mysql_port}"]
        command = [program("mariadb"), *where, "--default-character-set=latin1"]
        statement = first + b"INSERT INTO %b (n) VALUES ('%b')" % (table.encode(), name)
        return subprocess.run(command, input=statement, capture_output=True, check=False).stderr

    assert b"SET NAMES utf8mb4" in insert("José".encode("latin-1"))
    insert(b"Jo")
    insert("José".encode(), b"SET NAMES utf8mb4;")
    assert server.run(f"SELECT n FROM {table} LIMIT 9") == [{"n": "Jo"}, {"n": "José"}]


def test_a_latin1_clients_parameters_are_held_to_ascii_too(server, table):
    script = f"""
        $db = new PDO("mysql:host=127.0.0.1;port={server.mysql_port};charset=latin1", "u");
        $db->setAttribute(PDO::ATTR_EMULATE_PREPARES, false);
        $insert = $db->prepare("INSERT INTO {table} (n) VALUES (?)");
        $insert->execute(["Jo"]);
        try {{ $insert->execute(["Jos\\xe9"]); }} catch (PDOException $e) {{ echo $e; }}
    """
    assert "SET NAMES utf8mb4" in output_of(program("php"), "-r", script)
    assert server.run(f"SELECT n FROM {table} LIMIT 9") == [{"n": "Jo"}]
