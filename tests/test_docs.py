"""The manual's examples run, against real servers on free ports, and print what they show."""

import json
import os
import re
import shutil
import subprocess
from contextlib import contextmanager
from pathlib import Path
from urllib.request import ProxyHandler, build_opener

import pytest
import redis

from benchmarks import chart
from tests.support import services
from tests.support.manual import FENCED, PAGES, PATHS, blocks, sections
from tests.support.process import ROOT, UNIFORM, Server, free_port
from tests.support.programs import output_of, program
from uniform.grammar.parsing.scripts import ScriptSplitter

SHOWN_ROWS = re.compile(r"((?:^-- \{.*\n)+)", re.MULTILINE)
TIMESTAMP = re.compile(r"\d{4}-\d\d-\d\dT[\d:.]+Z")
ENVIRONMENT = os.environ | {"PATH": f"{Path(UNIFORM).parent}:{os.environ['PATH']}:/usr/sbin"}


def changed(text, changes):
    for old, new in changes.items():
        # An address that was missed would be dialled as the manual gives it.
        assert str(old) in text
        text = text.replace(str(old), str(new))
    return text


def run_sql(server, page, changes=None):
    """All of a page's statements, in one session. A comment such as `-- {"n": 1}` is a result."""
    run_script(server, page, changed("".join(blocks(page, "sql")), changes or {}))


def run_script(server, page, text):
    text = re.sub(r'("Bind": ")[^"]+', r"\g<1>127.0.0.1:0", text)
    pieces = SHOWN_ROWS.split(text)
    for script, shown in zip(pieces[::2], [*pieces[1::2], ""]):
        splitter = ScriptSplitter(page)
        results = [server.run(each.text) for each in (*splitter.feed(script), *splitter.finish())]
        if shown:
            assert results[-1] == [json.loads(line[3:]) for line in shown.splitlines()]


def port_named(server, name):
    return int(server.run(f"SHOW SERVERS LIKE '{name}'")[0]["Address"].rpartition(":")[2])


def bash(script, folder):
    command = ["bash", "-e", "-o", "pipefail", "-c", script]
    done = subprocess.run(
        command, cwd=folder, env=ENVIRONMENT, capture_output=True, text=True, timeout=60
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


def run_console(page, folder, changes=None):
    block = changed(*blocks(page, "console"), changes or {})
    for command, shown in re.findall(r"^\$ (.*)\n((?:[^$].*\n)*)", block, re.MULTILINE):
        printed = bash(command, folder)
        assert TIMESTAMP.sub("", printed) == TIMESTAMP.sub("", shown)


def run_python(page, changes=None):
    code, names = "".join(blocks(page, "python")), {}
    exec(changed(code, changes or {}), names)
    return names


@contextmanager
def nginx(folder, server_block):
    """Gives its URL. The block says LISTEN for its port."""
    command = (program("nginx"), "-p", folder, "-c", "nginx.conf", "-e", "stderr")
    for name in ("fastcgi_params", "fastcgi.conf"):
        shutil.copy(Path("/etc/nginx", name), folder)
    frame = services.NGINX.format(backend=0, port=0, location="").partition("    upstream")[0]
    port = free_port()
    (folder / "nginx.conf").write_text(f"{frame}{server_block.replace('LISTEN', str(port))}}}")
    with services.started(port, *command):
        yield f"http://127.0.0.1:{port}"


def fetch(url):
    with build_opener(ProxyHandler({})).open(url, timeout=20) as response:
        return response.status


@pytest.fixture
def quickstart(tmp_path):
    server = Server.of_example(tmp_path, "quickstart.uniform")
    yield server
    assert server.stop() == 0


def test_no_example_goes_unrun():
    found = {page: sorted(marked for marked, _ in FENCED.findall(PAGES[page])) for page in PAGES}
    others = {page: [m for m in marks if m not in ("", "sql")] for page, marks in found.items()}
    assert {page: marks for page, marks in others.items() if marks} == {
        "README": ["console", "sh"],
        "encryption": ["python"],  # In procs/test_write_procs.py.
        "operating": ["console", "sh"],
        "redis": ["python", "python", "sh"],
        "running": ["console"],
        "sqs": ["python"],
        "streams": ["python"],
        "testing": ["python"],
        "tutorial": ["python"],
        "web": ["nginx"],
    }


# The other pages need more than a server, and have tests below that run their statements.
_WITH_OWN_TESTS = ("README", "security", "sqs", "transfers", "tutorial", "web")


@pytest.mark.parametrize(
    "page",
    [p for p in PAGES if blocks(p, "sql") and p not in _WITH_OWN_TESTS],
)
def test_statements(own_server, page):
    run_sql(own_server, page)


def test_readme(quickstart):
    [commands] = blocks("README", "sh")
    plan = bash(commands.replace("make ", "make --dry-run "), ROOT)
    assert "uniform -c playbooks/quickstart.uniform" in plan
    changes = {
        "redis-cli": f"{program('redis-cli')} -p {quickstart.resp_port}",
        "mysql ": f"{program('mariadb')} --no-defaults --skip-ssl ",
        "-P 6400": f"-P {quickstart.mysql_port}",
    }
    run_console("README", quickstart.folder, changes)
    run_sql(quickstart, "README")


def test_tutorial(quickstart):
    for language, text in FENCED.findall(PAGES["tutorial"]):
        if language == "sql":
            run_script(quickstart, "tutorial", text)
        elif language == "python":
            run_python("tutorial", {6379: quickstart.resp_port, "WAIT 2000": "WAIT 1000"})
    run_python("tutorial", {6379: quickstart.resp_port, "WAIT 2000": "WAIT 1"})
    quickstart.await_worker("archive", Delivered=2)
    files = sorted(quickstart.folder.glob("sent-archive/*"))
    archived = "".join(path.read_text() for path in files)
    assert re.findall(r"\w+@", archived) == ["cy@", "di@"]
    [saving] = blocks("tutorial", "")
    bash(changed(saving, {".build/run/bin/": ""}), quickstart.folder)
    assert output_of(UNIFORM, "check", quickstart.folder / "mail.uniform").startswith("OK")


def test_running(tmp_path):
    run_console("running", tmp_path)
    (tmp_path / "jobs.uniform").write_text('\n\nCREATE TABLE jobs ({"Sise": 5});')
    assert [bash("! uniform check jobs.uniform 2>&1", tmp_path)] == blocks("running", "")


def test_operating(quickstart):
    run_console("operating", quickstart.folder)
    bash(*blocks("operating", "sh"), quickstart.folder)
    saved = quickstart.folder / "live.uniform"
    assert "CREATE INDEX jobs_by_kind" in saved.read_text()
    assert output_of(UNIFORM, "check", saved).startswith("OK")


def test_redis(quickstart):
    quickstart.push("jobs", {"kind": "two  words"}, {"kind": "email"})
    [command] = blocks("redis", "sh")
    command = changed(command, {"redis-cli": f"{program('redis-cli')} -p {quickstart.resp_port}"})
    assert json.loads(bash(command, quickstart.folder))["kind"] == "email"
    names = run_python("redis", {6379: quickstart.resp_port})
    assert [json.loads(row)["kind"] for row in names["rows"]] == ["two  words"]
    assert names["job"] == b'{"to": "ann@example.com"}'
    assert quickstart.run_words("EXISTS", "mail", "mail:working") == 0


def test_streams(quickstart):
    names = run_python("streams", {6379: quickstart.resp_port})
    assert names["fields"] == {b"item": b"tea", b"count": b"2"}
    assert quickstart.status("orders/billing")["Acked"] == 1


def test_sqs(own_server):
    run_sql(own_server, "sqs")
    run_python("sqs", {9324: port_named(own_server, "sqs")})
    assert own_server.run("SELECT Body FROM orders") == [{"Body": "hello"}]


def test_testing(uniform_server):
    run_python("testing")["test_orders"](uniform_server)


def test_security(launch, tmp_path, authority):
    for name in ("chain.pem", "key.pem"):
        shutil.copy(authority.pem, tmp_path / name)
    (tmp_path / "shop").write_text("from a file\n")
    server = launch("CREATE TABLE orders", env=os.environ | {"OPS_PASSWORD": "from a variable"})
    run_sql(server, "security", {"/etc/uniform": tmp_path, "REDIS r ": "REDIS tls "})
    tls = {"port": port_named(server, "tls"), "ssl": True, "ssl_ca_certs": authority.file}
    with redis.Redis("127.0.0.1", username="shop", password="from a file", **tls) as shop:
        shop.rpush("orders", "paid")
    assert server.redis(username="ops", password="from a variable").rpop("orders") == b"paid"


def test_transfers(launch):
    server = launch("CREATE TABLE event_log")
    run_sql(server, "transfers", {"db.example.com:3306": f"127.0.0.1:{server.mysql_port}"})
    server.push("events", {"n": 1})
    assert server.run("SELECT n FROM event_log WAIT 10000") == [{"n": 1}]


def test_web(own_server):
    run_sql(own_server, "web")
    assert fetch(f"http://127.0.0.1:{port_named(own_server, 'web')}/direct") == 202
    [location] = blocks("web", "nginx")
    location = changed(location, {9000: port_named(own_server, "behind_nginx")})
    with nginx(own_server.folder, f"server {{ listen 127.0.0.1:LISTEN; {location} }}") as url:
        assert fetch(f"{url}/passed") == 202
    rows = own_server.run("SELECT REQUEST_URI AS uri FROM requests")
    assert rows == [{"uri": "/direct"}, {"uri": "/passed"}]


def test_the_site_of_the_collector(launch):
    server = launch("CREATE TABLE t; CREATE SERVER FASTCGI f ({Bind: '127.0.0.1:0', Table: 't'})")
    site = (ROOT / "examples/nginx.conf").read_text()
    site = changed(site, {":8080": ":LISTEN", ":9100": f":{server.port_of('FASTCGI')}"})
    with nginx(server.folder, site) as url:
        assert fetch(f"{url}/shop.php") == 202
    assert server.run("SELECT SCRIPT_FILENAME AS f FROM t") == [{"f": "/var/www/html/shop.php"}]


@pytest.mark.parametrize("page", PAGES)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", PAGES[page]):
        path = PATHS[page].parent / target if target else PATHS[page]
        assert path.exists()
        if anchor:
            headings = sections(path.stem)
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]


def test_the_chart_shows_the_figures_on_its_page():
    drawn = chart.draw(chart.PAGE.read_text())
    assert chart.PICTURE.read_text() == drawn
    assert drawn.count('class="target"') == 37
