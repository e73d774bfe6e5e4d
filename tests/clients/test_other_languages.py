"""Node and PHP clients. Each script pushes the same two rows, pops them, and pops once more."""

import json
from pathlib import Path

import pytest

from tests.support.programs import missing, output_of, program

HERE = Path(__file__).parent


def check(printed):
    result = json.loads(printed)
    rows = [(row["n"], row["s"]) for row in result["rows"]]
    assert (rows, result["empty"]) == ([(1, "it's \N{GRINNING FACE}"), (2, None)], True)


@pytest.mark.parametrize("package", ["ioredis", "redis", "mysql2"])
def test_node(server, table, package):
    node = program("node")
    if not (HERE / "node_modules" / package).exists():
        missing(f"the npm package {package} (make node-clients)")
    port = server.mysql_port if package == "mysql2" else server.resp_port
    check(output_of(node, HERE / f"scripts/{package}.js", port, table))


@pytest.mark.parametrize(
    ("script", "mode"), [("pdo", "emulated"), ("pdo", "native"), ("mysqli", "")]
)
def test_php(server, table, script, mode):
    php = program("php")
    if "mysqli" not in output_of(php, "-m"):
        missing("PHP's MySQL extension")
    check(output_of(php, HERE / f"scripts/{script}.php", server.mysql_port, table, mode))
