"""The row browser and its actions."""

import json
import socket
from base64 import b64decode, b64encode

import pytest
from selenium.webdriver.support.select import Select

from tests.dashboard.page import MARKUP, address_of, dead_letter, options
from tests.support.process import eventually, free_port
from tests.workers.stand_ins import WebService

pytestmark = pytest.mark.xdist_group("browser")

QUOTED = "'" + MARKUP.replace("'", "''") + "'"
MARKED = address_of("tables", MARKUP)


@pytest.fixture
def server(serve):
    return serve(f"CREATE TABLE jobs; CREATE TABLE `{MARKUP}`")


def held(server, table=MARKUP):
    return server.run(f"PEEK * FROM `{table}` WHERE u_state != 'reserved'")


def test_one_dead_letter_among_300_is_found_and_redriven(page, server):
    server.push(MARKUP, *(dead_letter(n=n, tag=MARKUP if n == 271 else n % 2) for n in range(300)))
    page.open(server, MARKED)
    page.sees(".range", "1 to 25 of 300")
    page.click("a", "Next")
    page.sees("tbody tr:first-child", '"n": 25,')
    page.find_rows("tag = 1")
    page.sees(".range", "1 to 25 of 149")
    page.click("a", "Next")
    page.sees("tbody tr:first-child", '"n": 51,')
    page.click("a", "Previous")
    page.sees(".range", "1 to 25 of 149")
    page.find_rows("tag = ")
    page.sees("#rows .notice.critical", "expected")
    page.find_rows(f"tag = {QUOTED}")
    page.sees(".range", "1 to 1 of 1")
    page.click(".preview", '"n": 271')
    page.sees("#json", '"n": 271')
    page.click("#actions button", "Redrive")
    page.sees("dialog h2", f"Redrive 1 row in {MARKUP}?")
    page.confirm("Redrive 1 row", "Redrove 1 row.")
    page.sees("#rows", "No row matches.")
    assert ([row["n"] for row in held(server, "jobs")], len(held(server))) == ([271], 299)


def test_a_dead_webhook_is_shown_whole_with_its_error_and_a_readable_body(page, server, keep):
    web = keep(WebService())
    server.run("CREATE SERVER HTTP web ({Bind: '127.0.0.1:0', Table: 'jobs'})")
    server.start_worker("PUSH_TO_HTTP", "jobs", Url=web.url, DestTable=MARKUP)
    body = json.dumps({"poison": "x" * 3400, "id": 2**70 + 1, MARKUP: "é end"}, ensure_ascii=False)
    head = f"POST /hook HTTP/1.1\r\nHost: a\r\nX-Note: {MARKUP}\r\nContent-Length: {len(body) + 1}"
    with socket.create_connection(("127.0.0.1", server.port_of("HTTP"))) as client:
        client.sendall(f"{head}\r\n\r\n{body}".encode())
        assert b"202" in client.recv(99)
    [row] = eventually(lambda: server.run(f"PEEK `{MARKUP}`"))
    page.open(server, MARKED)
    page.click(".preview", 'POST /hook {"poison": "xxx')
    page.sees("#error", "the destination answered 400")
    assert page.texts("#body") == [json.dumps(json.loads(body), indent=2, ensure_ascii=False)]
    assert json.loads(*page.texts("#json")) == row


def test_rows_that_a_failing_worker_holds_back_can_be_read_and_run_now(page, server):
    server.push("jobs", *({"n": n} for n in range(3)))
    url = f"http://127.0.0.1:{free_port()}/"
    server.start_worker("PUSH_TO_HTTP", "jobs", Url=url, Retries=0, RetryDelayMs=600_000)
    server.await_worker("jobs", Failed=3)
    page.open(server)
    page.click(".card.table", "0 ready, 3 delayed")
    page.sees(".alerts", "worker jobs")
    page.click(".tabs a", "Ready 0")
    page.sees("#rows", "No row is ready.")
    page.click(".tabs a", "Delayed 3")
    page.sees("tbody tr:nth-child(3) .error", "refused")
    page.click(".preview", '"n": 1')
    page.sees(".facts", "Attempts\n1")
    page.sees(".facts", "(in 39 min)")

    page.go("#/workers")
    page.click("button", "Pause")
    page.sees("tbody", "paused")
    page.browser.back()
    page.click("#actions button", "Run now")
    page.confirm("Run 1 row now", "Rescheduled 1 row.")
    page.sees(".facts", "State\nready")
    assert server.run("PEEK n FROM jobs") == [{"n": 1}]
    page.click("a", "Back to the rows")
    page.click("button", "Run all now")
    page.confirm("Run 2 rows now", "Rescheduled 2 rows.")
    assert server.status("jobs")["Ready"] == 3
    page.go("#/workers/jobs")
    page.click("button", "Resume")
    server.await_worker("jobs", Failed=6)


def test_deleting_asks_first_and_takes_no_more_than_it_said(page, server):
    server.push(MARKUP, *({"tag": MARKUP, "n": n} for n in range(3)), {"u_id": MARKUP}, {"n": 9})
    server.run(f"SELECT * FROM `{MARKUP}` WHERE n IS NULL LEASE 600000")
    page.open(server, MARKED)
    page.type("[name=where]", "n = 1")
    page.click("button", "Delete all")
    page.sees("main .notice", "Press Find first")
    page.find_rows(f"tag = {QUOTED}")
    page.sees(".range", "of 3")
    page.click("button", "Delete all")
    page.click("dialog[open] button", "Cancel")
    assert len(held(server)) == 5
    page.click("button", "Delete all")
    page.sees("dialog[open] pre", QUOTED)
    server.push(MARKUP, {"tag": MARKUP, "n": "late"})
    page.confirm("Delete 3 rows", "Deleted 3 rows.")
    assert [row.get("n") for row in held(server)] == [9, "late", None]
    page.find_rows("")
    page.click(".preview", "{}")
    page.sees(".id", MARKUP)
    page.click("#actions button", "Delete")
    page.confirm("Delete 1 row", "Deleted 1 row.")
    assert [row["n"] for row in held(server)] == [9, "late"]


def test_rows_that_share_a_u_id_are_opened_and_deleted_apart(page, server):
    rows = ({"u_id": MARKUP, "n": n, "u_created_at": f"2024-01-0{n} 09:00:00"} for n in (1, 2))
    server.push(MARKUP, *rows)
    page.open(server, MARKED)
    page.click(".preview", '"n": 2')
    page.sees("#json", '"n": 2')
    page.click("#actions button", "Delete")
    page.confirm("Delete 1 row", "Deleted 1 row.")
    assert [row["n"] for row in held(server)] == [1]


def test_a_row_that_arrives_during_a_confirmation_is_spared(page, server):
    server.push("jobs", {"n": 1})
    page.open(server, "#/tables/jobs")
    page.click("button", "Delete all")
    page.sees("dialog[open] h2", "Delete 1 row")
    server.run("SELECT * FROM jobs")
    server.push("jobs", {"n": 2})
    page.confirm("Delete 1 row", "Deleted 0 of 1 row.")
    assert [row["n"] for row in held(server, "jobs")] == [2]


def test_a_row_is_pushed_and_edited_without_losing_a_digit(page, server):
    page.open(server, MARKED)
    page.sees("#rows", "The table is empty.")
    page.click("button", "Push a test row")
    page.type("dialog[open] textarea", MARKUP)
    page.click("dialog [type=submit]")
    page.sees("dialog .notice", "this is not JSON")
    row = {MARKUP: MARKUP, "big": 2**70 + 1, "u_body": b64encode(MARKUP.encode()).decode()}
    page.type("dialog textarea", json.dumps(row))
    page.confirm("Push", "Pushed 1 row.")
    page.click(".preview", MARKUP)
    page.sees("#body", MARKUP)
    page.click("#actions button", "Edit")
    columns = page.sees("dialog[open] [name=text]").get_property("value")
    page.type("[name=text]", columns.replace('"big"', f'"new": {2**70 + 3}, "big"'))
    page.type("[name=body]", f"é{MARKUP}")
    page.confirm("Edit 1 row", "Edited 1 row.")
    page.sees("#body", f"é{MARKUP}")
    [row] = held(server)
    assert (row[MARKUP], row["big"], row["new"]) == (MARKUP, 2**70 + 1, 2**70 + 3)
    assert b64decode(row["u_body"]).decode() == f"é{MARKUP}"


def test_all_that_match_are_edited_and_redriven_to_a_chosen_table(page, server):
    server.run("CREATE TABLE dead")
    server.push("dead", *(dead_letter(n=n, u_error=MARKUP) for n in range(4)))
    page.open(server, "#/tables/dead?where=n>1")
    page.sees(".error", MARKUP)
    page.click("button", "Edit all")
    page.type("dialog[open] textarea", json.dumps({"u_id": 1}))
    page.click("dialog [type=submit]")
    page.sees("dialog .notice", "u_id is Uniform's own")
    page.type("dialog textarea", json.dumps({MARKUP: MARKUP}))
    page.confirm("Edit 2 rows", "Edited 2 rows.")
    page.click("button", "Redrive all")
    Select(page.sees("dialog[open] select")).select_by_index(1)
    page.confirm("Redrive 2 rows", "Redrove 2 rows.")
    assert [(row["n"], row[MARKUP]) for row in held(server)] == [(2, MARKUP), (3, MARKUP)]
    assert [MARKUP in row for row in held(server, "dead")] == [False, False]


def test_only_what_the_role_allows_is_offered(page, server):
    server.push(MARKUP, dead_letter(), {"u_delay_ms": 600_000})
    server.run("START WORKER CRON tick ({Table: 'jobs', Cron: '@yearly'})")
    server.run("CREATE USER ann ({Password: 'a', Role: 'admin'})")
    page.open(server, MARKED, "ann:a")
    everything = ["Redrive all", "Run all now", "Edit all", "Delete all"]
    for role, buttons in {
        "admin": ["Push a test row", *everything],
        "read": [],
        "readwrite": ["Push a test row", *everything],
        "peek": [],
        "write": ["Push a test row"],
    }.items():
        server.run(f"ALTER USER ann {options(Role=role)}")
        page.lists(".heading button, #actions button", buttons)
        assert ("Workers" in page.texts("nav a")) == (role == "admin")
        assert len(page.texts(".preview")) == (0 if role == "write" else 2)
    server.run("ALTER USER ann ({Role: 'readwrite'})")
    page.click(".preview")
    page.lists("#actions button", ["Redrive", "Edit", "Delete"])
    server.run("ALTER USER ann ({Role: 'read'})")
    page.lists("#actions button", [])


def test_a_slow_answer_never_lands_under_another_tables_name(page, server):
    server.push(MARKUP, {"from": "slow"})
    server.push("jobs", {"from": "jobs"})
    page.open(server, "#/tables")
    page.js("""
        const real = fetch;
        window.fetch = async (url, options) => {
          const response = await real(url, options);
          if (url.pathname.endsWith("rows") && !window.release) {
            await new Promise((resolve) => (window.release = resolve));
          }
          return response;
        };
    """)
    page.click(".name", MARKUP)
    page.until(lambda: page.js("return Boolean(window.release)"))
    page.go("#/tables/jobs")
    page.sees(".preview", "jobs")
    page.js("release()")
    server.push("jobs", {})
    page.sees(".tabs", "All 2")
    assert page.texts(".preview") == ['{"from": "jobs"}']


def test_an_empty_table_says_where_its_overflow_is(page, server):
    server.run(f"CREATE PROC DEFLECT_READ_ON_EMPTY_RESPONSE p {options(Src='jobs', Dest=MARKUP)}")
    server.push(MARKUP, {"n": 1}, {"n": 2})
    page.open(server, "#/tables/jobs")
    page.sees("#rows", "The table is empty.")
    page.sees(".elsewhere", f"goes on to {MARKUP}, which has 2 rows ready.")
    page.click(".elsewhere a")
    page.lists(".preview", ['{"n": 1}', '{"n": 2}'])
