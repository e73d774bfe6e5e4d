"""PUSH_TO_FASTCGI against php-fpm, and the two playbooks that serve a PHP site through queues."""

import http.client
import json
import random
from base64 import b64decode, b64encode
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from hashlib import md5
from tempfile import TemporaryDirectory

import pytest

from tests.support import services
from tests.support.process import Server
from tests.workers.conftest import AWKWARD

SITE = {
    "index.php": """<?php
        header('ETag: "abc"');
        unset($_SERVER['REMOTE_PORT'], $_SERVER['SERVER_PORT']);
        unset($_SERVER['REQUEST_TIME'], $_SERVER['REQUEST_TIME_FLOAT']);
        ksort($_SERVER);
        print_r([$_SERVER, $_GET, $_POST, $_COOKIE]);""",
    "echo.php": "<?php header('Content-Type: image/png'); readfile('php://input');",
    "cookies.php": "<?php setcookie('a', '1'); setcookie('b', 'x, y', 2000000000);",
    "redirect.php": "<?php header('Location: /index.php?from=é');",
    "gone.php": "<?php http_response_code(404); echo 'no such page';",
    "fatal.php": "<?php undefined_function();",
    "crash.php": "<?php file_put_contents('crashes', 'x', FILE_APPEND); posix_kill(getmypid(), 9);",
    "empty.php": "<?php http_response_code(204);",
    "server.php": "<?php echo json_encode($_SERVER + ['ini' => ini_get('auto_prepend_file')]);",
}
UPLOAD = random.Random(1).randbytes(5_000_000)
FORM = {"Content-Type": "application/x-www-form-urlencoded"}


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    root = tmp_path_factory.mktemp("site")
    for name, text in SITE.items():
        (root / name).write_text(text)
    return root


@pytest.fixture(scope="module")
def ports(root, fpm_port, tmp_path_factory):
    """Of an nginx that goes straight to php-fpm, and of one that goes through the queues."""
    folder = tmp_path_factory.mktemp
    collector = Server.of_example(folder("collector"), "php-collector.uniform")
    changes = {"6400": collector.mysql_port, "9000": fpm_port, "/var/www/html": root}
    puller = Server.of_example(folder("puller"), "php-puller.uniform", changes)
    location = services.php_location(root)
    with (
        services.nginx(folder("nginx"), fpm_port, location) as straight,
        services.nginx(folder("nginx"), collector.port_of("FASTCGI"), location) as queued,
    ):
        yield straight, queued
    assert puller.worker("pull")["LastError"] == ""
    assert (puller.stop(), collector.stop()) == (0, 0)


def fetch(port, method, path, body=None, headers=None):
    with closing(http.client.HTTPConnection("127.0.0.1", port, timeout=60)) as connection:
        connection.request(method, path, body, {"Host": "shop.example", **(headers or {})})
        response = connection.getresponse()
        # A reply that has been a row is sent with its length, and PHP's own is sent in chunks.
        framing = ("Date", "Content-Length", "Transfer-Encoding")
        kept = [pair for pair in response.getheaders() if pair[0] not in framing]
        return response.status, response.reason, sorted(kept, key=lambda h: h[0]), response.read()


@pytest.mark.parametrize(
    ("status", "request_"),
    [
        (
            200,
            ("GET", "/index.php?a[]=1&b=%C3%A9", None, {"Cookie": "a=1; b=2", "X-Y": b"\xc3\xa9"}),
        ),
        (200, ("POST", "/index.php", "a=1&b=2", FORM | {"Authorization": "Basic YTpi"})),
        (200, ("HEAD", "/index.php")),
        (200, ("POST", "/echo.php", UPLOAD)),
        (200, ("GET", "/cookies.php")),
        (302, ("GET", "/redirect.php")),
        (404, ("GET", "/gone.php")),
        (404, ("GET", "/missing.php")),
        (500, ("GET", "/fatal.php")),
        (204, ("DELETE", "/empty.php")),
    ],
    ids=lambda value: value if isinstance(value, int) else " ".join(value[:2]),
)
def test_the_site_answers_as_it_does_without_the_queues(ports, status, request_):
    straight, queued = (fetch(port, *request_) for port in ports)
    assert straight[0] == status
    assert queued == straight


def test_a_script_that_crashes_is_run_once_and_answered_502(ports, root):
    assert [fetch(ports[1], "POST", "/crash.php")[0] for _ in range(9)] == [502] * 9
    assert (fetch(ports[1], "GET", "/cookies.php")[0], (root / "crashes").read_text()) == (
        200,
        "x" * 9,
    )


def test_each_of_many_clients_gets_its_own_answer(ports):
    with ThreadPoolExecutor(30) as pool:
        answers = pool.map(lambda n: fetch(ports[1], "POST", "/echo.php", str(n))[3], range(300))
    assert list(map(int, answers)) == list(range(300))


@pytest.fixture
def ask(server, table, fpm_port):
    def ask(row, **options):
        replies = server.table()
        server.push(table, row)
        server.start_worker("PUSH_TO_FASTCGI", table, Port=fpm_port, ReplyTable=replies, **options)
        [reply] = server.run(f"SELECT * FROM {replies} WAIT 9000")
        return reply["Status"], b64decode(reply["u_body"])

    return ask


def test_a_row_can_choose_neither_the_script_nor_its_settings(ask, root):
    other, setting = f"{root}/gone.php", f"auto_prepend_file={root}/gone.php"
    row = dict.fromkeys(("SCRIPT_FILENAME", "PATH_TRANSLATED", "ORIG_SCRIPT_FILENAME"), other)
    row |= dict.fromkeys(("PHP_VALUE", "PHP_ADMIN_VALUE", "php_value", "Php_Value"), setting)
    row |= {"REDIRECT_URL": "/gone.php", "DOCUMENT_ROOT": "/", "SCRIPT_NAME": "/gone.php"}
    row |= {"Proxy": "evil", "HTTP_PROXY": "evil", "REQUEST_METHOD": "GET", "Note": AWKWARD}
    seen = json.loads(ask(row, ScriptFilename=f"{root}/server.php", TwoWay=True)[1])
    assert (seen["SCRIPT_FILENAME"], seen["DOCUMENT_ROOT"]) == (f"{root}/server.php", str(root))
    assert {"PHP_VALUE", "PHP_ADMIN_VALUE", "HTTP_PROXY"}.isdisjoint(seen)
    assert (seen["ini"], seen["HTTP_NOTE"].split()) == ("", AWKWARD.split())


def test_a_row_cannot_leave_the_document_root(ask, root):
    (root / "public").mkdir(exist_ok=True)
    row = {"REQUEST_METHOD": "GET", "SCRIPT_NAME": "/../server.php"}
    row |= {"SCRIPT_FILENAME": f"{root}/server.php"}
    assert ask(row, DocumentRoot=f"{root}/public") == ("404 Not Found", b"File not found.\n")


def test_parameters_beyond_one_record_arrive_whole(ask, root):
    row = {"REQUEST_METHOD": "GET"} | {f"X_{name}": name * 15_000 for name in ("Aa", "Bb", "Cc")}
    seen = json.loads(ask(row, ScriptFilename=f"{root}/server.php")[1])
    assert [len(seen[f"HTTP_X_{name}"]) for name in ("AA", "BB", "CC")] == [30_000] * 3


def test_a_row_that_is_no_request_is_posted_as_json(ask, root):
    status, body = ask({"n": 1}, ScriptFilename=f"{root}/echo.php")
    assert (status, json.loads(body)["n"]) == ("200 OK", 1)


def test_a_body_of_many_writes_reaches_a_unix_socket(server, table, tmp_path):
    (script := tmp_path / "size.php").write_text("<?php echo md5_file('php://input');")
    body = bytes(range(256)) * 20_000
    with TemporaryDirectory() as folder, services.php_fpm(tmp_path, socket=f"{folder}/fpm"):
        options = {"Host": f"{folder}/fpm", "ScriptFilename": str(script)}
        server.push(table, {"u_body": b64encode(body).decode()})
        server.start_worker(
            "PUSH_TO_FASTCGI", table, ReplyTable=(replies := server.table()), **options
        )
        [reply] = server.run(f"SELECT * FROM {replies} WAIT 60000")
    assert b64decode(reply["u_body"]).decode() == md5(body).hexdigest()
