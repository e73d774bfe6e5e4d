import json

import pytest
from selenium import webdriver
from selenium.common import StaleElementReferenceException
from selenium.webdriver.common.by import By
from selenium.webdriver.support.wait import WebDriverWait

from tests.support.process import free_port
from tests.support.programs import program

MARKUP = "<img src=x onerror=alert(1)>&amp;'\"</b>"


def start_chromium():
    options = webdriver.ChromeOptions()
    options.binary_location = program("chromium")
    offline = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
    for flag in ("--headless", "--no-sandbox", "--disable-dev-shm-usage", offline):
        options.add_argument(flag)
    options.add_argument("--window-size=1400,900")
    options.set_capability("goog:loggingPrefs", {"browser": "SEVERE"})
    return webdriver.Chrome(options, webdriver.ChromeService(program("chromedriver")))


# So that only one xdist worker starts a browser.
pytestmark = pytest.mark.xdist_group("browser")


@pytest.fixture(scope="module")
def browser():
    with start_chromium() as driver:
        yield driver


class Page:
    def __init__(self, browser, url):
        self.browser = browser
        browser.get(url)

    def _until(self, check):
        stale = [StaleElementReferenceException]
        return WebDriverWait(self.browser, 20, 0.05, stale).until(lambda _: check())

    def with_text(self, selector, text):
        def find():
            found = self.browser.find_elements(By.CSS_SELECTOR, selector)
            return next((each for each in found if text in each.text), None)

        return self._until(find)


@pytest.fixture
def page(browser, uniform_server):
    browser.get_log("browser")
    yield Page(browser, uniform_server.admin_url)
    complaints = browser.get_log("browser")
    browser.get("about:blank")
    assert complaints == []


def test_the_graph_follows_the_database(page, uniform_server):
    run = uniform_server.run
    page.with_text("#graph", "no tables yet")
    run("CREATE TABLE jobs")
    run("CREATE TABLE copies")
    run("CREATE PROC MIRROR_WRITE copy ({Src: 'jobs', Dest: 'copies'})")
    run("INSERT INTO jobs (n) VALUES (1), (2), (3)")
    worker = {"Table": "copies", "Url": f"http://127.0.0.1:{free_port()}/", "FrequencyMs": 0}
    run(f"START WORKER PUSH_TO_HTTP courier ({json.dumps(worker)})")
    page.with_text("#attention", "worker courier")
    page.with_text(".node.table", "3 ready")
    titles = ("table jobs", "proc copy", "table copies", "worker courier")
    lefts = [page.with_text(f"[title^='{title}']", "").rect["x"] for title in titles]
    assert lefts == sorted(set(lefts))
    page.with_text("#health", "healthy")
    run("CREATE PROC PING_OFFLINE drain")
    page.with_text("#health.bad", "")


def test_markup_stays_text_while_rows_are_peeked_at_and_redriven(page, uniform_server):
    run = uniform_server.run
    run(f"CREATE TABLE `{MARKUP}`")
    run(f"CREATE TABLE jobs ({json.dumps({'MaxAttempts': 1, 'DeadLetterTable': MARKUP})})")
    run(f"RPUSH jobs 0x{json.dumps({MARKUP: '<script>alert(2)</script>'}).encode().hex()}")
    [row] = run("SELECT * FROM jobs LEASE 60000")
    run(f"NACK jobs '{row['u_receipt']}'")

    page.with_text("#attention", f"{MARKUP}: 1 dead letter")
    page.with_text("[title^='table <img']", "<img").click()
    page.with_text("#title", MARKUP)
    page.with_text("#peek", "Peek").click()
    page.with_text("#rows", "<script>alert(2)</script>")
    assert page.browser.find_elements(By.CSS_SELECTOR, "body img, body script") == []
    assert run(f"LLEN `{MARKUP}`") == [{"length": 1}]

    page.with_text("#redrive", "Redrive").click()
    page.browser.switch_to.alert.accept()
    page.with_text("#outcome", "Moved 1 row.")
    assert run("LLEN jobs") == [{"length": 1}]


def test_it_is_light_or_dark_as_the_system_is(page):
    def brightness(scheme):
        features = [{"name": "prefers-color-scheme", "value": scheme}]
        page.browser.execute_cdp_cmd("Emulation.setEmulatedMedia", {"features": features})
        body = page.browser.find_element(By.TAG_NAME, "body")
        return int(body.value_of_css_property("background-color").split(",")[1])

    assert brightness("dark") < 60 < 200 < brightness("light")
