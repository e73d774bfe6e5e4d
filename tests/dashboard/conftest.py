import pytest

from tests.dashboard.page import ADMIN, Page, start_chromium


@pytest.fixture(scope="session")
def browser():
    with start_chromium() as driver:
        yield driver


@pytest.fixture
def serve(launch):
    return lambda playbook="", *flags: launch(ADMIN + playbook, *flags or ["--memory"])


@pytest.fixture
def page(browser, serve):
    """It asks for `serve` so as to leave before the server does."""
    yield (page := Page(browser))
    made_of_markup = page.texts("body img, body script")
    browser.get("about:blank")
    browser.execute_cdp_cmd("Emulation.clearDeviceMetricsOverride", {})
    # A refusal or a lost connection is logged too, and several tests bring one about.
    complaints = [each for each in browser.get_log("browser") if each["source"] != "network"]
    assert (made_of_markup, complaints) == ([], [])
