import pytest
from playwright.sync_api import sync_playwright

from tests.report.tools import program


@pytest.fixture(scope="module")
def browser():
    path = program("chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path)


@pytest.fixture
def page(browser, report):
    """The module's `report`, open. Any error, message or request for another file fails the test."""
    page = browser.new_page(offline=True)
    problems = []
    page.on("pageerror", problems.append)
    page.on("console", lambda message: problems.append(message.text))
    page.on("request", lambda request: "/index.html" in request.url or problems.append(request.url))
    page.goto(report.as_uri())
    yield page
    page.close()
    assert not problems
