"""The page says what is wrong now, and no more than it knows."""

from functools import partial

import pytest
import redis

from tests.dashboard.page import MARKUP, address_of, dead_letter, options
from tests.support.process import free_port
from tests.workers.stand_ins import WebService

# So that only one xdist worker starts a browser.
pytestmark = pytest.mark.xdist_group("browser")


def stuck_worker(server, table, **more):
    server.push(table, {"n": 1})
    url = f"http://127.0.0.1:{free_port()}/"
    server.start_worker("PUSH_TO_HTTP", table, **{"Url": url, "RetryDelayMs": 600_000} | more)


def test_a_workers_alert_clears_when_deliveries_succeed(page, serve, keep):
    server, web = serve("CREATE TABLE jobs; RPUSH jobs 'a'"), keep(WebService())
    web.answer = lambda request: (503, b"")
    server.start_worker("PUSH_TO_HTTP", "jobs", Url=web.url, Retries=10_000)
    page.open(server)
    page.sees(".alerts", "worker jobs: the destination answered 503")
    page.sees("#health.critical", "1 critical alert")
    web.answer = lambda request: (200, b"")
    page.sees("#health.good", "healthy")
    assert page.texts(".alerts") == []


def test_a_retry_after_shows_until_when(page, serve, keep):
    server, web = serve("CREATE TABLE jobs; RPUSH jobs 'a'"), keep(WebService())
    web.answer = lambda request: (429, b"", ("Retry-After", 3000))
    server.start_worker("PUSH_TO_HTTP", "jobs", Url=web.url)
    page.open(server)
    page.sees(".alerts", "429 Too Many Requests, and asked for a pause; next try at")
    page.sees(".until", "(in 49 min)")
    page.sees(".card.worker.critical", "throttled")


def test_a_stopped_service_is_not_answering(page, serve):
    server = serve()
    page.open(server)
    page.sees("#health", "healthy")
    with server.stopped():
        page.sees("#health.critical", "not answering", hurries=False)
    page.sees("#health", "healthy")
    assert page.texts("#fault") == []


def test_figures_look_stale_once_the_connection_is_lost(page, serve):
    server = serve("CREATE TABLE jobs; RPUSH jobs 'a'")
    page.open(server, "#/tables/jobs")
    page.sees(".tiles", "0/s")
    page.sees(".chart")
    server.kill()
    page.sees("#fault", "The service is not answering. The figures are from ")
    assert "/s" not in page.texts(".tiles")[0]
    page.sees("figcaption", "at ")
    assert float(page.sees("main").value_of_css_property("opacity")) < 0.7
    page.click("button", "Delete all")
    page.sees("main .notice", "The service is not answering.")


def test_running_out_of_memory_is_an_alert_until_rows_are_taken(page, serve):
    server = serve("CREATE TABLE t ({Size: 999999})", "--memory", "--max-memory=128M")
    push = partial(server.run_words, "RPUSH", "t", *["x" * 10_000] * 20)
    while not server.run("SHOW ALERTS"):
        push()
    page.open(server)
    page.sees(".alerts .warning", "of the 128 MiB of --max-memory are in use")
    with pytest.raises(redis.ResponseError, match="Out of memory"):
        list(iter(push, None))
    page.sees(".alerts .critical", "service: Out of memory")
    server.run("TRUNCATE t")
    page.sees("#health", "healthy")


def test_a_full_buffer_and_a_failing_proc_are_alerts(page, serve):
    server = serve(f"""
        CREATE TABLE front ({{BufferSize: 1}}); CREATE PROC BUFFER_CATCH catch ({{Src: 'front'}});
        CREATE TABLE zipped;
        CREATE PROC GUNZIP_WRITE `{MARKUP}` ({{Src: 'zipped', GunzipFields: 'u_body'}});
    """)
    page.open(server)
    page.sees("#health", "healthy")
    server.push("front", {})
    with pytest.raises(redis.ResponseError):
        server.push("zipped", {"u_body": "H4sIAAAA"})
    page.sees(".alerts .critical", "table front: its front buffer is full")
    page.click(".alerts .warning a", f"proc {MARKUP}")
    page.sees("h2", MARKUP)
    page.sees("pre", "gzip")


def test_a_workers_alert_comes_before_dead_letters_and_every_alert_opens(page, serve):
    names = [f"dead{n}" for n in range(4)] + [MARKUP]
    server = serve("".join(f"CREATE TABLE `{name}`;" for name in [*names, "jobs"]))
    for name in names:
        server.push(name, dead_letter())
    stuck_worker(server, "jobs")
    page.open(server)
    page.sees(".alerts li:first-child", "worker jobs")
    page.click("a", "1 more alert")
    page.lists(".alerts a", ["worker jobs", *(f"table {name}" for name in sorted(names))])
    page.click(".alerts a", MARKUP)
    page.sees("#rows .error", "it failed")
    page.go("#/alerts")
    page.click(".alerts a", "worker jobs")
    page.sees(".tiles", "retrying")


def test_dead_letters_can_be_redriven_without_seeing_their_worker(page, serve, keep):
    server = serve("CREATE TABLE jobs; CREATE TABLE failed")
    server.push("jobs", {"poison": 1}, {"poison": 2})
    server.start_worker("PUSH_TO_HTTP", "jobs", Url=keep(WebService()).url, DestTable="failed")
    server.await_worker("jobs", Diverted=2)
    server.run("PAUSE WORKER jobs")
    server.run("CREATE USER root ({Password: 'r', Role: 'admin'})")
    server.run("CREATE USER ann ({Password: 'a', Role: 'readwrite', Tables: 'jobs, failed'})")
    page.open(server, login="ann:a")
    page.click(".alerts a", "table failed")
    page.click(".preview", '"poison": 1')
    page.click("#actions button:first-child", "Redrive")
    page.confirm("Redrive 1 row", "Redrove 1 row.")

    server.run("DROP WORKER jobs")
    server.run("DROP USER ann")
    page.open(server, "?again", login="root:r")
    page.sees(".alerts", "table failed: 1 dead letter")
    page.click(".alerts a")
    page.click("button", "Redrive all")
    page.confirm("Redrive 1 row", "Redrove 1 row.")
    assert server.run("SELECT poison FROM jobs") == [{"poison": 1}, {"poison": 2}]


def test_a_changed_password_and_no_visible_tables_say_so(page, serve):
    server = serve("CREATE TABLE jobs")
    server.run(f"CREATE USER ann {options(Password='a', Role='read', Tables='mail*')}")
    page.open(server, login="ann:a")
    page.sees("main", "No table matches the Tables option of user ann.")
    server.run("ALTER USER ann ({Password: 'b'})")
    page.sees("#health", "logged out")
    page.sees("#fault", "Your login is not accepted. Reload the page to log in again.")


def test_a_table_that_is_dropped_or_hidden_leaves_a_notice_and_no_rows(page, serve):
    server = serve(f"CREATE TABLE `{MARKUP}`; CREATE TABLE mail; RPUSH mail 'letter'")
    server.push(MARKUP, {"n": "secret"})
    server.run("CREATE USER ann ({Password: 'a', Role: 'read'})")
    page.open(server, address_of("tables", MARKUP), "ann:a")
    page.sees(".preview", "secret")
    server.run(f"DROP TABLE `{MARKUP}`")
    page.sees("main .notice", "There is no such table.")
    assert page.texts(".preview, .tiles") == []
    page.go("#/tables/mail")
    page.sees(".preview", "letter")
    server.run("ALTER USER ann ({Role: 'write'})")
    page.sees("main", "You may not read this table's rows.")
    assert page.texts(".preview") == []
    server.run("ALTER USER ann ({Tables: 'other'})")
    page.sees("main .notice", "is not yours to see")
