"""Addresses, layout, and redraws."""

import json
import re

import pytest

from tests.cluster.conftest import etcd, new_cluster  # noqa: F401
from tests.dashboard.page import ADMIN, MARKUP, address_of, dead_letter, options
from tests.support.process import free_port

pytestmark = pytest.mark.xdist_group("browser")

FLOW = f"""
    CREATE TABLE jobs; CREATE TABLE copies; CREATE TABLE failed;
    CREATE PROC MIRROR_WRITE copy ({{Src: 'jobs', Dest: 'copies'}});
    INSERT INTO jobs (n) VALUES (1), (2), (3);
    START WORKER PUSH_TO_HTTP courier ({{
        Table: 'copies', DestTable: 'failed', Url: 'http://127.0.0.1:{free_port()}/',
        RetryDelayMs: 600000
    }});
"""
REGIONS = ("eu_west", "us_east", "ap_south")
ALIKE = [f"emails_{r}_{n}_{p}" for r in REGIONS for n in range(10) for p in ("high", "low")]
LONG = "W" * 254


def test_the_flow_follows_the_database(page, serve):
    page.open(server := serve())
    page.sees("main", "There are no tables yet.")
    for statement in FLOW.split(";")[:-1]:
        server.run(statement)
    page.sees(".card.table", "3 ready")
    names = ("jobs", "copy", "copies", "courier", "failed")
    lefts = [page.sees(".across .card b", name).rect["x"] for name in names]
    assert lefts == sorted(set(lefts))


def test_500_tables_with_like_or_long_names_can_be_told_apart(page, serve):
    names = [*ALIKE, f"{LONG}a", f"{LONG}b", *(f"t{n}" for n in range(437))]
    failing = options(MaxAttempts=1, DeadLetterTable="dead")
    playbook = "".join(f"CREATE TABLE {n} {failing * (n[0] == 't')};" for n in names)
    page.open(server := serve(f"CREATE TABLE dead; {playbook}"))
    page.sees(".card", f"{LONG}b")
    assert page.overflowing(1400) == []
    page.sees("#graph", "Failed rows from 437 places go to dead.")
    page.click("#graph .name", "dead")
    page.sees(".flow", "414 more are joined to these.")
    page.browser.back()
    page.type("#filter", "emails_")
    page.lists(".card.table b", sorted(ALIKE)[:24])
    page.click("a", "36 more tables")
    page.lists("td .name", sorted(ALIKE))
    server.push("t77", {}, {})
    server.push("t3", {})
    page.go("#/tables")
    page.lists("td .name", sorted([*names, "dead"]))
    page.sees("tr", "t3\t1")
    assert page.overflowing(1400) == []
    page.click("th a", "Ready")
    page.until(lambda: page.texts("td .name")[:2] == ["t77", "t3"])
    server.push("t3", {}, {})
    page.sees("tbody tr:nth-child(2)", "t3\t3")
    page.click("th a", "Ready")
    page.sees("tbody tr:first-child", "t3\t3")


def test_on_a_phone_everything_fits_and_a_tap_opens_a_table(page, serve):
    server = serve(f"{FLOW} CREATE TABLE {LONG};" + "".join(f"CREATE TABLE {n};" for n in ALIKE))
    server.run(f"START WORKER CRON {LONG} {options(Table=LONG, Cron='@yearly')}")
    server.push(LONG, dead_letter(u_id="a", long=LONG, u_error=LONG))
    page.as_a_phone()
    page.open(server)
    page.sees(".source", "failed rows from courier")
    sizes = "return [...document.querySelectorAll('main *')].map(e => getComputedStyle(e).fontSize)"
    assert min(float(size[:-2]) for size in page.js(sizes)) >= 12
    assert page.overflowing(390) == []
    page.click(".card", sorted(ALIKE)[23])
    assert 0 < page.box(page.sees("h2", sorted(ALIKE)[23]))["top"] < 300
    assert page.box(page.sees(".tabs"))["bottom"] < 500
    for address, selector in {
        f"#/tables/{LONG}": ".preview",
        f'#/tables/{LONG}?row="a"': "#json",
        **dict.fromkeys(("#/tables", "#/workers", "#/schedules", "#/procs", "#/servers"), ".grid"),
        "#/workers/courier": ".flow",
        "#/nodes": ".figures",
    }.items():
        page.go(address)
        page.sees(selector)
        assert page.overflowing(390) == []


def test_a_redraw_eats_no_click(page, serve):
    page.open(server := serve(FLOW))
    page.sees(".alerts")
    box = page.box(page.sees(".card small", "3 ready"))
    place = box["left"] + 5, box["top"] + 5
    page.js("""
        const real = fetch;
        window.heard = () => {};
        window.fetch = (...given) => real(...given).finally(() => setTimeout(window.heard, 50));
    """)
    page.mouse("Pressed", *place)
    # The figure under the pointer changes, and new alerts push the card down.
    server.push("failed", dead_letter())
    server.run("ALTER TABLE jobs ({Size: 2})")
    server.run("RPOP jobs")
    page.browser.execute_async_script(
        "window.heard = arguments[0]; document.dispatchEvent(new Event('visibilitychange'))"
    )
    page.mouse("Released", *place)
    page.sees("h2", "table jobs")


def test_a_redraw_eats_no_selection_nor_what_is_being_typed(page, serve):
    page.open(server := serve(FLOW), "#/tables/copies")
    error = page.sees(".detail", "refused")
    page.js("getSelection().selectAllChildren(arguments[0].closest('li'))", error)
    selected = page.js("return String(getSelection())")
    server.run("ALTER TABLE copies ({Size: 4})")
    server.push("copies", {})
    page.sees(".alerts li:first-child", "table copies: full")
    assert page.js("return String(getSelection())") == selected
    field = page.type("[name=where]", "n = ")
    server.run("RPOP copies")
    page.sees(".tabs", "All 3")
    assert (field.get_property("value"), page.browser.switch_to.active_element) == ("n = ", field)


def test_a_reload_gives_the_same_view_and_a_filter_forgives_spaces(page, serve):
    server = serve(f"CREATE TABLE `{MARKUP}`; CREATE TABLE jobs")
    server.push(MARKUP, *({"n": n} for n in range(60)))
    page.open(server, "#/tables")
    page.type("#filter", f" {MARKUP.upper()} ")
    page.lists("td .name", [MARKUP])
    page.browser.refresh()
    page.lists("td .name", [MARKUP])
    page.click("td .name")
    page.click(".tabs a", "Ready")
    page.find_rows("n >= 10 ")
    page.sees(".range", "of 50")
    page.click("a", "Next")
    page.click(".preview", '"n": 40')
    page.browser.refresh()
    page.sees("#json", '"n": 40')
    page.browser.back()
    page.sees(".range", "26 to 50 of 50")
    assert page.sees("[name=where]").get_property("value") == "n >= 10"
    for address in ("#/constructor", "#/tables/%zz", address_of("workers", MARKUP)):
        page.go(address)
        page.sees("main", "There is no such")


def test_pointing_at_a_chart_gives_a_time_and_a_value(page, serve):
    page.open(server := serve("CREATE TABLE jobs; RPUSH jobs 'a' 'b'"))
    page.sees("figcaption", "Rows held 2")
    server.push("jobs", *[{}] * 5)
    page.sees("figcaption", "Rows held 7")
    box = page.box(page.sees(".chart svg"))
    page.mouse("Moved", box["left"] + 1, box["top"] + 10)
    caption = page.sees("figcaption", "at ").text
    assert re.fullmatch(r"Rows held 2\s+at .*\d\d:\d\d:\d\d", caption)


def test_cron_shows_its_next_runs(page, serve):
    server = serve("CREATE TABLE jobs")
    server.run(f"START WORKER CRON `{MARKUP}` {options(Table='jobs', Cron='0 12 1 7 *')}")
    page.open(server)
    page.click("nav a", "Schedules")
    page.sees("td", MARKUP)
    years = [int(tick[:4]) for tick in server.run("SHOW WORKERS")[0]["NextRuns"]]
    shown = page.sees("[data-label='Next runs']").text
    assert list(map(int, re.findall(r"Jul (\d+), .* \(in ", shown))) == years
    page.click("button", "Pause")
    page.sees("main .notice", f"Paused {MARKUP}.")
    page.sees("td", "None while it is paused")


def test_consumer_groups_lead_to_their_pending_entries(page, serve):
    server = serve("CREATE TABLE orders ({Stream: true})")
    client = server.redis()
    for group in (MARKUP, "audit"):
        client.xgroup_create("orders", group)
    for n in range(3):
        client.xadd("orders", {MARKUP: n})
    client.xreadgroup(MARKUP, "one", {"orders": ">"}, count=1)
    page.open(server)
    page.sees(".across .card", "orders/audit")
    page.click("nav a", "Groups")
    page.lists("td", ["orders", MARKUP, "1", "1", "2", "", "orders", "audit", "0", "0", "3", ""])
    page.click("[data-label=Pending] a", "1")
    page.lists(".preview", [json.dumps({MARKUP: "0"})])
    page.click("button", "Delete all")
    page.confirm("Delete 1 row", "Deleted 1 row.")
    assert client.xpending("orders", MARKUP)["pending"] == 0
    page.go("#/tables/orders")
    page.sees("#rows", "The table is empty.")
    assert page.texts(".heading button") == []


def test_nodes_show_their_role_and_lag(page, new_cluster):  # noqa: F811
    cluster = new_cluster(ADMIN, timeout_ms=10_000).start(2)
    page.open(cluster.nodes[1])
    page.sees("main", "This node is a standby. The tables are on the leader, n0.")
    page.sees("#health", "healthy")
    page.open(cluster.nodes[0], "#/nodes")
    page.lists("td[data-label=Role]", ["leader", "standby"])
    assert re.fullmatch(r"[\d,]+ ms", page.texts("td[data-label=Lag]")[1])
    cluster.nodes[1].kill()
    page.lists("td[data-label=Role]", ["leader", "unreachable"])
    page.sees(".alerts", "node n1: it has stopped reporting")


def test_it_is_light_or_dark_as_the_system_is(page, serve):
    def brightness(scheme):
        features = [{"name": "prefers-color-scheme", "value": scheme}]
        page.browser.execute_cdp_cmd("Emulation.setEmulatedMedia", {"features": features})
        return int(page.sees("body").value_of_css_property("background-color").split(",")[1])

    page.open(serve())
    assert brightness("dark") < 60 < 200 < brightness("light")
