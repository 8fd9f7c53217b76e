import pytest
from playwright.sync_api import sync_playwright

from tests.report.tools import program

WINDOW = {"width": 1280, "height": 720}


@pytest.fixture(scope="module")
def shared_tab():
    """One tab for a module's tests, since opening a window costs Chromium more than most tests do."""
    path = program("chromium")
    with sync_playwright() as playwright:
        # Without these options Chromium emulates a GPU, which is far slower than drawing directly.
        options = ["--disable-gpu", "--disable-software-rasterizer"]
        browser = playwright.chromium.launch(executable_path=path, args=options)
        yield browser.new_page(offline=True, viewport=WINDOW)
        browser.close()


@pytest.fixture
def page(shared_tab, report):
    """The module's `report`, newly opened. Any error, message or request for another file fails the test."""
    problems = []
    listeners = {
        "pageerror": lambda error: problems.append(error),
        "console": lambda message: problems.append(message.text),
        "request": lambda request: "/index.html" in request.url or problems.append(request.url),
    }
    for event, listener in listeners.items():
        shared_tab.on(event, listener)
    shared_tab.goto(report.as_uri())
    yield shared_tab
    for event, listener in listeners.items():
        shared_tab.remove_listener(event, listener)
    if shared_tab.url.startswith("file:"):
        shared_tab.evaluate("localStorage.clear()")
    shared_tab.emulate_media(color_scheme="light")
    shared_tab.set_viewport_size(WINDOW)
    assert not problems
