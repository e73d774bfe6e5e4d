"""The dashboard in Chromium, as a user meets it."""

import json
import time
from contextlib import suppress
from urllib.parse import quote

from selenium import webdriver
from selenium.common import StaleElementReferenceException
from selenium.webdriver import Keys

from tests.support.programs import program

ADMIN = "CREATE SERVER ADMIN dashboard ({Bind: '127.0.0.1:0'});"
MARKUP = "<img src=x onerror=alert(1)>&amp;'\"</b>#?/%"
_FIND = """
    const [selector, text] = arguments;
    const all = [...document.querySelectorAll(selector)];
    return all.find((each) => !text || each.innerText.includes(text));
"""


def start_chromium():
    options = webdriver.ChromeOptions()
    options.binary_location = program("chromium")
    offline = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
    for flag in ("--headless", "--no-sandbox", "--disable-dev-shm-usage", "--disable-gpu", offline):
        options.add_argument(flag)
    options.add_argument("--window-size=1400,900")
    options.set_capability("goog:loggingPrefs", {"browser": "SEVERE"})
    return webdriver.Chrome(options, webdriver.ChromeService(program("chromedriver")))


def address_of(view, name):
    return f"#/{view}/{quote(name, safe='')}"


def dead_letter(source="jobs", **columns):
    return columns | {"u_source": source, "u_error": columns.get("u_error", "it failed")}


def options(**values):
    return f"({json.dumps(values)})"


class Page:
    def __init__(self, browser):
        self.browser, self.js = browser, browser.execute_script

    def open(self, server, address="", login=""):
        self.browser.get(f"http://{login}@127.0.0.1:{server.port_of('ADMIN')}/{address}")
        self.until(lambda: self.texts("main > div"))

    def go(self, address):
        self.js("location.hash = arguments[0]", address)

    @property
    def address(self):
        return self.js("return location.hash")

    def hurry(self):
        """As when its tab is shown again, the page asks for the state at once."""
        self.js("document.dispatchEvent(new Event('visibilitychange'))")

    def until(self, check, hurries=True):
        deadline, pause = time.monotonic() + 30, 0.03
        while not (value := check()):
            assert time.monotonic() < deadline, self.texts("body")[0]
            if hurries and pause > 0.1:
                self.hurry()
            time.sleep(pause)
            pause = min(2 * pause, 0.5)
        return value

    def texts(self, selector):
        script = "return [...document.querySelectorAll(arguments[0])].map((each) => each.innerText)"
        return self.js(script, selector)

    def sees(self, selector, text="", hurries=True):
        return self.until(lambda: self.js(_FIND, selector, text), hurries)

    def lists(self, selector, texts):
        self.until(lambda: self.texts(selector) == texts)

    def click(self, selector, text=""):
        def has_clicked():
            with suppress(StaleElementReferenceException):
                self.sees(selector, text).click()
                return True

        self.until(has_clicked)

    def type(self, selector, text):
        """In place of what the field had."""
        field = self.sees(selector)
        self.js("arguments[0].focus(); arguments[0].select()", field)
        self.browser.execute_cdp_cmd("Input.insertText", {"text": text})
        return field

    def find_rows(self, where):
        self.type("[name=where]", where).send_keys(Keys.ENTER)

    def confirm(self, label, outcome):
        self.click("dialog[open] [type=submit]", label)
        self.sees("main .notice", outcome)

    def mouse(self, what, x, y):
        buttons = {"button": "left", "clickCount": 1} if what != "Moved" else {}
        event = {"type": f"mouse{what}", "x": x, "y": y, **buttons}
        self.browser.execute_cdp_cmd("Input.dispatchMouseEvent", event)

    def box(self, element):
        return self.js("return arguments[0].getBoundingClientRect().toJSON()", element)

    def as_a_phone(self):
        metrics = {"width": 390, "height": 844, "deviceScaleFactor": 1, "mobile": True}
        self.browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", metrics)

    def overflowing(self, width):
        """What runs off the edge of the window, or is a card whose name is cut."""
        script = """
            const isCut = (e) => e.scrollWidth > e.clientWidth || e.scrollHeight > e.clientHeight;
            const isOff = (e) => e.getBoundingClientRect().right > arguments[0];
            const cut = [...document.querySelectorAll(".card")].filter(isCut);
            const off = [...document.body.querySelectorAll("*")].filter(isOff);
            return [...cut, ...off].map((each) => each.outerHTML.slice(0, 200));
        """
        return self.js(script, width)
