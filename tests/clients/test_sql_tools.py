"""ORMs and other SQL tools, as they come. Each script makes a table, lists tables, inserts in every
way that its tool documents, looks through a PeekOnly server, and takes the jobs."""

import os
import sys
from pathlib import Path

import pexpect
import pytest

from tests.support.process import SERVERS, Server
from tests.support.programs import missing, output_of, program

SCRIPTS = Path(__file__).with_name("scripts")
JDBC_DRIVER = Path("/usr/share/java/mariadb-java-client.jar")
BROWSE = 'CREATE SERVER MYSQL peek ({"Bind": "127.0.0.1:0", "PeekOnly": true});'


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    server = Server(tmp_path_factory.mktemp("server"), SERVERS + BROWSE)
    yield server
    assert server.stop() == 0


def check(server, table, *command):
    browse = server.run("SHOW SERVERS LIKE 'peek'")[0]["Address"].rpartition(":")[2]
    assert output_of(*command, server.mysql_port, browse) == "done\n"
    status = server.status(table)
    assert (status["Ready"], status["Popped"] > 0) == (0, True)


@pytest.mark.parametrize("tool", ["django", "sqlalchemy", "pandas"])
def test_python(server, tool):
    check(server, f"{tool}_job", sys.executable, SCRIPTS / f"{tool}_jobs.py")


@pytest.mark.parametrize("tool", ["sequelize", "knex", "mysql2"])
def test_node(server, tool):
    if not SCRIPTS.with_name("node_modules").joinpath(tool).exists():
        missing(f"the npm package {tool} (make node-clients)")
    check(server, f"{tool}_jobs", program("node"), SCRIPTS / f"{tool}_jobs.js")


def test_jdbc(server):
    if not JDBC_DRIVER.exists():
        missing("MariaDB's JDBC driver")
    java = program("java"), "-XX:TieredStopAtLevel=1", "-cp", JDBC_DRIVER
    check(server, "jdbc_jobs", *java, SCRIPTS / "JdbcJobs.java")


def test_mycli(server, tmp_path):
    """On a terminal, where it also reads every table's columns, to complete their names."""
    server.run("CREATE TABLE mycli_jobs (id INT AUTO_INCREMENT PRIMARY KEY, flavour TEXT)")
    server.run("INSERT INTO mycli_jobs (flavour) VALUES ('first')")
    arguments = ["-h", "127.0.0.1", "-P", str(server.mysql_port), "-u", "a", "--no-warn", "app"]
    environment = {"HOME": str(tmp_path), "PATH": os.environ["PATH"], "PAGER": "cat"}
    environment |= {"TERM": "xterm", "LANG": "C.UTF-8", "PROMPT_TOOLKIT_NO_CPR": "1"}
    how = {"env": environment, "timeout": 60, "encoding": "utf-8", "dimensions": (50, 1000)}
    with pexpect.spawn(program("mycli"), arguments, **how) as terminal:
        for typed, shown in [
            ("", "app>"),
            ("INSERT INTO mycli_jobs SET flavour = UPPER('second');\r", "1 row affected"),
            ("\\dt\r", "Ready.*mycli_jobs"),
            ("status\r", "Uptime"),
            ("SELECT flavour FROM mycli_jobs LIMIT 1;\r", "first"),
            ("SELECT * FROM mycli_jobs WHERE mycli_jobs.u_cr\t", "eated_at"),
        ]:
            terminal.send(typed)
            terminal.expect(shown)
    assert server.run("PEEK id, flavour FROM mycli_jobs") == [{"id": 2, "flavour": "SECOND"}]
